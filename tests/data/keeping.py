"""Makes the two kept stores of a format, on SQLite and on PostgreSQL."""

import contextlib
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from cluster import Cluster, program  # noqa: E402

from wsr_mq import QueueManager  # noqa: E402
from wsr_mq.testing import VirtualClock  # noqa: E402


def keep(name, fill):
    """`fill(qm, clock, store)` gives each store its contents."""
    # Keeps local paths out of the stores.
    traceback.format_exception = lambda kind, error, frames: traceback.format_exception_only(error)

    with tempfile.TemporaryDirectory() as folder:
        _fill(f"{folder}/s", fill)
        backup = [sys.executable, "-m", "wsr_mq", "backup", f"{folder}/s", HERE / f"{name}.db"]
        subprocess.run(backup, check=True)

    with contextlib.closing(Cluster()) as pg:
        _fill(pg.url, fill)
        dump = subprocess.check_output([program("pg_dump"), "--inserts", "--no-owner", pg.url], text=True)
    # Without the schema's name, the settings and the comments, it loads into any schema.
    dump = re.sub(r"^(--|SET |\\|SELECT pg_catalog.set_config).*\n", "", dump, flags=re.MULTILINE)
    (HERE / f"{name}.sql").write_text(re.sub(r"\n+", "\n", dump.replace("public.", "")).lstrip())


def _fill(store, fill):
    clock = VirtualClock()
    with QueueManager("shop", store, clock=clock, lease=1) as qm:
        fill(qm, clock, store)
