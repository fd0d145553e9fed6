"""Holds the rule of trouble to its promise: whenever work is stuck, the rule says so, and names the queue.

The audit reads the disk for work that waits for neither a time nor an input. With no patience at all, the
rule must find fault with each queue that has any.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from wsr_mq._ledger import reports
from wsr_mq._ledger.vitals import vitals_of
from wsr_mq._model.trouble import judge
from wsr_mq._store.rows import ASLEEP, BLOCKED, DELAYED, HELD, PARKED, READY
from wsr_mq.testing._node import Node

_STUCK = f"""
    SELECT queue FROM wsr_mq_messages WHERE state IN ({READY}, {HELD}, {PARKED})
        OR (state = {DELAYED} AND due <= ?)
        OR (state = {ASLEEP} AND wake BETWEEN 1 AND ? AND id IN (SELECT message_id FROM wsr_mq_instances))
    UNION SELECT queue FROM wsr_mq_messages AS follower WHERE state = {BLOCKED} AND NOT EXISTS (
        SELECT 1 FROM wsr_mq_messages
        WHERE queue = follower.queue AND lane = follower.lane AND lane <> '' AND state <> {BLOCKED})
    UNION SELECT queue FROM wsr_mq_instances
        WHERE (queue, message_id) NOT IN (SELECT queue, id FROM wsr_mq_messages)
"""


def unreported_trouble(node: Node) -> Iterator[str]:
    ledger, now = node.manager._ledger, node.clock._time()
    stuck = {queue for (queue,) in node.query(_STUCK, (now, now))}
    names = [probe.queue.name for probe in node.disk.read(lambda tx: tx.probe())]
    all_stats = [ledger.read(partial(reports.stats, queue=name)) for name in names if name in stuck]
    for vitals in vitals_of(ledger, all_stats):
        is_reported = judge(vitals, max_wait=-math.inf, max_dead=0).problems
        if not is_reported and not vitals.holds_replies:
            yield f"work is stuck on {node.name}/{vitals.stats.queue}, and `health` would not say so"
