"""The times of which a site's baseline knows nothing, because nobody there was at risk."""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.families.cox.hazards import later
from commoncurve.families.cox.messages import Baselines
from commoncurve.linalg.arrays import Bools, Floats, Ints

# The most risk that may be missed in this way, which is the accuracy that the manual promises.
MAX_MISSED = 0.002
# Up to this share of the rows may lie at sites that have nobody at risk, and of the risk be missed.
MAX_EMPTY = 0.05


@dataclass(frozen=True)
class Coverage:
    """Arrays (m, T). A site is `empty` at a time with nobody at risk.

    Its typical row has `missed` about this much risk so far, to judge by the other sites.
    """

    empty: Bools
    missed: Floats

    @classmethod
    def of(cls, estimate: Estimate, times: Floats) -> "Coverage":
        """Nothing can have happened by the first entry of all, so that time is known everywhere."""
        sums: Baselines = estimate.extras.baselines
        site = np.repeat(np.arange(len(sums.spans)), list(map(len, sums.spans)))
        (entries, exits), starts = (
            np.vstack(sums.spans).T,
            np.flatnonzero(np.diff(site, prepend=-1)),
        )
        exits = np.minimum(exits, times.max())[:, None]
        inside = later(times, entries[:, None]) & ~later(times, exits)
        at_start = ~later(times, entries.min()) & ~later(np.minimum(entries.min(), 0), times)
        empty = ~np.logical_or.reduceat(inside, starts) & ~at_start
        sizes = np.array([estimate.accounts.used[name] for name in estimate.names])
        at, hazard = _pooled(sums, sizes, site)

        def until(ends: Floats) -> Floats:
            return hazard[np.searchsorted(at, np.minimum(ends, times), "right")]

        seen = np.add.reduceat(until(exits) - until(entries[:, None]), starts)
        return cls(empty, np.exp(-seen) - np.exp(-until(times)))


def _pooled(sums: Baselines, sizes: Floats, site: Ints) -> tuple[Floats, Floats]:
    """All sites' times, and the cumulative hazard of a typical row before any and after each."""
    at, (entries, exits) = np.concatenate(sums.times), np.vstack(sums.spans).T
    counts = list(map(len, sums.times))
    risks = -np.expm1(-np.repeat(sums.typical, counts) * np.concatenate(sums.hazard))

    def rows_before(ends: Floats, times: Floats) -> Floats:
        order = np.argsort(ends)
        return np.append(0, sizes[site[order]].cumsum())[np.searchsorted(ends[order], times)]

    steps = np.repeat(sizes, counts) * risks
    steps /= (rows_before(entries, np.nextafter(at, np.inf)) - rows_before(exits, at)).clip(1)
    order = np.argsort(at, kind="stable")
    return at[order], np.append(0.0, steps[order].cumsum())
