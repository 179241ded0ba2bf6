"""What every term can do. A term is frozen and saved as it is, so no old fit is parsed anew."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from msgspec import Struct

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.history import History
from commoncurve.model.smooths.basis import Basis


@dataclass(frozen=True)
class Values:
    """Some rows' variables by label: `numbers`, and factors as `codes` in the model's levels.

    `means` has the mean at each row's site of the variables that are centred, and `selected`
    (rows, columns) the sparse columns that its site chose. Lagged variables have `histories`.
    """

    numbers: Mapping[str, Floats]
    codes: Mapping[str, Ints]
    means: Mapping[str, Floats]
    selected: Floats | None
    histories: Mapping[str, History] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    """The basis in which a term is fitted: its columns' coefficients are `transform` times c.

    Each of the `penalties` is a matrix S, or its diagonal, and adds lambda * c'Sc. They may
    overlap. `fixed` has each one's lambda, or None for REML to choose. A term with one diagonal
    penalty may have `breaks`, as in `Basis`.
    """

    transform: Floats
    penalties: Sequence[Floats] = field(default_factory=list)
    fixed: Sequence[float | None] = field(default_factory=list)
    breaks: Floats = field(default_factory=lambda: np.zeros((0, 0)))


class Term(Struct, frozen=True, kw_only=True, dict=True, forbid_unknown_fields=True, tag=True):
    """`scope` says whether its coefficients serve all sites, or each site or group has its own.

    A `random` term comes twice: a common one for the mean, and each site's normal deviation.
    """

    label: str
    scope: Literal["common", "site", "group"]
    random: bool = False

    @property
    def width(self) -> int:
        """The number of its columns."""
        raise NotImplementedError

    @property
    def slots(self) -> int:
        """The most columns that one row fills."""
        return self.width

    @property
    def steady(self) -> bool:
        """Whether every row fills the same columns."""
        return True

    @property
    def bands(self) -> int:
        """If its slots come in fours of adjacent columns, which sum quickly, how many fours."""
        return 0

    @property
    def bandwidth(self) -> int:
        """The most columns from the first that a row fills to the last."""
        return self.width

    @property
    def margins(self) -> int:
        """The number of bases that are chosen for each of its `parts`."""
        return 0

    @property
    def parts(self) -> Sequence[Self]:
        """What is penalised, reported and tested apart. They share out its columns, in order."""
        return [self]

    @property
    def title(self) -> str:
        """What tables and messages call it."""
        return self.label

    @property
    def bounded(self) -> list[tuple[str, float, float]]:
        """Each variable beyond whose range it is extrapolated, with that range."""
        return []

    def fill(self, values: Values, start: int, index: Ints, value: Floats) -> None:
        """Write each row's columns, counted from `start`, and their values: (slots, rows) each.

        A row's columns rise with the slot.
        """
        raise NotImplementedError

    def reparameterise(self, bases: Sequence[Basis], means: Floats, rows: int) -> Fitted:
        """Given the `bases` chosen for its margins, and its columns' `means` over all `rows`."""
        return Fitted(np.eye(self.width))

    def shares_used(self, bases: Sequence[Basis], influence: Floats) -> list[float]:
        """How much of each basis a fit takes, given each fitted function's degrees of freedom."""
        return [float(influence.mean()) for _ in bases]

    def sizes(self, totals: Floats, squares: Floats) -> Floats:
        """The size of each column, against which what others leave of it counts as nothing.

        It is given their weighted `totals`, and the `squares` that the sites' own columns leave.
        """
        return squares

    def shapes(self) -> Floats:
        """The coefficients (width, d) of its few smoothest shapes, to test for a drift in them."""
        return np.zeros((self.width, 0))
