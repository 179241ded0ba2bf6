"""The mean survival, or risk, of some rows at given times."""

import numpy as np
from numpy.typing import ArrayLike

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.survival import baseline_at, checked_times, survival
from commoncurve.inference.averages import Linearised
from commoncurve.inference.linear import mean_levels
from commoncurve.inference.margins.measures import Mean
from commoncurve.linalg.arrays import Floats, Ints

# Up to this share of the rows may lie at sites whose follow-up ends before a time.
MAX_BEYOND = 0.05


class MeanSurvival(Mean):
    """Each site's baseline adds an error of its own, and takes its mean row from the gradient."""

    def __init__(self, estimate: Estimate, times: ArrayLike, risk: bool) -> None:
        super().__init__(estimate)
        self.times, self.name = checked_times(estimate, times), "risk" if risk else "survival"
        self._baselines = [baseline_at(estimate, j, self.times) for j in range(len(self.idle))]
        self.count, self.limits = len(self.times), {}
        self.idle = np.array([not baseline.hazard.any() for baseline in self._baselines])

    def of_rows(self, site: Ints, eta: Floats) -> tuple[Floats, Floats]:
        (values, slopes), order = np.empty((2, len(eta), self.count)), np.argsort(site)
        for at in np.split(order, np.flatnonzero(np.diff(site[order])) + 1):
            values[at], slopes[at] = survival(self._baselines[site[at[0]]], eta[at])
        return (1 - values.T, -slopes.T) if self.name == "risk" else (values.T, slopes.T)

    def finished(self, found: Linearised, rows: Ints) -> tuple[Linearised, list[str]]:
        time = np.arange(len(found.values)) % self.count
        levels, common = found.own[:, :, 0], found.common.shape[1]
        means = np.array([baseline.means for baseline in self._baselines])
        taken = [levels[g] @ means[:, t, :common] for g, t in enumerate(time)]
        own = found.own - levels[:, :, None] * means[:, time, common:].swapaxes(0, 1)
        errors = np.sqrt([baseline.relative_variance for baseline in self._baselines]).T
        whole = Linearised(found.values, found.common - taken, own, levels * errors[time])
        return whole, self._beyond(rows)

    def in_levels(self, found: Linearised, levels: Floats) -> Floats:
        return levels - found.own[:, :, 0] @ mean_levels(self._estimate, np.arange(len(self.idle)))

    def withheld(self) -> str:
        tied = "clusters that span sites tie their baselines together"
        return tied if self._estimate.model.spanning else ""

    def interval(self, values: Floats, half: Floats) -> Floats:
        """The scale is the log of the cumulative hazard."""
        alive = 1 - values if self.name == "risk" else values
        ends = alive ** np.exp(half / (alive * np.log(alive)))
        return 1 - ends if self.name == "risk" else ends

    def _beyond(self, rows: Ints) -> list[str]:
        """A note on the rows at sites whose follow-up ends too soon. Too many are an error."""
        assert self.times is not None
        ended = np.array([baseline.beyond.any() for baseline in self._baselines]) & (rows > 0)
        if not ended.any():
            return []
        text = (
            f"{rows[ended].sum():,} row(s) lie at sites where nobody was followed until "
            f"{self.times.max():g}: {listing(np.array(self._estimate.names, object)[ended], 3)}."
        )
        if rows[ended].sum() > MAX_BEYOND * rows.sum():
            raise CommonCurveError(f"{text} Choose earlier times, or leave those rows out.")
        return [f"{text} They count as having no further events."]
