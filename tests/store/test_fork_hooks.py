"""The order of the library's hooks around a fork."""

import subprocess
import sys

import pytest

FORK = """
import os
from wsr_mq._model.forks import Stage, on_fork
ran = []
def hook(name):
    def run():
        ran.append(name)
        if name.endswith("MANAGERS"):
            raise ValueError(name)
    return run
for stage in (Stage.MANAGERS, Stage.FILES, Stage.FEATURES):
    on_fork(stage, **{when: hook(f"{when}:{stage.name}") for when in ("before", "in_parent", "in_child")})
if os.fork():
    os.wait()
print(*ran)
"""


@pytest.mark.posix("fork")
def test_hooks_run_by_stage_and_one_that_raises_stops_no_other():
    done = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, check=True)
    before = "before:FEATURES before:MANAGERS before:FILES"
    assert done.stdout.splitlines() == [
        f"{before} {when}:FILES {when}:MANAGERS {when}:FEATURES" for when in ("in_child", "in_parent")
    ]
    assert "ValueError: before:MANAGERS" in done.stderr
