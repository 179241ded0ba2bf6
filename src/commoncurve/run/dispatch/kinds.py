"""Any request or reply, to and from JSON."""

from functools import reduce
from operator import or_
from typing import Any

from commoncurve.engine.messages import rounds, survival, totals
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.wire import decode
from commoncurve.published import messages as paper_messages
from commoncurve.wide import messages as sparse_messages

KINDS = [
    kind
    for module in (rounds, survival, totals, paper_messages, sparse_messages)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.__name__
    if kind is not rounds.ModelRequest
]
AnyMessage: Any = reduce(or_, KINDS)


def decode_message(text: bytes, source: str) -> Message:
    message: Message = decode(text, AnyMessage, source)
    return message
