"""A site's share of the sums behind standard errors, with no single residual in it.

A robust total holds the squared residual of, say, the only man in a bracket. So each row takes the
mean of those near it in each smooth's variable or, with clusters, the sum is blurred at random.
"""

from math import prod

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.residuals import ResidualsRequest, ResidualTotals, Separation
from commoncurve.engine.messages.totals import ErrorsRequest, ErrorTotals, TrendTotals
from commoncurve.engine.sites.expansion import Expander
from commoncurve.engine.sites.rows import Rows
from commoncurve.engine.variance.base import Meat
from commoncurve.engine.variance.rows import RowVariances
from commoncurve.inference.quantiles import square_root
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import Arrow
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Smooth
from commoncurve.study.classes import by_classes
from commoncurve.study.grouping import grouped_within
from commoncurve.study.rounding import rounded
from commoncurve.study.rules import BRACKET_ROWS, HANDFUL, MANY_SITES, MIN_PEOPLE

# More draws than this would begin to show the product of one cluster's residuals.
MAX_DRAWS = 30


def run_length(sites: int) -> int:
    """The rows over which squared residuals are averaged."""
    return MIN_PEOPLE if sites >= MANY_SITES else BRACKET_ROWS


def averaged_meat(
    request: ResidualsRequest,
    rows: Rows,
    noisy: Working,
    factors: Floats,
    sites: int,
    *,
    sweeps: int = 8,
) -> Floats:
    """R'DR, for the dithered working model and its `factors`.

    D is the model's variances. For robust errors they are scaled so that each run of neighbours
    has the total that its residuals give. With several smooths that is iterative proportional
    fitting, for `sweeps` rounds.
    """
    model, here = request.model, Expander(request.model, request.at)(rows)
    scores, found = RowVariances(request)(here)
    variances = found.modelled.copy()
    passes = 1 if model.options.weights else model.family.disclosure.averaged
    for _ in range(0 if request.modelled else passes):
        runs = [_runs(model, rows, smooth, run_length(sites)) for smooth in model.formula.smooths]
        runs = runs or [np.zeros(len(variances), np.int64)]
        for run in runs * (sweeps if len(runs) > 1 else 1):
            wanted, present = (
                np.bincount(run, v).astype(float) for v in (found.variance, variances)
            )
            variances *= np.divide(wanted, present, out=np.ones_like(wanted), where=present > 0)[
                run
            ]
    design = model.design
    packed = np.zeros((1, design.layout.length))
    scores.add_modelled(packed, variances * factors)
    return Arrow(design.layout, packed, design.common).total(noisy.informative.schur.sites.z_on_x)


def _runs(model: Model, rows: Rows, smooth: Smooth, length: int) -> Ints:
    """Number the runs of neighbours in a smooth's variable, each within one class of its `by`."""
    member = by_classes(model.formula, rows.chunk, smooth.variable)
    values = grouped_within(rows.chunk.numbers[smooth.variable.label], member, length)
    return np.unique([member, values], axis=1, return_inverse=True)[1].ravel()


def blurred_meat(meat: Meat, random: np.random.Generator) -> tuple[Floats, ResidualTotals]:
    """Replace the sum over clusters by the covariance of a few secret normal draws from it.

    The sum itself can be factored into the clusters' scores, and those into residuals. The draws
    are unbiased for it, and the curve's degrees of freedom fall to match.
    """
    total = meat.reply.total
    draws = int(np.clip(total.clusters // HANDFUL, 1, MAX_DRAWS))
    scale = np.sqrt(np.maximum(np.diag(meat.common), 0))
    divisor = np.where(scale > 0, scale, 1.0)
    root = scale[:, None] * square_root(meat.common / np.outer(divisor, divisor))
    drawn = root @ random.standard_normal((len(root), draws))
    squared_sizes = total.cluster_squared_sizes + total.cluster_sizes**2 / draws
    return drawn @ drawn.T / draws, structs.replace(total, cluster_squared_sizes=squared_sizes)


def error_totals(
    blank: ErrorTotals, request: ErrorsRequest, meat: Meat, noisy: Working, hidden: Floats
) -> ErrorTotals:
    """`hidden` is what stands for the site's Cov(b)."""
    design, local = request.model.design, meat.reply.local
    influence = request.inverse[design.shared]
    unit = request.noise * np.diag(request.inverse)[design.shared]
    totals = structs.replace(
        blank,
        meat=hidden,
        shared_variances=rounded(((influence @ meat.common) * influence).sum(axis=1) / unit, 12),
        df_numerator=rounded(local.df_numerator[0, design.shared_names] / unit, 12),
        df_denominator=rounded(local.df_denominator[0, design.shared_names] / unit / unit, 12),
        own_squares=np.diag(noisy.informative.gram.blocks[1][0]),
    )
    if (gained := meat.sharpening(noisy.informative.schur.sites.z_on_x)) is not None:
        totals = structs.replace(totals, sharpening=rounded(gained[0], 3))
    if local.separation is None:
        return totals
    cells, orders = _shared_separation(request.model, local.separation)
    coarse = ("shared_variances", "df_numerator", "df_denominator")
    changes = {name: rounded(getattr(totals, name), 3) for name in coarse}
    return structs.replace(totals, cells=cells, orders=orders, **changes)


def coarse_residuals(model: Model, total: ResidualTotals) -> ResidualTotals:
    """For events and counts, each bin's sums would be further equations in its outcomes."""
    bins = np.concatenate(
        [total.bins[..., :1], rounded(total.bins[..., 1:], model.family.disclosure.bin_digits)],
        axis=-1,
    )
    return structs.replace(total, bins=bins)


def coarse_trends(total: TrendTotals) -> TrendTotals:
    """Exact, the sums for trends in time would be further equations in the order of events."""
    names = ("score", "information", "meat")
    return structs.replace(total, **{name: rounded(getattr(total, name), 4) for name in names})


def _shared_separation(model: Model, found: Separation) -> tuple[Floats, Floats]:
    """Keep what concerns the shared terms, and the common part of the predictor."""
    assert found.orders is not None
    terms = [term for term, _ in model.design.linear_terms]
    cells = [
        t.scope == "common" for t in terms if t.kind == "factors" for _ in range(prod(t.shape))
    ]
    numbers = [t.scope == "common" for t in terms if t.kind == "numbers"]
    return found.cells[0] * np.array(cells), 1.0 * found.orders[0] * [*numbers, False, True]
