"""Small tools that several test modules share."""

import os
import time

KILLED = 9 if os.name == "nt" else -9  # the status of a process after os.kill(pid, 9)


def bodies(qm, queue, **filters):
    return [message.body for message in qm.browse(queue, **filters)]


def drain(qm, queue, **options):
    """Receives all that is due on a queue, and returns the bodies."""
    return [message.body for message in iter(lambda: qm.receive(queue, timeout=0, **options), None)]


def logged(logs, event):
    return [line for line in logs if line["event"] == event]


def eventually(condition, seconds=20):
    """Waits for what another thread or process does. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result
