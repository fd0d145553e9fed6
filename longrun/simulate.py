"""The seeded flows of the test suite, for many more seeds.

A full flow takes long, so most runs are of two or three calls in flight together, or of one. The flow of
persistent processes takes longest, and has the fewest turns, as the part `processes` covers them too.
"""

import functools
import multiprocessing
import random
import runpy
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from longrun import ROOT

# The file, and its table of the kinds of call.
_CALLS, _SAGAS, _PACED = ("flow.py", "ENDS"), ("saga_flow.py", "ANSWERS"), ("paced_flow.py", "PARTS")
_FLOWS = [_CALLS] * 3 + [_PACED] * 2 + [_SAGAS]
_FULL_SIZE = 1 / 50
_SIZES = [1, 1, 2, 2, 2, 3]  # calls in a run that is not of full size


@functools.cache
def _names(file):
    return runpy.run_path(str(ROOT / "tests/testing" / file))


def _plan(seed):
    """The flow to run, and its kinds of call. None stands for the full flow."""
    chance = random.Random(f"size {seed}")
    file, table = chance.choice(_FLOWS)
    names, kinds = _names(file), None
    if chance.random() >= _FULL_SIZE:
        kinds = chance.sample(list(names[table]), chance.choice(_SIZES))
    return names["run_flow"], kinds


def _faults(seed):
    run_flow, kinds = _plan(seed)
    return Counter(fault.kind for fault in run_flow(seed, kinds=kinds).faults)


def run(seeds, jobs):
    several = sum(kinds is None or len(kinds) > 1 for _, kinds in map(_plan, seeds))
    print(f"{several:,} of the runs have several calls or jobs")
    return run_seeds("simulate", _faults, "faults", seeds, jobs)


def _one(play, seed):
    """What the run counted, and the failure if there was one."""
    try:
        return play(seed), None
    except Exception:
        return Counter(), traceback.format_exc()


def run_seeds(part, play, counted, seeds, jobs):
    total, failed = Counter(), []
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        results = pool.map(functools.partial(_one, play), seeds, chunksize=10)
        for seed, (counts, failure) in zip(seeds, results, strict=True):
            total.update(counts)
            if failure:
                print(f"seed {seed} failed: repeat it with --only {part} --runs 1 --seed {seed}")
                if not failed:
                    print(failure)
                failed.append(seed)
    print(f"{len(seeds):,} runs, {len(failed):,} failed, {total.total():,} {counted}:")
    print(", ".join(f"{kind} {count:,}" for kind, count in sorted(total.items())))
    return not failed
