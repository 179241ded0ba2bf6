"""The test of proportional hazards: does any effect drift with the rank of time?"""

import numpy as np
import pandas as pd
from scipy.special import betaincc, chdtrc

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quantiles import LEAST_P
from commoncurve.inference.rubin import pooled_test
from commoncurve.inference.site_scores import summaries_of
from commoncurve.linalg.arrays import Bools
from commoncurve.linalg.arrow import inverse_root


def proportional_test(estimate: Estimate) -> TestResult:
    """A score test for each term, and for all together. See `trends` for the sums."""
    return pooled_test(_of_one_fit, estimate)


def _of_one_fit(estimate: Estimate) -> TestResult:
    """The score tests of each term's trends in time, and of all, in one imputation."""
    summaries_of(estimate, "test_proportional")
    trends, labels = estimate.extras, np.array(estimate.extras.terms, object)
    if estimate.tables is not None and estimate.tables.epsilon is not None:
        raise CommonCurveError("A private study has no sums to test for trends in time.")

    def test(kept: Bools) -> tuple[int, float, float]:
        root = inverse_root(trends.covariance[np.ix_(kept, kept)])
        return _tail(float(np.sum((trends.score[kept] @ root) ** 2)), root.shape[1], trends.units)

    rows = [(term, *test(labels == term)) for term in dict.fromkeys(labels)]
    table = pd.DataFrame(rows, columns=["term", "df", "statistic", "p_value"])
    table["note"] = np.where(table["p_value"].isna(), "not tested: too few events or clusters", "")
    _, statistic, p_value = test(np.ones(len(labels), bool))
    if np.isnan(p_value):  # There are more columns than clusters, so Bonferroni's bound serves.
        p_value = min(table["p_value"].min() * table["p_value"].count(), 1.0)
    if np.isnan(p_value):
        raise CommonCurveError("There are too few events or clusters to test for trends in time.")
    description = "Score test that no term's hazard ratio changes with the rank of time."
    return TestResult(statistic, p_value, description, table)


def _tail(statistic: float, df: int, units: float) -> tuple[int, float, float]:
    """Over the squared scores of n units, the statistic is n Beta(df / 2, (n - df) / 2)."""
    if not df or 0 < units <= df:
        return df, statistic, np.nan
    tail = chdtrc(df, statistic)
    if units:
        tail = betaincc(df / 2, (units - df) / 2, min(statistic / units, 1.0))
    return df, statistic, max(float(tail), LEAST_P)
