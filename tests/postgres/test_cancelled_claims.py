"""A purge or a redrive comes back for a message whose claim rolls back, as a cancelled receive's does."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from console.desk import Desk, kill
from support import bodies, eventually

pytestmark = pytest.mark.slow
WAITERS = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"


@pytest.fixture
def beside_a_claim(qm, app):
    """Runs a job while a claim has locked the second of three dead messages."""
    _, second, _ = kill(qm, "a", "b", "c")

    def run(job):
        app.execute("SELECT 1 FROM wsr_mq_messages WHERE id = %s FOR UPDATE", [second])
        with ThreadPoolExecutor() as pool:
            result = pool.submit(job)
            eventually(lambda: result.done() or app.execute(WAITERS).fetchone())
            app.rollback()
        return result.result()

    return run


def test_a_purge_deletes_it(qm, beside_a_claim):
    assert (beside_a_claim(lambda: qm.purge("DMQ")), qm.depth("DMQ")) == (3, 0)


@pytest.mark.parametrize(
    ("capacity", "limit", "moved"), [(None, None, "abc"), (2, None, "ab"), (None, 2, "ab")]
)
def test_no_later_message_overtakes_it_in_a_redrive(qm, beside_a_claim, capacity, limit, moved):
    qm.alter_queue("jobs", capacity=capacity)
    assert beside_a_claim(lambda: qm.redrive(limit=limit)) == len(moved)
    assert bodies(qm, "jobs") == list(moved)


@pytest.mark.parametrize(
    ("what", "said", "moved"), [("Purge", "Purged 3", ""), ("Redrive", "Redrove 3", "abc")]
)
def test_the_console_comes_back_for_it_too(qm, beside_a_claim, what, said, moved):
    desk = Desk(qm, allow_changes=True)
    form = desk.follow(desk.get("/dead"), "3 messages", what)
    assert said in beside_a_claim(lambda: desk.submit(form)).text
    assert (bodies(qm, "jobs"), qm.depth("DMQ")) == (list(moved), 0)
