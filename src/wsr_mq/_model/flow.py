"""How many messages a queue's limits let out just now. This is the only place that decides.

A rate is a bucket of tokens. It holds at most `burst`, starts full, and fills evenly. Each claim takes one.
So in any `t` seconds at most `burst + t * count / per` claims are made.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from wsr_mq._model.clock import SECOND
from wsr_mq._model.queue import Queue, Rate

Limit = Literal["rate", "max_in_flight", "deferral"]

_ANY_NUMBER = 2**62
_ROUNDING = 1e-9  # of a token
# Hosts' clocks differ a little, and a slower one must not wind the bucket back for a faster one to refill.
# Beyond this, the clock has been set back, and waiting for it to catch up would stall the queue.
_CLOCKS_DIFFER = 5 * SECOND


class FlowState(NamedTuple):
    """What is stored of a queue's flow. All are 0 until something has been."""

    held_until: int = 0  # by `defer(whole_queue=True)`
    counted_at: int = 0  # when `tokens` was right
    tokens: float = 0


class Allowance(NamedTuple):
    claims: int
    limit: Limit | None = None  # that allows none
    opens: int = 0  # when it next will, if time alone decides that


def allowance(queue: Queue, state: FlowState, held: int, now: int) -> Allowance:
    """`held` is how many of the queue's messages are in flight."""
    if state.held_until > now:
        return Allowance(0, "deferral", state.held_until)
    claims = _ANY_NUMBER
    if queue.max_in_flight is not None:
        claims = queue.max_in_flight - held
        if claims <= 0:
            return Allowance(0, "max_in_flight")
    if queue.rate is not None:
        state = refilled(queue.rate, state, now)
        claims = min(claims, math.floor(state.tokens + _ROUNDING))
        if claims <= 0:
            wait = math.ceil((1 - state.tokens - _ROUNDING / 2) * queue.rate._interval)
            return Allowance(0, "rate", state.counted_at + wait)
    return Allowance(claims)


def rate_in_words(rate: Rate) -> str:
    period = "a second" if rate.per == 1 else f"in {rate.per:,.10g} s"
    burst = f", with a burst of {rate.burst:,}" if rate.burst > 1 else ""
    return f"{rate.count:,.10g} {period}{burst}"


def limits_in_words(rate: Rate | None, max_in_flight: int | None) -> dict[Limit, str]:
    """Those that a queue has."""
    words: dict[Limit, str] = {}
    if rate:
        words["rate"] = f"rate of {rate_in_words(rate)}"
    if max_in_flight:
        words["max_in_flight"] = f"max_in_flight of {max_in_flight:,}"
    return words


def wait_in_words(limit: Limit, rate: Rate | None, max_in_flight: int | None) -> str:
    if limit == "deferral":
        return "a handler has deferred the whole queue"
    return f"the queue is at its {limits_in_words(rate, max_in_flight)[limit]}"


def was_set_back(state: FlowState, now: int) -> bool:
    return state.counted_at > now + _CLOCKS_DIFFER


def refilled(rate: Rate, state: FlowState, now: int) -> FlowState:
    """The bucket as of now. It fills at the present rate, so an alteration takes effect at once."""
    if not state.counted_at:
        return state._replace(counted_at=now, tokens=rate.burst)
    tokens = min(state.tokens + max(now - state.counted_at, 0) / rate._interval, rate.burst)
    counted_at = now if was_set_back(state, now) else max(now, state.counted_at)
    return state._replace(counted_at=counted_at, tokens=tokens)
