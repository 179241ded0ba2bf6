"""The Gaussian kernel exp(-(w - v)**2 / bandwidth**2), through landmarks on a grid."""

from functools import cache, partial

import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.model.smooths.basis import Basis, Candidates, Setting, from_features
from commoncurve.model.smooths.spline import Spline

# The bandwidths that REML compares, as shares of the range.
BANDWIDTHS = (0.3, 0.2, 0.135, 0.09, 0.06, 0.04)
# Too wide a kernel leaves a bias that no interval allows for, so near ties go to the narrower.
SLACK = 10.0
# As a share of the range. It already takes a spline of 875 intervals.
MIN_BANDWIDTH = 0.004


def gaussian(setting: Setting, *, resolution: float = 3.5) -> Candidates:
    """A basis for each bandwidth h that REML is to compare, or for the one that was given.

    With landmarks v and their kernel matrix K = U D U', the features are k(w, v) U D^(-1/2)
    (Nystrom's approximation). A ridge penalty on their coefficients is then the kernel's norm, and
    a constant is left unpenalised.

    Sites evaluate one quintic spline, which interpolates the features. It has `resolution`
    intervals to the narrowest bandwidth, and at least 40 in all.
    """
    span = setting.high - setting.low
    shares = BANDWIDTHS if setting.bandwidth is None else (setting.bandwidth / span,)
    if shares[-1] < MIN_BANDWIDTH:
        raise CommonCurveError(
            f"bandwidth={setting.bandwidth:g} is too narrow for a range of {span:g}: the least "
            f"is {MIN_BANDWIDTH * span:g}. It is in the units of the smooth's variable."
        )
    intervals = max(40, round(resolution / shares[-1]))
    spline = Spline(np.linspace(0, 1, intervals + 1), 5, setting.low, setting.high)
    ladders = [[cache(partial(_basis, spline, share, setting.k))] for share in shares]
    return Candidates(spline, ladders, slack=SLACK)


def _basis(spline: Spline, share: float, k: int | None) -> Basis:
    landmarks = np.linspace(0, 1, k or max(30, round(3.5 / share)))
    values, vectors = np.linalg.eigh(np.exp(-(((landmarks[:, None] - landmarks) / share) ** 2)))
    keep = values > 1e-11 * values[-1]
    kernel = np.exp(-(((spline.abscissae[:, None] - landmarks) / share) ** 2))
    features = spline.interpolate(kernel @ (vectors[:, keep] / np.sqrt(values[keep])))
    variant = f"a bandwidth of {share * (spline.high - spline.low):.3g}"
    return from_features(np.ones((spline.size, 1)), features, variant)
