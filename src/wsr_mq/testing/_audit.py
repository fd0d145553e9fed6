"""Holds a simulation to the promise, from what the application was told and what the disks witnessed."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

from wsr_mq._ledger.passage import publication_id
from wsr_mq._model import events as kinds
from wsr_mq._model.calls import FAULT_TYPE, STEP_ID
from wsr_mq._model.clock import SECOND, from_datetime
from wsr_mq._model.events import Event
from wsr_mq._model.queue import Queue
from wsr_mq._store.rows import ASLEEP
from wsr_mq.testing._clock import _START
from wsr_mq.testing._flow_audit import FlowAudit
from wsr_mq.testing._node import Node
from wsr_mq.testing._trouble_audit import unreported_trouble

Place = tuple[str, str]  # (manager, queue)
_OF_INSTANCES = (kinds.STEP, kinds.WAITING, kinds.FILED)  # each leaves the order, and restarts the count
_ENDS_OF_DELIVERIES = (kinds.CONSUMED, kinds.DEFERRED, kinds.DELIVERY_FAILED)
_UNTIL = re.compile(r", until ([-0-9]+ [:0-9]+) UTC$")


class Audit:
    def __init__(self, nodes: Mapping[str, Node], events: Sequence[Event]) -> None:
        self._nodes = nodes
        self._events = events = [kinds.without_annotations(event) for event in events]
        self._queues: dict[Place, Queue] = {
            (name, probe.queue.name): probe.queue
            for name, node in nodes.items()
            for probe in node.disk.read(lambda tx: tx.probe())
        }
        self._arrivals = self._rows("SELECT id, queue, header FROM wsr_mq_sim_arrivals ORDER BY rowid")
        self._commits = self._rows("SELECT id, queue, rejected, sent FROM wsr_mq_sim_commits ORDER BY rowid")
        self._present = self._rows("SELECT id, queue FROM wsr_mq_messages")
        self._published = [event for event in events if event.kind == kinds.PUBLISHED]
        self._repeats = [event for event in events if event.kind == kinds.REPEATED]
        self._consumed = Counter((name, id) for name, id, _, rejected, _ in self._commits if not rejected)
        # A receive by hand, or by a process's step, enlists no witness, so here history has to be believed.
        self._consumed |= Counter(
            (event.manager, event.message_id)
            for event in events
            if event.kind == kinds.CONSUMED
            and (event.message_id in nodes[event.manager].received or event.facts.get("input"))
        )

    def _rows(self, sql: str) -> list[tuple[str, ...]]:
        return [(name, *row) for name, node in self._nodes.items() for row in node.query(sql)]

    def problems(self) -> list[str]:
        return [
            *self._lost(),
            *self._partial(),
            *self._doubled(),
            *self._uncounted(),
            *self._overcounted(),
            *self._committed_in_vain(),
            *self._back_early(),
            *self._timers(),
            *self._out_of_order(),
            *self._flow_problems(),
            *(problem for node in self._nodes.values() for problem in unreported_trouble(node)),
        ]

    def _flow_problems(self) -> Iterator[str]:
        for name, node in self._nodes.items():
            audit = partial(FlowAudit, manager=name, events=self._events, received=node.received)
            yield from node.disk.read(audit).problems()

    def _lost(self) -> Iterator[str]:
        accepted = [id for node in self._nodes.values() for id in node.accepted]
        accepted += [id for *_, sent in self._commits for id in sent.split()]
        accepted += [id for _, id, *_ in self._arrivals]
        accounted = {id for _, id, _ in self._present}
        accounted |= {id for _, id in self._consumed}
        deletions = kinds.DISCARDED, kinds.PURGED, kinds.REPLACED
        accounted |= {e.message_id for e in self._events if e.kind in deletions}
        accounted |= {e.message_id for e in self._published}  # each copy is accounted for on its own
        passed = {(e.manager, e.queue, publication_id(e.message_id)) for e in self._published}
        for e in self._repeats:  # a copy may be dropped only by a topic that has had its publication
            if (e.manager, e.queue, publication_id(e.message_id)) in passed:
                accounted.add(e.message_id)
        for id in dict.fromkeys(accepted):
            if id not in accounted:
                yield f"{id} was accepted and is lost: it is on no queue, and nothing committed or deleted it"

    def _partial(self) -> Iterator[str]:
        """History says how many copies a publication was to have, and the disk which of them arrived."""
        arrived = {(manager, id) for manager, id, *_ in self._arrivals}
        sent = [
            e
            for e in self._events
            if e.kind == kinds.SENT and "topic" in e.facts and (e.manager, e.message_id) in arrived
        ]
        copies = Counter((e.manager, e.facts["parent"]) for e in sent)
        for e in self._published:
            if (count := copies[e.manager, e.message_id]) != e.facts["copies"]:
                yield f"{e.message_id} was published to {e.facts['copies']} queues, and reached {count}"
        publications = Counter((e.manager, e.queue, publication_id(e.message_id)) for e in self._published)
        for (manager, topic, id), count in publications.items():
            if count > 1:
                yield f"{id} was published {count} times on {topic!r} of {manager!r}"
        for (manager, queue, id), count in Counter(
            (e.manager, e.queue, e.facts["parent"]) for e in sent
        ).items():
            if count > 1:
                yield f"{id} was copied {count} times to {queue!r} of {manager!r}"

    def _doubled(self) -> Iterator[str]:
        for (manager, id), count in self._consumed.items():
            if count > 1:
                yield f"{id} was committed {count} times on {manager!r}"
        for manager, id, queue in self._present:
            if (
                (manager, id) in self._consumed
                and not self._is_transfer(manager, queue)
                and not self._sent_away(manager, id)
            ):
                yield f"{id} was committed on {manager!r}, and is still on {queue!r}"
        arrivals = Counter((manager, queue, id) for manager, id, queue, _ in self._arrivals)
        arrivals.subtract(self._redrives())
        for (manager, queue, id), count in arrivals.items():
            if count > 1:
                yield f"{id} arrived {count} times on {queue!r} of {manager!r}"

    def _is_transfer(self, manager: str, queue: str) -> bool:
        found = self._queues.get((manager, queue))
        return found is not None and found.kind == "transfer"

    def _sent_away(self, manager: str, id: str) -> bool:
        """A manager that transfers to itself may hold a dead copy that is in doubt."""
        return any(row[:2] == (manager, id) and self._is_transfer(manager, row[2]) for row in self._arrivals)

    def _redrives(self) -> Counter[tuple[str, str, str]]:
        return Counter((e.manager, e.queue, e.message_id) for e in self._events if e.kind == kinds.REDRIVEN)

    def _uncounted(self) -> Iterator[str]:
        fresh_starts = self._redrives()
        fresh_starts.update(
            (e.manager, e.facts["dead_queue"], e.message_id) for e in self._events if e.kind == kinds.DEAD
        )
        fresh_starts.update(
            (e.manager, e.queue, e.message_id)
            for e in self._events
            if e.kind in (kinds.DEFERRED, *_OF_INSTANCES)
        )
        last: dict[tuple[str, str, str], int] = {}
        for name, node in self._nodes.items():
            for message in node.deliveries:
                key = name, message.queue, message.id
                if message.delivery_count <= last.get(key, 0):
                    fresh_starts[key] -= 1
                    if fresh_starts[key] < 0:
                        yield f"{message.id} was delivered again on {name!r} without being counted"
                last[key] = message.delivery_count

    def _overcounted(self) -> Iterator[str]:
        """Only a failure uses up a delivery. A deferral or a wait does not."""
        failures = Counter((e.manager, e.message_id) for e in self._events if e.kind == kinds.DELIVERY_FAILED)
        failures.update((e.manager, e.message_id) for e in self._events if e.kind == kinds.TRANSFER_FAILED)
        for name, node in self._nodes.items():
            for message in node.deliveries:
                if message.delivery_count > (failed := failures[name, message.id]) + 1:
                    yield (
                        f"{message.id} had the delivery count {message.delivery_count} on {name!r} "
                        f"after {failed} failures"
                    )

    def _committed_in_vain(self) -> Iterator[str]:
        """A commit needs a call of the handler that neither deferred nor timed out."""
        calls = Counter((name, m.id) for name, node in self._nodes.items() for m in node.deliveries)
        calls.subtract(
            (e.manager, e.message_id)
            for e in self._events
            if e.kind == kinds.DEFERRED
            or (
                e.kind == kinds.DELIVERY_FAILED
                and e.error
                and e.error.type == "HandlerTimeout"
                and "committed" not in e.facts
            )
        )
        for manager, id, *_ in self._commits:
            if calls[manager, id] < 1:
                yield f"{id} was committed on {manager!r} by a handler that had deferred or timed out"
        for manager, id in self._rows("SELECT id FROM wsr_mq_sim_commits WHERE late"):
            yield f"{id} was committed on {manager!r} by a handler that ran past its time limit"

    def _before(self, event: Event, instant: int) -> bool:
        """Whether it was too early, even if the clock had reached `instant` and was then set back."""
        clock = self._nodes[event.manager].manager._ledger.clock
        set_back = _START + clock._monotonic() - clock._time()
        return from_datetime(event.at) + set_back < instant

    def _back_early(self) -> Iterator[str]:
        due: dict[tuple[str, str, str], int] = {}
        for event in self._events:
            key = event.manager, event.queue, event.message_id
            if event.kind == kinds.REDRIVEN:
                due.pop(key, None)
            elif event.kind in _ENDS_OF_DELIVERIES and key in due and self._before(event, due.pop(key)):
                yield f"{event.message_id} was deferred on {event.manager!r}, and came back early"
            if event.kind == kinds.DEFERRED:
                due[key] = from_datetime(event.at) + round(event.facts["delay"] * SECOND)

    def _timers(self) -> Iterator[str]:
        """A step ends once, a timer ends it no sooner than was announced, and a sleeper has its timer."""
        deadlines: dict[tuple[str, str], int] = {}
        ended: dict[tuple[str, str], set[int]] = defaultdict(set)
        for event in self._events:
            key = manager, id = event.manager, event.message_id
            if event.kind == kinds.WAITING:
                deadlines.pop(key, 0)
                if until := _UNTIL.search(event.facts["waiting_for"]):
                    deadlines[key] = from_datetime(datetime.fromisoformat(f"{until[1]}+00:00"))
            elif event.kind == kinds.STEP:
                step = event.facts["step"]
                if step in ended[key]:
                    yield f"{id} ended its step {step} twice on {manager!r}"
                ended[key].add(step)
                deadline = deadlines.pop(key, 0)
                if deadline and self._ends_a_wait_by_its_timer(event) and self._before(event, deadline):
                    yield f"{id} had the timer of its step {step} fire early on {manager!r}"
        for manager, id, wake in self._rows(f"SELECT id, wake FROM wsr_mq_messages WHERE state = {ASLEEP}"):
            # History gives a deadline in whole seconds.
            if (manager, id) in deadlines and not 0 < int(wake) < deadlines[manager, id] + SECOND:
                yield f"{id} waits on {manager!r}, and no timer will wake it at its deadline"

    def _ends_a_wait_by_its_timer(self, event: Event) -> bool:
        """A started step may time out during a wait for another, and a child may reply with its timeout."""
        kind, fault = event.facts["step_kind"], event.facts.get("step_fault", "")
        if not fault:
            return bool(kind == "sleep")
        if kind == "start" or not fault.startswith("the time ran out"):
            return False
        for manager, _, _, text in self._arrivals:
            header = json.loads(text or "{}")
            is_fault = manager == event.manager and header.get("type") == FAULT_TYPE
            if is_fault and header.get("properties", {}).get(STEP_ID, "") == event.facts.get("step_id"):
                return False
        return True

    def _out_of_order(self) -> Iterator[str]:
        """Messages that never died leave a group in the order that they joined it."""
        died = {
            event.message_id
            for event in self._events
            if event.kind in (kinds.DEAD, kinds.KEPT, kinds.DISCARDED, *_OF_INSTANCES)
            or event.facts.get("input")
        }
        joined: dict[tuple[Place, str], tuple[str, int]] = {}
        arrived: dict[Place, list[str]] = defaultdict(list)
        for turn, (manager, id, name, header) in enumerate(self._arrivals):
            arrived[manager, name].append(id)
            queue, group = self._queues.get((manager, name)), json.loads(header or "{}").get("group")
            if queue and id not in died and (queue.ordered or group is not None):
                joined[(manager, name), id] = "" if queue.ordered else group, turn
        for event in self._events:
            if event.kind in (kinds.PUBLISHED, kinds.REPEATED):
                arrived[event.manager, event.queue].append(event.message_id)
        consumed: dict[Place, list[str]] = defaultdict(list)
        for event in self._events:
            if event.kind == kinds.CONSUMED:
                consumed[event.manager, event.queue].append(event.message_id)
        for place, queue in self._queues.items():
            left = arrived[queue.remote_manager, queue.remote_queue] if queue.destination else consumed[place]
            latest: dict[str, tuple[int, str]] = {}
            for id in left:
                if (place, id) in joined:
                    group, turn = joined[place, id]
                    if group in latest and turn < latest[group][0]:
                        ahead = latest[group][1]
                        yield f"{id} left {queue.name!r} of {place[0]!r} after {ahead}, out of order"
                    latest[group] = turn, id
