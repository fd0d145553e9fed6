"""What a manager tells its telemetry, if it has any. No method raises an error of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from wsr_mq._ledger.change import Facts
from wsr_mq._ledger.draft import Draft
from wsr_mq._model.message import ErrorInfo, Message


class Observer(Protocol):
    def send(self, draft: Draft, store: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
        """Runs `store(*args, **kwargs)`, which commits the draft and returns a message id."""

    def stage(self, draft: Draft, add: Callable[[], str]) -> str:
        """Runs `add`, which leaves the draft for a later commit and returns a message id."""

    def sent(self, drafts: Sequence[Draft]) -> None:
        """These staged drafts have committed."""

    def received(self, messages: Sequence[Message], began: int) -> None:
        """A receive that `began`, by `time.time_ns`, is about to return these to the application."""

    def process(
        self, message: Message, facts: Facts, deliver: Callable[[], BaseException | None]
    ) -> BaseException | None:
        """Runs `deliver`, which calls a handler, settles, and returns what went wrong. `facts` may grow."""

    def note(self, event: str, keys: Facts, error: ErrorInfo | None) -> None:
        """A log line of a write that has committed, on the thread that asked for the write."""
