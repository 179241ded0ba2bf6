"""A survey's sampling units, as the labels of clusters.

A unit's label is its stratum's and then its own, so units may be numbered anew in each stratum. The
labels are made before any row is dropped. So a chunk names the units that kept no row too.
"""

import numpy as np
import pandas as pd

from commoncurve.data.chunk import Factor
from commoncurve.data.part import Part
from commoncurve.linalg.arrays import Ints
from commoncurve.model.names import JOINT


def sampling_units(strata: Factor, units: Factor | None, part: Part, rows: Ints) -> Factor:
    """Without `units`, each of the part's `rows` is one. A gap in either column has the code -1."""
    own = np.arange(len(rows)) if units is None else units.codes
    known = (own >= 0) & (strata.codes >= 0)
    codes = np.full(len(rows), -1, np.int32)
    codes[known], pairs = pd.factorize(
        own[known] * np.int64(len(strata.labels)) + strata.codes[known]
    )
    unit, stratum = np.divmod(pairs, len(strata.labels) or 1)
    if units is None:
        where = f"{part.site} {part.name} {part.first_row}"
        names = [f"{where} {row}" for row in rows[unit].tolist()]
    else:
        names = [units.labels[code] for code in unit.tolist()]
    each = zip(stratum.tolist(), names, strict=True)
    return Factor(codes, [strata.labels[code] + JOINT + name for code, name in each])


def strata_of(units: Factor) -> Factor:
    """The stratum of each of the units' labels."""
    heads = np.array([label.rpartition(JOINT)[0] for label in units.labels], object)
    codes, labels = pd.factorize(heads)
    return Factor(codes, labels.tolist())


def design_of(units: Factor) -> Ints:
    """The hashes (2, U) of every unit that has a label, and of its stratum."""
    strata = strata_of(units)
    return np.array([units.hashes(np.arange(len(units.labels))), strata.hashes(strata.codes)])
