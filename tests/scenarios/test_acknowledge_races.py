"""`acknowledge` and the application's commit, against all else that can end a delivery."""

import asyncio
import contextlib
import itertools
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import psycopg
import pytest
from scenarios.tools import size, sql
from support import eventually

from wsr_mq import IllegalStateError, JMSException, TransactionRolledBackError, run_until_idle

LIMIT = 60
PATIENCE = 20  # seconds; it only keeps a failure from hanging
HEAD_START = size(0.02, 0.3)  # seconds for a rival that may have to wait for the application's locks
ENDINGS = ["commit", "rollback"]


@pytest.fixture
def path(store):
    return store


@pytest.fixture
def db(path, main):
    """The application's connection."""
    sql(path, "CREATE TABLE bills (body TEXT)")
    on_sqlite = "://" not in path
    connection = (
        sqlite3.connect(path, PATIENCE, check_same_thread=False) if on_sqlite else psycopg.connect(path)
    )
    with contextlib.closing(connection):
        yield connection


@pytest.fixture
def other(main, open_file, clock):
    """Another worker on the same store, which outlives `main`."""
    return open_file(clock=clock)


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def stand(db, main, other):
    """Starts a handler, and returns once it stands still at a point: a name, or a statement's number."""
    charges = []

    def stand(qm, point, ending):
        charges.append(Charge(db, point, ending))
        qm.listen("in", charges[-1].handle, time_limit=LIMIT)
        qm.start()
        qm.send("in", "order")
        eventually(lambda: charges[-1].standing or charges[-1].done.is_set())
        return charges[-1]

    yield stand
    for charge in charges:
        charge.finish()


class Charge:
    """Only its first delivery does any work. A later one puts the message off."""

    def __init__(self, db, point, ending):
        self.db, self.point, self.ending = db, point, ending
        self.go, self.done = threading.Event(), threading.Event()
        self.standing, self.error, self.deliveries = False, None, 0

    def reach(self, point):
        if point == self.point:
            self.standing = True
            self.go.wait(2 * PATIENCE)

    def handle(self, message, context):
        self.deliveries += 1
        if self.deliveries > 1:
            return context.defer(1000 * LIMIT)
        statements = itertools.count(1)

        def profile(frame, event, function):
            in_sqlite = event == "c_return" and function.__name__ in ("execute", "executemany")
            if in_sqlite or (event == "return" and frame.f_code is psycopg.Connection.wait.__code__):
                self.reach(next(statements))

        try:
            context.send("out", "receipt")
            self.reach("before")
            self.db.execute("INSERT INTO bills VALUES ('order')")
            self.reach("written")
            sys.setprofile(profile)
            context.acknowledge(self.db)
            sys.setprofile(None)
            self.reach("acknowledged")
            getattr(self.db, self.ending)()
            self.reach("ended")
        except Exception as error:
            sys.setprofile(None)
            self.error = error
            self.db.rollback()
            raise
        finally:
            self.done.set()

    def finish(self):
        """Returns whether the application committed."""
        self.go.set()
        assert self.done.wait(PATIENCE)
        return self.error is None and self.ending == "commit"


def outcome(qm, path):
    """Once nothing is in flight: the application's rows, the sends, and the messages left."""

    def settled():
        run_until_idle(qm)
        return "in" not in qm.queues() or not qm.stats("in").in_flight

    eventually(settled)
    left = qm.depth("in") if "in" in qm.queues() else 0
    return len(sql(path, "SELECT * FROM bills")), qm.depth("out"), left + qm.depth("DMQ")


DONE, UNDONE = (1, 1, 0), (0, 0, 1)


def time_limit(world):
    world.clock.advance(LIMIT + 1)
    world.qm.stop()  # returns once the handler has been abandoned


def time_limit_and_close(world):
    world.clock.advance(LIMIT + 1)
    world.qm.close()


