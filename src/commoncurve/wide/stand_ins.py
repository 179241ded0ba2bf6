"""Sites that lack a chosen column, as cohorts on different arrays do.

The sites that have the column show how much bias it causes, and how well the columns that another
site does have can stand in for it. Stand-ins that explain the share R**2 of it leave 1 - R**2 of
that bias. A site at which too much is left takes no part.
"""

from dataclasses import dataclass, replace

import numpy as np

from commoncurve.engine.fitting.plan import Plan
from commoncurve.engine.messages.exchange import Exchange, ask
from commoncurve.errors import CommonCurveError, listing
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.wide.bias import MAX_BIAS
from commoncurve.wide.budget import GUARDING_SHARE, Choice
from commoncurve.wide.evidence import FALSE_CHOICES
from commoncurve.wide.messages import (
    Kinship,
    KinshipRequest,
    SiteDescriptions,
    SiteOverlaps,
    target_groups,
)
from commoncurve.wide.scores import COLLINEAR, excess, normal_scores
from commoncurve.wide.search import Selection, ask_overlaps, padded


@dataclass(frozen=True)
class _Shortlist:
    """The sites' `overlaps` among the sorted `columns`, which each site has where `measured`."""

    columns: Ints
    overlaps: SiteOverlaps
    measured: Bools
    rows: Ints

    def place(self, column: int) -> int:
        return int(np.searchsorted(self.columns, column))


def with_stand_ins(plan: Plan, selection: Selection) -> Exchange[Selection]:
    """Add stand-ins to the sites' choices, and mark the sites that they cannot serve."""
    described, choices = selection.described, selection.choices
    measured = described.measured > 0
    chosen = np.unique([column for choice in choices for column in choice.columns]).astype(int)
    lacking = chosen[~measured[:, chosen].all(axis=0)]
    if not len(lacking):
        return selection
    columns = np.union1d(chosen, (yield from _neighbours(plan, described, lacking)))
    before = padded([choice.columns for choice in choices])
    overlaps = yield from ask_overlaps(plan, before, np.tile(columns, (len(choices), 1)))
    shortlist = _Shortlist(columns, overlaps, measured[:, columns], plan.rows)
    biases = {column: _biases(plan, shortlist, choices, column) for column in lacking.tolist()}
    choices = [_served(plan, described, shortlist, biases, *each) for each in enumerate(choices)]
    if all(choice.biased or choice.unmeasured for choice in choices):
        names = sorted({plan.survey.sparse[c] for choice in choices for c in choice.unmeasured})
        raise CommonCurveError(
            f"Every site lacks a sparse column that confounds the fit, among {listing(names)}, and "
            "has no other that stands in for it. Impute the sites to one set of columns."
        )
    return replace(selection, choices=choices)


