"""Every manager's queues, dead messages and calls in a browser. Needs the console extra."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from wsr_mq._inspection import Inspectable
from wsr_mq._model.errors import needs

with needs("console"):
    from wsr_mq.console._app import make_app

__all__ = ["wsgi_app"]


def wsgi_app(
    *managers: Inspectable, token: str, allow_changes: bool = False
) -> Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]:
    """The console of these managers and remotes, to mount in a WSGI server.

    Each page needs `token`. With `allow_changes`, the local managers' messages and pauses can be changed.
    """
    return make_app(managers, token, allow_changes)
