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
    "costs",
    "backlog",
    "wake",
    "footprint",
    "lookup",
    "instances",
    "workflows",
    "topics",
    "flow",
    "console",
    "http",
    "posts",
    "postgres",
    "aio",
    "handlers",
    "otel",
]
ON_REQUEST = ["release", "soak"]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"of {SUITES + ON_REQUEST}; all but {ON_REQUEST} by default")
parser.add_argument("--reps", type=int, default=7)
parser.add_argument("--only", default="", help="only the rows whose name holds this text")
parser.add_argument(
    "--against", help="a git revision, with which release, costs, handlers, topics and workflows compare"
)
parser.add_argument(
    "--scale",
    type=float,
    default=1,
    help="of the message counts in release, costs, handlers, workflows and flow",
)
parser.add_argument(
    "--time-limit", type=float, default=30, help="seconds for 10,000 async handlers in flight"
)
parser.add_argument("--waiting", type=int, default=1_000_000, help="messages that wait on a limit, in flow")
parser.add_argument("--dir", default=".", help="a folder on a real disk, not tmpfs")

if __name__ == "__main__":
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*SUITES, *ON_REQUEST}:
        parser.error(f"no such suite: {', '.join(unknown)}")
    if "release" in arguments.suites and not arguments.against:
        parser.error("the release suite compares with an earlier revision: give --against")
    quiet()
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {platform.platform()}")
    for suite in arguments.suites or SUITES:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.dir) as folder:
            print(f"\n### {suite}\n")
            bench = Bench(folder, arguments)
            importlib.import_module(f"benchmarks.{suite}").run(bench)
