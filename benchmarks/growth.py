"""Each family's time and memory at ten times the rows, the sites and the clusters."""

import warnings
from dataclasses import replace
from functools import partial

import commoncurve as cc
from benchmarks.common import best_of, peak_mebibytes
from validation import grid, outcomes
from validation.designs import Design

FAMILIES = grid.FAMILIES | {
    name: outcomes.FAMILIES[name]
    for name in ("cox", "gamma", "negative binomial", "trials", "quantile 0.9")
}
# The smaller design along each axis, and which of its sizes is multiplied.
AXES = {
    "rows": ({"sites": 10, "rows": 5_000}, "rows"),
    "sites": ({"sites": 500, "rows": 60}, "sites"),
    "clusters": ({"sites": 10, "rows": 2_000, "cluster_rows": 4}, "rows"),
}


def cost(design: Design) -> tuple[float, float]:
    fit = partial(cc.fit, design.formula, design.draw(0), **design.arguments)
    with warnings.catch_warnings(action="ignore", category=cc.CommonCurveWarning):
        memory = peak_mebibytes(fit)
        return best_of(fit, 1), memory


def run() -> list[tuple[str, str]]:
    table = []
    for family, plain in FAMILIES.items():
        cost(replace(plain, smooth="s(w)"))  # The loops compile outside the measurements.
        for axis, (sizes, grown) in AXES.items():
            small = replace(plain, smooth="s(w)", **sizes)
            large = replace(small, **{grown: 10 * sizes[grown]})
            (time, memory), (more_time, more_memory) = cost(small), cost(large)
            growth = f"{more_time / time:.1f} in time, {more_memory / memory:.1f} in memory"
            table.append((f"{family}, {axis}", f"{more_time:.2f} s: {growth}"))
    return table
