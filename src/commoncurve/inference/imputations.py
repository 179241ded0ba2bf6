"""One estimate from those of several imputations, so that every table, band and test is pooled.

Coefficients, sums and counts are means. Each covariance is the mean of the imputations' own, plus
that between them: see `rubin`.
"""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, structs

from commoncurve.engine.fitting.between import between_notes
from commoncurve.engine.fitting.census import Census
from commoncurve.engine.fitting.estimate import (
    Between,
    Comparison,
    CurveFacts,
    Estimate,
    JointFacts,
    RandomEffects,
    SiteEstimates,
    Spanning,
    Summaries,
    Variance,
)
from commoncurve.engine.fitting.imputed import fit_each
from commoncurve.engine.messages.exchange import Exchange
from commoncurve.inference.coefficients import reported
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.rubin import departures, pooled, pooled_degrees, pooled_p_values
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import Arrow, covariance_roots, eliminate
from commoncurve.linalg.packed import Layout

S = TypeVar("S", bound=Struct)
Facts = TypeVar("Facts", CurveFacts, JointFacts)


def imputed(census: Census) -> Exchange[Estimate]:
    """The method for stacked imputations. Its estimate keeps each one's, without the sums."""
    each = yield from fit_each(census)
    found = _pooled(each)
    if any(estimate.comparison for estimate in each):
        other = _pooled([estimate.for_comparing_sites() for estimate in each])
        assert other.summaries is not None
        comparison = Comparison(other.theta, other.covariance, other.sites, other.summaries)
        found = structs.replace(found, comparison=comparison)
    return structs.replace(found, imputations=list(map(_light, each)))


def _means(each: Sequence[S], names: str, **others: Any) -> S:
    """The first, with the mean of all in the fields that have these `names`, and the `others`."""
    for name in (name for name in names.split() if getattr(each[0], name) is not None):
        mean = np.mean([getattr(one, name) for one in each], axis=0)
        others[name] = mean if mean.ndim else float(mean)
    return structs.replace(each[0], **others)


def _pooled(each: list[Estimate]) -> Estimate:
    """The mean estimate, with T = W + (1 + 1 / M) B for each of its covariances."""
    first, moves = each[0], departures([estimate.theta for estimate in each])
    covariance = np.mean([estimate.covariance for estimate in each], axis=0) + moves.T @ moves
    sites, own_moves = _sites(each, moves, covariance)
    random = _random([e.random for e in each if e.random]) if first.random else None
    summaries = _summaries(each, random, _spanning(each, sites, own_moves))
    information = Arrow(
        first.model.design.layout, summaries.gram.sum(axis=(0, 1))[None], len(covariance)
    )
    weights, facts = information.total(0 * sites.z_on_x[:1]), []
    for place, (_, at) in enumerate(first.model.design.penalised_parts):
        parts = (
            np.asarray(np.vdot(weights[at, at], v[at, at])) for v in (moves.T @ moves, covariance)
        )
        facts.append(_facts([estimate.penalised[place] for estimate in each], *parts))  # type: ignore[type-var]
    between = _between([e.between for e in each if e.between]) if first.between else None
    shape = np.mean([estimate.model.shape for estimate in each], axis=0)
    return _means(
        each,
        "theta inverse dispersion noise residual_degrees events site_events exposure level_counts",
        model=structs.replace(first.model, shape=tuple(shape.tolist())),
        setup=_means([estimate.setup for estimate in each], "shifts"),
        covariance=covariance,
        curves=facts[: len(first.curves)],
        joints=facts[len(first.curves) :],
        sites=sites,
        deviance=first.deviance
        and _means([e.deviance for e in each if e.deviance], "fitted null saturated"),
        summaries=summaries,
        comparison=None,
        random=random,
        posterior=None,  # Margins take each imputation's own.
        between=between,
        notes=[*_notes(each), *between_notes(between)],
        imputation="",
    )


