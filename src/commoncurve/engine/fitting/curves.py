"""What a fit says of each curve, and the signs that its basis is too stiff."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from commoncurve.engine.fitting.estimate import CurveFacts
from commoncurve.engine.fitting.noise import design_effect
from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.messages.rounds import ResidualTotals

# A robust error at one point rests on about this multiple of rows / edf residuals.
LOCAL_ROWS = 1.5
NEARLY_ALL = 0.8
TREND_LEVEL = 1e-4


def curve_facts(solution: Solved, total: ResidualTotals) -> list[CurveFacts]:
    plan = solution.plan
    return [
        CurveFacts(
            edf=edf,
            functions=basis.size,
            penalty=float(solution.fit.lambdas[s] / solution.totals.rows),
            degrees=_degrees(
                solution, total, edf, total.bins[s, :, 0].sum() / solution.totals.rows
            ),
            density=plan.density(s),
            residuals=total.bins[s, : len(plan.model.smooths[s].bins) + 1],
            variant=basis.variant,
        )
        for s, (basis, edf) in enumerate(zip(solution.basis.bases, solution.edfs, strict=True))
    ]


def curve_notes(plan: Plan, curves: list[CurveFacts], dispersion: float) -> Iterator[str]:
    options, smooths = plan.model.options, plan.model.smooths
    dispersion = 1.0 if plan.model.likelihood.even_scores else dispersion
    for smooth, curve, counts in zip(smooths, curves, plan.histograms, strict=True):
        name = f"s({smooth.name})"
        if not (options.cluster or options.weights) and _trend(curve, dispersion) < TREND_LEVEL:
            yield (
                f"The residuals still rise and fall along {name}, so finer detail is missed and "
                "the intervals are too narrow. Use a larger k=, a lower penalty= or another basis."
            )
        elif curve.edf > NEARLY_ALL * curve.functions and curve.functions < len(counts.values):
            yield (
                f"{name} uses {curve.edf:.0f} of its {curve.functions} functions, so finer detail "
                "may be missed. A larger k= or another basis allows it."
            )


def _degrees(solution: Solved, total: ResidualTotals, edf: float, share: float) -> float:
    """The degrees of freedom of the error at one point, for a curve with this share of the rows."""
    degrees = solution.residual_degrees
    roughness = solution.plan.model.likelihood.roughness
    if solution.plan.model.options.vcov == "model" and not roughness:
        return degrees
    effect = design_effect(solution.plan.model, solution.totals) * (1 + 2 * roughness)
    local = min(degrees, LOCAL_ROWS * degrees * share / effect / max(edf, 1.0))
    if total.clusters:  # Where w is constant within them, their leverages add up to the edf.
        clusters = share * total.cluster_sizes**2 / total.cluster_squared_sizes - 1
        own = total.cluster_leverage * (edf / sum(solution.edfs) if share < 1 else 1.0)
        local = min(local, clusters / max(own / LOCAL_ROWS, 1.0))
    return max(local, 1.0)


def _trend(curve: CurveFacts, dispersion: float) -> float:
    """A conservative p-value for the bins of independent residuals having one mean."""
    assert curve.residuals is not None
    counts, sums, squares = curve.residuals[curve.residuals[:, 0] > 0].T
    if len(counts) < 2:
        return 1.0
    variances = np.maximum(squares, counts * dispersion)
    gaps = sums - counts * np.average(sums / counts, weights=counts**2 / variances)
    return float(chdtrc(len(sums) - 1, np.sum(gaps**2 / variances)))
