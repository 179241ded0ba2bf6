"""Survival in a private study, where risk sets would tie people together.

Each site's hazard is constant between public times. A row then has a Poisson episode in each
interval that it reaches, whose indicators take the place of the site's intercept (Holford, 1980).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from commoncurve.engine.sites.rows import Rows
from commoncurve.errors import CommonCurveError
from commoncurve.families.bounded import Bounded, Episodes
from commoncurve.families.cox.hazards import follow_up
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Formula

# Each interval adds noise, and fewer add bias. A site with this many events times K**2 has K of
# them, from the fewest to the most.
EVENTS, INTERVALS = 8, (4, 16)
# An interval that ends at one of the plan's times needs this many events at a site.
FEWEST = 5
# By this cumulative hazard, 95% have had their event.
SPENT = 3.0


class Piecewise(Bounded):
    def tallied(self, formula: Formula, numbers: Mapping[str, Floats]) -> dict[str, Floats]:
        """The times of the events."""
        assert formula.stop is not None
        event, stop = numbers[formula.response.label] > 0, numbers[formula.stop.label]
        return {formula.stop.label: np.where(event, stop, np.nan)}

    def cuts(
        self, model: Model, again: Mapping[str, Floats], each: float, times: Sequence[float]
    ) -> Floats:
        """At the plan's `times`, and between them so that intervals have about as many events.

        Follow-up ends where the events do. No interval is made of those after the last time, if
        they are too few.
        """
        events, count = (
            np.sort(next(iter(again.values()))),
            np.clip(np.sqrt(each / EVENTS), *INTERVALS),
        )
        marks = np.unique([-np.inf, *times, np.inf])
        places, cuts = np.searchsorted(events, marks, "right"), [-np.inf]
        for start, stop, end in zip(places, places[1:], marks[1:], strict=False):
            share = (stop - start) / len(events)
            if share * each < FEWEST and end < np.inf:
                raise CommonCurveError(
                    f"A site has about {share * each:.0f} events in the interval up to {end:g}, "
                    "too few for a private study. Ask for fewer times, or for exact totals."
                )
            if share * each >= FEWEST or len(cuts) == 1:
                ranks = np.linspace(start, stop - 1, max(round(share * count), 1) + 1)[1:-1]
                cuts += [*events[ranks.astype(int)], end if end < np.inf else events[-1]]
        return np.unique(cuts[1:])

    def episodes(self, model: Model, rows: Rows, cuts: Floats) -> Episodes:
        """An event at the origin is given an instant at risk."""
        whole, (start, stop) = super().episodes(model, rows, cuts), follow_up(model, rows)
        start = np.zeros(len(stop)) if start is None else start
        entries = np.maximum(start[:, None], np.append(-np.inf, cuts[:-1]))
        reached = (stop[:, None] > np.append(-np.inf, cuts[:-1])) & (entries < cuts)
        row, k = np.nonzero(reached)
        planned = cuts[k] - entries[row, k]
        spent = np.clip(stop[row] - entries[row, k], 1e-9 * planned, planned)
        x = np.hstack([np.eye(len(cuts))[k], whole.x[row, 1:]])
        y, offset = whole.y[row] * (stop[row] <= cuts[k]), whole.offset[row]
        return Episodes(
            row, whole.z[row], x, y, offset + np.log(spent), offset + np.log(planned), len(cuts)
        )

    def onto(self, model: Model, cuts: Floats) -> Floats:
        """The design's intercept, which is never reported, is the intervals' mean."""
        return block_diag(np.full(len(cuts), 1 / len(cuts)), super().onto(model, cuts)[1:, 1:])

    def start(
        self, model: Model, found: Episodes, again: Mapping[str, Floats], cuts: Floats, rate: float
    ) -> tuple[Floats, Floats]:
        """Each interval's events, which befall the share `rate` of the rows, over its time."""
        (events,), common = again.values(), model.design.common
        constant, start = np.zeros((2, common + found.x.shape[1]))
        counts = np.diff(np.searchsorted(np.sort(events), cuts, "right"), prepend=0) * rate
        exposure = np.exp(found.offset) @ found.x[:, : len(cuts)]
        if not exposure.all():
            raise CommonCurveError(f"Hardly anyone is followed up to {cuts[exposure.argmin()]:g}.")
        constant[common:][: len(cuts)], start[common:][: len(cuts)] = 1, np.log(counts / exposure)
        return constant, start

    def weights(
        self, found: Episodes, person: Ints, lengths: Floats, information: Floats, heaviest: float
    ) -> Floats:
        """A heavy row is weighted down through all its follow-up, so that early and late effects
        keep their shares. Only beyond the cumulative hazard `SPENT` is its load used up, and then
        it counts no more. That is censoring by covariates, so no bias.
        """
        whole = lengths * np.minimum(found.intervals * information, SPENT) / heaviest
        weights = 1 / np.maximum(np.maximum(np.sqrt(lengths), whole), 1)
        loads = weights * lengths * information / heaviest
        place = np.arange(len(loads)) - np.searchsorted(found.row, found.row)
        table = np.zeros((found.row.max(initial=0) + 1, place.max(initial=0) + 2))
        table[found.row, place + 1] = loads
        left = 1 - table.cumsum(axis=1)[found.row, place]
        return np.asarray(weights * np.clip(left / loads, 0, 1))

    def risks(
        self,
        model: Model,
        rows: Rows,
        cuts: Floats,
        times: Floats,
        predictor: Callable[..., Floats],
    ) -> tuple[Floats, Floats]:
        """1 - exp(-H) at each time, had the row been followed from 0."""
        formula, count = model.formula, len(rows.site)
        ends = zip((formula.start, formula.stop), (0.0, cuts[-1]), strict=True)
        numbers = rows.chunk.numbers | {v.label: np.full(count, end) for v, end in ends if v}
        found = self.episodes(
            model, replace(rows, chunk=replace(rows.chunk, numbers=numbers)), cuts
        )
        steps = np.exp(found.offset + predictor(found.z, found.x)).reshape(count, 1, len(cuts))
        steps = steps * (cuts <= times[:, None])
        alive, columns = np.exp(-steps.sum(axis=2)), np.hstack([found.z, found.x])
        return 1 - alive, alive[:, :, None] * (steps @ columns.reshape(count, len(cuts), -1))

    def gives_risks(self) -> bool:
        return True
