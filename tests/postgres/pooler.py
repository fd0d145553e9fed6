"""A server of its own, behind PgBouncer in transaction mode."""

import contextlib
import subprocess
from pathlib import Path

from cluster import UNPRIVILEGED, Cluster, free_port, program, reachable
from support import eventually


@contextlib.contextmanager
def behind_pgbouncer(sessions, *settings):
    """Yields the pooler's URL."""
    pgbouncer, port = program("pgbouncer"), free_port()
    with contextlib.closing(Cluster("fsync=off", *settings)) as cluster:
        Path(cluster.folder, "users").write_text('"tester" ""\n')
        Path(cluster.folder, "pool.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={cluster.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\n"
            f"auth_file = users\npool_mode = transaction\ndefault_pool_size = {sessions}\n"
        )
        url = cluster.url.replace(str(cluster.port), str(port))
        with subprocess.Popen([pgbouncer, "-q", "pool.ini"], cwd=cluster.folder, **UNPRIVILEGED) as pooler:
            try:
                eventually(lambda: reachable(url))
                yield url
            finally:
                pooler.kill()
