"""What only Windows has, or lacks."""

import os

import pytest

from wsr_mq import ConfigurationError, QueueManager

pytestmark = pytest.mark.skipif(os.name != "nt", reason="needs Windows")

RUN = """
import signal, sys, wsr_mq
qm = wsr_mq.QueueManager("main", sys.argv[1])
qm.create_queue("in")
qm.send("in", "order")
qm.listen("in", lambda message, context: signal.raise_signal(getattr(signal, sys.argv[2])))
qm.run()
print("left", qm.depth("in"))
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK"])
def test_ctrl_c_and_ctrl_break_end_run_after_the_running_handler(spawn, store, name):
    child = spawn(RUN, store, name)
    assert (child.communicate(timeout=60)[0].splitlines()[-1], child.returncode) == ("left 0", 0)


def test_a_database_server_is_refused_with_the_reason():
    with pytest.raises(ConfigurationError, match="does not work on Windows"):
        QueueManager("main", "postgresql://127.0.0.1/shop")
