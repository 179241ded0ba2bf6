"""Random intercepts and slopes in a private study, from the sites' noised tables.

The study runs with those terms fixed at each site, and nothing more leaves one. The tables then
stand in for the sites' rows in the REML of `mixed`: a site's estimates a, with the precision G,
have the normal equations G x = G a. This is a multivariate random-effects meta-analysis.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate, SiteEstimates, Summaries
from commoncurve.engine.fitting.limits import MAX_BIAS
from commoncurve.engine.fitting.plan import MIN_RANDOM_SITES
from commoncurve.engine.fitting.variance_errors import Information
from commoncurve.engine.fitting.variance_law import KNOWN, shrinkage_error
from commoncurve.engine.reml.criterion import Problem
from commoncurve.engine.reml.mixed import Evaluation, Mixed, best_prior, coordinates
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.arrow import SitePrior, generalised_inverse, shrunken_inverse
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.penalties import Penalties
from commoncurve.model.coding import shared_terms, terms_like
from commoncurve.model.design import Model, width
from commoncurve.model.options import Options

NOTE = (
    "The random effects are estimated from the sites' tables. A site that withheld a coefficient "
    "adds nothing to its mean or its variance."
)


def as_fixed(options: Options) -> Options:
    """The model that the sites are asked about."""
    if not options.mixed:
        return options
    return structs.replace(
        options,
        intercept="site" if options.intercept == "random" else options.intercept,
        shared=tuple(term.label for term in shared_terms(options)),
        random=(),
    )


@dataclass(frozen=True)
class _Tables:
    """Each site's estimates (m, q) in the mixed model's columns, where they are `known`.

    They are weighted by `precision` (m, q, q), and times it have the covariance `meat`. Their error
    moves with theta's by `loading` (m, q, K).
    """

    values: Floats
    known: Bools
    precision: Floats
    meat: Floats
    loading: Floats


def with_random_effects(fixed: Estimate, options: Options) -> Estimate:
    """The estimate of the model in `options`, given that of `as_fixed(options)`."""
    model, shifts, kept = _mixed_model(fixed, options)
    design, tables = model.design, _tables(fixed, model, shifts, kept)
    _check_tables(model, tables)
    mixed = _as_mixed(model, tables)
    prior = best_prior(mixed, SitePrior(mixed.fixed, mixed.axes))[0]
    at = Evaluation(mixed, mixed.root_of(prior))
    information = Information(at)

    # The means are weighted averages of the tables, so theta's error reaches them too.
    means, count = [design.shared.start + mean for _, mean in design.means], len(design.means)
    to_means = mixed.axes[design.random] @ at.inverse
    weights = to_means @ at.left @ mixed.to_random @ tables.precision
    carry = np.eye(design.common)[:, kept]
    theta, covariance = carry @ fixed.theta, np.zeros((design.common, design.common))
    theta[means] = np.einsum("jrq,jq->r", weights, tables.values)
    carry[means] = (weights @ tables.loading).sum(axis=0)
    covariance[np.ix_(means, means)] = to_means @ at.spread.sum(axis=0) @ to_means.T
    _check_bias(fixed, model, tables, weights, np.sqrt(np.diag(covariance)[means]), prior)
    covariance += carry @ fixed.covariance @ carry.T

    inverse, null, _ = shrunken_inverse(tables.precision, prior)
    place = np.eye(len(design.random))[:, design.random]
    arms = np.zeros((*tables.values.shape, design.common))
    arms[:, :, kept], arms[:, :, means] = -tables.loading, place
    degrees = np.ones((len(arms), len(design.names)))
    degrees[:, np.setdiff1d(range(len(design.names)), np.array(means) - design.shared.start)] = (
        fixed.sites.degrees
    )
    for (own, mean), row in zip(design.means, mixed.axes[design.random], strict=True):
        degrees[:, mean] = information.degrees(row[None])
        degrees[~tables.known[:, own - design.own_names.start], own] = KNOWN
    separated = np.zeros(degrees.shape, np.int64)
    separated[:, kept[design.shared] - design.shared.start] = fixed.sites.separated[
        :, : width(design.shared) - count
    ]
    random = information.effects(design, design.uncentre(shifts)[0], 1.0)
    scores = np.einsum("jik,jk->ji", tables.precision, tables.values - place @ theta[means])
    added = shrinkage_error(random, design, tables.precision, scores, 1.0)
    sites = structs.replace(
        fixed.sites,
        values=np.einsum("jik,jk->ji", inverse, scores),
        z_on_x=inverse @ tables.precision @ arms,
        covariance=inverse + inverse @ (tables.meat - tables.precision) @ inverse + added,
        cross=np.zeros_like(arms),
        null=null,
        degrees=degrees,
        separated=separated,
    )
    return structs.replace(
        fixed,
        model=model,
        setup=structs.replace(fixed.setup, shifts=shifts),
        theta=theta,
        covariance=(covariance + covariance.T) / 2,
        sites=sites,
        summaries=fixed.summaries and _widened(fixed.summaries, design.common, kept),
        random=random,
        notes=[*fixed.notes, NOTE],
    )


def _mixed_model(fixed: Estimate, options: Options) -> tuple[Model, Floats, Ints]:
    """The model, its shifts, and the places of the fixed model's common columns within its own."""
    before = fixed.model
    terms = terms_like(before, options)
    model = structs.replace(before, options=options, terms=terms).with_extra(before.extra)
    design, told = model.design, np.array([not null.any(axis=1).all() for null in fixed.sites.null])
    shifts = np.zeros((len(told), len(design.shifted)))
    for column, label in zip(shifts.T, design.shifted, strict=True):
        if label in before.design.shifted:
            column[:] = fixed.setup.shifts[:, before.design.shifted.index(label)]
    if options.intercept == "random" and told.any():
        shifts[:] = shifts[told].mean(axis=0)
    return (
        model,
        shifts,
        np.delete(
            np.arange(design.common), [design.shared.start + mean for _, mean in design.means]
        ),
    )


