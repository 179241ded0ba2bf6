"""A seeded slice of `python -m validation`, judged by the same limits on both sides."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from validation import bases, calibration, groups, outcomes, papers, power, shapes, surfaces
from validation.calibration import Figure
from validation.grid import CELLS

SLICE = [
    "gaussian, weights, clusters",
    "binomial, small sites",
    "poisson, weights",
    "person-time",
]
RUNS = 40


@pytest.mark.parametrize("name", SLICE)
def test_intervals_are_calibrated_and_p_values_are_uniform(name):
    runs = [calibration.run(CELLS[name], seed) for seed in range(RUNS)]
    found = calibration.figures(CELLS[name], runs)
    assert {key: figure.value for key, figure in found.items() if not figure.calibrated} == {}
    # So few runs cannot tell 5% from none, but they can tell a mean p-value of a half from 0.7.
    for test in set(calibration.TESTS) - {"proportional"}:
        mean = np.mean([run[f"p {test}"] for run in runs])
        assert 0.35 < mean < 0.7, test


@pytest.mark.parametrize("name", ["cox, 100 of 40", "quantile 0.9, 100 of 40"])
def test_times_and_quantiles_are_calibrated_at_small_sites(name):
    design = replace(outcomes.CELLS[name], sites=40)
    found = calibration.figures(design, [calibration.run(design, seed) for seed in range(RUNS)])
    assert {key: figure.value for key, figure in found.items() if not figure.calibrated} == {}


@pytest.mark.parametrize("name", ["groups, 9 to 1", "survival, 5 of 400"])
def test_differences_and_survival_are_calibrated(name):
    found = groups.figures([groups.CELLS[name].run(seed) for seed in range(RUNS)])
    assert {key: figure.value for key, figure in found.items() if not figure.calibrated} == {}


@pytest.mark.usefixtures("no_band")
@pytest.mark.parametrize(
    "design",
    ["measurements, root, skew", "events, jump or log, heap", "measurements, U in log, gap"],
)
def test_curves_of_real_columns_are_calibrated(design):
    name, cell = next(pair for pair in shapes.cells().items() if pair[0].startswith(design))
    found = shapes.figures(name, [cell.run(seed) for seed in range(RUNS)])
    assert {key: figure.value for key, figure in found.items() if not figure.calibrated} == {}


@pytest.mark.parametrize("name", ["survey, binomial", "imputed, 5 times", "ordinal, 300 rows"])
def test_surveys_imputations_and_ordered_outcomes_are_calibrated(name):
    runs = [papers.CELLS[name].run(seed) for seed in range(RUNS)]
    found = papers.figures(runs)
    assert {key: figure.value for key, figure in found.items() if not figure.calibrated} == {}
    assert 0.35 < np.mean([run["p curve"] for run in runs]) < 0.7


def test_a_surface_and_its_test_are_calibrated():
    cell = surfaces.CELLS["surface, gaussian, additive"]
    runs = [cell.run(seed) for seed in range(RUNS)]
    found = surfaces.figures(cell, runs)
    assert {key: figure.value for key, figure in found.items() if not figure.calibrated} == {}
    assert 0.35 < np.mean([run["p"] for run in runs]) < 0.7


@pytest.mark.parametrize(
    ("figure", "calibrated"),
    [
        (Figure("rejects", 0.05, 0.0, 250), True),
        (Figure("rejects", 0.0, 0.0, 250), False),
        (Figure("rejects", 0.0, 0.0, 250, few=True), True),
        (Figure("rejects", 0.12, 0.0, 250, few=True), False),
        (Figure("rejects", np.nan, 0.0, 250), False),
        (Figure("se/SD", 1.3, 0.04, 250), False),
        (Figure("se/SD", 0.8, 0.04, 250, few=True), False),
    ],
)
def test_a_figure_can_fail_on_either_side(figure, calibrated):
    assert figure.calibrated == calibrated


@pytest.mark.parametrize(
    "design",
    [
        "noise triples along w",
        "long tail in w",
        "bumps, N = 1,024",
        "bumps, N = 1,024, average of 7",
        "bumps, N = 1,024, gaussian",
    ],
)
def test_intervals_and_bands_cover_along_the_curve(design):
    found = pd.DataFrame([bases.run(design, seed) for seed in range(30)])
    low, high = found.mean() - 2 * found.sem(), found.mean() + 2 * found.sem()
    assert high["Intervals"] >= 0.93
    assert low["Intervals"] <= 0.99
    assert high["Band"] >= 0.92


def test_one_slope_five_errors_off_is_found():
    assert pd.DataFrame(map(power.one_slope, range(40))).mean().min() >= 0.75


def test_boosted_intervals_are_about_as_short_as_with_the_curve_known():
    found = pd.DataFrame(map(power.boosting, range(20))).mean()
    assert found["boosted width"] == pytest.approx(1, abs=0.05)
    assert found["unboosted width"] > 1.3
    assert 0.93 <= found["boosted coverage"] <= 0.97
    assert 0.93 <= found["unboosted coverage"] <= 0.98
