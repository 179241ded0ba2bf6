"""The observed information where a posterior is not normal, beside the working model's.

By Louis's (1982) identity, it is the posterior mean of the information given u, less the posterior
variance of the score. At the node z, a site's score for its random coefficients is s + Bz. So a
change E in their covariance has the score

    q = s'EBz + z'B'EBz / 2 + a constant.

Theta's score has a `gap` from its part that is linear in z. The working model knows of no gaps,
and takes z to be normal. So it also takes theta and the variances to be estimated apart, though an
odds ratio grows with the variance between sites.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx

from commoncurve.engine.messages.rounds import Nodes
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import batches, covariance_roots, times

# The most of its information that the gaps may take from theta, in any direction.
MOST_LOST = 0.75


def gaps_of(left: Floats, nodes: Nodes, weights: Floats, arms: Floats, noise: float) -> Floats:
    """Those at each node, (m, Q, k), less their posterior mean and over the noise's SD.

    `left` (m, Q, k) is R's r at each node, and `arms` (m, q, k) is X'WR. The gaps overwrite `left`,
    which is among a fit's largest arrays.
    """
    gaps, pulls = np.require(left, requirements="W"), times(nodes.axes.mT, arms)
    for k, z in enumerate(nodes.z[0]):
        gaps[:, k] += z @ pulls
    gaps -= weights[:, None] @ gaps
    gaps /= np.sqrt(noise)
    return gaps


@dataclass(frozen=True)
class Louis:
    """The nodes `z` (Q, d) have `weights` (m, Q) and `gaps`. All is in units of the noise.

    The sites' `scores` s (m, r), `precision` and `arms` are as in `reml.mixed`. The scores have the
    covariance `spread`, and B is `pulls` (m, r, d). `working` is the working model's H^-1.
    """

    z: Floats
    weights: Floats
    gaps: Floats
    pulls: Floats
    scores: Floats
    precision: Floats
    spread: Floats
    arms: Floats
    working: Floats

    @cached_property
    def inverse(self) -> Floats:
        """Theta's covariance if the variances were known."""
        each = zip(self.gaps.swapaxes(0, 1), self.weights.T, strict=True)
        lost = sum((gaps.T * weights) @ gaps for gaps, weights in each)
        root = covariance_roots(self.working)
        shares, vectors = np.linalg.eigh(root.T @ lost @ root)
        root = root @ vectors
        return np.asarray(root / (1 - shares.clip(0, MOST_LOST)) @ root.T)

    @property
    def lost(self) -> Floats:
        """What the gaps add to it."""
        return self.inverse - self.working

    @cached_property
    def _squares(self) -> Floats:
        """The posterior covariance of z."""
        return np.asarray((self.weights[:, None] * self.z.T) @ self.z)

    @cached_property
    def curvature(self) -> Floats:
        """That of each site's marginal loss in the mean of u. A normal law's is the precision."""
        surplus = self._squares - np.eye(self.z.shape[1])
        return self.precision - times(times(self.pulls, surplus), self.pulls.mT)

    def errors(self, entries: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The errors' covariance along `entries` (p, r, r), where a normal law has `covariance`.

        With it comes the coupling: what those errors add to the covariance of theta.
        """
        root = covariance_roots(covariance)
        directions = np.tensordot(root.T, entries, 1)
        each = batches(len(self.scores), directions.size + len(directions) * len(self.z))
        parts = zip(*(self._informations(directions, some) for some in each), strict=True)
        normal, observed, crossed = map(np.concatenate, parts)
        values, vectors = np.linalg.eigh(normal.sum(axis=0))
        unit = vectors / np.sqrt(values) @ vectors.T
        moves = crossed.sum(axis=0) @ self.inverse
        taken = times(crossed, moves.T)
        # The shares of a normal law's information that are left once theta is estimated too.
        shares, axes = np.linalg.eigh(unit @ (observed - taken).sum(axis=0) @ unit)
        # What is taken is a square of a sum over sites, so each site moves it twice over.
        found, size = (
            (times(each, unit @ axes) * (unit @ axes)).sum(axis=1)
            for each in (observed - 2 * taken, normal)
        )
        doubt = np.linalg.norm(found - size * found.sum(axis=0), axis=0)
        whitened = axes / _positive(shares, doubt) @ axes.T
        return root @ whitened @ root.T, moves.T @ whitened @ moves

    @cached_property
    def _uneven(self) -> Floats:
        return np.asarray(self.curvature - self.curvature.mean(axis=0))

    def _informations(self, directions: Floats, some: slice) -> tuple[Floats, Floats, Floats]:
        """Some sites' along the directions, (m, p, p): by a normal law, and as observed.

        Last is the derivative of their scores for these by theta, (m, p, k). The sites' ss' and
        `spread` have one sum at the optimum, so their difference counts only through how the
        curvature differs between sites. That keeps a variance at zero from losing its information.
        """
        pulls, weights, squares = self.pulls[some], self.weights[some, None], self._squares[some]
        turned = np.einsum("ji,aik->jak", self.scores[some], directions)
        linear, square = turned @ pulls, pulls.mT[:, None] @ directions @ pulls[:, None]
        scores = linear @ self.z.T + np.einsum("qi,jaik,qk->jaq", self.z, square, self.z) / 2
        scores -= scores @ weights.mT
        if_normal = linear @ squares @ linear.mT + _traces(square @ squares[:, None]) / 2
        precision, curvature, uneven, spread = (
            directions @ each[some, None]
            for each in (self.precision, self.curvature, self._uneven, self.spread)
        )
        observed = _traces(curvature) / 2 + if_normal - (scores * weights) @ scores.mT
        observed += turned @ self._uneven[some] @ turned.mT - _traces(uneven, spread)
        crossed = (scores * weights) @ self.gaps[some] - turned @ self.arms[some]
        return _traces(precision) / 2, observed, crossed


def _traces(one: Floats, other: Floats | None = None) -> Floats:
    """tr(one_a other_b) at each site, (m, p, p), made symmetric. `other` is `one` by default."""
    other = one if other is None else other
    found = one.reshape(*one.shape[:2], -1) @ other.mT.reshape(*one.shape[:2], -1).mT
    return np.asarray(found + found.mT) / 2


def _positive(found: Floats, errors: Floats) -> Floats:
    """The mean of a quantity that must be positive, given an estimate with this normal error.

    At few sites an observed information can be near zero by chance.
    """
    return np.asarray(found + errors * np.sqrt(2 / np.pi) / erfcx(-found / errors / np.sqrt(2)))
