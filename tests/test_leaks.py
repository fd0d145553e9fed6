"""A marker goes into bodies, passwords and tokens. Whatever fails, the library shows it nowhere."""

import contextlib
import json
import logging
import re
import socket
import socketserver
import subprocess
import sys
import threading
import traceback

import psycopg
import pytest
import structlog
import urllib3
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from wsr_mq import ConfigurationError, JMSException, QueueManager, StoreError, diagnose, run_until_idle, trace
from wsr_mq.hcsc import CallAdapter, Hcsc, Requester, SoapAdapter, Xslt
from wsr_mq.http import Remote, serve
from wsr_mq.otel import instrument

MARKER = "zq4111marker"
BODY = {"card": MARKER}


def all_of(error):
    """What a careless reporter could print of an exception, and of those that it leads to."""
    if error is None:
        return ""
    earlier = error.__cause__ if error.__suppress_context__ else error.__context__
    return repr([traceback.format_exception(error), error, vars(error), all_of(earlier)])


class Witness(logging.Handler):
    """A manager, and all that is shown of it: by the log, history, diagnosis, spans, metrics and reprs."""

    def __init__(self, qm):
        super().__init__()
        self.qm, self.seen = qm, []
        self.spans, self.metrics = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(self.spans))
        meters = MeterProvider([self.metrics], shutdown_on_exit=False)
        instrument(qm, tracer_provider=tracers, meter_provider=meters)
        qm.create_queue("in", max_deliveries=1)

    def emit(self, record):
        self.seen += [self.format(record), vars(record)]
        error = record.exc_info[1] if record.exc_info else None
        self.seen.append(all_of(error))
        while error:
            for frame, _ in traceback.walk_tb(error.__traceback__):
                self.seen += [frame.f_locals, frame.f_back and frame.f_back.f_locals]
            error = error.__cause__ or error.__context__

    def check(self, id, expected):
        """`expected` proves that the failure took place, and that its cause is still named."""
        run_until_idle(self.qm)
        assert expected in repr(self.seen)
        messages = [message for queue in self.qm.queues() for message in self.qm.browse(queue)]
        events = list(trace(id, self.qm))
        errors = [event.error for event in events] + [m.dead.error for m in messages if m.dead]
        diagnosis = diagnose(id, self.qm)
        shown = [
            *(self.seen, messages, events, diagnosis, str(diagnosis), self.metrics.get_metrics_data()),
            [error.traceback for error in errors if error],
            [self.qm.stats(queue) for queue in self.qm.queues()],
            [span.to_json() for span in self.spans.get_finished_spans()],
        ]
        assert events and MARKER not in repr(shown)

    def call(self, adapter, body, expected, **options):
        Hcsc(self.qm, reception="in").add_service("pay", adapter, **options)
        self.check(Requester(self.qm, "in").send("pay", body), expected)


@pytest.fixture
def witness(qm, unconfigured_structlog, caplog):
    caplog.set_level(logging.DEBUG)
    witness = Witness(qm)
    logging.root.addHandler(witness)
    yield witness
    logging.root.removeHandler(witness)


@contextlib.contextmanager
def answering(answer):
    """The URL, with a password and a key, of a server that gives these bytes to any request."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.request.recv(65536)
                self.request.sendall(answer.encode())
                self.request.shutdown(socket.SHUT_WR)
                while self.request.recv(65536):
                    pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"http://me:{MARKER}@127.0.0.1:{server.server_address[1]}/soap?key={MARKER}"
        server.shutdown()


@pytest.fixture
def port():
    """One of ours that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def parses(message, context):
    json.loads(message.body["card"])


def logs_its_exception(message, context):
    try:
        parses(message, context)
    except ValueError as error:
        context.log.exception("could not parse")
        context.log.error("could not parse", exc_info=error)
        context.log.error("could not parse", exc_info=sys.exc_info())


async def raises_on_the_loop(message, context):
    raise RuntimeError(f"cannot handle {message}")


def enlists_bad_sql(message, context):
    context.enlist(lambda connection: connection.execute("SELECT * FROM missing"))


