"""What every later release must keep: the public names, and stores of each released format."""

import importlib
import inspect
import pkgutil
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import attrs
import internals
import psycopg
import pytest
from scenarios.tools import sql
from support import bodies, drain

import wsr_mq
from wsr_mq import QueueFullError, QueuePausedError, diagnose, run_until_idle
from wsr_mq.hcsc import CallAdapter, Hcsc, QueueAdapter, Requester

DATA = Path(__file__).parent / "data"
MADE_BY_USERS = """ApplicationError AsyncQueueManager Backoff CallAdapter Fault Hcsc HttpAdapter JMSException
Message QueueAdapter QueueManager Remote Requester Selector Simulation SoapAdapter VirtualClock
Xslt""".split()  # noqa: SIM905


def describe(name, value):
    """A line for the name, with its parameters, and one for each public member of a class."""
    if inspect.isfunction(value) or (inspect.isclass(value) and name.split(".")[-1] in MADE_BY_USERS):
        signature = inspect.signature(value)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        yield f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"
    else:
        yield name
    if inspect.isclass(value):
        own = {
            member for base in value.__mro__ if base.__module__.startswith("wsr_mq") for member in vars(base)
        }
        fields = set(attrs.fields_dict(value)) if attrs.has(value) else set()
        for member in sorted(member for member in own | fields if not member.startswith("_")):
            yield from describe(f"{name}.{member}", getattr(value, member, None))


def public_api():
    found = [module.name for module in pkgutil.walk_packages(wsr_mq.__path__, "wsr_mq.")]
    found = [name for name in found if not name.startswith("wsr_mq.django.")]  # only Django imports these
    for module in ["wsr_mq", *(name for name in found if "._" not in name)]:
        for name in sorted((imported := importlib.import_module(module)).__all__):
            yield from describe(f"{module}.{name}", getattr(imported, name))


def test_the_public_names_are_those_listed():
    assert list(public_api()) == (DATA / "public_api.txt").read_text().splitlines()


@pytest.fixture(params=["sqlite", "postgres"])
def open_kept(request, open_manager, clock, tmp_path):
    def open_kept(name, damage=""):
        """`damage` is SQL to run before the migration."""
        if request.param == "sqlite":
            store = shutil.copy(DATA / f"{name}.db", tmp_path)
            with closing(sqlite3.connect(store)) as connection:
                connection.executescript(damage)
        else:
            request.getfixturevalue("new_schema")
            store = request.getfixturevalue("schemas").take(fresh=True)
            with psycopg.connect(store) as connection:
                connection.execute((DATA / f"{name}.sql").read_text(encoding="utf-8") + damage)
        open_kept.store = store
        return open_manager("shop", store, clock=clock, create=False)

    return open_kept


@pytest.fixture
def new_store(new_file):
    return new_file


def test_a_store_of_format_1_opens_whole(open_kept, clock):
    old = open_kept("format_1")
    clock.advance(2)
    urgent, text, raw, value, long = old.browse("ready")
    assert [m.body for m in (urgent, text, raw, value, long)] == [
        *("urgent", "注文", b"\x00\xff", {"sku": ["A1", None]}, "long " * 1000)
    ]
    assert (urgent.priority, text.properties) == (9, {"n": 1, "rate": 0.5, "rush": True, "region": "east"})
    assert (raw.correlation_id, raw.reply_to, raw.type, raw.persistent) == ("c", "delayed", "raw", False)
    assert (value.expires_at - value.timestamp).days == 1
    assert old.send("ready", "again", dedup_key="once") == text.id
    with pytest.raises(QueueFullError):
        old.send("ready", "one too many")
    assert len(drain(old, "ready")) == 5

    with pytest.raises(QueuePausedError):
        old.send("paused", "more")
    old.resume("paused")
    assert drain(old, "paused") == ["waits"]

    deaths = [(m.body, m.dead.reason, m.dead.error and m.dead.error.type) for m in old.browse("DMQ")]
    assert deaths == [
        ("failed", "max_deliveries", "KeyError"),
        ("rejected", "rejected", "Rejected"),
        ("expired", "expired", None),
    ]
    assert (old.redrive(), drain(old, "dying")) == (3, ["failed", "rejected", "expired"])
    assert [event.kind for event in old.events("done")] == ["message.sent", "message.consumed"]
    assert (diagnose("again", old).state, old.stats("retrying").last_error.type) == ("retrying", "KeyError")
    assert (drain(old, "delayed"), drain(old, "retrying"), drain(old, "parked")) == ([], [], [])

    old.create_dead_queue("not yet")
    old.connect("shop", old)
    clock.advance(600)
    run_until_idle(old)
    assert (drain(old, "delayed"), bodies(old, "not yet")) == (["first", "blocked"], ["kept"])
    assert (old.depth("away"), drain(old, "arrived")) == (0, ["in doubt"])
    for queue, body in [("retrying", "again"), ("held", "taken")]:
        message = old.receive(queue, timeout=0)
        assert (message.body, message.delivery_count) == (body, 2)


