"""The table of a plan's margins, from the means and the gradients that its sites have summed."""

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference import margins
from commoncurve.inference.averages import Linearised
from commoncurve.inference.margins.settings import Grid
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import covariance_roots
from commoncurve.model.design import Model
from commoncurve.study.plans.plan import Margins
from commoncurve.study.rounds import Arrays


def settings(model: Model, asked: Margins) -> tuple[Grid, str]:
    given = asked.values, asked.reference, asked.scale
    question = margins.Question(*given, times=asked.times, risk=asked.risk, rmst=asked.rmst)
    return margins.asked(model, question)


def named(arrays: Arrays, prefix: str) -> Arrays:
    """Those whose names begin with the prefix and a dot, without it."""
    pairs = ((name.partition("."), values) for name, values in arrays.items())
    return {rest: values for (first, _, rest), values in pairs if first == prefix}


def margins_table(
    estimate: Estimate, asked: Margins, means: Floats, gradients: Floats, covariance: Floats
) -> pd.DataFrame | CommonCurveError:
    """`gradients` (G, K) are in theta, or the causes' side by side. All else adds `covariance`."""
    found, count = None, len(means)
    causes = zip(estimate.causes, np.hsplit(gradients, len(estimate.causes)), strict=True)
    for cause, common in reversed([*causes]):
        further = covariance_roots(covariance) if cause is estimate else np.zeros((count, 0))
        found = Linearised(
            means, common, np.zeros((count, *cause.sites.values.shape)), further, found
        )
    assert found is not None
    notes = ["The intervals take the rows as given."] * bool(estimate.model.options.weights)
    try:
        measure = estimate.model.family.measure_of_totals(
            estimate, asked.times, asked.risk, asked.rmst
        )
        table = margins.tabulated(
            estimate, measure, [found], *settings(estimate.model, asked), 0.95, notes
        )
    except CommonCurveError as error:
        return error
    return table.assign(measure=measure.name, note=" ".join(notes))