def _tables(fixed: Estimate, model: Model, shifts: Floats, kept: Ints) -> _Tables:
    """Move each site's coefficients from its own centring to the model's."""
    before, after, sites = fixed.model.design, model.design, fixed.sites
    old = before.uncentre(fixed.setup.shifts)[:, before.own_names]
    new, named = after.uncentre(shifts)[:, after.own_names], width(after.own_named)
    undo = np.linalg.inv(new[:, :, width(after.shared) : width(after.shared) + named])
    maps, on_theta = (
        np.tile(np.eye(len(after.random)), (len(old), 1, 1)),
        np.zeros_like(sites.z_on_x),
    )
    maps[:, :named] = undo @ old[:, :, before.own_names]
    shared = new[:, :, kept[after.shared] - after.shared.start]
    on_theta[:, :named, before.shared] = undo @ (old[:, :, before.shared_names] - shared)
    known = ~((maps != 0) @ sites.null.any(axis=2, keepdims=True))[:, :, 0]
    both = known[:, :, None] * known[:, None]
    precision = generalised_inverse(maps @ _steady(sites) @ maps.swapaxes(1, 2) * both)[0]
    meat = precision @ maps @ sites.covariance @ maps.swapaxes(1, 2) @ precision
    values = np.einsum("jik,jk->ji", maps, sites.values) + on_theta @ fixed.theta
    loading = on_theta - maps @ sites.z_on_x
    return _Tables(values * known, known, precision, meat, loading)


def _steady(sites: SiteEstimates) -> Floats:
    """Each site's model variances, times the mean over sites of robust over model covariances.

    A small site's robust covariance is so noisy that weighting by it would inflate the variance.
    """
    variances = np.einsum("jii->ji", sites.inverse) * sites.typical_weight[:, None]
    scales = np.sqrt(variances * ~sites.null.any(axis=2))
    products = scales[:, :, None] * scales[:, None]
    ratios = np.divide(sites.covariance, products, out=np.zeros_like(products), where=products > 0)
    counts = np.sqrt(np.maximum((scales > 0).sum(axis=0), 1))
    return products * ratios.sum(axis=0) / np.outer(counts, counts)


