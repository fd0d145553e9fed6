"""The test suite's comparison of `diagnose` with the simulated disks, for many more seeds."""

import functools
import runpy

from longrun import ROOT, simulate


@functools.cache
def _oracle():
    return runpy.run_path(str(ROOT / "tests/diagnosis/oracle.py"))["run_diagnoses"]


def _answers(seed):
    return _oracle()(seed)


def run(seeds, jobs):
    return simulate.run_seeds("diagnose", _answers, "right answers and referrals", seeds, jobs)
