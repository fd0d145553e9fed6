"""Copies a stopped manager from one store to another, and compacts a file."""

from wsr_mq._copying.copy import Copied, copy_manager, only_manager
from wsr_mq._store import compact

__all__ = ["Copied", "compact", "copy_manager", "only_manager"]
