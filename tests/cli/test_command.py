import signal
import subprocess
import sys

import pytest
from support import bodies, eventually

from wsr_mq import QueueManager

APPLICATION = """
from wsr_mq import QueueManager

qm = QueueManager("main", {store!r})

@qm.listener("in")
def double(message, context):
    context.send("out", message.body * 2)
"""


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("queues typo.db", 1, "no queue manager"),
        ("send typo.db q x", 1, "no queue manager"),
        ("backup typo.db copy.db", 1, "no queue manager"),
        ("queues .", 1, "is a folder"),
        ("queues shop.db-wsr_mq", 1, "give 'shop.db'"),
        ("queues shop.db --manager hub", 1, "holds the manager 'shop'"),
        ("trace x shop.db --manager hub", 1, "none of the stores"),
        ("browse shop.db typo --json", 1, "typo"),
        ("browse shop.db q --selector (", 1, "selector"),
        ("dead shop.db q", 1, "--source q"),
        ("redrive shop.db q", 1, "dead queue"),
        ("send shop.db q x --priority 12", 1, "0 to 9"),
        ("send shop.db q x -p region", 2, "NAME=VALUE"),
        ("send shop.db q --file typo", 2, "typo"),
        ("browse shop.db", 2, "QUEUE"),
        ("queues shop.db --watch --json", 2, "--watch"),
        ("quues", 2, "quues"),
        ("health shop.db", 2, "--max-wait"),
        ("health shop.db --max-wait nan", 2, "--max-wait"),
        ("health typo.db --max-wait 1", 1, "no queue manager"),
        ("run app:qm --grace -1", 2, "--grace"),
        ("run app.py", 2, "MODULE:MANAGER"),
        ("run no_such_module:qm", 1, "No module named"),
        ("run os:sep", 1, "name a QueueManager"),
    ],
)
def test_a_mistake_gives_one_line_and_makes_no_file(refused, tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with QueueManager("shop", "shop.db") as qm:
        qm.create_queue("q")
    before = set(tmp_path.iterdir())
    assert words in refused(*arguments.split(), status=status)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("url", ["postgresql://me:s3@cret@db/mq", "postgresql://db/mq?password=s3cret"])
def test_an_error_never_shows_a_password(refused, url):
    line = refused("queues", "shop.db", url, status=2)
    assert "db/mq" in line
    assert "s3" not in line and "cret" not in line


@pytest.mark.slow
def test_without_the_extra_one_line_says_what_to_install():
    code = "import sys; sys.modules['click'] = None; from wsr_mq.__main__ import main; main()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert (result.returncode, 'pip install "click' in line) == (1, True)


@pytest.mark.posix("signals")
@pytest.mark.slow
def test_run_hosts_listeners_until_a_signal(spawn, open_manager, store, tmp_path):
    qm = open_manager("main", store)
    qm.create_queue("in")
    qm.create_queue("out")
    (tmp_path / "app.py").write_text(APPLICATION.format(store=store))
    process = spawn("run", "app:qm")
    qm.send("in", None)
    qm.send("in", 21)
    assert eventually(lambda: bodies(qm, "out")) == [42]
    process.send_signal(signal.SIGTERM)
    out, err = process.communicate()
    assert (process.returncode, out) == (0, "")
    assert "delivery.failed" in err


@pytest.mark.slow
def test_run_points_to_the_line_that_failed_on_import(spawn, tmp_path):
    (tmp_path / "app.py").write_text("\n1 / 0\n")
    [line] = spawn("run", "app:qm").communicate()[1].splitlines()
    assert "ZeroDivisionError" in line and "app.py, line 2" in line
