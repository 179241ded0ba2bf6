"""Principal components of all sites' rows together, which no small site could find alone."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from commoncurve.engine.messages.exchange import Exchange
from commoncurve.linalg.arrays import Floats
from commoncurve.wide.components import CLEARANCE
from commoncurve.wide.evidence import FALSE_CHOICES
from commoncurve.wide.gate import orthonormal


def shared_components(
    multiply: Callable[[Floats], Exchange[Floats]],
    weights: Floats,
    rows: int,
    seed: int,
    *,
    width: int = 12,
    steps: int = 4,
) -> Exchange[Floats]:
    """The loadings (p, c) of the components that stand clear of noise, each of mean square 1.

    `multiply` gives G'G times a matrix. A column takes part if it has one of the `weights`.

    They are sought in a block Krylov space of `width` random vectors. Each of its `steps` costs a
    round of messages, and at most twice `width` components are kept.
    """
    count = int(np.count_nonzero(weights))
    block = np.random.default_rng(seed).standard_normal((len(weights), min(width, count)))
    basis = products = np.zeros((len(weights), 0))
    noise = (np.sqrt(rows) + np.sqrt(count)) ** 2
    for step in range(min(steps, count // block.shape[1])):
        block = np.linalg.qr(np.hstack([basis, block * (weights > 0)[:, None]])).Q
        basis, block = block, (yield from multiply(block[:, basis.shape[1] :]))
        products = np.hstack([products, block])
        squares, vectors = np.linalg.eigh(basis.T @ products)
        if step and squares[-1] < noise:  # One that stood clear would show by now.
            break
    kept = np.flatnonzero(squares > CLEARANCE**2 * noise)[::-1][: 2 * width]
    return basis @ vectors[:, kept] * np.sqrt(rows / squares[kept])


def related(
    gram: Floats, cross: Floats, among: Floats, count: int, degrees: float
) -> tuple[list[int], Floats]:
    """Choose the components that go with any of `count` targets, one by one.

    `gram` is x'x for x = [targets, outcome, ...]. The components have the products `cross` with x,
    and `among` with each other. Also return how far they move the targets' coefficients.
    """
    joint = np.block([[gram, cross.T], [cross, among]])
    basis, first, chosen = orthonormal(joint, count), len(gram), list[int]()
    limit, before = (
        ndtri(FALSE_CHOICES / 2 / len(among) / count) ** 2,
        basis @ basis.T @ joint[count],
    )
    # Each component has a mean square of 1, unless the fit already adjusts for it.
    while (free := np.diag(joint)[first:] > 1e-6 * degrees).any():
        squares = np.square(basis.T @ joint[:, first:]).max(axis=0)
        strength = free * degrees * squares / np.where(free, np.diag(joint)[first:], 1.0)
        if strength[best := int(strength.argmax())] < limit:
            break
        chosen.append(best)
        row = joint[first + best]
        joint = joint - np.outer(row, row) / row[first + best]
        basis = orthonormal(joint, count)
    return chosen, (basis @ basis.T @ joint[count] - before)[:count]
