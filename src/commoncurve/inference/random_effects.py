"""The variances of random effects, and where a new site's true values would lie."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec import structs
from scipy.special import chdtrc, chdtri, ndtr, ndtri

from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.estimate import Estimate, RandomEffects, SiteEstimates, Variance
from commoncurve.inference.outcome import LEAST_P
from commoncurve.inference.quantiles import check_level
from commoncurve.protocol.stacks import take
from commoncurve.terms import SiteCurveTerm

# Quantiles of each variance's law that stand for it, and a stride that pairs two sets evenly.
NODES, STRIDE = 233, 144
HALVINGS = 50


def random_of(estimate: Estimate, what: str) -> RandomEffects:
    if estimate.random is None:
        raise CommonCurveError(
            f"{what} needs random effects. Fit with intercept='random', or with random=."
        )
    return estimate.random


def variance_quantile(variance: Variance, share: Floats | float) -> Floats:
    """Where the true variance lies below with this confidence.

    An estimate that was held at the edge of its range is too large, so lower limits undo that.
    """
    value = np.where(np.less(share, 0.5), min(variance.value, variance.unbounded), variance.value)
    scaled = (value + variance.floor) * variance.degrees / chdtri(variance.degrees, share)
    return np.maximum(scaled - variance.floor, 0.0)


def zero_p_value(variance: Variance) -> float:
    """The one-sided p-value that the true variance is zero."""
    ratio = max(1 + min(variance.value, variance.unbounded) / variance.floor, 0.0)
    return max(float(chdtrc(variance.degrees, variance.degrees * ratio)), LEAST_P)


def components_table(estimate: Estimate, level: float) -> pd.DataFrame:
    """A row for the intercept, each random column and each random curve, in that order.

    A curve's `sd` is the root mean square, over all rows, of a site's departure from the mean.
    """
    check_level(level)
    random, design = random_of(estimate, "variance_components"), estimate.model.design
    places = [place for place, _ in design.means]
    names = [design.names[place] for place in places]
    variances = [*random.linear, *(whole for whole, *_ in random.curves)]
    ends = np.array([1 - level, 1 + level]) / 2
    limits = np.sqrt([variance_quantile(variance, ends) for variance in variances])
    table = pd.DataFrame(
        {
            "term": names + [f"s({term.label})" for term, _ in design.site_curves],
            "sd": np.sqrt([variance.value for variance in variances]),
            "lower": limits[:, 0],
            "upper": limits[:, 1],
            "p_value": list(map(zero_p_value, variances)),
        }
    )
    if len(names) > 1:
        maps = design.uncentre(estimate.setup.shifts)[0][places, design.shared :]
        covariance = maps @ random.covariance @ maps.T
        # A variance far under its sampling error is zero, and has no correlations.
        known = [variance.value > 1e-6 * variance.floor for variance in random.linear]
        sd = np.where(known, np.sqrt(np.diag(covariance)), np.nan)
        correlations = np.clip(covariance / np.outer(sd, sd), -1, 1)
        table = table.join(pd.DataFrame(correlations, columns=[f"corr({name})" for name in names]))
    return table


def new_site_reach(
    errors: Floats, variances: Sequence[Variance], shares: Floats, level: float
) -> Floats:
    """The half-width of the range for a new site's true value, about a mean with these `errors`.

    That value departs from the mean with the variance `shares` (points, parts) @ `variances`. The
    range averages over what each variance could be.
    The mean's error grows with it, since that too comes from the sites' spread.
    """
    order = np.arange(NODES)
    draws = np.array(
        [
            variance_quantile(variance, (order * STRIDE**k % NODES + 0.5) / NODES)
            for k, variance in enumerate(variances)
        ]
    )
    floors = shares @ [variance.floor for variance in variances]
    fitted = np.maximum(shares @ [variance.value for variance in variances] + floors, 1e-300)
    between = shares @ draws
    growth = np.maximum(between + floors[:, None], between) / fitted[:, None]
    spreads = np.sqrt(between + errors[:, None] ** 2 * growth) + 1e-300
    low, high = np.zeros(len(errors)), 10 * spreads.max(axis=1)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        short = ndtr(middle[:, None] / spreads).mean(axis=1) < (1 + level) / 2
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return low


def with_new_site(estimate: Estimate, level: float) -> Estimate:
    """Add a last site with no rows, whose coefficients are the means. None may be fixed.

    Their covariance is widened as `new_site_reach` would, so that normal quantiles serve.
    """
    design, sites, count = estimate.model.design, estimate.sites, len(estimate.names)
    covariance = np.zeros(sites.covariance.shape[1:])
    if random := estimate.random:
        pairs = list(zip(random.axes.T[:, :, None], random.principal, strict=True))
        for (term, columns), (_, *variances) in zip(design.site_curves, random.curves, strict=True):
            own = np.eye(len(covariance))[:, columns.start - design.common :]
            pairs += [
                (own[:, part], each) for part, each in zip(term.parts, variances, strict=True)
            ]
        for axes, variance in pairs:
            reach = new_site_reach(np.zeros(1), [variance], np.ones((1, 1)), level)[0]
            covariance += axes @ axes.T * (reach / ndtri((1 + level) / 2)) ** 2
    blank = {name: np.zeros_like(values[:1]) for name, values in structs.asdict(sites).items()}
    blank["covariance"] = covariance[None]
    joined = {name: np.concatenate([getattr(sites, name), blank[name]]) for name in blank}
    setup = take(estimate.setup, np.arange(count + 1) % count)
    return structs.replace(estimate, sites=SiteEstimates(**joined), setup=setup)


def site_curve(estimate: Estimate, s: int) -> tuple[SiteCurveTerm, slice, list[Variance]] | None:
    """If smooth `s` is random: its term, its place among a site's columns, and its variances."""
    design, label = estimate.model.design, estimate.model.smooths[s].label
    found = estimate.random.curves if estimate.random else []
    for (term, columns), variances in zip(design.site_curves, found, strict=True):
        if term.label == label:
            own = slice(columns.start - design.common, columns.stop - design.common)
            return term, own, variances[1:]
    return None
