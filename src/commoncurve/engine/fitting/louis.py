"""What a posterior that is not normal takes from the information, beside the working model's.

By Louis's identity, the information is its posterior mean less the posterior variance of the score.
The working model subtracts only the part of that variance which is linear in u. It also takes theta
and the variances to be estimated apart, but an odds ratio grows with the variance between sites.
"""

import numpy as np

from commoncurve.engine.fitting.solution import Solution
from commoncurve.engine.messages.rounds import Nodes
from commoncurve.linalg.arrays import Floats
from commoncurve.linalg.arrow import covariance_roots, times

# The squares of so many sites' scores measure their variance to about half of itself.
PRIOR_SITES = 50


def sites_lost_precision(solution: Solution, node_scores: Floats) -> Floats:
    """`lost_precision`, where `node_scores` (m, Q, P) is U's r at each node."""
    working, transform = solution.working, solution.basis.transform
    assert working.at and working.at.posterior and working.at.posterior.nodes and working.shape
    z_on_x, common = working.informative.schur.sites.z_on_x, len(transform)
    left = (node_scores[..., :common] - node_scores[..., common:] @ z_on_x) @ transform
    arms, nodes = working.informative.gram.crossed(z_on_x) @ transform, working.at.posterior.nodes
    rest = solution.fit.inverse, solution.noise
    return lost_precision(left, nodes, working.shape.weights, arms, *rest)


def lost_precision(
    left: Floats, nodes: Nodes, weights: Floats, arms: Floats, inverse: Floats, noise: float
) -> Floats:
    """What the covariance `noise` * `inverse` of the fitted coefficients gains.

    `left` (m, Q, k) is R's r at each node, and `arms` (m, q, k) is X'WR.
    """
    lost, pulls = np.zeros(inverse.shape), times(nodes.axes.mT, arms)
    mean = np.einsum("jq,jqk->jk", weights, left) + np.einsum(
        "ja,jak->jk", weights @ nodes.z[0], pulls
    )
    for k, z in enumerate(nodes.z[0]):
        gaps = (left[:, k] + np.tensordot(pulls, z, (1, 0)) - mean) * np.sqrt(weights[:, [k]])
        lost += gaps.T @ gaps
    # In coordinates where H is I, no direction may lose over three quarters of its information.
    root = covariance_roots(inverse)
    shares, vectors = np.linalg.eigh(root.T @ lost @ root / noise)
    root = root @ vectors
    return np.asarray(noise * (root / (1 / shares.clip(1e-300, 0.75) - 1)) @ root.T)


def observed_information(
    squares: Floats, products: Floats, common: Floats, inverse: Floats
) -> tuple[float, Floats]:
    """For a variance's score along E: its information over the normal law's, and its products
    with the `common` scores for theta. The normal law counts for `PRIOR_SITES`.

    Each site's scores s, of covariance P, have the `squares` s'Es and the `products` PE.
    """
    scores = (squares - np.einsum("jii->j", products)) / 2
    crossed, weight = scores @ common, len(scores) / (len(scores) + PRIOR_SITES)
    found = max(scores @ scores - crossed @ inverse @ crossed, 0.0)
    ratio = 2 * found / np.einsum("jik,jki->", products, products)
    return float(1 + weight * (ratio - 1)), weight * crossed


def site_scores(solution: Solution) -> Floats:
    """Each site's score for the fitted coefficients, (m, K), over the noise's SD."""
    common = solution.working.gradient[:, : len(solution.theta)] @ solution.basis.transform
    return np.asarray((common - common.mean(axis=0)) / np.sqrt(solution.noise))
