import asyncio
import dataclasses
import enum
import math
import subprocess
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typing_extensions import TypedDict

from wsr_mq import ConfigurationError, Message, MessageFormatError, QueueManager, run_until_idle, trace
from wsr_mq.aio import AsyncQueueManager
from wsr_mq.testing import Simulation, strategies

T = TypeVar("T")
SECRET = "hunter" + "2"
NOON = datetime(2030, 1, 2, 12, 0, 0, 5, timezone.utc)


class Status(str, enum.Enum):
    PAID = "paid"


class Level(enum.IntEnum):
    GOLD = 1


class Colour(enum.Enum):
    RED = 1


class Safe(str):
    def __str__(self):
        return self


@dataclasses.dataclass
class Line:
    count: int = 0


@dataclasses.dataclass
class GiftLine(Line):
    note: str = ""


@attrs.frozen
class Tree:
    children: "list[Tree]"
    parent: "Tree | None" = None


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Point(NamedTuple):
    x: int


class Options(TypedDict):
    rush: bool


class Card(pydantic.BaseModel, extra="forbid"):
    last_four: int = pydantic.Field(alias="lastFour")


def as_dataclass(field):
    return dataclasses.make_dataclass("Holder", [("field", field)])


def as_attrs(field):
    return attrs.make_class("Holder", {"field": attrs.field(type=field)})


def as_model(field):
    return pydantic.create_model("Holder", field=(field, ...))


def as_model_with_a_validator(field):
    class Holder(as_model(field)):
        @pydantic.model_validator(mode="before")
        @classmethod
        def unchanged(cls, data):
            return data

    return Holder


def as_pydantic_dataclass(field):
    return pydantic.dataclasses.dataclass(type("Holder", (), {"__annotations__": {"field": field}}))


MAKERS = [as_dataclass, as_attrs, as_pydantic_dataclass, as_model, as_model_with_a_validator]


@pytest.fixture(scope="module")
def carried():
    def carried(body, **options):
        qm.send("q", body, **options)
        return qm.receive("q", timeout=0)

    with QueueManager("main", ":memory:") as qm:
        qm.create_queue("q")
        yield carried


