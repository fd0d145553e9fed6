"""Shows that the tests can fail: each fault is planted in a copy of the source, and must be caught."""

import compileall
import os
import py_compile
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from longrun import ROOT
from longrun.mutations import MUTATIONS
from longrun.planting import Source, StaleAnchor

_PASSED, _FAILED = 0, 1  # pytest's statuses; any other means that the tests did not run


def _pytest(source, tests):
    environment = {
        **os.environ,
        "PYTHONPATH": str(source),
        "PYTHONDONTWRITEBYTECODE": "1",
        "WSR_MQ_LONG": "0",
    }
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-m", ""]  # both tiers
    command += ["--hypothesis-profile", "unshrunk"]  # shrinking a failure takes minutes
    command += [f"tests/{test}" for test in tests]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def _verdict(source, definitions, name):
    mutation = MUTATIONS[name]
    try:
        file, mutant = definitions.plant(name, mutation)
    except StaleAnchor as error:
        return f"NO LONGER APPLIES. {error}"
    original = file.read_bytes()
    file.write_text(mutant, "utf-8")
    try:
        result = _pytest(source, [mutation.test])
    finally:
        file.write_bytes(original)
    verdicts = {_FAILED: "caught", _PASSED: "SURVIVED"}
    return verdicts.get(result.returncode, f"NOT TESTED\n{result.stdout}{result.stderr}")


def run(names):
    with tempfile.TemporaryDirectory(prefix="wsr_mq-mutant-") as folder:
        source = Path(folder, "src")
        shutil.copytree(ROOT / "src", source, ignore=shutil.ignore_patterns("__pycache__"))
        # Checked by hash, since bytecode that is checked by time could outlive a change in the same second.
        compileall.compile_dir(source, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
        control = _pytest(source, [MUTATIONS[name].test for name in names])
        if control.returncode != _PASSED:
            print(f"{control.stdout}{control.stderr}the tests fail with no fault planted")
            return False
        definitions = Source(source)
        caught = 0
        for name in names:
            verdict = _verdict(source, definitions, name)
            print(f"{name}: {verdict}")
            caught += verdict == "caught"
    print(f"{caught} of {len(names)} planted faults were caught")
    return caught == len(names)
