"""The variances of random effects, and where a new site's true values would lie."""

import numpy as np
import pandas as pd
from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate, RandomEffects, SiteEstimates, Variance
from commoncurve.engine.fitting.variance_law import (
    KNOWN,
    predictive_root,
    variance_quantile,
    zero_p_value,
)
from commoncurve.engine.messages.stacks import take
from commoncurve.errors import CommonCurveError
from commoncurve.inference.quantiles import check_level
from commoncurve.model.terms import SiteCurveTerm


def random_of(estimate: Estimate, what: str) -> RandomEffects:
    if estimate.random is None:
        raise CommonCurveError(
            f"{what} needs random effects. Fit with intercept='random', or with random=."
        )
    return estimate.random


def components_table(estimate: Estimate, level: float) -> pd.DataFrame:
    """A row for the intercept, each random column and each random curve, in that order.

    A curve's `sd` is the root mean square, over all rows, of a site's departure from the mean.
    A term whose mean is infinite has no variance.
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
    infinite = estimate.sites.separated[0, [mean for _, mean in design.means]] > 0
    table.iloc[np.flatnonzero(infinite), 1:] = np.nan
    if len(names) > 1:
        maps = design.uncentre(estimate.setup.shifts)[0][places, design.own_names]
        covariance = maps @ random.covariance @ maps.T
        # A variance far under its sampling error is zero, and has no correlations.
        known = np.array([variance.value > 1e-6 * variance.floor for variance in random.linear])
        sd = np.where(known & ~infinite, np.sqrt(np.diag(covariance)), np.nan)
        correlations = np.clip(covariance / np.outer(sd, sd), -1, 1)
        table = table.join(pd.DataFrame(correlations, columns=[f"corr({name})" for name in names]))
    return table


def with_new_site(estimate: Estimate, level: float) -> Estimate:
    """Add a last site with no rows, whose coefficients are the means. None may be fixed."""
    design, sites, count = estimate.model.design, estimate.sites, len(estimate.names)
    covariance = np.zeros(sites.covariance.shape[1:])
    if estimate.random:
        root = predictive_root(estimate.random, design, level)
        covariance = root @ root.T
    blank = {name: np.zeros_like(values[:1]) for name, values in structs.asdict(sites).items()}
    blank["covariance"], blank["degrees"] = covariance[None], blank["degrees"] + KNOWN
    joined = {name: np.concatenate([getattr(sites, name), blank[name]]) for name in blank}
    setup = take(estimate.setup, np.arange(count + 1) % count)
    return structs.replace(estimate, sites=SiteEstimates(**joined), setup=setup)


def site_curve(estimate: Estimate, s: int) -> tuple[SiteCurveTerm, slice, list[Variance]] | None:
    """If smooth `s` is random: its term, its place among a site's columns, and its variances."""
    design, label = estimate.model.design, estimate.model.smooths[s].name
    found = estimate.random.curves if estimate.random else []
    for (term, columns), variances in zip(design.site_curves, found, strict=True):
        if term.label == label:
            own = slice(columns.start - design.common, columns.stop - design.common)
            return term, own, variances[1:]
    return None
