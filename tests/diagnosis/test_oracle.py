from collections import Counter

import pytest
from diagnosis.oracle import WORST_FIRST, run_diagnoses

pytestmark = pytest.mark.usefixtures("logs")  # printing every traceback would take most of the time


@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 200), marks=pytest.mark.slow)], ids=str)
def test_a_diagnosis_agrees_with_the_disks_and_its_referrals_lead_to_the_trouble(seeds):
    seen = sum(map(run_diagnoses, seeds), Counter())
    assert set(seen) == {*WORST_FIRST, "referrals"}
