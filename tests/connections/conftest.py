import contextlib

import pytest
from applications import FORMS, connect, on_postgres

FIRST_TIER = {("raw", "sqlite3"), ("Session", "sqlite3")}
KINDS = [
    pytest.param(
        (form, driver), id=f"{form}-{driver}", marks=() if (form, driver) in FIRST_TIER else pytest.mark.slow
    )
    for driver in ("sqlite3", "psycopg", "psycopg2")
    for form in FORMS
]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def new_store(request, kind):
    return request.getfixturevalue("new_file" if "sqlite" in kind[1] else "new_schema")


@pytest.fixture
def qm(qm):
    qm.create_queue("in")
    qm.create_queue("out")
    return qm


@pytest.fixture
def sales(qm, store):
    """Makes the application's table, and reads what has been committed to it."""
    options = {"autocommit": True} if on_postgres(store) else {"isolation_level": None}
    with contextlib.closing(connect("psycopg" if on_postgres(store) else "sqlite3", store, **options)) as db:
        db.execute("CREATE TABLE sales (sku TEXT)")
        yield lambda: [sku for (sku,) in db.execute("SELECT sku FROM sales ORDER BY sku")]


@pytest.fixture
def open_app(kind, store, sales):
    form, driver = kind
    with contextlib.ExitStack() as stack:
        yield lambda store=store, **options: stack.enter_context(
            contextlib.closing(FORMS[form](driver, store, **options))
        )


@pytest.fixture
def app(open_app):
    return open_app()