def _as_mixed(model: Model, tables: _Tables) -> Mixed:
    """The common columns are the means along the axes, and the noise is known to be 1."""
    gram, fixed = tables.precision, np.eye(tables.known.shape[1])[:, ~model.design.random]
    left = np.eye(len(fixed)) - gram @ shrunken_inverse(gram, SitePrior(fixed, fixed[:, :0]))[0]
    axes, slots = coordinates(model.design, (left @ gram).mean(axis=0), gram.mean(axis=0))
    to_random, count = axes.T @ left, axes.shape[1]
    reduced, rhs = to_random @ gram @ axes, np.einsum("jrq,jq->jr", to_random @ gram, tables.values)
    excess = to_random @ (tables.meat - gram) @ to_random.swapaxes(1, 2)
    problem = Problem(reduced.sum(axis=0), rhs.sum(axis=0), 0.0, Penalties([], count), 0.0, 1.0)
    return Mixed(
        fixed, axes, slots, to_random, reduced, reduced, rhs, problem, np.zeros(0), {}, 1e-7, excess
    )


def _check_tables(model: Model, tables: _Tables) -> None:
    """Refuse a random term that too few sites have released."""
    few = tables.known[:, model.design.random].sum(axis=0) < MIN_RANDOM_SITES
    if few.any():
        names = np.array([model.design.names[own] for own, _ in model.design.means])
        raise CommonCurveError(
            f"Fewer than {MIN_RANDOM_SITES} sites' tables give {listing(names[few].tolist())}, so "
            "its variance cannot be estimated. Start a study in which it is not random."
        )


def _check_bias(
    fixed: Estimate,
    model: Model,
    tables: _Tables,
    weights: Floats,
    errors: Floats,
    prior: SitePrior,
) -> None:
    """Refuse where sites have so few events that a mean of their tables would be biased.

    An estimate with the variance V moves with its weight, which biases a mean by up to V / 2. And
    a site withholds for want of events, so those rows' effects may lie a standard deviation off.
    """
    assert fixed.tables is not None
    random, rows = (
        model.design.random,
        np.array([fixed.accounts.used[name] for name in fixed.names]),
    )
    variances = np.einsum("jii->ji", generalised_inverse(tables.precision)[0])[:, random]
    typical = (np.einsum("jii->ji", weights[:, :, random]) * variances).sum(axis=0)
    arms = model.design.leverage_arms(fixed.tables.mean_squares)[random]
    spread = np.sqrt(typical + np.square(prior.root[random]).sum(axis=1))
    bias = typical * arms / 2 + rows @ ~tables.known[:, random] / rows.sum() * spread
    if (biased := bias / model.family.unit > 2 * MAX_BIAS * errors).any():
        names = np.array([model.design.names[own] for own, _ in model.design.means])
        raise CommonCurveError(
            f"The sites have too few events for their tables to give the mean of "
            f"{listing(names[biased].tolist())} without bias. Start a study with it in shared=, "
            "and an intercept at each site."
        )


def _widened(summaries: Summaries, common: int, kept: Ints) -> Summaries:
    """The same totals, with columns of zeros for the means, on which they do not bear."""
    place = np.eye(common)[:, kept]

    def packed(values: Floats) -> Floats:
        return (place @ values.reshape(len(kept), -1) @ place.T).reshape(1, 1, -1)

    more = ((0, 0), (0, common - len(kept)))
    return structs.replace(
        summaries,
        gram=packed(summaries.gram),
        rhs=summaries.rhs @ place.T,
        meat=packed(summaries.meat),
        meat_layout=Layout(common),
        score_covariance=place @ summaries.score_covariance @ place.T,
        transform=np.pad(place @ summaries.transform, more),
        theta=place @ summaries.theta,
        skewness=None,
    )
