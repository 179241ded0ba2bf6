"""Any request or reply, to and from JSON."""

from functools import reduce
from operator import or_
from typing import Any

from commoncurve.protocol import messages, survival, totals
from commoncurve.protocol.stacks import Message
from commoncurve.protocol.wire import decode
from commoncurve.published import messages as paper_messages
from commoncurve.selection import messages as sparse_messages

KINDS = [
    kind
    for module in (messages, survival, totals, paper_messages, sparse_messages)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.__name__
    if kind is not messages.ModelRequest
]
AnyMessage: Any = reduce(or_, KINDS)


def decode_message(text: bytes, source: str) -> Message:
    message: Message = decode(text, AnyMessage, source)
    return message
