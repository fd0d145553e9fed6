"""A person at the console, who reads pages and submits their forms as a browser would."""

import contextlib
import re
import sqlite3
from html.parser import HTMLParser

import psycopg
from werkzeug.test import Client

from wsr_mq import ApplicationError, run_until_idle
from wsr_mq.console import wsgi_app

TOKEN = "t" * 32


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.html = response.status_code, response.text
        self.text, self.links, self.fields, self.action, self._open = "", [], {}, None, None
        self.feed(self.html[self.html.index("<main") :])
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, pairs):
        given, self._open = dict(pairs), tag
        if tag == "a":
            self.links.append(["", given.get("href")])
        elif tag == "form":
            self.action = given.get("action")
        elif tag == "input" and given.get("type") != "checkbox":
            self.fields[given["name"]] = given.get("value", "")

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.text += data
        if self._open == "a":
            self.links[-1][0] += data
        elif self._open == "textarea":
            self.fields["body"] = data.removeprefix("\n")

    def link(self, label):
        return next(href for text, href in self.links if text.startswith(label))


class Desk:
    def __init__(self, *managers, **options):
        self.client = Client(wsgi_app(*managers, token=TOKEN, **options))
        self.headers = {"Authorization": f"Bearer {TOKEN}"}

    def get(self, path, **query):
        return Page(self.client.get(path, query_string=query or None, headers=self.headers))

    def follow(self, page, *labels):
        for label in labels:
            page = self.get(page.link(label))
        return page

    def post(self, path, follow=True, **form):
        response = self.client.post(path, data=form, headers=self.headers, follow_redirects=follow)
        return Page(response) if follow else response

    def submit(self, page, **edits):
        fields = {**page.fields, **edits}
        return self.post(page.action, **{k: re.sub("\r\n?|\n", "\r\n", v) for k, v in fields.items()})


def kill(qm, *bodies, queue="jobs", text="no", **options):
    """Sends messages that a handler then rejects, and returns their ids."""

    def refuse(message, context):
        raise ApplicationError(text)

    if queue not in qm.queues():
        qm.create_queue(queue)
        qm.listen(queue, refuse)
    ids = [qm.send(queue, body, **options) for body in bodies]
    run_until_idle(qm)
    return ids


def expire(qm, clock, count):
    """A quick way to many dead messages. Returns their ids."""
    qm.create_queue("jobs")
    with qm.session() as session:
        ids = [session.send("jobs", number, ttl=1) for number in range(count)]
    clock.advance(2)
    run_until_idle(qm)
    return ids


@contextlib.contextmanager
def failing_at(store, id):
    """The database fails each write that would delete this message."""
    trigger = f"CREATE TRIGGER fail BEFORE DELETE ON wsr_mq_messages FOR EACH ROW WHEN (old.id = '{id}')"
    if store.startswith("postgresql://"):
        database = psycopg.connect(store, autocommit=True)
        database.execute(
            "CREATE FUNCTION fail() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql"
        )
        database.execute(f"{trigger} EXECUTE FUNCTION fail()")
        undo = "DROP FUNCTION fail CASCADE"
    else:
        database = sqlite3.connect(store, isolation_level=None)
        database.execute(f"{trigger} BEGIN SELECT RAISE(ABORT, 'the disk is full'); END")
        undo = "DROP TRIGGER fail"
    try:
        yield
    finally:
        database.execute(undo)
        database.close()
