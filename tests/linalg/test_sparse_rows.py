"""Each compiled sum over rows against dense algebra.

Numba can check its own indices, but not those of `linalg.fours`. So every packed array lies
between sentinels: a stray read brings in a NaN, and a stray write turns -0.0 into something else.
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from commoncurve.linalg import sparse_rows
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.sparse_rows import TILE
from commoncurve.smooths.spline import Spline

MARGIN = 16
COUNTS = [0, 1, 5, TILE - 1, TILE, TILE + 1, 2 * TILE, 3 * TILE + 7]
PATTERNS = ["mixed", "runs", "steady", "last"]
SEEDS = st.integers(0, 2**32 - 1)
thorough, brief = settings(max_examples=100), settings(max_examples=30)


@dataclass
class Rows:
    layout: Layout
    groups: int
    group: np.ndarray
    index: np.ndarray
    value: np.ndarray
    weight: np.ndarray
    rng: np.random.Generator

    @property
    def entries(self):
        return self.group, self.index, self.value

    @property
    def dense(self):
        matrix = np.zeros((len(self.group), self.layout.size))
        np.put_along_axis(matrix, self.index.T, self.value.T, axis=1)
        return matrix

    @property
    def members(self):
        return 1.0 * (self.group == np.arange(self.groups)[:, None])

    def without(self, slots):
        """The rows' later slots alone, as the sites pass their own columns."""
        index, value = self.index[slots:], self.value[slots:]
        return Rows(self.layout, self.groups, self.group, index, value, self.weight, self.rng)


def labels(rng, count, choices, pattern):
    """Labels that make tiles steady, mixed, some of each, or steady but for their last row."""
    drawn = rng.integers(choices, size=count)
    if pattern == "steady":
        return np.full(count, rng.integers(choices))
    if pattern == "last":
        return np.where(np.arange(count) % TILE == TILE - 1, choices - 1, 0)
    return np.sort(drawn) if pattern == "runs" else drawn


@st.composite
def rows(draw):
    """A band of B-splines, then numbers, factors and perhaps a second curve."""
    rng, count = np.random.default_rng(draw(SEEDS)), draw(st.sampled_from(COUNTS))
    patterns = draw(st.sampled_from([PATTERNS, ["steady"], ["steady", "runs"], ["mixed"]]))
    width, groups = draw(st.sampled_from([4, 2, 6])), draw(st.integers(1, 4))
    later = st.sampled_from([(1, 1), (1, 3), (4, 3), (2, 2)])
    terms = [(width, draw(st.integers(1, 6))), *draw(st.lists(later, max_size=5))]
    index, size = [], 0
    for slots, places in terms:
        first = size + labels(rng, count, places, rng.choice(patterns))
        index += [first + slot for slot in range(slots)]
        size += slots + places - 1
    return Rows(
        Layout(size, width + terms[0][1] - 1, width),
        groups,
        labels(rng, count, groups, rng.choice(patterns)),
        np.array(index, np.int32),
        rng.normal(size=(len(index), count)),
        rng.normal(size=count),
        rng,
    )


def fenced(values, sentinel):
    """A copy of the values that lies between two runs of the sentinel, and those runs."""
    memory = np.pad(values.ravel(), MARGIN, constant_values=sentinel)
    return memory[MARGIN:-MARGIN].reshape(values.shape), (memory[:MARGIN], memory[-MARGIN:])


def packed(layout, matrices):
    """Entry (i, j) at offsets[i] + j, within the band."""
    values = np.zeros((len(matrices), layout.length))
    for i, offset in enumerate(layout.offsets):
        low = max(i - layout.width + 1, 0) if i < layout.banded else 0
        values[:, offset + low : offset + i + 1] = matrices[:, i, low : i + 1]
    return values


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


@thorough
@given(rows())
def test_outer_products_add_to_each_groups_packed_matrix(rows):
    before = rows.rng.normal(size=(rows.groups, rows.layout.length))
    out, fences = fenced(before, -0.0)
    sparse_rows.add_outer(out, rows.layout.offsets, *rows.entries, rows.weight)
    grams = (rows.dense.T * (rows.members * rows.weight)[:, None]) @ rows.dense
    assert_close(out, before + packed(rows.layout, grams))
    assert np.signbit(fences).all() and not np.any(fences)


