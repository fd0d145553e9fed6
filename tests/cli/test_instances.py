from datetime import datetime

import pytest

from wsr_mq import run_until_idle
from wsr_mq.hcsc import Hcsc, Requester


@pytest.fixture
def start(qm):
    """Starts an instance that waits for the named signal."""
    qm.create_queue("requests")
    Hcsc(qm).process("refund", persistent=True)(lambda request, process: process.receive(request.body))

    def start(call_id, signal="approve"):
        Requester(qm, "requests").send("refund", signal, client_correlation_id=call_id)
        run_until_idle(qm, raise_errors=True)

    return start


def test_each_live_instance_has_a_line_with_its_whole_id(cli, store, start, clock):
    ids = ["a" * 200, "b"]
    for call_id in ids:
        start(call_id)
    lines = sorted(cli("instances", store).out.splitlines())
    assert [line.split()[:2] for line in lines] == [[call_id, "refund"] for call_id in ids]
    assert all("approve" in line and f"{clock.now():%Y-%m-%d %H:%M:%S}" in line for line in lines)


def test_json_has_the_fields_of_an_instance(cli, store, start, clock):
    start("r1")
    [found] = cli("instances", store, "--json").json()
    assert "approve" in found.pop("waiting_for")
    assert datetime.fromisoformat(found.pop("since")) == clock.now()
    assert found == {"process": "refund", "client_correlation_id": "r1"}


def test_a_finished_instance_is_not_listed(cli, store, start, qm):
    start("r1")
    Requester(qm, "requests").signal("r1", "approve", "yes")
    run_until_idle(qm, raise_errors=True)
    result = cli("instances", store)
    assert (result.out, result.err) == ("", "No instance is live.\n")
    assert cli("instances", store, "--json").json() == []


def test_a_signals_name_is_printed_as_text(cli, store, start):
    start("r1", "[red]承認")
    assert "[red]承認" in cli("instances", store).out


def test_a_mistyped_store_is_refused(refused, tmp_path):
    assert "no queue manager" in refused("instances", tmp_path / "typo.db")
