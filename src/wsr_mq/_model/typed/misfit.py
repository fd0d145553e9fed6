"""How the converters say where a body does not fit its type."""

from __future__ import annotations

ANY_KEY = "[...]"  # in a path, for a dict's key, which is data


class Misfit(Exception):
    """Neither its complaint nor its path has a value from the body."""

    def __init__(self, complaint: str, path: str = "") -> None:
        super().__init__(complaint)
        self.complaint = complaint
        self.path = path  # such as ".lines[2].sku"

    def __str__(self) -> str:
        return f"body{self.path} {self.complaint}"
