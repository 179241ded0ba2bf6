"""What REML is shown where the noise in b does not follow A, as for a quantile.

The scores then have the covariance noise * E, where E is the information of least squares times a
typical density. A term whose rows have g times that density has the information g E. So it is shown
in the coefficients g theta, whose information is E, and its lambda is then g times REML's.
"""

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.linalg.arrays import Floats


def evened(plan: Plan, totals: WorkingTotals, origin: Floats) -> tuple[WorkingTotals, Floats]:
    """The `totals` at the theta `origin` with E in place of A, and each common part's g.

    That is a geometric mean over its columns. Any other would be ruled by one stretch on a heap.
    """
    assert plan.even_matrix is not None
    design, dispersion = plan.model.design, plan.model.family.dispersion.at_point(totals)
    matrix, scaled = plan.even_matrix * totals.observed / dispersion, origin.copy()
    gains = np.ones(len(design.common_parts))
    for place, (_, columns) in enumerate(design.penalised_parts):
        found, even = np.diag(totals.matrix)[columns], np.diag(matrix)[columns]
        if (used := (found > 0) & (even > 1e-9 * even.max())).any():
            gains[place] = np.exp(np.average(np.log(found[used] / even[used]), weights=even[used]))
            scaled[columns] *= gains[place]
    vector = totals.vector - totals.matrix @ origin + matrix @ scaled
    return structs.replace(totals, matrix=matrix, vector=vector), gains
