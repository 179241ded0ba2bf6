"""A site's half of a private step: its own coefficients from its own noised sums, then the pooled.

With weights v, scores r and information w, a row's whitened columns x and z give the sums

    own:     g = sum(v x r),   G = sum(v w x x'),   B = sum(v w x z'),   and sum(g g') by person
    pooled:  the same of z, once the site has stepped by G^-1 g, and taken G^-1 B out of z.

Rows enter only through `bounded`, and what it returns only through the purse.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.tabled import no_table
from commoncurve.engine.messages.stacks import for_sites
from commoncurve.engine.messages.totals import SiteTables
from commoncurve.engine.sites.rows import site_rows
from commoncurve.families import BOUNDED
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.groups import group_sums
from commoncurve.study.private.histograms import SIZES
from commoncurve.study.private.noise import Purse, blocks, bounded, indicators, noise_sd, summed
from commoncurve.study.private.requests import LastStep, Step, at_least, steadied
from commoncurve.study.rounds import Answer, Arrays

# A site adjusts for a direction of X once its information is this many times the noise in B. With
# less, that noise would add more to theta's variance than the site's rows take from it.
DETERMINED = 2.0


@dataclass(frozen=True)
class Own:
    """How the site departs from the request: Z loses X @ `loadings`, and eta gains X @ `values`.

    Its rows are `counted` with the weight 1 or 0. `inverse` is G^-1, and `slack` the mean square
    of what noise left in its whitened coefficients.
    """

    values: Floats
    loadings: Floats
    inverse: Floats
    counted: Floats
    slack: Floats

    @classmethod
    def of(cls, ask: Step, kept: Arrays) -> "Own":
        own, common = ask.own, ask.model.design.common
        shapes = own, (own, common), (own, own)
        return cls(**kept) if kept else cls(*map(np.zeros, shapes), np.ones(()), np.zeros(()))  # type: ignore

    def columns(self, z: Floats, x: Floats) -> Floats:
        return np.concatenate([z - x @ self.loadings, x], axis=-1)

    def predictor(self, ask: Step, z: Floats, x: Floats) -> Floats:
        return np.asarray(self.columns(z, x) @ ask.coefficients + x @ self.values)


@dataclass(frozen=True)
class Block:
    """Some episodes' whitened columns `u`, with their people, and their weighted r and w."""

    u: Floats
    person: Ints
    weights: Floats
    score: Floats
    information: Floats
    y: Floats
    eta: Floats

    @classmethod
    def of(cls, ask: Step, own: Own, chunk: Chunk, person: Ints) -> "Block":
        """At the request's point, and the site's departure from it."""
        law = BOUNDED[ask.model.options.family]
        found = law.episodes(ask.model, site_rows(ask, chunk), ask.cuts)
        u, eta = own.columns(found.z, found.x) @ ask.whiten, own.predictor(ask, found.z, found.x)
        x, z = np.hsplit(u**2, [ask.own])
        lengths = (
            np.maximum(x.sum(axis=1) / max(ask.own, 1), z.sum(axis=1) / ask.fitted) / ask.reach
        )
        planned = law.law.derivatives(0 * eta, eta + found.planned)[1]
        weights = (
            law.weights(found, person[found.row], lengths, planned, ask.heaviest) * own.counted
        )
        score, information = law.law.derivatives(found.y, eta := eta + found.offset)
        return cls(
            u, person[found.row], weights, weights * score, weights * information, found.y, eta
        )

    def scores(self, columns: slice) -> Floats:
        """Each person's."""
        return group_sums(self.person, self.u[:, columns] * self.score[:, None], 0)

    def products(self, left: slice, right: slice, bound: float) -> Ints:
        weighted = self.u[:, left] * (self.information / bound)[:, None]
        return bounded(weighted, self.u[:, right], self.person)


