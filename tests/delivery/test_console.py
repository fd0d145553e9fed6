"""Ctrl-C and Ctrl-Break on Windows, where they are events of a console."""

import os
import subprocess
import sys

import pytest
from support import bodies

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "nt", reason="needs a Windows console")]

APPLICATION = """
import ctypes, os, signal, threading, structlog
from wsr_mq import QueueManager

ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a background job starts with Ctrl-C ignored
qm = QueueManager("main", {store!r})

@qm.listener("in")
def handle(message, context):
    with structlog.testing.capture_logs() as lines:
        {press}
        while not any(line["event"] == "listener.stopping" for line in lines):
            threading.Event().wait(0.005)
    context.send("out", message.body)
"""

KEYS = {
    "Ctrl-C": "os.kill(0, signal.CTRL_C_EVENT)",  # to all on the console, as the keys do
    "Ctrl-Break": "signal.raise_signal(signal.SIGBREAK)",  # Wine does not deliver the console's event
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    "arguments",
    [["-c", "import app; app.qm.run()"], ["-m", "wsr_mq", "run", "app:qm"]],
    ids=["call", "command"],
)
def test_run_ends_on_a_console_key_after_the_running_handler(open_manager, store, tmp_path, arguments, key):
    qm = open_manager("main", store)
    qm.create_queue("in")
    qm.create_queue("out")
    qm.send("in", 1)
    qm.send("in", 2)
    (tmp_path / "app.py").write_text(APPLICATION.format(store=store, press=KEYS[key]), encoding="utf-8")
    child = subprocess.run(
        [sys.executable, *arguments],
        cwd=tmp_path,
        input=b"",
        capture_output=True,
        timeout=30,
        creationflags=subprocess.CREATE_NO_WINDOW,  # a console of its own, so the event reaches nobody else
    )
    assert child.returncode == 0, child.stderr
    assert (bodies(qm, "in"), bodies(qm, "out")) == ([2], [1])
