"""Forward selection within a shortlist, from the sites' cross-products alone.

Columns related to the curves come first, then those related to the formula's terms, then those
related to the outcome. Each step takes the strongest column for all sites or, if none passes,
each site's strongest for itself.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.wide.evidence import joint_strength, weigh
from commoncurve.wide.messages import NOTHING, Group, SiteOverlaps
from commoncurve.wide.scores import COLLINEAR, normal_scores

# The most columns that selection takes. Any further confounding is left to the correction.
MAX_STEPS = 400
# A column related to a curve or a term confounds it if the outcome's test passes at this level.
CONFOUNDING = 0.01


@dataclass
class Step:
    """Each site's place in the shortlist, or `NOTHING`, and why the column was taken.

    `adds` marks the sites at which it is not already held by other columns.
    """

    places: Ints
    group: Group
    joint: bool
    adds: Bools
    confounds: bool = False


class _Sweep:
    """One group's partial correlations, as columns are projected out one by one (Cholesky)."""

    def __init__(self, overlaps: SiteOverlaps, group: Group) -> None:
        """Start with no column projected out, and targets of unit length.

        The sites took all their own terms out of `gram`. To test a column against one of those
        terms, its part in that term is put back: gram + cross'cross.
        """
        self._cross = overlaps.cross[:, group.targets].copy()
        self._gram = overlaps.outcome_gram if group.kind == "outcome" else overlaps.gram
        if group.kind == "own":
            self._gram = self._gram + self._cross.swapaxes(1, 2) @ self._cross
        self._inflation = overlaps.inflation[:, group.targets]
        self._squares = np.einsum("jkk->jk", self._gram).copy()
        self._targets = np.ones(self._cross.shape[:2])
        self._factor = np.zeros((len(self._gram), 0, self._gram.shape[1]))
        self.degrees = overlaps.degrees[:, group.targets].copy()

    def scores(self) -> Floats:
        columns, targets = _inverse_root(self._squares), _inverse_root(self._targets)
        correlations = self._cross * columns[:, None] * targets[:, :, None]
        return normal_scores(correlations, self.degrees[:, :, None], self._inflation)

    def repeated(self, places: Ints) -> Bools:
        """Where a column that could be scored has nothing left."""
        sites = np.arange(len(places))
        scored = self._gram[sites, places, places] > COLLINEAR
        return scored & (self._squares[sites, places] <= COLLINEAR)

    def project(self, places: Ints) -> None:
        """Partial out each site's column k in `places`, by one more row of a Cholesky factor.

        With G the columns' products and c their products with a target, both given the earlier
        columns, the new row is l = G[k] / sqrt(G[k, k]), and a = c[k] / sqrt(G[k, k]). Then c loses
        a l, the columns' squares lose l**2, the target's loses a**2, and one degree of freedom
        goes. A site with no column, or with a collinear one, is unchanged.
        """
        sites = np.arange(len(places))
        scale = (_inverse_root(self._squares[sites, places]) * (places >= 0))[:, None]
        earlier = np.einsum("js,jsk->jk", self._factor[sites, :, places], self._factor)
        row = (self._gram[sites, places] - earlier) * scale
        reach = self._cross[sites, :, places] * scale
        self._factor = np.concatenate([self._factor, row[:, None]], axis=1)
        self._cross -= reach[:, :, None] * row[:, None]
        self._squares -= row**2
        self._targets -= reach**2
        self.degrees -= scale > 0


def forward(
    overlaps: SiteOverlaps, shortlist: Ints, common: int, groups: list[Group], level: float
) -> list[Step]:
    """Choose among each site's `shortlist`, whose first `common` columns are the same for all."""
    steps: list[Step] = []
    for group in groups:
        sweep = _Sweep(overlaps, group)
        for step in steps:
            if group.kind == "outcome" and step.joint:
                scores = sweep.scores()[:, :, step.places[:1]]
                step.confounds = bool(weigh(scores, sweep.degrees).together(CONFOUNDING)[0] > 1)
            sweep.project(step.places)
        while len(steps) < MAX_STEPS and (found := _next(sweep, shortlist, common, level)):
            places, joint = found
            free = overlaps.free[np.arange(len(places)), places] > 0
            steps.append(Step(places, group, joint, (places >= 0) & free & ~sweep.repeated(places)))
            sweep.project(places)
    return steps


def _next(sweep: _Sweep, shortlist: Ints, common: int, level: float) -> tuple[Ints, bool] | None:
    scores = sweep.scores()
    evidence = weigh(scores, sweep.degrees)
    strength = joint_strength(scores, sweep.degrees, evidence, level)
    strength[common:] = 0
    if strength.any():
        return np.repeat(_strongest(strength[None], shortlist[:1]), len(shortlist)), True
    places = _strongest(evidence.apart(level), shortlist)
    return (places, False) if (places >= 0).any() else None


def _strongest(strength: Floats, shortlist: Ints, *, tie: float = 1e-7) -> Ints:
    """Each row's best place if it passes. Of columns that tie, the first by name wins.

    Strengths within the share `tie` of the best count as equal, so that rounding does not choose.
    """
    best = strength.max(axis=1, keepdims=True)
    numbers = np.where(strength >= best * (1 - tie), shortlist, np.iinfo(np.int64).max)
    return np.where(best[:, 0] > 1, numbers.argmin(axis=1), NOTHING)


def _inverse_root(squares: Floats) -> Floats:
    return (squares > COLLINEAR) / np.sqrt(np.maximum(squares, COLLINEAR))
