"""The application's own connection, taken out of whatever its ORM wraps it in.

Each library is known by its attributes, so that none is imported unless the application uses it.
"""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from wsr_mq._model.errors import ConfigurationError


class ExternalConnection(NamedTuple):
    connection: Any  # with the DB-API's cursor(); for an async driver, SQLAlchemy's adapter
    driver: Any  # the driver's own object

    @property
    def package(self) -> str:
        """The driver's, also for a subclass of its connection."""
        bases = (base for base in type(self.driver).__mro__ if base.__name__.lower().endswith("connection"))
        packages = (base.__module__.partition(".")[0] for base in bases)
        return next((name for name in packages if name in _DRIVERS), "")


_DRIVERS = ("sqlite3", "aiosqlite", "psycopg", "psycopg2", "asyncpg")


def wrong_connection(problem: str) -> ConfigurationError:
    return ConfigurationError(f"the connection {problem}", error_code="wrong_connection")


def no_transaction() -> ConfigurationError:
    return wrong_connection("is in autocommit mode: begin a transaction on it first, in Django with atomic()")


def unwrap(connection: Any) -> ExternalConnection:
    if isinstance(connection, ExternalConnection):
        return connection
    if hasattr(connection, "run_sync") or inspect.iscoroutinefunction(getattr(connection, "close", None)):
        raise wrong_connection(
            "is async: give SQLAlchemy's to AsyncQueueManager.send, or write "
            "`await db.run_sync(context.acknowledge)`"
        )
    if hasattr(connection, "ensure_connection"):  # Django's
        if connection.needs_rollback or connection.closed_in_transaction:
            raise wrong_connection(
                "is in an atomic() block that an earlier error has broken: leave that first"
            )
        connection.ensure_connection()
        return ExternalConnection(connection.connection, connection.connection)
    if hasattr(connection, "get_bind"):  # SQLAlchemy's Session
        try:
            connection.get_bind()
        except Exception as error:
            raise wrong_connection(
                "is a Session with no single engine: pass its connection(bind_arguments={'mapper': Model})"
            ) from error
        connection = connection.connection()
    if hasattr(connection, "exec_driver_sql"):  # its Connection
        if connection.closed or connection.invalidated:
            raise wrong_connection("is closed: pass one that is open")
        if not connection.in_transaction():
            connection.begin()  # as its own first statement would; otherwise its commit() does nothing
        if connection.dialect.name == "sqlite" and connection.in_nested_transaction():
            from sqlalchemy import event

            event.listen(connection, "release_savepoint", _keep_transaction_open)  # once, however often asked
        return ExternalConnection(
            connection.connection.dbapi_connection, connection.connection.driver_connection
        )
    return ExternalConnection(connection, connection)


def _keep_transaction_open(connection: Any, savepoint: str, context: object) -> None:
    """Runs just before SQLAlchemy releases a savepoint on SQLite.

    `sqlite3` sends no BEGIN before a SAVEPOINT. So a leading one is the transaction, and releasing it would
    commit our work, whatever the application then decides. SQLite does not tell whether a savepoint is such
    a one. But RELEASE takes the latest of that name, so a second one is put in its way. The first then lasts
    until the application's commit or rollback, which does no harm to one that was not leading.
    """
    driver = connection.connection.dbapi_connection
    if driver.isolation_level is not None:  # otherwise the application sends its own BEGIN, or wants none
        cursor = driver.cursor()
        cursor.execute(f"SAVEPOINT {connection.dialect.identifier_preparer.quote(savepoint)}")
        cursor.close()
