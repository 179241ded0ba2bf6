import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from commoncurve.linalg.site_products import ROWS, add_lower, quadratic_forms

WIDTHS = st.integers(1, 21)
COUNTS = st.lists(st.integers(0, 9) | st.just(2 * ROWS + 3), min_size=1, max_size=4)


@given(WIDTHS, COUNTS)
def test_cross_products_match_numpy(width, counts):
    rng, bounds = np.random.default_rng(width), np.cumsum([0, *counts])
    left, right = rng.normal(size=(2, bounds[-1], width))
    sites = rng.permutation(len(counts) + 1)[1:]
    out = rng.normal(size=(len(counts) + 1, width * width))
    expected = out.copy()
    for site, rows in zip(sites, map(slice, bounds[:-1], bounds[1:]), strict=True):
        expected[site] -= np.tril(left[rows].T @ right[rows]).ravel()
    add_lower(out, sites, bounds, left, right, -1.0)
    np.testing.assert_allclose(out, expected, atol=1e-11)


@given(WIDTHS, COUNTS)
def test_forms_match_numpy_from_the_lower_triangle(width, counts):
    rng, bounds = np.random.default_rng(width), np.cumsum([0, *counts])
    rows, matrices = (
        rng.normal(size=(bounds[-1], width)),
        rng.normal(size=(len(counts), width, width)),
    )
    matrices += matrices.swapaxes(1, 2)
    expected = np.einsum("ia,iab,ib->i", rows, matrices.repeat(counts, axis=0), rows)
    np.testing.assert_allclose(
        quadratic_forms(rows, bounds, np.tril(matrices)), expected, atol=1e-11
    )
