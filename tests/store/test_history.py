"""SQLite indexes events in batches. No lookup may notice."""

import itertools

import pytest

from wsr_mq import ConfigurationError, QueueManager, run_until_idle


def test_every_event_is_found_in_order_on_either_side_of_each_batch():
    with QueueManager("main", ":memory:") as qm:
        qm.create_queue("q")
        sent = []
        for size in itertools.islice(itertools.cycle([1, 49, 1, 50, 7, 130]), 40):
            with qm.session() as session:
                new = [
                    (session.send("q", n, correlation_id=f"c{n}"), n)
                    for n in range(len(sent), len(sent) + size)
                ]
            sent += new
            for id, n in (new[0], new[-1]):
                assert [event.message_id for event in qm.events(f"c{n}")] == [id]
        for _, n in sent[:600]:
            assert qm.receive("q", timeout=0).body == n
        for id, n in sent[::13]:
            assert [event.kind for event in qm.events(id)] == ["message.sent", "message.consumed"][
                : 1 + (n < 600)
            ]


def test_events_that_still_wait_for_their_batch_are_pruned_on_time(clock):
    with QueueManager("main", ":memory:", clock=clock, history=1) as qm:
        qm.create_queue("q")
        old = [qm.send("q", n) for n in range(3)]
        assert [qm.receive("q", timeout=0).id for _ in old] == old
        clock.advance(2)
        run_until_idle(qm)
        assert [qm.events(id) for id in old] == [[], [], []]
        new = qm.send("q", "new")
        assert [event.kind for event in qm.events(new)] == ["message.sent"]


def test_a_bound_that_is_too_large_is_told_the_upper_limit():
    with pytest.raises(ConfigurationError, match=f"at most {2**63 - 1}"):
        QueueManager("shop", ":memory:", history_events=2**63)
