"""Real columns to serve as w, picked by rule for awkward shapes, and curves to plant on them."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd

from commoncurve.linalg.arrays import Floats
from validation.peers.columns import MEASUREMENT, shuffled, table, table_names

FEWEST_ROWS = 1_000
Curve = Callable[[Floats], Floats]


def _tails(w: pd.Series) -> tuple[float, float]:
    """How far the 2nd and the 98th percentile lie from the median."""
    low, middle, high = w.quantile([0.02, 0.5, 0.98])
    return middle - low, high - middle


def _end_share(w: pd.Series) -> float:
    return max((w == w.min()).mean(), (w == w.max()).mean())


def _has_gap(w: pd.Series) -> bool:
    """Whether a third of the range between the 5th and 95th percentiles is one empty stretch."""
    inner = np.unique(w[w.between(*w.quantile([0.05, 0.95]))])
    return len(inner) >= 20 and np.diff(inner).max() > np.ptp(inner) / 3


TRAITS: dict[str, Callable[[pd.Series], bool]] = {
    "skew": lambda w: _end_share(w) < 0.02 and max(_tails(w)) > 4 * min(_tails(w)),
    "heap": lambda w: 0.1 < _end_share(w) < 0.8,
    "gap": _has_gap,
    "ties": lambda w: w.nunique() <= 40 and _end_share(w) < 0.1,
}


def _with_trait(trait: str, salt: str) -> Iterator[tuple[str, Floats]]:
    """At most one column of each table."""
    for name in shuffled(table_names(), f"{salt} {trait}"):
        for label in shuffled(table(name), f"{salt} {trait}"):
            w = table(name)[label].dropna()
            if len(w) >= FEWEST_ROWS and MEASUREMENT.suits(w) and TRAITS[trait](w):
                yield f"{trait}: {name} {label}", w.to_numpy(float)
                break


@cache
def columns(salt: str = "exposure", each: int = 4) -> dict[str, Floats]:
    """The first columns with each trait, in an order that nobody chose."""
    return dict(found for trait in TRAITS for found in islice(_with_trait(trait, salt), each))


def shapes(w: Floats) -> dict[str, Curve]:
    """Five curves in the dose: the distance from the end of w at which the rows are crowded."""
    below, above = _tails(pd.Series(w))
    end = w.min() if above >= below else w.max()
    doses = np.abs(w - end)
    least, middle, late = np.quantile(doses[doses > 0], [0.1, 0.5, 0.7])
    corner = late if late < doses.max() else late / 2
    heaped = np.mean(doses == 0) >= 0.05
    of_dose: dict[str, Curve] = {
        "line": lambda d: d,
        "root": np.sqrt,
        "U in log": lambda d: np.log((d + least) / (middle + least)) ** 2,
        "hinge": lambda d: np.maximum(d - corner, 0),
        "jump or log": lambda d: (
            (d > 0) + np.minimum(d / late, 3) / 3 if heaped else np.log1p(d / least)
        ),
    }

    def standard(shape: Curve) -> Curve:
        """It has a mean of 0 and an SD of 1 over the rows."""
        mean, sd = shape(doses).mean(), shape(doses).std()
        return lambda values: (shape(np.abs(values - end)) - mean) / sd

    return {name: standard(shape) for name, shape in of_dose.items()}
