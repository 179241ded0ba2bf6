"""The density at a quantile, where a site has too few rows near it to measure its own.

A site's X'WX rests on the rows within a bandwidth of the fit, which may be two or three. So for
the errors of its coefficients it is averaged with what all sites suggest: the sum of xx' times
their density, over each row's local scale.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.rounds import PRIOR_EVENTS
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse

if TYPE_CHECKING:
    from commoncurve.engine.fitting.solution import SitesSolved


def borrowed_shares(working: Working) -> Floats:
    """The share of each site's information to take from the others."""
    plan = working.plan
    if working.prior is not None or plan.undivided:
        return np.zeros(len(plan.rows))
    prior = PRIOR_EVENTS * working.newton.schur.sites.rank
    return prior / (prior + plan.rows / (1 + plan.model.family.roughness))


def steadied_inverse(solution: SitesSolved, expected: Floats) -> Floats:
    """(X'WX)^- with the shares borrowed, given the lower triangle of what all sites suggest."""
    working, whole = solution.working, expected + np.triu(expected.swapaxes(1, 2), 1)
    own, shares = working.informative.gram.blocks[1], borrowed_shares(working)[:, None, None]
    near = working.plan.rows / (1 + working.plan.model.family.roughness)
    drawn = 1 + working.newton.schur.sites.rank / near  # Each coefficient draws one row to the fit.
    return generalised_inverse((1 - shares) * own + shares * whole)[0] * drawn[:, None, None]
