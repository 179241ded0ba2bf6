"""A private fit's first request, and the refusal of a study that is too small for its noise."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.basis import reparameterise
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.messages.stacks import for_sites
from commoncurve.engine.sites.rows import site_rows
from commoncurve.errors import CommonCurveError, listing
from commoncurve.families import BOUNDED
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model
from commoncurve.study.private.noise import Purse, noise_sd
from commoncurve.study.private.requests import STEP, LastStep, Step, spread
from commoncurve.study.private.site import DETERMINED, Block, Own
from commoncurve.study.private.survey import STAND_INS, StandIns

# People are weighted down beyond this multiple of the typical squared length, or a larger one where
# noise then moves the information by only the second share. Beyond the third, a study is refused.
REACH, SLIGHT, NOISIEST = 1.5, 0.08, 0.3


def first_step(cloud: StandIns, times: Sequence[float], purse: Purse) -> tuple[Step, Floats]:
    """The request, and the coefficients of [Z X] that add 1 to every row."""
    plan, model, law = cloud.plan, cloud.plan.model, BOUNDED[cloud.plan.model.options.family]
    common, total, each = model.design.common, plan.rows.sum(), plan.rows.sum() / cloud.people.sum()
    asked = ModelRequest(names=plan.names, model=model, setup=plan.setup)
    cuts = law.cuts(model, cloud.again, cloud.repeated / len(plan.names), times)
    rows = site_rows(for_sites(asked, plan.names[:1]), cloud.chunk)
    found = law.episodes(model, rows, cuts)
    constant, start = law.start(model, found, cloud.again, cuts, cloud.repeated / total)
    columns = np.hstack([found.z, found.x])
    score, weights = law.law.derivatives(found.y, columns @ start + found.offset)
    weights = np.broadcast_to(weights, len(columns))
    totals = plan.column_totals(column_sums(cloud))
    basis = reparameterise(plan, ((0, 0),) * len(plan.candidates), totals, total).transform
    spanned = np.zeros((len(start), found.x.shape[1] + basis.shape[1]))
    spanned[common:, : found.x.shape[1]] = np.eye(found.x.shape[1])
    spanned[:common, found.x.shape[1] :] = basis
    mean = weights.sum() / STAND_INS
    ask = Step(
        **structs.asdict(asked),
        cuts=cuts,
        coefficients=start,
        whiten=_whitened(spanned, columns * np.sqrt(weights / weights.sum())[:, None]),
        expected=np.zeros((0, 0)),
        reach=REACH * each,
        heaviest=float(min(law.heaviest, max(1.7 * mean, 0.5))),
        score=1.0,
    )
    ask = structs.replace(ask, reach=ask.reach * _growth(ask, plan.rows * mean, purse))
    widest = law.widest if np.isfinite(law.widest) else np.abs(score).max()
    block = stand_in_block(ask, cloud)
    expected = block.u.T * block.information @ block.u / weights.sum()
    expected[: ask.own, ask.own :] = expected[ask.own :, : ask.own] = 0
    bound = float(np.sqrt(ask.reach * ask.fitted) * widest)
    return structs.replace(ask, expected=expected, score=bound), constant


def column_sums(cloud: StandIns) -> Floats:
    """Those of the design's columns over the study's rows, as the stand-ins give them."""
    return design_rows(cloud).mean(axis=0)[: cloud.plan.model.design.common] * cloud.plan.rows.sum()


def design_rows(cloud: StandIns) -> Floats:
    plan = cloud.plan
    asked = ModelRequest(names=plan.names, model=plan.model, setup=plan.setup)
    return site_rows(for_sites(asked, plan.names[:1]), cloud.chunk).dense(plan.model.design.size)


def stand_in_block(ask: Step, cloud: StandIns) -> Block:
    """The stand-ins as one site's rows, each of which is a person."""
    reach = ask.reach * cloud.people.sum() / cloud.plan.rows.sum()
    ask = for_sites(structs.replace(ask, reach=reach), ask.names[:1])
    return Block.of(ask, Own.of(ask, {}), cloud.chunk, np.arange(STAND_INS))


def _whitened(spanned: Floats, rows: Floats) -> Floats:
    """Combinations of the `spanned` columns, each of those before it, with orthonormal `rows`.

    One that the stand-ins leave empty, such as a rare cell, is scaled as if one of them were in it.
    """
    gram = (rows @ spanned).T @ (rows @ spanned)
    gram += np.diag(np.where(np.diag(gram) > 0, 1e-11 * np.diag(gram), 1 / STAND_INS))
    return np.asarray(spanned @ np.linalg.inv(np.linalg.cholesky(gram)).T)


def _growth(ask: Step, information: Floats, purse: Purse) -> float:
    """How far the bounds may widen, given each site's `information`, if the study is large enough.

    The weights then tend to 1 as a study grows, and its estimate to that of all the rows.
    """
    last = LastStep(**structs.asdict(ask))
    costs = last.costs(Purse(purse.budget, purse.sites, purse.spent + 3 * STEP * purse.budget))
    pooled = spread(
        last.bounds["information"] * noise_sd(costs["information"], purse.sites), ask.fitted
    )
    cross = last.bounds["own cross"] * noise_sd(costs["own cross"]) if ask.own else 0.0
    own_terms = [
        t.label for t, _ in ask.model.design.linear_terms if t.scope == "site" and t.variables
    ]
    # Terms that are reported need twice what a site's level does, or their degrees of freedom
    # vanish.
    needed = 1.5 * DETERMINED * cross * (1 + bool(own_terms))
    counted = information[information > needed]
    remedies = [f"share {listing(own_terms)}"] * bool(own_terms)
    remedies += [
        "use fewer terms or a lower k=",
        "put fewer analyses in the plan",
        "or ask for exact totals.",
    ]
    if counted.sum() < 0.75 * information.sum():
        raise CommonCurveError(
            f"The sites are too small for a private study to fit {ask.own} coefficient(s) at each: "
            f"a site needs about {needed / information.mean():.1f} times the "
            f"rows of the average one. Merge small sites, {', '.join(remedies)}"
        )
    if (noisy := pooled / counted.sum()) > NOISIEST:
        raise CommonCurveError(
            f"The study is too small for this model's noise: it needs about {noisy / NOISIEST:.1f} "
            f"times as many rows. Add sites, {', '.join(remedies)}"
        )
    own = cross * np.sqrt(ask.own * np.sum(1 / counted) / counted.sum())
    return float(np.sqrt(max(SLIGHT / max(noisy, own), 1)))


def undetermined(model: Model, direction: Floats) -> CommonCurveError:
    """`direction` has each common column's part in what the sums did not determine."""
    parts = [(term.title, direction[at]) for term, at in model.design.common_parts]
    names = [name for name, part in parts if np.abs(part).max() > 0.3 * np.abs(direction).max()]
    return CommonCurveError(
        f"The noised sums do not determine {listing(names)}. Either it hardly varies within sites, "
        "or other terms repeat it, or few events lie in one of its levels. Leave it out, merge "
        "levels, or ask for exact totals."
    )
