"""The running sums over risk sets against the matrix that they stand for."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from commoncurve.linalg.risk_sets import risk_sets


def efron_matrix(stratum, start, stop, event, order):
    matrix = np.zeros((len(order), len(stop)))
    for e, i in enumerate(order):
        together = stratum == stratum[i]
        tied = together & event & (stop == stop[i])
        before = tied[order[:e]].sum()
        matrix[e] = together & (start < stop[i]) & (stop[i] <= stop)
        matrix[e, tied] = 1 - before / tied.sum()
    return matrix


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.sampled_from([2, 6, 1000]), st.booleans())
def test_sums_are_products_with_efrons_matrix(seed, count, times, late):
    rng = np.random.default_rng(seed)
    stratum, event = np.sort(rng.integers(4, size=count)), rng.random(count) < rng.random()
    stop = rng.integers(times, size=count) * 1.0
    start = stop - rng.integers(1, times + 1, count) if late else np.full(count, -1.0)
    sets = risk_sets(stratum, start if late else None, stop, event, 1e-13)
    assert sorted(sets.events) == list(np.flatnonzero(event))
    matrix = efron_matrix(stratum, start, stop, event, sets.events)
    index = np.stack([rng.integers(3, size=count), np.full(count, 3)]).astype(np.int32)
    value, weights, scale = rng.normal(size=(2, count)), rng.random(count), rng.random(event.sum())
    dense, values = np.zeros((count, 4)), rng.normal(size=(event.sum(), 2))
    np.put_along_axis(dense, index.T, value.T, axis=1)
    expected = scale[:, None] * (matrix * weights) @ dense
    assert_allclose(sets.sums(index, value, weights, 4, scale), expected, atol=1e-12)
    assert_allclose(sets.exposed(scale, values), (matrix.T * scale) @ values, atol=1e-12)


def test_times_that_differ_by_rounding_are_tied():
    stop, event = np.array([0.3, 0.1 + 0.2, 0.3, 0.5]), np.array([True, True, False, True])
    sets = risk_sets(np.zeros(4, int), None, stop, event, 1e-13)
    assert_allclose(sets.at_risk(np.ones(4)), [4, 3, 1])
