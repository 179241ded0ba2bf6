"""Packed matrices, and the elimination of the sites' own columns, against dense algebra."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from commoncurve.linalg import arrow
from commoncurve.linalg.arrow import Arrow, eliminate, inverse_root
from commoncurve.linalg.packed import Layout

ROWS = 40
brief = settings(max_examples=40)


@dataclass
class Sites:
    """Each site's columns [Z X], (m, rows, K + q), and its outcome."""

    layout: Layout
    common: int
    columns: np.ndarray
    y: np.ndarray
    rng: np.random.Generator

    @property
    def z(self):
        return self.columns[..., : self.common]

    @property
    def x(self):
        return self.columns[..., self.common :]

    @property
    def grams(self):
        return self.columns.swapaxes(1, 2) @ self.columns

    @property
    def arrow(self):
        k, grams = self.common, self.grams
        values = self.layout.pack(grams[:, :k, :k], grams[:, k:, :k], grams[:, k:, k:])
        return Arrow(self.layout, values, k)

    @property
    def rhs(self):
        return np.einsum("jia,ji->ja", self.columns, self.y)


@st.composite
def sites(draw, least_own=0):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    count, width = draw(st.integers(1, 4)), draw(st.sampled_from([2, 4, 6]))
    banded = width + draw(st.integers(0, 4))
    common = banded + draw(st.integers(0, 3))
    size = common + draw(st.integers(least_own, 4))
    columns = rng.normal(size=(count, ROWS, size))
    gap = np.arange(banded) - (np.arange(ROWS) % (banded - width + 1))[:, None]
    columns[..., :banded] *= (gap >= 0) & (gap < width)
    layout = Layout(size, banded, width) if draw(st.booleans()) else Layout(size)
    return Sites(layout, common, columns, rng.normal(size=(count, ROWS)), rng)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@brief
@given(sites(), st.integers(1, 3))
def test_packed_matrices_multiply_as_dense_ones(sites, count):
    layout, values = sites.layout, sites.arrow.values
    vectors = sites.rng.normal(size=(len(values), layout.size, count))
    assert_close(layout.times(values, vectors), sites.grams @ vectors)
    assert_close(sites.arrow.times(vectors[..., 0]), (sites.grams @ vectors)[..., 0])
    assert_close(layout.leading(values, layout.size), sites.grams)
    assert_close(layout.diagonal(values), (sites.columns**2).sum(axis=1))


@brief
@given(sites(), st.sampled_from([1, arrow.BATCH_NUMBERS]))
def test_products_of_residual_columns_need_only_the_packed_sums(sites, batch):
    z_on_x = sites.rng.normal(size=(len(sites.y), sites.x.shape[2], sites.common))
    left, right = (sites.rng.normal(size=(sites.common, count)) for count in (2, 3))
    residuals = sites.z - sites.x @ z_on_x
    squares = residuals.swapaxes(1, 2) @ residuals
    assert_close(sites.arrow.crossed(z_on_x), sites.x.swapaxes(1, 2) @ residuals)
    assert_close(sites.arrow.total(z_on_x), squares.sum(axis=0))
    with patch.object(arrow, "BATCH_NUMBERS", batch):
        assert_close(sites.arrow.each(z_on_x, left, right), left.T @ squares @ right)


@brief
@given(sites(), st.booleans())
def test_elimination_solves_the_whole_system(sites, penalised):
    count, own, k = len(sites.y), sites.x.shape[2], sites.common
    half = sites.rng.normal(size=(count, own, own)) * penalised
    penalty = half @ half.swapaxes(1, 2)
    schur = eliminate(sites.arrow, sites.rhs, penalty if penalised else 0.0)
    design, y = np.hstack([np.vstack(sites.z), block_diag(*sites.x)]), sites.y.ravel()
    hessian = design.T @ design + block_diag(np.zeros((k, k)), *penalty)
    expected = np.linalg.solve(hessian, design.T @ y)
    theta = np.linalg.solve(schur.matrix, schur.vector)
    assert_close(np.r_[theta, schur.sites.coefficients(theta).ravel()], expected)
    assert_close(np.linalg.inv(schur.matrix), np.linalg.inv(hessian)[:k, :k])
    assert schur.explained + theta @ schur.vector == pytest.approx(y @ design @ expected)
    assert (schur.sites.rank == own).all() and not schur.sites.null.any()


@brief
@given(sites(least_own=3), st.sampled_from([0.0, -2.0]), st.sampled_from([1e-8, 1.0, 1e8]))
def test_elimination_passes_over_a_repeated_column_in_any_unit(sites, multiple, unit):
    sites.x[0, :, 1] = multiple * sites.x[0, :, 0]
    hats = sites.x @ np.linalg.pinv(sites.x, 1e-10)
    residuals = sites.z - hats @ sites.z
    sites.x[..., 0] *= unit
    schur, own = eliminate(sites.arrow, sites.rhs), sites.x.shape[2]
    assert_close(schur.matrix, (residuals.swapaxes(1, 2) @ residuals).sum(axis=0))
    assert_close(schur.vectors, np.einsum("jik,ji->jk", residuals, sites.y))
    assert_close(sites.x @ schur.sites.y_on_x[..., None], hats @ sites.y[..., None])
    assert schur.sites.rank.tolist() == [own - 1] + [own] * (len(hats) - 1)
    assert_close(sites.x @ schur.sites.null, 0)
    undetermined = np.flatnonzero(schur.sites.null[0].any(axis=1)).tolist()
    assert undetermined == ([0, 1] if multiple else [1])


@brief
@given(sites())
def test_an_inverse_root_whitens_all_but_the_null_directions(sites):
    columns = sites.columns[0] * 10 ** sites.rng.uniform(-6, 6, sites.layout.size)
    columns = np.c_[columns, 3 * columns[:, 0], np.zeros(ROWS)]
    whitened = columns @ inverse_root(columns.T @ columns)
    assert_close(whitened.T @ whitened, np.eye(sites.layout.size))
