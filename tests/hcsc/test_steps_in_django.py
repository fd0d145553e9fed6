"""Steps beside Django's `atomic()`, in a process of their own, as Django's settings are global."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, sys
import django
from django.conf import settings
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()
from django.db import transaction
from wsr_mq import QueueManager, run_until_idle
from wsr_mq.hcsc import Hcsc, Requester

with QueueManager("hub", sys.argv[1]) as qm:
    qm.create_queue("requests"), qm.create_queue("replies")
    ran = []

    @Hcsc(qm).process("order", persistent=True)
    def order(request, process):
        process.step("own block", transaction.atomic()(lambda: ran.append("own block")))
        with transaction.atomic():
            process.step("save", lambda: ran.append("save"))

    Requester(qm, "requests", reply_via="replies", replies="replies").send("order", None)
    with transaction.atomic():  # as a TestCase has, which is not the function's
        run_until_idle(qm)
    print(json.dumps([ran, [[m.dead.deliveries, m.dead.error.text] for m in qm.browse("DMQ")]]))
"""


@pytest.mark.slow
def test_a_step_inside_an_atomic_that_the_function_opened_dies_at_once_and_does_not_run(store):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, store], text=True)
    ran, [(deliveries, why)] = json.loads(output.splitlines()[-1])
    assert (ran, deliveries) == (["own block"], 1)
    assert "step('save'), is inside an atomic()" in why
