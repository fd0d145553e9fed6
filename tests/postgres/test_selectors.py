"""Selectors, while the application's transactions hold sends that are not committed."""

import contextlib
import random

import psycopg
import pytest

from wsr_mq._model.selector import Selector


def fill(qm, count):
    with qm.session() as session:
        for _ in range(count):
            session.send("in", "other")


def matches(qm):
    return [message.body for message in iter(lambda: qm.receive("in", timeout=0, selector="a = 1"), None)]


@pytest.mark.parametrize("queue", ["in", "out"])
def test_an_open_send_does_not_have_the_backlog_read_again(shop, app, monkeypatch, queue):
    shop.send(queue, "late", properties={"a": 1}, connection=app)
    fill(shop, 100)
    assert matches(shop) == []
    looked, real = [], Selector.matches
    monkeypatch.setattr(Selector, "matches", lambda self, message: looked.append(1) or real(self, message))
    assert (matches(shop), looked) == ([], [])
    app.commit()
    assert matches(shop) == ["late"] * (queue == "in")
    assert looked


@pytest.mark.slow
def test_no_match_is_missed_however_transactions_overlap(shop, store):
    rng, committed = random.Random(1), []
    with contextlib.ExitStack() as stack:
        pending = {stack.enter_context(psycopg.connect(store)): [] for _ in range(3)}
        for step in range(200):
            app, action = rng.choice(list(pending)), rng.randrange(8)
            if action < 2:
                shop.send("in", step, properties={"a": 1}, priority=rng.choice([3, 4]), connection=app)
                pending[app].append(step)
            elif action < 4:
                fill(shop, 20)
            elif action < 6:
                assert sorted(matches(shop)) == sorted(committed)
                committed = []
            else:
                (app.commit if action == 6 else app.rollback)()
                committed += pending[app] * (action == 6)
                pending[app] = []
