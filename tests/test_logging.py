"""Where log lines go."""

import logging
import subprocess
import sys
import traceback

import pytest
import structlog

from wsr_mq import QueueManager, run_until_idle

APP = """
import logging, sys, structlog
from wsr_mq import QueueManager, run_until_idle
{setup}
qm = QueueManager("shop", ":memory:")
qm.create_queue("in", max_deliveries=1)
qm.listen("in", lambda message, context: 1 / 0)
qm.send("in", 1)
run_until_idle(qm)
"""


@pytest.mark.parametrize(
    ("setup", "stream"),
    [
        ("", "stdout"),
        ("logging.getLogger('other').addHandler(logging.StreamHandler())", "stdout"),
        ("logging.basicConfig(); structlog.configure()", "stdout"),
        ("logging.getLogger('wsr_mq').addHandler(logging.StreamHandler())", "stderr"),
        (
            "from logging.config import dictConfig; handlers = {'h': {'class': 'logging.StreamHandler'}}\n"
            "dictConfig({'version': 1, 'handlers': handlers, 'root': {'handlers': ['h']}})",
            "stderr",
        ),
    ],
    ids=["nothing", "another logger", "structlog", "its logger", "the root"],
)
def test_a_line_goes_to_one_place(setup, stream):
    result = subprocess.run([sys.executable, "-c", APP.format(setup=setup)], capture_output=True, text=True)
    shown = getattr(result, stream)
    assert shown.count("message.dead") == 1 and "Traceback" in shown
    assert shown == result.stdout + result.stderr


@pytest.fixture
def records_of(unconfigured_structlog, caplog):
    def records_of(handler, **options):
        with QueueManager("shop", ":memory:") as qm:
            qm.create_queue("in", max_deliveries=1)
            qm.listen("in", handler, **options)
            qm.send("in", 1)
            run_until_idle(qm)
        return {record.event: record for record in caplog.records}

    return records_of


class OutOfStock(Exception):
    def __init__(self, sku, *, left):
        super().__init__(f"{sku}: {left} left")


class Wordy(Exception):
    def __init__(self):
        self.words = "its own words"

    def __str__(self):
        return self.words


@pytest.mark.parametrize(
    "error", [KeyError("sku"), FileNotFoundError(2, "gone"), OutOfStock("A1", left=0), Wordy()], ids=repr
)
def test_a_record_shows_the_exception_with_its_chain_and_places(records_of, error):
    def handler(message, context):
        try:
            return 1 / 0
        except ZeroDivisionError as cause:
            raise error from cause

    records = records_of(handler)
    assert records["message.dead"].levelno == logging.ERROR
    for record in records["delivery.failed"], records["message.dead"]:
        kind, copy, frames = record.exc_info
        assert (record.name, record.queue, record.error_type) == ("wsr_mq", "in", type(error).__name__)
        assert "queue='in'" in record.getMessage()
        assert kind is type(error) or isinstance(error, Wordy)
        assert traceback.format_exception_only(copy) == traceback.format_exception_only(error)
        assert type(copy.__cause__) is ZeroDivisionError
        assert traceback.extract_tb(frames)[-1].line == "raise error from cause"
        assert all(not frame.f_locals and not frame.f_back for frame, _ in traceback.walk_tb(frames))
    assert "message" in [*traceback.walk_tb(error.__traceback__)][-1][0].f_locals  # the real one is whole


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups")
def test_a_record_shows_a_groups_members_and_notes(records_of, caplog):
    def handler(message, context):
        member = ValueError("the member")
        member.add_note("the note")
        raise ExceptionGroup("several", [member])  # noqa: F821

    records_of(handler)
    assert "| ValueError: the member" in caplog.text and "| the note" in caplog.text


def test_a_handlers_line_takes_any_key_and_stays_one_line(records_of, caplog):
    def handler(message, context):
        with structlog.contextvars.bound_contextvars(tenant="t1"):
            context.log.warning("100% done", name="a\nforged", args=1)
        raise ValueError("b\nforged")

    record = records_of(handler)["100% done"]
    assert (record.name_, record.args_, record.tenant, record.exc_info) == ("a\nforged", 1, "t1", None)
    assert record.getMessage().startswith("100% done ")
    assert "\nforged" not in caplog.text


@pytest.mark.slow
def test_under_the_command_an_applications_handler_gets_the_lines(tmp_path):
    app = APP.format(setup="logging.basicConfig(filename='app.log')") + "sys.exit()"
    (tmp_path / "app.py").write_text(app)
    command = [sys.executable, "-m", "wsr_mq", "run", "app:qm"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=20)
    assert "message.dead" in (tmp_path / "app.log").read_text()
    assert "message.dead" not in result.stdout + result.stderr
