"""What a fit says of each curve, and the signs that its basis is too stiff."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from commoncurve.fitting.estimate import CurveFacts
from commoncurve.fitting.plan import Plan
from commoncurve.fitting.working import Solution
from commoncurve.protocol.messages import SiteErrors

NEARLY_ALL = 0.8
TREND_LEVEL = 1e-4


def curve_facts(
    plan: Plan, solution: Solution, sums: SiteErrors, degrees: list[float]
) -> list[CurveFacts]:
    return [
        CurveFacts(
            edf=solution.edfs[s],
            functions=basis.size,
            penalty=float(solution.solved.lambdas[s] / plan.rows.sum()),
            degrees=degrees[s],
            density=plan.density(s),
            residuals=sums.bins[:, s, : len(plan.model.bins[s]) + 1].sum(axis=0),
            variant=basis.variant,
        )
        for s, basis in enumerate(solution.frame.bases)
    ]


def curve_notes(plan: Plan, curves: list[CurveFacts], scale: float) -> Iterator[str]:
    options, smooths = plan.model.options, plan.model.formula.smooths
    for smooth, curve, counts in zip(smooths, curves, plan.survey.histograms, strict=True):
        name = f"s({smooth.variable.label})"
        if not (options.cluster or options.weights) and _trend(curve, scale) < TREND_LEVEL:
            yield (
                f"The residuals still rise and fall along {name}, so finer detail is missed and "
                "the intervals are too narrow. Use a larger k=, a lower penalty= or another basis."
            )
        elif curve.edf > NEARLY_ALL * curve.functions and curve.functions < len(counts.values):
            yield (
                f"{name} uses {curve.edf:.0f} of its {curve.functions} functions, so finer detail "
                "may be missed. A larger k= or another basis allows it."
            )


def _trend(curve: CurveFacts, scale: float) -> float:
    """A conservative p-value for the binned residuals having mean zero, if they are independent."""
    assert curve.residuals is not None
    counts, sums, squares = curve.residuals[curve.residuals[:, 0] > 0].T
    squares = np.maximum(squares, counts * scale)
    return float(chdtrc(len(sums), np.sum(sums**2 / squares))) if len(sums) else 1.0
