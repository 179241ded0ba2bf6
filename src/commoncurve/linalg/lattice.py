"""Many points as weights on a few nodes, for a smooth function that is dear to evaluate."""

from itertools import product

import numpy as np
from scipy.sparse import csr_array

from commoncurve.linalg.arrays import Floats

# Cubics then err by under 6e-6 times the function's fourth derivative, in each direction.
SPACING = 0.125


def on_lattice(points: Floats) -> tuple[Floats, csr_array]:
    """Nodes (d, N) and weights W (n, N), such that f(points) is near W @ f(nodes), for (d, n)."""
    cells, u = np.divmod(points / SPACING, 1.0)
    lowest = cells.min(axis=1, keepdims=True) - 1
    places, shape = (cells - lowest - 1).astype(np.int64), np.ptp(cells, axis=1).astype(int) + 4
    # Lagrange's cubics through the two nodes on each side.
    cubics = np.array([-u * (u - 1) * (u - 2), 3 * (u + 1) * (u - 1) * (u - 2)]) / 6
    cubics = np.array([*cubics, -(u + 1) * u * (u - 2) / 2, (u + 1) * u * (u - 1) / 6])
    corners = np.array(list(product(range(4), repeat=len(points))))
    index = np.array([np.ravel_multi_index(tuple(places + c[:, None]), shape) for c in corners])
    weights = cubics[corners, np.arange(len(points))].prod(axis=1)
    used, columns = np.unique(index.T, return_inverse=True)
    starts = len(corners) * np.arange(points.shape[1] + 1)
    nodes = (np.array(np.unravel_index(used, shape)) + lowest) * SPACING
    return nodes, csr_array((weights.T.ravel(), columns.ravel(), starts))
