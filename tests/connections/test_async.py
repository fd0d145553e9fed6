"""SQLAlchemy's `AsyncConnection` and `AsyncSession`, on each of their drivers."""

import asyncio
import contextlib

import pytest
from applications import Undo
from support import bodies, drain

from wsr_mq import ConfigurationError, QueueFullError
from wsr_mq.aio import AsyncQueueManager

TEXT = "100% %s ? $1 :name ' \\ 注"


@pytest.fixture(
    params=[
        pytest.param((form, driver), marks=() if driver == "aiosqlite" else pytest.mark.slow)
        for driver in ("aiosqlite", "asyncpg", "psycopg")
        for form in ("AsyncConnection", "AsyncSession")
    ],
    ids="-".join,
)
def kind(request):
    return request.param


@pytest.fixture
def run(qm, kind, store, sales):
    """Runs `scenario(aqm, db)` on a new loop."""
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    form, driver = kind
    url, arguments = f"sqlite+aiosqlite:///{store}", {}
    if driver != "aiosqlite":
        from psycopg.conninfo import conninfo_to_dict

        url, arguments = f"postgresql+{driver}://", conninfo_to_dict(store)
    if driver == "asyncpg":
        arguments["database"] = arguments.pop("dbname", None)
        arguments["server_settings"] = {"search_path": arguments.pop("options").rpartition("=")[2]}

    async def main(scenario, options):
        engine = create_async_engine(url, connect_args=arguments, **options)
        try:
            async with AsyncSession(engine) if form == "AsyncSession" else engine.connect() as db:
                await scenario(AsyncQueueManager(qm), db)
        finally:
            await engine.dispose()

    return lambda scenario, **options: asyncio.run(main(scenario, options))


async def write(db, text):
    import sqlalchemy

    await db.execute(sqlalchemy.text("INSERT INTO sales VALUES (:sku)"), {"sku": text})


@contextlib.asynccontextmanager
async def undone(block):
    with contextlib.suppress(Undo):
        async with block:
            yield
            raise Undo


def test_a_send_in_a_leading_savepoint_rolls_back_with_the_transaction(qm, run):
    async def scenario(aqm, db):
        async with undone(db.begin()), db.begin_nested():
            await aqm.send("out", "undone", connection=db)

    run(scenario)
    assert bodies(qm, "out") == []


def test_a_send_follows_the_transaction_and_its_savepoints(qm, run, sales):
    async def scenario(aqm, db):
        async with undone(db.begin()):
            await aqm.send("out", "first statement", connection=db)
            await write(db, "undone")
        async with db.begin():
            await aqm.send("out", "kept", connection=db)
            await write(db, "a")
            async with undone(db.begin_nested()):
                await aqm.send("out", "savepoint", connection=db)
            assert bodies(qm, "out") == []

    run(scenario)
    assert (drain(qm, "out"), sales()) == (["kept"], ["a"])


def test_bodies_groups_dedup_keys_and_capacity_hold(qm, run):
    qm.create_queue("out", capacity=3)
    sent = [TEXT, {TEXT: None}, bytes(range(256)) * 4096]

    async def scenario(aqm, db):
        async with db.begin():
            for n, body in enumerate(sent):
                options = {"group": TEXT, "dedup_key": f"{TEXT}{n}", "correlation_id": TEXT, "ttl": 1e7}
                first = await aqm.send("out", body, connection=db, **options)
                assert await aqm.send("out", body, connection=db, **options) == first
            with pytest.raises(QueueFullError):
                await aqm.send("out", "over", connection=db)

    run(scenario)
    assert drain(qm, "out") == sent


@pytest.mark.slow
def test_in_autocommit_a_send_is_refused(qm, run):
    async def scenario(aqm, db):
        with pytest.raises(ConfigurationError, match="autocommit"):
            await aqm.send("out", "a", connection=db)
        assert bodies(qm, "out") == []

    run(scenario, isolation_level="AUTOCOMMIT")


@pytest.mark.slow
def test_the_blocking_send_refuses_an_async_connection(qm, run, kind):
    async def scenario(aqm, db):
        with pytest.raises(ConfigurationError, match=r"AsyncQueueManager|run_sync"):
            qm.send("out", "a", connection=db)
        own = await db.connection() if kind[0] == "AsyncSession" else db
        with pytest.raises(ConfigurationError, match="SQLAlchemy"):  # nor is the bare driver taken
            await aqm.send("out", "a", connection=(await own.get_raw_connection()).driver_connection)

    run(scenario)


def test_an_async_handler_acknowledges_through_run_sync(qm, run, sales):
    qm.create_queue("in", backoff=0)
    qm.send("in", "order", group="g")

    async def scenario(aqm, db):
        @qm.listener("in")
        async def handle(message, context):
            context.send("out", message.delivery_count, dedup_key="k")
            async with undone(db.begin()) if message.delivery_count == 1 else db.begin():
                await db.run_sync(context.acknowledge)
                await write(db, str(message.delivery_count))
            if message.delivery_count > 1:
                done.set()

        done = asyncio.Event()
        await aqm.start()
        await asyncio.wait_for(done.wait(), 20)
        await aqm.stop()

    run(scenario)
    assert (drain(qm, "out"), sales(), qm.depth("in"), qm.depth("DMQ")) == ([2], ["2"], 0, 0)


def test_an_async_session_acknowledges_through_run_sync(qm, run, sales):
    qm.send("in", "order")

    async def scenario(aqm, db):
        async with aqm.session() as session:
            await session.send("out", (await session.receive("in", timeout=0)).body)
            async with db.begin():
                await write(db, "a")
                await db.run_sync(session.acknowledge)

    run(scenario)
    assert (drain(qm, "out"), sales(), qm.depth("in")) == (["order"], ["a"], 0)
