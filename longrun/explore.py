"""The failure cases and the order saga, under each fault that could strike them and each pair of faults."""

import functools
import multiprocessing
import runpy
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from longrun import ROOT
from wsr_mq.testing import explore

SCENARIOS = runpy.run_path(str(ROOT / "tests/testing/explored.py"))["SCENARIOS"]


def _one(name, depth):
    """The number of runs, which is 0 after a failure, and what to say."""
    began = time.process_time()
    try:
        runs = explore(SCENARIOS[name], depth=depth)
    except Exception:
        return 0, f"failed: repeat it with --only explore --scenario {name}\n{traceback.format_exc()}"
    return runs, f"{runs:,} runs in {time.process_time() - began:.0f} s of CPU time"


def run(names, depth, jobs):
    counts = []
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        results = pool.map(functools.partial(_one, depth=depth), names)
        for name, (runs, text) in zip(names, results, strict=True):
            print(f"{name}: {text}")
            counts.append(runs)
    print(f"{len(names)} scenarios at depth {depth}, {counts.count(0)} failed, {sum(counts):,} runs")
    return all(counts)
