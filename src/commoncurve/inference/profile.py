"""Each site's outcomes beside those expected of its rows at an average site.

That is indirect standardisation. A row's expected outcome is the fit's without the site's own
effects, at the one level that makes the expected total the observed one. Under the hypothesis that
a site is average, its total O has the mean E and the variance V (1 - V / sum V), where V adds the
model's variances. The factor allows for having fitted that level.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import betainc, gammainc, gammaincinv, ndtr, ndtri

from commoncurve.data.chunk import Factor
from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.levels import in_order
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import build_rows, outcome
from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.prediction.observed import Observed
from commoncurve.inference.quantiles import LEAST_P, check_level
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums


@dataclass(frozen=True)
class Totals:
    """The law of each site's total, from its `mean` and `variance`.

    Counts take the binomial, Poisson or negative binomial law that has them, other amounts that
    cannot be `negative` the gamma, and the rest the normal.
    """

    mean: Floats
    variance: Floats
    counted: bool
    negative: bool

    def below(self, totals: Floats) -> Floats:
        """The chance of a lower total, and half that of an equal one."""
        ratio = self.variance / np.where(self.negative, 1.0, self.mean)
        if self.counted:
            return (self._at_most(totals - 1, ratio) + self._at_most(totals, ratio)) / 2
        if self.negative:
            return np.asarray(ndtr((totals - self.mean) / np.sqrt(self.variance)))
        return np.asarray(gammainc(self.mean / ratio, totals / ratio))

    def _at_most(self, count: Floats, ratio: Floats) -> Floats:
        gap = np.maximum(np.abs(ratio - 1), 1e-8)  # Either law then tends to Poisson's.
        size, first = self.mean / gap, np.maximum(count + 1, 1e-300)
        fewer = betainc(np.maximum(size - count, 1e-300), first, 1 - np.minimum(gap, 1))
        return np.where(ratio < 1, fewer, betainc(size, first, 1 / (1 + gap)))


def profile_table(estimate: Estimate, source: Source, level: float) -> pd.DataFrame:
    """See `Fit.profile`. Its `attrs` have the `variance` of each total, for a funnel."""
    check_level(level)
    _check(estimate)
    family, (names, site, y, trials, eta) = estimate.model.family, _rows(estimate, source)
    for _ in range(100):
        step = trials @ (y - family.mean(eta)) / (trials @ family.slope(eta))
        eta += np.clip(step, -family.unit, family.unit)
        if abs(step) < 1e-12 * (1 + np.abs(eta).max()):
            break
    means = family.mean(eta)
    observed, expected, variance = (
        group_sums(site, trials * each) for each in (y, means, family.variance(means))
    )
    variance *= estimate.dispersion * (1 - variance / variance.sum())
    counted, ratio = family.outcome.events(observed) is not None, family.wording.ratio
    below = Totals(expected, variance, counted, not ratio).below(observed)
    p_values, rows = np.maximum(2 * np.minimum(below, 1 - below), LEAST_P), np.bincount(site)
    tails, each = np.array([[1 - level], [1 + level]]) / 2, 1 if counted else rows
    table = {"site": names, "rows": rows, "observed": observed / each, "expected": expected / each}
    if ratio:
        unit = variance / expected  # What one event is worth, in Jeffreys' limits for a count.
        ends = gammaincinv(observed / unit + 0.5, tails) * unit / expected
        if not counted:  # The amount's own gamma law has its mean as a scale.
            ends = observed / (gammaincinv(expected / unit, 1 - tails) * unit)
        table |= {"ratio": observed / expected, "lower": ends[0] * (observed > 0), "upper": ends[1]}
    else:
        ends = (observed - expected + ndtri(tails) * np.sqrt(variance)) / rows
        table |= {"difference": (observed - expected) / rows, "lower": ends[0], "upper": ends[1]}
    found = pd.DataFrame(table | {"p_value": p_values, "adjusted_p_value": _holm(p_values)})
    found.attrs = {"variance": (variance / each**2).tolist(), "counted": counted}
    return found


def _check(estimate: Estimate) -> None:
    """Refuse a fit in which no row has one outcome to expect at an average site."""
    model, options = estimate.model, estimate.model.options
    model.family.check_totals()
    own = [t.label for t, _ in model.design.linear_terms if t.scope == "site" and not t.random]
    reasons = {
        "the fit has one site": len(estimate.accounts.used) < 2,
        "beside other groups, group_effects() compares the levels": bool(model.groups),
        f"{listing(own[1:] or own)} must be shared or random": bool(set(own) - {"(Intercept)"}),
        "it takes no weights=, cluster= or sparse=": options.weights
        or options.cluster
        or estimate.sparse,
        "it takes no imputation=": options.imputation,
        "site_mean() would adjust away part of each site's effect": bool(model.design.averaged),
    }
    if reason := next((text for text, holds in reasons.items() if holds), ""):
        raise CommonCurveError(f"There is no profile of the sites: {reason}.")


def _rows(estimate: Estimate, source: Source) -> tuple[list[str], Ints, Floats, Floats, Floats]:
    """The sites' names, and each row's site, outcome, trials and predictor from common terms."""
    model, formula, labels, found = estimate.model, estimate.model.formula, [], []
    reader = Observed(estimate, source)
    for chunk in (chunk for part in reader.parts for chunk in reader.checked(part)):
        labels.append(np.array(chunk.site.labels, object)[chunk.site.codes])
        first = Factor(np.zeros(len(chunk), np.int64), [])  # All rows are centred alike.
        rows = build_rows(model, estimate.setup, replace(chunk, site=first), first.codes)
        eta = rows.offset + rows.design.part(slice(rows.own)).times(estimate.theta[None])
        found.append([outcome(model, chunk), rows.counted(np.ones(len(eta))), eta])
    site, names = pd.factorize(np.concatenate([np.zeros(0, object), *labels]))
    if len(names) < 2:
        raise CommonCurveError("A profile needs complete rows at two sites or more.")
    y, trials, eta = np.hstack(found)
    if not np.isfinite(level := model.family.link(np.array(trials @ y / trials.sum()))):
        raise CommonCurveError(
            f"The outcome {formula.response.label!r} never varies in these rows."
        )
    ordered = in_order(names)
    return ordered, Directory(ordered).places(names)[site], y, trials, eta - eta.mean() + level


def _holm(p_values: Floats) -> Floats:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1.0)[np.argsort(order)])
