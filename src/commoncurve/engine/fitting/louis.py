"""What a posterior that is not normal takes from the information, beside the working model's.

By Louis's identity, the information is its posterior mean less the posterior variance of the score.
The working model subtracts only the part of that variance which is linear in u. It also takes theta
and the variances to be estimated apart, but an odds ratio grows with the variance between sites.
"""

import numpy as np

from commoncurve.engine.fitting.solution import Solution
from commoncurve.linalg.arrays import Floats


def lost_precision(solution: Solution, node_scores: Floats) -> Floats:
    """What the covariance of theta gains. `node_scores` (m, Q, P) is U's r at each node."""
    working, transform = solution.working, solution.basis.transform
    assert working.at and working.at.posterior and working.shape
    nodes, equations = working.at.posterior.nodes, working.informative
    assert nodes is not None
    z_on_x, common = equations.schur.sites.z_on_x, len(transform)
    left = node_scores[..., :common] - node_scores[..., common:] @ z_on_x
    left += nodes.z @ (nodes.axes.swapaxes(1, 2) @ equations.gram.crossed(z_on_x))
    left -= working.shape.weights[:, None] @ left
    left = (left * np.sqrt(working.shape.weights)[..., None]).reshape(-1, common)
    # In coordinates where H is I, no direction may lose over three quarters of its information.
    values, vectors = np.linalg.eigh(solution.fit.inverse)
    root = transform @ (vectors * np.sqrt(values.clip(0)))
    shares, vectors = np.linalg.eigh(root.T @ (left.T @ left) @ root / solution.noise)
    root = root @ vectors
    return np.asarray(solution.noise * (root / (1 / shares.clip(1e-300, 0.75) - 1)) @ root.T)


def site_scores(solution: Solution) -> Floats:
    """Each site's score for the fitted coefficients, (m, K), over the noise's SD."""
    common = solution.working.gradient[:, : len(solution.theta)] @ solution.basis.transform
    return np.asarray((common - common.mean(axis=0)) / np.sqrt(solution.noise))
