"""Runs the checks that are too long for CI, and fails if any of them does."""

import argparse
import os
import subprocess
import sys
import time

import structlog

from longrun import (
    ROOT,
    acknowledge,
    diagnose,
    explore,
    kills,
    mutate,
    powercuts,
    processes,
    simulate,
    trips,
    windows,
)


def scenarios(small):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "",  # both tiers
        "--timeout=1800",
        "tests/scenarios",
        "tests/postgres/test_running.py",
    ]
    return subprocess.call(command, cwd=ROOT, env={**os.environ, "WSR_MQ_LONG": "0" if small else "1"}) == 0


def seeds(options, usual):
    return range(options.seed, options.seed + (options.runs or usual))


PARTS = {
    "simulate": lambda options: simulate.run(seeds(options, 100_000), options.jobs),
    "explore": lambda options: explore.run(
        options.scenario or explore.SCENARIOS, options.depth, options.jobs
    ),
    "diagnose": lambda options: diagnose.run(seeds(options, 10_000), options.jobs),
    "processes": lambda options: processes.run(seeds(options, 100_000), options.jobs),
    "trips": lambda options: trips.run(options.bookings, options.kills, options.seed, options.durability),
    "kills": lambda options: kills.run(options.messages, options.kills, options.seed, options.durability),
    "acknowledge": lambda options: acknowledge.run(options.kills, options.seed),
    "powercuts": lambda options: powercuts.run(options.cuts, options.seed),
    "scenarios": lambda options: scenarios(options.small_scenarios),
    "windows": lambda options: windows.run(),
    "mutate": lambda options: mutate.run(options.mutation or mutate.MUTATIONS),
}


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def main():
    parser = argparse.ArgumentParser(
        "python -m longrun", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    add("--seed", type=int, default=0, help="the first simulation's seed, and that of the kills and cuts")
    add(
        "--runs",
        type=positive,
        help="simulated runs, in place of 100,000 for simulate and processes, and 10,000 for diagnose",
    )
    add("--scenario", action="append", choices=explore.SCENARIOS, help="explore this one; may be repeated")
    add("--depth", type=int, choices=[1, 2], default=2, help="faults in each explored run, at most")
    add("--jobs", type=positive, default=os.cpu_count(), help="processes that share the simulated runs")
    add("--kills", type=positive, default=500, help="SIGKILLs")
    add("--bookings", type=positive, default=1_000, help="trips that are booked during the kills")
    add("--cuts", type=positive, default=2_000, help="power cuts, at least")
    add("--messages", type=positive, default=100_000, help="messages that move during the kills")
    add("--durability", choices=["full", "process"], default="full", help="of the killed workers' stores")
    add("--small-scenarios", action="store_true", help="run the scenarios at the sizes that CI uses")
    add("--mutation", action="append", choices=mutate.MUTATIONS, help="plant this fault; may be repeated")
    options = parser.parse_args()
    # Every part causes failures on purpose, and their log lines would bury the result.
    structlog.configure(processors=[lambda *_: ""], logger_factory=structlog.ReturnLoggerFactory())
    sys.stdout.reconfigure(line_buffering=True)
    verdicts = []
    for name in options.only or PARTS:
        print(f"== {name}")
        began = time.monotonic()
        verdicts.append(PARTS[name](options))
        print(f"== {name} {'passed' if verdicts[-1] else 'FAILED'} in {time.monotonic() - began:.0f} s")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
