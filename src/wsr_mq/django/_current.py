"""This process's manager, which follows the settings to whichever database they name now."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from django.core import mail
from django.utils.asyncio import async_unsafe

from wsr_mq._manager import QueueManager
from wsr_mq._model.errors import ConfigurationError
from wsr_mq._model.forks import Stage, on_fork
from wsr_mq._model.message import Message
from wsr_mq.django._manager import DjangoManager
from wsr_mq.django._settings import Settings, read_settings
from wsr_mq.django._task_queues import add_task_queues

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from wsr_mq._ledger.send import SendOptions


class _Current:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # setup(qm) may ask for the manager again
        self._manager: DjangoManager | None = None
        self._key: object = None
        self._opening = False

    def get(self, settings: Settings) -> DjangoManager:
        key = settings, [settings.connection.settings_dict[part] for part in ("NAME", "HOST", "PORT")]
        if self._key != key and under_test():
            settings.connection.ensure_connection()  # refused in a test that would reach the real database
        with self._lock:
            if self._manager and self._key == key:
                return self._manager
            self.close()
            setup = settings.load_setup()
            try:
                self._opening = True
                opened = self._manager = DjangoManager(settings)
                self._key = key
                add_task_queues(opened)
                if setup:
                    setup(opened)
                opened.is_set_up = True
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
    """Each test runner calls Django's setup_test_environment(), which makes the outbox."""
    return hasattr(mail, "outbox")


def _for_sending() -> DjangoManager:
    settings = read_settings()
    if settings.in_memory and not under_test():
        raise _needs_a_file(settings)
    return current.get(settings)


def _needs_a_file(settings: Settings) -> ConfigurationError:
    return ConfigurationError(
        "a manager cannot share an in-memory SQLite database, so it needs a file: for tests, put "
        f'"TEST": {{"NAME": "test.sqlite3"}} in DATABASES["{settings.alias}"], '
        "and use a TransactionTestCase",
        manager=settings.name,
    )


def manager() -> QueueManager:
    """This process's manager. Ask each time: in tests, each flush replaces it.

    On PostgreSQL it opens at its first use. On SQLite it opens with Django's first connection.
    """
    settings = read_settings()
    if settings.in_memory:
        raise _needs_a_file(settings)
    return current.get(settings)


@async_unsafe("a send in a coroutine cannot join atomic(): call it through sync_to_async, or use aenqueue")
def refuse_on_event_loop() -> None:
    """As the ORM does. A coroutine has other connections than the code around it."""


def send(queue: str, body: Any, **options: Unpack[SendOptions]) -> str:
    """Sends in the current `atomic()`, or else commits at once. Returns the message's id."""
    refuse_on_event_loop()
    return _for_sending().send(queue, body, **options)


def sent(queue: str) -> list[Message]:
    """The queue's messages in the order of their sends, with those that this connection has not committed."""
    return _for_sending().sent(queue)
