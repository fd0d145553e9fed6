import itertools
import math
from datetime import timedelta

import pytest
from support import bodies, drain

from wsr_mq import Backoff, JMSException, run_until_idle


@pytest.mark.parametrize("delay", [10, timedelta(seconds=10)])
def test_a_delayed_message_is_never_early_and_then_takes_its_place(qm, fill, clock, delay):
    fill("q")
    qm.send("q", "a", delay=delay)
    clock.advance(9.99)
    assert drain(qm, "q") == []
    qm.send("q", "b")
    clock.advance(0.02)
    assert drain(qm, "q") == ["a", "b"]


def test_a_send_may_override_the_lifetime_of_its_queue(qm, fill, clock):
    fill("q", "a", ttl=60)
    qm.send("q", "b", ttl=5)
    qm.send("q", "c", ttl=timedelta(minutes=2))
    assert [(message.expires_at - clock.now()).seconds for message in qm.browse("q")] == [60, 5, 120]


def test_ttl_and_delay_count_from_the_send_and_not_from_the_commit(qm, fill, clock):
    fill("q")
    with qm.session() as session:
        session.send("q", "due", delay=5)
        session.send("q", "stale", ttl=5)
        clock.advance(6)
    assert (drain(qm, "q"), bodies(qm, "DMQ")) == (["due"], ["stale"])


@pytest.mark.parametrize(
    ("option", "value"), [("ttl", -1), *itertools.product(["ttl", "delay"], [math.nan, -math.inf, "5", 1e30])]
)
def test_a_bad_duration_is_refused_by_name(qm, fill, option, value):
    fill("q")
    with pytest.raises(JMSException, match=option):
        qm.send("q", "a", **{option: value})


@pytest.mark.parametrize("place", [{}, {"delay": 100}, {"group": "g"}], ids=["ready", "delayed", "blocked"])
def test_a_message_expires_wherever_it_stands_with_no_consumer(qm, fill, clock, place):
    fill("q")
    qm.send("q", "long", ttl=3600, group="g")
    qm.send("q", "short", ttl=5, **place)
    clock.advance(6)
    run_until_idle(qm)
    assert (bodies(qm, "q"), bodies(qm, "DMQ")) == (["long"], ["short"])


def test_no_number_of_expired_messages_hides_a_live_one(qm, fill, clock):
    fill("q")
    with qm.session() as session:
        for n in range(1200):
            session.send("q", n, ttl=1)
        session.send("q", "live")
    clock.advance(2)
    assert drain(qm, "q") == ["live"]


@pytest.mark.parametrize(("ending", "dead"), [("commit", []), ("rollback", ["a"])])
def test_a_message_that_expires_in_hand_may_commit_but_not_come_back(qm, fill, clock, ending, dead):
    fill("q", "a", ttl=5)
    with qm.session() as session:
        session.receive("q", timeout=0)
        clock.advance(6)
        run_until_idle(qm)
        getattr(session, ending)()
    assert (drain(qm, "q"), bodies(qm, "DMQ")) == ([], dead)


@pytest.mark.parametrize(
    ("options", "waits", "tolerance"),
    [
        ({}, [1, 2, 4, 8], 0.101),
        ({"backoff": 7}, [7, 7, 7, 7], 0.001),
        ({"backoff": Backoff(initial=2, factor=3, maximum=20, jitter=0)}, [2, 6, 18, 20], 0.001),
    ],
)
def test_backoff_paces_automatic_retries(qm, fill, clock, options, waits, tolerance):
    fill("q", "a", max_deliveries=5, **options)
    times = []

    @qm.listener("q")
    def handler(message, context):
        times.append(clock.now().timestamp())
        raise OSError

    run_until_idle(qm, advance=True)
    assert [times[n] - times[n - 1] for n in range(1, len(times))] == pytest.approx(waits, rel=tolerance)
