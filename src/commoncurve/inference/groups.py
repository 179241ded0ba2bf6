"""Curves by group: the difference of two, and the test that all have one shape."""

import numpy as np
from scipy.linalg import null_space

from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.estimate import Estimate


def spline_map(
    estimate: Estimate, s: int, against: int | None = None, level_cancels: bool = False
) -> Floats:
    """The map (B-splines, K) from theta to the coefficients of a curve as it is reported.

    A difference holds the shared effect of the factor, and a varying coefficient that of its
    number. B-splines add up to one, so such an effect adds to every coefficient.
    """
    model, identity = estimate.model, np.eye(estimate.model.design.common)
    curve, design = model.smooths[s], model.design
    found = identity[design.smooths[s]]
    if against is not None:
        if against == s or model.sources[against] != model.sources[s]:
            raise CommonCurveError("against= names another level of the factor that by= does.")
        found = found - identity[design.smooths[against]]
    shared = [term.label for term, _ in design.linear_terms if term.scope == "common"]
    if level_cancels or curve.by is None or (curve.levels and against is None):
        return found
    if curve.by not in shared:
        if curve.multiplier:  # Each site adds its own coefficient to this.
            return found
        raise CommonCurveError(
            f"Each site has its own effect of {curve.by!r}, so the levels' curves differ by "
            "another constant at each. Name it in shared= or random=, or give reference=."
        )
    rows = design.uncentre(estimate.setup.shifts[:1])[0, : design.shared, : design.shared]
    for sign, k in ((1, s), (-1, against)):
        if k is not None:
            marks = frozenset((curve.by, level) for level in model.smooths[k].levels)
            key = (frozenset([] if marks else [curve.by]), marks)
            if key in design.keys[: design.shared]:  # The baseline has none.
                found[:, design.linear :] += sign * rows[design.keys.index(key)]
    return found


def level_contrasts(shares: Floats) -> Floats:
    """Columns (levels, levels - 1) with mean 0 and variance 1, where levels have these shares."""
    root = np.sqrt(shares / shares.sum())
    return np.asarray(null_space(root[None])) / root[:, None]
