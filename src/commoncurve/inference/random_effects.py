"""The variances of random effects, and where a new site's true values would lie."""

import numpy as np
import pandas as pd
from msgspec import structs
from scipy.special import ndtri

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
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Design
from commoncurve.model.terms import SiteCurveTerm
from commoncurve.model.terms.linear import INTERCEPT


def site_label(estimate: Estimate) -> str:
    return estimate.model.options.site or "site"


def components_table(estimate: Estimate, level: float) -> pd.DataFrame:
    """The site's variances, and then those of each grouping factor.

    Two levels drawn at random differ by sqrt(2) sd |z|. The median of that, as a ratio, is Larsen
    and Merlo's (2005) median odds ratio.
    """
    check_level(level)
    design, tables = estimate.model.design, []
    if estimate.random is not None:
        maps = design.uncentre(estimate.setup.shifts)[0][:, design.own_names]
        infinite = estimate.sites.separated[0, [mean for _, mean in design.means]] > 0
        tables.append(
            _components(site_label(estimate), estimate.random, design, maps, infinite, level)
        )
    for term, random in zip(
        estimate.model.groups, estimate.groups.random if estimate.groups else (), strict=False
    ):
        own = Design(list(term.terms))
        maps, infinite = np.eye(len(own.names), own.size), np.zeros(len(own.names), bool)
        tables.append(_components(term.label, random, own, maps, infinite, level))
    if not tables:
        raise CommonCurveError(
            "variance_components needs random effects. Add a term such as (1 | g), or fit with "
            "intercept='random' or random=."
        )
    table = pd.concat(tables, ignore_index=True)
    ratio, levels = estimate.model.family.wording.ratio, table["term"] == INTERCEPT
    if ratio and levels.any():
        for name, column in ("", "sd"), ("_lower", "lower"), ("_upper", "upper"):
            gap = np.sqrt(2) * ndtri(0.75) * table[column][levels]
            table[f"median_ratio{name}"] = np.exp(gap.clip(upper=np.log(np.finfo(float).max) - 1))
    return table


def _components(
    group: str, random: RandomEffects, design: Design, maps: Floats, infinite: Bools, level: float
) -> pd.DataFrame:
    """A row for the intercept, each random column and each random curve, in that order.

    A curve's `sd` is the root mean square, over all rows, of a site's departure from the mean.
    A term whose mean is `infinite` has no variance. `maps` gives the named coefficients.
    """
    places = [place for place, _ in design.means]
    names = [design.names[place] for place in places]
    variances = [*random.linear, *(whole for whole, *_ in random.curves)]
    ends = np.array([1 - level, 1 + level]) / 2
    limits = np.sqrt([variance_quantile(variance, ends) for variance in variances])
    table = pd.DataFrame(
        {
            "group": group,
            "term": names + [f"s({term.label})" for term, _ in design.site_curves],
            "sd": np.sqrt([variance.value for variance in variances]),
            "lower": limits[:, 0],
            "upper": limits[:, 1],
            "p_value": list(map(zero_p_value, variances)),
        }
    )
    table.iloc[np.flatnonzero(infinite), 2:] = np.nan
    if len(names) > 1:
        covariance = maps[places] @ random.covariance @ maps[places].T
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
    design, curve = estimate.model.design, estimate.model.smooths[s]
    found = estimate.random.curves if estimate.random else []
    for (term, columns), variances in zip(design.site_curves, found, strict=True):
        if term.label == curve.label and not curve.multiplier:
            own = slice(first := columns.start - design.common, first + term.transform.shape[1])
            return term, own, variances[1:][: len(term.curve_strata)]
    return None
