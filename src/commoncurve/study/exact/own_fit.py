"""A site's fit of its own coefficients, at the theta that a request gives.

The site plays coordinator to itself: it takes the steps of `fitting.steps` on its own sums, with
theta held, until the leverages that reduce bias are those of the point that it has reached.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs
from scipy.linalg import block_diag

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.noise import SiteNoise, site_noise
from commoncurve.engine.fitting.plan import Plan, site_setup
from commoncurve.engine.fitting.steps import line_search, newton_step, recalibrated, squared_lengths
from commoncurve.engine.fitting.working import Working, expand
from commoncurve.engine.messages.exchange import Exchange, carried
from commoncurve.engine.messages.rounds import Linearisation, Point, SiteValues
from commoncurve.engine.messages.totals import TotalsRequest
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import generalised_inverse
from commoncurve.model.formula.parser import parse_formula
from commoncurve.run.dispatch.answers import answering
from commoncurve.study.exact.survey import own_census

# The prior SD, on the link scale, of a rough curve's rise across its range and of a shared effect.
ROUGH_SD = 2.0


@dataclass(frozen=True)
class OwnFit:
    """One site's `working` model, solved for its own coefficients at `theta`.

    `dispersion` and `spare` are those of all sites, as in `Solved`.
    """

    working: Working
    theta: Floats
    dispersion: float
    spare: float

    @cached_property
    def point(self) -> Point:
        return self.working.with_theta(self.theta)

    @cached_property
    def site_noise(self) -> SiteNoise:
        return site_noise(self.working, self.theta, self.dispersion, self.spare)

    @property
    def noise(self) -> float:
        return float(self.site_noise.noise[0])


def solve_own(request: TotalsRequest, chunk: Chunk) -> OwnFit:
    """The site centres on its own means, and starts from its own level unless that is common."""
    model = request.model
    swapped = model.formula.response != parse_formula(model.options.formula).response
    census = replace(own_census(model.options, chunk, model.levels), swapped=swapped)
    with np.errstate(divide="ignore"):
        setup = site_setup(census, model)[0]
    if model.options.intercept == "common":
        setup = structs.replace(setup, base=request.setup.base[:1])
    return carried(_settle(Plan(census, model, setup, []), request), answering(chunk))


def _settle(
    plan: Plan,
    request: TotalsRequest,
    *,
    max_steps: int = 200,
    tolerance: float = 1e-6,
    rough_steps: int = 20,
    rough_tolerance: float = 0.25,
) -> Exchange[OwnFit]:
    """Newton steps for the site's coefficients at the request's theta, or at a rough one.

    They end when two in a row have squared lengths, in standard errors, below `tolerance`, or stop
    shrinking near it, as a recalibration that is too small to evaluate does. They fail
    after `max_steps`. A rough fit is only a start for the study, so it ends at `rough_tolerance`,
    or after `rough_steps` in any case.
    """
    model, spare, working = plan.model, request.spare, (yield from expand(plan))
    if model.family.left_after() == 0:
        theta = np.zeros(model.design.common) if request.theta is None else request.theta
        return OwnFit(working, theta, request.dispersion or 1.0, spare)
    start = _start(working, request.theta)
    working = yield from expand(plan, Linearisation(start, start), working)
    rough, last = request.theta is None, np.inf
    for count in range(max_steps):
        fit = OwnFit(working, start.theta, request.dispersion or _dispersion(working), spare)
        if rough:
            fit = replace(fit, theta=_rough_theta(working, fit.noise))
        step = newton_step(fit)
        common, each = squared_lengths(fit, step.point)
        own = each.sum()
        if model.options.intercept == "common":  # One shift serves all sites, so none is pending.
            step = recalibrated(step, np.array([request.recalibration]))
            own = _own_length(fit)
        # The leverages are those of the point before, so the last step must be short too.
        length = max(common + own, last)
        stalled = common + own > 0.9 * last and length < 1e3 * tolerance
        settled = stalled or length < (rough_tolerance if rough else tolerance)
        if settled or (rough and count == rough_steps):
            return fit
        working, last = (yield from line_search(fit, step)), common + own
    raise CommonCurveError(
        f"The site's own coefficients did not settle in {max_steps} steps. Nothing was written."
    )


def _own_length(fit: OwnFit) -> float:
    working = fit.working
    move = (working.with_theta(working.point.theta).own.values - working.point.own.values)[0]
    return float(move @ working.newton.gram.blocks[1][0] @ move) / fit.noise


def _start(flat: Working, theta: Floats | None) -> Point:
    """A point at which the site's mean predictor is about that of its mean outcome."""
    plan, design = flat.plan, flat.plan.model.design
    constant, own = design.constant[: design.common], design.constant[design.common :]
    if theta is None:
        theta = np.zeros(design.common)
        if constant.any():
            totals = flat.totals  # Half an event more keeps the level finite.
            mean = np.array((totals.outcome + 0.5) / (totals.trials + 1))
            level = plan.model.family.link(mean) - totals.offset / totals.rows
            theta = constant * (level - plan.setup.base[0])
    return Point(
        theta, SiteValues(values=np.tile(-(flat.means @ theta) * own, (len(plan.names), 1)))
    )


def _dispersion(working: Working) -> float:
    """The site's own or, where its rows leave none to measure, that of a count."""
    found = working.plan.model.family.dispersion.at_point(working.totals)
    return found if 0 < found < np.inf else 1.0


def _rough_theta(working: Working, noise: float) -> Floats:
    """A Newton step under a weak prior: a random walk on each curve, and a ridge on the rest."""
    design, schur, information = (
        working.plan.model.design,
        working.newton.schur,
        working.information.sum(),
    )
    blocks = []
    for columns in design.smooths:
        differences = np.diff(np.eye(columns.stop - columns.start), axis=0)
        blocks.append(len(differences) * differences.T @ differences)
    blocks += [np.eye(term.width) for term in working.plan.model.joints]
    shared = design.shared
    means = working.column_sums[:, shared].sum(axis=0) / information
    variances = np.maximum(working.totals.shared_squares / information - means**2, 0)
    # An indicator's effect is that of one unit, and a number's that of two SDs.
    indicator = [t.kind == "factors" for t, _ in design.linear_terms for _ in t.names]
    blocks.append(np.diag(np.where(indicator[design.shared_names], 1.0, 4 * variances)))
    inverse = generalised_inverse(schur.matrix + block_diag(*blocks) * noise / ROUGH_SD**2)[0]
    return inverse @ schur.vector
