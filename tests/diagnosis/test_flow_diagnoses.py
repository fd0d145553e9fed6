"""What a diagnosis and a trace say of limits, collapse keys and schedules."""

from wsr_mq import Rate, diagnose, run_until_idle, trace
from wsr_mq.http import Remote, serve


def test_a_wait_for_the_rate_is_named_until_the_rate_allows_a_claim(qm, clock):
    qm.create_queue("api", rate=Rate(2, per=60))
    qm.send("api", 1)
    id = qm.send("api", 2)
    qm.receive("api", timeout=0)
    found = diagnose(id, qm)
    assert (found.state, qm.stats("api").limited_by) == ("waiting", "rate")
    assert "at its rate of 2 in 60 s" in found.cause and "alter_queue('api', rate=" in found.checks[0]
    clock.advance(30)
    assert "nobody has taken it" in diagnose(id, qm).cause and qm.stats("api").limited_by is None


def test_a_wait_for_a_slot_is_named_here_and_through_a_remote(qm):
    qm.create_queue("api", max_in_flight=1, rate=Rate(0.5, per=2.5, burst=9))
    qm.schedule("hourly", "api", "x", every=3600)
    qm.send("api", 1)
    id = qm.send("api", 2)
    with qm.session() as session, serve(qm, inspect_token="look", port=0) as server:
        session.receive("api")
        assert "at its max_in_flight of 1" in diagnose(id, qm).cause
        with Remote(server.url, token="look") as remote:
            assert diagnose(id, remote) == diagnose(id, qm)
            assert remote.stats("api") == qm.stats("api")


def test_a_deferral_of_the_whole_queue_is_named_for_every_message(qm):
    qm.create_queue("api")
    qm.listen("api", lambda message, context: context.defer(60, whole_queue=True))
    first, second = qm.send("api", 1), qm.send("api", 2)
    run_until_idle(qm)
    assert "and the whole queue, until" in diagnose(first, qm).cause
    assert "deferred the whole queue until" in diagnose(second, qm).cause
    assert "for 60.0 s, with the whole queue" in str(trace(first, qm))
    assert qm.stats("api").limited_by == "deferral"


def test_a_transfer_that_waits_for_its_rate_does_not_blame_the_peer(qm, open_manager, clock):
    hub = open_manager("hub", ":memory:", clock=clock)
    hub.create_queue("in")
    qm.create_transfer_queue("out", manager="hub", queue="in", rate=1)
    qm.connect("hub", hub)
    qm.send("out", 1)
    id = qm.send("out", 2)
    run_until_idle(qm, hub)
    assert "at its rate of 1 a second" in diagnose(id, qm, hub).cause


def test_a_replaced_message_names_its_replacement(qm):
    qm.create_queue("jobs")
    first, second, third = (qm.send("jobs", 1, collapse_key="k", correlation_id=c) for c in "abc")
    found = diagnose(first, qm)
    assert (found.state, found.message_id) == ("waiting", third) and f"replaced by {third}" in found.cause
    qm.listen("jobs", lambda message, context: context.reject("no index"))
    run_until_idle(qm)
    assert diagnose(first, qm).state == diagnose("a", qm).state == "dead"
    assert f"replaced on jobs by {second}" in str(trace(first, qm))


def test_a_trace_names_the_schedule_that_sent(qm, clock):
    qm.create_queue("jobs")
    qm.schedule("hourly", "jobs", "x", every=3600)
    clock.advance(3600)
    run_until_idle(qm)
    assert "sent to jobs, by the schedule hourly" in str(trace(next(qm.browse("jobs")).id, qm))