@pytest.mark.parametrize("make", MAKERS)
def test_each_kind_of_field_comes_back(carried, make):
    for field, value, stored in [
        (Decimal, Decimal("4.50"), "4.50"),
        (datetime, NOON.replace(tzinfo=None), "2030-01-02T12:00:00.000005"),
        (date | None, date(2030, 1, 2), "2030-01-02"),
        (UUID, UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (list[Status], [Status.PAID], ["paid"]),
        (tuple[Level, Colour], (Level.GOLD, Colour.RED), [1, 1]),
        (tuple[int, ...], (1, 2), [1, 2]),
        (set[Decimal], {Decimal(1)}, ["1"]),
        (frozenset[int], frozenset([1]), [1]),
        (dict[Status, Line], {Status.PAID: Line(2)}, {"paid": {"count": 2}}),
        (int | str | None, "5", "5"),
        (float | int, 5, 5),
        (Decimal | int, Decimal(5), "5"),
        (Literal["a", 1], 1, 1),
        (Annotated[NewType("Id", int), "note"], 1, 1),
        (Box[date], Box(date(2030, 1, 2)), {"item": "2030-01-02"}),
        (Line | GiftLine, GiftLine(1, "x"), {"count": 1, "note": "x"}),
        (Options, {"rush": True}, {"rush": True}),
        (Card | None, Card(lastFour=1), {"lastFour": 1}),
        (Any, {"a": [None]}, {"a": [None]}),
    ]:
        cls = make(field)
        message = carried(cls(field=value))
        assert message.body == {"field": stored}
        back = message.body_as(cls).field
        assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize("make", MAKERS)
def test_nothing_is_converted_loosely(make):
    for field, values in [
        (int, ["5", 2.5, 2.0, True, None]),
        (bool, ["false", 0]),
        (str, [None, 5, [SECRET]]),
        (float, ["1.5", True, 2**53 + 1]),
        (Decimal, [0.1, True, SECRET]),
        (datetime, [0, "1700000000", SECRET]),
        (date, ["0", "2030-01-02T03:00:00"]),
        (UUID, [5, SECRET]),
        (Level, [True, "1", 1.0]),
        (Colour, [True, "RED"]),
        (Status, [SECRET]),
        (Literal[1], [True, 1.0, SECRET]),
        (Literal[True], [1]),
        (int | None, ["5", False]),
        (int | list[int], ["5", ["5"]]),
        (list[str], ["41", {SECRET: 1}, [1]]),
        (tuple[int, str], [[1], [1, "a", 2], ["1", "a"], "ab"]),
        (tuple[int, ...], [[True]]),
        (set[int], ["41", ["4"]]),
        (dict[str, int], [[["a", 1]], {SECRET: "1"}]),
        (Line, [[], SECRET, {"count": SECRET}]),
        (Point, [["1"]]),
        (Options, [{"rush": 1}, {}, []]),
        (Card, [{"lastFour": "1"}, {"lastFour": 1, "other": SECRET}]),
    ]:
        cls = make(field)
        for body in [{}, *({"field": value} for value in values)]:
            with pytest.raises(MessageFormatError, match=r"body\.field") as caught:
                print(field, body, Message(body).body_as(cls))
            assert caught.value.error_code == "wrong_type"
            assert SECRET not in str(caught.value)
            assert caught.value.__context__ is caught.value.__cause__ is None


def test_typed_parts_may_be_nested_recursive_and_generic(carried):
    tree = Tree([Tree([], Tree([]))])
    assert carried({"trees": [tree]}).body_as(dict[str, list[Tree]]) == {"trees": [tree]}
    assert carried(Box(1)).body_as(Box[int]) == Box(1)
    assert carried(Box[Line](Line(1))).body == {"item": {"count": 1}}
    assert carried(as_attrs(datetime)(NOON)).body_as(as_model(datetime)).field == NOON
    assert carried(as_model(datetime)(field=NOON)).body_as(as_attrs(datetime)).field == NOON
    assert carried(GiftLine(1, "unknown")).body_as(Line) == Line(1)
    with pytest.raises(MessageFormatError, match=r"body\.children\[0\]\.parent\.children is missing"):
        Message({"children": [{"children": [], "parent": {}}]}).body_as(Tree)


def test_what_would_change_is_refused_at_the_send(carried):
    endless = Tree([])
    endless.children.append(endless)
    for body in [
        as_model(pydantic.SecretStr)(field=SECRET),
        as_model(float)(field=math.inf),
        as_model(int).model_construct(field=SECRET),
        as_model(Line)(field=GiftLine(1, SECRET)),
        as_attrs(Line)(GiftLine(1, SECRET)),
        as_attrs(float)(math.inf),
        as_attrs(Any)(Decimal(1)),
        as_attrs(date)(NOON),
        as_attrs(bytes)(b""),
        Line(SECRET),
        Line(True),
        Line,
        Message(1),
        endless,
    ]:
        with pytest.raises(MessageFormatError, match=r"body\['part'\]") as caught:
            carried({"part": body})
        assert caught.value.error_code == "bad_message"
        assert SECRET not in str(caught.value) and caught.value.__context__ is None


def test_a_validator_is_named_by_its_field():
    cls = attrs.make_class("Holder", {"kind": attrs.field(type=str, validator=attrs.validators.in_(["a"]))})
    with pytest.raises(MessageFormatError, match=r"body\.kind") as caught:
        Message({"kind": SECRET}).body_as(cls)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_in_the_repeated_hour_keeps_its_instant(carried, make, fold):
    local = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold)
    holder = make(dict[str, set[datetime]])
    [received] = carried(holder(field={"at": {local}})).body_as(holder).field["at"]
    assert received == datetime(2030, 10, 27, fold, 30, tzinfo=timezone.utc)
    with pytest.raises(MessageFormatError, match="unequal"):
        carried(make(tuple[datetime, Any])(field=(local, (1,))))


@pytest.mark.parametrize("make", MAKERS)
def test_times_durations_and_int_keys_come_back(carried, make):
    for field, value in [
        (time, time(9, 30, 0, 5)),
        (time | None, time(9, tzinfo=timezone.utc)),
        (list[timedelta], [timedelta(0), timedelta(microseconds=-1), timedelta(400, 3661, 500)]),
        (list[dict[int, Line]], [{-1: Line(1), 0: Line(2)}]),
        (dict[Level, int], {Level.GOLD: 1}),
    ]:
        sent = make(field)(field=value)
        assert carried(sent).body_as(type(sent)) == sent


