"""The promise of a process, for generated processes in the simulator, and for the trip on real processes."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from testing.programs import run_programs

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.usefixtures("logs")  # printing every traceback would take most of the time


def covered(seeds):
    return set(sum(map(run_programs, seeds), Counter()))


def test_generated_processes_keep_their_promise():
    assert covered(range(20)) >= {"kept", "undone", "faults", "dead instances", "diagnoses"}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(20, 320, 50))
def test_many_generated_processes_keep_their_promise(first):
    assert covered(range(first, first + 50)) >= {"kept", "undone", "faults", "dead instances", "diagnoses"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the long run forks")
def test_each_trip_ends_whole_or_wholly_undone_on_processes_that_are_killed():
    command = [sys.executable, "-m", "longrun", "--only", "trips", "--bookings", "40", "--kills", "10"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "10 SIGKILLs" in result.stdout
    assert "whole, " in result.stdout
    assert "wholly undone" in result.stdout
