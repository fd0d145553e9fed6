from collections import Counter

import pytest
from diagnosis.oracle import WORST_FIRST, run_diagnoses

pytestmark = pytest.mark.usefixtures("logs")  # printing every traceback would take most of the time

MORE_SEEDS = [*range(24, 200), 909, 2045, 3534, 3913]  # the last four reach rare turns of a journey


@pytest.mark.parametrize(
    "seeds", [range(24), pytest.param(MORE_SEEDS, marks=pytest.mark.slow)], ids=["first", "more"]
)
@pytest.mark.slow
def test_a_diagnosis_agrees_with_the_disks_and_its_referrals_lead_to_the_trouble(seeds):
    seen = sum(map(run_diagnoses, seeds), Counter())
    assert set(seen) == {*WORST_FIRST, "referrals", "restores"}
