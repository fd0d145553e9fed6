import subprocess
import sys

import pytest
from wire.tools import ROOT


@pytest.mark.slow
def test_the_example_kills_the_hub_loses_no_order_and_locates_a_failed_one(tmp_path):
    command = [sys.executable, ROOT / "examples" / "three_machines"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=80)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])
    _, killed, waiting, restarted, verdict, _, place, *cause = result.stdout.splitlines()
    assert killed.startswith("Killed the hub") and "NetworkError" in waiting
    assert (restarted, verdict) == ("Restarted the hub.", "All 300 orders arrived once and in order.")
    assert place.startswith("dead on component") and "order 404 has no price" in "".join(cause)