@pytest.mark.parametrize("make", MAKERS)
def test_no_kind_of_class_takes_a_loose_key_or_a_date_for_a_datetime(make):
    keys = dict[int, int]
    for field, value in [(keys, {"01": 1}), (keys, {"1.0": 1}), (keys, {"1": "5"}), (datetime, "2030-01-01")]:
        with pytest.raises(MessageFormatError, match=r"body\.field"):
            Message({"field": value}).body_as(make(field))


def test_durations_and_int_keys_are_read_strictly(carried):
    assert Message("PT1H2M3.5S").body_as(timedelta) == timedelta(seconds=3723.5)
    misfits = [(timedelta, value) for value in (5, "5", "P", "PT", "P1M", "P9999999999D")]
    misfits += [(dict[int, int], {key: 1}) for key in ("01", " 1", "1.0", "1_0", "-0")]
    for field, value in [*misfits, (time, "0930"), (dict[bool, int], {"1": 1})]:
        with pytest.raises(MessageFormatError, match=r"body\.field"):
            Message({"field": value}).body_as(as_dataclass(field))
    for field in (Any, dict[str, int], dict[int | str, int]):
        with pytest.raises(MessageFormatError, match="unequal"):
            carried(as_dataclass(field)({1: 1}))


def test_a_pydantic_dataclass_keeps_its_aliases_and_forbids_extras(carried):
    @pydantic.dataclasses.dataclass(config={"extra": "forbid"})
    class Account:
        owner_id: int = pydantic.Field(alias="ownerId")

    message = carried(Account(ownerId=1))
    assert message.body == {"ownerId": 1}
    assert message.body_as(Account | None) == Account(ownerId=1)
    for body, place in [({"ownerId": SECRET}, "ownerId"), ({"ownerId": 1, "pin": SECRET}, "pin")]:
        with pytest.raises(MessageFormatError, match=rf"body\.{place} ") as caught:
            Message(body).body_as(Account)
        assert SECRET not in str(caught.value)


def test_a_union_tells_models_apart_by_their_aliases(carried):
    cash = pydantic.create_model("Cash", till_id=(int, pydantic.Field(0, alias="tillId")))
    sent = as_dataclass(cash | Card)(Card(lastFour=1))
    assert carried(sent).body_as(type(sent)) == sent


@pytest.mark.parametrize(
    "wrong", [Line(), Tree([]), Card(lastFour=1), "Line", None, [Line], len, list[Line()]]
)
def test_what_is_no_type_is_no_fault_of_the_message(wrong):
    with pytest.raises(ConfigurationError, match="in place of a type"):
        Message({"count": 1}).body_as(wrong)


def test_an_unfinished_model_is_no_fault_of_the_message():
    for make in (as_model, as_pydantic_dataclass):
        with pytest.raises(ConfigurationError, match="cannot be read as"):
            Message({"field": 1}).body_as(make("Undefined"))


def test_a_type_that_cannot_be_read_is_no_fault_of_the_message():
    for field in (complex, "Undefined"):
        with pytest.raises(ConfigurationError, match="cannot be read as"):
            Message({"field": 1}).body_as(as_dataclass(field))


def test_subclasses_of_str_and_int_go_as_their_plain_values(carried):
    message = carried({Status.PAID: [Level.GOLD, (Safe("x"),)]}, properties={"a": Level.GOLD, "b": Safe("x")})
    assert repr((message.body, message.properties)) == "({'paid': [1, ['x']]}, {'a': 1, 'b': 'x'})"
    assert repr(carried(Status.PAID).body) == "'paid'"
    assert carried(as_attrs(Status)("paid")).body == carried(as_attrs(str)(Status.PAID)).body
    with pytest.raises(MessageFormatError):
        carried([type("Unequal", (str,), {"__eq__": lambda self, other: False})("x")])


def plain_handler(message, context):
    context.send("q", "never")
    message.body_as(Line)


async def async_handler(message, context):
    message.body_as(Card)


