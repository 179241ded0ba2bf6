"""The designs on which calibration is measured."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from validation.designs import Design, wave

FAMILIES = {
    "gaussian": Design("gaussian"),
    "binomial": Design("binomial", baseline=-0.3),
    "poisson": Design("poisson", baseline=0.7),
}
FEATURES = {
    "weights": {"weights": "unrelated"},
    "clusters": {"cluster_rows": 4},
    "two curves": {"two_curves": True},
    "small sites": {"sites": 40, "rows": 60},
}
MODEL = {"noise": "equal", "options": {"vcov": "model"}}


def faint(w):
    return wave(w) / 7


def _crossed() -> Iterator[tuple[str, Design]]:
    """Each family alone, with each feature and with each pair, and under `vcov="model"`."""
    for family, plain in FAMILIES.items():
        for names in (chosen for size in range(3) for chosen in combinations(FEATURES, size)):
            changes = {key: value for name in names for key, value in FEATURES[name].items()}
            yield ", ".join([family, *names]), replace(plain, **changes or {"smooth": "s(w)"})
        for name in ("", "weights", "two curves", "small sites"):
            design = replace(plain, **MODEL, **FEATURES.get(name, {}))
            yield ", ".join(filter(None, [family, "model errors", name])), design


GRID = dict(_crossed())
HARD = {
    "500 sites of 50": Design(sites=500, rows=50, smooth="s(w, k=12)"),
    "noise along x, small sites": Design(sites=40, rows=60, noise="along x"),
    "noise by site": Design(sites=6, rows=300, noise="by site"),
    "a noisy level of 6 rows": Design(sites=40, rows=60, rare_rows=6, few="site"),
    "a noisy level of 15 rows": Design(sites=40, rows=60, rare_rows=15),
    "faint curve": Design(rows=200, curve=faint, smooth="s(w)"),
    "50 clusters across sites": Design(cluster_rows=40, spanning=True),
    "8 clusters across sites": Design(cluster_rows=250, spanning=True, few="all"),
    "w constant in 200 clusters": Design(cluster_rows=10, cluster_level_w=True, smooth="s(w)"),
    "person-time": Design("poisson", baseline=-1, person_time=True),
    "counts near 300": Design("poisson", baseline=5.5),
    "case-control weights": Design("binomial", rows=250, baseline=-4, weights="case-control"),
    "30 events in 10,000 rows": Design("poisson", 2, 5000, "equal", baseline=-6, few="all"),
    "4 events a site": Design("binomial", sites=100, rows=30, baseline=-2, few="site"),
    "4 events a site, model errors": Design(
        "binomial", sites=100, rows=30, baseline=-2, few="site", options={"vcov": "model"}
    ),
}
CELLS = GRID | HARD
