"""Gaussian and logistic fits of the flights, from a frame in memory, against `mgcv::bam`."""

import tempfile
from functools import partial
from pathlib import Path

import commoncurve as cc
from benchmarks.common import best_of, run_r

TERMS = "s(sched_dep_hour) + distance + carrier + C(month)"


def run() -> list[tuple[str, str]]:
    flights = cc.datasets.flights()
    flights["late"] = (flights["arr_delay"] > 15).astype(float).where(flights["arr_delay"].notna())
    with tempfile.TemporaryDirectory() as folder:
        flights.dropna().to_csv(Path(folder) / "flights.csv", index=False)
        peer = run_r("flights.R", Path(folder) / "flights.csv")
    rows = []
    for outcome, family in (("arr_delay", "gaussian"), ("late", "binomial")):
        fit = partial(cc.fit, f"{outcome} ~ {TERMS}", flights, site="origin", family=family)
        ours = best_of(partial(fit, threads=1))
        rows += [
            (f"{family}: commoncurve, one thread", f"{ours:.3f} s"),
            (f"{family}: bam(discrete=TRUE), k = 20", f"{peer[outcome]:.2f} s"),
            (f"{family}: speed-up", f"{peer[outcome] / ours:.1f}x"),
        ]
    return rows
