"""The example shop, run as a user runs a Django project: in processes of its own."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from support import eventually

from wsr_mq import QueueManager

pytestmark = [pytest.mark.slow, pytest.mark.posix("gunicorn and fork")]
HERE = Path(__file__).parent
VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD"}
on_both = pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)


class Shop:
    def __init__(self, folder):
        self.folder = shutil.copytree(
            HERE.parent.parent / "examples" / "django_shop",
            folder,
            ignore=shutil.ignore_patterns("*.sqlite3*"),
        )
        shutil.copy(HERE / "probes.py", folder)
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("PG", "DJANGO"))
        }

    def append(self, file, text):
        with open(self.folder / "shop" / file, "a") as source:
            source.write(f"\n{text}\n")

    def run(self, *arguments):
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=80,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def evaluate(self, code):
        return self.run("manage.py", "shell", "-v0", "-c", f"from wsr_mq.django import *\n{code}").strip()

    @contextlib.contextmanager
    def running(self, *arguments, **options):
        with subprocess.Popen(
            [sys.executable, *arguments], cwd=self.folder, env=self.env, **options
        ) as process:
            try:
                yield
            finally:
                process.terminate()
        assert process.returncode == 0


@pytest.fixture
def shop(request, tmp_path):
    shop = Shop(tmp_path / "project")
    if getattr(request, "param", "sqlite") == "sqlite":
        yield shop
        return
    url, name = request.getfixturevalue("postgres_url"), f"shop_{os.urandom(6).hex()}"
    shop.env |= {VARIABLES[key]: value for key, value in conninfo_to_dict(url).items() if key in VARIABLES}
    shop.env["PGDATABASE"] = name
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield shop
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@on_both
@pytest.mark.parametrize(
    "command",
    ["-m pytest probes.py shop/tests.py", "manage.py test probes", "manage.py test probes --parallel 2"],
)
def test_tests_use_the_test_database_and_never_the_real_one(shop, command):
    shop.run(*command.split())
    assert list(shop.folder.glob("*.sqlite3*")) == []
    if "PGDATABASE" in shop.env:
        assert (
            shop.evaluate("from django.db import connection as c; print(c.introspection.table_names())")
            == "[]"
        )


def test_tests_in_memory_can_send_and_are_told_what_delivery_needs(shop):
    shop.append("settings.py", 'del DATABASES["default"]["TEST"]')
    shop.env["IN_MEMORY"] = "1"
    shop.run("manage.py", "test", "probes")


@on_both
def test_a_look_in_the_shell_leaves_an_alteration_standing(shop):
    shop.evaluate("manager().alter_queue('charges', capacity=5000)")
    printed = shop.evaluate("print(manager().options('charges')['capacity'])")
    assert printed.splitlines()[-1] == "5000"


def test_importing_and_checking_open_nothing(shop):
    shop.run("manage.py", "check", "--fail-level", "WARNING")
    assert list(shop.folder.glob("*.sqlite3*")) == []


@on_both
def test_a_real_flush_or_migration_keeps_the_messages(shop):
    shop.run("manage.py", "migrate")
    commands = "from django.core.management import call_command as c\n"
    commands += "c('flush', interactive=False); c('migrate', verbosity=0)"
    assert shop.evaluate(f"send('mail', 1)\n{commands}\nprint(manager().depth('mail'))") == "1"


def test_a_setup_that_reads_the_projects_tables_does_not_stop_their_migration(shop):
    shop.append("queues.py", "def setup(qm, declare=setup):\n    Order.objects.count()\n    declare(qm)")
    shop.run("manage.py", "migrate")
    shop.run("manage.py", "test", "probes.RollingBack")


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_every_part_of_a_postgres_entry_reaches_the_manager(shop, postgres_url):
    name = f"odd @/?&=%+\\ é{os.urandom(4).hex()}"
    role = sql.Identifier(name)
    entry = {key.upper(): value for key, value in conninfo_to_dict(postgres_url).items() if key in VARIABLES}
    options = {"options": "-c search_path=mq", "assume_role": name, "server_side_binding": True}
    entry = {"PASSWORD": name, **entry, "NAME": name, "OPTIONS": options}
    shop.append("settings.py", f'DATABASES["default"].update({entry!a})')
    shop.env = {key: value for key, value in shop.env.items() if key not in VARIABLES.values()}
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(sql.SQL("CREATE ROLE {}").format(role))
        admin.execute(sql.SQL("CREATE DATABASE {}").format(role))
        try:
            with psycopg.connect(postgres_url, dbname=name, autocommit=True) as inside:
                inside.execute(sql.SQL("CREATE SCHEMA mq AUTHORIZATION {}").format(role))
                shop.evaluate("from django.db import transaction\nwith transaction.atomic(): send('mail', 1)")
                owners = inside.execute("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'mq'")
                assert owners.fetchall() == [(name,)]
                assert inside.execute("SELECT queue FROM mq.wsr_mq_messages").fetchall() == [("mail",)]
        finally:
            admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(role))
            admin.execute(sql.SQL("DROP ROLE {}").format(role))


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_django_may_use_psycopg2(shop):
    shop.append(
        "settings.py",
        "import sys\nsys.modules['psycopg'] = None\n"  # Django takes psycopg 3 if it can
        "from django.db.backends.postgresql.base import is_psycopg3\n"
        "assert not is_psycopg3\ndel sys.modules['psycopg']",
    )
    shop.run("-m", "pytest", "probes.py", "shop/tests.py")


def test_the_manuals_django_blocks_make_a_passing_test(shop):
    page = (HERE.parent.parent / "docs" / "django.md").read_text()
    blocks = dict(re.findall(r"```python\n# (?:shop/)?(\w+\.py)\n(.*?)```", page, re.DOTALL))
    shop.append("settings.py", 'INSTALLED_APPS = ["shop"]\ndel WSR_MQ\n' + blocks.pop("settings.py"))
    assert list(blocks) == ["queues.py", "tests.py"]
    for file, code in blocks.items():
        (shop.folder / "shop" / file).write_text(code)
    assert "Found 1 test" in shop.run("manage.py", "test", "shop")


def test_a_sqlite_uri_names_the_same_file(shop):
    shop.append("settings.py", 'DATABASES["default"]["NAME"] = "file:my%20shop.db?mode=rwc"')
    shop.evaluate("send('mail', 1)")
    with QueueManager("shop", shop.folder / "my shop.db", create=False) as qm:
        assert qm.depth("mail") == 1


@on_both
@pytest.mark.parametrize("preload", [False, True])
def test_under_gunicorn_each_order_is_charged_once(shop, preload):
    shop.run("manage.py", "migrate")
    if preload:  # so that the workers inherit an open manager
        shop.append("wsgi.py", "from wsr_mq.django import manager\nmanager()")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/orders"
        options = ["--workers=3", f"--bind=fd://{server.fileno()}", *["--preload"] * preload]
        shop.env |= {"HOME": str(shop.folder), "XDG_RUNTIME_DIR": str(shop.folder)}  # for its control socket

        def call(path="", data=None):
            with urlopen(url + path, data, timeout=60) as answer:
                return json.load(answer)

        with (
            shop.running("-m", "gunicorn", *options, "shop.wsgi", pass_fds=[server.fileno()]),
            shop.running("manage.py", "mq_worker", "--grace", "20"),
            ThreadPoolExecutor(6) as clients,
        ):
            orders = [
                f"/{found['order']}" for found in clients.map(call, [""] * 30, [b"sku=A1&cents=5"] * 30)
            ]
            for order in orders:
                eventually(lambda: call(order)["receipts"], 60)  # noqa: B023
            receipts = [receipt for order in orders for receipt in call(order)["receipts"]]
    assert len(receipts) == len(set(receipts)) == 30
    assert shop.evaluate("print(manager().depth('charges'), manager().depth('DMQ'))") == "0 0"


HOLDING_SETUP = """
import time
from concurrent.futures import ThreadPoolExecutor


def hold(message, context):
    with ThreadPoolExecutor() as pool:  # Python waits for its threads before it exits
        print("handling", flush=True)
        pool.submit(time.sleep, 60).result()


def setup(qm):
    qm.create_queue("reports", max_deliveries=1)
    qm.listen("reports", hold)
"""


@on_both
def test_the_worker_exits_after_its_grace_and_returns_the_message_uncounted(shop):
    shop.append("queues.py", HOLDING_SETUP)
    shop.run("manage.py", "migrate")
    shop.evaluate("manager().send('reports', 'nightly')")
    command = [sys.executable, "manage.py", "mq_worker", "--grace", "0.1"]
    with subprocess.Popen(
        command, cwd=shop.folder, env=shop.env, text=True, stdout=subprocess.PIPE
    ) as worker:
        try:
            assert worker.stdout.readline() == "handling\n"
            worker.terminate()
            assert worker.wait(5) == 0  # 3 s, and some for a busy machine
        finally:
            worker.kill()
    assert shop.evaluate("print(manager().receive('reports', timeout=0).delivery_count)") == "1"
