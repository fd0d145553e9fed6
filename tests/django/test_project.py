"""The example shop, run as a user runs a Django project: in processes of its own."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from shops import VARIABLES, copy_of_shop
from support import eventually

from wsr_mq import QueueManager

pytestmark = [pytest.mark.slow, pytest.mark.posix("gunicorn and fork")]
HERE = Path(__file__).parent
on_both = pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def shop(request):
    with copy_of_shop(request) as shop:
        shutil.copy(HERE / "probes.py", shop.folder)
        yield shop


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


FLUSHING = """
from django.core.management import call_command
from wsr_mq import run_until_idle
from wsr_mq.hcsc import Hcsc, Requester

qm = manager()
qm.create_queue("full", capacity=1)
qm.create_queue("reception")
hub = Hcsc(qm, "reception")
hub.process("wait", persistent=True)(lambda request, process: process.receive("go"))
Requester(qm, "reception").send("wait", 1)
run_until_idle(qm, raise_errors=True)
first = send("full", "long" * 1000, dedup_key="once")
call_command("migrate", verbosity=0)
assert (qm.depth("full"), len(hub.instances())) == (1, 1)
call_command("flush", interactive=False)
assert (qm.depth("full"), hub.instances(), qm.events(first)) == (0, [], [])
assert send("full", "new", dedup_key="once") != first
assert qm.receive("full", timeout=0).body == "new"
"""


@on_both
def test_a_migration_keeps_the_messages_and_a_real_flush_keeps_only_the_definitions(shop):
    shop.run("manage.py", "migrate")
    shop.evaluate(FLUSHING)


def test_a_setup_that_reads_the_projects_tables_does_not_stop_their_migration(shop):
    shop.append("queues.py", "def setup(qm, declare=setup):\n    Payment.objects.count()\n    declare(qm)")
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
    page = (HERE.parent.parent / "docs" / "django.md").read_text().split("\n## ")[0]
    blocks = dict(re.findall(r"```python\n# (?:shop/)?(\w+\.py)\n(.*?)```", page, re.DOTALL))
    shop.append(
        "settings.py", 'INSTALLED_APPS.remove("wsr_mq.django")\ndel WSR_MQ\n' + blocks.pop("settings.py")
    )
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


@pytest.mark.parametrize(
    ("shop", "in_memory"), [("sqlite", False), ("sqlite", True), ("postgres", False)], indirect=["shop"]
)
def test_parallel_tests_work_under_spawn(shop, in_memory):
    if in_memory:
        shop.append("settings.py", 'del DATABASES["default"]["TEST"]')
        shop.env["IN_MEMORY"] = "1"
    shop.append(
        "settings.py", "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)"
    )
    shop.run("manage.py", "test", "probes.SendingOutsideAtomic", "probes.RollingBack", "--parallel", "2")
    assert list(shop.folder.glob("*.sqlite3*")) == []


OTHER_DATABASE = """
import pytest
from django.db import transaction
from wsr_mq import IllegalStateError
from wsr_mq.hcsc import Requester

with transaction.atomic("other"):
    with pytest.raises(IllegalStateError, match="on_commit"):
        send("mail", "refused")
    with pytest.raises(IllegalStateError, match="on_commit"):
        manager().send("mail", "refused")
    with pytest.raises(IllegalStateError, match="on_commit"):
        Requester(manager(), "mail").send("greet", "refused")
    transaction.on_commit(lambda: send("mail", "after"), using="other")
    with transaction.atomic():
        send("mail", "in both")
assert [message.body for message in sent("mail")] == ["in both", "after"]
"""


def test_a_send_in_another_databases_atomic_alone_is_refused(shop):
    shop.append("settings.py", 'DATABASES["other"] = {**DATABASES["default"], "NAME": "other.db"}')
    shop.evaluate(OTHER_DATABASE)


@pytest.mark.parametrize(
    "entry",
    [
        {"NAME": "file:backup.db?mode=ro"},
        {"NAME": "file:backup.db?immutable=1"},
        {"NAME": "backup.db", "OPTIONS": {"init_command": "PRAGMA query_only = ON"}},
    ],
)
def test_a_read_only_database_is_left_unchanged(shop, entry):
    (shop.folder / "backup.db").touch()
    shop.append("settings.py", f'DATABASES["default"].update({entry})')
    code = "from django.db import connection\nconnection.cursor().execute('SELECT 1')\n"
    assert "read-only" in shop.evaluate(
        code + "try: send('mail', 1)\nexcept Exception as error: print(error)"
    )
    assert [(file.name, file.stat().st_size) for file in shop.folder.glob("backup*")] == [("backup.db", 0)]


NOTING_SETUP = """
def note(message, context):
    with open("notes", "a") as notes:
        notes.write(f"{message.queue} by the first version\\n")
    if message.body == "fail":
        raise ValueError("no such card")


def setup(qm):
    for queue in "abc":
        qm.create_queue(queue, max_deliveries=1)
        qm.listen(queue, note)
"""
LOGGING = {
    "version": 1,
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "log"}},
    "root": {"handlers": ["file"]},
}


def test_the_worker_runs_only_the_named_queues_and_logs_tracebacks(shop):
    shop.append("queues.py", NOTING_SETUP)
    shop.append("settings.py", f"LOGGING = {LOGGING}")
    shop.evaluate("send('c', 1); send('a', 1); send('b', 'fail')")
    with pytest.raises(AssertionError, match="no listener is declared for a queue 'd'"):
        shop.run("manage.py", "mq_worker", "--queues", "a,d")
    with (
        shop.running("manage.py", "mq_worker", "--queues", "a,b"),
        QueueManager("shop", shop.folder / "shop.sqlite3") as qm,
    ):
        eventually(lambda: qm.depth("a") + qm.depth("b") == 0, 60)
        eventually(qm.workers, 60)
        assert sorted(worker.queue for worker in qm.workers()) == ["a", "b"]
        assert qm.depth("c") == 1
    assert re.search(r"Traceback.*in note.*ValueError: no such card", (shop.folder / "log").read_text(), re.S)


def test_the_worker_reloads_when_the_code_changes(shop):
    shop.append("queues.py", NOTING_SETUP)
    source, notes = shop.folder / "shop" / "queues.py", shop.folder / "notes"
    notes.touch()
    shop.evaluate("send('a', 1)")

    def has_reloaded():
        if source.stat().st_mtime < time.time() - 2:  # the reloader may have taken its first look too late
            source.touch()
        qm.send("a", 1)
        time.sleep(0.1)
        return "second" in notes.read_text()

    with (
        shop.running("manage.py", "mq_worker", "--reload"),
        QueueManager("shop", shop.folder / "shop.sqlite3") as qm,
    ):
        eventually(notes.read_text, 60)
        source.write_text(source.read_text().replace("first version", "second version"))
        eventually(has_reloaded, 60)
        assert qm.depth("DMQ") == 0
