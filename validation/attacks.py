"""What a coordinator can learn of one person: `python -m validation.attacks`.

`presence` is the best test that a person took part. `validation.leaks` has two real attacks.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from commoncurve.study.plans.plan import make_plan
from commoncurve.study.private import noise
from validation import network

CODEBOOK = {"y": {"range": [-50, 50]}, "w": {"range": [0, 1]}, "x": {"range": [-50, 50]}}
# So far out that every sum cuts them to its bound.
PERSON = pd.DataFrame({"y": [50.0], "w": [1.0], "x": [50.0]})


def _sums(plan, rows, asks, noised):
    """The site's sums before noise, had it these `rows`, with the earlier noised values fixed."""
    sums = []

    def draw(total, sd):
        sums.append(total / noise.UNIT)
        return noised[len(sums) - 1][0]

    site = network.Site(plan, "model", "only", rows, 1)
    with mock.patch.object(noise, "draw", draw):
        for ask in asks:
            site.answer(ask)
    return sums


def log_likelihood_ratio(seed: int, present: bool, factor: float | None) -> float:
    """For the person's presence at a lone site, whose every noised sum the attacker sees.

    That is more than a coordinator does, even with the help of another site. The attacker knows all
    other rows. The noise is OpenDP's or, for a `factor`, NumPy's times that.
    """
    rng = np.random.default_rng(seed)
    others = pd.DataFrame({"w": rng.random(700), "x": rng.normal(size=700)})
    others["y"] = np.sin(3 * others.w) + others.x + rng.normal(size=700)
    worlds, noised = [others, pd.concat([PERSON, others], ignore_index=True)], []
    plan = make_plan("y ~ s(w, k=4) + x", CODEBOOK, None, False, {"shared": "*"})
    with nullcontext() if factor is None else network.seeded_noise(seed, factor):
        draw = noise.draw

        def seen(total, sd):
            noised.append((draw(total, sd), sd * (factor or 1)))
            return noised[-1][0]

        site = network.Site(plan, "model", "only", worlds[present], 1)
        with mock.patch.object(noise, "draw", seen):
            network.led(plan, "model", {"only": site})
    asks = [ask for ask, _ in site.answers]
    without, within = (
        sum(
            np.square((value / noise.UNIT - total) / sd).sum()
            for total, (value, sd) in zip(_sums(plan, rows, asks, noised), noised, strict=True)
        )
        for rows in worlds
    )
    return float(without - within) / 2


def presence(seeds: Iterable[int], factor: float | None = None) -> tuple[float, float]:
    """The AUC, and the power at the 5% level, from a study with the person and one without."""
    pairs = [
        [log_likelihood_ratio(2 * seed + k, bool(k), factor) for k in (0, 1)] for seed in seeds
    ]
    absent, present = np.transpose(pairs)
    auc = mannwhitneyu(present, absent).statistic / len(pairs) ** 2
    return float(auc), float(np.mean(present > np.quantile(absent, 0.95)))


if __name__ == "__main__":
    for name, factor, runs in ("OpenDP's noise", None, 1000), ("A tenth of the noise", 0.1, 100):
        print(
            "{}, {:,} runs each way: AUC {:.3f}, power {:.3f}".format(
                name, runs, *presence(range(runs), factor)
            )
        )
