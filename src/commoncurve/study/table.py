"""A site's table: its own coefficients, rounded, and less those that rest on too few people."""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.assembly import skewness
from commoncurve.engine.fitting.sandwich import own_covariance
from commoncurve.engine.fitting.steps import recalibration
from commoncurve.engine.messages.totals import ErrorsRequest, SiteTables
from commoncurve.engine.sites.rows import Rows, outcome
from commoncurve.engine.variance.base import Meat
from commoncurve.inference.common_curve import MAX_FUNCTIONS, MIN_OVERLAP, ROWS_PER_FUNCTION
from commoncurve.inference.quadratic import KNOWN, BlockPlusLowRank, squared_length_tail
from commoncurve.inference.quantiles import square_root
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import generalised_inverse, inverse_root
from commoncurve.model.design import Model, width
from commoncurve.study.classes import classify, covariates, people_by_class
from commoncurve.study.own_fit import OwnFit
from commoncurve.study.rounding import on_grid, rounded
from commoncurve.study.rules import HANDFUL, MIN_ROWS, ROWS_PER_PARAMETER, TABLE_PEOPLE

# The significant digits of a table's covariances, dispersion and weight.
DIGITS = 3
# Coefficients are rounded to this share of a standard error, and their loadings on the shared
# terms so that they move by the second.
PRECISION = 0.02
LOADING_PRECISION = 0.1
# The most that one row may hold of its fitted value, or two of a coefficient's variance.
MAX_SHARE = 0.9


def no_table(model: Model) -> SiteTables:
    """The table of a site that withholds every coefficient, with the shapes of any other."""
    design = model.design
    own, named = design.size - design.common, width(design.own_named)
    return SiteTables(
        withheld=np.ones((1, own), np.int64),
        shifts=np.zeros((1, len(design.shifted))),
        values=np.zeros((1, own)),
        z_on_x=np.zeros((1, own, design.common)),
        root=np.zeros((1, own, own)),
        inverse=np.zeros((1, own)),
        degrees=np.ones((1, named)),
        skewness=np.ones((1, named)),
        recalibration=np.zeros(1),
        dispersion=np.full(1, np.nan),
        typical_weight=np.ones(1),
        curve_p_values=np.full((1, len(model.smooths)), np.nan),
    )


def site_table(
    request: ErrorsRequest, fit: OwnFit, meat: Meat, rows: Rows, means: Floats
) -> SiteTables:
    """`means` are those of the B-splines over the rows of the site's survey."""
    model, design, noise = request.model, request.model.design, fit.site_noise
    sites, local, count = fit.working.informative.schur.sites, meat.reply.local, len(rows.site)
    thin = _thin_rows(model, rows)
    if count < max(MIN_ROWS, ROWS_PER_PARAMETER * sites.rank[0]) or thin.all():
        return no_table(model)
    withheld = _withheld(fit, meat, rows, thin)
    shown, named = ~withheld, ~withheld[design.own_named]
    theta_covariance, z_on_x = request.noise * request.inverse, sites.z_on_x[0]
    covariance = own_covariance(fit, meat)[0] + z_on_x @ theta_covariance @ z_on_x.T
    crossed = sites.inverse[0] @ meat.crossed[0] @ request.inverse @ z_on_x.T
    covariance -= crossed + crossed.T
    loading = _coarse_loading(request, z_on_x, means, np.sqrt(np.abs(np.diag(covariance))))
    covariance -= loading @ theta_covariance @ loading.T
    squares = np.diag(fit.working.informative.gram.blocks[1][0])
    errors = np.sqrt(fit.noise / np.where(shown, squares, np.inf))  # Were all the others known.
    base = fit.working.plan.setup.base[0] * design.constant[design.common :]
    sums = (local.df_numerator[:, design.own_names], local.df_denominator[:, design.own_names])
    degrees = meat.variance.degrees(*sums, KNOWN if request.modelled else count)
    own_shift = recalibration(fit) * (model.options.intercept == "site" and shown[0])
    return SiteTables(
        withheld=withheld[None].astype(np.int64),
        shifts=fit.working.plan.setup.shifts,
        values=on_grid(np.where(shown, fit.point.own.values + base, 0), PRECISION * errors),
        z_on_x=np.where(shown[:, None], loading, 0)[None],
        root=rounded(_root(covariance * np.outer(shown, shown)), DIGITS)[None],
        inverse=rounded(np.diag(sites.inverse[0]) * shown, 2)[None],
        degrees=np.where(named, rounded(degrees, 2), 1.0),
        skewness=np.where(named, rounded(skewness(local)[:, design.own_names], 2), 1.0),
        recalibration=on_grid(own_shift, np.full(1, 0.002)),
        dispersion=rounded(noise.measured, DIGITS),
        typical_weight=rounded(noise.typical_weight, DIGITS),
        curve_p_values=rounded(
            [[_curve_p_value(request, fit, meat, s) for s in range(len(model.smooths))]], 2
        ),
    )


def _thin_rows(model: Model, rows: Rows) -> Bools:
    """Mark the rows of each class of an own term, or of the site, with too few people or events."""
    chunk, y, formula = rows.chunk, outcome(model, rows.chunk), model.formula
    own = {term.label for term, _ in model.design.linear_terms if term.scope == "site"}
    thin = np.zeros(len(y), bool)
    for labels in [[], *(covariates(formula, t) for t in formula.terms if t.label in own)]:
        member = classify(chunk, labels)[0]
        few = people_by_class(chunk, member) < TABLE_PEOPLE
        for side in model.family.outcome.sides(y):
            few |= people_by_class(chunk, member, side) < HANDFUL
        thin |= few[member]
    return thin


