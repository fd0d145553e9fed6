"""Putting a message off is no failure, and a message that comes again and again keeps a short history."""

import collections

import pytest
from support import bodies, logged

from wsr_mq import ApplicationError, ConfigurationError, diagnose, run_until_idle


@pytest.fixture(autouse=True)
def queues(qm):
    qm.create_queue("in", max_deliveries=1)
    qm.create_queue("out")


def throw(error):
    raise error


ENDINGS = {
    "returns": lambda context: None,
    "raises": lambda context: throw(KeyError()),
    "raises an application error": lambda context: throw(ApplicationError("no")),
    "exits": lambda context: throw(SystemExit()),
    "rejects": lambda context: context.reject("no"),
}


@pytest.mark.parametrize("policy", ["reject", "commit"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_however_it_ends_the_work_is_dropped_and_the_count_stays(qm, clock, logs, ending, policy):
    seen, enlisted, start = [], [], clock.now()

    @qm.listener("in", on_application_error=policy)
    def handle(message, context):
        seen.append((message.delivery_count, round((clock.now() - start).total_seconds())))
        context.send("out", len(seen))
        context.enlist(enlisted.append)
        if len(seen) < 3:
            context.defer(30)
            ENDINGS[ending](context)

    id = qm.send("in", "order")
    run_until_idle(qm, advance=True)
    assert (seen, bodies(qm, "out"), len(enlisted)) == ([(1, 0), (1, 30), (1, 60)], [3], 1)
    kinds = [event.kind for event in qm.events(id) if event.message_id == id]
    assert kinds == ["message.sent", "delivery.deferred", "delivery.deferred", "message.consumed"]
    assert (qm.stats("in").last_error, logged(logs, "delivery.failed")) == (None, [])


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [("set_rollback_only", "defer", "delivery.deferred"), ("defer", "set_rollback_only", "delivery.failed")],
)
def test_of_defer_and_set_rollback_only_the_later_call_counts(qm, first, second, kind):
    qm.listen("in", lambda message, context: (getattr(context, first)(30), getattr(context, second)(30)))
    id = qm.send("in", "order")
    run_until_idle(qm)
    assert qm.events(id)[1].kind == kind


def test_a_deferred_message_is_waiting_and_diagnose_says_why(qm):
    qm.listen("in", lambda message, context: context.defer(30))
    id = qm.send("in", "order")
    run_until_idle(qm)
    stats, diagnosis = qm.stats("in"), diagnose(id, qm)
    assert (stats.delayed, stats.in_flight, stats.oldest_ready_age) == (1, 0, None)
    assert (diagnosis.state, diagnosis.error) == ("waiting", None)
    assert "defer" in diagnosis.cause


def test_a_deferred_message_keeps_its_place_and_holds_up_only_its_group(qm, clock):
    seen = []

    @qm.listener("in")
    def handle(message, context):
        if not seen:
            context.defer(30)
        seen.append(message.body)

    for body in ["ann 1", "ann 2", "bob 1"]:
        qm.send("in", body, group=body[:3])
    run_until_idle(qm)
    assert seen == ["ann 1", "bob 1"]
    qm.send("in", "newer")
    clock.advance(30)
    run_until_idle(qm)
    assert seen[2:] == ["ann 1", "ann 2", "newer"]


def test_a_deferred_message_expires_on_time(qm, clock):
    start = clock.now()
    qm.listen("in", lambda message, context: context.defer(3600))
    qm.send("in", "order", ttl=100)
    run_until_idle(qm, advance=True)
    (message,) = qm.browse("DMQ")
    assert (message.dead.reason, round((message.dead.at - start).total_seconds())) == ("expired", 100)


def test_deferrals_between_failures_neither_add_nor_forgive_a_delivery(qm):
    counts = []
    qm.create_queue("in", max_deliveries=3)

    @qm.listener("in")
    async def handle(message, context):
        counts.append(message.delivery_count)
        context.defer(0) if len(counts) % 2 else throw(KeyError())

    qm.send("in", "order")
    run_until_idle(qm, advance=True)
    assert (counts, qm.stats("DMQ").by_error_type) == ([1, 1, 2, 2, 3, 3], {"KeyError": 1})


@pytest.mark.parametrize("delay", [None, "30", float("nan")])
def test_a_delay_that_is_no_duration_is_refused(qm, delay):
    qm.listen("in", lambda message, context: context.defer(delay))
    qm.send("in", "order")
    with pytest.raises(ConfigurationError, match="delay"):
        run_until_idle(qm, raise_errors=True)


class DownPeer:
    def accept(self, batch):
        raise ConnectionError


@pytest.mark.parametrize(
    "kinds",
    [
        ["delivery.deferred"],
        ["delivery.failed"],
        ["transfer.failed"],
        ["delivery.deferred", "delivery.failed"],
    ],
    ids=" and ".join,
)
@pytest.mark.slow
def test_days_of_attempts_keep_only_the_first_and_the_latest_events(qm, clock, kinds):
    attempts = []

    def handle(message, context):
        context.defer(60) if kinds[len(attempts) % len(kinds)] == "delivery.deferred" else throw(KeyError())

    if kinds == ["transfer.failed"]:
        qm.create_transfer_queue("slow", manager="peer", queue="in", backoff=60)
        qm.connect("peer", DownPeer())
    else:
        qm.create_queue("slow", max_deliveries=None, backoff=60)
        qm.listen("slow", handle)
    id = qm.send("slow", "order")
    for _ in range(100 * len(kinds)):
        run_until_idle(qm)
        attempts.append(clock.now())
        clock.advance(1800)
    sent, *events = qm.events(id)
    counts = collections.Counter(event.kind for event in events)
    assert (sent.kind, set(counts)) == ("message.sent", set(kinds))
    assert max(counts.values()) <= 60
    assert {*attempts[:20], *attempts[-10:]} <= {event.at for event in events}
