"""An instance's record, and the pure rules that follow from it. Nothing here reads a clock or a store.

The record is a list of steps, numbered from 1: first the function's, in the order in which it made them, and
then the undos. The number 0 holds the summary. Once that has an ending, the function is never run again, and
what is left to do follows from the record alone.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import attrs

from wsr_mq._hosting import TIMER, Order, StepRow
from wsr_mq._model.codec import JSON, decode_body, dumps, encode_body, fault_body
from wsr_mq._model.errors import ApplicationError
from wsr_mq.hcsc._errors import ServiceFault, fault_of

SUMMARY = 0
MOST_STEPS = 1000
NULL = JSON, b"null"
UNDO_SUFFIX = ".undo"  # of an undo's idempotency key


@attrs.define(eq=False)
class Step:
    kind: str  # "undo", or else the name of the process's method
    name: str
    number: int = 0
    operation: str | None = None
    any_operation: bool = False  # it was recorded in format 2, which kept none
    undo: str | None = None  # the service that undoes its success
    undoes: int = 0  # for an undo, the number of the step that declared it
    # While it is open.
    deadline: int = 0
    step_id: str = ""  # if its call has gone out, and a reply will end it
    answerer: str = ""  # of that call: "component", "hub" or "child"
    child: str = ""  # its id
    tries: int = 0  # that have failed
    retry_at: int = 0
    last_error: str = ""  # of a try under `attempts`
    awaited: bool = False  # the function has waited for it
    tentative: bool = False  # it has only failed so far, so the code may still replace it
    # Its work was done, but the body for its undo or compensation could not be had. That holds whatever
    # fault ends the step later, until it is "done" after all, by a retry or by `resolve`.
    lost_body: bool = False
    # Once it has ended.
    outcome: str = ""  # "done" or "fault"
    ended: tuple[int, int] = (0, 0)  # when that reached the reception, and its seq
    delayed: bool = False  # by its sender, until then
    stay: int = 0  # the request's at that time; a redrive changes it
    withdrawn: bool = False
    cancelled: bool = False  # its fault is the cancel of the whole call
    cancels_at_result: int = 0  # how often a wait for its result was given that fault, while it went on
    format: int = NULL[0]
    body: bytes = attrs.field(default=NULL[1], repr=False)  # its result, or its fault's fields

    def __str__(self) -> str:
        if self.kind == "undo":
            return f"the compensation {self.name!r}"
        operation = "" if self.operation is None else f", operation={self.operation!r}"
        return f"{self.kind}({self.name!r}{operation})"

    def matches(self, other: Step) -> bool:
        same_operation = self.any_operation or self.operation == other.operation
        return self.kind == other.kind and self.name == other.name and same_operation

    @property
    def signal(self) -> str | None:
        """The kind of input that ends it, if that is a signal."""
        return f"signal {self.name}" if self.kind in ("receive", "expect") else None

    @property
    def order(self) -> Order:
        """Of its end."""
        return Order(*self.ended, self.delayed)

    @property
    def has_failed(self) -> bool:
        """So far, with no call on its way."""
        return self.tentative or (self.lost_body and not self.outcome and not self.step_id)

    def result(self) -> Any:
        return outcome_of(self.outcome, self.format, self.body)

    def row(self) -> StepRow:
        values = zip(_STORED.items(), _stored_values(self), strict=True)
        fields = {name: value for (name, default), value in values if value != default}
        return StepRow(dumps(fields), self.format, self.body)


_STORED = {field.name: field.default for field in attrs.fields(Step)}
del _STORED["number"], _STORED["format"], _STORED["body"]
_stored_values = attrgetter(*_STORED)


def _load_step(number: int, row: StepRow) -> Step:
    fields = json.loads(row.record)
    if isinstance(fields, list):  # format 2
        kind, name, outcome, deadline, step_id, stay = fields
        fields = {"kind": kind, "name": name, "outcome": outcome, "deadline": deadline, "stay": stay}
        fields.update(step_id=step_id, answerer="component" if step_id else "", awaited=not outcome)
        fields["any_operation"] = kind in ("invoke", "compensate", "undo")
    step = Step(number=number, format=row.format, body=row.body, **fields)
    step.ended = step.ended[0], step.ended[1]  # JSON has made a list of it
    return step


def with_later_seqs(record: str, offset: int) -> str:
    """A step's stored fields, for a store in which each seq is higher by `offset`."""
    fields = json.loads(record)
    if isinstance(fields, list):  # format 2, whose last field is the stay
        return dumps([*fields[:-1], _later(fields[-1], offset)])
    if "stay" in fields:
        fields["stay"] = _later(fields["stay"], offset)
    if "ended" in fields:
        fields["ended"][1] = _later(fields["ended"][1], offset)
    return dumps(fields)


def _later(seq: int, offset: int) -> int:
    return seq if seq in (0, TIMER) else seq + offset


