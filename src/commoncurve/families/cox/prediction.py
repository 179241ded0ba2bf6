"""Each new row's chance of not having had the event by given times. See `incidence`.

Limits are set for H = -log Q. Its own baseline has Jeffreys' limits for a count, which hold with
few events or none. On the log scale, their distances and those for every other error are added as
errors are (Zou and Donner, 2008).
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from commoncurve.data.chunk import Chunk
from commoncurve.data.sources import Source
from commoncurve.data.wide.panels import as_slice
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.sites.rows import build_rows
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.baselines import CERTAIN, is_product_limit
from commoncurve.families.cox.coverage import MAX_MISSED, Coverage
from commoncurve.families.cox.incidence import Incidence, Steps, checked_times
from commoncurve.families.distribution import LARGEST_PREDICTOR
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.prediction.means import Asked, Predictor, Seen
from commoncurve.inference.prediction.new_rows import predictor_of
from commoncurve.inference.quantiles import t_critical
from commoncurve.inference.rubin import pooled_shares
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import batches
from commoncurve.linalg.groups import members

COLUMNS = ("estimate", "se", "lower", "upper")
# For one cause, the errors and degrees of freedom of some design rows less the given ones.
ErrorsOf = Callable[[Floats], tuple[Floats, Floats]]


class Survivor(Predictor):
    """Its outputs are each imputation's `COLUMNS`, or only the first, at each time."""

    def __init__(self, estimate: Estimate, source: Source, asked: Asked) -> None:
        if asked.scale != "response":
            raise CommonCurveError("times= gives survival probabilities, and takes no scale=.")
        self._times = checked_times(estimate, asked.times)  # type: ignore[arg-type]
        super().__init__(estimate, source, asked)
        self._each = [_Imputation(self._serving(one), self._times, asked) for one in estimate.each]
        self.along = {"time": self._times}
        self.outputs = len(self._each) * len(self._times) * (len(COLUMNS) if asked.interval else 1)

    def shown(self, found: Floats) -> Floats | pd.DataFrame:
        """An array (rows, times) or, with intervals, a table with each row's times in turn."""
        asked, shape = self.asked, (len(self._times), found.shape[1])
        if not asked.interval:
            found = found.reshape(len(self._each), *shape).mean(axis=0)
            found = found.T if np.ndim(np.asarray(asked.times)) else found[0]
            return 1 - found if asked.risk else found
        pooled = pooled_shares(found.reshape(len(self._each), 4, *shape), asked.level)
        value, error, lower, upper = columns = pooled.mT.reshape(4, -1)
        risks = (1 - value, error, 1 - upper, 1 - lower) if asked.risk else columns
        return self.long(dict(zip(COLUMNS, risks, strict=True)))

    def surprises(self, seen: Seen) -> Iterator[str]:
        """Also the sites at which some time had nobody at risk."""
        yield from super().surprises(seen)
        names, coverage = np.array(self._estimate.names), self._each[0].coverage
        met = np.isin(np.arange(len(names)), list(seen.sites))
        if len(at := names[met & coverage.empty.any(axis=1)]):
            yield f"Some predictions at {listing(at.tolist())} are NaN: nobody there was at risk."
        if len(at := names[met & (coverage.missed * ~coverage.empty > MAX_MISSED).any(axis=1)]):
            yield (
                f"Predictions at {listing(at.tolist())} leave out the risk of earlier times, when "
                "nobody there was at risk and other sites had events."
            )

    def _block(self, chunk: Chunk, seen: Seen) -> Floats:
        return np.vstack([one.of_rows(chunk, seen) for one in self._each])


