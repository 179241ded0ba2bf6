"""A quick fit at one site, whose working weights the search for sparse columns needs."""

import numpy as np
from scipy.optimize import minimize

from commoncurve.families.distribution import Distribution
from commoncurve.linalg.arrays import Floats


def linearised(
    law: Distribution, y: Floats, offset: Floats, weights: Floats, basis: Floats
) -> tuple[Floats, Floats]:
    """The working response and weights at the fit of y on an orthonormal `basis` (rows, columns).

    For the fit, the outcomes are drawn towards the site's starting mean by one row for each column,
    which keeps it finite.
    """
    drawn = y + (law.mean(offset) - y) * (basis.shape[1] / sum(basis.shape))
    scale = weights @ law.derivatives(drawn, offset)[1] / len(y)

    def loss(coefficients: Floats) -> tuple[float, Floats]:
        eta = offset + basis @ coefficients
        gradient = basis.T @ (weights * law.derivatives(drawn, eta)[0])
        return float(weights @ law.loss(drawn, eta) / scale), -gradient / scale

    def hessian(coefficients: Floats) -> Floats:
        information = law.derivatives(drawn, offset + basis @ coefficients)[1]
        return (basis.T * (weights * information / scale)) @ basis

    start = np.zeros(basis.shape[1])
    fitted = basis @ minimize(loss, start, jac=True, hess=hessian, method="trust-exact").x
    score, information = law.derivatives(y, offset + fitted)
    return fitted + score / information, weights * information
