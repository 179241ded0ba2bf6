"""The last round, in which sums of squared residuals would give more equations than is safe.

The robust sum of e**2 u u' holds e**2 summed over every pair of columns, such as the one man in a
group. It goes out as it is only where the guard has checked those pairs. Elsewhere each row takes
its variance from pools of similar rows or, with clusters, the sum is blurred at random.
"""

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk
from commoncurve.dispatch.answers import answer_part, finish
from commoncurve.linalg.sparse_rows import add_outer
from commoncurve.protocol.messages import Residuals, ResidualsRequest, ResidualTotals, SiteResiduals
from commoncurve.sites.rows import Rows, site_rows
from commoncurve.sites.variances import RowVariances, Variances
from commoncurve.study.checks import Checker
from commoncurve.study.exposure import Columns, Projection, cells
from commoncurve.study.grouping import grouped
from commoncurve.study.guard import Guard
from commoncurve.study.requests import check_spread
from commoncurve.study.rules import MIN_PEOPLE, POOL_ROWS

EXACT, POOLED, BLURRED, MODEL = KINDS = ("exact", "pooled", "blurred", "model")
MAX_POOLS = 40
MAX_CUTS = 30
DEGREES_PER_POOL = 4
RAKES = 8
# A fit further than this many standard deviations from the site's own could magnify one residual.
MAX_MISFIT = 4.0


def release_residuals(
    check: Checker,
    request: ResidualsRequest,
    guard: Guard,
    chunk: Chunk,
    exact: bool,
    first: bool,
    seed: int,
) -> tuple[Residuals, str]:
    """Only a `first` answer may follow single residuals closely, since two could be subtracted."""
    likelihood, rows, estimate = (
        request.model.likelihood,
        site_rows(request, chunk),
        RowVariances(request),
    )
    found, design = estimate(rows), guard.design(chunk)
    y, own = found.y, Projection(design, chunk.weights)
    score, variance = likelihood.derivatives(y, found.eta)
    enough = request.information > found.information.sum() / 2
    check.require(enough, "its total weight is below the site's")
    if likelihood.quadratic:
        leverage = found.information * estimate.leverages(rows)
        possible = (leverage > -1e-4) & (leverage < own.leverage + 1e-4)
        check.require(possible.all(), "its leverages are impossible")
        plain = own if chunk.weights is None else Projection(design)
        residuals = y - rows.offset - plain.fitted(y - rows.offset)
        squares, room = residuals**2, 1 - plain.leverage
        misfit = np.abs(score - residuals).max()
        first = first and misfit <= MAX_MISFIT * np.sqrt(squares.sum() / room.sum())
    else:
        relative = variance / likelihood.derivatives(y, rows.offset)[1]
        check_spread(check, found.eta - rows.offset, relative, design[0].codes)
        squares, room = score**2, variance

    reply = finish(request, answer_part(request, [chunk]))
    assert isinstance(reply, Residuals)
    total = _safe_totals(request, rows, found, reply.total, first)
    sums, assumed = (
        structs.replace(reply.local, exact=np.zeros(1, np.int64), own_meat=None),
        request.sites.dispersion,
    )
    if exact and first:
        return Residuals(names=request.names, total=total, local=sums), EXACT
    if chunk.cluster is not None:
        (sums, total), kind = _blurred(request, sums, total, own.rank, seed), BLURRED
    elif request.modelled or likelihood.dispersion:
        # The mean of an event decides its variance, so its residuals have nothing to add.
        degrees = (len(chunk), len(chunk))
        sums, kind = _with_variances(request, rows, sums, found.modelled, degrees), MODEL
    else:
        spare = len(chunk) - own.rank
        pools = _pools(guard, chunk, spare)
        totals = [np.bincount(pool, squares).astype(float) for pool in pools]
        if not likelihood.quadratic:  # These residuals follow the request, so sums stay coarse.
            left = 1 - guard.parameters(chunk) / len(chunk)
            for pool, pooled in zip(pools, totals, strict=True):
                sizes = np.bincount(pool, variance)
                even = sizes**2 >= POOL_ROWS / 4 * np.bincount(pool, variance**2)
                pooled[:] = np.where(even, rounded(pooled / left, 2), assumed * sizes)
        scale = _raked(pools, totals, room, design[0].codes if likelihood.quadratic else None)
        variances, fewest = found.modelled / assumed * scale, spare / max(map(len, totals))
        sums, kind = _with_variances(request, rows, sums, variances, (fewest, spare)), POOLED
    coarse = {name: rounded(getattr(sums, name), 3) for name in ("df_numerator", "df_denominator")}
    sums = structs.replace(sums, df_cubes=np.zeros_like(sums.df_cubes), **coarse)
    return Residuals(names=request.names, total=total, local=sums), kind


def rounded(values: ArrayLike, digits: int) -> Floats:
    """Keep this many significant digits."""
    array = np.asarray(values, float)
    return np.reshape([float(f"{value:.{digits}g}") for value in array.ravel()], array.shape)


def _effective(weights: Floats) -> float:
    """How many rows of equal weight these are worth."""
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights**2).sum())


