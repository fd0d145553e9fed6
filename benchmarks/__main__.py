"""Measures wsr_mq beside its peers, and prints Markdown tables. docs/performance.md gives the method."""

import argparse
import importlib
import platform
import sqlite3
import tempfile

from benchmarks.harness import Bench, quiet

SUITES = [
    "rates",
    "extras",
    "backlog",
    "wake",
    "footprint",
    "lookup",
    "instances",
    "topics",
    "console",
    "http",
    "postgres",
    "aio",
    "otel",
]
LONG = ["soak"]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"of {SUITES + LONG}; all but {LONG} by default")
parser.add_argument("--reps", type=int, default=7)
parser.add_argument("--only", default="", help="only the rows whose name holds this text")
parser.add_argument("--against", help="a git revision, with whose plain sends the topics suite compares")
parser.add_argument("--dir", default=".", help="a folder on a real disk, not tmpfs")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*SUITES, *LONG}:
        parser.error(f"no such suite: {', '.join(unknown)}")
    quiet()
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {platform.platform()}")
    for suite in arguments.suites or SUITES:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.dir) as folder:
            print(f"\n### {suite}\n")
            bench = Bench(folder, arguments.reps, arguments.only, arguments.against)
            importlib.import_module(f"benchmarks.{suite}").run(bench)
