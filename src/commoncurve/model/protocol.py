"""Any request or reply, to and from JSON."""

from functools import reduce
from operator import or_
from typing import Any

from commoncurve.model import messages, paper_messages, sparse_messages
from commoncurve.model.stacks import Message
from commoncurve.model.wire import decode

KINDS = [
    kind
    for module in (messages, paper_messages, sparse_messages)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.__name__
    if kind is not messages.ModelRequest
]
AnyMessage: Any = reduce(or_, KINDS)


def decode_message(text: bytes, source: str) -> Message:
    message: Message = decode(text, AnyMessage, source)
    return message