URGENT = "queue = 'ready' AND rank = 0"


@pytest.mark.parametrize(
    "damage",
    [
        f'UPDATE wsr_mq_messages SET header = \'{{"priority":"9"}}\' WHERE {URGENT}',
        f"UPDATE wsr_mq_messages SET header = '{{\"prioritz\":9}}' WHERE {URGENT}",
        f'UPDATE wsr_mq_messages SET header = \'{{"type":"é"}}\' WHERE {URGENT}',
        f"UPDATE wsr_mq_messages SET header = '{{' WHERE {URGENT}",
        "DELETE FROM wsr_mq_parts",
        "UPDATE wsr_mq_parts SET number = 1",
    ],
    ids=["wrong type", "unknown key", "not ascii", "not json", "no part", "first part missing"],
)
def test_the_migration_does_not_bless_a_row_that_was_damaged(open_kept, damage):
    old = open_kept("format_1", damage)
    assert len(drain(old, "ready")) == 4
    [dead] = [message for message in old.browse("DMQ") if message.dead.source == "ready"]
    assert "is damaged" in str(dead.dead.error)


def test_damage_after_the_migration_is_found_in_a_row_of_format_1(open_kept):
    old = open_kept("format_1")
    sql(open_kept.store, f"UPDATE wsr_mq_messages SET body = ? WHERE {URGENT}", (b"urgend",))
    assert drain(old, "ready")[0] == "注文"


def test_a_row_of_format_1_has_been_ready_since_it_was_sent(open_kept, clock):
    old = open_kept("format_1")
    clock.advance(100)
    stats = old.stats("ready")
    assert stats.oldest_ready_age == stats.oldest_age


def test_only_a_new_store_bounds_its_events_by_default(open_kept, open_manager, monkeypatch):
    internals.set_limit(monkeypatch, "history's default events", 2)
    for qm, kept in [(open_kept("format_2"), [2, 2]), (open_manager("new", ":memory:"), [0, 2])]:
        qm.create_queue("q")
        ids = [qm.send("q", body) for body in "ab"]
        drain(qm, "q")
        run_until_idle(qm)
        assert [len(qm.events(id)) for id in ids] == kept


def test_the_first_declaration_on_a_migrated_store_applies_whole(open_kept):
    old = open_kept("format_2")
    old.alter_queue("work", max_deliveries=7)
    old.reset_queue("work")
    assert old.options("work")["max_deliveries"] == 1
    for capacity_after in (None, 50):
        old.alter_queue("work", capacity=50)
        old.create_queue("work", max_deliveries=1)
        assert old.options("work")["capacity"] == capacity_after


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_the_dead_of_an_older_store_get_their_causes(open_kept, name):
    old = open_kept(name)
    deaths = [message.dead for message in old.browse("DMQ")]
    assert any(death.error for death in deaths)
    for death in deaths:
        assert death.cause.startswith(death.error.type if death.error else death.reason)
        assert len(list(old.browse("DMQ", cause=death.cause))) == old.stats("DMQ").by_cause[death.cause]