@pytest.mark.parametrize("handler", [plain_handler, async_handler])
def test_a_wrong_type_rejects_the_message_at_once(qm, logs, handler):
    qm.create_queue("q")
    qm.listen("q", handler, on_application_error="commit")
    id = qm.send("q", {"count": SECRET, "lastFour": SECRET})
    run_until_idle(qm)
    [message] = qm.browse("DMQ")
    assert (message.dead.reason, message.dead.deliveries) == ("rejected", 1)
    assert SECRET not in repr([attrs.asdict(message.dead), logs, list(trace(id, qm))])


def test_a_redrive_mends_a_wrong_type_and_the_reply_is_typed(qm):
    qm.create_queue("q")
    qm.create_queue("replies")
    qm.listen("q", lambda message, context: context.reply(Card(lastFour=message.body_as(Line).count)))
    qm.send("q", {"count": "5"}, reply_to="replies")
    run_until_idle(qm)
    assert qm.redrive(body=Line(5)) == 1
    run_until_idle(qm)
    assert qm.receive("replies", timeout=0).body_as(Card) == Card(lastFour=5)


def test_sessions_and_asyncio_send_typed_bodies(qm):
    async def send():
        queues = AsyncQueueManager(qm)
        await queues.send("q", Line(2))
        async with queues.session() as session:
            await session.send("q", Line(3))

    qm.create_queue("q")
    with qm.session() as session:
        session.send("q", Line(1))
    asyncio.run(send())
    assert [message.body_as(Line) for message in qm.browse("q")] == [Line(1), Line(2), Line(3)]


def test_a_typed_body_crosses_a_simulated_link():
    with Simulation(0) as simulation:
        simulation.add("shop", lambda qm: qm.create_transfer_queue("out", manager="billing", queue="q"))
        simulation.add("billing", lambda qm: qm.create_queue("q"))
        simulation["shop"].send("out", Line(1))
        simulation.run()
        simulation.check()
        assert [message.body_as(Line) for message in simulation["billing"].browse("q")] == [Line(1)]


def test_a_schedule_sends_a_typed_body(qm, clock):
    qm.create_queue("q")
    qm.schedule("tick", "q", Line(3), every=60)
    run_until_idle(qm)
    clock.advance(60)
    run_until_idle(qm)
    assert qm.receive("q", timeout=0).body_as(Line) == Line(3)


@pytest.mark.slow
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(strategies.messages(st.builds(GiftLine, st.integers())))
def test_drawn_messages_may_have_typed_bodies(carried, message):
    assert carried(message).body_as(GiftLine) == message.body_as(GiftLine) == message.body


@pytest.mark.slow
def test_plain_bodies_import_no_converter():
    script = """
import sys, http, wsr_mq, wsr_mq.hcsc
with wsr_mq.QueueManager("main", ":memory:") as qm:
    qm.create_queue("q")
    qm.send("q", [http.HTTPStatus.OK])
assert not {"cattrs", "pydantic"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@dataclasses.dataclass
class Scaled:
    cents: int = dataclasses.field(compare=False)

    def __post_init__(self):
        self.cents *= 100


@attrs.frozen
class Counted:
    count: int = attrs.field(eq=False, converter=lambda count: count + 1)


@dataclasses.dataclass
class Noted:
    note: str = dataclasses.field(compare=False)
    seen: int = dataclasses.field(default=0, init=False, compare=False)


def holding(kind, value):
    return dataclasses.make_dataclass("Holder", [("value", kind)])(value)


def test_a_field_that_equality_ignores_cannot_change_in_silence():
    changed = Noted("a")
    changed.seen = 9
    nested = [holding(dict[str, list[Scaled]], {"a": [Scaled(1)]}), holding(set[Counted], {Counted(1)})]
    with QueueManager("shop", ":memory:") as qm:
        qm.create_queue("box")
        for body in (Scaled(1), Counted(1), changed, *nested):
            with pytest.raises(MessageFormatError, match="reads back unequal"):
                qm.send("box", body)
        qm.send("box", Noted("kept"))
        assert qm.receive("box", timeout=0).body_as(Noted).note == "kept"


def test_bytes_in_a_field_are_refused_with_a_remedy():
    with QueueManager("shop", ":memory:") as qm:
        qm.create_queue("box")
        with pytest.raises(MessageFormatError, match="base64"):
            qm.send("box", holding(bytes, b"x"))
