"""The test that a curve is flat, whether or not it holds the model's intercept."""

import numpy as np

from commoncurve.fitting.estimate import Estimate
from commoncurve.inference.curve_test import curve_test
from commoncurve.inference.quadratic import weighted_tail
from commoncurve.inference.site_scores import directions, make_units, nuisance, summaries_of


def flat_test(estimate: Estimate, s: int) -> tuple[float, float]:
    """The statistic and p-value of `curve_test`, with the level of curve `s` left free."""
    model = estimate.model
    smooth = model.smooths[s]
    if not smooth.has_level:
        result = curve_test(estimate, 0, s, "combined")
        return result.statistic, result.p_value
    summaries = summaries_of(estimate, "test_curve")
    units = make_units(estimate, summaries, by_piece=True, apart=False)
    fitted = nuisance(summaries, units, s, model.design.constant[: model.design.common, None])
    fixed = None if smooth.penalty is None else float(summaries.lambdas[s])
    columns = directions(summaries, units, s, fitted, fixed)
    score = columns.T @ units.score(fitted @ (fitted.T @ units.schur.vector))
    contrasts = columns - fitted @ (fitted.T @ units.matrix @ columns)
    value, weights = score @ score, np.linalg.eigvalsh(contrasts.T @ units.covariance @ contrasts)
    p_value = weighted_tail(np.array([value]), weights[None], estimate.curves[s].degrees)[0]
    return float(value / estimate.dispersion), float(p_value)
