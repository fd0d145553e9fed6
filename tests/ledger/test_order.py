import pytest
from support import bodies, drain

from wsr_mq import InvalidSelectorError


@pytest.fixture
def group(qm):
    """Declares "q" and sends to it. Each body's first letter is its group."""

    def group(*bodies, **options):
        qm.create_queue("q", **options)
        return [qm.send("q", body, group=body[0]) for body in bodies]

    return group


def available(qm):
    """All that could be in hand at one time."""
    with qm.session() as session:
        messages = session.receive_many("q", 100, timeout=0)
        session.rollback()
    return [message.body for message in messages]


def test_order_is_priority_then_send_order_whatever_the_wall_clock_does(qm, fill, clock):
    fill("q")
    for body, priority in zip("abcde", [4, 0, 9, 4, 9], strict=True):
        qm.send("q", body, priority=priority)
        clock.advance(-3600)
    assert drain(qm, "q") == list("ceadb")


def test_a_group_goes_out_one_at_a_time(qm, group):
    group("a1", "a2", "b1", "b2")
    assert available(qm) == ["a1", "b1"]
    assert drain(qm, "q") == ["a1", "a2", "b1", "b2"]


def test_a_message_waits_for_one_of_its_group_that_is_already_in_hand(qm, group):
    group("a1")
    with qm.session() as session:
        session.receive("q", timeout=0)
        group("a2")
        assert drain(qm, "q") == []
    assert drain(qm, "q") == ["a2"]


def test_groups_belong_to_their_queue(qm, fill, group):
    fill("other")
    qm.send("other", "a0", group="a")
    group("a1")
    assert drain(qm, "q") == ["a1"]


@pytest.mark.parametrize(("ordered", "groups"), [(False, "ggg"), (True, [None, "x", "y"])])
def test_priority_does_not_reorder_a_group_or_an_ordered_queue(qm, fill, ordered, groups):
    fill("q", ordered=ordered)
    for priority, name in enumerate(groups):
        qm.send("q", priority, priority=priority, group=name)
    assert available(qm) == [0]
    assert drain(qm, "q") == [0, 1, 2]


def test_a_retry_holds_back_its_own_group_only(qm, group, fail, clock):
    group("a1", "a2", "b1")
    qm.send("q", "free")
    fail("q", delay=3600)
    assert drain(qm, "q") == ["b1", "free"]
    clock.advance(3600)
    assert drain(qm, "q") == ["a1", "a2"]


def test_a_delay_neither_lets_a_group_overtake_nor_ends_early(qm, group, clock):
    group()
    for body, delay in [("a1", 5), ("a2", 1), ("a3", 10)]:
        qm.send("q", body, group="a", delay=delay)
    arrivals = []
    for seconds in (2, 3, 5):
        clock.advance(seconds)
        arrivals.append(drain(qm, "q"))
    assert arrivals == [[], ["a1", "a2"], ["a3"]]


@pytest.mark.parametrize(
    "options", [{}, {"dead_queue": None}, {"dead_queue": None, "dead_fallback": "discard"}]
)
def test_a_message_that_died_or_is_kept_releases_its_group(qm, group, reject, clock, options):
    group("a1", **options)
    qm.send("q", "a2", group="a", ttl=1)
    qm.send("q", "a3", group="a", ttl=1)
    qm.send("q", "a4", group="a")
    reject("q")
    clock.advance(2)
    assert drain(qm, "q") == ["a4"]


@pytest.mark.parametrize(("purged", "first"), [(0, "a2"), (1, "a1")])
def test_purging_from_a_group_leaves_it_one_at_a_time(qm, group, purged, first):
    ids = group("a1", "a2", "a3")
    qm.purge("q", ids=[ids[purged]])
    assert available(qm) == [first]
    assert drain(qm, "q") == [first, "a3"]


def test_redeclaring_ordered_applies_to_the_messages_already_there(qm, group):
    group("a1", "a2", "b1")
    qm.send("q", "urgent", priority=9)
    group(ordered=True)
    assert available(qm) == ["a1"]
    group()
    assert available(qm) == ["urgent", "a1", "b1"]
    group(ordered=True)
    assert drain(qm, "q") == ["a1", "a2", "b1", "urgent"]


def test_a_queue_that_becomes_ordered_waits_for_the_messages_in_hand(qm, fill):
    fill("q", "abc")
    with qm.session() as first, qm.session() as second:
        first.receive("q", timeout=0)
        second.receive("q", timeout=0)
        fill("q", ordered=True)
        first.commit()
        assert drain(qm, "q") == []
        second.rollback()
    assert available(qm) == ["b"]
    assert drain(qm, "q") == ["b", "c"]


def test_a_selector_takes_its_matches_in_order_and_leaves_the_rest_untouched(qm, fill):
    fill("q")
    for n in range(6):
        qm.send("q", n, properties={"n": n}, priority=9 if n == 4 else 4)
    assert drain(qm, "q", selector="n / 2 * 2 = n") == [4, 0, 2]
    assert bodies(qm, "q") == [1, 3, 5]
    assert qm.receive("q", timeout=0, selector="").delivery_count == 1


@pytest.mark.parametrize("selector", ["n = 1", "JMSCorrelationID = 'c' AND n = 1"])
@pytest.mark.slow
def test_a_selector_finds_a_match_far_down_the_queue(qm, fill, selector):
    fill("q")
    with qm.session() as session:
        for n in range(1500):
            session.send("q", n, correlation_id="c", priority=n % 10)
        session.send("q", "wanted", correlation_id="c", priority=0, properties={"n": 1})
    assert drain(qm, "q", selector=selector) == ["wanted"]


@pytest.mark.parametrize("selector", ["JMSCorrelationID = 'c'", "JMSCorrelationID LIKE 'c'"])
def test_a_selector_cannot_jump_a_group_or_a_delay(qm, group, selector):
    group("a1")
    qm.send("q", "a2", group="a", correlation_id="c")
    qm.send("q", "later", delay=5, correlation_id="c")
    assert drain(qm, "q", selector=selector) == []
    qm.receive("q", timeout=0)
    assert drain(qm, "q", selector=selector) == ["a2"]


def test_a_bad_selector_is_refused_even_on_an_empty_queue(qm, fill):
    fill("q")
    with pytest.raises(InvalidSelectorError):
        qm.receive("q", timeout=0, selector="n ==")
