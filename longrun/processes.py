"""The test suite's generated persistent processes, for many more seeds."""

import importlib

from longrun import simulate


def run(seeds, jobs):
    play = importlib.import_module("testing.programs").run_programs
    return simulate.run_seeds("processes", play, "things counted", seeds, jobs)
