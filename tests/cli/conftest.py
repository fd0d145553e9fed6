import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import structlog

from wsr_mq import run_until_idle
from wsr_mq.__main__ import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, and checks its status."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def cli(*arguments, stdin=b"", status=0):
        monkeypatch.setattr(sys, "argv", ["wsr-mq", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        logging = structlog.get_config()
        try:
            with pytest.raises(SystemExit) as ended:
                main()
        finally:
            structlog.configure(**logging)
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out, parse_constant=pytest.fail))

    return cli


@pytest.fixture
def refused(cli):
    """Runs a mistaken command, and returns its one line."""

    def refused(*arguments, status=1, **options):
        result = cli(*arguments, status=status, **options)
        assert result.out == ""
        [line] = result.err.splitlines()
        return line

    return refused


@pytest.fixture
def spawn(tmp_path):
    """Starts the command as a process of its own."""
    processes = []

    def spawn(*arguments):
        command = [sys.executable, "-m", "wsr_mq", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return processes[-1]

    yield spawn
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def shop(qm, store):
    """`qm`'s store, where five messages from "orders" are dead: three of a KeyError, two of a ValueError."""
    qm.create_queue("orders", max_deliveries=1)

    @qm.listener("orders")
    def fail(message, context):
        raise (ValueError if message.body < 2 else KeyError)(f"order {message.body}")

    for number in range(5):
        qm.send("orders", number, properties={"n": number})
    run_until_idle(qm)
    return store
