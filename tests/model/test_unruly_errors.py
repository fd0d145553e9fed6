"""An exception's own methods, a logger and an annotation's name cost no message and no log line."""

import contextlib
import json
import logging
import threading

import pytest
import structlog

from wsr_mq import ConfigurationError, QueueManager, run_until_idle


def leave(*args):
    raise SystemExit


class Text(str):
    __len__ = __getitem__ = __format__ = __str__ = encode = leave


class Nameless(type):
    __name__ = property(leave)


UNRULY = {
    **{name: {name: leave} for name in ["__str__", "__repr__", "__getattr__", "__bool__"]},
    **{name: {name: property(leave)} for name in ["__notes__", "__cause__", "__context__", "__traceback__"]},
    "a subclass of str": {"__str__": lambda self: Text("odd")},
}


@pytest.fixture
def qm():
    with QueueManager("main", ":memory:") as qm:
        qm.create_queue("in", max_deliveries=1)
        yield qm


@pytest.fixture
def configure():
    before = structlog.get_config()
    yield structlog.configure
    structlog.configure(**before)


def fail_once(qm, handler):
    qm.listen("in", handler)
    qm.send("in", 1)
    run_until_idle(qm)
    [dead] = qm.browse("DMQ")
    return dead.dead.error


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("how", [*UNRULY, "a metaclass"])
def test_an_unruly_exception_keeps_its_type_and_its_traceback(qm, how, chained):
    kind = (type if how in UNRULY else Nameless)("Odd", (Exception,), UNRULY.get(how, {}))

    def deep_inside():
        raise kind

    def handler(message, context):
        try:
            deep_inside()
        except Exception as error:
            if chained:
                raise ValueError("outer") from error
            raise

    error = fail_once(qm, handler)
    assert error.type == ("ValueError" if chained else "Odd")
    assert "in deep_inside" in error.traceback


def test_a_value_that_cannot_be_shown_is_still_refused_by_name(qm):
    with pytest.raises(ConfigurationError, match="capacity is <Odd>"):
        qm.create_queue("other", capacity=type("Odd", (), {"__repr__": leave})())


@pytest.mark.parametrize("kind", [ValueError, SystemExit, GeneratorExit, KeyboardInterrupt])
def test_only_an_interrupt_on_the_main_thread_gets_out_of_a_logger(qm, configure, kind):
    def processor(*args):
        raise kind

    def purge():
        qm.send("in", 1)
        counts.append(qm.purge("in"))

    counts = []
    configure(processors=[processor])
    (thread := threading.Thread(target=purge)).start()
    thread.join()
    with pytest.raises(kind) if kind is KeyboardInterrupt else contextlib.nullcontext():
        purge()
    assert counts == ([1] if kind is KeyboardInterrupt else [1, 1])


NAMES = [
    *vars(logging.makeLogRecord({})),
    *("event", "level", "timestamp", "self", "exception", "stack", "stacklevel", "positional_args"),
    *("message", "asctime", "logger", "error_type", "name_", "_record", "method_name", "two\nlines"),
]
FACTS = {name: f"<{number}>" for number, name in enumerate(NAMES)}
EVENTS = ["shop.working", "delivery.failed", "message.dead"]


def annotate(message, context):
    context.annotate(**FACTS)
    context.log.warning("shop.working")
    raise ValueError("no")


@pytest.mark.filterwarnings("error")
def test_any_annotation_shows_on_the_console(qm, configure, capsys):
    configure()  # or else pytest's handlers on the root logger would get the lines
    fail_once(qm, annotate)
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("  ")]
    for event, line in zip(EVENTS, lines, strict=True):
        assert event in line
        assert all(value in line for value in FACTS.values())


def test_any_annotation_shows_in_json(qm, configure, capsys):
    steps = structlog.processors
    configure(
        processors=[steps.add_log_level, steps.TimeStamper(), steps.format_exc_info, steps.JSONRenderer()]
    )
    fail_once(qm, annotate)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["event"] for line in lines] == EVENTS
    assert [line.get("error_type") for line in lines] == [None, "ValueError", "ValueError"]
    assert ["exception" in line for line in lines] == [False, True, False]
    for line in lines:
        assert set(FACTS.values()) <= set(line.values())
        assert (line["event_"], line["name_"]) == (FACTS["event"], FACTS["name_"])


def test_any_annotation_shows_in_the_standard_librarys_records(qm, configure, caplog):
    configure(
        processors=[structlog.stdlib.PositionalArgumentsFormatter(), structlog.stdlib.render_to_log_kwargs],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    fail_once(qm, annotate)
    assert caplog.messages == EVENTS
    for record in caplog.records:
        assert (record.name, record.exc_info) == ("wsr_mq", None)
        assert set(FACTS.values()) <= set(map(str, vars(record).values()))
