"""The density at a quantile, where a site has too few rows near it to measure its own.

A site's X'WX rests on the rows within a bandwidth of the fit, which may be two or three. So for
the errors of its coefficients it is averaged with what all sites suggest: X'X times their density,
scaled by the site's mean loss, which measures its spread from all of its rows.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.rounds import PRIOR_EVENTS
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse


def borrowed_shares(working: Working) -> Floats:
    """The share of each site's information to take from the others, 0 in most families."""
    likelihood, rows = working.plan.model.likelihood, working.plan.rows
    if not likelihood.roughness or working.prior is not None:
        return np.zeros(len(rows))
    prior = PRIOR_EVENTS * working.newton.schur.sites.rank
    return prior / (prior + rows / (1 + likelihood.roughness))


def with_leverages(plan: Plan, least_squares: Working, typical_weight: Floats) -> Plan:
    """Tell the sites how far least squares leaves their own coefficients uncertain."""
    inverse = least_squares.newton.schur.sites.inverse * typical_weight[:, None, None]
    return replace(plan, setup=structs.replace(plan.setup, own_inverse=inverse))


def steadied_inverse(working: Working, squares: Floats, density: float) -> Floats:
    """(X'WX)^- with the shares borrowed, given the lower triangle of each site's X'X.

    `density` is that of all sites for each unit of `Working.sharpness`.
    """
    expected = (squares + np.triu(squares.swapaxes(1, 2), 1)) * working.sharpness[:, None, None]
    own, shares = working.informative.gram.blocks[1], borrowed_shares(working)[:, None, None]
    near = working.plan.rows / (1 + working.plan.model.likelihood.roughness)
    drawn = 1 + working.newton.schur.sites.rank / near  # Each coefficient draws one row to the fit.
    mixture = (1 - shares) * own + shares * density * expected
    return generalised_inverse(mixture)[0] * drawn[:, None, None]
