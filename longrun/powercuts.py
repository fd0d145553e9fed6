"""Cuts the power before, during and after every sync of a workload, and audits what each cut leaves.

The simulated disk holds each file as it was at its last sync. A cut during a sync leaves a random half
of the new sectors. A file's name lasts from its first sync, and a deletion takes effect at once.
"""

import itertools
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import attrs

from longrun import ROOT
from longrun.workload import PAIRED, Flow, query
from wsr_mq import JMSException

_SECTOR = 4096
_FORMAT_1 = ROOT / "tests/data/format_1.db"
_IN_FORMAT_1 = {"paused": ["waits"], "delayed": ["first", "blocked"], "retrying": ["again"]}
_SENDS = ["send", "session_send", "session_pair"]
_ACTIVITIES = [
    *_SENDS,
    "send_large",
    "session_receive",
    "listener",
    "transfer",
    "migration",
    "opening",
    "close",
]
_FILES = {".db": "database", ".db-wal": "WAL", ".db-journal": "journal", "": "folder"}
_AFTER_KILL = "after a kill"


@attrs.define
class Tally:
    cuts: int = 0
    kills: int = 0
    places: Counter = attrs.Factory(Counter)  # cuts, by activity and by what was being synced
    faults: Counter = attrs.Factory(Counter)  # cuts, by what was wrong afterwards


def _torn(old, new, chance):
    old = old.ljust(len(new), b"\0")
    sectors = range(0, len(new), _SECTOR)
    return b"".join(chance.choice((old, new))[start : start + _SECTOR] for start in sectors)


def _cuts(record, disk, chance):
    """Replays the log, and gives (files, acknowledgements, places) for each cut."""
    acknowledged, doing, killed = {"sent": set(), "consumed": set(), "large": set()}, "", []
    for what, *words in map(str.split, (record / "log").read_text().splitlines()):
        if what in acknowledged:
            acknowledged[what].add(int(words[0]))
        elif what == "doing":
            [doing] = words
        elif what == "killed":
            killed = [_AFTER_KILL]
        elif what == "unlink":
            disk.pop(words[0], None)
        elif what == "sync":
            name, image = words
            places = [doing, _FILES.get(Path(name).suffix, name), *killed]
            yield disk, acknowledged, places
            if image != "-":
                new = (record / image).read_bytes()
                yield {**disk, name: _torn(disk.get(name, b""), new, chance)}, acknowledged, places
                disk[name] = new
                yield disk, acknowledged, places
    yield disk, acknowledged, killed


def _audit(folder, acknowledged, migrated):
    """Starts the managers again, lets them finish, and returns the names of what is wrong."""
    flow = Flow(folder, "process")
    try:
        flow.declare()
        consumed = query(folder / "shop.db", "SELECT number FROM witness")
        flow.deliver()
        witnessed = query(folder / "shop.db", "SELECT number FROM witness")
        arrived = [message.body for message in flow.hub.browse("arrived")]
        large = {message.body[-1] for message in flow.shop.browse("large")}
        old = {queue: [m.body for m in flow.shop.browse(queue)] for queue in _IN_FORMAT_1 if migrated}
    finally:
        flow.close()
    checks = {
        "lost": not acknowledged["sent"] | set(witnessed) <= set(arrived)
        or not {number % 256 for number in acknowledged["large"]} <= large
        or (migrated and old != _IN_FORMAT_1),
        "commit undone": not acknowledged["consumed"] <= set(consumed) or not set(arrived) <= set(witnessed),
        "committed twice": any(len(numbers) > len(set(numbers)) for numbers in (witnessed, arrived)),
        "half a session": any(number - PAIRED not in arrived for number in arrived if number >= PAIRED),
        "damaged": any(query(file, "PRAGMA integrity_check") != ["ok"] for file in folder.glob("*.db")),
    }
    return [name for name, wrong in checks.items() if wrong]


def build(folder):
    """Compiles disk.c, and returns the library's path."""
    library = Path(folder, "disk.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "longrun/disk.c"], check=True)
    return library


def play(library, steps, durability, tally, seed=0):
    """Runs the steps once, and adds their cuts to the tally. "migrate" starts from a store of format 1."""
    migrated = steps[0][0] == "migrate"
    disk = {"shop.db": _FORMAT_1.read_bytes()} if migrated else {}
    with tempfile.TemporaryDirectory(prefix="wsr_mq-cuts-", dir="/dev/shm") as name:
        record = Path(name).resolve()
        _restore(disk, record / "live")
        subprocess.run(
            [sys.executable, "-m", "longrun.workload", durability, json.dumps(steps)],
            cwd=ROOT,
            env={**os.environ, "LD_PRELOAD": str(library), "WSR_MQ_RECORD": str(record)},
            check=True,
        )
        tally.kills += (record / "log").read_text().count("killed")
        for files, acknowledged, places in _cuts(record, disk, random.Random(seed)):
            _restore(files, record / "cut")
            try:
                tally.faults.update(_audit(record / "cut", acknowledged, migrated))
            except (JMSException, sqlite3.Error) as error:
                tally.faults[f"unusable ({type(error).__name__})"] += 1
            tally.cuts += 1
            tally.places.update(places)
    return tally


def _restore(files, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)


def steps_of(seed):
    """Every other seed migrates, every other pair of seeds has kills, and one in five has a large body."""
    chance = random.Random(seed)
    names = [*_SENDS, "repeat", "session_receive", "deliver", "close"]
    steps = [("open" if seed % 2 else "migrate", 0), ("send", 0)]
    for number, name in enumerate(chance.sample(names, len(names)), 1):
        repeat = [("send_unsynced", number), (chance.choice(_SENDS[:2]), number)]
        steps += repeat if name == "repeat" else [(name, number)]
    steps += [("deliver", 0)] + [("send_large", 1), ("send", 99)] * (seed % 5 == 4)
    syncs = {"open": 12, "migrate": 8, "deliver": 6, "close": 4}  # about as many as the step makes
    return [(name, n, chance.randint(1, syncs.get(name, 1)) if seed & 2 else 0) for name, n in steps]


def run(cuts, seed):
    full, control = Tally(), Tally()
    with tempfile.TemporaryDirectory() as folder:
        library = build(folder)
        for each in itertools.takewhile(lambda _: full.cuts < cuts, itertools.count(seed)):
            before = full.faults.total()
            if play(library, steps_of(each), "full", full, each).faults.total() > before:
                print(f"seed {each} failed")
        for each in range(seed, seed + 4):
            play(library, steps_of(each), "process", control, each)
    for durability, tally in (("full", full), ("process", control)):
        faults = ", ".join(f"{what} after {count:,}" for what, count in tally.faults.items())
        print(
            f'durability="{durability}": {tally.cuts:,} cuts, {tally.kills:,} kills: {faults or "no fault"}'
        )
    print("cuts by place:", ", ".join(f"{place} {count:,}" for place, count in sorted(full.places.items())))
    if missed := [place for place in (*_ACTIVITIES, *_FILES.values(), _AFTER_KILL) if not full.places[place]]:
        print(f"no cut fell on {', '.join(missed)}: ask for more cuts")
    if not control.faults["lost"]:
        print("the control lost nothing, so the cuts prove nothing")
    return not full.faults and not missed and control.faults["lost"] > 0
