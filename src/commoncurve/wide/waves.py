"""The parts of the model that the correction guards, as combinations of the design's columns."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import ndtri

from commoncurve.engine.fitting.plan import Plan
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.wide.messages import WAVES

# A curve's later waves together have this share of the first one's level.
LATER_SHARE = 0.25


@dataclass(frozen=True)
class Guarded:
    """Target t is the design times column t of `maps`, and is part of the term `labels[t]`.

    `weights` are their shares of a test's level. All are `leading` but a curve's later waves.
    """

    maps: Floats
    labels: list[str]
    weights: Floats
    leading: Bools


def guarded(plan: Plan) -> Guarded:
    """A few slow waves in each smooth variable, and every column of the formula's terms.

    The first wave is the variable's normal score, in which a sum of many small effects is linear.
    The others are polynomials in its rank. Curves by a factor are guarded together.
    """
    design, maps, labels, weights = plan.model.design, [], [], []
    for (smooth, columns), counts in zip(design.smooth_terms, plan.survey.histograms, strict=True):
        unit = smooth.spline.to_unit(counts.centres)
        order = np.argsort(unit)
        ranks = (np.cumsum(counts.counts[order]) - counts.counts[order] / 2) / counts.counts.sum()
        ranks = np.interp(smooth.spline.abscissae, unit[order], ranks)
        maps.append(np.zeros((design.size, WAVES)))
        waves = np.column_stack([ndtri(ranks), legvander(2 * ranks - 1, WAVES)[:, 2:]])
        maps[-1][columns] = np.tile(waves, (len(smooth.parts), 1))
        labels += [smooth.name] * WAVES
        weights += [1.0] + [LATER_SHARE / (WAVES - 1)] * (WAVES - 1)
    for term, columns in design.linear_terms:
        if term.variables and not (term.random and term.scope == "site"):  # The mean is guarded.
            maps.append(np.eye(design.size, term.width, -columns.start))
            labels += [term.label] * term.width
            weights += [1 / term.width] * term.width
    places = np.arange(len(labels))
    leading = (places % WAVES == 0) | (places >= WAVES * len(design.smooth_terms))
    return Guarded(np.hstack(maps), labels, np.array(weights), leading)