def _sites(each: list[Estimate], moves: Floats, covariance: Floats) -> tuple[SiteEstimates, Floats]:
    """With the departures (M, m, q) of each imputation's xi, for the mean `z_on_x`."""
    found = _means(
        [estimate.sites for estimate in each],
        "values recalibration z_on_x inverse dispersion typical_weight residual_degrees",
    )
    own_moves = departures([e.sites.values for e in each]) + (found.z_on_x @ moves.T).transpose(
        2, 0, 1
    )
    own, cross = (
        np.einsum("ija,ijb->jab", own_moves, own_moves),
        own_moves.transpose(1, 2, 0) @ moves,
    )
    for estimate in each:  # Its error is xi + `gap` @ delta, less the mean z_on_x times delta.
        sites, gap = estimate.sites, found.z_on_x - estimate.sites.z_on_x
        moved = sites.cross + gap @ estimate.covariance
        own += (sites.covariance + moved @ gap.mT + gap @ sites.cross.mT) / len(each)
        cross += moved / len(each)
    shown = (
        Contrast(r.values.ravel(), r.errors.ravel() ** 2, r.degrees.ravel())
        for r in map(reported, each)
    )
    return structs.replace(
        found,
        covariance=own,
        cross=cross,
        null=_undetermined(
            np.concatenate([e.sites.null for e in each], axis=2), each[0].sites.null
        ),
        degrees=np.reshape(pooled(list(shown)).df, found.degrees.shape),
        separated=np.max([estimate.sites.separated for estimate in each], axis=0),
        exact=np.max([estimate.sites.exact for estimate in each], axis=0),
    ), own_moves


def _undetermined(directions: Floats, first: Floats) -> Floats:
    """A site's coefficient is undetermined if it is so in any imputation."""
    null = first.copy()
    for j in np.flatnonzero(directions.any(axis=(1, 2))):
        found = np.unique(directions[j][:, directions[j].any(axis=0)], axis=1)
        kept: list[int] = []
        for k in range(found.shape[1]):
            tried = found[:, [*kept, k]]
            kept += [k] * int(
                np.linalg.matrix_rank(tried / np.abs(tried).max(axis=0), 1e-6) > len(kept)
            )
        null[j] = np.pad(found[:, kept], ((0, 0), (0, null.shape[2] - len(kept))))
    return null


def _summaries(
    each: list[Estimate], random: RandomEffects | None, spanning: Spanning | None
) -> Summaries:
    """The scores at the pooled fit differ between imputations, which adds to their covariance."""
    design, sums = each[0].model.design, [e.summaries for e in each if e.summaries]
    found = _means(sums, "gram rhs meat kurtosis score_covariance theta skewness")
    grams = [Arrow(design.layout, one.gram[:, 0], design.common) for one in (found, *sums)]
    sites = eliminate(grams[0], found.rhs[:, 0], prior=random.prior if random else None).sites
    fitted = np.hstack([np.tile(found.theta, (len(found.rhs), 1)), sites.coefficients(found.theta)])
    scores = departures(
        [s.rhs[:, 0] - g.times(fitted) for s, g in zip(sums, grams[1:], strict=True)]
    )
    common, own = np.split(scores, [design.common], axis=2)
    total = common.sum(axis=1) - np.tensordot(own, sites.z_on_x, 2)
    meat = found.meat_layout.leading(found.meat[:, 0], design.size)
    meat += scores.transpose(1, 2, 0) @ scores.swapaxes(0, 1)
    return structs.replace(
        found,
        rows=np.mean([one.rows for one in sums], axis=0).round().astype(np.int64),
        meat=np.tril(meat).reshape(len(meat), 1, -1),
        meat_layout=Layout(design.size),
        score_covariance=found.score_covariance + total.T @ total,
        spanning=spanning,
    )


