"""PostgreSQL's errors, told without the values that the server quotes in them.

Those values were bound to a statement, so they often come from a body. The driver is not imported: it may be
missing, and psycopg and psycopg2 have the same `diag`.
"""

from __future__ import annotations

from typing import Any

# SQLSTATEs, by their start, whose first line speaks only of the session, the server, or a name in the SQL.
_WITHOUT_VALUES = ("08", "25", "28", "40", "53", "55P03", "57", "42501", "42703", "42883", "42P01")


def summary(error: BaseException) -> str | None:
    """None unless the server reported this error."""
    if not any(kind.__module__ in ("psycopg", "psycopg2") for kind in type(error).__mro__):
        return None
    report: Any = getattr(error, "diag", None)
    if report is None or not report.sqlstate:
        return None
    parts = [f"SQLSTATE {report.sqlstate}"]
    for what in ("table", "column", "constraint"):
        name = getattr(report, f"{what}_name")
        if name:
            parts.append(f'{what} "{name}"')
    # With a context, a missing name may have been a parameter, as in a cast to regclass.
    name_may_be_value = report.sqlstate.startswith("42") and report.context
    if report.sqlstate.startswith(_WITHOUT_VALUES) and not name_may_be_value:
        parts.append(report.message_primary)
    return ", ".join(parts)
