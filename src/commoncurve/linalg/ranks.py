"""Weighted counts of the items that come before a place and below a rank."""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import compiled


def lower_before(
    places: Ints, ranks: Ints, weights: Floats, at: Ints, rank: Ints
) -> tuple[Floats, Floats]:
    """For each query (`at`, `rank`): the weight of earlier items of lower rank, and of all.

    An equal rank counts as half lower.
    """
    items, queries = np.argsort(places), np.argsort(at)
    passed, lower = np.searchsorted(places[items], at), np.empty(len(at))
    size = max(ranks.max(), rank.max()) + 2
    lower[queries] = _sweep(ranks[items], weights[items], passed[queries], rank[queries], size)
    return lower, np.append(0.0, weights[items].cumsum())[passed]


@compiled()
def _sweep(ranks: Ints, weights: Floats, passed: Ints, rank: Ints, size: int) -> Floats:
    """Add the items in turn to Fenwick's (1994) tree of sums by rank."""
    tree, out, added = np.zeros(size), np.zeros(len(rank)), 0
    for q in range(len(rank)):
        while added < passed[q]:
            node = ranks[added] + 1
            while node < size:
                tree[node] += weights[added]
                node += node & -node
            added += 1
        for top in range(rank[q], rank[q] + 2):
            node = top
            while node > 0:
                out[q] += tree[node] / 2
                node -= node & -node
    return out
