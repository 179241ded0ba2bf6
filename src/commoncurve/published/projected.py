"""The estimators of Lian, Zhao and Lv (2019): each site fits alone, and the curves are averaged.

One reply serves all three, and both kinds of error, unless it answers the plug-in method.
"""

from dataclasses import replace
from math import ceil

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.estimate import CurveFacts, Estimate, SiteEstimates
from commoncurve.engine.fitting.plan import Plan, make_plan, with_extra
from commoncurve.engine.messages.exchange import Exchange, ask, check_rows
from commoncurve.engine.variance.base import LOCAL_ROWS
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats
from commoncurve.model.formula.syntax import Smooth
from commoncurve.model.smooths.basis import Candidates, Setting
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.model.smooths.knots import place_breaks
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.sparse import SiteColumns, SparseFit
from commoncurve.published.messages import (
    LassoColumns,
    SiteFits,
    SiteFitsRequest,
    Support,
    SupportRequest,
)

# A site that barely reaches a B-spline extrapolates wildly. The default takes fewer while the
# average's variance exceeds this multiple of what the same rows would give as one site.
MAX_INFLATION = 10.0


def paper(census: Census) -> Exchange[Estimate]:
    plan = yield from _supported_plan(census)
    request = SiteFitsRequest(names=plan.names, model=plan.model, setup=plan.setup)
    fits = yield from ask(request, SiteFits)
    check_rows(plan.names, fits.curve.rows, plan.rows)
    return _combine(plan, fits)


def default_functions(rows: int) -> int:
    """Twice the paper's interior knots, whose own number leaves more bias than the error shows.

    That is J = ceil(2 N^(1/9)) knots for N rows, on which there are J + 4 cubic B-splines.
    """
    return ceil(2 * rows ** (1 / 9) - 1e-9) + 4


def _plan(census: Census, functions: int) -> Plan:
    """Cubic B-splines with knots at pooled quantiles: as many as k says, or else `functions`."""

    def basis(smooth: Smooth, setting: Setting) -> Candidates:
        size, degree = setting.k or functions, 3
        breaks = place_breaks(setting.counts, setting.low, setting.high, size - degree, even=0)
        return Candidates(Spline(breaks, degree, setting.low, setting.high), ())

    return make_plan(census, basis, all_knots=True)


def _supported_plan(census: Census) -> Exchange[Plan]:
    """Find, in one round and before any lasso, the finest basis that every site can fit alone."""
    total, centred = int(census.survey.counts.rows.sum()), census.options.intercept == "site"
    plans = [_plan(census, default_functions(total))]
    first = plans[0]
    most, degree = first.model.design.common, first.model.smooths[0].spline.degree
    if first.model.formula.smooths[0].k is None:
        plans += [_plan(census, size) for size in range(most - 1, degree, -1)]
    splines, counts = [plan.model.smooths[0].spline for plan in plans], first.survey.histograms[0]
    moments, least = zip(*(_moments(spline, counts, centred) for spline in splines), strict=True)
    request = SupportRequest(
        names=first.names, model=first.model, setup=first.setup, splines=splines, moments=[*moments]
    )
    support = (yield from ask(request, Support)).sites
    check_rows(first.names, support.rows, first.rows)
    inflation = support.variances.sum(axis=0) / (total * np.array(least))
    if np.isnan(inflation).all():
        raise _unsupported(plans[-1], np.isnan(support.variances[:, -1]))
    steady = np.flatnonzero(inflation <= MAX_INFLATION)
    choice = int(steady[0] if len(steady) else np.nanargmin(inflation))
    notes = list(first.notes)
    if choice:
        notes.append(
            f"The curve has {splines[choice].size} B-splines, not {most}, since some sites cannot "
            "fit more alone. Finer detail is missed, and the intervals do not allow for that; "
            "method='pooled' has no such limit."
        )
    if not len(steady):
        worst = first.names[int(support.variances[:, choice].argmax())]
        notes.append(
            f"Some sites, above all {worst!r}, have few rows over part of the range, so the curve "
            f"is about {inflation[choice] ** 0.5:,.0f} times as noisy as all the rows allow. "
            "Use method='pooled'."
        )
    return replace(plans[choice], notes=tuple(notes))


def _moments(spline: Spline, counts: Histogram, centred: bool) -> tuple[Floats, float]:
    """The mean of B(w)B(w)' over the data's range, and the mean variance there of one fit to all
    rows, times their number.
    """
    rows, shares = spline.matrix(counts.centres), counts.counts / counts.counts.sum()
    mean = centred * (shares @ rows)
    grid = spline.matrix(np.linspace(counts.low, counts.high, 201)) - mean
    moments, gram = grid.T @ grid / len(grid), ((rows - mean).T * shares) @ (rows - mean)
    return moments, float(np.vdot(np.linalg.pinv(gram, 1e-13, hermitian=True), moments))


def _unsupported(plan: Plan, lacking: np.ndarray) -> CommonCurveError:
    """The error for sites, marked in `lacking`, that cannot fit even the smallest basis tried."""
    options, size = plan.model.options, plan.model.design.common
    sites = listing(plan.names[j] for j in np.flatnonzero(lacking))
    has_knots = size > plan.model.smooths[0].spline.degree + 1
    remedies = ["a lower k="] * has_knots + ["fewer splits"] * (options.splits > 1)
    return CommonCurveError(
        f"method={options.method!r} needs every {'split of a ' * (options.splits > 1)}site to fit "
        f"all {size} B-splines alone, and {sites} cannot: the rows are too few, or miss part of "
        f"the range of {plan.model.smooths[0].label!r}, or the linear terms "
        f"repeat the curve. Use {', '.join(remedies) + ' or ' if remedies else ''}method='pooled'."
    )


