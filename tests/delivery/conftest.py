import subprocess
import sys
import threading

import pytest
from support import eventually


class Hang:
    """A handler that sends the body to "out", but first hangs if the body starts with "hang"."""

    def __init__(self):
        self.hung, self.ended = [], []
        self._released = threading.Semaphore(0)

    def __call__(self, message, context):
        context.send("out", message.body)
        if message.body.startswith("hang"):
            self.wait_for_the_gateway(message.body)

    def wait_for_the_gateway(self, name):
        self.hung.append(name)
        self._released.acquire(timeout=60)
        self.ended.append(name)

    def reached(self, count=1):
        eventually(lambda: len(self.hung) >= count)

    def release(self, count=1000):
        self._released.release(count)


@pytest.fixture
def hang(open_manager):
    """It is released before the managers close."""
    hang = Hang()
    yield hang
    hang.release()


@pytest.fixture
def spawn(open_manager):
    """Starts a Python program, with pipes. It is killed before the managers close."""
    children = []

    def spawn(program, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        children.append(subprocess.Popen([sys.executable, "-c", program, *arguments], text=True, **pipes))
        return children[-1]

    yield spawn
    for child in children:
        with child:
            child.kill()
