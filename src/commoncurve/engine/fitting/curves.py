"""What a fit says of each curve and joint term, and the signs that a basis is too stiff."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from commoncurve.engine.fitting.estimate import CurveFacts, JointFacts
from commoncurve.engine.fitting.solution import Solved
from commoncurve.engine.messages.residuals import ResidualTotals, SiteResiduals
from commoncurve.engine.messages.totals import ErrorTotals
from commoncurve.engine.variance import variance_of
from commoncurve.engine.variance.base import Support
from commoncurve.model.design import Model

NEARLY_ALL = 0.8
TREND_LEVEL = 1e-4


def curve_facts(
    solution: Solved, total: ResidualTotals, local: SiteResiduals | ErrorTotals | None = None
) -> list[CurveFacts]:
    """Curve s has penalty s, since the curves come first and have one each.

    A test is of scores, so the noise in the information takes none of its degrees of freedom.
    """
    plan, rows, found = solution.plan, solution.totals.rows, []
    variance, roughness = variance_of(plan.model.options), plan.model.family.roughness
    for s, smooth in enumerate(plan.model.smooths):
        units = None if local is None else float(variance.units(solution, local)[s])
        support = Support(solution.edfs[s], total.bins[s, :, 0].sum() / rows, units)
        basis = solution.basis.bases[s][0]
        facts = CurveFacts(
            edf=support.edf,
            functions=basis.size,
            penalty=float(solution.fit.lambdas[s] / rows),
            degrees=variance.curve_degrees(solution, total, replace(support, roughness=roughness)),
            test_degrees=variance.curve_degrees(solution, total, support),
            density=plan.density(s),
            residuals=total.bins[s, : len(smooth.bins) + 1],
            percentiles=plan.percentiles(s),
            variant=basis.variant,
        )
        found.append(facts)
    return found


def joint_facts(solution: Solved, total: ResidualTotals) -> list[JointFacts]:
    """The same for the joint terms, each of which has all the rows."""
    model, basis, rows, found = solution.plan.model, solution.basis, solution.totals.rows, []
    variance, roughness = variance_of(model.options), model.family.roughness
    for place, (_, columns) in list(enumerate(model.design.penalised_parts))[len(model.smooths) :]:
        edf, start = solution.edfs[place], basis.blocks[place].start
        own = [penalty.start == start for penalty in basis.penalties.each]
        along_one = max(edf, 1.0) ** (1 / len(model.joints[place - len(model.smooths)].variables))
        facts = JointFacts(
            edf=edf,
            functions=[margin.size for margin in basis.bases[place]],
            penalties=(solution.fit.lambdas[own] / rows).tolist(),
            degrees=variance.curve_degrees(solution, total, Support(edf, roughness=roughness)),
            test_degrees=variance.curve_degrees(
                solution, total, Support(along_one, roughness=roughness)
            ),
            totals=solution.totals.columns[columns],
        )
        found.append(facts)
    return found


def term_notes(solution: Solved, curves: list[CurveFacts]) -> Iterator[str]:
    """A sentence for each curve or joint term that may miss detail."""
    model, distinct = solution.plan.model, [len(h.values) for h in solution.plan.histograms]
    for term, shares in zip(model.joints, solution.shares_used[len(curves) :], strict=False):
        for label in (
            v for v, share in zip(term.variables, shares, strict=False) if share > NEARLY_ALL
        ):
            yield (
                f"{term.title} uses nearly all its functions of {label}, so finer detail may be "
                "missed. A larger k= allows it."
            )
    yield from curve_notes(model, curves, distinct, solution.dispersion)


def curve_notes(
    model: Model, curves: list[CurveFacts], distinct: list[int], dispersion: float
) -> Iterator[str]:
    """Those of the curves, whose variables have so many `distinct` values."""
    options, dispersion = model.options, model.family.dispersion.of_residuals(dispersion)
    for smooth, curve, values in zip(model.smooths, curves, distinct, strict=True):
        name = f"s({smooth.name})"
        if not (options.cluster or options.weights) and _trend(curve, dispersion) < TREND_LEVEL:
            yield (
                f"The residuals still rise and fall along {name}, so finer detail is missed and "
                "the intervals are too narrow. Use a larger k=, a lower penalty= or another basis."
            )
        elif curve.edf > NEARLY_ALL * curve.functions and curve.functions < values:
            yield (
                f"{name} uses {curve.edf:.0f} of its {curve.functions} functions, so finer detail "
                "may be missed. A larger k= or another basis allows it."
            )


def _trend(curve: CurveFacts, dispersion: float) -> float:
    """A conservative p-value for the bins of independent residuals having one mean."""
    assert curve.residuals is not None
    counts, sums, squares = curve.residuals[curve.residuals[:, 0] > 0].T
    if len(counts) < 2:
        return 1.0
    variances = np.maximum(squares, counts * dispersion)
    gaps = sums - counts * np.average(sums / counts, weights=counts**2 / variances)
    return float(chdtrc(len(sums) - 1, np.sum(gaps**2 / variances)))
