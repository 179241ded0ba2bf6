"""The rounds that adjust for confounding by columns that are each too weak to choose.

A smooth variable or a term is left as it is only if the data rule out a bias that matters, as
`bias` judges, and `gate` does not see the columns predict it. Otherwise each site also adjusts for
that prediction: a polygenic score. It is the ridge regression of the target on all the columns,
with REML's ridge. Nothing of the outcome enters it. `spectrum` and `allowance` give the equations.

Where the kinship is near the identity, a score nearly repeats its target and leaves only noise. A
target that is merely in doubt then gets none, and its variance gains the mean square of the bias.

The score is learnt from all sites' rows, which is right if the columns act alike everywhere on the
target. If they do not, or rounds are dear, each site learns its own.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs
from scipy.special import chdtri

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.engine.messages.rounds import OwnScores, SiteSetup
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.wide.allowance import Allowance, allowance
from commoncurve.wide.bias import Bias, possible_bias
from commoncurve.wide.components import MIN_COLUMNS
from commoncurve.wide.evidence import FALSE_CHOICES
from commoncurve.wide.gate import (
    SECOND_SHARE,
    Contrast,
    differs_by_site,
    orthonormal,
    predicted,
)
from commoncurve.wide.lanczos import Lanczos
from commoncurve.wide.messages import (
    FormsRequest,
    FormSums,
    Kinship,
    KinshipRequest,
    SiteDescriptions,
    SiteLists,
    TargetForms,
)
from commoncurve.wide.search import Selection, padded
from commoncurve.wide.shared_components import related, shared_components
from commoncurve.wide.spectrum import PROBES, Spectrum
from commoncurve.wide.waves import Guarded, guarded

# A target that is merely in doubt gets a score if that leaves this share of its information.
AFFORDABLE = 0.5


@dataclass(frozen=True)
class Correction:
    """The `setup` that adds `components` shared by all sites, and `scores`, to each site's own.

    The scores are learnt `within` sites or across them, for the targets marked in `led`. The terms
    in `doubtful` have none and may be biased, with the mean square `doubt` (targets, targets).
    """

    setup: SiteSetup
    targets: Guarded
    allowance: Allowance
    led: Bools
    components: int = 0
    scores: int = 0
    within: bool = False
    doubtful: tuple[str, ...] = ()
    doubt: Floats | None = None

    @property
    def adjusts(self) -> bool:
        """Whether the fit gains any columns."""
        return bool(self.components or self.scores)

    @property
    def leads(self) -> tuple[str, ...]:
        """The terms that the scores predict."""
        return _named(self.targets, self.led)


@dataclass(frozen=True)
class _Sites:
    """Asks the sites. G is their columns times `weights`, which are the same for all."""

    plan: Plan
    setup: SiteSetup
    chosen: SiteLists
    targets: Guarded
    weights: Floats | None
    censored: Floats

    def ridges(self, spectrum: Spectrum, mixes: Floats) -> Floats:
        """Each mix takes its share of what was `censored` from each target."""
        shares = (orthonormal(spectrum.gram, len(self.censored)).T @ spectrum.gram @ mixes) ** 2
        return spectrum.ridges(mixes, self.censored @ shares)

    def forms(self, **given: Any) -> Exchange[TargetForms]:
        """One round for x'x, x'Kx and G'x, where x = M[targets, outcome's residual, probes].

        `given` holds any further fields of `FormsRequest`. Sites send X'x for the columns X in
        their own units, which `weights` turn into G'x (p, d).
        """
        request = FormsRequest(
            names=self.plan.names,
            model=self.plan.model,
            setup=self.setup,
            chosen=self.chosen,
            targets=self.targets.maps,
            weights=self.weights,
            **given,
        )
        reply = yield from ask(request, TargetForms)
        if self.weights is None:
            return reply
        products = reply.total.products * self.weights[:, None]
        return structs.replace(reply, total=structs.replace(reply.total, products=products))

    def multiply(self, loadings: Floats, adjusted: bool = True) -> Exchange[Floats]:
        """G'MG times the loadings, where M takes out only the intercepts unless `adjusted`."""
        assert self.weights is not None
        request = KinshipRequest(
            names=self.plan.names,
            model=self.plan.model,
            setup=self.setup,
            chosen=self.chosen if adjusted else None,
            loadings=loadings * self.weights[:, None],
        )
        return (yield from ask(request, Kinship)).total.products * self.weights[:, None]

    def adopting(self, loadings: Floats) -> "_Sites":
        """The same, once every site also adjusts for G @ `loadings`."""
        assert self.weights is not None
        known = (
            np.zeros((0, len(loadings))) if self.setup.loadings is None else self.setup.loadings[0]
        )
        both = np.vstack([known, loadings.T * self.weights])
        everywhere = np.broadcast_to(both, (len(self.plan.names), *both.shape))
        return replace(self, setup=structs.replace(self.setup, loadings=everywhere))


