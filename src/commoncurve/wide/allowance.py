"""What adjusting for polygenic scores does to a fit, beyond what its sandwich knows.

Let R be the orthonormal targets and s = f(K) r a score, as in `spectrum`. Given R, the columns'
effect on the outcome has the mean kappa s, so adjusting for s removes the bias. What is left of the
targets is E = R - s(s's)^-1 s'R, and the fit's error along them is eta = (E'E)^-1 E'e. The sandwich
takes the rows of e as independent and s as known. Three things add to Cov(E'e):

- The columns' other effects, with the covariance tau**2 K: tau**2 (E'KE - mean(k) E'E).
- The error in the ridge, which moves E's by -E'f(1 - f) r for each unit of its logarithm.
- The error in r's mix of targets, which moves another target's product with s by tr f.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.wide.gate import Contrast, orthonormal
from commoncurve.wide.spectrum import PROBES, Spectrum


@dataclass(frozen=True)
class Allowance:
    """For the targets' coefficients: how far the adjustment moved them, and what to add to Cov."""

    shift: Floats
    covariance: Floats


def allowance(
    spectrum: Spectrum, contrast: Contrast, kinship: Floats, mixes: Floats, ridges: Floats
) -> Allowance:
    """`kinship` is x'Kx. The Krylov space of the `spectrum` holds the `mixes` and the outcome."""
    count, nodes = len(spectrum.gram) - PROBES - 1, spectrum.nodes
    basis = orthonormal(spectrum.gram, count)
    basis = basis[:, basis.any(axis=0)]
    targets, outcome = spectrum.loads @ basis, spectrum.loads[:, count]
    shrinkage = np.column_stack([spectrum.shrinkage(ridge) for ridge in ridges])
    scores = shrinkage * (spectrum.loads @ mixes)
    on_scores = np.linalg.pinv(scores.T @ scores) @ scores.T @ targets
    taken = scores @ on_scores
    information = np.eye(basis.shape[1]) - taken.T @ taken
    inverse = np.linalg.pinv(information, hermitian=True)

    plain = basis.T @ spectrum.gram[count]
    eta = inverse @ (plain - taken.T @ outcome)
    kappa = np.linalg.pinv(scores.T @ scores) @ scores.T @ (outcome - targets @ eta)
    residual = outcome - targets @ eta - scores @ kappa
    total = spectrum.gram[count, count] - plain @ eta - kappa @ scores.T @ outcome
    ridge = spectrum.ridge(residual**2, total)
    tau2 = (total - residual**2 @ spectrum.shrinkage(ridge)) / spectrum.degrees / ridge

    half = (taken.T * nodes) @ (targets - taken / 2)
    related = basis.T @ kinship @ basis - half - half.T
    added = tau2 * (related - contrast.trace / spectrum.degrees * information)
    others = basis - mixes @ (mixes.T @ spectrum.gram @ basis)
    spanned = others.T @ spectrum.gram @ others
    for f, score, mix, size in zip(shrinkage.T, scores.T, mixes.T, kappa, strict=True):
        mean = spectrum.trace(f) / spectrum.degrees
        precision = spectrum.trace((f - mean) ** 2, mean**2) / 2 / (1 + 1 / PROBES)
        moved = size * (targets - taken).T @ ((1 - f) * score)
        added += np.outer(moved, moved) / precision
        excess = max(float(mix @ contrast.values @ mix), 0.0) ** 2
        noise = contrast.cross_variance(mix)
        added += (size * mean) ** 2 * noise / (excess + noise) * spanned
    values, vectors = np.linalg.eigh(added)
    root = basis[:count] @ inverse @ (vectors * np.sqrt(np.maximum(values, 0)))
    return Allowance(basis[:count] @ (eta - plain), root @ root.T)
