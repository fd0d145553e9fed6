"""Kills real workers while they move grouped messages across three managers, and tallies the witnesses."""

import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter

from longrun.workers import GROUPS, STAGES, Site, work

_CREW = ["shop", "hub", "hub", "billing", "billing"]
_PATIENCE = 60  # seconds without progress
_PROCESSES = multiprocessing.get_context("fork")


class Stalled(Exception):
    pass


class Crew:
    def __init__(self, site, stages, work):
        """One worker runs `work` for each of `stages`."""
        self.site, self._stages, self._work = site, stages, work
        self.released = _PROCESSES.RawValue("q", 0)  # no lock, which a killed worker could take with it
        self.kills = 0
        self.start()

    def start(self):
        self.workers = [self._start(stage) for stage in self._stages]

    def _start(self, stage):
        worker = _PROCESSES.Process(target=self._work, args=(self.site, stage, self.released, os.getpid()))
        worker.start()
        return worker

    def replace(self, place):
        worker = self.workers[place]
        worker.kill()
        worker.join()
        if worker.exitcode != -signal.SIGKILL:
            raise Stalled(f"a {self._stages[place]} worker ended by itself with status {worker.exitcode}")
        self.kills += 1
        self.workers[place] = self._start(self._stages[place])

    def wait(self, what, remaining):
        """Until `remaining()` is 0 or less."""
        last, since = None, 0
        while (left := remaining()) > 0:
            if left != last:
                last, since = left, time.monotonic()
            if not all(worker.is_alive() for worker in self.workers):
                raise Stalled("a worker ended by itself")
            if time.monotonic() - since > _PATIENCE:
                raise Stalled(f"{what} stands still, with {left:,} to go")
            time.sleep(0.005)

    def wait_for_stage(self, stage, goal):
        self.wait(stage, lambda: goal - self.site.progress(stage))

    def dismiss(self):
        for worker in self.workers:
            worker.kill()
            worker.join()


def _queued(site):
    """Upstream first, so that a message on the move is not missed."""
    return sum(site.query(stage, "SELECT COUNT(*) FROM wsr_mq_messages")[0][0] for stage in STAGES)


def _drive(crew, messages, kills, chance):
    """Releases one share of the messages for each kill, and strikes while the victim's stage is on it."""
    for turn in range(1, kills + 1):
        start, end = crew.released.value, messages * turn // kills
        crew.released.value = end
        place = chance.randrange(len(_CREW))
        crew.wait_for_stage(_CREW[place], chance.randint(start, end))
        crew.replace(place)
    crew.wait("the last of the work", lambda: messages - crew.site.progress("shop") + _queued(crew.site))


def tally(numbers, sent):
    """What is wrong with one stage's commits, given in their order."""
    latest, late = {}, 0
    for number in dict.fromkeys(numbers):
        late += number < latest.get(number % GROUPS, -1)
        latest[number % GROUPS] = max(number, latest.get(number % GROUPS, -1))
    return Counter(
        {
            "lost": len(set(sent) - set(numbers)),
            "committed twice": len(numbers) - len(set(numbers)),
            "out of group order": late,
            "never sent": len(set(numbers) - set(sent)),
        }
    )


def interrupted(site, stages, kind):
    events = "(SELECT * FROM wsr_mq_events UNION ALL SELECT * FROM wsr_mq_new_events)"
    sql = f"SELECT COUNT(*) FROM {events} WHERE kind = '{kind}.failed' AND detail LIKE '%ConsumerLost%'"
    return sum(site.query(stage, sql)[0][0] for stage in stages)


def run(messages, kills, seed, durability):
    site = Site(tempfile.mkdtemp(prefix="wsr_mq-kills-"), durability)
    site.create()
    crew, faults = Crew(site, _CREW, work), Counter()
    try:
        _drive(crew, messages, kills, random.Random(seed))
    except Stalled as error:
        print(f"stalled: {error}; messages that are still queued count as lost")
        faults["stalled"] = 1
    finally:
        crew.dismiss()
    sent = site.witnessed("shop")
    for stage in STAGES:
        faults.update(tally(site.witnessed(stage), sent))
        faults["damaged files"] += site.query(stage, "PRAGMA integrity_check") != [("ok",)]
    print(
        f"{len(sent):,} messages, {crew.kills:,} SIGKILLs, which interrupted "
        f"{interrupted(site, STAGES, 'delivery'):,} deliveries and "
        f"{interrupted(site, STAGES, 'transfer'):,} transfers"
    )
    print(", ".join(f"{count:,} {what}" for what, count in faults.items()))
    if faults.total():
        print(f"the stores are kept in {site.folder}")
        return False
    shutil.rmtree(site.folder)
    return True
