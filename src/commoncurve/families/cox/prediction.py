"""Each new row's chance of not having had the event by given times. See `incidence`.

Limits are set for H = -log Q. Its own baseline has Jeffreys' limits for a count, which hold with
few events or none. On the log scale, their distances and those for every other error are added as
errors are (Zou and Donner, 2008).
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.sites.rows import Rows, build_rows
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.baselines import CERTAIN, is_product_limit
from commoncurve.families.cox.coverage import MAX_MISSED, Coverage
from commoncurve.families.cox.incidence import Incidence, Steps, checked_times
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.prediction.means import Predictor
from commoncurve.inference.quantiles import t_critical
from commoncurve.inference.rubin import pooled_shares
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import batches
from commoncurve.linalg.groups import members

COLUMNS = ("estimate", "se", "lower", "upper")
# For each cause, the design rows, and what gives the errors and degrees of freedom of any such.
Designs = list[tuple[Floats, Callable[[Floats], tuple[Floats, Floats]]]]


def predict_survival(
    estimate: Estimate,
    source: Source,
    times: ArrayLike,
    risk: bool,
    interval: bool,
    scale: str,
    level: float,
    unseen: str,
) -> Floats | pd.DataFrame:
    """An array (rows, times) or, with `interval`, a table with each row's times in turn."""
    if scale != "response":
        raise CommonCurveError("times= gives survival probabilities, and takes no scale=.")
    at = checked_times(estimate, times)
    each = np.array(
        [_Survivor(e, source, at, interval, level, unseen).run() for e in estimate.each]
    )
    found = each.mean(axis=0)
    if not interval:
        return (1 - found if risk else found).T[:, slice(None) if np.ndim(times) else 0]
    value, error, lower, upper = pooled_shares(
        each.reshape(len(each), 4, len(at), -1), level
    ).mT.reshape(4, -1)
    columns = (1 - value, error, 1 - upper, 1 - lower) if risk else (value, error, lower, upper)
    table = {"time": np.tile(at, found.shape[1])} | dict(zip(COLUMNS, columns, strict=True))
    return pd.DataFrame(table, index=np.repeat(np.arange(found.shape[1]), len(at)))


