"""The last round, in which sums of squared residuals would give more equations than is safe.

The robust sum of e**2 u u' holds e**2 summed over every pair of columns, such as the one man in a
group. It goes out as it is only where the guard has checked those pairs. Elsewhere each row takes
its variance from pools of similar rows or, with clusters, the sum is blurred at random.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from commoncurve.arrays import Floats, Ints
from commoncurve.data.chunk import Chunk
from commoncurve.dispatch.answers import answer_part, finish
from commoncurve.linalg.sparse_rows import quadratic
from commoncurve.protocol.messages import Errors, ErrorsRequest, SiteErrors, SiteNoise
from commoncurve.sites.residuals import hat_matrices
from commoncurve.sites.rows import design_rows, outcome, stacked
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


def release_errors(
    check: Checker,
    request: ErrorsRequest,
    guard: Guard,
    chunk: Chunk,
    exact: bool,
    first: bool,
    seed: int,
) -> tuple[Errors, str]:
    """Only a `first` answer may follow single residuals closely, since two could be subtracted."""
    model, family = request.model, request.model.family
    blocks = list(design_rows(request, [chunk]))
    y = np.concatenate([outcome(model, rows.chunk) for rows in blocks])
    eta = np.concatenate([rows.predictor(stacked(request.point)) for rows in blocks])
    mean = family.mean(eta)
    offset = np.concatenate([rows.offset for rows in blocks])
    sampling, variance = np.concatenate([rows.weights for rows in blocks]), family.variance(mean)
    design = guard.design(chunk)
    local = Projection(design, chunk.weights)
    own_weight = (sampling * variance).sum()
    check.require(request.total_weight > own_weight / 2, "its total weight is below the site's")
    if family.linear:
        hat, offsets = hat_matrices(request), model.design.layout.offsets
        forms = [quadratic(hat, offsets, rows.site, rows.index, rows.value) for rows in blocks]
        leverage = sampling * np.concatenate(forms)
        possible = (leverage > -1e-4) & (leverage < local.leverage + 1e-4)
        check.require(possible.all(), "its leverages are impossible")
        plain = local if chunk.weights is None else Projection(design)
        residuals = y - offset - plain.fitted(y - offset)
        squares, room = residuals**2, 1 - plain.leverage
        misfit = np.abs(y - mean - residuals).max()
        first = first and misfit <= MAX_MISFIT * np.sqrt(squares.sum() / room.sum())
    else:
        relative = variance / family.variance(family.mean(offset))
        check_spread(check, eta - offset, relative, design[0].codes)
        squares, room = (y - mean) ** 2, variance

    sums = _sums(request, chunk)
    bins = _safe_bins(request, chunk, sums.bins, variance) if first else np.zeros_like(sums.bins)
    sums = structs.replace(sums, bins=bins, exact=np.zeros(1, np.int64))
    if exact and first:
        return Errors(names=request.names, sums=sums), EXACT
    sums = structs.replace(sums, bins=rounded(bins, 3) if not family.linear else bins)
    if chunk.cluster is not None:
        sums, kind = _blurred(request, sums, local.rank, seed), BLURRED
    elif model.options.vcov == "model" or family.scale:
        # The mean of an event decides its variance, so its residuals have nothing to add.
        scale = np.full(len(chunk), family.scale or request.noise.variance[0])
        sums, kind = _with_variances(request, chunk, sums, scale, len(chunk), len(chunk)), MODEL
    else:
        degrees = len(chunk) - local.rank
        pools = _pools(guard, chunk, degrees)
        totals = [np.bincount(pool, squares).astype(float) for pool in pools]
        if not family.linear:  # These residuals follow the request, so their sums stay coarse.
            left = 1 - guard.parameters(chunk) / len(chunk)
            for pool, total in zip(pools, totals, strict=True):
                sizes = np.bincount(pool, variance)
                even = sizes**2 >= POOL_ROWS / 4 * np.bincount(pool, variance**2)
                total[:] = np.where(even, rounded(total / left, 2), request.noise.variance * sizes)
        scale = _raked(pools, totals, room, design[0].codes if family.linear else None)
        sums = _with_variances(
            request, chunk, sums, scale, degrees / max(map(len, totals)), degrees
        )
        kind = POOLED
    sums = structs.replace(sums, squares=rounded(sums.squares, 3), fourths=rounded(sums.fourths, 3))
    return Errors(names=request.names, sums=sums), kind


def rounded(values: ArrayLike, digits: int) -> Floats:
    """Keep this many significant digits."""
    array = np.asarray(values, float)
    return np.reshape([float(f"{value:.{digits}g}") for value in array.ravel()], array.shape)


def _sums(request: ErrorsRequest, chunk: Chunk) -> SiteErrors:
    reply = finish(request, answer_part(request, [chunk]))
    assert isinstance(reply, Errors)
    return reply.sums


def _effective(weights: Floats) -> float:
    """How many rows of equal weight these are worth."""
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / (weights**2).sum())


def _safe_bins(request: ErrorsRequest, chunk: Chunk, bins: Floats, variance: Floats) -> Floats:
    """Empty the bins that have too few rows, or in which a few rows count for most."""
    model, safe = request.model, np.zeros_like(bins)
    for s, (smooth, spline) in enumerate(zip(model.formula.smooths, model.splines, strict=True)):
        unit = spline.to_unit(chunk.numbers[smooth.variable.label])
        place = np.searchsorted(np.sort(model.bins[s]), unit, side="right")
        for number in np.unique(place):
            inside = variance[place == number]
            if min(_effective(inside), _effective(1 / inside)) >= POOL_ROWS:
                safe[0, s, number] = bins[0, s, number]
    return safe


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
    request: ErrorsRequest, chunk: Chunk, sums: SiteErrors, scale: Floats, low: float, high: float
) -> SiteErrors:
    """Sum as if each row had this dispersion, with degrees of freedom from `low` to `high`."""
    noise = SiteNoise(variance=np.ones(1), degrees=np.ones(1), assumed=np.ones(1, np.int64))
    weights = np.sqrt(scale) * (1.0 if chunk.weights is None else chunk.weights)
    meat = _sums(structs.replace(request, noise=noise), replace(chunk, weights=weights)).meat
    fourths = np.clip(sums.fourths, sums.squares**2 / high, sums.squares**2 / low)
    return structs.replace(sums, meat=meat, fourths=fourths)


def _blurred(request: ErrorsRequest, sums: SiteErrors, rank: int, seed: int) -> SiteErrors:
    """Replace the sum over clusters by the covariance of a few secret normal draws from it.

    The sum itself can be factored into the clusters' scores, and those into residuals. The draws
    are unbiased for it, and too few to solve. The degrees of freedom fall to match.
    """
    assert sums.meat is not None
    assert sums.cluster_sums is not None
    design, (clusters, weight, squares, leverage) = request.model.design, sums.cluster_sums[0]
    unsolved = (sums.rows[0] - rank) / (2 * max(rank - clusters, 1))
    draws = max(int(min(clusters / MIN_PEOPLE, unsolved, 1000)), 1)
    meat = sums.meat.reshape(design.size, design.size)
    scale = np.sqrt(np.diag(meat))
    divisor = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(meat / np.outer(divisor, divisor), UPLO="L")
    root = scale[:, None] * vectors * np.sqrt(np.where(values > 1e-12, values, 0.0))
    drawn = root @ np.random.default_rng(seed).standard_normal((design.size, draws))
    fourths = sums.fourths + sums.squares**2 / draws
    # A site's own coefficient loses one degree at the centre, which the draws do not cost.
    own = np.s_[:, design.shared :]
    before = np.divide(sums.squares**2, sums.fourths, out=np.ones_like(fourths), where=fourths > 0)
    degrees = np.maximum(before - 1, 0.0)
    fourths[own] = (sums.squares**2 / (1 + degrees * draws / (degrees + draws)))[own]
    tallies = [clusters, *rounded([weight, squares + weight**2 / draws, leverage], 3)]
    return structs.replace(
        sums,
        meat=np.tril(drawn @ drawn.T / draws).reshape(1, 1, -1),
        fourths=fourths,
        cluster_sums=np.array([tallies]),
    )