def test_a_store_of_format_2_opens_whole_and_carries_on(open_kept, clock):
    old = open_kept("format_2")

    def kinds(id):
        return [event.kind.removeprefix("message.") for event in old.events(id)]

    assert kinds("done-0") == kinds("done-49") == ["sent", "consumed"]  # on SQLite, one in each table

    assert old.subscriptions("news") == {"all": None, "east": "region = 'east'"}
    old.send("news", "again", properties={"region": "east"}, dedup_key="once")
    old.send("news", "new", properties={"region": "east"})
    old.send("news", "elsewhere")
    assert drain(old, "east") == ["注文", "new"]
    assert drain(old, "all") == ["注文", "long " * 1000, "new", "elsewhere"]

    [first] = old.browse("keyed")
    assert old.send("keyed", "again", dedup_key="once") == first.id
    old.purge("keyed")
    old.send("keyed", "freed", dedup_key="once")
    assert drain(old, "keyed") == ["freed"]

    deaths = [(m.body, m.dead.reason, m.dead.error.type) for m in old.browse("DMQ")]
    assert deaths == [("failed", "max_deliveries", "KeyError"), ("rejected", "rejected", "Rejected")]
    assert (old.redrive(), drain(old, "work")) == (2, ["failed", "rejected"])
    clock.advance(600)
    deferred = old.receive("work", timeout=0)
    assert (deferred.body, deferred.delivery_count) == ("later", 1)
    assert kinds("later") == ["sent", "delivery.deferred", "consumed"]

    hcsc = Hcsc(old)

    @hcsc.process("order", persistent=True)
    def order(request, process):
        hold = process.step("reserve", lambda: "a second hold")
        return [hold, process.receive("paid", timeout=3600)]

    assert len(hcsc.instances()) == 2
    requester = Requester(old, "requests", reply_via="replies", replies="replies")
    requester.signal("signalled", "paid", 4)
    run_until_idle(old)
    assert requester.reply("signalled", timeout=0).body == ["the first hold", 4]
    assert requester.reply("forgotten", timeout=0) is None
    clock.advance(3000)
    run_until_idle(old)
    assert requester.reply("forgotten", timeout=0).fault.code == "timeout"
    assert hcsc.instances() == []


@pytest.fixture
def format_3(open_kept, clock):
    clock.advance(601)  # as it had when the store was closed
    return open_kept("format_3")


def test_the_queues_of_format_3_carry_on(format_3, clock):
    qm = format_3
    with pytest.raises(QueueFullError):
        qm.send("outbox", "third")
    with qm.session() as session:
        assert [message.body for message in session.receive_many("outbox", 2, timeout=0)] == ["first"]
    assert drain(qm, "outbox") == ["second"]

    qm.create_queue("altered", max_deliveries=3)
    assert qm.options("altered")["max_deliveries"] == 7

    assert [event.kind for event in qm.events("replaced")] == ["message.sent", "message.replaced"]
    qm.send("jobs", "newest", collapse_key="catalogue")
    assert drain(qm, "jobs") == ["newest"]

    [(cause, count)] = qm.stats("DMQ").by_cause.items()
    assert (cause.startswith("KeyError"), count, bodies(qm, "DMQ", cause=cause)) == (True, 1, ["failed"])

    assert (drain(qm, "paced"), drain(qm, "deferred")) == (["second"], [])
    clock.advance(300)
    assert (drain(qm, "paced"), drain(qm, "deferred")) == (["third"], ["put off", "behind"])

    clock.advance(3600)
    qm.schedule("hourly", "ticks", "tick", every=3600)
    run_until_idle(qm)
    assert drain(qm, "ticks") == ["tick"]  # a new schedule would wait for its next


def test_the_instances_of_format_3_carry_on(format_3):
    qm, refunds = format_3, []
    hcsc = Hcsc(qm)
    hcsc.add_service("hotel", CallAdapter(lambda request: "a second room"))
    hcsc.add_service("flight", QueueAdapter("flights", reply_via="requests"))
    hcsc.add_service("refund", CallAdapter(lambda request: refunds.append(request.body)))
    hcsc.add_service("stopped", CallAdapter(lambda request: "served"))

    @hcsc.process("trip", persistent=True)
    def trip(request, process):
        process.invoke("hotel", request.body, undo="refund")
        flight = process.start("flight", request.body, undo="refund", timeout=600)
        return [flight.result(), process.receive("approve")]

    requester = Requester(qm, "requests", reply_via="replies", replies="replies")
    requester.cancel("cancelled")
    run_until_idle(qm)
    qm.listen("flights", lambda message, context: context.reply(f"a seat to {message.body}"))
    qm.send("requests", "a late seat", properties={"CSCStepID": qm.receive("steps", timeout=0).body})
    stopped = requester.send("stopped", None)
    run_until_idle(qm)

    assert requester.reply("kept", timeout=0).body == ["a seat to Oslo", "early"]
    assert requester.reply("cancelled", timeout=0).fault.code == "cancelled"
    assert requester.reply("withdrawn", timeout=0).fault.code == "timeout"
    assert (refunds, hcsc.instances()) == (["a room in Rome", "a late seat"], [])
    assert diagnose(stopped, qm).case == "4b"