def answer_step(request: Step, chunk: Chunk, purse: Purse, kept: Arrays, table: bool) -> Answer:
    """First the site's own sums, and then, at the point that they give, the pooled."""
    ask = for_sites(request, chunk.site.labels)
    own, costs, bounds = Own.of(ask, kept), ask.costs(purse), ask.bounds
    masked, released = dict[str, np.ndarray](), no_table(ask.model)
    if ask.own:
        sums = added(chunk, lambda *rows: _own_sums(ask, Block.of(ask, own, *rows)))
        seen = {k: purse.own(sums[k], cost) * bounds[k] for k, cost in costs.items() if k in sums}
        noise = {name: noise_sd(costs[name]) * bounds[name] for name in seen}
        if isinstance(ask, LastStep):
            own, masked, released = _last(ask, own, seen, noise)
        else:
            own = _nearer(ask, own, seen, noise)
    sums = added(chunk, lambda *rows: _pooled_sums(ask, Block.of(ask, own, *rows)))
    masked |= {name: purse.pooled(sums[name], cost) for name, cost in costs.items() if name in sums}
    clear = structs.asdict(released if table else no_table(ask.model)) | {"counted": own.counted}
    return Answer(masked, clear if isinstance(ask, LastStep) else {}, kept=vars(own))


def added(
    chunk: Chunk, sums: Callable[[Chunk, Ints], Iterator[tuple[str, Ints]]]
) -> dict[str, Ints]:
    """The `sums` of every block. No row's value may raise an error, which would be a release."""
    total: dict[str, Ints] = defaultdict(int)  # type: ignore[arg-type]
    with np.errstate(all="ignore"):
        for name, values in (pair for block in blocks(chunk) for pair in sums(*block)):
            total[name] = total[name] + values
    return total


def _own_sums(ask: Step, block: Block) -> Iterator[tuple[str, Ints]]:
    x, z, bounds = slice(ask.own), slice(ask.own, None), ask.bounds
    yield "own score", summed(scores := block.scores(x) / bounds["own score"])
    yield "own information", block.products(x, x, bounds["own information"])
    yield "own cross", block.products(x, z, bounds["own cross"])
    yield "own meat", bounded(scores, scores)


def _pooled_sums(ask: Step, block: Block) -> Iterator[tuple[str, Ints]]:
    """`sizes` counts people by the bound that their scores need. `scatter` sums r**2 and w."""
    yield "score", summed(scores := block.scores(ask.pooled) / ask.bounds["score"])
    yield "information", block.products(ask.pooled, ask.pooled, ask.bounds["information"])
    if isinstance(ask, LastStep):
        squares = block.score**2 / block.weights * ask.fitted / ask.score**2
        both = [np.nan_to_num(squares), block.information / ask.heaviest / ask.reach]
        yield "meat", bounded(scores, scores)
        yield "scatter", summed(np.transpose(both) / np.sqrt(2), block.person)
        return
    x, z = np.hsplit(np.square(scores) * (scores.shape[1]), [ask.own])
    sizes = np.sqrt(np.maximum(x.sum(axis=1) / max(ask.own, 1), z.sum(axis=1) / ask.fitted))
    yield "sizes", summed(indicators(np.searchsorted(SIZES, sizes) * (sizes > 0), len(SIZES) + 1))


def _gram(ask: Step, seen: Arrays, noise: dict[str, float]) -> Floats:
    expected, noised = ask.expected[: ask.own, : ask.own], seen["own information"]
    return steadied(noised, expected * noised.trace() / expected.trace(), noise["own information"])


def _moved(ask: Step, own: Own, step: Floats, cross: Floats) -> Own:
    """After a whitened `step` of the own coefficients, and one of their regression `cross`."""
    back, theta = ask.whiten[len(ask.whiten) - ask.own :, : ask.own], ask.coefficients[: -ask.own]
    loadings = back @ cross @ ask.dual
    return replace(
        own, values=own.values + back @ step + loadings @ theta, loadings=own.loadings + loadings
    )


