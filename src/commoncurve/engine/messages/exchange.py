"""The form that every estimator takes.

An estimator is a generator: it yields a request, is sent the reply, and at last returns the
estimate. It does no I/O and depends on nothing but the replies, so a new process can pick it up
by sending it the replies so far.
"""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

import numpy as np

from commoncurve.engine.messages.stacks import Message, for_sites
from commoncurve.errors import CommonCurveError, listing

T = TypeVar("T")
Reply = TypeVar("Reply", bound=Message)
Exchange = Generator[Message, Message, T]


def ask(request: Message, kind: type[Reply]) -> Exchange[Reply]:
    """One round. The reply's sites come back in the request's order."""
    reply = yield request
    if not isinstance(reply, kind):
        raise CommonCurveError(f"Expected {kind.__name__}, but got {type(reply).__name__}.")
    if request.names:
        reply = for_sites(reply, request.names)
        if silent := set(request.names) - set(reply.names):
            raise CommonCurveError(f"No rows came from the sites {listing(sorted(silent))}.")
    return reply


def check_rows(names: list[str], found: np.ndarray, expected: np.ndarray) -> None:
    """Refuse to go on if a later round did not see the rows that the survey counted."""
    if len(changed := np.flatnonzero(found != expected)):
        raise CommonCurveError(
            f"The rows of {listing(names[j] for j in changed)} changed during the fit."
        )


def carried(exchange: Exchange[T], carry: Callable[[Message], Message]) -> T:
    """Run an exchange to its end, with `carry` answering each request."""
    step = next(exchange)
    while True:
        try:
            step = exchange.send(carry(step))
        except StopIteration as finished:
            result: T = finished.value
            return result


def replayed(exchange: Exchange[T], replies: Iterable[Message]) -> Message | T:
    """The request that follows these replies or, if they are all that it needs, the result."""
    try:
        step = next(exchange)
        for reply in replies:
            step = exchange.send(reply)
    except StopIteration as finished:
        result: T = finished.value
        return result
    return step


def relayed(exchange: Exchange[T], relay: Callable[[Message], Exchange[Message]]) -> Exchange[T]:
    """The same exchange, with each of its rounds answered by the rounds of `relay`."""
    step = next(exchange)
    while True:
        reply = yield from relay(step)
        try:
            step = exchange.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result
