"""The events that are due to an exposure, looking back from each row (Gasparrini and Leone, 2014).

A row with y events, whose history adds d to its log rate beside the reference, owes y (1 - exp(-d))
of them to it. The part below the reference takes every higher value in a history to be the
reference, and the part above every lower one. So the parts add up only roughly. With a random
curve, d is that of the row's own site.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Chunk
from commoncurve.data.sources import Source
from commoncurve.engine.messages.stacks import Directory
from commoncurve.errors import CommonCurveError
from commoncurve.inference.averages import Linearised, errors_of
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.lags import Lagged
from commoncurve.inference.prediction.new_rows import NewRows
from commoncurve.inference.quantiles import check_level
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import batches
from commoncurve.linalg.groups import group_sums

PARTS = {"all": (-np.inf, np.inf), "below": (-np.inf, 0.0), "above": (0.0, np.inf)}


class Remaining:
    """The `events`, and for each part those that are `left` without it, with the gradient of that.

    It is negated, and is `common` (parts, K) in theta and `own` (parts, m, q) at the sites.
    """

    def __init__(self, term: Lagged) -> None:
        self._term, self._names = term, Directory(term.estimate.names)
        self.events, self.left = 0.0, np.zeros(len(PARTS))
        self.common = np.zeros((len(PARTS), len(term.estimate.theta)))
        self.own = np.zeros((len(PARTS), *term.estimate.sites.values.shape))

    def add(self, chunk: Chunk, counts: Floats) -> None:
        """Add the events n exp(-u'θ) that would remain without each part u, and their gradient."""
        term, history = self._term, chunk.histories[self._term.curve.label].compact()
        self.events += counts.sum()
        for k, ends in enumerate(PARTS.values()):
            part = replace(history, series=history.series.clip(*np.add(term.reference, ends)))
            design = term.of_histories(part, term.curve, term.spread)
            remaining = counts * np.exp(-design @ term.estimate.theta[term.columns])
            if departure := term.departure:
                site, own, at = (
                    self._places(chunk),
                    term.of_histories(part, departure[0]),
                    departure[1],
                )
                remaining *= np.exp(-np.vecdot(own, term.estimate.sites.values[site, at]))
                self.own[k, :, at] += group_sums(site, own, len(term.estimate.names), remaining)
            self.left[k] += remaining.sum()
            self.common[k, term.columns] += remaining @ design

    def _places(self, chunk: Chunk) -> Ints:
        places = self._names.places(chunk.site.labels)[chunk.site.codes]
        if places.min() < 0:
            name = chunk.site.labels[chunk.site.codes[places.argmin()]]
            raise CommonCurveError(
                f"Each site has its own curve, and the fit has none for {name!r}."
            )
        return places


def attributable_table(term: Lagged, source: Source, level: float) -> pd.DataFrame:
    """Errors are by the delta method, and intervals are symmetric in log(1 - fraction)."""
    check_level(level)
    estimate, label, model = term.estimate, term.curve.label, term.estimate.model
    model.family.check_attributable()
    response = model.formula.response
    variables = response, next(v for v in model.formula.predictors if v.label == label)
    rows = NewRows(estimate, source, variables, True, by_site=len(estimate.accounts.used) > 1)
    sums, lost = Remaining(term), 0
    for chunk in (chunk for part in rows.parts for chunk in rows.chunks(part)):
        counts = chunk.numbers[response.label] * (1.0 if chunk.weights is None else chunk.weights)
        if (counts < 0).any():
            raise CommonCurveError(f"{response.label!r} has a negative count.")
        lost += sum(chunk.dropped.values())
        for some in batches(len(chunk), 8 * len(term.columns)):
            sums.add(chunk.take(some), counts[some])
    if not (events := sums.events):
        raise CommonCurveError(f"No row with a whole history of {label!r} has any events.")
    left = sums.left
    common, own = ((each.T / left).T for each in (sums.common, sums.own))
    errors = errors_of(estimate, Linearised(left, common, own, np.zeros((len(PARTS), 0))))[0]
    degrees = term.fitted.each(common[:, term.columns]).df
    found = Contrast.with_errors(0 * left, errors, degrees)
    limits = found.columns(level, np.asarray)
    reach = {name: limits[name] for name in ("estimate", "lower", "upper")}
    shares = {name: 1 - left / events * np.exp(-each) for name, each in reach.items()}
    table = pd.DataFrame({"part": list(PARTS), **shares})
    table.insert(2, "se", found.se * left / events)
    table[["events", "events_lower", "events_upper"]] = events * np.column_stack([*shares.values()])
    table.attrs |= {"reference": term.reference, "events": events, "rows_left_out": lost}
    return table