def _tempered(ask: Step, step: Floats) -> Floats:
    """A step that moves the predictor by m > 1 of the family's units is cut to 1 + log m."""
    move = max(float(np.linalg.norm(step)) / ask.model.family.unit, 1.0)
    return np.asarray(step * (1 + np.log(move)) / move)


def _nearer(ask: Step, own: Own, seen: Arrays, noise: dict[str, float]) -> Own:
    """An early step's sums are very noisy, so only what stands out of that noise moves the site."""

    def standing_out(name: str) -> Floats:
        size, squares = seen[name].size, np.square(seen[name]).sum() / noise[name] ** 2
        return np.asarray(seen[name] * max(1 - (size + np.sqrt(8 * size)) / (squares + 1e-9), 0))

    inverse = np.linalg.inv(_gram(ask, seen, noise))
    step = _tempered(ask, inverse @ standing_out("own score"))
    return _moved(ask, own, step, inverse @ standing_out("own cross"))


def _last(
    ask: Step, own: Own, seen: Arrays, noise: dict[str, float]
) -> tuple[Own, Arrays, SiteTables]:
    """The whole step, what its noise does to the pooled sums, and the site's table.

    Noise of the variance s**2 in B adds s**2 tr(G^-1) to each direction of the pooled information.
    Times the error that is left in the own coefficients, it also adds to the score's variance.
    """
    values, vectors = np.linalg.eigh(_gram(ask, seen, noise))
    known = (values > DETERMINED * noise["own cross"]) & (
        values.mean() > DETERMINED * noise["own cross"]
    )
    inverse = vectors[:, known] / values[known] @ vectors[:, known].T
    step = _tempered(ask, inverse @ seen["own score"])
    unsure = noise["own score"] ** 2 + noise["own information"] ** 2 * step @ step
    slack = unsure * np.square(inverse).sum()
    own = _moved(ask, own, step, inverse @ seen["own cross"])
    own = replace(own, inverse=inverse, counted=np.array(1.0 * known.any()), slack=np.array(slack))
    effects = {"own noise": noise["own cross"] ** 2 * np.array([inverse.trace(), slack])}
    meat = at_least(seen["own meat"], 0) + unsure * np.eye(ask.own)
    return own, effects, _table(ask, own, meat, vectors[:, ~known], noise)


def _table(ask: Step, own: Own, meat: Floats, weak: Floats, noise: dict[str, float]) -> SiteTables:
    """The sandwich's degrees of freedom allow for the noise in both the `meat` and G.

    A coefficient is withheld if it leans on the `weak` directions, in which the site did not step.
    """
    model, common, empty = ask.model, ask.model.design.common, no_table(ask.model)
    onto = BOUNDED[model.options.family].onto(model, ask.cuts)
    back, theta = onto @ ask.whiten[common:, : ask.own], ask.coefficients[:common]
    shown = np.square(back @ weak).sum(axis=1) < 0.1 * np.square(back).sum(axis=1)
    if not shown.any():
        return empty
    back, onto = back * shown[:, None], onto * shown[:, None]
    arms = back @ own.inverse
    covariance, inverse, lengths = arms @ meat @ arms.T, arms @ back.T, np.square(arms).sum(axis=1)
    with np.errstate(invalid="ignore"):
        doubt = (noise["own meat"] * lengths / np.diag(covariance)) ** 2
        doubt += (2 * noise["own information"] * lengths / np.diag(inverse)) ** 2
    return structs.replace(
        empty,
        withheld=1.0 - shown[None],
        shifts=ask.setup.shifts,
        values=onto
        @ (ask.coefficients[common:] + own.values - own.loadings @ theta)
        * np.ones((1, 1)),
        z_on_x=(onto @ (own.loadings - ask.whiten[common:, ask.own :] @ ask.dual))[None],
        inverse=inverse[None],
        covariance=covariance[None],
        degrees=np.fmax(2 / doubt, 1)[None],
        dispersion=np.array([np.vdot(own.inverse, meat) / (ask.own - weak.shape[1])]),
    )