class _Survivor(Predictor):
    def __init__(
        self,
        estimate: Estimate,
        source: Source,
        times: Floats,
        interval: bool,
        level: float,
        unseen: str,
    ) -> None:
        super().__init__(estimate, source, interval, level, unseen)
        self._times, self._seen = times, np.zeros(len(estimate.names), bool)
        self.outputs = len(times) * (len(COLUMNS) if interval else 1)

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage.of(self._estimate, self._times)

    def surprises(self) -> Iterator[str]:
        """Also the sites at which some time had nobody at risk."""
        yield from super().surprises()
        names, empty = np.array(self._estimate.names), self._coverage.empty
        if len(at := names[self._seen & empty.any(axis=1)]):
            yield f"Some predictions at {listing(at.tolist())} are NaN: nobody there was at risk."
        if len(at := names[self._seen & (self._coverage.missed * ~empty > MAX_MISSED).any(axis=1)]):
            yield (
                f"Predictions at {listing(at.tolist())} leave out the risk of earlier times, when "
                "nobody there was at risk and other sites had events."
            )

    def _of_rows(self, rows: Rows) -> Floats:
        """The `COLUMNS`, or only the first, at each time: (outputs, rows)."""
        causes, count = self._estimate.causes, len(self._times)
        built = [rows, *(build_rows(c.model, c.setup, rows.chunk, rows.site) for c in causes[1:])]
        eta = np.array([self.linear_predictor(each, c) for c, each in enumerate(built)])
        errors = [RowErrors(*pair, self._level) for pair in zip(causes, built, strict=True)]
        result = np.empty((self.outputs // count, len(rows.site), count))
        for j, here in members(rows.site):
            steps, self._seen[j] = Steps.of(self._estimate, j, self._times), True
            for part in batches(len(here), 16 * (len(steps.at) + count)):
                found = Incidence(steps, eta[:, here[part]])
                result[:, here[part]] = self._at_site(j, here[part], found, errors)
            result[:, here[:, None], self._coverage.empty[j]] = np.nan
        return result.swapaxes(1, 2).reshape(self.outputs, len(rows.site))

    def _at_site(self, j: int, at: Ints, found: Incidence, errors: list[RowErrors]) -> Floats:
        """The same for some rows of site j, (columns, rows, T)."""
        designs: Designs = [
            (e.rows.dense(e.estimate.model.design.size, at), partial(e.errors, j, at, centred=True))
            for e in errors
        ]
        values, worth = found.values[None], self._estimate.extras.baselines.worth[j]
        if self._interval:
            values = np.array([found.values, *_limits(found, designs, worth, self._level)])
        if is_product_limit(
            self._estimate.model
        ):  # Greenwood's variance ends with the last person.
            values[1:, found.values < np.exp(1 - CERTAIN)] = np.nan
        begun = found.steps.so_far(found.steps.hazard) > 0
        for each, (design, _), matters in zip(errors, designs, begun & begun[0], strict=True):
            if (lost := each.undetermined(j, at, design)).any():
                values[1:, lost] = np.nan
                values[0, lost] = np.where(matters, np.nan, values[0, lost])
                self._unknowable.update([self._estimate.names[j]] * int(np.isnan(values).any()))
        return values


def _limits(found: Incidence, designs: Designs, worth: float, level: float) -> list[Floats]:
    """The standard error of each Q, and its two limits: (rows, T) each."""
    steps, free, direct = found.steps, found.values, found.lines[:, 0]
    sums = [steps.so_far(steps.variance[:, None] * direct**power) for power in (2, 1, 0)]
    hazards = np.abs(np.log(free.clip(0, 1))) * (steps.so_far(steps.hazard[0]) > 0)
    inverse = np.divide(1, hazards, out=0 * hazards, where=hazards > 0)
    # From here on, variances and errors are those of log H.
    own, *other = (sums[0] / free**2 - 2 * sums[1] / free + sums[2]).clip(0) * (
        found.relative[:, :, None] * inverse
    ) ** 2
    variance, squares = own + sum(other), t_critical(level, np.inf) ** 2 * sum(other, 0 * own)
    for c, (design, errors_of) in enumerate(designs):
        for t, centres in _centres(found, c):
            error, degrees = errors_of(design - centres)
            error = error * found.slopes[c, :, t] / free[:, t] * inverse[:, t]
            variance[:, t] += error**2
            squares[:, t] += (t_critical(level, np.maximum(degrees, 1.0)) * error) ** 2
    counts, back = np.unique(np.log(own, out=0 * own, where=own > 0).round(4), return_inverse=True)
    tails = (1 + np.array([[-level], [level]])) / 2
    low, high = (np.log(gammaincinv(np.exp(-counts) + 0.5, tails)) + counts)[:, back]
    low, high = np.sqrt(squares + np.square([low.clip(max=0), high])).clip(0, LARGEST_PREDICTOR)
    before = gammaincinv(0.5, tails[1]) * worth * found.relative[0][:, None]
    most = np.where(hazards > 0, hazards * np.exp(high), before)
    return [np.sqrt(variance) * hazards * free, np.exp(-most), np.exp(-hazards * np.exp(-low))]


def _centres(found: Incidence, c: int) -> Iterator[tuple[int, Floats]]:
    """Each time that cause c acts on, and the mean design row of its steps as they count there."""
    steps, loadings, direct = found.steps, found.steps.loadings[c], found.lines[c, 0]
    total, pulled, last = np.zeros(loadings.shape[1]), np.zeros((len(direct), loadings.shape[1])), 0
    for t in np.argsort(steps.upto).tolist():
        new = slice(last, last := steps.upto[t])
        total += loadings[new].sum(axis=0)
        pulled += direct[:, new] @ loadings[new]
        if (slopes := found.slopes[c, :, t, None] / found.relative[c, :, None]).any():
            yield t, (pulled - found.values[:, t, None] * total) / np.where(slopes, slopes, 1.0)
