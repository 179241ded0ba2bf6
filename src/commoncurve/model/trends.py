"""The columns whose effects the test of proportional hazards lets change with time."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import Model

# A curve is tried in its smoothest few shapes. Its fitted one would be flat if the effect reversed.
CURVE_SHAPES = 3


@dataclass(frozen=True)
class Trends:
    """`columns` (P, d) maps the design to the tested ones, each of which is part of one of `terms`.

    Those whose effect is `common` to all sites are also summed with no trend, after the others.
    """

    columns: Floats
    terms: list[str]
    common: Bools

    @property
    def size(self) -> int:
        return len(self.terms) + int(self.common.sum())


def trends_of(model: Model) -> Trends:
    """A term that each site fits for itself is given one trend for all sites."""
    design, blocks, terms, common = model.design, [], [], []
    for smooth, columns in zip(model.smooths, design.smooths, strict=True):
        shapes = min(CURVE_SHAPES, smooth.width - 1)
        blocks.append(np.zeros((design.size, shapes)))
        blocks[-1][columns] = legvander(np.linspace(-1, 1, smooth.width), shapes)[:, 1:]
        terms += [f"s({smooth.name})"] * shapes
        common += [True] * shapes
    for term, columns in design.linear_terms:
        if term.variables and not (term.random and term.scope == "common"):
            blocks.append(np.eye(design.size, term.width, -columns.start))
            terms += [term.label] * term.width
            common += [term.scope == "common"] * term.width
    return Trends(np.hstack(blocks), terms, np.array(common))
