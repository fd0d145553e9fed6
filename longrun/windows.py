"""Runs the SQLite tests on Windows CPython, under Wine. Those marked `posix` are skipped."""

import subprocess

from longrun import ROOT

TESTS = ["tests/store", "tests/ledger", "tests/delivery", "tests/cli", "tests/wire"]


def run() -> bool:
    pytest = ["-m", "pytest", "-q", "-m", "", "-k", "not postgres", *TESTS]
    return subprocess.call([ROOT / "longrun" / "windows.sh", *pytest]) == 0