@pytest.mark.parametrize(
    ("handler", "expected"),
    [
        (parses, "JSONDecodeError"),
        (logs_its_exception, "JSONDecodeError"),
        (raises_on_the_loop, "cannot handle Message("),
        (enlists_bad_sql, "missing"),
        (lambda message, context: context.reject("no"), "Rejected"),
        (lambda message, context: context.send("nowhere", message.body), "InvalidDestinationError"),
        (lambda message, context: context.send("in", [message.body, {MARKER}]), "MessageFormatError"),
        (lambda message, context: context.send(message, "in"), "of type Message"),
        (lambda message, context: context.send(message.body, "in"), "of type dict"),
        (lambda message, context: context.send(MARKER.encode(), "in"), "of type bytes"),
        (lambda message, context: context.send(MARKER * 20, "in"), "240 characters long"),
        (lambda message, context: context.send("in", {MARKER.encode(): 1}), "key of type bytes"),
        (lambda message, context: context.send("in", 1, group=message.body), "of type dict"),
        (lambda message, context: context.send("in", 1, properties=MARKER), "of type str"),
        (lambda message, context: context.send("in", 1, properties={"a": message.body}), "of type dict"),
        (lambda message, context: context.send("in", 1, delay=[message.body]), "<list>"),
    ],
)
def test_a_handler_that_fails(witness, qm, handler, expected):
    qm.listen("in", handler)
    witness.check(qm.send("in", BODY), expected)


@pytest.mark.parametrize("new_store", ["postgres"], indirect=True)
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            "n text CONSTRAINT short CHECK (length(n) < 3)",
            'SQLSTATE 23514, table "cards", constraint "short"',
        ),
        ("n text, m text NOT NULL", 'SQLSTATE 23502, table "cards", column "m"'),
        ("n text UNIQUE DEFERRABLE INITIALLY DEFERRED", "SQLSTATE 23505"),
        ("n integer", "SQLSTATE 22P02"),
        ("n regclass", "SQLSTATE 42P01"),
    ],
)
def test_a_value_that_postgresql_refuses_in_an_enlisted_function(witness, qm, columns, expected):
    def insert(connection):
        connection.execute(f"CREATE TABLE cards ({columns})")
        connection.execute("INSERT INTO cards (n) VALUES (%s), (%s)", [MARKER, MARKER])

    with pytest.raises(JMSException) as caught, qm.session() as session:
        session.enlist(insert)
    cause = caught.value.linked_exception
    assert isinstance(cause, psycopg.Error)
    assert (MARKER in str(cause)) == ("DEFERRED" not in columns)  # that one fails in the library's COMMIT
    assert f"{type(cause).__name__}: {expected}" in str(caught.value) and MARKER not in str(caught.value)
    qm.listen("in", lambda message, context: context.enlist(insert))
    witness.check(qm.send("in", BODY), expected)


@pytest.mark.parametrize("new_store", ["postgres"], indirect=True)
def test_an_error_that_repeats_postgresqls(witness, qm, store):
    def handler(message, context):
        with psycopg.connect(store) as connection:
            try:
                connection.execute("SELECT %s::integer", [message.body["card"]])
            except psycopg.Error as error:
                raise RuntimeError(*error.args) from error

    qm.listen("in", handler)
    witness.check(qm.send("in", BODY), "RuntimeError: SQLSTATE 22P02")


@pytest.mark.parametrize("configured", [False, True])
@pytest.mark.slow
def test_structlogs_console_prints_no_variables(qm, unconfigured_structlog, monkeypatch, capsys, configured):
    monkeypatch.setattr(logging.root, "handlers", [])
    if configured:
        structlog.configure(processors=[structlog.dev.ConsoleRenderer(colors=False)])
    qm.create_queue("in")
    qm.listen("in", logs_its_exception)
    qm.send("in", BODY)
    run_until_idle(qm)
    printed = capsys.readouterr().out
    assert "JSONDecodeError" in printed and MARKER not in printed


def sheet(template="<a/>", top=""):
    return (
        '<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform" '
        'xmlns:re="http://exslt.org/regular-expressions">'
        f'{top}<xsl:template match="/">{template}</xsl:template></xsl:stylesheet>'
    )