def grace(world):
    def profile(frame, event, _):
        if event == "return" and frame.f_code.co_name == "start":
            sys.setprofile(None)
            world.qm.stop(timeout=0)

    sys.setprofile(profile)
    world.qm.run(grace=0)


def grace_and_close(world):
    grace(world)
    world.qm.close()


def stop(world):
    world.qm.stop(timeout=0)


def close(world):
    world.qm.close()


def lapsed_lease(world):
    if "://" not in world.path:
        pytest.skip("SQLite has no lease: a process owns its messages for as long as it lives")
    sql(world.path, "UPDATE wsr_mq_owners SET expires = 0")
    run_until_idle(world.other)


def deleted_queue(world):
    world.other.delete_queue("in", force=True)


DEADLINES = [time_limit, time_limit_and_close, grace, grace_and_close]


@pytest.fixture
def world(main, other, clock, path):
    return SimpleNamespace(qm=main, other=other, clock=clock, path=path)


@pytest.mark.parametrize("rival", [*DEADLINES, lapsed_lease, deleted_queue])
def test_a_delivery_that_was_ended_first_cannot_be_acknowledged(pool, world, stand, rival):
    charge = stand(world.qm, "before", "commit")
    pool.submit(rival, world).result(PATIENCE)
    assert not charge.finish()
    assert type(charge.error) is TransactionRolledBackError
    assert outcome(world.other, world.path) == ((0, 0, 0) if rival is deleted_queue else UNDONE)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("point", size(["acknowledged"], ["acknowledged", "ended"]))
@pytest.mark.parametrize("rival", [*DEADLINES, stop, close])
def test_a_deadline_neither_undoes_an_acknowledgement_nor_waits_for_it(
    pool, world, stand, rival, point, ending
):
    charge = stand(world.qm, point, ending)
    pool.submit(rival, world).result(PATIENCE / 4)
    if point == "acknowledged":
        assert (world.other.stats("in").in_flight, world.other.depth("out")) == (1, 0)
    charge.finish()
    assert charge.error is None
    assert outcome(world.other, world.path) == (DONE if ending == "commit" else UNDONE)


@pytest.mark.slow
@pytest.mark.parametrize("ending", size(["commit"], ENDINGS))
@pytest.mark.parametrize("rival", [*size([time_limit, grace], DEADLINES), close, lapsed_lease, deleted_queue])
def test_rows_acknowledgement_and_sends_agree_wherever_a_rival_strikes(
    pool, world, open_file, stand, rival, ending
):
    for point in itertools.chain(["written", "acknowledged", "ended"], itertools.count(1, size(5, 1))):
        world.qm = open_file(clock=world.clock)
        charge = stand(world.qm, point, ending)
        if not charge.standing:
            break
        striking = pool.submit(rival, world)
        wait([striking], HEAD_START)
        committed = charge.finish()
        striking.result(PATIENCE)
        world.qm.close()
        if point in ("acknowledged", "ended") or rival in (stop, close):
            assert charge.error is None, point
        assert isinstance(charge.error, TransactionRolledBackError | None), point
        undone = (0, 0, 0) if rival is deleted_queue else UNDONE
        assert outcome(world.other, world.path) == (DONE if committed else undone), point
        sql(world.path, "DELETE FROM bills")
        for queue in {"in", "out"} & set(world.other.queues()):
            world.other.purge(queue)
    assert point > 5, "the statements of acknowledge were not seen"


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.slow
def test_a_transaction_left_open_keeps_its_message_in_flight_until_it_ends(
    pool, main, other, db, path, clock, closed, ending
):
    deliveries = []

    @main.listener("in", time_limit=LIMIT)
    def forgetful(message, context):
        deliveries.append(message.delivery_count)
        db.execute("INSERT INTO bills VALUES ('order')")
        context.send("out", "receipt")
        context.acknowledge(db)

    main.send("in", "order")
    pool.submit(run_until_idle, main).result(PATIENCE / 4)
    clock.advance(10 * LIMIT)
    pool.submit(main.close if closed else lambda: run_until_idle(main)).result(PATIENCE / 4)
    assert (deliveries, other.stats("in").in_flight, other.depth("out")) == ([1], 1, 0)
    getattr(db, ending)()
    assert outcome(other, path) == (DONE if ending == "commit" else UNDONE)


