"""What one manager's statements look like on PostgreSQL."""

from __future__ import annotations

import functools
import hashlib
import itertools
import re

import attrs

NOW = "(EXTRACT(EPOCH FROM clock_timestamp()) * 1000000)::bigint"  # by the database's clock
IDENTITY = "current_database() || ' ' || stamp"  # from wsr_mq_meta
SEQUENCE = "$name$ wsr_mq_events_number_seq$name$"  # of events, seqs and stamps
HOLDERS = (  # of the advisory lock with a number
    "FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 "
    "AND (classid::bigint << 32 | objid::bigint) = ?"
)
# A role that the login takes on by `ALTER ROLE ... SET role` may neither see nor end the login's sessions.
AS_LOGIN = "SELECT set_config('role', 'none', true)"
AS_USUAL = "SELECT set_config('role', NULL, true)"


@attrs.frozen(eq=False)
class SchemaInfo:
    """The defaults serve until the tables have been found."""

    manager: int = 0
    name: str = ""  # quoted. Tables are named in full, as an application may change the search path.
    identity: str = ""  # tells this store from any other
    sync_level: str = "on"
    definitions: dict[str, str] = attrs.Factory(dict)  # of queues, as last seen

    def lock_number(self, key: str) -> int:
        digest = hashlib.blake2b(f"wsr_mq {self.identity} {self.manager} {key}".encode(), digest_size=8)
        return int.from_bytes(digest.digest(), "big") >> 1


@functools.lru_cache(1024)
def translate(sql: str, schema: str) -> str:
    numbers = itertools.count(1)
    sql = re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    return sql.replace(" wsr_mq_", f" {schema}.wsr_mq_") if schema else sql
