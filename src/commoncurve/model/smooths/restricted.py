"""Restricted cubic splines: cubic between a few knots, and straight beyond the outer ones.

Beside 1 and w, knots t_1 to t_k give the k - 2 functions d_j - d_(k-1), where

    d_j(w) = ((w - t_j)+**3 - (w - t_k)+**3) / (t_k - t_j).
"""

from functools import cache, partial

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.basis import Basis, Candidates, Setting, from_features
from commoncurve.model.smooths.histogram import Histogram, counted_quantiles
from commoncurve.model.smooths.spline import Spline


def restricted(setting: Setting) -> Candidates:
    """The spline that sites evaluate has these knots, and also the ends of the range."""
    given, low, high = setting.knots, setting.low, setting.high
    knots = _at_quantiles(setting.counts, given) if isinstance(given, int) else np.array(given)
    said = ", ".join(f"{knot:.6g}" for knot in knots)
    unit = (knots - low) / (high - low)
    if np.diff(unit).min() < 1e-6:
        raise CommonCurveError(
            f"Ties put the knots at {said}. Ask for fewer, or list different values in knots=."
        )
    if unit[0] < 0 or unit[-1] > 1:
        raise CommonCurveError(f"The knots {said} must lie in the range, {low:g} to {high:g}.")
    spline = Spline(np.r_[0, unit[np.abs(unit - 0.5) < 0.5 - 1e-9], 1], 3, low, high)
    return Candidates(spline, [[cache(partial(_basis, spline, unit, f"knots at {said}"))]])


def _at_quantiles(counts: Histogram, count: int) -> Floats:
    """Harrell's quantiles, which are evenly spaced between the outer two."""
    outer = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
    return counted_quantiles(counts.centres, counts.counts, np.linspace(outer, 1 - outer, count))


def _basis(spline: Spline, knots: Floats, variant: str) -> Basis:
    at = spline.abscissae[:, None]
    cubes = (at - knots).clip(0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return from_features(np.hstack([at**0, at]), spline.interpolate(d[:, :-1] - d[:, -1:]), variant)