@pytest.mark.parametrize(
    ("stylesheet", "body", "expected"),
    [
        (sheet(), f"<a><![CDATA[{MARKER} and more", "cdata not finished at line 1"),
        (sheet(), f"<a><{MARKER}></a>", "tag name mismatch"),
        (sheet(), f"<a>&{MARKER};</a>", "undeclared entity"),
        (sheet(), f"<a>{MARKER}\ud800</a>", "surrogate"),
        (sheet(), f"<a>{MARKER}</a>".encode("utf-16")[:-1], "decoded as utf-16"),
        (sheet(), f'<?xml version="1.0" encoding="{MARKER}"?><a/>'.encode(), "encoding"),
        (sheet('<xsl:element name="{.}"/>'), f"<a>1 {MARKER}</a>", "not a valid QName"),
        (sheet('<xsl:copy-of select="document(.)"/>'), f"<a>{MARKER}</a>", "denied"),
        (sheet('<xsl:value-of select="re:test(., /a)"/>'), f"<a>(?P={MARKER})</a>", "regular expression"),
        (
            sheet('<xsl:message><xsl:value-of select="."/></xsl:message><xsl:value-of select="no()"/>'),
            f"<a>{MARKER}</a>",
            "unknown func",
        ),
        (
            sheet('<xsl:value-of select="."/>', '<xsl:output method="text" encoding="ASCII"/>'),
            f"<a>é{MARKER}</a>",
            "does not fit",
        ),
    ],
    ids=range(11),
)
def test_a_transform_that_fails(witness, stylesheet, body, expected):
    with pytest.raises(JMSException) as caught:
        Xslt(stylesheet)(body)
    assert MARKER not in all_of(caught.value)
    witness.call(CallAdapter(len), body, expected, transform=Xslt(stylesheet))


def ok(content, more=""):
    return f"HTTP/1.1 200 OK\r\nContent-Type: text/xml\r\n{more}\r\n{content}"


ENVELOPE = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'
INCLUDE = f'<Include xmlns="http://www.w3.org/2004/08/xop/include" href="cid:{MARKER}"/>'
ANSWERS = {
    "no status line": (f"{MARKER}\r\n", "BadStatusLine"),
    "no chunk": (ok(f"{MARKER}\r\n", "Transfer-Encoding: chunked\r\n"), "NetworkError"),
    "cut off": (ok(MARKER, "Content-Length: 999\r\n"), "IncompleteRead"),
    "not gzip": (ok(MARKER, "Content-Encoding: gzip\r\n"), "Content-Encoding"),
    "bad header": (ok("<a/>", f"{MARKER}\r\n"), "HTTP 200"),
    "bad XML": (ok(f"<a><![CDATA[{MARKER} and more"), "HTTP 200"),
    "no envelope": (ok(f"<{MARKER}/>"), "HTTP 200"),
    "no part": (ok(ENVELOPE.format(INCLUDE)), "HTTP 200"),
    "a page": (f"HTTP/1.1 502 {MARKER}\r\n\r\n<html>{MARKER}</html>", "HTTP 502"),
}


@pytest.mark.parametrize(("answer", "expected"), ANSWERS.values(), ids=ANSWERS)
def test_a_service_that_answers_badly(witness, answer, expected):
    with answering(answer) as url:
        adapter = SoapAdapter(url, headers={"X-Key": MARKER})
        witness.seen.append(adapter)
        witness.call(adapter, f"<a>{MARKER}</a>", expected)


@pytest.mark.parametrize(("answer", "expected"), ANSWERS.values(), ids=ANSWERS)
def test_a_peer_that_answers_badly(witness, qm, answer, expected):
    with answering(answer) as url:
        qm.create_transfer_queue("out", manager="peer", queue="in", backoff=600)
        qm.connect("peer", url, token=MARKER)
        witness.check(qm.send("out", BODY), expected)
        with Remote(url, token=MARKER * 2) as remote:
            diagnosis = diagnose("ID:1", qm, remote)
        assert "could not be asked" in str(diagnosis)
        assert MARKER not in f"{diagnosis} {diagnosis!r} {remote!r}"


def test_a_request_that_is_not_xml(witness, port):
    witness.call(SoapAdapter(f"http://127.0.0.1:{port}"), f"<a><![CDATA[{MARKER} and more", "not XML")


def test_a_server_that_refuses_requests(witness, qm):
    requests = [
        (MARKER + "x", "<a/>"),
        (MARKER * 2, f"<a><![CDATA[{MARKER} and more"),
        (MARKER * 2, f"<{MARKER}/>"),
    ]
    with serve(qm, port=0, queues=["in"], token=MARKER * 2) as server:
        for token, body in requests:
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "text/xml"}
            answer = urllib3.request("POST", server.url, body=body, headers=headers, retries=False)
            assert answer.status >= 400
            witness.seen += [answer.data, server]
    witness.check(qm.send("in", BODY), "http.refused")


