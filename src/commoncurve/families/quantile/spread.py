"""The local scale of the residuals, which each row's bandwidth follows.

A row's scale is s = s0 exp(u'gamma), in the model's own columns u, where the exponent has a mean of
zero. Gamma solves

    sum(u (1/3 - 1 / (1 + t**2))) = 0,   t**2 = (r / s)**2 + 2 * leverage,

so that about a third of the rows lie within s of the fit. Wild outcomes then count for little, and
s shrinks on a heap. A row that is fitted exactly adds nothing. Gamma is stepped along with theta,
by regressing those terms on u as least squares did the outcome. A small site says little of its
scale, so its part of gamma is shrunk as far as the sites' spread allows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtri

from commoncurve.engine.messages.rounds import Blur
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import Solution

# No residual counts as less than the typical scale over this. That ends a scale's fall on a heap.
RANGE = 20.0
# The variance of a row's `scores`, where its residual is normal.
NOISE = 1.1


def first_blur(least_squares: Solution) -> Blur:
    """One scale for all rows, the leverages of this fit, and the heaps of 1 row in 200 or more."""
    sites, inverse = least_squares.working.newton.schur.sites, least_squares.inverse
    design, arms = least_squares.plan.model.design, sites.z_on_x @ inverse
    hat = design.layout.pack(inverse, -arms, arms @ sites.z_on_x.swapaxes(1, 2) + sites.inverse)
    hat *= least_squares.site_noise.typical_weight[:, None]
    counts = least_squares.plan.survey.responses
    assert counts is not None
    heaped = counts.heaped & (counts.counts >= counts.counts.sum() / 200)
    heaps = np.tile(counts.edges(heaped), (len(hat), 1))
    return Blur(leverage=hat, spread=np.zeros((len(hat), design.size)), heaps=heaps)


def scores(standardised: Floats, leverage: Floats) -> Floats:
    """Each row's term in the equation, over a bound on its mean slope in log s."""
    return (1 / 3 - 1 / (1 + standardised**2 + 2 * leverage)) / 0.3


def step(least_squares: Solution, gamma: Floats, sums: Floats) -> tuple[Floats, float]:
    """From each site's U' `scores`: the next `gamma` (m, P), and the change in log s0."""
    working, design = least_squares.working, least_squares.plan.model.design
    sites, own = working.newton.schur.sites, sums[:, design.common :]
    left = sums[:, : design.common].sum(axis=0) - np.einsum("jq,jqk->k", own, sites.z_on_x)
    common = least_squares.inverse @ left
    own = gamma[:, design.common :] + np.einsum("jik,jk->ji", sites.inverse, own)
    own = _shrunken(least_squares, own - sites.z_on_x @ common)
    found = np.hstack([gamma[:, : design.common] + common, own])
    mean = float(np.vdot(found, working.column_sums) / working.information.sum())
    return found - mean * design.constant, mean


def length(least_squares: Solution, gamma: Floats) -> float:
    """About the most that any one column of `gamma` moves a logarithm."""
    working, design = least_squares.working, least_squares.plan.model.design
    squares = design.layout.diagonal(working.gram.values) / working.information[:, None]
    return float(np.abs(gamma * design.leverage_arms(squares) * (squares > 0)).max())


def _shrunken(least_squares: Solution, own: Floats) -> Floats:
    """James and Stein's estimate: of the sites' levels about their mean, and of the rest about 0.

    A site that stands out by itself keeps what it shows beyond a test at the 1% level.
    """
    working, design = least_squares.working, least_squares.plan.model.design
    constant, rows = design.constant[design.common :], working.information
    levels = np.vecdot(working.column_sums[:, design.common :], own) / rows
    rest = own - np.outer(levels, constant)
    mean = np.average(levels, weights=rows)
    others = np.maximum(working.newton.schur.sites.edf - constant.any(), 1e-9)
    noise = NOISE * least_squares.site_noise.typical_weight

    def kept(squares: Floats, degrees: Floats) -> Floats:
        squares = squares / noise + 1e-300
        return np.maximum(
            1 - np.minimum(degrees.sum() / squares.sum(), chdtri(degrees, 0.01) / squares), 0
        )

    levels = mean + (levels - mean) * kept(rows * (levels - mean) ** 2, np.ones(len(rows)))
    squares = np.einsum("ji,jik,jk->j", rest, working.gram.blocks[1], rest)
    return np.asarray(np.outer(levels, constant) + rest * kept(squares, others)[:, None])
