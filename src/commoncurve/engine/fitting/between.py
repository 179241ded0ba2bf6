"""Whether effects within sites agree with those between them, as random intercepts assume.

Mundlak's test adds each term's mean at the site, c, as a further column. With each site's score s
and precision p for its intercept, as in `reml.mixed`, the score test for those columns has

    U = sum(c s),   Var(U) = sum(p cc') - B H^-1 B',   B = sum(c arms).

One step in them leaves the estimate within sites, theta - H^-1 B' Var(U)^-1 U.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import fdtrc

from commoncurve.engine.fitting.estimate import Between
from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.reml.mixed import Evaluation
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse

LEVEL = 0.01


def between_sites(solution: Solution, at: Evaluation, covariance: Floats) -> Between | None:
    """The test, where there is one, for a theta with this `covariance`."""
    working, transform = solution.working, solution.basis.transform
    if working.plan.model.options.intercept != "random" or not (terms := list(_terms(solution))):
        return None
    names, columns, contrasts = zip(*terms, strict=True)
    intercept = np.linalg.lstsq(at.mixed.axes, np.eye(len(at.mixed.axes))[0])[0]
    precision, spread = (each @ intercept @ intercept for each in (at.precision, at.spread))
    means = working.site_means @ np.transpose(columns)
    centred = means - np.average(means, axis=0, weights=precision)
    means = centred * (np.ptp(means, axis=0) > 1e-9 * np.abs(means).max(axis=0))
    arms, whole = means.T @ (intercept @ at.arms), (means.T * precision) @ means
    information = whole - arms @ at.inverse @ arms.T
    # A term that never varies within a site is its own mean.
    used = np.diag(information) > 1e-6 * np.diag(whole)
    inverse, _, rank = generalised_inverse(information * np.outer(used, used))
    if not 0 < rank < len(means) - 2:
        return None
    step = inverse @ (score := means.T @ (at.scores @ intercept))
    excess, degrees = spread.sum() / precision.sum(), len(means) - rank - 1
    statistic = float(score @ step / rank / excess)
    rows = np.array(contrasts)[used]
    pulls = rows @ transform @ at.inverse @ arms.T * np.sqrt(solution.noise)
    variances = np.vecdot(rows @ covariance, rows) + np.vecdot(pulls @ inverse, pulls)
    each = step[used] ** 2 / np.maximum(np.diag(inverse)[used] * excess, 1e-300)
    return Between(
        names=np.array(names)[used].tolist(),
        fitted=rows @ solution.theta,
        within=rows @ solution.theta - pulls @ step,
        errors=np.sqrt(variances),
        degrees=solution.residual_degrees,
        p_values=fdtrc(1, degrees, each),
        statistic=statistic,
        p_value=max(float(fdtrc(rank, degrees, statistic)), 1e-300),
    )


def between_notes(found: Between | None) -> Iterator[str]:
    """A sentence, if the test rejects, with what the terms' effects are within sites."""
    if found is None or found.p_value >= LEVEL:
        return
    most = np.argsort(found.p_values)[:3]
    each = (
        f"{found.names[k]} is {found.within[k]:.3g} and not {found.fitted[k]:.3g}" for k in most
    )
    yield (
        f"Effects within sites differ from those between them (p = {found.p_value:.1g}), and "
        f"random intercepts mix the two. Within sites, on the link scale, {'; '.join(each)}. For "
        "effects within sites alone, add site_mean(x) for each, or use intercept='site'."
    )


def _terms(solution: Solution) -> Iterator[tuple[str, Floats, Floats]]:
    """Each effect in words, the common coefficients of its column, and its contrast of theta."""
    model = solution.plan.model
    design, identity = model.design, np.eye(model.design.common)
    for curve, columns in zip(model.smooths, design.smooths, strict=True):
        if len(curve.bins) > 1 and not curve.spline.periodic:
            low, high = curve.spline.from_unit(ends := curve.bins[[0, -1]])
            rise = np.diff(curve.spline.unit_matrix(ends), axis=0)[0] @ identity[columns]
            words = f"the rise in s({curve.name}) from {low:.3g} to {high:.3g}"
            yield words, curve.spline.abscissae @ identity[columns], rise
    for term, columns in design.linear_terms:
        if term.scope == "common" and term.kind != "thresholds":
            for name, row in zip(term.names, identity[columns], strict=True):
                yield f"the coefficient of {name}", row, row