@pytest.mark.parametrize("new_store", ["postgres"], indirect=True)
def test_a_row_that_postgresql_refuses(qm, store):
    qm.create_queue("in")
    with psycopg.connect(store, autocommit=True) as admin:
        admin.execute("ALTER TABLE wsr_mq_messages ADD CONSTRAINT nothing CHECK (false) NOT VALID")
        try:
            with pytest.raises(StoreError, match="nothing") as caught:
                qm.send("in", MARKER)
        finally:
            admin.execute("ALTER TABLE wsr_mq_messages DROP CONSTRAINT nothing")
    assert not re.search(f"{MARKER}|{MARKER.encode().hex()}|Failing row", all_of(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://127.0.0.1:{marker}",
        "postgresql://127.0.0.1:{marker}/db",
        "postgresql://127.0.0.1:{port}/{marker}%40@127.0.0.1/db",
        "postgresql://127.0.0.1:{port}/{marker}?application_name=x@127.0.0.1/db",
        "postgresql://u%3A{marker}@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}?password=x@127.0.0.1:{port}/{marker}",
        "postgresql://127.0.0.1:{port}/db&password={marker}",
        "postgresql://127.0.0.1:{port}/db;Password={marker}",
        "u:{marker}@127.0.0.1:{port}/db",
        "jdbc:postgresql://127.0.0.1:{port}/db?password={marker}",
    ],
)
def test_a_stores_url_that_could_hide_a_password_is_refused(port, url):
    with pytest.raises(ConfigurationError) as caught:
        QueueManager("shop", url.format(marker=MARKER, port=port))
    assert MARKER not in all_of(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u%40corp:a%40%2F{marker}@127.0.0.1:{port}/d%40b",
        "postgresql://u:a?b={marker}@127.0.0.1:{port},127.0.0.1:{port}/db",
        "postgresql://?host=127.0.0.1&port={port}&password=password%3D{marker}",
    ],
)
def test_a_stores_url_with_a_password_in_its_place_is_tried(port, url):
    with pytest.raises(StoreError) as caught:
        QueueManager("shop", url.format(marker=MARKER, port=port))
    assert MARKER not in all_of(caught.value)


ODD_URLS = [
    "http://127.0.0.1:{port}/{marker}@127.0.0.1/",
    "http://127.0.0.1:{port}?{marker}@127.0.0.1/",
    "http://127.0.0.1:{port}#{marker}@127.0.0.1/",
    "http://127.0.0.1:{port}\\{marker}@127.0.0.1/",
    "http://127.0.0.1:{marker}/x@127.0.0.1/",
    "http://u%3A{marker}%40127.0.0.1:{port}/",
    "http://127.0.0.1:{port}/soap;password={marker}",
    "u:{marker}@127.0.0.1:{port}",
]


@pytest.mark.parametrize("url", ODD_URLS)
def test_a_servers_url_that_could_hide_a_password_is_refused(port, url):
    url = url.format(marker=MARKER, port=port)
    with QueueManager("shop", ":memory:") as qm:
        for use in SoapAdapter, lambda url: qm.connect("peer", url), lambda url: Remote(url, token="t" * 16):
            with pytest.raises(ConfigurationError) as caught:
                use(url)
            assert MARKER not in all_of(caught.value)


def test_a_url_in_the_wrong_place(port):
    url = f"postgresql://u:{MARKER * 40}@127.0.0.1:{port}/db"
    with QueueManager("shop", ":memory:") as qm:
        for use in lambda: QueueManager(url, ":memory:"), lambda: qm.connect(url, "peer"), lambda: Xslt(url):
            with pytest.raises(JMSException) as caught:
                use()
            assert MARKER not in all_of(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("url", [*ODD_URLS, "postgresql://127.0.0.1:{marker}/db"])
def test_the_command_refuses_an_odd_url(port, url, monkeypatch):
    monkeypatch.setenv("WSR_MQ_TOKEN", MARKER * 2)
    command = [sys.executable, "-m", "wsr_mq", "queues", url.format(marker=MARKER, port=port)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and result.stderr.startswith("wsr-mq: ")
    assert MARKER not in result.stdout + result.stderr
