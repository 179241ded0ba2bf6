"""Join the sites' groups of a smooth's variable into brackets, whose mean every row then takes.

No total can tell the people of a bracket apart by that variable, whatever the knots. When a site
drops out, the totals before and after differ by its sums, so the brackets then move if they must.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.smooths.histogram import Histogram
from commoncurve.study.grouping import group_starts
from commoncurve.study.rules import BRACKET_ROWS, MIN_PEOPLE, OPEN_SITES

# A bracket grows until it holds this share of the rows or of the range.
GRAIN = 1 / 100
# Two sites that are left of more may need brackets this many times as large as three would.
MAX_WIDENING = 5
Groups = Mapping[str, Histogram]


class Spill(Struct, frozen=True, forbid_unknown_fields=True):
    """So many `rows` of the site's group at this `edge` go in the bracket below it."""

    edge: float
    site: str
    rows: int


class Brackets(Struct, frozen=True, forbid_unknown_fields=True):
    """A group takes `values[i]` if i of the `edges` lie at or below its own value."""

    edges: Floats
    values: Floats
    spills: list[Spill] = []

    def places(self, site: str, grouped: Floats) -> Ints:
        """The bracket of each row. Those that spill are drawn at random, the same each time."""
        places = np.searchsorted(self.edges, grouped, "right")
        for spill in (spill for spill in self.spills if spill.site == site):
            rows = np.random.default_rng(0).permutation(np.flatnonzero(grouped == spill.edge))
            places[rows[: spill.rows]] -= 1
        return places


def make_brackets(
    groups: Groups, earlier: Sequence[tuple[Brackets, Groups]] = ()
) -> tuple[Brackets, Ints]:
    """The brackets and their rows. `earlier` are those of totals over more sites, with theirs."""
    values, place = np.unique(np.concatenate([g.values for g in groups.values()]), False, True)
    counts = np.bincount(place, np.concatenate([g.counts for g in groups.values()])).astype(int)
    edges = values[group_starts(values, counts, BRACKET_ROWS, GRAIN, 0 * counts)[1:]]
    widest = _sizes(groups, edges, []).sum(axis=0).max()
    taken = [
        _below(groups, old.edges, old.spills).sum(axis=0)
        for old, before in earlier
        if _exposes(old, {site: found for site, found in before.items() if site not in groups})
    ]
    spills: list[Spill] = []
    if taken:
        edges, spills = _staggered(groups, edges, np.concatenate(taken))
    edges = _with_enough(groups, edges, spills)
    spills = [spill for spill in spills if spill.edge in edges]
    lowest, place = np.append(values[0], edges), np.searchsorted(edges, values, "right")
    above = np.bincount(place, (values - lowest[place]) * counts)
    for spill in spills:
        below = np.searchsorted(edges, spill.edge)
        above[below] += spill.rows * (spill.edge - lowest[below])
    rows = _sizes(groups, edges, spills).sum(axis=0)
    if len(groups) == OPEN_SITES and rows.max() > MAX_WIDENING * widest:
        raise CommonCurveError(
            f"Only {listing(groups)} are left, and they are too unequal for brackets with "
            f"{BRACKET_ROWS} rows of each to follow a curve. Drop one, or start a study of the two."
        )
    return Brackets(edges, lowest + above / rows, spills), rows


def _below(groups: Groups, edges: Floats, spills: Sequence[Spill]) -> Ints:
    """Each site's rows below each edge."""
    below = {
        site: np.append(0, np.cumsum(found.counts))[np.searchsorted(found.values, edges)]
        for site, found in groups.items()
    }
    for spill in spills:
        if spill.site in below:
            below[spill.site][edges == spill.edge] += spill.rows
    return np.array(list(below.values()))


def _sizes(groups: Groups, edges: Floats, spills: Sequence[Spill]) -> Ints:
    """Each site's rows in each bracket."""
    rows = np.array([[found.counts.sum()] for found in groups.values()])
    return np.diff(_below(groups, edges, spills), prepend=0, append=rows)


def _enough(rows: Ints) -> bool:
    return bool(((rows == 0) | (rows >= BRACKET_ROWS)).all())


def _exposes(old: Brackets, gone: Groups) -> bool:
    """Whether the same brackets again would give the sums of a few rows of the sites now gone."""
    return bool(gone) and not _enough(_sizes(gone, old.edges, old.spills).sum(axis=0))


def _staggered(groups: Groups, edges: Floats, taken: Ints) -> tuple[Floats, list[Spill]]:
    """Move each edge a group's worth of rows from every count of rows below that is `taken`.

    A difference of totals then always holds people of the remaining sites. An edge that cannot be
    moved is left out.
    """
    kept, spills = [], []
    for edge, below in zip(edges.tolist(), _below(groups, edges, []).sum(axis=0), strict=True):
        choices = [Spill(edge, "", 0)]
        for site, found in groups.items():
            for size in found.counts[found.values == edge].tolist():
                parts = [n for n in (MIN_PEOPLE, 2 * MIN_PEOPLE) if n <= size - MIN_PEOPLE]
                choices += [Spill(edge, site, rows) for rows in parts or [size]]
        clear = (c for c in choices if (np.abs(taken - below - c.rows) >= MIN_PEOPLE).all())
        if (choice := min(clear, key=lambda c: c.rows, default=None)) is not None:
            kept.append(edge)
            spills += [choice] * bool(choice.rows)
    return np.array(kept), spills


def _with_enough(groups: Groups, edges: Floats, spills: Sequence[Spill]) -> Floats:
    """Leave out edges until each bracket has enough rows: in all or, among few sites, at each."""
    sizes = _sizes(groups, edges, spills)
    if len(groups) > OPEN_SITES:
        sizes = sizes.sum(axis=0, keepdims=True)
    starts = [0]
    for stop in range(1, len(edges) + 1):
        if (rows := sizes[:, starts[-1] : stop].sum(axis=1)).any() and _enough(rows):
            starts.append(stop)
    while len(starts) > 1:
        if (rows := sizes[:, starts[-1] :].sum(axis=1)).any() and _enough(rows):
            break
        starts.pop()
    return edges[np.array(starts[1:], int) - 1]
