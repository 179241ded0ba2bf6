"""The tests that a column must pass, at all sites together or at one.

Scores have the shape (sites, targets, columns), for one group of targets.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.wide.messages import Group, SiteScores
from commoncurve.wide.scores import excess

# The number of columns that one test is expected to choose by chance.
FALSE_CHOICES = 0.05
# A column that one site can find alone goes to all if the others pass at this level over the
# number of sites. More sites bring more such columns, and each costs every site a row.
ELSEWHERE = 0.1
# The level of the check for confounding that is left. It is strict, since a target that fails it
# gets a score with no more proof.
LEFT_OVER = 1e-3


@dataclass(frozen=True)
class Evidence:
    """Chi-squared statistics: `alone` (sites, columns) on `counts` degrees of freedom, and
    `signed` on `width`, from scores summed over sites, which is stronger where signs agree.
    """

    alone: Floats
    counts: Ints
    signed: Floats
    width: Ints

    def together(self, level: float) -> Floats:
        """Above 1 where either test over all sites passes."""
        unsigned = excess(self.alone.sum(axis=0), self.counts.sum(axis=0), level)
        return np.maximum(unsigned, excess(self.signed, self.width, level))

    def apart(self, level: float) -> Floats:
        """Above 1 where a site's own test passes."""
        return excess(self.alone, self.counts, level)


def weigh(scores: Floats, degrees: Floats) -> Evidence:
    """Sum the scores, of which each site's count by its `degrees` (sites, targets)."""
    scored, rows = scores != 0, np.maximum(degrees, 0.0)
    total = np.einsum("jt,jtk->tk", np.sqrt(rows), scores)
    variance = np.einsum("jt,jtk->tk", rows, scored)
    signed = (total**2 / np.where(variance > 0, variance, 1.0)).sum(axis=0)
    alone = np.einsum("jtk,jtk->jk", scores, scores)
    return Evidence(alone, scored.sum(axis=1), signed, (variance > 0).sum(axis=0))


def joint_strength(scores: Floats, degrees: Floats, evidence: Evidence, level: float) -> Floats:
    """The strength of columns that pass together and not through one site alone, else 0."""
    strength = evidence.together(level)
    passing = np.flatnonzero(strength > 1)
    kept = np.zeros(len(strength), bool)
    kept[passing] = _widespread(scores[:, :, passing], degrees, level)
    return np.where(kept, strength, 0.0)


def still_confounded(sums: SiteScores, group: Group, *, bundles: int = 32) -> bool:
    """Whether columns too weak to choose are, between them, related to a group and the outcome.

    It multiplies one site's scores for the group by another's for the outcome, and sums over the
    columns. With no confounding these sums have mean zero and are uncorrelated, however the
    columns are correlated, so their squares give the variance of their total.

    Sites are first summed in at most so many `bundles`, which bounds the number of pairs.
    """
    sites = len(sums.scores)
    members = np.arange(min(sites, bundles))[:, None] == np.arange(sites) % bundles
    weights = np.sqrt(np.maximum(sums.degrees, 0.0))
    outcome = (members * weights[:, -1]) @ sums.scores[:, -1]
    statistic, degrees = 0.0, 0
    for t in range(group.targets.start, group.targets.stop):
        pairs = (members * weights[:, t]) @ sums.scores[:, t] @ outcome.T
        np.fill_diagonal(pairs, 0)
        if pairs.any():
            statistic, degrees = statistic + pairs.sum() ** 2 / (pairs**2).sum(), degrees + 1
    return bool(excess(np.array([statistic]), np.array([degrees]), LEFT_OVER)[0] > 1)


def _widespread(scores: Floats, degrees: Floats, level: float) -> Bools:
    sites = len(scores)
    if sites == 1:
        return np.ones(scores.shape[2], bool)
    apart = weigh(scores, degrees).apart(level)
    others = np.arange(sites)[:, None] != apart.argmax(axis=0)
    elsewhere = weigh(scores * others[:, None], degrees).together(max(ELSEWHERE / sites, level))
    return (elsewhere > 1) | (apart.max(axis=0) <= 1)
