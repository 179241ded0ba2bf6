"""Any request or reply but a family's own, to and from JSON."""

from functools import reduce
from operator import or_
from typing import Any

from commoncurve.engine.messages import rounds, totals
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.wire import decode
from commoncurve.published import messages as paper_messages
from commoncurve.wide import messages as sparse_messages

KINDS = [
    kind
    for module in (rounds, totals, paper_messages, sparse_messages)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.__name__
    if kind not in (rounds.ModelRequest, rounds.FamilyRequest)
]
AnyMessage: Any = reduce(or_, KINDS)


def decode_message(text: bytes, source: str) -> Message:
    message: Message = decode(text, AnyMessage, source)
    return message
