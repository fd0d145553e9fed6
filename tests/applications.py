"""An application's own database connection, of each kind that the library takes, behind one interface."""

import contextlib
import functools
import importlib
import sqlite3
import sys
import warnings
from unittest import mock


def on_postgres(store):
    return store.startswith("postgres")


def connect(driver, store, **options):
    if driver == "sqlite3":
        return sqlite3.connect(store, check_same_thread=False, **options)
    return importlib.import_module(driver).connect(store, **options)


class Raw:
    """A driver's own connection. Each class here has `connection`, which is what the library is given."""

    def __init__(self, driver, store, autocommit=False):
        self.driver = driver
        self.connection = self.raw = connect(driver, store)
        if autocommit and driver == "sqlite3":
            self.raw.isolation_level = None
        elif autocommit:
            self.raw.autocommit = True

    def execute(self, sql):
        self.raw.cursor().execute(sql)

    def write(self, text):
        self.execute(f"INSERT INTO sales VALUES ('{text}')")

    @contextlib.contextmanager
    def transaction(self):
        try:
            yield
        except BaseException:
            self.connection.rollback()
            raise
        self.connection.commit()

    @contextlib.contextmanager
    def savepoint(self):
        self.execute("SAVEPOINT mine")
        try:
            yield
        except BaseException:
            self.execute("ROLLBACK TO mine")
            raise
        self.execute("RELEASE mine")

    def close(self):
        self.raw.close()


class Alchemy(Raw):
    def __init__(self, form, driver, store, autocommit=False):
        import sqlalchemy.orm

        self.driver, self._form = driver, form
        self._engine = sqlalchemy.create_engine(
            "sqlite://" if driver == "sqlite3" else f"postgresql+{driver}://",
            creator=lambda: connect(driver, store),
            poolclass=sqlalchemy.StaticPool,
            **({"isolation_level": "AUTOCOMMIT"} if autocommit else {}),
        )
        with self._engine.connect() as first:
            self.raw = first.connection.dbapi_connection
        sessions = sqlalchemy.orm.sessionmaker(self._engine)
        scoped = functools.partial(sqlalchemy.orm.scoped_session, sessions)
        self.connection = {"Connection": self._engine.connect, "Session": sessions, "scoped": scoped}[form]()

    def execute(self, sql):
        import sqlalchemy

        self.connection.execute(sqlalchemy.text(sql))

    def transaction(self):
        return self.connection.begin()

    def savepoint(self):
        return self.connection.begin_nested()

    def close(self):
        self.connection.close()
        self._engine.dispose()


@functools.cache
def _django_backend(driver):
    """Django takes psycopg wherever it is installed, so psycopg2 needs its own copy of the backend."""
    importlib.import_module("psycopg2.extras" if driver == "psycopg2" else driver)
    package = "django.db.backends." + ("sqlite3" if driver == "sqlite3" else "postgresql")
    backend = importlib.import_module(f"{package}.base")
    if driver == "psycopg2":
        with mock.patch.dict(sys.modules, psycopg=None), mock.patch(package):
            for name in [name for name in sys.modules if name.startswith(package)]:
                del sys.modules[name]
            backend = importlib.import_module(f"{package}.base")
    assert backend.Database.__name__.split(".")[0] == driver
    return backend


class Django(Raw):
    """`django.db.connection`, which is in autocommit outside `atomic()`."""

    def __init__(self, driver, store, autocommit=True):
        from django import db
        from django.conf import settings
        from django.db import transaction
        from django.utils.functional import empty

        self.driver, self.connection = driver, db.connection
        self.transaction = self.savepoint = transaction.atomic
        warnings.filterwarnings("ignore", "Accessing the database during app init")  # there are no apps
        self._undo = contextlib.ExitStack()
        if not settings.configured:
            settings.configure()
            self._undo.callback(setattr, settings, "_wrapped", empty)
        database = {"NAME": store}
        if on_postgres(store):
            options = importlib.import_module("psycopg.conninfo").conninfo_to_dict(store)
            database = {"NAME": options.pop("dbname", "postgres"), "OPTIONS": options}
        complete = db.ConnectionHandler({"default": database}).settings["default"]
        self._wrapper = db.connections["default"] = _django_backend(driver).DatabaseWrapper(complete)
        self._undo.callback(db.connections.__delitem__, "default")
        self._undo.callback(self._wrapper.close)

    @property
    def raw(self):
        self._wrapper.ensure_connection()
        return self._wrapper.connection

    def execute(self, sql):
        with self.connection.cursor() as cursor:
            cursor.execute(sql)

    def close(self):
        self._undo.close()


FORMS = {
    "raw": Raw,
    "django": Django,
    **{form: functools.partial(Alchemy, form) for form in ("Connection", "Session", "scoped")},
}


class Undo(Exception):
    """Rolls back the block that it leaves."""


@contextlib.contextmanager
def undone(block):
    with contextlib.suppress(Undo), block:
        yield
        raise Undo