def correct(plan: Plan, selection: Selection) -> Exchange[Correction | None]:
    """Find what to adjust for beyond the selection, whose sites are the plan's."""
    targets = guarded(plan)
    count = len(targets.labels)
    pooled = len(plan.names) > 1
    weights = pooled_weights(plan, selection.described) if pooled else None
    chosen = SiteLists(columns=padded([choice.columns for choice in selection.choices]))
    threshold = chdtri(1, FALSE_CHOICES / len(plan.survey.sparse))
    censored = [selection.counts[label] * threshold for label in targets.labels] * targets.weights
    sites = _Sites(plan, plan.setup, chosen, targets, weights, censored * targets.leading)
    reply = yield from sites.forms()
    seen = np.isin(targets.labels, selection.confounded) & (targets.weights == 1) & pooled

    def assess(sums: FormSums) -> tuple[Bias, Bools]:
        """The bias that is not ruled out, and the targets that get a score with no more proof."""
        contrast = _pooled_contrast(sums) if pooled else _own_contrast(sums)
        bias = possible_bias(contrast, targets)
        affordable = bias.sizes.any() and contrast.efficiency >= AFFORDABLE
        return bias, seen | ((bias.sizes > 0) & affordable)

    bias, forced = assess(reply.total)
    nothing = Allowance(np.zeros(count), np.zeros((count, count)))
    found = Correction(plan.setup, targets, nothing, np.zeros(count, bool))
    if _worth_trying(reply.total, targets, forced):
        if weights is not None and np.count_nonzero(weights) >= MIN_COLUMNS:
            sites, found = yield from _with_components(sites, found, reply.total)
        if found.components:
            reply = yield from sites.forms()
            bias, forced = assess(reply.total)
        found = yield from _with_scores(sites, found, reply, forced)
    unscored = (bias.sizes > 0) & ~found.led
    if unscored.any():
        found = replace(found, doubtful=_named(targets, unscored), doubt=bias.covariance(unscored))
    return found if found.adjusts or found.doubtful else None


def _with_scores(
    sites: _Sites, found: Correction, reply: TargetForms, forced: Bools
) -> Exchange[Correction]:
    """Add scores for the targets that are `forced`, or that the columns are seen to predict."""
    scored = None
    if sites.weights is not None:
        mixes, forced = predicted(_pooled_contrast(reply.total), sites.targets, forced)
        scored = (yield from _across(sites, reply.total, mixes, forced)) if forced.any() else None
    scored = scored or (yield from _within(sites, reply, forced))
    if scored is None:
        return found
    moved = replace(scored.allowance, shift=scored.allowance.shift + found.allowance.shift)
    return replace(scored, components=found.components, allowance=moved)


def pooled_weights(plan: Plan, described: SiteDescriptions) -> Floats:
    """One over each column's standard deviation within the sites that have it, or 0."""
    squares, rows = plan.rows @ described.spreads**2, plan.rows @ described.measured
    return np.sqrt(np.divide(rows, squares, out=np.zeros_like(squares), where=squares > 0))


def _own_contrast(sums: FormSums) -> Contrast:
    values, share = sums.within - sums.within_mean, SECOND_SHARE if sums.products.size else 1.0
    return Contrast(values, sums.gram, sums.degrees, sums.within_trace, share)


def _pooled_contrast(sums: FormSums) -> Contrast:
    values = sums.products.T @ sums.products - sums.across_mean
    return Contrast(values, sums.gram, sums.degrees, sums.across_trace)


def _worth_trying(sums: FormSums, targets: Guarded, forced: Bools) -> bool:
    if sums.degrees <= len(sums.gram) or sums.within_trace < 1e-6 * sums.degrees:
        return False
    contrasts = [_own_contrast(sums), *([_pooled_contrast(sums)] if sums.products.size else [])]
    return any(predicted(each, targets, forced)[1].any() for each in contrasts)


