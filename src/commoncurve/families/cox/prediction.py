"""Each new row's probability of surviving past given times."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from commoncurve.data.sources import Source
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.sites.rows import Rows
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families.cox.survival import baseline_at, checked_times, survival, survival_limits
from commoncurve.inference.linear import RowErrors
from commoncurve.inference.prediction.means import Predictor
from commoncurve.linalg.arrays import Floats

COLUMNS = ("estimate", "se", "lower", "upper")


def predict_survival(
    estimate: Estimate,
    source: Source,
    times: ArrayLike,
    interval: bool,
    scale: str,
    level: float,
    unseen: str,
) -> Floats | pd.DataFrame:
    """An array (rows, times) or, with `interval`, a table with each row's times in turn."""
    if scale != "response":
        raise CommonCurveError("times= gives survival probabilities, and takes no scale=.")
    at = checked_times(estimate, times)
    found = _Survivor(estimate, source, at, interval, level, unseen).run()
    if not interval:
        return found.T if np.ndim(times) else found[0]
    table = dict(zip(COLUMNS, found.reshape(4, len(at), -1).swapaxes(1, 2), strict=True))
    rows = np.repeat(np.arange(found.shape[1]), len(at))
    columns = {name: values.ravel() for name, values in table.items()}
    return pd.DataFrame({"time": np.tile(at, found.shape[1])} | columns, index=rows)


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
        self._times, self._beyond = times, set[str]()
        self.outputs = len(times) * (len(COLUMNS) if interval else 1)

    def surprises(self) -> Iterator[str]:
        yield from super().surprises()
        if self._beyond:
            yield (
                f"Some predictions at {listing(sorted(self._beyond))} are NaN, because nobody "
                "there was followed for so long."
            )

    def _of_rows(self, rows: Rows) -> Floats:
        """The `COLUMNS`, or only the first, at each time: (outputs, rows)."""
        estimate, eta = self._estimate, self.linear_predictor(rows)
        result = np.empty((self.outputs // len(self._times), len(self._times), len(eta)))
        order, each = np.argsort(rows.site, kind="stable"), RowErrors(estimate, rows, self._level)
        for at in np.split(order, np.flatnonzero(np.diff(rows.site[order])) + 1):
            j, design = int(rows.site[at[0]]), rows.dense(estimate.model.design.size, at)
            baseline = baseline_at(estimate, j, self._times)
            found = [survival(baseline, eta[at])[0]]
            if self._interval:
                found += survival_limits(
                    partial(each.errors, j, at, centred=True),
                    baseline,
                    design,
                    eta[at],
                    self._level,
                )
            values = np.array(found)
            if (lost := each.undetermined(j, at, design)).any():
                values[1:, lost] = np.nan
                values[0, lost] = np.where(baseline.hazard > 0, np.nan, 1.0)
                self._unknowable.update([estimate.names[j]] * int(np.isnan(values).any()))
            values[:, :, baseline.beyond] = np.nan
            self._beyond.update([estimate.names[j]] * int(baseline.beyond.any()))
            result[:, :, at] = values.swapaxes(1, 2)
        return result.reshape(self.outputs, len(eta))
