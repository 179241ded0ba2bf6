"""What the checks of requests and of replies have in common."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import Struct, structs

from commoncurve.errors import CommonCurveError

# The product of two numbers below this cannot overflow a double.
MAX_MAGNITUDE = 1e150
MAY_BE_MISSING = ("repeats", "curve_p_values", "dispersion")


class RefusedError(CommonCurveError):
    """A message fails a check. The reason tells nothing of anyone's rows."""


@dataclass(frozen=True)
class Checker:
    """Refuses a message in the name of its `source`."""

    source: str

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise RefusedError(f"{self.source} is refused: {problem}.")

    def shapes(self, struct: Struct, **expected: tuple[int, ...] | None) -> None:
        """Each named array has this shape, or is absent where that is None."""
        for name, shape in expected.items():
            found = getattr(getattr(struct, name), "shape", None)
            self.require(found == shape, f"{name!r} has the shape {found}, and should have {shape}")

    def finite(self, struct: object) -> None:
        for name, values in numbers(struct):
            if name in MAY_BE_MISSING and values.ndim:
                values = values[~np.isnan(values)]
            sound = (np.abs(values.astype(float)) < MAX_MAGNITUDE).all()
            self.require(sound, f"{name!r} holds a number that is missing or too large")


def numbers(value: object, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Every array and real number within a message, with the name of its field."""
    if isinstance(value, np.ndarray | float):
        yield name, np.asarray(value)
    elif isinstance(value, Struct):
        for field, item in structs.asdict(value).items():
            yield from numbers(item, field)
    elif isinstance(value, list):
        for item in value:
            yield from numbers(item, name)
