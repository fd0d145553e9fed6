"""Whatever users' code raises stops here, `SystemExit` included. Only a real Ctrl-C goes on."""

from __future__ import annotations

import threading


def is_interrupt(error: BaseException) -> bool:
    """Python raises Ctrl-C on the main thread alone. Elsewhere it is one more exception."""
    # isinstance() would ask the exception for its __class__.
    return (
        issubclass(type(error), KeyboardInterrupt) and threading.current_thread() is threading.main_thread()
    )


class Guard:
    """Suppresses all but an interrupt. One guard may serve many threads at once."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None or is_interrupt(error):
            return False
        self.caught(error)
        return True

    def caught(self, error: BaseException) -> None:
        """For a subclass that reports what it suppresses."""
