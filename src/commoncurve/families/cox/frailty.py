"""The partial likelihood's Hessian for a sparse design of many levels. See `hazards`."""

import numpy as np
from scipy.sparse import csr_array

from commoncurve.families.cox.hazards import Hazards
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.arrow import batches


def beyond_rows(hazards: Hazards, index: Ints, value: Floats, size: int) -> Floats:
    """The Hessian with D m m', less U' diag(information) U, for slots (slots, rows) of U.

    The sum of w u_e u_e' over events is taken a few columns at a time, as two running sums along
    time. That costs rows times columns, where the products themselves would cost far more.
    """
    sets, relative, (slots, count) = hazards.sets, hazards.relative, index.shape
    starts = slots * np.arange(count + 1)
    across = csr_array((value.T.ravel(), index.T.ravel(), starts), (count, size)).T.tocsr()
    found, weighted = np.empty((size, size)), across.multiply(relative).tocsr()
    for part in batches(size, count):
        width = len(range(size)[part])
        inside = (part.start <= index) & (index < part.stop)
        places = np.where(inside, index - part.start, 0).astype(np.int32)
        means = sets.sums(places, value * inside, relative, width, 1 / hazards.total)
        found[:, part] = -(weighted @ sets.exposed(hazards.steps, means))
    by_site = csr_array((hazards.expected, hazards.run, np.arange(count + 1)))
    totals = (across @ by_site).toarray()
    found += totals / np.maximum(by_site.sum(axis=0), 1e-300) @ totals.T
    return np.asarray(found - across.multiply(hazards.information - hazards.expected) @ across.T)
