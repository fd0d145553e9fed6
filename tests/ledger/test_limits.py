"""A queue's rate and its limit in flight, as receives and sessions meet them, and a paced redrive."""

import math
import random
from datetime import timedelta

import pytest
from internals import before_each_write
from support import bodies, drain

from wsr_mq import ConfigurationError, JMSException, Rate, run_until_idle

HOUR = 3600


def take(session, queue="in", **options):
    return [message.body for message in session.receive_many(queue, 100, timeout=0, **options)]


def test_a_rate_starts_with_a_full_burst_and_never_saves_up_more(qm, clock, fill):
    fill("in", "abcdefghij", rate=Rate(1, per=timedelta(minutes=1), burst=3))
    assert drain(qm, "in") == list("abc")
    clock.advance(59.999)
    assert drain(qm, "in") == []
    clock.advance(0.001)
    assert drain(qm, "in") == ["d"]
    clock.advance(HOUR)
    assert drain(qm, "in") == list("efg")


@pytest.mark.parametrize("rate", [Rate(3), Rate(7, per=3, burst=4)], ids=repr)
def test_no_stretch_of_time_has_more_claims_than_the_rate_allows(qm, open_manager, store, clock, fill, rate):
    fill("in", range(60), rate=rate)
    managers = [qm, open_manager("main", store, clock=clock)]
    chance, now, claims = random.Random(1), 0, []
    for _ in range(40):
        selector = chance.choice([None, "absent IS NULL"])
        with chance.choice(managers).session() as session:
            claims += [now] * len(
                session.receive_many("in", chance.randint(1, 5), timeout=0, selector=selector)
            )
        pause = chance.choice([0, 0.1, 0.25, 2])
        clock.advance(pause)
        now += pause
    assert len(claims) > 15
    for first, began in enumerate(claims):
        for count, ended in enumerate(claims[first:], 1):
            assert count <= rate.burst + (ended - began) * rate.count / rate.per + 1e-6


def test_a_redelivery_is_a_claim_too(qm, clock, fill, fail):
    fill("in", "a", rate=1, backoff=0)
    fail("in")
    assert drain(qm, "in") == []
    clock.advance(1)
    assert qm.receive("in", timeout=0).delivery_count == 2


def test_finding_nothing_spends_nothing(qm, fill):
    fill("in", "a", rate=Rate(1, per=HOUR))
    assert drain(qm, "in", selector="n = 1") == []
    qm.pause("in")
    assert drain(qm, "in") == []
    qm.resume("in")
    assert drain(qm, "in") == ["a"]


@pytest.mark.parametrize("ending", ["commit", "rollback", "delay", "reject", "close"])
def test_a_slot_is_free_however_its_delivery_ends(qm, open_manager, store, clock, fill, ending):
    fill("in", "abcde", max_in_flight=2, backoff=0)
    other = open_manager("main", store, clock=clock)
    with qm.session() as first, other.session() as second:
        held = first.receive_many("in", 100, timeout=0)
        assert len(held) == 2
        assert take(second) == take(second, selector="absent IS NULL") == drain(other, "in") == []
        if ending == "reject":
            for message in held:
                first.reject(message, "no such product")
            first.commit()
        elif ending == "delay":
            first.rollback(delay=HOUR)
        else:
            getattr(first, ending)()
        assert take(second) == list("ab" if ending in ("rollback", "close") else "cd")


def test_the_stricter_limit_decides_and_waiting_for_a_slot_spends_nothing(qm, fill):
    fill("in", "abcde", max_in_flight=2, rate=Rate(1, per=HOUR, burst=3))
    with qm.session() as session:
        assert [take(session), take(session)] == [["a", "b"], []]
        session.commit()
        assert take(session) == ["c"]


@pytest.mark.parametrize("selector", [None, "absent IS NULL"])
@pytest.mark.parametrize("limit", [{"rate": 1}, {"max_in_flight": 1}], ids=str)
def test_a_waiting_message_is_not_counted_and_causes_no_write(monkeypatch, qm, clock, fill, limit, selector):
    _, waiting = fill("in", "ab", max_deliveries=1, **limit)
    history, writes = qm.events(waiting), []
    with qm.session() as session:
        assert take(session) == ["a"]
        before_each_write(monkeypatch, qm, lambda: writes.append(1))
        assert take(session, selector=selector) == drain(qm, "in", selector=selector) == []
        assert writes == []
    assert writes
    assert qm.events(waiting) == history
    clock.advance(1)
    assert qm.receive("in", timeout=0).delivery_count == 1