def _combine(plan: Plan, fits: SiteFits) -> Estimate:
    """Average the pieces' estimates by size: theta = C sum(n_u theta_u) / N.

    Where sites have intercepts, C = I - 1 mean(Z)' gives the curve a mean of zero over the rows,
    and otherwise it is I. Only the projected estimator has a covariance,

        C sum(n_u**2 V_u) C' / N**2,

    with V_u the piece's sandwich or, for vcov="model", sigma**2 (R'R)^-1. sigma**2 pools the
    residual sums of squares and degrees of freedom of all pieces.
    """
    options, size = plan.model.options, plan.model.design.common
    sums, total = fits.curve, plan.rows.sum()
    degrees = float(sums.degrees.sum())
    scale = float(sums.squares.sum()) / degrees
    if scale <= 1e-26 * np.mean(plan.setup.base**2):
        raise CommonCurveError(
            f"The outcome {plan.model.formula.response.label!r} is constant at each site, or the "
            "model gives it exactly, so there is no noise to estimate."
        )
    centring, centred = np.eye(size), options.intercept == "site"
    if centred:
        centring -= np.outer(plan.model.smooths[0].constant, sums.totals.sum(axis=0) / total)
    theta = centring @ getattr(sums, options.method).sum(axis=0) / total
    covariance = np.full((size, size), np.nan)
    if options.method == "projected":
        assert sums.robust is not None and sums.model is not None
        summed = (sums.robust if options.vcov == "robust" else scale * sums.model).sum(axis=0)
        covariance = centring @ summed @ centring.T / total**2
    sparse = None
    if plan.survey.sparse:
        sparse = _sparse_fit(plan, fits.lasso)
        plan = with_extra(plan, _padded(fits.lasso.columns, -1))
    local = max(LOCAL_ROWS * degrees / size, 1.0) if options.vcov == "robust" else degrees
    return Estimate(
        model=plan.model,
        names=plan.names,
        setup=structs.replace(plan.setup, base=np.zeros(len(plan.names))),
        accounts=plan.census.accounts,
        theta=theta,
        covariance=(covariance + covariance.T) / 2,
        curves=[
            CurveFacts(
                edf=float(size - centred),
                functions=size,
                penalty=0.0,
                degrees=local,
                density=plan.density(0),
            )
        ],
        sites=_site_estimates(plan, fits, theta, centring / total, scale),
        dispersion=scale,
        noise=scale,
        residual_degrees=degrees,
        sparse=sparse,
        notes=[*plan.notes, *_interval_notes(plan)],
    )


def _padded(rows: list[np.ndarray], fill: float) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=fill) for row in rows])


def _sparse_fit(plan: Plan, lasso: LassoColumns) -> SparseFit:
    """The lassos' columns. Their coefficients are in the data's units, so nothing is rescaled."""
    sites = [
        SiteColumns(
            columns=columns,
            means=means,
            centres=np.zeros(len(columns)),
            scales=np.ones(len(columns)),
            loadings=np.zeros((0, len(columns))),
            picked=np.arange(len(columns)),
            reasons=["this site's lasso"] * len(columns),
        )
        for columns, means in zip(lasso.columns, lasso.means, strict=True)
    ]
    return SparseFit(names=plan.survey.sparse, sites=sites, filled=int(lasso.filled.sum()))


def _site_estimates(
    plan: Plan, fits: SiteFits, theta: Floats, averaging: Floats, scale: float
) -> SiteEstimates:
    """A lasso's shrinkage biases the terms beside it, so those get no errors."""
    options, own, sums = plan.model.options, fits.own, fits.curve
    values, degrees = own.y_on_x - own.z_on_x @ theta, float(sums.degrees.sum())
    if options.intercept == "site":
        values[:, 0] += plan.setup.base
    robust, room = options.vcov == "robust", (0, plan.model.extra)

    def square(matrices: Floats) -> Floats:
        return np.pad(matrices, ((0, 0), room, room))

    z_on_x, inverse = np.pad(own.z_on_x, ((0, 0), room, (0, 0))), square(own.inverse)
    if own.cross is None or options.method != "projected":
        covariance, cross = np.full(inverse.shape, np.nan), np.full(z_on_x.shape, np.nan)
    elif robust:
        covariance, cross = own.covariance, own.cross @ averaging.T
    else:
        covariance, cross = scale * inverse, np.zeros(z_on_x.shape)
    most = np.maximum(sums.degrees[:, None], 1.0)
    return SiteEstimates(
        values=np.hstack([values, _padded(fits.lasso.values, 0.0)]),
        recalibration=np.zeros(len(values)),
        z_on_x=z_on_x,
        inverse=inverse,
        covariance=covariance,
        cross=cross,
        null=square(own.null),
        degrees=np.clip(own.degrees, 1.0, most) if robust else np.full(own.degrees.shape, degrees),
        separated=np.zeros(own.degrees.shape, np.int64),
        exact=own.exact,
        dispersion=sums.squares / sums.degrees,
        typical_weight=np.ones(len(values)),
        residual_degrees=sums.degrees,
    )


def _interval_notes(plan: Plan) -> list[str]:
    """Say that the method has no intervals or, with sparse columns, what they take on trust."""
    options = plan.model.options
    if options.method != "projected":
        return [f"method={options.method!r} has no intervals. 'projected' and 'pooled' do."]
    if not plan.survey.sparse:
        return []
    notes = [
        "The intervals assume that each site's lasso finds the columns that confound the curve. "
        "A small site can miss them; method='pooled' selects columns jointly."
    ]
    if options.vcov == "model":
        notes.append(
            "The paper's errors (vcov='model') leave out the lassos' own noise, and are too small "
            "at small sites. vcov='robust' includes it."
        )
    return notes
