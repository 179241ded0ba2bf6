"""What the plots that compare sites need beyond `Facts`: pooled terms, and the sites' curves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from commoncurve.inference.quantiles import t_critical
from commoncurve.inference.random_effects import site_curve
from commoncurve.report.present.facts import INTERCEPT, Curve, Facts, Pooled

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries

# Of a curve's fine grid, every this many points serve for the line of one site.
STRIDE = 4


def pooled_terms(
    fit: Queries, facts: Facts, heterogeneity: pd.DataFrame | None
) -> dict[str, Pooled]:
    """Each term's one value: as fitted if it is shared or random, and else as that table has it."""
    found = {}
    if heterogeneity is not None:
        degrees = fit.estimate.residual_degrees
        if facts.clusters:
            degrees = min(degrees, facts.clusters - 1)
        critical = float(t_critical(facts.level, max(degrees, 1)))
        for row in heterogeneity.dropna(subset=["estimate", "se"]).itertuples():
            ends = row.estimate - critical * row.se, row.estimate + critical * row.se
            found[row.term] = Pooled(round(row.df) + 1, row.estimate, row.se, *ends)
    common = facts.coefficients[facts.coefficients["site"].isna()]
    for row, random in zip(common.itertuples(), facts.is_random(common), strict=True):
        new_site = (row.new_lower, row.new_upper) if random else None
        found[row.term] = Pooled(facts.sites, row.estimate, row.se, row.lower, row.upper, new_site)
    if facts.intercepts_apart:
        del found[INTERCEPT]
    return found


def site_lines(fit: Queries, curve: Curve, s: int) -> pd.DataFrame:
    """Random curve `s`, shrunken, with a column for each site and its variable as the index.

    The values are those of `curve(site=...)`, without the cost of a band for each site.
    """
    estimate = fit.estimate
    random = site_curve(estimate, s)
    assert random is not None
    term, own, _ = random
    grid = curve.table.iloc[:, 0].to_numpy()
    anchor = np.array([] if curve.reference is None else [curve.reference], float)
    at = np.union1d(grid[::STRIDE], grid[np.isin(grid, [grid[-1], *anchor])])
    contrasts = term.spline.matrix(at) - term.spline.matrix(anchor).sum(axis=0)
    mean = estimate.theta[estimate.model.design.smooths[s]]
    values = contrasts @ (mean[:, None] + term.transform @ estimate.sites.values[:, own].T)
    return pd.DataFrame(np.exp(values) if curve.ratio else values, at, estimate.names)
