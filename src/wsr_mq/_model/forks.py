"""The one place where the library hooks into `os.fork`.

Python runs fork hooks in the order of their registration, which is the order in which modules happen to be
imported. Ours depend on each other: a manager closes its connections before a fork, and that needs the lock
on the pinned files to be still free. So each hook names a stage, and the stages give the order.
"""

from __future__ import annotations

import contextlib
import enum
import logging  # noqa: F401  Its hook must be older than ours, so that a commit which we wait for can log.
import os
from collections.abc import Callable

import attrs

Hook = Callable[[], object]


class Stage(enum.IntEnum):
    """Before a fork the hooks run in this order, and after it in the opposite one."""

    FEATURES = enum.auto()  # what is built on a manager, such as a server
    SIGNALS = enum.auto()
    MANAGERS = enum.auto()
    PROCESS = enum.auto()  # state that all the managers of a process share
    FILES = enum.auto()


@attrs.frozen
class _Hooks:
    stage: Stage
    before: Hook | None
    in_parent: Hook | None
    in_child: Hook | None


_registered: list[_Hooks] = []


def on_fork(
    stage: Stage, *, before: Hook | None = None, in_parent: Hook | None = None, in_child: Hook | None = None
) -> None:
    """Registers hooks for the life of the process. On a system that cannot fork they never run."""
    _registered.append(_Hooks(stage, before, in_parent, in_child))


def _by_stage() -> list[_Hooks]:
    return sorted(_registered, key=lambda hooks: hooks.stage)


def _run_in_reverse(hooks: list[Hook | None]) -> None:
    """A hook that raises does not keep the others from running."""
    with contextlib.ExitStack() as stack:
        for hook in hooks:
            if hook is not None:
                stack.callback(hook)


def _before() -> None:
    _run_in_reverse([hooks.before for hooks in reversed(_by_stage())])


def _in_parent() -> None:
    _run_in_reverse([hooks.in_parent for hooks in _by_stage()])


def _in_child() -> None:
    _run_in_reverse([hooks.in_child for hooks in _by_stage()])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
