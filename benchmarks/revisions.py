"""Processes that run another git revision of wsr_mq, for a comparison within one run."""

import contextlib
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import wsr_mq
from benchmarks.harness import quiet

THIS_TREE = "This tree"


def imported_from():
    return Path(wsr_mq.__file__).parents[1]


@contextlib.contextmanager
def process_on(source):
    """A process that imports wsr_mq from `source`. A spawned process starts with its parent's sys.path."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quiet) as pool:
        with mock.patch.object(sys, "path", [str(source), *sys.path]):
            assert pool.submit(imported_from).result() == source
        yield pool


def in_process_on(source, function, *arguments):
    with process_on(source) as process:
        return process.submit(function, *arguments).result()


def sources(bench):
    """The source folder of this tree, and of the revision `--against` if there is one."""
    found = {THIS_TREE: imported_from()}
    if bench.against:
        found[bench.against] = source_of(bench.against, bench.fresh())
    return found


def source_of(revision, folder):
    archive = subprocess.run(["git", "archive", revision, "src"], stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder, "src").resolve()
