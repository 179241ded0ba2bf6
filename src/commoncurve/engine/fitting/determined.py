"""Refuse a model that the rows cannot determine."""

from typing import Any

import numpy as np

from commoncurve.engine.fitting.basis import Reparameterisation
from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import scaled_eigh
from commoncurve.model.terms import LinearTerm

NOTHING_LEFT = (
    "is constant at each site, or the linear terms give it exactly, so nothing is left for a curve"
)


def check_determined(
    plan: Plan, totals: WorkingTotals, basis: Reparameterisation, reduced: Floats, degrees: float
) -> None:
    """Refuse a model that leaves no rows or no noise, or has unpenalised columns that repeat."""
    model, design = plan.model, plan.model.design
    if degrees < 2:  # A variance needs one, and its error another.
        raise CommonCurveError(
            f"Too few rows are left for the curve: each site has {design.size - design.common:,} "
            f"coefficient(s) of its own, and the largest has {plan.rows.max():,} row(s). Pass many "
            "numeric columns as sparse=, or give terms one coefficient for all sites with shared=, "
            "and let small sites borrow strength with intercept='random'."
        )
    weighted, left = totals.columns * totals.information / totals.rows, np.diag(totals.matrix)
    sizes = [
        part.sizes(weighted[columns], left[columns]) for part, columns in design.penalised_parts
    ]
    free, squares = basis.unpenalised, np.concatenate([*sizes, totals.shared_squares])
    squares = squares @ basis.transform[:, free] ** 2
    values, vectors, _ = scaled_eigh(reduced[np.ix_(free, free)], squares)
    if (lost := values < 1e-10).any():
        labels: list[str] = []
        for (term, _), block in zip(design.common_parts, basis.blocks, strict=True):
            if isinstance(term, LinearTerm):
                labels += term.names
            else:
                labels += [term.title] * (block.stop - block.start)
        involved = np.array(labels)[free][np.abs(vectors[:, lost]).max(axis=1) > 1e-4].tolist()
        advice = " Centre any term that is nearly constant."
        raise CommonCurveError(
            f"The data do not determine {listing(dict.fromkeys(involved))}. Either it does not "
            "vary within sites, or other terms repeat it, or it has penalty=0 and too large a k."
            + (advice if model.options.intercept == "common" else "")
        )
    whole, unexplained = model.family.dispersion.unexplained(totals)
    if leaves_nothing(unexplained, whole, totals.outcome_squares):
        raise CommonCurveError(
            f"The outcome {model.formula.response.label!r} {NOTHING_LEFT}."
            + (" Or one weight dwarfs all the others." if model.options.weights else "")
        )


def leaves_nothing(unexplained: Any, whole: Any, of_means: Any) -> Any:
    """Whether a sum of squares is lost in the rounding of that about the means, or of theirs."""
    return unexplained <= 1e-29 * of_means + 1e-14 * whole