@thorough
@given(rows(), st.integers(0, 8))
def test_quadratic_forms_use_each_groups_packed_matrix(rows, skipped):
    half = rows.rng.normal(size=(rows.groups, rows.layout.size, rows.layout.size))
    matrices = half + half.swapaxes(1, 2)
    values, _ = fenced(packed(rows.layout, matrices), np.nan)
    for part in (rows, rows.without(rows.layout.width + skipped)):
        found = sparse_rows.quadratic(values, rows.layout.offsets, *part.entries)
        expected = np.einsum("ia,iab,ib->i", part.dense, matrices[rows.group], part.dense)
        assert_close(found, expected)


@brief
@given(rows())
def test_rows_add_to_each_groups_vector(rows):
    before = rows.rng.normal(size=(rows.groups, rows.layout.size))
    out = before.copy()
    sparse_rows.add_rows(out, *rows.entries, rows.weight)
    assert_close(out, before + (rows.members * rows.weight) @ rows.dense)


@brief
@given(rows())
def test_values_add_to_each_groups_entry(rows):
    out = np.ones(rows.groups)
    sparse_rows.add_values(out, rows.group, rows.weight)
    assert_close(out, 1 + rows.members @ rows.weight)


@brief
@given(rows())
def test_each_groups_entry_rises_to_its_largest_value(rows):
    out = np.full(rows.groups, 0.5)
    sparse_rows.raise_maxima(out, rows.group, rows.weight)
    assert_close(out, (rows.members * rows.weight).max(axis=1, initial=0.5))


@brief
@given(rows())
def test_rows_multiply_their_groups_vector(rows):
    vectors = rows.rng.normal(size=(rows.groups, rows.layout.size))
    found = sparse_rows.dot_rows(vectors, *rows.entries)
    assert_close(found, (rows.dense * vectors[rows.group]).sum(axis=1))


@thorough
@given(rows(), st.booleans(), st.integers(0, 5), st.integers(0, 2))
def test_influences_add_by_group_and_their_powers_by_site(rows, own, size, place):
    first = rows.layout.banded if own else 0
    rows, site = rows.without(rows.layout.width if own else 0), rows.group // 2
    maps = rows.rng.normal(size=(2, rows.layout.size - first, size))
    noisiness = rows.rng.random(len(site))
    sums = numerators, denominators, cubes = [np.ones((count, 7)) for count in (rows.groups, 2, 2)]
    sparse_rows.add_influence(
        *sums, maps, first, place, site, *rows.entries, rows.weight, noisiness
    )
    shares = rows.weight[:, None] * np.einsum("ia,iak->ik", rows.dense[:, first:], maps[site]) ** 2
    shares = np.pad(shares, ((0, 0), (place, 7 - place - size)))
    assert_close(numerators, 1 + rows.members @ shares)
    by_site = (site == np.arange(2)[:, None]) * noisiness
    assert_close(denominators, 1 + by_site @ shares**2)
    assert_close(cubes, 1 + (by_site * noisiness) @ shares**3)


@brief
@given(SEEDS, st.sampled_from(COUNTS), st.integers(0, 11))
def test_moments_add_to_the_bin_of_each_position(seed, count, inner):
    rng = np.random.default_rng(seed)
    edges, values = np.sort(rng.random(inner)), rng.normal(size=count)
    position = rng.choice(np.r_[edges, rng.uniform(-0.2, 1.2, 30)], count)
    out, group = np.ones((2, inner + 1, 3)), rng.integers(2, size=count, dtype=np.int32)
    sparse_rows.add_moments(out, group, position, edges, values)
    members = np.digitize(position, edges) == np.arange(inner + 1)[:, None]
    members = members & (group == np.arange(2)[:, None, None])
    assert_close(out, 1 + members @ values[:, None] ** np.arange(3))


@brief
@given(SEEDS, st.integers(1, 5), st.integers(0, 12), st.sampled_from([1.0, 1e-4]))
def test_splines_are_scipys_and_continue_as_lines(seed, degree, inner, crowding):
    rng = np.random.default_rng(seed)
    spline = Spline(np.r_[0, np.sort(rng.random(inner)) * crowding, 1], degree)
    unit = np.r_[spline.breaks, rng.uniform(-0.5, 1.5, 40), rng.random(20) * crowding]
    index, value = np.empty((degree + 1, len(unit)), np.int32), np.empty((degree + 1, len(unit)))
    sparse_rows.fill_spline(unit, spline.breaks, spline.lookup, spline.pieces, 3, index, value)
    found = np.zeros((len(unit), spline.size))
    np.put_along_axis(found, index.T - 3, value.T, axis=1)
    knots, inside = np.r_[[0] * degree, spline.breaks, [1] * degree], unit.clip(0, 1)
    basis = BSpline(knots, np.eye(spline.size), degree)
    assert_close(found, basis(inside) + (unit - inside)[:, None] * basis(inside, 1))
