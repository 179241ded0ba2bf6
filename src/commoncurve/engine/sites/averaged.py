"""The loss of a block of rows, averaged over the posterior of their sites' random coefficients.

See `fitting.quadrature`. Each row has Q values of its predictor, with weights that add up to one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.engine.messages.rounds import Posterior
from commoncurve.engine.sites.expansion import Expansion, Predictors
from commoncurve.engine.sites.rows import Rows
from commoncurve.linalg.arrays import Floats

if TYPE_CHECKING:
    from commoncurve.families.distribution import Distribution

# The weights of three Gauss-Hermite nodes.
THIRDS = np.array([1.0, 4.0, 1.0]) / 6


@dataclass(frozen=True)
class Spread:
    """How far each row's predictor `moves` at each node (Q, rows), and the nodes' `weights`.

    If they are `nodal`, each of a posterior's `Nodes` has `each` of them, which lie together.
    """

    moves: Floats
    weights: Floats
    nodal: bool = False
    near: bool = False
    each: int = 1

    @classmethod
    def normal(cls, variances: Floats) -> "Spread":
        """A normal posterior needs only each row's own variance, and three nodes for that."""
        return cls(np.outer([-1.0, 0.0, 1.0], np.sqrt(3 * variances.clip(0))), THIRDS[:, None])

    @classmethod
    def of(cls, rows: Rows, posterior: Posterior) -> "Spread":
        """Along the posterior's nodes, with a normal error for what they leave out."""
        if (nodes := posterior.nodes) is None:
            return cls.normal(rows.own_forms(posterior.inverse) * rows.at_site(posterior.noise))
        common = np.zeros((len(nodes.axes), rows.common))
        along = [rows.times(np.hstack([common, axis])) for axis in np.moveaxis(nodes.axes, 2, 0)]
        found = cls(nodes.z[0] @ along, nodes.weights.T[:, rows.site], True, bool(nodes.near.all()))
        if nodes.duals is None:
            return found
        whole = rows.own_forms(posterior.inverse) * rows.at_site(posterior.noise)
        return found.blurred(whole - np.square(along).sum(axis=0))

    def blurred(self, variances: Floats) -> "Spread":
        """With a further normal error in each row."""
        error, shape = self.normal(variances), (-1, len(variances))
        moves, weights = self.moves[:, None] + error.moves, self.weights[:, None] * error.weights
        return replace(self, moves=moves.reshape(shape), weights=weights.reshape(shape), each=3)

    def by_node(self, values: Floats) -> Floats:
        """Each row's at each of the posterior's nodes, averaged over that error."""
        return values if self.each == 1 else THIRDS @ values.reshape(-1, self.each, values.shape[1])

    def mean(self, values: Floats) -> Floats:
        """Each row's, from its values at the nodes."""
        return (self.weights * values).sum(axis=0)

    def information(self, law: "Distribution", scores: Floats, informations: Floats) -> Floats:
        """Fisher's, or the curvature if the fit is `near`. Small sites would not settle without."""
        return self.mean(law.curvature(scores, informations) if self.near else informations)


class Still(Spread):
    """No random effects."""

    def mean(self, values: Floats) -> Floats:
        return np.asarray(values[0])


STILL = Still(np.zeros((1, 1)), np.ones((1, 1)))


@dataclass(frozen=True)
class Averaged(Expansion):
    """The `loss` is that at the point. `nodes` has the loss, score and Fisher information at each
    node, (Q, rows), for one trial of weight 1. `leverage` is only on the fixed own columns.
    """

    spread: Spread
    nodes: tuple[Floats, Floats, Floats]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """At each node, s r**2 and s w. Rows count alike once they are worth an event, if they
        have trials. So they do where sites are small, or one with large counts would rule the rest.
        """
        rows, (_, scores, informations) = self.rows, self.nodes
        if rows.trials is not None:
            scores, informations = rows.trials * scores, rows.trials * informations
        alike = rows.trials is not None or self.spread.nodal
        sizes = 1 + informations if alike else 1.0
        return rows.weighted(scores**2 / sizes), rows.weighted(informations / sizes)

    def dispersion_terms(self) -> tuple[Floats, Floats]:
        """Their posterior means hold what the random coefficients take from a residual."""
        squares, expected = map(self.spread.mean, self._moments)
        return self.rows.weighted(squares), expected * (1 - self.leverage)

    def at_nodes(self) -> tuple[Floats, Floats, Floats]:
        losses, scores, squares = map(self.spread.by_node, (*self.nodes[:2], self._moments[0]))
        return self.rows.counted(losses), self.rows.counted(scores), squares

    def beyond_linear(self) -> Floats:
        scores, spread = self.rows.counted(self.nodes[1]), self.spread
        varied = spread.mean(np.square(scores - spread.mean(scores)))
        return varied - self.plain_information**2 * spread.mean(spread.moves**2)

    def recalibrated(self) -> tuple[Floats, Floats]:
        at, rows, family = self.at, self.rows, self.at.model.family
        assert at.reduction is not None
        if not at.reduction.recalibration.any():
            return self.plain_score, self.plain_information
        shifted = at.eta + rows.at_site(at.reduction.recalibration)
        score, information = family.derivatives(at.y, shifted + self.spread.moves)
        information = self.spread.information(family, score, information)
        return rows.counted(self.spread.mean(score)), rows.counted(information)

    def shape_terms(self) -> list[Floats]:
        at = self.at
        terms = at.model.family.shape_terms(at.y, at.eta + self.spread.moves, self.leverage)
        return list(map(self.spread.mean, terms))

    def means(self, eta: Floats) -> Floats:
        return self.spread.mean(self.at.model.family.mean(eta + self.spread.moves))


def expand_averaged(law: "Distribution", rows: Rows, at: Predictors) -> Averaged:
    """Over the sites' posterior, with bias reduction for the fixed ones among their columns."""
    assert at.reduction is not None and at.reduction.random is not None
    return averaged(law, rows, at, Spread.of(rows, at.reduction.random), fixed_leverage(rows, at))


def fixed_leverage(rows: Rows, at: Predictors) -> Floats | None:
    """Each row's on its site's fixed columns, for each unit of information, if there are any."""
    if at.reduction is None or at.model.design.random.all():
        return None
    random = at.reduction.random
    return rows.own_forms(at.reduction.inverse - (random.inverse if random else 0.0))


def averaged(
    law: "Distribution", rows: Rows, at: Predictors, spread: Spread, fixed: Floats | None
) -> Averaged:
    """As `expand_rows`. Each row has any `fixed` leverage for each unit of its information."""
    losses, scores, informations = nodes = law.expansion(at.y, at.eta + spread.moves)
    r, w = spread.mean(scores), spread.information(law, scores, informations)
    score, information = rows.counted(r), rows.counted(w)
    leverage, augmented = np.zeros(1), (score, information)
    if fixed is not None and at.reduction is not None:
        before, now = (law.derivatives(at.y, eta)[1] for eta in (at.previous, at.eta))
        leverage = fixed * information * before / now  # The inverse is of the previous point.
        gained = leverage * rows.at_site(at.reduction.noise)
        more_score, more_information = law.pseudo_row(at.y, r, w)
        augmented = (score + gained * more_score, information + gained * more_information)
    loss = rows.counted(losses[len(losses) // 2])
    return Averaged(rows, at, loss, *augmented, score, information, leverage, spread, nodes)
