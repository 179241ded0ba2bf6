"""Rules that pool what M imputations found. Arrays have the imputations on their first axis.

With the mean W of their variances and the variance B of their estimates, the mean estimate has the
variance T = W + (1 + 1 / M) B (Rubin, 1987).
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtri, fdtrc

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quantiles import LEAST_P, t_critical
from commoncurve.linalg.arrays import Floats


def departures(values: Floats | Sequence[Floats]) -> Floats:
    """Each one's from the mean, scaled so that their squares add up to (1 + 1 / M) B."""
    count = len(values := np.asarray(values))
    return np.asarray((values - values.mean(axis=0)) * np.sqrt((1 + 1 / count) / (count - 1)))


def pooled_degrees(between: Floats, total: Floats, complete: Floats | float, count: int) -> Floats:
    """Those of Barnard and Rubin (1999), given the degrees of freedom of `complete` data."""
    missing = np.divide(between, total, out=np.zeros(np.shape(total)), where=total > 0)
    observed = (complete + 1) / (complete + 3) * complete * (1 - missing)
    return np.asarray(observed / (1 + observed * missing**2 / (count - 1)))


def pooled(each: Sequence[Contrast]) -> Contrast:
    """Entry by entry. One contrast alone stays as it is."""
    if len(each) == 1:
        return each[0]
    values = np.array([found.estimate for found in each])
    between = np.square(departures(values)).sum(axis=0)
    total = np.mean([found.se**2 for found in each], axis=0) + between
    degrees = pooled_degrees(between, total, np.array([c.df for c in each]).mean(axis=0), len(each))
    return Contrast(values.mean(axis=0), total, degrees)


def pooled_shares(results: Floats, level: float) -> Floats:
    """Pool the estimate, se and two limits (M, 4, ...) of a probability.

    Each limit's distance grows by the between part in quadrature, so it keeps its asymmetry.
    """
    if len(results) == 1:
        return np.asarray(results[0])
    between = np.square(departures(results[:, 0])).sum(axis=0)
    reach = np.square(results[:, 2:] - results[:, :1]).mean(axis=0)
    down, up = np.sqrt(reach + t_critical(level, len(results) - 1) ** 2 * between)
    value, error = results[:, 0].mean(axis=0), np.sqrt((results[:, 1] ** 2).mean(axis=0) + between)
    return np.array([value, error, np.maximum(value - down, 0), np.minimum(value + up, 1)])


def pooled_p_values(p_values: Floats, df: Floats | float) -> Floats:
    """Pool tests on `df` degrees of freedom by the rule D2 of Li and others (1991)."""
    count, squares = len(p_values), chdtri(df, p_values)
    excess = np.square(departures(np.sqrt(squares))).sum(axis=0)
    ratio = (squares.mean(axis=0) / df - excess * (count + 1) / (count - 1)) / (1 + excess)
    degrees = np.power(df, -3 / count) * (count - 1) * (1 + 1 / np.maximum(excess, 1e-4)) ** 2
    return np.maximum(fdtrc(df, degrees, np.maximum(ratio, 0)), LEAST_P)


def pooled_test(test: Callable[[Estimate], TestResult], estimate: Estimate) -> TestResult:
    """A test whose `table` has each term's `df`, `statistic` and `p_value`, in every imputation."""
    first, *others = each = list(map(test, estimate.each))
    if not others:
        return first
    tables: list[pd.DataFrame] = [found.table for found in each if found.table is not None]
    df, statistics = tables[0]["df"].to_numpy(), np.mean([t["statistic"] for t in tables], axis=0)
    by_term = pooled_p_values(np.array([table["p_value"] for table in tables]), df)
    return TestResult(
        float(np.mean([found.statistic for found in each])),
        float(pooled_p_values(np.array([found.p_value for found in each]), np.nansum(df))),
        first.description,
        tables[0].assign(statistic=statistics, p_value=by_term),
    )