def _with_components(
    sites: _Sites, found: Correction, sums: FormSums
) -> Exchange[tuple[_Sites, Correction]]:
    """A score assumes that no one direction of K stands out, so adjust in full for any that do."""
    assert sites.weights is not None
    loadings = yield from shared_components(
        lambda block: sites.multiply(block, adjusted=False),
        sites.weights,
        int(sites.plan.rows.sum()),
        sites.plan.model.options.seed,
    )
    if not loadings.size:
        return sites, found
    among, count = loadings.T @ (yield from sites.multiply(loadings)), len(sites.targets.labels)
    chosen, shift = related(sums.gram, loadings.T @ sums.products, among, count, sums.degrees)
    if not chosen:
        return sites, found
    sites, moved = sites.adopting(loadings[:, chosen]), replace(found.allowance, shift=shift)
    return sites, replace(found, setup=sites.setup, allowance=moved, components=len(chosen))


def _start(mixes: Floats) -> Floats:
    """The vectors whose spectrum is needed: the mixes, the outcome and the probes."""
    return np.hstack([mixes, np.eye(len(mixes))[:, -1 - PROBES :]])


def _across(
    sites: _Sites, sums: FormSums, mixes: Floats, leads: Bools
) -> Exchange[Correction | None]:
    """Scores from all sites' rows, unless the columns act differently at each.

    K = GG' is too large, and no site has it. But G'G has the same eigenvalues, and its product with
    a vector is a sum over sites.
    """
    lanczos = Lanczos(sums.products @ _start(mixes), sums.across_trace / sums.degrees)
    while lanczos.block.size:
        lanczos.absorb((yield from sites.multiply(lanczos.block)))
    nodes, vectors = lanczos.eigenpairs()
    products = vectors.T @ sums.products
    spectrum = Spectrum(nodes, products / np.sqrt(nodes)[:, None], sums.gram, sums.degrees)
    ridges = sites.ridges(spectrum, mixes)
    loadings = vectors @ (products @ mixes / (nodes[:, None] + ridges))

    # (1 - f(K)) r is a multiple of V^-1 r. Probes times the root of 1 - f(K) have its covariance.
    shrinkage = spectrum.shrinkage(float(np.exp(np.log(ridges).mean())))
    probes = vectors @ (products[:, -PROBES:] * ((1 - np.sqrt(1 - shrinkage)) / nodes)[:, None])
    assert sites.weights is not None
    left = yield from sites.forms(
        mix=np.delete(_start(mixes), mixes.shape[1], axis=1),
        less=np.hstack([loadings, probes]) * sites.weights[:, None],
    )
    if differs_by_site(_own_contrast(left.total), _pooled_contrast(left.total)):
        return None
    kinship = sums.products.T @ sums.products
    added = allowance(spectrum, _pooled_contrast(sums), kinship, mixes, ridges)
    setup = sites.adopting(loadings * np.sqrt(sums.degrees)).setup
    return Correction(setup, sites.targets, added, leads, scores=len(ridges))


def _within(sites: _Sites, reply: TargetForms, forced: Bools) -> Exchange[Correction | None]:
    """Scores that each site learns from its own rows, with one ridge for all."""
    sums, targets, contrast = reply.total, sites.targets, _own_contrast(reply.total)
    mixes, leads = predicted(contrast, targets, forced)
    if not leads.any():
        return None
    spectra = (
        reply.spectra
        or (yield from replace(sites, weights=None).forms(start=_start(mixes))).spectra
    )
    assert spectra is not None
    spectrum = Spectrum(np.hstack(spectra.nodes), np.vstack(spectra.loads), sums.gram, sums.degrees)
    ridges, count = sites.ridges(spectrum, mixes), len(sites.plan.names)
    maps = targets.maps @ mixes[: len(targets.labels)] * np.sqrt(sums.degrees)
    recipe = OwnScores(targets=np.tile(maps, (count, 1, 1)), ridges=np.tile(ridges, (count, 1)))
    added = allowance(spectrum, contrast, sums.within, mixes, ridges)
    setup = structs.replace(sites.setup, scores=recipe)
    return Correction(setup, targets, added, leads, scores=len(ridges), within=count > 1)


def _named(targets: Guarded, marked: Bools) -> tuple[str, ...]:
    return tuple(dict.fromkeys(targets.labels[t] for t in np.flatnonzero(marked)))
