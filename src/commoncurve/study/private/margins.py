"""Standardised risks in a private study.

A site's own coefficients carry a whole dose of noise. So each person adds to their risks the
correction h'G^-1 x r, for the site's summed gradient h in those coefficients. That takes their
noise out again, to first order, as a doubly robust estimate does with any error in a nuisance.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.messages.stacks import for_sites
from commoncurve.engine.sites.rows import site_rows
from commoncurve.families import BOUNDED
from commoncurve.inference.margins.settings import Setter, make_grid
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums
from commoncurve.study.plans.plan import Margins
from commoncurve.study.private.noise import UNIT, Purse, noise_sd, summed
from commoncurve.study.private.requests import Step, divided
from commoncurve.study.private.site import Block, Own, added
from commoncurve.study.private.start import stand_in_block
from commoncurve.study.private.survey import StandIns
from commoncurve.study.rounds import Arrays

PARTS = {"risks": 60, "gradient": 15, "own gradient": 25}


class Standardise(Step, frozen=True, kw_only=True):
    """Asks for the margins of these names, at the fit. For each, `scales` (2, G) has the expected
    risks and the sizes of their gradients, and `units` the bound of each of the `PARTS`.
    """

    scales: Arrays
    units: dict[str, dict[str, float]]


def _risks(ask: Step, own: Own, chunk: Chunk, asked: Margins) -> tuple[Floats, Floats]:
    """Each row's G risks, by setting and then time, and whitened gradients (n, G, q + d)."""
    law, common = BOUNDED[ask.model.options.family], ask.model.design.common
    grid, found = make_grid(ask.model, asked.values, asked.reference), []
    setter, times = Setter(ask.model, [*asked.values]), np.array(asked.times or ())
    for setting in grid.settings:
        rows = site_rows(ask, setter.apply(chunk, setting))
        found.append(
            law.risks(ask.model, rows, ask.cuts, times, lambda z, x: own.predictor(ask, z, x))
        )
    risks, gradients = (np.concatenate(each, axis=1) for each in zip(*found, strict=True))
    return risks, own.columns(gradients[..., :common], gradients[..., common:]) @ ask.whiten


def standardise(ask: Step, cloud: StandIns, margins: dict[str, Margins]) -> Standardise:
    """The request. A gradient's bound is half as much again as any stand-in needs.

    A site's corrections rest on its own noised G, and reach twice the stand-ins'. To cut them would
    lower the risks, since events have the largest, so their bound is 2.7 times.
    """
    one, scales, units = for_sites(ask, ask.names[:1]), {}, {}
    block = stand_in_block(ask, cloud)
    x = block.u[:, : ask.own]
    influence = np.linalg.solve(x.T * block.information @ x, x.T * block.weights).T
    for name, asked in margins.items():
        risks, gradients = _risks(one, Own.of(one, {}), cloud.chunk, asked)
        sizes = np.sqrt(np.square(gradients).sum(axis=2).mean(axis=0))
        corrections = influence @ gradients[..., : ask.own].sum(axis=0).T
        each = corrections, *np.split(gradients / sizes[:, None], [ask.own], axis=2)[::-1]
        most = [1.5 * np.linalg.norm(v.reshape(len(v), -1), axis=1).max() + 1e-9 for v in each]
        most[0] = max(1.8 * most[0], np.sqrt(len(sizes)))
        scales[name], units[name] = (
            np.array([risks.mean(axis=0), sizes]),
            dict(zip(PARTS, most, strict=True)),
        )
    return Standardise(**structs.asdict(ask), scales=scales, units=units)


def answer_margins(
    request: Standardise, name: str, asked: Margins, chunk: Chunk, purse: Purse, kept: Arrays
) -> dict[str, np.ndarray]:
    """The pooled sums. `variance` is that from the own coefficients, h'G^-1 h less its noise."""
    ask = for_sites(request, chunk.site.labels)
    own, (centres, sizes), units = Own.of(ask, kept), ask.scales[name], ask.units[name]
    costs, arms = divided(purse.left, PARTS, ask.own), np.zeros((len(sizes), ask.own))

    def sums(rows: Chunk, person: Ints) -> Iterator[tuple[str, Ints]]:
        """`risks` begins with a third for each person, from which they are counted."""
        risks, gradients = _risks(ask, own, rows, asked)
        block, parts = (
            Block.of(ask, own, rows, person),
            np.split(gradients / sizes[:, None], [ask.own], 2),
        )
        scores = group_sums(block.person, block.u[:, : ask.own] * block.score[:, None], len(rows))
        values = (risks - centres + scores @ arms.T) / units["risks"]
        yield (
            "risks",
            summed(np.column_stack([np.full(len(rows), 1 / 3), values]) * own.counted, person),
        )
        for part, each in zip(("own gradient", "gradient"), parts, strict=True):
            vectors = each.reshape(len(rows), len(sizes) * each.shape[2]) / units[part]
            yield part, summed(vectors * own.counted, person)

    variance = np.zeros((len(sizes), len(sizes)))
    if ask.own:
        part, scale = "own gradient", units["own gradient"] * sizes[:, None]
        gradient = purse.own(added(chunk, sums)[part], costs[part]).reshape(arms.shape) * scale
        arms, noise = gradient @ own.inverse, np.diag((noise_sd(costs[part]) * scale[:, 0]) ** 2)
        variance = arms @ gradient.T + noise * (own.slack - own.inverse.trace())
    found = added(chunk, sums)
    pooled = {part: purse.pooled(found[part], costs[part]) for part in ("risks", "gradient")}
    return pooled | {"variance": variance}


def heard_margins(
    ask: Standardise, name: str, totals: Arrays, purse: Purse, estimate: Estimate, sign: float
) -> tuple[Floats, Floats, Floats]:
    """The means, their gradients in theta, and their covariance from all else.

    They are of the risks or, with a `sign` of -1, of their complements.
    """
    (centres, sizes), units, costs = (
        ask.scales[name],
        ask.units[name],
        divided(purse.left, PARTS, ask.own),
    )
    people = 3 * totals["risks"][0] / UNIT
    means = centres + totals["risks"][1:] / UNIT * units["risks"] / people
    gradient = (
        totals["gradient"].reshape(len(sizes), -1) / UNIT * units["gradient"] * sizes[:, None]
    )
    risks, slopes = (
        noise_sd(costs[part], purse.sites) * units[part] for part in ("risks", "gradient")
    )
    excess = (slopes * sizes) ** 2 * np.trace(ask.dual @ estimate.covariance @ ask.dual.T)
    covariance = (totals["variance"] + np.diag(risks**2 - excess)) / people**2
    return (1 - sign) / 2 + sign * means.clip(0, 1), sign * gradient @ ask.dual / people, covariance
