"""What every term can do. A term is frozen and saved as it is, so no old fit is parsed anew."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.smooths.basis import Basis


@dataclass(frozen=True)
class Values:
    """Some rows' variables by label: `numbers`, and factors as `codes` in the model's levels.

    `means` has the mean at each row's site of the variables that are centred, and `selected`
    (rows, columns) the sparse columns that its site chose.
    """

    numbers: Mapping[str, Floats]
    codes: Mapping[str, Ints]
    means: Mapping[str, Floats]
    selected: Floats | None


@dataclass(frozen=True)
class Penalty:
    """lambda * sum(diagonal * coefficients**2). `fixed` is lambda, or None for REML to choose."""

    diagonal: Floats
    fixed: float | None


class Term(Struct, frozen=True, kw_only=True, dict=True, forbid_unknown_fields=True, tag=True):
    """`scope` says whether one set of coefficients serves all sites, or each has its own.

    A `random` term comes twice: a common one for the mean, and each site's normal deviation.
    """

    label: str
    scope: Literal["common", "site"]
    random: bool = False

    @property
    def width(self) -> int:
        """The number of its columns."""
        raise NotImplementedError

    @property
    def slots(self) -> int:
        """The most columns that one row fills."""
        raise NotImplementedError

    @property
    def steady(self) -> bool:
        """Whether every row fills the same columns."""
        return True

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        """Write each row's columns, counted from `start`, and their values: (slots, rows) each."""
        raise NotImplementedError

    def reparameterise(
        self, basis: Basis | None, means: Floats, rows: int
    ) -> tuple[Floats, list[Penalty]]:
        """The map (width, fitted) to its columns' coefficients, and the penalties on the fitted.

        `basis` is the one chosen for a curve, and `means` are its columns' means over all `rows`.
        """
        return np.eye(self.width), []
