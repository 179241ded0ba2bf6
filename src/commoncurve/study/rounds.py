"""What passes between an analysis at the coordinator and its other half at the sites.

An analysis is an `Exchange`, like any estimator. A site's `Answer` holds named arrays, and the
coordinator gets them back as `Sums`.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pandas import DataFrame

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.study.plans.extract import Extract
    from commoncurve.study.plans.plan import Plan
    from commoncurve.study.private.noise import Purse

Arrays = dict[str, Floats]


class Count(Message, frozen=True, kw_only=True):
    """Asks how the rows lie among these `levels` of factors, and between the `edges` of numbers."""

    levels: dict[str, list[str]]
    edges: Arrays


class Sums(Message, frozen=True, kw_only=True):
    """The `total` of what the sites masked, and each one's `clear` arrays and any `messages`."""

    total: Arrays
    clear: dict[str, Arrays]
    messages: list[Message]


@dataclass(frozen=True)
class Answer:
    """The `masked` arrays hold floats or whole numbers. What is `kept` stays for the next round."""

    masked: dict[str, Any] = field(default_factory=dict)
    clear: Arrays = field(default_factory=dict)
    message: Message | None = None
    kept: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One analysis at one of so many `sites`. A private one pays from `purses`, by its `name`.

    `kept` is what its last answer kept, and `table` says whether own coefficients may leave.
    """

    plan: "Plan"
    name: str
    extract: "Extract"
    sites: int
    purses: "dict[str, Purse]"
    kept: Arrays
    table: bool


# What an analysis ends with, by name: a fit, a table, or the reason why there is none.
Results = dict[str, Estimate | DataFrame | CommonCurveError]
