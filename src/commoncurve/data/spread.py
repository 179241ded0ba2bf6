"""Work on the parts of some data, which may be shared out among an executor's workers."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from commoncurve.data.part import Part
from commoncurve.data.schema import Schema

T = TypeVar("T")


class Spread(Protocol):
    def __call__(
        self, work: Callable[[int, list[Part]], T], parts: list[Part], schema: Schema
    ) -> Iterator[T]:
        """Yield in order what `work` makes of each run of parts, given the first one's number.

        It reads only the columns of the `schema`.
        """


def here(work: Callable[[int, list[Part]], T], parts: list[Part], schema: Schema) -> Iterator[T]:
    """All in one run, in this thread."""
    yield work(0, parts)


def merged(results: Iterator[list[Any]]) -> list[Any]:
    """The first run's sums, with those of each later one merged into them."""
    first = next(results)
    for others in results:
        for ours, theirs in zip(first, others, strict=True):
            ours.merge(theirs)
    return first
