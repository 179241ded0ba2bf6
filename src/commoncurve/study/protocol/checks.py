"""Refusing a message, in the name of its source."""

from dataclasses import dataclass

from msgspec import Struct

from commoncurve.errors import CommonCurveError


class RefusedError(CommonCurveError):
    """A message fails a check. The reason tells nothing of anyone's rows."""


class PendingError(CommonCurveError):
    """A fault that a watcher waits out: a file is not there yet, is not whole, or is locked."""


@dataclass(frozen=True)
class Checker:
    source: str

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise RefusedError(f"{self.source} is refused: {problem}.")

    def shapes(self, struct: Struct, **expected: tuple[int, ...]) -> None:
        for name, shape in expected.items():
            found = getattr(struct, name).shape
            self.require(found == shape, f"{name!r} has the shape {found}, and should have {shape}")
