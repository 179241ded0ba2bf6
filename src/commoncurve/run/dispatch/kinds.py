"""The type of any request or reply but a family's own, by which its JSON is decoded."""

from functools import reduce
from operator import or_
from typing import Any

from commoncurve.engine.messages import residuals, rounds, survey, totals
from commoncurve.engine.messages.stacks import Message
from commoncurve.published import messages as paper_messages
from commoncurve.wide import messages as sparse_messages

KINDS = [
    kind
    for module in (survey, rounds, residuals, totals, paper_messages, sparse_messages)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Message) and kind.__module__ == module.__name__
    if kind not in (rounds.ModelRequest, rounds.FamilyRequest)
]
AnyMessage: Any = reduce(or_, KINDS)
