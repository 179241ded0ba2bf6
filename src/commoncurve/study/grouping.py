"""Hide single values of a smooth's variable in groups of neighbours."""

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.study.rules import HANDFUL, MIN_PEOPLE

# A group grows until it holds this share of the rows or of the range, which costs no detail.
GRAIN = 1 / 250
# A gap is wide if it exceeds this share of the range of the other rows.
WIDE_GAP = 0.2
# A value this far beyond the others would move the mean of its group by a tenth of their range.
OUTLYING_GAP = MIN_PEOPLE / 10


def grouped(values: Floats, size: int, people: Ints | None = None) -> Floats:
    """Replace each value by that of its group: `size` or more neighbours, with ties kept together.

    A group's value is its mean. Where one or two rows join a tie, they take the tied value, since
    the mean would show how far off they were. With `people`, a label for each row, every group
    also holds at least `MIN_PEOPLE` labels.
    """
    distinct, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    starts = np.array(group_starts(distinct, counts, size, GRAIN, _reach(place, counts, people)))
    sizes = np.add.reduceat(counts, starts)
    group = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(distinct)))
    above = np.add.reduceat((distinct - distinct[starts][group]) * counts, starts)
    centres = distinct[starts] + above / sizes
    ties = (counts >= HANDFUL) & (sizes[group] - counts < HANDFUL)
    centres[group[ties]] = distinct[ties]
    return centres[group[place]]


def grouped_within(values: Floats, member: Ints, size: int, people: Ints | None = None) -> Floats:
    """The same within each class, given each row's."""
    result = np.empty(len(values))
    for at in (np.flatnonzero(member == found) for found in np.unique(member)):
        result[at] = grouped(values[at], size, None if people is None else people[at])
    return result


def _reach(place: Ints, counts: Ints, people: Ints | None) -> Ints:
    """For a group that starts at each distinct value, the first at which it has enough people."""
    if people is None:
        return np.arange(len(counts))
    labels = people[np.argsort(place, kind="stable")].tolist()
    owner = np.repeat(np.arange(len(counts)), counts)
    reach, nearest = np.full(len(counts), len(counts)), dict[int, int]()
    for row in reversed(range(len(labels))):
        nearest.pop(labels[row], None)
        nearest[labels[row]] = row
        if len(nearest) > MIN_PEOPLE:
            del nearest[next(iter(nearest))]
        if len(nearest) == MIN_PEOPLE:
            reach[owner[row]] = owner[next(iter(nearest.values()))]
    return reach


def group_starts(distinct: Floats, counts: Ints, size: int, grain: float, reach: Ints) -> list[int]:
    """The first distinct value of each group. Rows too few for a group join the one before."""
    below = np.concatenate([[0], np.cumsum(counts)])
    span, gaps = distinct[-1] - distinct[0], np.diff(distinct)
    starts: list[int] = []
    start = 0
    while start < len(distinct):
        stop = max(int(np.searchsorted(below, below[start] + size)), reach[start] + 1)
        if stop > len(distinct):
            break
        if starts and stop - start > 1:
            # Stragglers before a tie or a wide gap belong with the side to which they are nearer.
            last = start + int(gaps[start : stop - 1].argmax())
            barrier = counts[last + 1] >= size or gaps[last] > WIDE_GAP * span
            if barrier and gaps[last] > gaps[start - 1]:
                start = last + 1
                continue
        by_rows = np.searchsorted(below, below[start] + grain * below[-1])
        by_range = np.searchsorted(distinct, distinct[start] + grain * span)
        starts.append(start)
        start = max(stop, int(min(by_rows, by_range)))
    return starts or [0]


def outlying(values: Floats) -> Bools:
    """Mark one or two values at either end that lie so far out that a mean would show them."""
    ordered = np.sort(values)
    low, high = ordered[HANDFUL - 1], ordered[-HANDFUL]
    # Few rows leave wide gaps by chance.
    gap = max(OUTLYING_GAP, 8 / len(values)) * (high - low)
    return (values < low - gap) | (values > high + gap)
