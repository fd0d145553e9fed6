"""Every manager's queues, dead messages and calls in a browser. Needs the console extra."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from wsr_mq._inspection import Inspectable
from wsr_mq._model.errors import needs
from wsr_mq._model.tokens import check_console_token

with needs("console"):
    from wsr_mq.console._app import make_app

__all__ = ["wsgi_app"]


def wsgi_app(
    *managers: Inspectable, token: str, allow_changes: bool = False
) -> Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]:
    """The console of these managers and remotes, to mount in a WSGI server.

    Each page needs `token`. With `allow_changes`, the local managers' messages and pauses can be changed.
    """
    check_console_token(token)
    return make_app(managers, token, allow_changes)
