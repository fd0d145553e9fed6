"""What is particular to PostgreSQL. The behaviour tests run on it too, through `new_store`."""

import contextlib

import psycopg
import pytest
from postgres.relay import Relay


@pytest.fixture
def new_store(new_schema):
    return new_schema


@pytest.fixture
def open_shop(open_manager, store):
    def open_shop(url=store, **options):
        qm = open_manager("shop", url, **options)
        qm.create_queue("in", backoff=0)
        qm.create_queue("out")
        return qm

    return open_shop


@pytest.fixture
def shop(open_shop):
    return open_shop()


@pytest.fixture
def app(store):
    """The application's own connection, and its table."""
    with contextlib.closing(psycopg.connect(store)) as connection:
        connection.execute("CREATE TABLE invoices (id INTEGER PRIMARY KEY)")
        connection.commit()
        yield connection


@pytest.fixture
def invoices(app, store):
    """Reads the committed rows."""
    with psycopg.connect(store, autocommit=True) as connection:
        yield lambda: [row[0] for row in connection.execute("SELECT id FROM invoices ORDER BY id")]


@pytest.fixture
def relay(store, monkeypatch):
    with contextlib.closing(Relay(store, monkeypatch)) as relay:
        yield relay
