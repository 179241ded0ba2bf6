"""Allow for what groups and brackets do to a curve.

A row that takes the value w, where its own lay at a mean squared distance v, has the mean
f(w) + f''(w) v / 2. So the fit flattens bends. That bias is estimated from the fitted curve, and
its square joins the robust covariance, as the allowance for smoothing bias does.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.survey import Survey
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.factors import Cholesky
from commoncurve.linalg.penalties import Penalties
from commoncurve.study.brackets import Brackets
from commoncurve.study.letters import Agreement, Reply

# The bias is worth a note once it reaches this many standard errors.
NOTABLE_BIAS = 1.0


def with_flattening(estimate: Estimate, firsts: Sequence[Reply], agreement: Agreement) -> Estimate:
    """`firsts` are the first replies of the sites in the fit."""
    model, covariance, notes = estimate.model, estimate.covariance.copy(), []
    robust = model.options.vcov == "robust"
    for s, (smooth, source) in enumerate(zip(model.smooths, model.sources, strict=True)):
        brackets = agreement.brackets[source]
        rows, squares = sum(_moves(firsts, brackets, source), np.zeros((2, len(brackets.values))))
        if not squares.any():
            continue
        moved = np.sqrt(squares.sum() / rows.sum())
        note = f"Sites grouped {smooth.label!r}, which moved it by {moved:.2g} (root mean square)."
        if estimate.summaries is not None:
            bias = _bias(estimate, s, brackets.values, np.sqrt(squares / np.maximum(rows, 1)))
            covariance += robust * np.outer(bias, bias)
            columns, basis = model.design.smooths[s], smooth.spline.matrix(brackets.values)
            variances = np.vecdot(basis @ estimate.covariance[columns, columns], basis)
            if (size := np.max(np.abs(basis @ bias[columns]) / np.sqrt(variances))) >= NOTABLE_BIAS:
                which = f"for {smooth.levels[0]!r} " if smooth.levels else ""
                effect = "are wider for it" if robust else "do not allow for it"
                note += (
                    f" That may flatten the curve {which}at its sharpest bend by {size:.1f} "
                    f"standard errors, and its intervals {effect}."
                )
        notes += [note] * (note not in notes)
    return structs.replace(estimate, covariance=covariance, notes=[*estimate.notes, *notes])


def _moves(firsts: Sequence[Reply], brackets: Brackets, s: int) -> Iterator[Floats]:
    """Each site's rows in each bracket, and the sum of their squared moves.

    A site tells only its mean squared move. That is shared out by the gaps between its groups.
    """
    for first in firsts:
        assert isinstance(first.message, Survey) and first.opening is not None
        groups = first.message.histograms[s]
        gaps = np.gradient(groups.values) ** 2 if len(groups.values) > 1 else np.ones(1)
        within = first.opening.moved[s] ** 2 * gaps / np.average(gaps, weights=groups.counts)
        place = np.searchsorted(brackets.edges, groups.values, "right")
        squares = within + (brackets.values[place] - groups.values) ** 2
        sums = (groups.counts, groups.counts * squares)
        yield np.array([np.bincount(place, each, len(brackets.values)) for each in sums])


def _bias(estimate: Estimate, s: int, values: Floats, steps: Floats) -> Floats:
    """H^-1 A times the coefficients of f'' v / 2, from second differences at these steps."""
    sums, model = estimate.summaries, estimate.model
    assert sums is not None
    spline, columns = model.smooths[s].spline, model.design.smooths[s]
    basis, shift = spline.matrix(values), np.zeros(len(estimate.theta))
    change = (spline.matrix(values - steps) + spline.matrix(values + steps)) / 2 - basis
    shift[columns] = np.linalg.lstsq(basis, change @ estimate.theta[columns], rcond=1e-6)[0]
    fitted = sums.transform.any(axis=0)  # The means of random terms are not fitted to the totals.
    transform = sums.transform[:, fitted]
    penalty = Penalties(sums.penalties, fitted.size).total(sums.lambdas)[fitted][:, fitted]
    reduced = transform.T @ sums.meat_layout.leading(sums.gram[0, 0], len(shift))
    return transform @ Cholesky(reduced @ transform + penalty).solve(reduced @ shift)
