"""What a fit of many outcomes keeps. It holds no rows.

Outcomes that have the same rows and took the same bases form a stack. Its arrays are in that fitted
basis of K functions. Shapes are otherwise as in `messages`.
"""

from msgspec import Struct

from commoncurve.engine.fitting.estimate import Accounts, CurveFacts
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.penalties import Penalty
from commoncurve.model.design import Model


class Common(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the outcomes of a stack share.

    `matrix` is A, with `degrees` as in `Problem`. `fixed` and `breaks` are as in
    `Reparameterisation`, and the other fields as in `Estimate` and its parts. Each of the `curves`
    has so many `distinct` values, and only the facts that do not depend on the outcome.
    """

    names: list[str]
    shifts: Floats
    accounts: Accounts
    notes: list[str]
    curves: list[CurveFacts]
    distinct: list[int]
    transform: Floats
    widths: list[int]
    matrix: Floats
    degrees: float
    penalties: list[Penalty]
    fixed: list[float | None]
    breaks: list[Floats]
    z_on_x: Floats
    inverse: Floats
    null: Floats
    rank: Ints
    mean_squares: Floats
    level_counts: Floats


class Batch(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Arrays with the `outcomes` along their first axis.

    `vector` and `squares` are b and c, about the `level` if the intercept is common. `meat` is the
    lower triangle of Cov(b), and `own_meat` and `crossed` are as `own` and `crossed` in `Meat`.
    The first and the last of those are most of the memory, and are held in single precision.

    The sites' coefficients are `values`. `degrees` and `skewness` are those of their names, and
    `site_squares` (m) sums their squared residuals. `bins` is as in `ResidualTotals`, and `spread`
    sums the squares about the level.

    For harmonising, the own terms have common `slopes`. What those and theta leave has these
    `site_means`, and the `scatter` (m) as its sums of squares about them.
    """

    outcomes: list[str]
    level: Floats
    vector: Floats
    squares: Floats
    lambdas: Floats
    theta: Floats
    edfs: Floats
    residual_degrees: Floats
    meat: Floats
    own_meat: Floats
    crossed: Floats
    values: Floats
    shared_degrees: Floats
    degrees: Floats
    skewness: Floats
    site_squares: Floats
    exact: Ints
    kurtosis: Floats
    bins: Floats
    spread: Floats
    slopes: Floats
    site_means: Floats
    scatter: Floats


class Stack(Struct, frozen=True):
    """The model's response stands for any of the outcomes."""

    model: Model
    common: Common
    batches: list[Batch]


class Stacks(Struct, frozen=True):
    """All the `outcomes`, in the data's order. Each is in a stack, or has `failed` for a reason.

    The columns `ids` matched them to the rows, if they were held apart.
    """

    outcomes: list[str]
    stacks: list[Stack]
    failed: dict[str, str]
    ids: tuple[str, ...] = ()
