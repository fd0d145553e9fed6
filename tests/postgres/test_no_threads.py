"""No thread can start at the system's limit, nor at exit on Python 3.12."""

import threading

import pytest


def presences():
    return {thread for thread in threading.enumerate() if thread.name == "wsr_mq heartbeat"}


@pytest.mark.parametrize("then", [lambda qm: qm.send("in", 3), lambda qm: qm.receive("in")])
def test_calls_work_without_a_thread_and_the_next_one_starts_it(open_shop, monkeypatch, then):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    others = presences()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        shop, closing = open_shop(), open_shop()
        closing.send("in", 1)
        closing.close()
        shop.send("in", 2)
        with shop.session() as session:
            assert session.receive("in").body == 1
        assert shop.depth("in") == 1
    with shop.session() as session:
        then(session)
    assert len(presences() - others) == 1
