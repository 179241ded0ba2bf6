"""Each site's posterior for its random coefficients u, which makes the fit maximum likelihood.

The score of the marginal likelihood is the posterior mean of the score given u (Fisher's identity).
So sites average each row's score and information over the posterior, and the working model then has
the right gradient for theta, and the right mean of u.

The working model also gives u a normal law, with the covariance C = AA'. Where a site has much
information, that serves as the posterior. Otherwise the posterior is
held on Gauss-Hermite nodes A z, whose weights are corrected by how far the loss there departs from
the working model's. Their covariance then differs from C, and `excess` tells REML so. Nodes and
weights lag one step behind the fit, and converge with it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs
from scipy.special import softmax

from commoncurve.engine.messages.rounds import Nodes, Posterior, SiteProducts
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import SitePrior, small_inverses, times

if TYPE_CHECKING:
    from commoncurve.engine.fitting.working import Working

# Nodes are used once a row's predictor has this posterior variance, on average. The normal law's
# error is of the order of its square.
VAGUE = 0.1
# They are also used once sqrt(m) v**2 is this large, for that variance v at m sites. Without them,
# a standard deviation was off by 0.7 to 1 of its standard error at four times this.
VAGUE_SITES = 3.0
# A vague posterior waits until no site's squared step is longer than this, at a noise of 1.
# Misfit passes for dispersion till then, which would widen the posterior, and so add to the misfit.
FAR = 25.0


@cache
def hermite(dimensions: int) -> tuple[Floats, Floats]:
    """Nodes (Q, dimensions) for the standard normal law, and the logarithms of their weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(11 if dimensions == 1 else 5)
    places = np.array(list(product(range(len(nodes)), repeat=dimensions)))
    return nodes[places], np.log(weights)[places].sum(axis=1)


@dataclass(frozen=True)
class Shape:
    """What the last nodes showed: their corrected `weights` (m, Q), and the `excess` (m, q, q).

    `pulls` (m, q, d) is C^-1 A, at a noise of 1.
    """

    weights: Floats
    excess: Floats
    pulls: Floats


def is_vague(edf: Floats, information: Floats, noise: float) -> bool:
    """Whether to use nodes. A few sites with huge counts can hide the rest from an average.

    Each site's random coefficients have `edf` degrees of freedom, and its rows this `information`.
    """
    edf = np.maximum(edf, 1e-12)
    squares = np.average((noise * edf / np.maximum(information, 1e-12)) ** 2, weights=edf)
    average = noise * edf.sum() > VAGUE * information.sum()
    return bool(average or np.sqrt(len(edf)) * squares > VAGUE_SITES)


def posterior(working: Working, noise: float, longest: float) -> Posterior:
    """The sites', for the next step."""
    assert working.prior is not None
    gram, family = working.newton.gram.blocks[1], working.plan.model.family
    sites, most = working.informative.schur.sites, family.quadrature_columns
    vague = is_vague(sites.edf - sites.rank, working.information, noise / family.unit**2)
    last = working.at.posterior if working.at else None
    return next_posterior(
        gram, working.prior.root, noise, vague, longest, most, last, working.shape
    )


def next_posterior(
    gram: Floats,
    root: Floats,
    noise: float,
    vague: bool,
    longest: float,
    most: int,
    last: Posterior | None,
    shape: Shape | None,
) -> Posterior:
    """That after the `last`, where scores have `noise` times their information as variance.

    The step's `longest` squared length at a site is in standard errors. Nodes lie in at `most` so
    many directions: those in which the sites differ most.
    """
    inner = small_inverses(times(times(root.T, gram), root) + np.eye(columns := root.shape[1]))[0]
    found = Posterior(inverse=times(times(root, inner), root.T), noise=np.full(len(gram), noise))
    if shape and last and last.nodes:
        # Taken whole, the weights and the nodes' axes can swing each other to and fro.
        z, weights = last.nodes.z, (2 * shape.weights + last.nodes.weights) / 3
        near = last.nodes.near | (longest < 2 and abs(np.log(noise / last.noise[0])) < 0.1)
    elif vague and longest * noise > FAR:
        return structs.replace(found, noise=np.zeros(len(gram)))
    elif vague and columns and most:
        grid = hermite(min(columns, most))
        z, logs = (np.broadcast_to(each, (len(gram), *each.shape)) for each in grid)
        weights, near = softmax(logs, axis=1), np.zeros(len(gram), bool)
    else:
        return found
    turn = _principal(typical := gram.mean(axis=0), root, last.nodes if last else None)
    root, inner = root @ turn, times(times(turn.T, inner), turn)
    leading = np.asarray(np.linalg.cholesky(inner))[:, :, :most]
    axes, duals = np.sqrt(noise) * times(root, leading), None
    if columns > most:
        duals = np.broadcast_to(typical @ root[:, :most], axes.shape)
    nodes = Nodes(axes=axes, z=z, weights=weights, near=near, duals=duals)
    return structs.replace(found, nodes=nodes)