def _withheld(fit: OwnFit, meat: Meat, rows: Rows, thin: Bools) -> Bools:
    """Mark the coefficients that only thin or outlying rows determine, and any that is infinite."""
    model, design = fit.working.plan.model, fit.working.plan.model.design
    x = np.zeros((len(thin), design.size - design.common))
    np.put_along_axis(x, rows.index[rows.own :].T - design.common, rows.value[rows.own :].T, axis=1)
    x *= np.sqrt(rows.weighted(np.ones(len(x))))[:, None]
    influence = x @ generalised_inverse(x.T @ x)[0]
    rest = x[~thin & (np.vecdot(influence, x) < MAX_SHARE)]
    withheld = generalised_inverse(rest.T @ rest)[1].any(axis=1)
    shares = np.sort(influence**2, axis=0)
    withheld |= shares[1 - HANDFUL :].sum(axis=0) > MAX_SHARE * shares.sum(axis=0)
    if (found := meat.reply.local.separation) is not None:
        assert found.orders is not None
        orders = found.orders.copy()
        orders[..., -1] = 0  # Whether theta separates is for all sites to say.
        flags = model.family.outcome.separated(model, structs.replace(found, orders=orders))[
            0, design.own_names
        ]
        withheld[: len(flags)] |= flags > 0
    return withheld


def _coarse_loading(
    request: ErrorsRequest, z_on_x: Floats, means: Floats, errors: Floats
) -> Floats:
    """`z_on_x` as if X told nothing of a smooth's variable, and only roughly for shared terms.

    A curve's B-splines add up to 1, or to its `by`. That sum's regression on X is spread over them
    by their `means`. What a shared term holds of it is rounded alike, since their errors offset.
    """
    model, design = request.model, request.model.design
    shared_errors = np.sqrt(request.noise * np.diag(request.inverse)[design.shared])
    steps = LOADING_PRECISION * errors[:, None] / shared_errors
    exact = z_on_x[:, design.shared]
    shared, blocks = on_grid(exact, steps, base=2.0), []
    for s, columns in enumerate(design.smooths):
        held = _shared_part(model, s)
        rest = np.round(z_on_x[:, columns].sum(axis=1) - exact @ held, 9)
        if model.options.intercept == "common":  # Else it only says which columns of X add to it.
            rest = rounded(rest, DIGITS)
        blocks.append(np.outer(rest + shared @ held, means[columns]))
    return np.hstack([*blocks, shared])


def _shared_part(model: Model, s: int) -> Floats:
    """The sum of shared columns that is curve s's `by`, but for a constant. It may be empty."""
    places, found = model.effect_places, np.zeros(len(model.design.names))
    if places[s] is not None:
        found[places[s]] = 1.0
    else:  # A baseline is what the other levels leave.
        others = zip(places, model.sources, strict=True)
        found[[k for k, source in others if source == model.sources[s] and k is not None]] = -1.0
    return found[model.design.shared_names]


def _root(covariance: Floats) -> Floats:
    errors = np.sqrt(np.maximum(np.diag(covariance), 0))
    divisor = np.where(errors > 0, errors, np.inf)
    if not len(errors):
        return covariance
    return errors[:, None] * np.round(square_root(covariance / np.outer(divisor, divisor)), 4)


def _curve_p_value(request: ErrorsRequest, fit: OwnFit, meat: Meat, s: int) -> float:
    """The score test that the site's residuals have no trend in a few polynomials of smooth `s`.

    With the site's A and its V = Cov(b), and the fit's H, its score b - A theta has the covariance

        (I - A H^-1) V (I - A H^-1)' + noise * A (H^-1 - H^-1 A H^-1) A.
    """
    model, schur, totals = request.model, fit.working.informative.schur, fit.working.totals
    spare = (totals.rows - totals.rank) // ROWS_PER_FUNCTION
    count = min(round(totals.rows ** (2 / 9)) + 1, spare, MAX_FUNCTIONS)
    smooth, first = model.smooths[s], int(not model.smooths[s].has_level)
    if count < 1:
        return np.nan
    columns = np.zeros((model.design.common, count))
    ranks = np.linspace(-1, 1, smooth.width)
    columns[model.design.smooths[s]] = np.polynomial.legendre.legvander(ranks, count)[
        :, first : first + count
    ]
    seen = columns.T @ schur.matrix @ columns
    if np.trace(seen) < 1e-8 * totals.information:
        return np.nan
    columns = columns @ inverse_root(model.family.disclosure.weighing(seen))
    pull = request.inverse @ schur.matrix @ columns
    kept = columns - pull
    if np.vdot(kept, schur.matrix @ columns) < MIN_OVERLAP * columns.shape[1]:
        return np.nan
    covariance = kept.T @ meat.common @ kept + request.noise * kept.T @ schur.matrix @ pull
    scores = columns.T @ (schur.vector - schur.matrix @ request.theta)
    local, none = meat.reply.local, np.zeros((1, len(scores), 0))
    spread = BlockPlusLowRank((covariance + covariance.T)[None] / 2, none, none, np.zeros((0, 0)))
    return squared_length_tail(float(scores @ scores), spread, local.excess / local.variance**2)
