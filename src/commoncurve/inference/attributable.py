"""The events that are due to an exposure, looking back from each row (Gasparrini and Leone, 2014).

A row with y events, whose history adds d to its log rate beside the reference, owes y (1 - exp(-d))
of them to it. The part below the reference takes every higher value in a history to be the
reference, and the part above every lower one. So the parts add up only roughly.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from commoncurve.data.sources import Source
from commoncurve.errors import CommonCurveError
from commoncurve.inference.lags import Lagged
from commoncurve.inference.prediction.new_rows import NewRows
from commoncurve.inference.quantiles import check_level
from commoncurve.linalg.arrow import batches

PARTS = {"all": (-np.inf, np.inf), "below": (-np.inf, 0.0), "above": (0.0, np.inf)}


def attributable_table(term: Lagged, source: Source, level: float) -> pd.DataFrame:
    """Errors are by the delta method, and intervals are symmetric in log(1 - fraction)."""
    check_level(level)
    model, label, fitted = term.estimate.model, term.curve.label, term.fitted
    model.family.check_attributable()
    response = model.formula.response
    exposure = next(v for v in model.formula.predictors if v.label == label)
    rows = NewRows(
        term.estimate,
        source,
        (response, exposure),
        weighted=True,
        by_site=len(term.estimate.accounts.used) > 1,
    )
    events, lost = 0.0, 0
    left, gradients = np.zeros(len(PARTS)), np.zeros((len(PARTS), len(term.columns)))
    for chunk in (chunk for part in rows.parts for chunk in rows.chunks(part)):
        counts = chunk.numbers[response.label] * (1.0 if chunk.weights is None else chunk.weights)
        if (counts < 0).any():
            raise CommonCurveError(f"{response.label!r} has a negative count.")
        events, lost = events + counts.sum(), lost + sum(chunk.dropped.values())
        for some in batches(len(chunk), 8 * len(term.columns)):
            history = chunk.take(some).histories[label].compact()
            for k, ends in enumerate(PARTS.values()):
                series = history.series.clip(*np.add(term.reference, ends))
                design = term.of_histories(replace(history, series=series))
                remaining = counts[some] * np.exp(-design @ fitted.estimate)
                left[k] += remaining.sum()
                gradients[k] += remaining @ design
    if not events:
        raise CommonCurveError(f"No row with a whole history of {label!r} has any events.")
    found = fitted.each(gradients / left[:, None])
    limits = found.columns(level, np.asarray)
    reach = {name: limits[name] - found.estimate for name in ("estimate", "lower", "upper")}
    shares = {name: 1 - left / events * np.exp(-each) for name, each in reach.items()}
    table = pd.DataFrame({"part": list(PARTS), **shares})
    table.insert(2, "se", found.se * left / events)
    table[["events", "events_lower", "events_upper"]] = events * np.column_stack([*shares.values()])
    table.attrs |= {"reference": term.reference, "events": events, "rows_left_out": lost}
    return table
