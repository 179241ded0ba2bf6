"""Where the rows are too few to rule out confounding, the intervals allow for it."""

import numpy as np
import pandas as pd
import pytest

from commoncurve.wide.bias import mean_square_bias
from commoncurve.wide.notes import WIDENED
from validation import few_rows
from wide.test_correction import AT, draw, errors, fit, note, uncorrected


def widened(fitted):
    return " ".join(text for text in fitted.notes if text.startswith(WIDENED))


@pytest.mark.parametrize(
    ("cell", "narrowest", "widest"), [("nci60/1/20", 1.5, 2.4), ("tissues/3/200", 1.1, 1.7)]
)
def test_intervals_cover_on_real_expression_and_are_not_too_wide(cell, narrowest, widest, no_band):
    runs = pd.DataFrame([few_rows.run(cell, seed) for seed in range(1000, 1020)])
    assert runs["coverage"].mean() > 0.91
    assert narrowest < runs["se"].median() / runs["best_se"].median() < widest


@pytest.mark.parametrize("sites", [1, 3])
def test_independent_columns_widen_the_interval_and_leave_the_estimate(sites, no_band, monkeypatch):
    data = [draw(seed, n=90, p=1500, sites=sites) for seed in range(12)]
    fits = list(map(fit, data))
    error, se = np.array(list(map(errors, fits))).T
    assert 0.5 < np.sqrt(np.mean((error / se) ** 2)) < 1.3
    assert sum("'w'" in widened(each) for each in fits) >= 11
    uncorrected(monkeypatch)
    plain = fit(data[0])
    np.testing.assert_allclose(plain.curve(AT)["estimate"], fits[0].curve(AT)["estimate"])
    assert errors(plain)[1] < se[0] / 2


@pytest.mark.parametrize("shared", [None, "t"])
def test_a_term_and_its_mean_over_sites_are_widened(shared):
    fitted = fit(draw(n=150, p=3000, term=True), "y ~ s(w) + t", shared=shared)
    slopes = fitted.coefficients().query("term == 't'")
    assert "'t'" in widened(fitted)
    assert ((slopes["estimate"] - 0.5).abs() < 2 * slopes["se"]).all()
    assert slopes["se"].between(0.35, 1.2).all()
    if not shared:
        assert fitted.test_heterogeneity().table["se"][0] > 0.35


def test_many_rows_rule_out_a_bias_and_change_nothing(monkeypatch):
    data = draw(n=2000, p=300, term=True).assign(y=lambda t: t["y"] - t["score"] - t["t"] / 2)
    found = fit(data)
    assert not note(found) and not widened(found)
    uncorrected(monkeypatch)
    pd.testing.assert_frame_equal(found.curve(AT), fit(data).curve(AT))


@pytest.mark.parametrize(
    ("shares", "error"), [((0, 0, 0), 0.1), ((0.5, 0.2, 0.3), 0.08), ((0.1, -0.3, 0.9), 0.3)]
)
def test_the_mean_square_bias_is_that_of_rejection_sampling(shares, error):
    scales = error * np.sqrt([2, 1, 2])
    a, c, d = np.random.default_rng(0).normal(shares, scales, (2_000_000, 3)).T
    possible = (np.minimum(a * d, (1 - a) * (1 - d)) > c**2) & (a > 0) & (a < 1)
    found = mean_square_bias(np.array([shares[:2], shares[1:]]), error)
    assert found == pytest.approx(np.mean((c / (1 - a))[possible] ** 2), rel=0.1)


@pytest.mark.parametrize("shares", [(-3, 2, -3), (4, -5, 0.5), (0, 0, 0)])
@pytest.mark.parametrize("error", [1e-6, 1e9])
def test_impossible_estimates_give_a_finite_bias(shares, error):
    assert 0 < mean_square_bias(np.array([shares[:2], shares[1:]]), error) < np.inf


def test_the_simulation_resumes(tmp_path, capsys):
    for runs in "12":
        few_rows.main(["tissues/1/5", "--out", str(tmp_path / "runs.jsonl"), "--runs", runs])
    assert "| tissues/1/5 | 2 |" in capsys.readouterr().out