@pytest.mark.slow
@pytest.mark.parametrize("rival", [time_limit, grace_and_close, close])
def test_an_async_handler_that_has_acknowledged_is_left_to_commit(pool, world, db, rival):
    acknowledged, go, committed = threading.Event(), threading.Event(), threading.Event()

    @world.qm.listener("in", time_limit=LIMIT)
    async def charge(message, context):
        context.send("out", "receipt")
        db.execute("INSERT INTO bills VALUES ('order')")
        context.acknowledge(db)
        acknowledged.set()
        await asyncio.to_thread(go.wait, PATIENCE)
        db.commit()
        committed.set()

    world.qm.start()
    world.qm.send("in", "order")
    assert acknowledged.wait(PATIENCE)
    pool.submit(rival, world).result(PATIENCE / 4)
    go.set()
    assert committed.wait(PATIENCE)
    assert outcome(world.other, world.path) == DONE


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_lapsed_lease_leaves_an_acknowledged_message_to_its_transaction(pool, world, stand, ending):
    charge = stand(world.qm, "acknowledged", ending)
    pool.submit(lapsed_lease, world).result(PATIENCE / 4)
    assert world.other.receive("in", timeout=0) is None
    charge.finish()
    assert outcome(world.other, world.path) == (DONE if ending == "commit" else UNDONE)


def test_a_late_handler_cannot_acknowledge(main, other, db, path, clock):
    @main.listener("in", time_limit=LIMIT)
    def late(message, context):
        clock.advance(LIMIT + 1)  # nobody has noticed, so it still holds the message
        with contextlib.suppress(TransactionRolledBackError):
            db.execute("INSERT INTO bills VALUES ('order')")
            context.acknowledge(db)
            db.commit()
        db.rollback()

    main.send("in", "order")
    run_until_idle(main)
    assert outcome(other, path) == UNDONE


@pytest.fixture
def session(main, db):
    """It has received and sent."""
    main.send("in", "order")
    session = main.session()
    session.send("out", session.receive("in").body)
    return session


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("end", ["rollback", "close", "close the manager"])
@pytest.mark.slow
def test_ending_a_session_neither_undoes_its_acknowledgement_nor_waits_for_it(
    pool, main, other, db, session, path, end, ending
):
    db.execute("INSERT INTO bills VALUES ('order')")
    session.acknowledge(db)
    with contextlib.suppress(IllegalStateError):
        pool.submit(getattr(session, end, main.close)).result(PATIENCE / 4)
    assert other.stats("in").in_flight == 1
    getattr(db, ending)()
    assert outcome(other, path) == (DONE if ending == "commit" else UNDONE)


@pytest.mark.parametrize("rival", [close, lapsed_lease, deleted_queue])
def test_a_session_that_lost_its_message_cannot_acknowledge_it(world, db, session, rival):
    rival(world)
    db.execute("INSERT INTO bills VALUES ('order')")
    with pytest.raises(JMSException if rival is close else TransactionRolledBackError):
        session.acknowledge(db)
    db.rollback()
    assert outcome(world.other, world.path) == ((0, 0, 0) if rival is deleted_queue else UNDONE)


def test_a_missing_message_is_no_proof_of_a_commit(world, db, session):
    db.execute("INSERT INTO bills VALUES ('order')")
    session.acknowledge(db)
    db.rollback()
    lapsed_lease(world)
    assert world.other.receive("in", timeout=0).body == "order"
    with pytest.raises(TransactionRolledBackError):
        session.commit()
    assert outcome(world.other, world.path) == (0, 0, 0)