def test_what_waits_keeps_to_priorities_groups_delays_and_lifetimes(qm, clock, fill):
    fill("in", rate=1)
    qm.send("in", "first", group="g")
    qm.send("in", "second", group="g", priority=9)
    qm.send("in", "short-lived", ttl=1.5)
    qm.send("in", "plain")
    qm.send("in", "urgent later", priority=9, delay=1.5)
    each_second = []
    for _ in range(5):
        each_second.append(drain(qm, "in"))
        clock.advance(1)
    assert each_second == [["first"], ["second"], ["urgent later"], ["plain"], []]
    assert [(dead.body, dead.delivery_count) for dead in qm.browse("DMQ")] == [("short-lived", 0)]


def test_an_ordered_queue_lets_one_out_whatever_its_limits_allow(qm, fill):
    fill("in", "abc", ordered=True, max_in_flight=5, rate=Rate(1, burst=2))
    with qm.session() as session:
        assert take(session) == ["a"]
    assert drain(qm, "in") == ["b"]


def test_a_restart_gives_no_new_burst_but_a_new_queue_does(qm, open_manager, store, clock, fill):
    fill("in", "abc", rate=Rate(1, per=HOUR))
    assert drain(qm, "in") == ["a"]
    qm.close()
    again = open_manager("main", store, clock=clock)
    again.create_queue("in", rate=Rate(1, per=HOUR))
    assert drain(again, "in") == []
    again.delete_queue("in", force=True)
    again.create_queue("in", rate=Rate(1, per=HOUR))
    again.send("in", "new")
    assert drain(again, "in") == ["new"]


def test_each_queue_and_each_manager_has_its_own_limits(qm, open_manager, store, clock, fill):
    fill("in", "ab", rate=1)
    fill("other", "cd", rate=1)
    assert drain(qm, "in") + drain(qm, "other") == ["a", "c"]
    neighbour = open_manager("neighbour", store if "://" in store else None, clock=clock)
    neighbour.create_queue("in", rate=1)
    neighbour.send("in", "e")
    assert drain(neighbour, "in") == ["e"]


@pytest.mark.parametrize(("back", "wait"), [(2, 3), (HOUR, 1)])
def test_a_clock_that_steps_back_gives_no_burst_and_no_long_stall(qm, clock, fill, back, wait):
    fill("in", "abcdef", rate=Rate(1, burst=2))
    assert drain(qm, "in") == ["a", "b"]
    clock.advance(-back)
    assert drain(qm, "in") == []
    clock.advance(wait)
    assert drain(qm, "in") == ["c"]


def test_an_alteration_holds_at_once_in_every_process(qm, open_manager, store, clock, fill):
    fill("in", "abcdefgh")
    operator = open_manager("main", store, clock=clock)
    with qm.session() as session:
        assert len(session.receive_many("in", 2, timeout=0)) == 2
        operator.alter_queue("in", max_in_flight=1)
        assert take(session) == []
        operator.alter_queue("in", max_in_flight=3)
        assert take(session) == ["c"]
    operator.alter_queue("in", max_in_flight=None, rate=Rate(1, per=HOUR))
    assert drain(qm, "in") == ["d"]
    operator.alter_queue("in", rate=10)
    clock.advance(0.1)
    assert drain(qm, "in") == ["e"]
    qm.create_queue("in")
    assert drain(qm, "in") == []
    operator.reset_queue("in")
    assert drain(qm, "in") == list("fgh")


def test_options_can_be_declared_again(qm, open_manager, store):
    qm.create_queue("in", rate=Rate(2.5, per=timedelta(minutes=1), burst=4), max_in_flight=3)
    options = open_manager("main", store).options("in")
    assert (options["rate"], options["max_in_flight"]) == (Rate(2.5, per=60, burst=4), 3)
    qm.create_queue("copy", **options)
    assert qm.options("copy") == options
    qm.alter_queue("copy", rate=10)
    assert qm.options("copy")["rate"] == Rate(10, per=1, burst=1)


