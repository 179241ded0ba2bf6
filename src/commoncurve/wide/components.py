"""The principal components that stand clear of noise, in a few passes over blocks of columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats

# A component counts if its singular value is this many times the largest that noise would give.
CLEARANCE = 1.5
# The widths of the subspace: the second is tried if the first is nearly full.
WIDTHS = (6, 32)
# Fewer columns than this are better chosen one by one.
MIN_COLUMNS = 30

Blocks = Callable[[], Iterable[tuple[slice, Floats]]]


@dataclass(frozen=True)
class Components:
    """`values` (components, rows) is exactly `loadings` times the standardised columns.

    Each has a mean square near 1. `share` is the first one's part of all the variance, or 0.
    `admitted` marks the columns that took part.
    """

    values: Floats
    loadings: Floats
    share: float
    admitted: Bools


def leading_components(
    blocks: Blocks,
    admit: Callable[[Floats], Bools],
    centres: Floats,
    scales: Floats,
    most: int,
    seed: int,
    *,
    iterations: int = 3,
    converged: float = 4.0,
    oversampling: int = 2,
) -> Components:
    """Find at most `most` components of the standardised columns that `admit` picks from a block.

    This is subspace iteration. Its random start is in the space of the columns, so the order of
    the rows does not matter. Scaling falls on the thin matrices, never on a block.

    It takes up to `iterations` passes, but ends once no singular value lies between the largest
    that noise would give and `converged` times that, since one so large needs a single pass. The
    subspace is widened if the components leave fewer than `oversampling` of its dimensions over.
    """
    admitted = np.zeros(len(scales), bool)
    for width in WIDTHS:
        start = np.random.default_rng(seed).standard_normal((len(scales), width))
        weights, sketch = start / scales[:, None], np.zeros(())
        for where, block in blocks():
            admitted[where] = admit(block)
            weights[where] *= admitted[where, None]
            sketch = sketch + block.T @ weights[where]
        values, rows, count = sketch - centres @ weights, len(sketch), int(admitted.sum())
        if count < MIN_COLUMNS or most < 1:
            return Components(np.zeros((0, rows)), np.zeros((0, len(scales))), 0.0, admitted)
        for _ in range(iterations):
            loadings, values = _iterate(blocks, centres, admitted / scales, values)
            squares, turn = np.linalg.eigh(loadings.T @ loadings)
            sizes = np.sqrt(np.maximum(squares, 0)) / (np.sqrt(rows) + np.sqrt(count))
            full = (
                min((sizes > CLEARANCE).sum(), most) > width - oversampling and width < WIDTHS[-1]
            )
            if full or not ((sizes > 1) & (sizes < converged)).any():
                break
        kept = np.flatnonzero(sizes > CLEARANCE)[::-1][:most]
        if len(kept) <= width - oversampling:
            break
    turn = turn[:, kept] * np.sqrt(rows) / squares[kept]
    turn *= np.where(start[:, 0] @ loadings @ turn < 0, -1, 1)
    values, loadings = (values @ turn).T, (loadings @ turn).T
    share = values[0] @ values[0] / (loadings[0] @ loadings[0] * rows * count) if len(kept) else 0
    return Components(values, loadings, float(share), admitted)


def _iterate(
    blocks: Blocks, centres: Floats, factors: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """Return X'Q and XX'Q in one pass, where Q is an orthonormal basis of `values`."""
    basis = np.linalg.qr(values).Q
    loadings, values = -np.outer(centres, basis.sum(axis=0)), np.zeros_like(basis)
    for where, block in blocks():
        loadings[where] = (loadings[where] + block @ basis) * factors[where, None]
        values += block.T @ (loadings[where] * factors[where, None])
    return loadings, values - (centres * factors) @ loadings
