"""What a receive costs on a deep queue, counted in the steps of SQLite's virtual machine."""

import pytest
from internals import inspector, set_limit
from scenarios.tools import fill, size

from wsr_mq import Selector, run_until_idle


@pytest.mark.parametrize(
    "options", [{}, {"delay": 3600}, {"group": "g"}], ids=["ready", "delayed", "blocked"]
)
def test_a_receive_costs_the_same_however_many_messages_wait(meter, main, clock, options):
    def receive():
        with main.session() as session:
            assert session.receive("in", timeout=0)

    def cost_after_adding(count):
        fill(main, "in", count, **options)
        main.send("in", "last")
        clock.advance(1)  # so that the housekeeping is due, and is counted too
        meter.statements.clear()
        return meter.steps(receive)

    if "group" in options:
        main.send("in", "head", **options)
        holder = main.session()
        holder.receive("in", timeout=0)
    shallow = cost_after_adding(size(100, 1000))
    assert cost_after_adding(size(5000, 1_000_000)) <= 1.2 * shallow


def test_a_match_behind_many_is_found_without_blocking_senders(main, outsider, monkeypatch):
    count = size(3000, 100_000)
    fill(main, "in", count)
    main.send("in", "match", properties={"wanted": True})
    outsider.execute("PRAGMA busy_timeout = 0")
    matches, looks = Selector.matches, []

    def matches_while_another_writes(selector, message):
        if len(looks) % 500 == 0:
            outsider.execute("BEGIN IMMEDIATE")  # raises if the search holds the write lock
            outsider.execute("ROLLBACK")
        looks.append(None)
        return matches(selector, message)

    monkeypatch.setattr(Selector, "matches", matches_while_another_writes)
    assert main.receive("in", timeout=0, selector="wanted").body == "match"
    assert count < len(looks) < 2 * count


def test_a_selector_that_waits_does_not_rescan_at_each_send(meter, main):
    def send_and_look():
        for n in range(10):
            main.send("in", n, priority=n)
            run_until_idle(main)

    fill(main, "in", size(3000, 100_000))
    main.listen("in", lambda message, context: context.send("out", message.body), selector="wanted")
    one_scan = meter.steps(lambda: run_until_idle(main))
    ten_sends = meter.steps(send_and_look)
    assert ten_sends < one_scan * 3
    main.send("in", "match", properties={"wanted": True})
    run_until_idle(main)
    assert main.receive("out", timeout=0).body == "match"


def test_a_quick_look_at_a_long_queue_agrees_with_its_stats(main, clock, monkeypatch):
    set_limit(monkeypatch, "long queue's depth", 50)
    for options in ({}, {"priority": 9}, {"delay": 3600}, {"group": "g"}):
        fill(main, "in", 100, **options)
        clock.advance(10)
    assert inspector(main).stats("in", quick=True) == main.stats("in")
