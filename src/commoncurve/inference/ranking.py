"""Rank fits of the same rows by an information criterion.

With weights, clusters or imputations the likelihood is only a working one. Its AIC then counts
tr(H^-1 V) coefficients in place of the edf, as Lumley and Scott (2015) do for surveys.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.statistics import fit_statistics
from commoncurve.linalg.arrow import Arrow

FIGURES = ["rows", "events", "edf", "deviance", "deviance_explained"]


def side_by_side(fits: Mapping[str, Estimate], rank: bool) -> pd.DataFrame:
    """A row for each fit. With `rank`, `delta_aic` is how far its `aic` lies above the least."""
    table = pd.DataFrame({name: fit_statistics(e)[FIGURES] for name, e in fits.items()}).T
    table = table.astype({"rows": int}).rename_axis("model").reset_index()
    if not rank:
        return table
    (first, one), *others = fits.items()
    criteria = np.array([_criterion(estimate) for estimate in fits.values()])
    for name, other in others:
        if cause := _difference(one, other):
            raise CommonCurveError(
                f"{first!r} and {name!r} cannot be ranked, since {cause}. To see them side by "
                "side, pass rank=False."
            )
    return table.assign(aic=criteria, delta_aic=criteria - criteria.min())


def _difference(one: Estimate, other: Estimate) -> str:
    """What makes two fits' likelihoods those of different data, if anything does."""
    first, second = one.model.options, other.model.options
    counts = [estimate.accounts.total_used for estimate in (one, other)]
    both = one.sums.keys() & other.sums.keys()
    outcomes = [[v.expression for v in e.model.formula.outcomes] for e in (one, other)]
    kinds = [estimate.model.family.likelihood_kind(estimate) for estimate in (one, other)]
    causes = {
        "their outcomes differ": outcomes[0] != outcomes[1],
        f"they used different rows ({counts[0]:,} and {counts[1]:,}). Fit both to the rows that "
        "are complete for both": counts[0] != counts[1]
        or one.events != other.events
        or not all(np.isclose(one.sums[label], other.sums[label], 1e-9, 1e-6) for label in both),
        "their weights, clusters, strata or imputations differ": any(
            getattr(first, name) != getattr(second, name)
            for name in ("weights", "cluster", "strata", "imputation")
        )
        or len(one.imputations) != len(other.imputations),
        "their likelihoods are of different kinds": kinds[0] != kinds[1],
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def _criterion(estimate: Estimate) -> float:
    """NaN where the family has no likelihood, or the fit has not kept what it needs."""
    sums, deviance, model = estimate.summaries, estimate.deviance, estimate.model
    if estimate.inverse is None or sums is None or deviance is None:
        return float(fit_statistics(estimate)["aic"])
    if estimate.random or estimate.totalled:
        return np.nan
    own = Arrow(model.design.layout, sums.gram.sum(axis=1), model.design.common).blocks[1]
    first = len(model.family.unreported)
    trace = np.vdot(estimate.inverse, sums.score_covariance)
    trace += np.vdot(own[:, first:, first:], estimate.sites.covariance[:, first:, first:])

    def at(value: float, parameters: float) -> float:
        return model.family.aic(value, deviance.saturated, estimate.accounts.total_used, parameters)

    # The trace is in the deviance's units, which the likelihood divides by any dispersion.
    slope = (at(deviance.fitted * (1 + 1e-6), 0) - at(deviance.fitted, 0)) / (
        1e-6 * deviance.fitted
    )
    return at(deviance.fitted, float(trace) * slope)