def _safe_totals(
    request: ResidualsRequest, rows: Rows, found: Variances, total: ResidualTotals, first: bool
) -> ResidualTotals:
    """Empty the bins that have too few rows, or in which a few rows count for most.

    For events and counts, round the part of the deviances that U'y does not give already. That
    part is the same in every model of these rows, so differences in AIC stay exact.
    """
    model, likelihood, bins = request.model, request.model.likelihood, np.zeros_like(total.bins)
    variance = likelihood.derivatives(found.y, found.eta)[1]
    for s, term in enumerate(model.smooths if first else []):
        unit = term.spline.to_unit(rows.chunk.numbers[term.label])
        place = np.searchsorted(np.sort(term.bins), unit, side="right")
        for number in np.unique(place):
            inside = variance[place == number]
            if min(_effective(inside), _effective(1 / inside)) >= POOL_ROWS:
                bins[s, number] = total.bins[s, number]
    if likelihood.quadratic:
        return structs.replace(total, bins=bins)
    y, offset = found.y, rows.offset - request.setup.base[0]
    rest = likelihood.deviance(y, offset) - 2 * (likelihood.loss(y, offset) + y * offset)
    change = float(rounded(part := rows.weighted(rest).sum(), 3) - part)
    return structs.replace(
        total,
        bins=rounded(bins, 3),
        deviance=total.deviance + change,
        level_deviance=total.level_deviance + change,
        saturated=float(rounded(total.saturated, 3)),
    )


def _pools(guard: Guard, chunk: Chunk, degrees: int) -> list[Ints]:
    """Cut the rows into pools by each predictor in turn.

    Each pool's sum is one more equation in the residuals, which have these `degrees` of freedom.
    So a cut is passed over if it makes too many, or differs from earlier cuts by a row or two.
    """
    keys = [
        chunk.factors[v.label].codes if v.label in chunk.factors else chunk.numbers[v.label]
        for v in guard.formula.predictors
    ]
    keys += [] if chunk.weights is None else [chunk.weights]
    rows = len(chunk)
    cuts = [Columns(np.zeros(rows, np.int64), np.ones(rows))]
    for key in keys[:MAX_CUTS]:
        pool = cells(rows, grouped(key.astype(float), max(POOL_ROWS, rows // MAX_POOLS)))
        cut = Columns(pool, np.ones(rows))
        sums = Projection([*cuts, cut])
        if sums.rank * DEGREES_PER_POOL <= degrees and not sums.exposed().any():
            cuts.append(cut)
    return [cut.codes for cut in cuts]


def _raked(pools: list[Ints], totals: list[Floats], room: Floats, groups: Ints | None) -> Floats:
    """Dispersions, with one factor for each pool, under which these totals are expected.

    A squared residual is expected to be `room` times its dispersion. One from the mean of a group
    of k rows takes a share 1 / k of that from the others in the group.
    """
    scale = np.ones(len(room))
    for _ in range(RAKES):
        for pool, total in zip(pools, totals, strict=True):
            mixed = scale
            if groups is not None:
                size = np.bincount(groups)[groups]
                others = (np.bincount(groups, scale)[groups] - scale) / (size - 1)
                mixed = scale + (others - scale) / size
            found = np.bincount(pool, mixed * room)
            scale *= np.divide(total, found, out=np.ones_like(total), where=found > 0)[pool]
    return scale


def _with_variances(
    request: ResidualsRequest,
    rows: Rows,
    sums: SiteResiduals,
    variances: Floats,
    degrees: tuple[float, float],
) -> SiteResiduals:
    """Sum as if the rows' scores had these variances, with degrees of freedom in this range."""
    meat, offsets = np.zeros_like(sums.meat), request.model.design.layout.offsets
    add_outer(meat[0], offsets, rows.site, rows.index, rows.value, variances)
    squared = sums.df_numerator**2
    return structs.replace(
        sums,
        meat=meat,
        df_denominator=np.clip(sums.df_denominator, squared / degrees[1], squared / degrees[0]),
        variance=variances.sum(keepdims=True),
        excess=np.zeros(1),
    )


def _blurred(
    request: ResidualsRequest, sums: SiteResiduals, total: ResidualTotals, rank: int, seed: int
) -> tuple[SiteResiduals, ResidualTotals]:
    """Replace the sum over clusters by the covariance of a few secret normal draws from it.

    The sum itself can be factored into the clusters' scores, and those into residuals. The draws
    are unbiased for it, and too few to solve. The degrees of freedom fall to match.
    """
    design, clusters = request.model.design, total.clusters
    unsolved = (sums.rows[0] - rank) / (2 * max(rank - clusters, 1))
    draws = max(int(min(clusters / MIN_PEOPLE, unsolved, 1000)), 1)
    meat = sums.meat.reshape(design.size, design.size)
    scale = np.sqrt(np.diag(meat))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(meat / np.outer(divisor, divisor), UPLO="L")
    root = scale[:, None] * vectors * np.sqrt(np.where(values > 1e-12, values, 0.0))
    drawn = root @ np.random.default_rng(seed).standard_normal((design.size, draws))
    squared, own = sums.df_numerator**2, np.s_[:, design.shared :]
    denominator = sums.df_denominator + squared / draws
    # A site's own coefficient loses one degree at the centre, which the draws do not cost.
    before = np.divide(squared, sums.df_denominator, out=np.ones_like(squared), where=squared > 0)
    degrees = np.maximum(before - 1, 0.0)
    denominator[own] = (squared / (1 + degrees * draws / (degrees + draws)))[own]
    meat = np.tril(drawn @ drawn.T / draws).reshape(1, 1, -1)
    squared_sizes = total.cluster_squared_sizes + total.cluster_sizes**2 / draws
    return (
        structs.replace(
            sums,
            meat=meat,
            df_denominator=denominator,
            variance=rounded(sums.variance, 2),
            excess=np.zeros(1),
        ),
        structs.replace(
            total,
            cluster_sizes=float(rounded(total.cluster_sizes, 3)),
            cluster_squared_sizes=float(rounded(squared_sizes, 3)),
            cluster_leverage=float(rounded(total.cluster_leverage, 3)),
        ),
    )