def _principal(gram: Floats, root: Floats, last: Nodes | None) -> Floats:
    """The directions of u, from that which moves a typical site's rows most.

    REML may give any root of the covariance. These do not depend on which, and they point as the
    `last` did, whose weights they are to take.
    """
    turn = np.linalg.eigh(root.T @ gram @ root)[1][:, ::-1]
    if last is not None:
        agreement = np.diag(last.axes.mean(axis=0).T @ gram @ root @ turn)
        turn[:, : len(agreement)] *= np.where(agreement < 0, -1, 1)
    return turn


def shape_of(used: Posterior, gram: Floats, losses: Floats) -> Shape:
    """From the `losses` (m, Q) at the nodes of the posterior that was `used`, and X'WX."""
    assert used.nodes is not None
    axes, noise = used.nodes.axes, used.noise[:, None]
    z, logs = hermite(axes.shape[2])
    quadratic = np.einsum("ka,jab,kb->jk", z, axes.swapaxes(1, 2) @ gram @ axes, z, optimize=True)
    weights = _centred(logs - (losses - quadratic / 2) / noise, z)
    surplus = (weights[:, None] * z.T) @ z - np.eye(z.shape[1])
    # The excess is -C^-1 (posterior covariance - C) C^-1. An axis of no length has none.
    sizes = np.einsum("jii->i", gram) / len(gram)
    scaled = axes.swapaxes(1, 2) * sizes / noise[:, :, None]
    if used.nodes.duals is not None:
        scaled = used.nodes.duals.mT / np.sqrt(noise)[:, :, None]
    back = np.linalg.solve(scaled @ axes + 1e-6 * np.eye(z.shape[1]), scaled)
    pulls = np.sqrt(noise)[:, :, None] * back.mT
    return Shape(weights, -pulls @ surplus @ pulls.mT, pulls)


def with_present_weights(working: Working) -> SiteProducts:
    """The sums, with squared scores averaged by the weights that these very nodes call for.

    Those of the step before can favour a far node, whose squares are huge.
    """
    sums, moments = working.sums, working.sums.moments
    assert working.shape is not None and sums.node_sums is not None and moments is not None
    observed = np.vecdot(working.shape.weights, sums.node_sums[:, 1])
    weighted = moments.weighted_observed * observed / np.maximum(moments.observed, 1e-300)
    moments = structs.replace(moments, observed=observed, weighted_observed=weighted)
    return structs.replace(sums, moments=moments)


def _centred(logs: Floats, z: Floats, *, steps: int = 25) -> Floats:
    """The weights exp(`logs` + t'z) whose mean of z is zero.

    Newton's method puts the point at the posterior mean, so only the shape about it is wanted. At
    the solution, t is the slope of the prior, which then need not be inverted.
    """
    inner = np.abs(z).max(axis=1) < 1.5
    tilt = -np.linalg.lstsq(z[inner], logs[:, inner].T)[0].T
    for _ in range(steps):
        weights = softmax(logs + tilt @ z.T, axis=1)
        if np.abs(means := weights @ z).max() < 1e-8:
            break
        spread = (weights[:, None] * z.T) @ z - means[:, :, None] * means[:, None]
        step = np.linalg.solve(spread + 1e-6 * np.eye(z.shape[1]), means[:, :, None])[:, :, 0]
        tilt -= step / np.maximum(np.abs(step).max(axis=1, keepdims=True), 1)
    return np.asarray(weights)


def moved(working: Working, noise: float, before: SitePrior, noise_before: float) -> float:
    """The squared distance, in standard errors, of the variances from those `before`."""
    assert working.prior is not None
    root, gram = working.prior.root, working.newton.gram.blocks[1]
    change = root @ root.T - before.root @ before.root.T * noise_before / noise
    products = (gram - gram @ working.newton.schur.sites.inverse @ gram) @ change
    return float(np.einsum("jik,jki->", products, products)) / 2
