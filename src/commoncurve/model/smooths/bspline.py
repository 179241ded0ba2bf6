"""The default basis: cubic splines, with a penalty that suits the way in which the rows lie.

Every penalty here is integral(v(w) f''(w)**2), so a line in w is free and REML can compare them.

- v = 1 is always among them.
- A long tail has the scale t of `crowding`, and v = (dw/dt)**3. That is integral((f_tt - f_t)**2)
  over t: a curve may bend as much between 1 and 10 as between 100 and 1,000.
- Rows that are uneven in another way have the squared spacing of the knots.

A heap at an end adds a jump to each.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.model.smooths.basis import Basis, Candidates, Setting, from_features
from commoncurve.model.smooths.crowding import Heap, LogScale, heaps, log_scale
from commoncurve.model.smooths.knots import thin
from commoncurve.model.smooths.sobolev import LADDER, knots_and_rungs, smooth_functions
from commoncurve.model.smooths.spline import Spline

# The spacing is tried as a weight where knots are this much further apart in one place than in
# another. A second penalty is taken if it improves the REML score by this much, which is a Bayes
# factor of 20.
UNEVEN = 5.0
EVIDENCE = 6.0
# A jump's prior SD, over that of the curve about its line. A free jump would be infinite where the
# heap has no events, and a far larger SD would let it hide a faint bend.
JUMP = 3.0
Weights = Callable[[Spline], Floats]


def bspline(setting: Setting) -> Candidates:
    """A given `penalty` is a lambda for v = 1, so it brings no scale or jump that is not named."""
    counts, chosen = setting.counts, setting.penalty is None
    scale, jumps = None, []
    if setting.scale == "log" or (chosen and setting.scale is None):
        scale = log_scale(counts, forced=setting.scale == "log")
    if setting.jump or (chosen and setting.jump is None):
        jumps = heaps(counts, forced=bool(setting.jump))
    ladder = LADDER[: max(1, len(LADDER) - setting.halvings)]
    breaks, rungs, refinable = knots_and_rungs(setting, 3, ladder, LADDER[-1], scale)
    smooth = Spline(breaks, 3, setting.low, setting.high)
    spline, spacing = _with_steps(smooth, jumps), np.diff(thin(breaks, 16))
    kinds: list[tuple[Weights, str]] = [(lambda coarse: np.ones(1), "")]
    if scale is not None:
        tail = f"a log scale, for its long {'upper' if scale.upper else 'lower'} tail"
        kinds = [(partial(_stretched, scale), tail), *kinds * (chosen and setting.scale is None)]
    elif chosen and setting.scale is None and spacing.max() >= UNEVEN * spacing.min():
        kinds.append((_spaced, "less smoothing where its rows are dense"))
    ladders = [
        [cache(partial(_basis, spline, thin(breaks, n), jumps, *kind)) for n in rungs]
        for kind in kinds
    ]
    return Candidates(spline, ladders, refinable, -EVIDENCE)


def _stretched(scale: LogScale, coarse: Spline) -> Floats:
    edges = scale(coarse.from_unit(coarse.breaks))
    return scale.stretch(scale.inverse((edges[1:] + edges[:-1]) / 2)) ** 3


def _spaced(coarse: Spline) -> Floats:
    """The squared width of each interval relative to even ones, averaged with its neighbours'."""
    logs = np.log(np.diff(coarse.breaks) * (len(coarse.breaks) - 1))
    reach = max(1, len(logs) // 16)
    window = np.full(2 * reach + 1, 1 / (2 * reach + 1))
    return np.exp(2 * np.convolve(np.pad(logs, reach, mode="edge"), window, "valid"))


def _gap(spline: Spline, heap: Heap) -> Floats:
    """On the unit scale, the stretch beside the heap that no row or knot lies in."""
    start, stop = spline.to_unit(np.array([heap.value, heap.nearest]))
    inside = spline.breaks[(spline.breaks - start) * (stop - spline.breaks) > 1e-20]
    return np.array([start, min([stop, *inside], key=lambda knot: abs(knot - start))])


def _with_steps(spline: Spline, jumps: list[Heap]) -> Spline:
    """Add the four knots over which a cubic spline can go from one level to another."""
    breaks = spline.breaks
    for heap in jumps:
        start, end = _gap(spline, heap)
        knots = np.linspace(start, end, 4)
        apart = np.abs(knots[:, None] - breaks).min(axis=1) > 1e-3 * abs(knots[1] - knots[0])
        breaks = np.union1d(breaks, knots[apart & (knots > 0) & (knots < 1)])
    return Spline(breaks, 3, spline.low, spline.high)


def _basis(
    spline: Spline, breaks: Floats, jumps: list[Heap], weights: Weights, words: str
) -> Basis:
    """The splines on these `breaks`, with any jumps. Each inner one may be a corner or a step."""
    coarse = Spline(breaks, 3, spline.low, spline.high)
    free, features = smooth_functions(spline, breaks, 2, weights(coarse))
    bends = features - free @ np.linalg.lstsq(free, features)[0]
    size, said = JUMP * np.sqrt(np.mean(np.vecdot(bends, bends))), [words] * bool(words)
    for heap in jumps:
        features = np.column_stack([features, size * _jump(spline, heap)])
        said.append(f"a jump at {heap.value:g}, where {heap.share:.0%} of the rows lie")
    basis = from_features(free, features, ", and ".join(said))
    beyond = spline.abscissae[:, None] - breaks[1:-1]
    found = (basis.transform * (basis.penalty > 0)).T @ np.hstack([beyond.clip(0), beyond > 0])
    return replace(basis, breaks=found / np.linalg.norm(found, axis=0))


def _jump(spline: Spline, heap: Heap) -> Floats:
    """The coefficients of the function that is 1 at the heap, and 0 three knots further in."""
    place = int(np.abs(spline.breaks - spline.to_unit(np.array(heap.value))).argmin())
    functions = np.arange(spline.size)  # Those from `place` to `place` + 2 are not 0 at that knot.
    raised = functions <= place + 2 if heap.nearest > heap.value else functions >= place
    return raised.astype(float)
