"""A basis and its penalty, as a map into a B-spline's coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.spline import Spline


@dataclass(frozen=True)
class Basis:
    """Functions with B-spline coefficients `transform`, and the diagonal of their penalty.

    The columns are well scaled. The unpenalised ones come first, and the constant first of all.
    `variant` says in words what was chosen among a kind's ladders. `breaks` (size, J) has the
    coefficients of the nearest functions to any corners and steps that errors should allow for.
    """

    transform: Floats
    penalty: Floats
    variant: str = ""
    breaks: Floats = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def size(self) -> int:
        return len(self.penalty)


@dataclass(frozen=True)
class Candidates:
    """The spline that sites evaluate, and the bases that the coordinator may choose within it.

    Each ladder runs from coarse to fine, and is climbed while the fit nearly uses a basis up.
    REML then compares the ladders. Among scores within `slack` of the best, it takes the last if
    `slack` is positive, and else the first. `refinable` says that the spline was cut short to
    save memory.
    """

    spline: Spline
    ladders: Sequence[Sequence[Callable[[], Basis]]]
    refinable: bool = False
    slack: float = 0.0


@dataclass(frozen=True)
class Setting:
    """What a kind of basis is built from: the term's arguments and the variable's histogram.

    `halvings` is how many times to halve a default number of knots, where summaries are many.
    A `scale` or a `jump` that is None is left to the histogram.
    """

    counts: Histogram
    low: float
    high: float
    k: int | None = None
    order: int | None = None
    degree: int | None = None
    bandwidth: float | None = None
    penalty: float | None = None
    scale: str | None = None
    jump: bool | None = None
    halvings: int = 0
    knots: int | tuple[float, ...] = ()


def from_features(free: Floats, features: Floats, variant: str = "") -> Basis:
    """The basis of `free` @ a + `features` @ b under the penalty b'b.

    Both hold B-spline coefficients, and `free` begins with the constant. Moving the spread of
    scales out of the functions and into a diagonal penalty keeps Cholesky solves accurate.
    """
    free = np.linalg.qr(free)[0]
    left, values, _ = np.linalg.svd(features - free @ (free.T @ features), full_matrices=False)
    keep = values > 1e-14 * values.max(initial=0.0)
    penalty = np.concatenate([np.zeros(free.shape[1]), values[keep] ** -2.0])
    return Basis(np.hstack([free, left[:, keep]]), penalty, variant)
