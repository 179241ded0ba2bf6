"""Sparse columns that nearly repeat a term or a smooth variable, and so take its effect."""

from dataclasses import dataclass

import numpy as np

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.wide.budget import Choice
from commoncurve.wide.gate import orthonormal
from commoncurve.wide.messages import (
    Group,
    SiteDescriptions,
    SiteLists,
    SiteOverlaps,
    Terms,
    TermsRequest,
    target_groups,
)
from commoncurve.wide.scores import COLLINEAR

# Columns that account for this share of a term's variance double its standard error.
REPEATS = 0.75


@dataclass(frozen=True)
class Proxies:
    """What the fit adjusts for takes this `share` of a group's variance.

    `columns` are the sparse ones that repeat it, or would if those before them were left out.
    """

    group: Group
    share: float
    columns: list[int]


def find_proxies(
    overlaps: SiteOverlaps, shortlist: Ints, choices: list[Choice], groups: list[Group]
) -> list[Proxies]:
    """The terms and smooth variables of which the chosen columns leave too little.

    With a site's columns L and a group's orthonormal targets T, they account for T'L(L'L)^-1 L'T.
    The share is the largest eigenvalue of its mean over the rows of all sites, which is the squared
    canonical correlation. Each column is then ranked by its own r**2 with that mix of targets.
    """
    found = []
    for group in groups[:-1]:
        cross = overlaps.cross[:, group.targets]
        rows = np.maximum(overlaps.degrees[:, group.targets.start], 0.0) * cross.any(axis=(1, 2))
        if not rows.any():
            continue
        gram = overlaps.gram
        if group.kind == "own":  # The sites took the term out of the columns.
            gram = gram + cross.swapaxes(1, 2) @ cross
        weights, explained = rows / rows.sum(), np.zeros((cross.shape[1],) * 2)
        for j, choice in enumerate(choices):
            at = np.flatnonzero(np.isin(shortlist[j], choice.columns))
            inverse = np.linalg.pinv(gram[j][np.ix_(at, at)], COLLINEAR, hermitian=True)
            explained += weights[j] * cross[j][:, at] @ inverse @ cross[j][:, at].T
        shares, mixes = np.linalg.eigh(explained)
        if shares[-1] >= REPEATS:
            squares = np.maximum(np.einsum("jkk->jk", gram), COLLINEAR)
            alone = weights[:, None] * (mixes[:, -1] @ cross) ** 2 / squares
            chosen = {column for choice in choices for column in choice.columns}
            named = _ranked(alone, shortlist, chosen)
            found.append(Proxies(group, min(float(shares[-1]), 1.0), named))
    return found


def _ranked(alone: Floats, shortlist: Ints, chosen: set[int]) -> list[int]:
    """The chosen columns with half the r**2 of the best, and then the others that repeat the term.

    `alone` (sites, K) is each site's term of the mean r**2 of the columns on its `shortlist`.
    """
    totals = np.bincount(shortlist[shortlist >= 0], alone[shortlist >= 0])
    order = np.argsort(-totals.astype(np.float32), kind="stable").tolist()
    best = max(totals[column] for column in chosen)
    first = [column for column in order if column in chosen and totals[column] >= best / 2]
    return first + [
        column for column in order if column not in chosen and totals[column] >= REPEATS
    ]


def through_components(
    plan: Plan, described: SiteDescriptions, chosen: Ints, known: list[Proxies]
) -> Exchange[list[Proxies]]:
    """Add to the `known` proxies those that act through a site's principal components.

    A block of columns that all repeat a term can form a component, which selection takes out of
    the term before it looks. So one more round relates the terms to the columns as they are. A
    column is named if it has half the share alone.
    """
    design, found = plan.model.design, {each.group.targets.start: each for each in known}
    groups = [group for group in target_groups(plan.model) if group.kind in ("shared", "own")]
    if not groups or not any(map(len, described.loadings)):
        return known
    request = TermsRequest(
        names=plan.names, model=plan.model, setup=plan.setup, chosen=SiteLists(columns=chosen)
    )
    sums = (yield from ask(request, Terms)).total
    squares = plan.rows @ described.spreads**2
    for group in groups:
        block = design.linear_terms[group.source][1]
        at = slice(block.start - design.shared.start, block.stop - design.shared.start)
        basis = orthonormal(sums.gram[at, at], block.stop - block.start)
        shares, mixes = np.linalg.eigh(basis.T @ sums.explained[at, at] @ basis)
        alone = (sums.products[:, at] @ basis @ mixes[:, -1]) ** 2
        alone /= np.where(squares > 0, squares, np.inf)
        order = np.argsort(-alone.astype(np.float32), kind="stable")
        named = order[alone[order] >= shares[-1] / 2].tolist()
        if shares[-1] >= REPEATS and named:
            found[group.targets.start] = Proxies(group, min(float(shares[-1]), 1.0), named)
    return list(found.values())


def refuse_copies(proxies: list[Proxies], names: list[str]) -> None:
    """Stop if the sites' own columns would leave nothing of a shared term of one column."""
    for each in proxies:
        group, columns = each.group, [names[k] for k in each.columns]
        if group.kind == "shared" and len(group.leading) == 1 and each.share > 1 - COLLINEAR:
            raise CommonCurveError(
                f"The sparse columns repeat the shared term {group.label!r} exactly, above all "
                f"{listing(columns, 3)}, so its effect cannot be told from theirs. Leave them out "
                f"of sparse=, or pass exclude={columns[:10]!r}."
            )
