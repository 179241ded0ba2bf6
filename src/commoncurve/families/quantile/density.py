"""The density at a quantile, where a site has too few rows near it to measure its own.

A site's X'WX rests on the rows within a bandwidth of the fit, which may be two or three. So for
the errors of its coefficients it is averaged with what all sites suggest: the sum of xx' times
their density, over each row's local scale. In a study that scale is the site's mean loss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.working import Working, expand, whole
from commoncurve.engine.messages.rounds import PRIOR_EVENTS, Blur
from commoncurve.families.disclosure import OfObservedInformation
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse

if TYPE_CHECKING:
    from commoncurve.engine.fitting.plan import Plan
    from commoncurve.engine.fitting.solution import SitesSolved
    from commoncurve.engine.messages.exchange import Exchange


def sharpness(working: Working) -> Floats:
    """One over each site's mean loss, to which its density at the quantile is in proportion."""
    return working.weights / whole(working.sums.loss)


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


@dataclass(frozen=True)
class OfQuantile(OfObservedInformation):
    rounds: tuple[int, int] = (5, 12)
    shapes: tuple[int, ...] = (0, 1, 3)
    held: str = (
        "the outcome's total, any step to which it is rounded, the number of rows heaped on its "
        "quantile, and sums for its density there"
    )

    def prepared(self, plan: Plan) -> Exchange[Plan]:
        """The site finds its rows' leverages for itself, once there is a kernel to widen."""
        if not plan.model.family.roughness:
            return plan
        even = yield from expand(plan.with_shape(()))
        assert even.sums.moments is not None
        typical = even.sums.moments.weighted_expected / even.sums.moments.expected
        sites, design = even.newton.schur.sites, plan.model.design
        common = np.zeros((design.common, design.common))
        hat = design.layout.pack(common, 0 * sites.z_on_x, sites.inverse * typical)
        blur = Blur(leverage=hat, spread=np.zeros((1, design.size)), heaps=np.zeros((1, 0)))
        return replace(plan, setup=structs.replace(plan.setup, blur=blur))
