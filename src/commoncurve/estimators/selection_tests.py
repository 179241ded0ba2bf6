"""The tests that a column must pass, at all sites together or at one.

Scores have the shape (sites, targets, columns), for one group of targets.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.arrays import Bools, Floats
from commoncurve.solvers.scores import excess

# The number of columns that one test is expected to choose by chance.
FALSE_CHOICES = 0.05
# Without its strongest site, a column chosen for all must still pass at this level.
ELSEWHERE = 1e-3


@dataclass(frozen=True)
class Evidence:
    """Chi-squared statistics: `alone` (sites, columns) on `counts` degrees of freedom, and
    `signed` on `width`, from scores summed over sites, which is stronger where signs agree.
    """

    alone: Floats
    counts: np.ndarray
    signed: Floats
    width: np.ndarray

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
    kept[passing] = _widespread(scores[:, :, passing], degrees, evidence.alone[:, passing], level)
    return np.where(kept, strength, 0.0)


def _widespread(scores: Floats, degrees: Floats, alone: Floats, level: float) -> Bools:
    if len(scores) == 1:
        return np.ones(scores.shape[2], bool)
    others = np.arange(len(scores))[:, None] != alone.argmax(axis=0)
    return weigh(scores * others[:, None], degrees).together(max(ELSEWHERE, level)) > 1
