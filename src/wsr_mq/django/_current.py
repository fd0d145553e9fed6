"""This process's manager, which follows the settings to whichever database they name now."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Any

from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.forks import Stage, on_fork
from wsr_mq.django._manager import DjangoManager
from wsr_mq.django._settings import Settings, read_settings, store_of
from wsr_mq.django._task_queues import add_task_queues

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from wsr_mq._ledger.send import SendOptions


class _Current:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # setup(qm) may ask for the manager again
        self._manager: QueueManager | None = None
        self._key: object = None
        self._opening = False

    def get(self, settings: Settings) -> QueueManager:
        key = settings, [settings.connection.settings_dict[part] for part in ("NAME", "HOST", "PORT")]
        if self._key != key and under_test():
            settings.connection.ensure_connection()  # refused in a test that would reach the real database
        with self._lock:
            if self._manager and self._key == key:
                return self._manager
            self.close()
            setup = settings.load_setup()
            store = ":memory:" if settings.in_memory else store_of(settings.connection)
            try:
                self._opening = True
                opened = self._manager = DjangoManager(settings.name, store, settings.alias)
                self._key = key
                add_task_queues(opened)
                setup(opened)
            except BaseException:
                self.close()
                raise
            finally:
                self._opening = False
            return opened

    def if_open(self) -> QueueManager | None:
        return self._manager

    def close(self) -> None:
        with self._lock:
            opened, self._manager, self._key = self._manager, None, None
        if opened:
            opened.close()

    def after_fork(self) -> None:
        """A manager goes on in the child by itself, unless a thread of the parent was still setting it up."""
        self._lock = threading.RLock()
        if self._opening:
            self._key, self._opening = None, False


current = _Current()
on_fork(Stage.FEATURES, in_child=current.after_fork)


def under_test() -> bool:
    """Whether Django's setup_test_environment() is in force, as it is under every test runner."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def manager() -> QueueManager:
    """This process's manager. Ask each time: in tests, each flush replaces it."""
    settings = read_settings()
    if settings.in_memory:
        raise ConfigurationError(
            "a manager cannot share an in-memory SQLite database, so it needs a file: for tests, put "
            f'"TEST": {{"NAME": "test.sqlite3"}} in DATABASES["{settings.alias}"], '
            "and use a TransactionTestCase",
            manager=settings.name,
        )
    return current.get(settings)


def send(queue: str, body: Any, **options: Unpack[SendOptions]) -> str:
    """Sends in the current `atomic()`, or else commits at once. Returns the message's id."""
    settings = read_settings()
    if settings.in_memory and under_test():
        # Such a test can never look at the message, as manager() refuses. So it is only checked.
        session = QueueManager.session(current.get(settings))
        try:
            return session.send(queue, body, **options)
        finally:
            session.close()
    connection = None if settings.connection.get_autocommit() else settings.connection
    return manager().send(queue, body, connection=connection, **options)
