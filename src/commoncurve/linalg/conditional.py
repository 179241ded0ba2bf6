"""The law of which rows of a set are its events, given that d of them are.

Each choice Y has a probability in proportion to exp(Y'eta). That is the law of independent events
with the chances q = expit(eta + c), given their total, for any c. Taking c so that they add up to
about d keeps every number below within range. The sums over all choices are then two recursions,
over the rows before and after each one (Gail, Lubin and Rubinstein, 1981).
"""

import numpy as np

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.jit import compiled


@compiled()
def conditional(bounds: Ints, y: Floats, eta: Floats, u: Floats) -> tuple[Floats, Floats, Floats]:
    """For sets that begin at `bounds`: each row's part in the loss, E[Y], and Cov(Y) u (n, P)."""
    loss, means, pulled = np.zeros(len(y)), np.zeros(len(y)), np.zeros(u.shape)
    for j in range(len(bounds) - 1):
        low, n = bounds[j], bounds[j + 1] - bounds[j]
        d = round(y[low : low + n].sum())
        logits = eta[low : low + n] + _tilt(eta[low : low + n], d)
        q, none = 1 / (1 + np.exp(-logits)), 1 / (1 + np.exp(logits))
        # Entry [i, k + 1] is the chance of k events among the rows before i, or from i on.
        before, after = np.zeros((n + 1, d + 2)), np.zeros((n + 1, d + 2))
        before[0, 1] = after[n, 1] = 1.0
        early, late, column = np.zeros((n + 1, d + 2)), np.zeros((n + 1, d + 2)), np.zeros(n)
        _recur(before, after, before, after, q, none, column)
        total = before[n, d + 1]
        for i in range(n):
            loss[low + i] = np.logaddexp(0.0, logits[i]) - y[low + i] * logits[i]
            for k in range(d):
                means[low + i] += q[i] * before[i, k + 1] * after[i + 1, d - k] / total
        loss[low] += np.log(total)
        for c in range(u.shape[1]):
            centre = 0.0
            for i in range(n):
                centre += means[low + i] * u[low + i, c] / d
            for i in range(n):
                column[i] = u[low + i, c] - centre  # So that E[Y'u] is 0.
            _recur(early, late, before, after, q, none, column)
            for i in range(n):
                others = 0.0
                for k in range(d):
                    others += early[i, k + 1] * after[i + 1, d - k]
                    others += before[i, k + 1] * late[i + 1, d - k]
                pulled[low + i, c] = means[low + i] * column[i] + q[i] * others / total
    return loss, means, pulled


@compiled()
def _recur(
    early: Floats, late: Floats, before: Floats, after: Floats, q: Floats, none: Floats, u: Floats
) -> None:
    """Fill the same tables for the mean of Y'u with k events, given those of the chances."""
    for i in range(len(q)):
        h = len(q) - 1 - i
        for k in range(1, early.shape[1]):
            more = early[i, k - 1] + u[i] * before[i, k - 1]
            early[i + 1, k] = none[i] * early[i, k] + q[i] * more
            more = late[h + 1, k - 1] + u[h] * after[h + 1, k - 1]
            late[h, k] = none[h] * late[h + 1, k] + q[h] * more


@compiled()
def _tilt(eta: Floats, d: int) -> float:
    """A c at which the chances add up to within a half of d, by bisection."""
    even = np.log(d / (len(eta) - d))
    low, high = even - eta.max(), even - eta.min()
    for _ in range(200):
        middle, excess = (low + high) / 2, -float(d)
        for value in eta:
            excess += 1 / (1 + np.exp(-value - middle))
        if abs(excess) < 0.5:
            break
        low, high = (low, middle) if excess > 0 else (middle, high)
    return float(middle)
