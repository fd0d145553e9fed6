import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MUTATIONS = runpy.run_path(str(ROOT / "longrun/mutations.py"))["MUTATIONS"]


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_planted_fault_names_one_place_in_the_source_and_a_test_that_exists(name):
    mutation = MUTATIONS[name]
    assert (ROOT / "src/wsr_mq" / mutation.file).read_text("utf-8").count(mutation.old) == 1
    file, _, test = mutation.test.partition("::")
    assert (f"def {test}(" if test else "def test_") in (ROOT / "tests" / file).read_text("utf-8")