def _neighbours(
    plan: Plan, described: SiteDescriptions, lacking: Ints, *, each: int = 20, in_all: int = 1000
) -> Exchange[Ints]:
    """For each site and column that it lacks, the most closely correlated ones that it has.

    Each gets up to `each` candidates, and fewer if all together would pass `in_all`, since the next
    round's reply grows with the square of their number.
    """
    loadings = np.zeros((len(plan.survey.sparse), len(lacking)))
    loadings[lacking, np.arange(len(lacking))] = 1.0
    request = KinshipRequest(
        names=plan.names, model=plan.model, setup=plan.setup, chosen=None, loadings=loadings
    )
    products, measured = (yield from ask(request, Kinship)).total.products, described.measured
    squares = plan.rows[:, None] * described.spreads**2
    scale = (squares.T @ measured[:, lacking]) * (measured.T @ squares[:, lacking])
    strength = np.divide(products**2, scale, out=np.zeros_like(scale), where=scale > 0)
    arrays = np.unique(measured > 0, axis=0)
    wanted = [(has, k) for has in arrays for k in np.flatnonzero(~has[lacking])]
    most = int(np.clip(in_all // len(wanted), 1, each))
    ranked = (
        np.argsort(-(strength[:, k] * has).astype(np.float32), stable=True) for has, k in wanted
    )
    return np.unique([order[:most] for order in ranked])


def _biases(plan: Plan, shortlist: _Shortlist, choices: list[Choice], column: int) -> Floats:
    """What omitting a column would cost at each site that lacks it, in standard errors.

    An estimate from N rows, of which n omit it, is off by n / sqrt(N) times the product of its
    correlations with the target and with the outcome's residual.
    """
    overlaps, k, rows = shortlist.overlaps, shortlist.place(column), shortlist.rows
    donors = np.flatnonzero(overlaps.outcome_gram[:, k, k] > COLLINEAR)
    if not len(donors):
        return np.zeros(len(rows))
    squares = overlaps.cross[donors, :, k] ** 2 / overlaps.gram[donors, k, k, None]
    squares[:, -1] = overlaps.cross[donors, -1, k] ** 2 / overlaps.outcome_gram[donors, k, k]
    squares -= (squares > 0) / np.maximum(overlaps.degrees[donors], 1.0)  # Less what chance gives.
    for place, j in enumerate(donors):
        at = np.searchsorted(shortlist.columns, choices[j].columns).astype(int)
        cross, gram = overlaps.cross[j, -1, at], overlaps.outcome_gram[j][np.ix_(at, at)]
        squares[place, -1] /= max(1 - cross @ np.linalg.lstsq(gram, cross, COLLINEAR)[0], 1e-6)
    means, groups = np.average(squares, axis=0, weights=rows[donors]), target_groups(plan.model)
    sizes = np.sqrt(np.maximum([means[group.targets].sum() for group in groups], 0))
    pooled = np.full(len(rows), rows @ ~shortlist.measured[:, k] / np.sqrt(rows.sum()))
    reach = [np.sqrt(rows) if group.kind == "own" else pooled for group in groups[:-1]]
    return sizes[-1] * np.max(sizes[:-1, None] * reach, axis=0) * ~shortlist.measured[:, k]


def _served(
    plan: Plan,
    described: SiteDescriptions,
    shortlist: _Shortlist,
    biases: dict[int, Floats],
    j: int,
    choice: Choice,
) -> Choice:
    """Site j's choice with stand-ins for the columns that it lacks, the most harmful first.

    `biases` gives each such column's cost at every site, in standard errors. Stand-ins that explain
    R**2 of a column leave 1 - R**2 of its cost. If more than `MAX_BIAS` is left in all, the columns
    that exceed an equal share of that are marked `unmeasured`, and none is added.
    """
    lacks = {column: float(sizes[j]) for column, sizes in biases.items() if sizes[j]}
    columns, reasons, left = list(choice.columns), list(choice.reasons), {}
    room = int(described.room[j] * GUARDING_SHARE) - len(described.loadings[j])
    usable, level = (
        described.spreads[j, shortlist.columns] > 0,
        FALSE_CHOICES / len(plan.survey.sparse),
    )
    for column in sorted(lacks, key=lacks.__getitem__, reverse=True):
        # Each column may use a tenth of its share of the limit, since they are cheap to add.
        enough = MAX_BIAS / len(lacks) / lacks[column] / 10
        added, share = _stand_ins(shortlist, usable, column, columns, enough, room, level)
        columns += added
        reasons += [f"stands in for {plan.survey.sparse[column]}, which this site lacks"] * len(
            added
        )
        left[column] = share * lacks[column]
    if sum(left.values()) <= MAX_BIAS:
        return replace(choice, columns=columns, reasons=reasons)
    return replace(choice, unmeasured=tuple(c for c in left if left[c] > MAX_BIAS / len(left)))


def _stand_ins(
    shortlist: _Shortlist,
    usable: Bools,
    column: int,
    have: list[int],
    enough: float,
    room: int,
    level: float,
) -> tuple[list[int], float]:
    """Add to the columns that a site will `have` until the share of this one left is `enough`.

    The donors are the largest site with the column, and the others with all its candidates.
    """
    k, measured, added = shortlist.place(column), shortlist.measured, list[int]()
    usable = usable & measured[np.argmax(shortlist.rows * measured[:, k])]
    donors = measured[:, k] & measured[:, usable].all(axis=1)
    weights = shortlist.rows * donors / (shortlist.rows @ donors)
    gram = np.tensordot(weights, shortlist.overlaps.gram, 1)
    whole, degrees = gram[k, k], float(shortlist.overlaps.degrees[donors, 0].sum())
    waiting = [place for place in map(shortlist.place, have) if usable[place]]
    while whole > COLLINEAR and gram[k, k] > enough * whole:
        free = usable & (np.diag(gram) > COLLINEAR)
        squares = free * gram[k] ** 2 / np.where(free, np.diag(gram), 1.0) / gram[k, k]
        best = (
            waiting.pop() if (known := bool(waiting)) else int(squares.astype(np.float32).argmax())
        )
        if not known:
            score = normal_scores(np.sqrt(squares[[best]]), np.array([degrees]), np.ones(1))
            if len(have) + len(added) >= room or excess(score**2, np.ones(1, int), level)[0] <= 1:
                break
            added.append(int(shortlist.columns[best]))
        if free[best]:
            gram, degrees = gram - np.outer(gram[best], gram[best]) / gram[best, best], degrees - 1
    return added, max(float(gram[k, k] / whole), 0.0) if whole > COLLINEAR else 1.0
