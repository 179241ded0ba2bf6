"""Each compiled sum over rows against dense algebra. `test_bounds` checks their indices."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from commoncurve.linalg.groups import TILE, Groups, gathered_places
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.row_kernels import add_moments
from commoncurve.linalg.sparse_rows import Influence, Maps, Slots, SparseRows
from commoncurve.model.smooths.spline import Spline
from commoncurve.model.terms.smooth import SmoothTerm, fill_spline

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
    slots: Slots

    @property
    def sparse(self):
        return SparseRows(Groups(self.group), self.index, self.value, self.slots)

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
        part = self.sparse.part(slice(max(slots, self.slots.banded) if slots else 0, None))
        return replace(self, index=part.index, value=part.value, slots=part.slots)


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
    later = st.sampled_from([(1, 1), (3, 1), (1, 3), (4, 3), (2, 2)])
    terms = [(width, draw(st.integers(1, 6))), *draw(st.lists(later, max_size=5))]
    index, size = [], 0
    for slots, places in terms:
        first = size + labels(rng, count, places, rng.choice(patterns))
        index += [first + slot for slot in range(slots)]
        size += slots + places - 1
    banded = 4 * len(list(takewhile(lambda term: term[0] == 4, terms)))
    steady = [places == 1 for slots, places in terms for _ in range(slots)]
    return Rows(
        draw(st.sampled_from([Layout(size, width + terms[0][1] - 1, width), Layout(size)])),
        groups,
        labels(rng, count, groups, rng.choice(patterns)),
        np.array(index, np.int32),
        rng.normal(size=(len(index), count)),
        rng.normal(size=count),
        rng,
        Slots(banded, tuple(steady[banded:])),
    )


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
    rows.sparse.add_outer(out := before.copy(), rows.layout.offsets, rows.weight)
    grams = (rows.dense.T * (rows.members * rows.weight)[:, None]) @ rows.dense
    assert_close(out, before + packed(rows.layout, grams))


@thorough
@given(rows(), st.integers(0, 8))
def test_quadratic_forms_use_each_groups_packed_matrix(rows, skipped):
    half = rows.rng.normal(size=(rows.groups, rows.layout.size, rows.layout.size))
    matrices = half + half.swapaxes(1, 2)
    values = packed(rows.layout, matrices)
    for part in (rows, rows.without(rows.layout.width + skipped)):
        found = part.sparse.forms(values, rows.layout.offsets)
        expected = np.einsum("ia,iab,ib->i", part.dense, matrices[rows.group], part.dense)
        assert_close(found, expected)


@brief
@given(rows())
def test_rows_add_to_each_groups_vector(rows):
    before = rows.rng.normal(size=(rows.groups, rows.layout.size))
    out = before.copy()
    rows.sparse.add_to(out, rows.weight)
    assert_close(out, before + (rows.members * rows.weight) @ rows.dense)


@brief
@given(rows())
def test_values_add_to_each_groups_entry(rows):
    out = np.ones(rows.groups)
    (groups := Groups(rows.group)).add(out, rows.weight)
    groups.count(out)
    assert_close(out, 1 + rows.members @ (rows.weight + 1))
    assert_close(groups.spread(out), out[rows.group])
    assert_close(gathered_places(rows.group).argsort(), np.argsort(rows.group, kind="stable"))


@brief
@given(rows())
def test_each_groups_entry_rises_to_its_largest_value(rows):
    out = np.full(rows.groups, 0.5)
    Groups(rows.group).raise_maxima(out, rows.weight)
    assert_close(out, (rows.members * rows.weight).max(axis=1, initial=0.5))


@brief
@given(rows())
def test_rows_multiply_their_groups_vector(rows):
    vectors = rows.rng.normal(size=(rows.groups, rows.layout.size))
    found = rows.sparse.times(np.asfortranarray(vectors))
    assert_close(found, (rows.dense * vectors[rows.group]).sum(axis=1))


@thorough
@given(rows(), st.booleans(), st.integers(0, 17), st.integers(0, 2))
def test_influences_add_by_group_and_their_powers_by_site(rows, own, size, place):
    first = rows.layout.banded if own else 0
    rows, site = rows.without(rows.layout.width if own else 0), rows.group // 2
    stored = Maps(2, rows.layout.size - first, size)
    stored.whole[:] = maps = rows.rng.normal(size=stored.whole.shape)
    noisiness = rows.rng.random(len(site))
    sums = numerators, denominators, cubes = [np.ones((count, 20)) for count in (rows.groups, 2, 2)]
    rows.sparse.add_influence(Influence(*sums, stored, first, place), site, rows.weight, noisiness)
    shares = rows.weight[:, None] * np.einsum("ia,iak->ik", rows.dense[:, first:], maps[site]) ** 2
    shares = np.pad(shares, ((0, 0), (place, 20 - place - size)))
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
    spline = Spline(np.r_[0.0, 1.0], 3)
    term = SmoothTerm(
        label="w", scope="common", spline=spline, has_level=True, penalty=0, bins=edges
    )
    add_moments(out, group, term.bin_of(position), values)
    members = np.digitize(position, edges) == np.arange(inner + 1)[:, None]
    members = members & (group == np.arange(2)[:, None, None])
    assert_close(out, 1 + members @ values[:, None] ** np.arange(3))


@thorough
@given(SEEDS, st.integers(1, 5), st.integers(0, 12), st.sampled_from([1.0, 1e-4]), st.booleans())
def test_splines_are_scipys_and_continue_as_lines(seed, degree, inner, crowding, beyond):
    rng = np.random.default_rng(seed)
    spline = Spline(np.r_[0, np.sort(rng.random(inner)) * crowding, 1], degree)
    unit = np.r_[
        spline.breaks, rng.uniform(-beyond / 2, 1 + beyond / 2, 40), rng.random(20) * crowding
    ]
    index, value = np.empty((degree + 1, len(unit)), np.int32), np.empty((degree + 1, len(unit)))
    fill_spline(spline, unit, 3, index, value)
    found = np.zeros((len(unit), spline.size))
    np.put_along_axis(found, index.T - 3, value.T, axis=1)
    knots, inside = np.r_[[0] * degree, spline.breaks, [1] * degree], unit.clip(0, 1)
    basis = BSpline(knots, np.eye(spline.size), degree)
    assert_close(found, basis(inside) + (unit - inside)[:, None] * basis(inside, 1))
