"""Runs the SQLite tests on Windows CPython, under Wine. Those marked `posix` are skipped."""

import subprocess

from longrun import ROOT

TESTS = [
    "tests/test_docs.py::test_a_pages_snippets_run_as_one_program[README.md]",
    "tests/store",
    "tests/ledger",
    "tests/delivery",
    "tests/cli",
    "tests/wire",
]


def run() -> bool:
    # A test that times out ends the whole run on Windows, and Wine is several times slower.
    pytest = ["-u", "-m", "pytest", "-q", "-m", "", "-k", "not postgres", "--timeout=600", *TESTS]
    return subprocess.call([ROOT / "longrun" / "windows.sh", *pytest]) == 0
