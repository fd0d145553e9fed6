"""A small share of the long run's power cuts."""

import importlib
import sys
from pathlib import Path

import pytest
from cluster import program

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")]


@pytest.fixture
def powercuts(monkeypatch, logs):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return importlib.import_module("longrun.powercuts")


@pytest.fixture
def play(powercuts, tmp_path):
    program("cc")
    library = powercuts.build(tmp_path)
    return lambda steps, durability="full": powercuts.play(library, steps, durability, powercuts.Tally())


def test_what_was_acknowledged_outlasts_a_cut_at_any_sync(play, powercuts):
    tally = play(powercuts.steps_of(2))
    assert not tally.faults
    assert {"migration", "send", "session_pair", "listener", "transfer", "after a kill"} <= set(tally.places)


def test_a_cut_loses_sends_that_were_not_synced(play):
    assert play([("send", 1, 0)], "process").faults["lost"]


@pytest.mark.parametrize("send", ["send", "session_send"])
def test_the_repeat_of_a_send_that_was_killed_in_its_sync_is_synced(play, send):
    tally = play([("send", 1, 0), (send, 2, 1)])
    assert (tally.kills, tally.faults) == (1, {})


@pytest.mark.parametrize("send", ["send", "session_send"])
def test_the_persistent_repeat_of_an_unsynced_send_is_synced(play, send):
    assert not play([("send_unsynced", 1, 0), (send, 1, 0)]).faults


@pytest.mark.parametrize("sync", [1, 2])
def test_a_transfer_that_was_killed_in_a_sync_at_either_end_is_kept(play, sync):
    tally = play([("send", 1, 0), ("session_receive", 0, 0), ("deliver", 0, sync)])
    assert (tally.kills, tally.faults) == (1, {})
