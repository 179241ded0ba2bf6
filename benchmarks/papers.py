"""A survey's fit against svyglm, an ordered outcome against clm, and 20 imputations against one."""

import os
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from formulaic import model_matrix

import commoncurve as cc
from benchmarks.common import best_of, compared, run_r

TERMS = "x + z + sex + race + smoking"
DESIGN = {"strata": "stratum", "cluster": "psu", "weights": "weight"}


def people(rows: int, strata: int = 150) -> pd.DataFrame:
    """A survey with two units in each stratum, and a measurement, an event and seven grades."""
    rng = np.random.default_rng(0)
    unit, w, x = rng.integers(2 * strata, size=rows), rng.beta(2, 3, rows), rng.normal(size=rows)
    factors = {"sex": "FM", "race": "ABCDE", "smoking": "CFN"}
    found = pd.DataFrame({name: rng.choice(list(levels), rows) for name, levels in factors.items()})
    eta = np.sin(2 * np.pi * w) + 0.4 * x + 0.3 * (found.sex == "M")
    latent = eta + rng.normal(0, 0.2, 2 * strata)[unit] + rng.logistic(size=rows)
    found = found.assign(stratum=unit // 2, psu=unit % 2, weight=rng.lognormal(0, 0.7, rows))
    found = found.assign(w=w, x=x, z=rng.lognormal(size=rows), y=latent, event=1 * (latent > 1.5))
    return found.assign(grade=np.digitize(latent, [-2, -1, 0, 1, 2, 3]))


def stacked(data: pd.DataFrame, count: int) -> pd.DataFrame:
    """Copies in which 30% of x is drawn anew."""
    rng = np.random.default_rng(1)
    lost = rng.uniform(size=len(data)) < 0.3
    drawn = (data.x.mask(lost, 0.1 * data.y + rng.normal(size=len(data))) for _ in range(count))
    return pd.concat([data.assign(x=x, copy=m) for m, x in enumerate(drawn, 1)], ignore_index=True)


def in_r(job: str, data: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "people.csv"), index=False)
        return run_r("papers.R", job, path)


def in_svy(response: str, family: str, data: pd.DataFrame) -> float:
    """The Rust package svy, on one thread, with its design and a fixed spline made beforehand."""
    os.environ.update(RAYON_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    import polars
    import svy

    spline = pd.DataFrame(model_matrix("0 + bs(w, df=5)", data).to_numpy()).add_prefix("b")
    design = svy.Design(stratum="stratum", psu="psu", wgt="weight")
    sample = svy.Sample(polars.from_pandas(data.join(spline)), design)
    terms = [*spline, "x", "z", *map(svy.Cat, ["sex", "race", "smoking"])]
    return best_of(partial(sample.glm.fit, response, x=terms, family=family))


def fitter(response: str, data: pd.DataFrame, smooth: str = "s(w)", **options: str) -> partial:
    return partial(cc.fit, f"{response} ~ {smooth} + {TERMS}", data, threads=1, **options)


def run() -> list[tuple[str, str]]:
    rows, survey, graded = [], people(60_000), people(100_000)
    families = {"y": "gaussian", "event": "binomial"}
    for response, family in families.items():
        ours = best_of(fitter(response, survey, family=family, **DESIGN))
        rows += compared(f"Survey, {family}", ours, "svyglm", in_r(family, survey))
        if find_spec("svy"):
            rows += compared(f"Survey, {family}", ours, "svy", in_svy(response, family, survey))[1:]
    theirs = in_r("clm", graded)
    for smooth in ("s(w)", "s(w, knots=6)"):
        ours = best_of(fitter("grade", graded, smooth, family="ordinal"))
        rows += compared(f"Ordinal, {smooth}", ours, "clm", theirs)
    for size in (5_000, 50_000):
        copies = stacked(data := people(size, size // 300), 20)
        for response, family, design in [("y", "gaussian", {}), ("event", "binomial", DESIGN)]:
            one = best_of(fitter(response, data, family=family, **design))
            each = best_of(fitter(response, copies, family=family, imputation="copy", **design), 3)
            job = f"20 imputations of {size:,} rows, {family}{', a survey' * bool(design)}"
            rows.append((job, f"{each:.3f} s, {each / one:.1f} times one fit"))
    return rows