class _Imputation:
    def __init__(self, estimate: Estimate, times: Floats, asked: Asked) -> None:
        self._estimate, self._times, self._asked = estimate, times, asked
        self._predictors = list(map(predictor_of, estimate.causes))
        self.coverage = Coverage.of(estimate, times)

    def of_rows(self, chunk: Chunk, seen: Seen) -> Floats:
        """The `COLUMNS`, or only the first, at each time: (outputs, rows)."""
        causes, count, site = self._estimate.causes, len(self._times), chunk.site.codes
        built = [build_rows(cause.model, cause.setup, chunk, site) for cause in causes]
        eta = np.array([of(rows) for of, rows in zip(self._predictors, built, strict=True)])
        errors = [RowErrors(*pair, self._asked.level) for pair in zip(causes, built, strict=True)]
        result = np.empty((len(COLUMNS) if self._asked.interval else 1, count, len(site)))
        for j, here in members(site):
            steps = Steps.of(self._estimate, j, self._times)
            seen.sites.add(j)
            for part in batches(len(here), 16 * (len(steps.at) + count)):
                found = Incidence(steps, eta[:, here[part]])
                values = self._at_site(j, here[part], found, errors, seen)
                values[:, :, self.coverage.empty[j]] = np.nan
                result[:, :, as_slice(here[part])] = values.mT
        return result.reshape(-1, len(site))

    def _at_site(
        self, j: int, at: Ints, found: Incidence, errors: list[RowErrors], seen: Seen
    ) -> Floats:
        """The same for some rows of site j, (columns, rows, T)."""
        values, worth = found.values[None], self._estimate.extras.baselines.worth[j]
        if self._asked.interval:
            errors_of: list[ErrorsOf] = [partial(e.errors, j, at, centred=True) for e in errors]
            values = np.array([found.values, *_limits(found, errors_of, worth, self._asked.level)])
        if is_product_limit(self._estimate.model):  # Greenwood's ends with the last person.
            values[1:, found.values < np.exp(1 - CERTAIN)] = np.nan
        begun = found.steps.so_far(found.steps.hazard) > 0
        for each, matters in zip(errors, begun & begun[0], strict=True):
            if (lost := each.undetermined(j, at)).any():
                values[1:, lost] = np.nan
                values[0, lost] = np.where(matters, np.nan, values[0, lost])
                seen.unknowable.update([self._estimate.names[j]] * int(np.isnan(values).any()))
        return values


def _hazards(found: Incidence) -> Floats:
    return np.abs(np.log(found.values.clip(0, 1))) * (found.steps.so_far(found.steps.hazard[0]) > 0)


def _limits(rows: Incidence, errors: list[ErrorsOf], worth: float, level: float) -> list[Floats]:
    """The standard error of each Q, and its two limits: (rows, T) each.

    With one cause, log H moves alike with the baseline in every row, so one stands for all.
    """
    found, scale = rows, np.log(rows.steps.hazard.sum() or 1.0)
    if len(errors) == 1:
        found = Incidence(rows.steps, rows.steps.levels[:, None] - scale)
    steps, free, direct = found.steps, found.values, found.lines[:, 0]
    sums = [steps.so_far(steps.variance[:, None] * direct**power) for power in (2, 1, 0)]
    hazards = _hazards(found)
    inverse = np.divide(1, hazards, out=0 * hazards, where=hazards > 0)
    # From here on, variances and errors are those of log H.
    own, *other = (sums[0] / free**2 - 2 * sums[1] / free + sums[2]).clip(0) * (
        found.relative[:, :, None] * inverse
    ) ** 2
    variance, squares = np.zeros((2, *rows.values.shape[::-1])).mT
    variance += own + sum(other)
    squares += t_critical(level, np.inf) ** 2 * sum(other)
    for c, errors_of in enumerate(errors):
        for t, centres in _centres(found, c):
            error, degrees = errors_of(centres)
            error *= found.slopes[c, :, t] / free[:, t] * inverse[:, t]
            variance[:, t] += error**2
            squares[:, t] += (t_critical(level, np.maximum(degrees, 1.0)) * error) ** 2
    counts, back = np.unique(np.log(own, out=0 * own, where=own > 0).round(4), return_inverse=True)
    tails = (1 + np.array([[-level], [level]])) / 2
    low, high = (np.log(gammaincinv(np.exp(-counts) + 0.5, tails)) + counts)[:, back]
    low, high = np.sqrt(squares + np.square([low.clip(max=0), high])).clip(0, LARGEST_PREDICTOR)
    before, hazards = gammaincinv(0.5, tails[1]) * worth * rows.relative[0][:, None], _hazards(rows)
    most, error = np.where(hazards > 0, hazards * np.exp(high), before), np.sqrt(variance) * hazards
    return [error * rows.values, np.exp(-most), np.exp(-hazards * np.exp(-low))]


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
