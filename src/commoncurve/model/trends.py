"""The columns whose effects the test of proportional hazards lets change with time."""

import numpy as np
from numpy.polynomial.legendre import legvander

from commoncurve.arrays import Floats
from commoncurve.model.design import Model

# A curve is tried in its smoothest few shapes. Its fitted one would be flat if the effect reversed.
CURVE_SHAPES = 3


def trend_columns(model: Model) -> tuple[Floats, list[str]]:
    """The map (P, d) from the design to those columns, and the term that each belongs to.

    A term that each site fits for itself is given one trend for all sites.
    """
    design, blocks, labels = model.design, [], []
    for smooth, columns in zip(model.smooths, design.smooths, strict=True):
        shapes = min(CURVE_SHAPES, smooth.width - 1)
        block = np.zeros((design.size, shapes))
        block[columns] = legvander(np.linspace(-1, 1, smooth.width), shapes)[:, 1:]
        blocks.append(block)
        labels += [f"s({smooth.name})"] * shapes
    for term, columns in design.linear_terms:
        if term.variables and not (term.random and term.scope == "site"):
            blocks.append(np.eye(design.size)[:, columns])
            labels += [term.label] * term.width
    return np.hstack(blocks), labels