def _spanning(each: list[Estimate], sites: SiteEstimates, own_moves: Floats) -> Spanning | None:
    """An imputation moves all sites together, as a cluster that spans them does."""
    count, names, own = own_moves.shape
    if names == 1 or not own:
        return None
    site, number = np.tile(np.arange(names), count), np.repeat(np.arange(count), names)
    cells = [Spanning(site, number, own_moves.reshape(-1, own))]
    if each[0].model.spanning:
        spans = (e.summaries.spanning for e in each if e.summaries and e.summaries.spanning)
        cells += [Spanning(s.site, s.cluster, s.effects / np.sqrt(count)) for s in spans]
    else:  # What is left is each site's alone.
        within = sites.covariance - np.einsum("ija,ijb->jab", own_moves, own_moves)
        sizes = np.sqrt(np.maximum(np.einsum("jii->ji", within), 1e-300))[:, :, None]
        roots = (sizes * covariance_roots(within / sizes / sizes.mT)).mT.reshape(-1, own)
        cells.append(Spanning(np.repeat(np.arange(names), own), np.arange(len(roots)), roots))
    firsts = np.cumsum([0, *(one.cluster.max() + 1 for one in cells)])
    return Spanning(
        np.concatenate([one.site for one in cells]),
        np.concatenate([one.cluster + at for one, at in zip(cells, firsts, strict=False)]),
        np.concatenate([one.effects for one in cells]),
    )


def _facts(each: list[Facts], between: Floats, total: Floats) -> Facts:
    """`between` and `total` are the term's variances, summed over the rows."""
    names = "edf degrees test_degrees" + " residuals" * hasattr(each[0], "residuals")
    found = _means(each, names)
    degrees = pooled_degrees(
        between, total, np.array([found.degrees, found.test_degrees]), len(each)
    )
    return structs.replace(found, degrees=float(degrees[0]), test_degrees=float(degrees[1]))


def _variance(each: Sequence[Variance]) -> Variance:
    """Its law is a chi-square's, whose relative variance of 2 / degrees gains the between part."""
    found = _means(each, "value unbounded floor degrees")
    between = np.square(departures(np.array([one.unbounded for one in each]))).sum()
    spread = 1 / found.degrees + between / (found.value + found.floor) ** 2 / 2
    return structs.replace(found, degrees=float(1 / spread))


def _random(each: list[RandomEffects]) -> RandomEffects:
    """The means of the random effects' variances."""
    first = each[0]
    root = covariance_roots(np.mean([e.prior.root @ e.prior.root.T for e in each], axis=0))
    by_curve = zip(*(e.curves for e in each), strict=True)
    return _means(
        each,
        "covariance",
        prior=structs.replace(first.prior, root=root[:, len(root) - first.prior.root.shape[1] :]),
        linear=list(map(_variance, zip(*(e.linear for e in each), strict=True))),
        curves=[list(map(_variance, zip(*parts, strict=True))) for parts in by_curve],
        principal=list(map(_variance, zip(*(e.principal for e in each), strict=True))),
    )


def _between(each: list[Between]) -> Between | None:
    """The effects within sites by Rubin's rules, and their tests by D2, if all have the same."""
    if any(one.names != each[0].names for one in each):
        return None
    within = pooled([Contrast.with_errors(one.within, one.errors, one.degrees) for one in each])
    joint = pooled_p_values(np.array([one.p_value for one in each]), len(each[0].names))
    return _means(
        each,
        "fitted within statistic",
        errors=within.se,
        degrees=float(np.min(within.df)),
        p_values=pooled_p_values(np.array([one.p_values for one in each]), 1.0),
        p_value=float(joint),
    )


def _notes(each: list[Estimate]) -> list[str]:
    """Each once, though its figures may differ. The test within sites is pooled anew."""
    found: dict[str, str] = {}
    for estimate in each:
        for note in (n for n in estimate.notes if n not in between_notes(estimate.between)):
            found.setdefault(re.sub(r"[\d.,]+", "", note), note)
    return list(found.values())


def _light(estimate: Estimate) -> Estimate:
    """With only what margins, predictions and a family's own tests need."""
    assert estimate.summaries is not None
    none, spanning = np.zeros(0), estimate.summaries.spanning
    summaries = structs.replace(
        estimate.summaries,
        **dict.fromkeys(("gram", "rhs", "meat", "score_covariance", "transform"), none),
        penalties=[],
        spanning=spanning and structs.replace(spanning, scores=None),
    )
    return structs.replace(estimate, summaries=summaries, comparison=None)
