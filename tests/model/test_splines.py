from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from commoncurve.model.smooths.histogram import MAX_BINS, histogram, merge_histograms
from commoncurve.model.smooths.knots import place_breaks
from commoncurve.model.smooths.spline import Spline


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
@pytest.mark.parametrize("derivative", [0, 1])
def test_values_and_slopes_match_scipy(degree, derivative):
    rng = np.random.default_rng(degree)
    spline = Spline(np.r_[0, np.sort(rng.random(9)), 1], degree)
    at = rng.random(100)
    expected = BSpline(spline.knots, np.eye(spline.size), degree)(at, derivative)
    np.testing.assert_allclose(spline.matrix(at, derivative), expected, atol=1e-10)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 6), st.sampled_from([0, 1e9]), st.integers(1, 12))
def test_merged_histograms_equal_the_histogram_of_all_rows(seed, parts, offset, decimals):
    values = (offset + np.random.default_rng(seed).standard_cauchy(20_000)).round(decimals)
    whole = histogram(values)
    merged = reduce(merge_histograms, map(histogram, np.array_split(values, parts)))
    assert (merged.shift, merged.low, merged.high) == (whole.shift, values.min(), values.max())
    np.testing.assert_array_equal(merged.values, whole.values)
    np.testing.assert_array_equal(merged.counts, whole.counts)
    assert len(whole.values) <= MAX_BINS
    below = np.searchsorted(np.sort(values), whole.values)
    np.testing.assert_array_equal(below, np.cumsum(whole.counts) - whole.counts)


@pytest.mark.parametrize("centre", [0.0, 10.0, -10.0])
def test_a_known_shift_does_not_change_the_histogram(centre):
    values = np.random.default_rng(0).normal(centre, 1, 100_000)
    whole = histogram(values)
    again = histogram(values, whole.shift - 1)
    assert (again.shift, again.low, again.high) == (whole.shift, whole.low, whole.high)
    np.testing.assert_array_equal([again.values, again.counts], [whole.values, whole.counts])


def test_breaks_from_a_coarsened_histogram_are_the_quantiles():
    values = np.random.default_rng(0).lognormal(size=100_000)
    counts = histogram(values)
    breaks = place_breaks(counts, counts.low, counts.high, 10, even=0)
    expected = np.quantile(values, np.linspace(0, 1, 11))
    np.testing.assert_allclose(
        counts.low + breaks * (counts.high - counts.low), expected, rtol=2e-3
    )
