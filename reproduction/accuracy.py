"""Statistics of the runs, each with its Monte Carlo standard error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from commoncurve.linalg.arrays import Floats


class Measured(NamedTuple):
    value: float
    error: float
    runs: int


def mean(values: Floats) -> Measured:
    """The mean over runs. Values within one run are averaged first, since they are dependent."""
    each = values.reshape(len(values), -1).mean(axis=1)
    error = each.std(ddof=1) / len(each) ** 0.5 if len(each) > 1 else np.nan
    return Measured(float(each.mean()), float(error), len(each))


def share(events: Floats) -> Measured:
    """A proportion, with Agresti and Coull's error, which is not zero when all the runs agree."""
    centre = (events.sum() + 2) / (len(events) + 4)
    error = (centre * (1 - centre) / (len(events) + 4)) ** 0.5
    return Measured(float(events.mean()), float(error), len(events))


def bias(errors: Floats) -> Measured:
    """The root mean square of a curve's bias, less what the runs' own noise adds to its square."""

    def statistic(some: Floats) -> float:
        squares = some.mean(axis=0) ** 2 - some.var(axis=0, ddof=1) / len(some)
        return float(max(squares.mean(), 0.0) ** 0.5)

    return _jackknife(statistic, errors)


def spread(errors: Floats) -> Measured:
    """The root mean square of a curve's standard deviation over the runs."""
    return _jackknife(lambda some: float(some.var(axis=0, ddof=1).mean() ** 0.5), errors)


def _jackknife(statistic: Callable[[Floats], float], values: Floats) -> Measured:
    runs = len(values)
    if runs < 3:
        return Measured(statistic(values) if runs == 2 else np.nan, np.nan, runs)
    others = [statistic(np.delete(values, run, axis=0)) for run in range(runs)]
    return Measured(statistic(values), float(np.std(others) * (runs - 1) ** 0.5), runs)
