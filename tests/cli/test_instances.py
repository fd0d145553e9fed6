import sys
from datetime import datetime
from types import SimpleNamespace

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
    assert [line.split()[:3] for line in lines] == [[call_id, "refund", "waiting"] for call_id in ids]
    assert all("approve" in line and f"{clock.now():%Y-%m-%d %H:%M:%S}" in line for line in lines)


def test_json_has_the_fields_of_an_instance(cli, store, start, clock):
    start("r1")
    [found] = cli("instances", store, "--json").json()
    assert "approve" in found.pop("waiting_for")
    assert datetime.fromisoformat(found.pop("since")) == clock.now()
    assert found == {"process": "refund", "client_correlation_id": "r1", "state": "waiting"}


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


@pytest.fixture
def trip(qm, monkeypatch):
    """The instance "t1", on the second of two receptions. It waits for a child, and then for a signal."""
    for queue in ("requests", "trips", "replies"):
        qm.create_queue(queue, max_deliveries=1)
    Hcsc(qm)
    hub = Hcsc(qm, "trips")
    trip = SimpleNamespace(hub=hub, divisor=1, first_step="quote")
    hub.process("leg", persistent=True)(lambda request, process: process.receive("booked"))

    @hub.process("trip", persistent=True)
    def run(request, process):
        process.step(trip.first_step, lambda: b"\xff")
        leg = process.invoke("leg", 1)
        return [leg, process.step("divide", lambda: 1 // trip.divisor), process.receive("approve")]

    requester = Requester(qm, "trips", reply_via="replies", replies="replies")
    requester.send("trip", {"to": "\x1b[31mOslo"}, client_correlation_id="t1")
    run_until_idle(qm)
    trip.child = hub.describe("t1").children[0].client_correlation_id
    trip.reply = lambda: (run_until_idle(qm), requester.reply("t1", timeout=0))[1]
    monkeypatch.setitem(sys.modules, "travel", trip)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return trip


def test_an_instance_is_shown_with_its_request_steps_and_children(cli, store, trip):
    out = cli("instance", store, "t1").out
    assert all(word in out for word in ("waiting", "Oslo", "quote  done", "leg  open", trip.child))
    assert "\x1b" not in out
    found = cli("instance", store, "t1", "--json").json()
    assert (found["state"], found["request"]) == ("waiting", {"to": "\x1b[31mOslo"})
    assert (found["steps"][0]["result"], found["steps"][0]["result_type"]) == ("/w==", "bytes")
    assert [child["client_correlation_id"] for child in found["children"]] == [trip.child]


def test_signal_retry_and_resolve_take_an_instance_to_its_end(cli, store, trip):
    trip.divisor = 0
    cli("instance", store, trip.child, "--signal", "booked", "--body", '{"seat": 4}')
    assert trip.reply() is None
    assert cli("instances", store).out.split()[:3] == ["t1", "trip", "dead"]
    trip.divisor = 1
    assert cli("instance", store, "t1", "--retry", "--json").json()["change"] == "retry"
    assert trip.reply() is None
    cli("instance", store, "t1", "--resolve", '"yes"')
    assert trip.reply().body == [{"seat": 4}, 1, "yes"]


def test_a_cancel_reaches_the_instances_own_reception(cli, store, trip):
    cli("instance", store, "t1", "--cancel")
    assert trip.reply().fault.code == "cancelled"
    assert trip.hub.instances() == []


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["typo"], 1, "no live instance"),
        (["typo", "--cancel"], 1, "no live instance"),
        (["t1", "--retry"], 1, "not dead"),
        (["t1", "--signal", ""], 1, "name"),
        (["t1", "--cancel", "--retry"], 2, "not both"),
        (["t1", "--body", "1"], 2, "--signal"),
        (["t1", "--resolve", "paid"], 2, "not JSON"),
    ],
)
def test_a_mistaken_change_is_refused(refused, store, trip, qm, arguments, status, words):
    before = trip.hub.describe("t1"), qm.depth("trips")
    assert words in refused("instance", store, *arguments, status=status)
    assert (trip.hub.describe("t1"), qm.depth("trips")) == before


def test_check_fails_once_the_code_no_longer_matches(cli, refused, trip):
    assert cli("check", "travel:hub", "--json").json() == []
    assert "matches" in cli("check", "travel:hub").out
    trip.first_step = "price"
    assert cli("check", "travel:hub", status=1).out.startswith("t1  trip")
    [found] = cli("check", "travel:hub", "--json", status=1).json()
    assert "quote" in found["why"]
    assert "name a Hcsc" in refused("check", "travel:divisor")
    assert "MODULE:HUB" in refused("check", "travel", status=2)