def test_a_bad_limit_is_refused_with_its_name_and_a_remedy(qm, fill):
    fill("in", rate=5, max_in_flight=5)
    before = qm.options("in")
    bad = [("rate", value) for value in (0, -1, math.nan, math.inf, 10**400, 1e-300, True, "10/s", (10, 60))]
    bad += [("max_in_flight", value) for value in (0, -1, 1.5, True, "3")]
    for name, value in bad:
        for call in (qm.create_queue, qm.alter_queue):
            with pytest.raises(ConfigurationError, match=f"{name} is .*: give"):
                call("in", **{name: value})
    for name, value in [
        ("per", 0),
        ("per", -1),
        ("per", "1m"),
        ("burst", 0),
        ("burst", 1.5),
        ("burst", 10**30),
    ]:
        with pytest.raises(ConfigurationError, match=f"{name} is .*: give"):
            Rate(1, **{name: value})
    with pytest.raises(ConfigurationError, match="dead queue, which has no rate"):
        qm.alter_queue("DMQ", rate=1)
    assert qm.options("in") == before


def test_the_largest_limits_work(qm, fill):
    fill("in", "ab", rate=Rate(10**12, per=1e-6, burst=10**9), max_in_flight=10**18)
    assert drain(qm, "in") == ["a", "b"]


@pytest.fixture
def bury(qm):
    """Rejects all that is ready on "in"."""

    def bury():
        with qm.session() as session:
            for message in session.receive_many("in", 1000, timeout=0):
                session.reject(message, "the gateway is down")

    return bury


def test_a_paced_redrive_returns_all_at_once_and_keeps_no_new_message_waiting(qm, clock, fill, bury):
    fill("in", "abcd")
    bury()
    assert qm.redrive(rate=2, dry_run=True) == 4
    assert qm.redrive(rate=2) == 4
    assert (qm.depth("DMQ"), qm.depth("in")) == (0, 4)
    qm.send("in", "new")
    assert drain(qm, "in") == ["a", "new"]
    for body in "bcd":
        clock.advance(0.499)
        assert drain(qm, "in") == []
        clock.advance(0.001)
        assert drain(qm, "in") == [body]


@pytest.mark.slow
def test_the_pace_of_a_redrive_runs_on_through_its_steps(qm, clock, fill, bury):
    fill("in")
    with qm.session() as session:
        for n in range(520):
            session.send("in", n)
    bury()
    assert qm.redrive(rate=Rate(1, burst=10)) == 520
    clock.advance(500)
    with qm.session() as session:
        assert [message.body for message in session.receive_many("in", 520, timeout=0)] == list(range(510))


def test_a_redriven_message_lives_from_when_it_is_due(qm, clock, fill, bury):
    fill("in", "abc", ttl=10)
    bury()
    qm.redrive(rate=Rate(1, per=100))
    assert drain(qm, "in") == ["a"]
    clock.advance(109)
    assert drain(qm, "in") == ["b"]
    clock.advance(101)
    assert drain(qm, "in") == []
    assert bodies(qm, "DMQ") == ["c"]


@pytest.mark.parametrize("body", ["small", "large" * 100_000], ids=len)
def test_a_redrive_can_give_a_priority(qm, fill, bury, body):
    fill("in")
    id = qm.send("in", body, priority=9, properties={"n": 1})
    for priority, place in [(0, 1), (7, 0), (4, 0)]:
        bury()
        assert qm.redrive(priority=priority, ids=[id]) == 1
        qm.send("in", "new")
        message = list(qm.browse("in"))[place]
        assert (message.id, message.priority, message.properties["n"]) == (id, priority, 1)
        assert message.body == body
    bury()
    qm.redrive(priority=8, body="mended", ids=[id])
    message = qm.receive("in", timeout=0, selector="JMSPriority = 8")
    assert (message.id, message.body) == (id, "mended")


def test_a_bad_rate_or_priority_redrives_nothing(qm, fill, bury):
    fill("in", "a")
    bury()
    for name, value in [
        ("rate", 0),
        ("rate", "5"),
        ("priority", 10),
        ("priority", "high"),
        ("priority", True),
    ]:
        with pytest.raises(JMSException, match=f"{name} is .*: give"):
            qm.redrive(**{name: value})
    assert qm.depth("DMQ") == 1


def test_resume_ends_a_deferral_of_the_whole_queue(qm):
    qm.create_queue("api")
    seen = []

    @qm.listener("api")
    def handle(message, context):
        if message.body == "first":
            context.defer(10**9, whole_queue=True)
        else:
            seen.append(message.body)

    qm.send("api", "first")
    qm.send("api", "second")
    run_until_idle(qm)
    qm.resume("api", "send")
    run_until_idle(qm)
    assert seen == []
    qm.resume("api")
    run_until_idle(qm)
    assert seen == ["second"]
