"""A few times at which to keep a cumulative hazard, none of which is one person's."""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints

# A time of the grid is shared by this many people, or is the mean of as many.
MIN_PEOPLE = 5
GRID_TIMES = 50
# A site describes its events by this many times, from which the grid is made.
SITE_TIMES = 400


def coarsened(times: Floats, counts: Ints, most: int, least: int) -> tuple[Floats, Ints]:
    """Join neighbours into about `most` groups of `least` or more: their times, and their counts.

    Groups are even in the arcsine of the root of their share, on which an empirical distribution is
    equally precise everywhere. So a line between two of them is off by little beside its error.
    A group takes the last time that `MIN_PEOPLE` share, and else its mean.
    """
    if not len(times):
        return times, counts
    order = np.argsort(times, kind="stable")  # They mostly come in order, which that finds at once.
    firsts = np.flatnonzero(np.diff(times[order], prepend=-np.inf))
    times, counts = times[order[firsts]], np.add.reduceat(counts[order], firsts).astype(np.int64)
    below, total = np.cumsum(counts), int(counts.sum())
    wanted = total * np.sin(np.linspace(0, np.pi / 2, most + 1)[1:-1]) ** 2
    starts, taken = [0], 0
    lasts = np.unique(np.searchsorted(below, wanted))
    for last, count in zip(lasts.tolist(), below[lasts].tolist(), strict=True):
        if count - taken >= least and total - count >= least:
            starts.append(last + 1)
            taken = count
    sizes = np.add.reduceat(counts, starts)
    shared = np.maximum.reduceat(np.where(counts >= MIN_PEOPLE, times, -np.inf), starts)
    after = times - np.repeat(times[starts], np.diff([*starts, len(times)]))
    means = times[starts] + np.add.reduceat(counts * after, starts) / sizes
    return np.where(shared > -np.inf, shared, means), sizes


def time_grid(times: Floats, counts: Ints, latest: Floats) -> Floats:
    """The grid for events at these times. It ends with the `latest` few times of all."""
    grid = coarsened(times, counts, GRID_TIMES, MIN_PEOPLE)[0][: int(counts.sum()) // MIN_PEOPLE]
    last = np.sort(latest)[-MIN_PEOPLE:]
    end = last[0] + (last - last[0]).mean()
    return np.append(grid[grid < end], end)