def stored_fault(fault: ServiceFault) -> tuple[int, bytes]:
    return encode_body({**fault_body(fault), "service": fault.service, "origin": fault._origin})


def outcome_of(outcome: str, format: int, body: bytes) -> Any:
    """Returns a stored result, or raises a stored fault. Each call makes a new copy."""
    result = decode_body(format, body)
    if outcome == "fault":
        service, origin = result.pop("service"), result.pop("origin")
        raise fault_of(ApplicationError(result.pop("message"), **result), service, origin)
    return result


@attrs.define
class Record:
    steps: list[Step] = attrs.Factory(list)  # the function's
    undos: list[Step] = attrs.Factory(list)
    patches: dict[str, bool] = attrs.Factory(dict)  # the answers of `patched`
    ending: str = ""  # how the function ended: "done" or "fault"
    kept: list[int] = attrs.Factory(list)  # the steps with an undo whose replies it got, if it returned
    format: int = NULL[0]
    body: bytes = attrs.field(default=NULL[1], repr=False)  # what it returned, or its fault's fields

    @staticmethod
    def load(rows: Mapping[int, StepRow]) -> Record:
        record = Record()
        for number, row in rows.items():
            if number == SUMMARY:
                summary = json.loads(row.record)
                record.patches, record.ending = summary["patches"], summary["ending"]
                record.kept, record.format, record.body = summary["kept"], row.format, row.body
            else:
                step = _load_step(number, row)
                (record.undos if step.kind == "undo" else record.steps).append(step)
        record._place_old_undos()
        return record

    def _place_old_undos(self) -> None:
        """Format 2 did not say whose an undo was. They ran last first, and one that faulted ran again."""
        waiting = [step for step in self.steps if step.kind == "compensate" and step.outcome == "done"]
        for undo in self.undos:
            if not undo.undoes and waiting:
                undo.undoes = waiting[-1].number
            if undo.outcome == "done" and waiting and undo.undoes == waiting[-1].number:
                waiting.pop()

    def summary(self) -> StepRow:
        fields = {"patches": self.patches, "ending": self.ending, "kept": self.kept}
        return StepRow(dumps(fields), self.format, self.body)

    def all(self) -> list[Step]:
        return [*self.steps, *self.undos]

    def to_withdraw(self) -> list[Step]:
        """At its ending. After a return, an open call with no undo goes on.

        A step that has only failed keeps its number, as a service may have seen the key that is made of it.
        """
        calls = [step for step in self.steps if step.step_id and not step.outcome]
        failed = [step for step in self.steps if step.has_failed]
        return [step for step in calls if self.ending == "fault" or step.undo] + failed

    def to_undo(self) -> list[Step]:
        """At its ending: the steps whose undo or compensation has yet to succeed, last first."""
        done = {undo.undoes for undo in self.undos if undo.outcome == "done"}
        done.update(self.kept)
        due = []
        for step in reversed(self.steps):
            declares = step.undo is not None or (step.kind == "compensate" and self.ending == "fault")
            if declares and (step.outcome == "done" or step.lost_body) and step.number not in done:
                due.append(step)
        return due

    def may_undo(self) -> list[Step]:
        """The steps whose undo or compensation may still be invoked."""
        if self.ending:
            return self.to_undo()
        declared = [step for step in self.steps if step.undo or step.kind == "compensate"]
        return [step for step in declared if step.outcome != "fault" or step.withdrawn or step.lost_body]

    def key_of(self, step: Step) -> str:
        """What follows the request's idempotency key in that of the step's call.

        An undo has one key, however often it is tried, and also when it is for a late success.
        """
        if step.kind != "undo":
            return str(step.number)
        if self.steps[step.undoes - 1].undo:
            return undo_key(step.undoes)
        # Not its own number, as an undo may come before it in one try, and not in the next.
        earlier = [undo for undo in self.undos if undo.number < step.number]
        return str(len(self.steps) + 1 + sum(self.steps[undo.undoes - 1].undo is None for undo in earlier))

    def stuck_at(self, is_dead: bool, awaited: set[str]) -> list[Step]:
        """The steps at which it died or waits. `awaited` has the inputs and steps of its last sleep."""
        if self.undos and self.undos[-1].outcome != "done":
            return [self.undos[-1]]
        due = self.to_undo() if self.ending else []
        if due and due[0].outcome != "done":
            return [due[0]]
        candidates = [step for step in self.steps if not step.outcome]
        failed = [step for step in candidates if step.has_failed or (is_dead and step.tries)]
        if failed:
            return failed
        named = [step for step in candidates if f"step {step.number}" in awaited]
        return named or [step for step in candidates if step.kind in ("invoke", "receive", "sleep")]


def undo_key(number: int) -> str:
    return f"{number}{UNDO_SUFFIX}"
