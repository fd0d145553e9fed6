"""Holds a simulation to the promise, from what the application was told and what the disks witnessed."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from wsr_mq._model import events as kinds
from wsr_mq._model.events import Event
from wsr_mq._model.queue import Queue
from wsr_mq.testing._node import Node

Place = tuple[str, str]  # (manager, queue)
_OF_INSTANCES = (kinds.STEP, kinds.WAITING, kinds.FILED)  # each leaves the order, and restarts the count


class Audit:
    def __init__(self, nodes: Mapping[str, Node], events: Sequence[Event]) -> None:
        self._nodes = nodes
        self._events = events
        self._queues: dict[Place, Queue] = {
            (name, probe.queue.name): probe.queue
            for name, node in nodes.items()
            for probe in node.disk.read(lambda tx: tx.probe())
        }
        self._arrivals = self._rows("SELECT id, queue, header FROM wsr_mq_sim_arrivals ORDER BY rowid")
        self._commits = self._rows("SELECT id, queue, rejected, sent FROM wsr_mq_sim_commits ORDER BY rowid")
        self._present = self._rows("SELECT id, queue FROM wsr_mq_messages")
        self._published = [event for event in events if event.kind == kinds.PUBLISHED]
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
        return [*self._lost(), *self._partial(), *self._doubled(), *self._uncounted(), *self._out_of_order()]

    def _lost(self) -> Iterator[str]:
        accepted = [id for node in self._nodes.values() for id in node.accepted]
        accepted += [id for *_, sent in self._commits for id in sent.split()]
        accepted += [id for _, id, *_ in self._arrivals]
        accounted = {id for _, id, _ in self._present}
        accounted |= {id for _, id in self._consumed}
        accounted |= {e.message_id for e in self._events if e.kind in (kinds.DISCARDED, kinds.PURGED)}
        accounted |= {e.message_id for e in self._published}  # each copy is accounted for on its own
        for id in dict.fromkeys(accepted):
            if id not in accounted:
                yield f"{id} was accepted and is lost: it is on no queue, and nothing committed or deleted it"

    def _partial(self) -> Iterator[str]:
        """History says how many copies a publication was to have, and the disk which of them arrived."""
        arrived = {(manager, id) for manager, id, *_ in self._arrivals}
        copies = Counter(
            (e.manager, e.facts["parent"])
            for e in self._events
            if e.kind == kinds.SENT and "topic" in e.facts and (e.manager, e.message_id) in arrived
        )
        for e in self._published:
            if (count := copies[e.manager, e.message_id]) != e.facts["copies"]:
                yield f"{e.message_id} was published to {e.facts['copies']} queues, and reached {count}"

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
        for event in self._published:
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
