"""Confounding by columns that are each too weak to choose."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import commoncurve as cc
from commoncurve.wide import fit as sparse_fit
from commoncurve.wide.notes import CORRECTED
from study.studies import gaps, run
from validation.genotypes import main
from wide.test_selection import exchange

AT = np.array([0.1, 0.25, 0.75, 0.9])
TRUTH = np.sin(2 * np.pi * AT)


def draw(seed=0, n=600, p=200, sites=3, by_site=False, term=False):
    """Every column has an equal small effect on w's normal score, or on t, and on y."""
    rng = np.random.default_rng(seed)
    x, site = rng.standard_normal((n, p)), np.arange(n) % sites
    effects = rng.choice([-1, 1], (sites if by_site else 1, p)) / np.sqrt(p)
    score = (x * effects[site % len(effects)]).sum(axis=1)
    mixed = (score + rng.standard_normal(n)) / np.sqrt(2)
    w, t = (rng.random(n), mixed) if term else (ndtr(mixed), np.zeros(n))
    y = np.sin(2 * np.pi * w) + 0.5 * t + score + rng.standard_normal(n)
    return pd.DataFrame(x).add_prefix("x").assign(w=w, t=t, y=y, site=site, score=score)


def fit(data, formula="y ~ s(w)", **options):
    return cc.fit(formula, data, **{"site": "site", "sparse": "x*", "threads": 1} | options)


def note(fitted):
    return " ".join(text for text in fitted.notes if text.startswith(CORRECTED))


def errors(fitted, truth=TRUTH):
    """The error of the curve's rise from w = 0.1 to 0.9, and its standard error."""
    found = fitted.curve(AT[-1], reference=AT[0], scale="link").iloc[0]
    return found["estimate"] - truth[-1] + truth[0], found["se"]


def uncorrected(monkeypatch):
    def nothing(plan, selection):
        return None
        yield

    monkeypatch.setattr(sparse_fit, "correct", nothing)


@pytest.mark.parametrize(("sites", "by_site"), [(1, False), (3, False), (2, True)])
def test_the_curve_is_unbiased_and_its_errors_are_the_right_size(sites, by_site, no_band):
    fits = [fit(draw(seed, sites=sites, by_site=by_site)) for seed in range(16)]
    error, se = np.array(list(map(errors, fits))).T
    assert abs(error.mean()) < 0.75 * se.mean()
    assert 0.65 < np.sqrt(np.mean((error / se) ** 2)) < 1.4
    assert np.mean(["its own rows" in note(fitted) for fitted in fits]) == pytest.approx(
        float(by_site), abs=0.2
    )


def test_the_note_says_how_far_the_curve_moved(monkeypatch):
    data = draw(n=1500, p=500)
    corrected = fit(data)
    uncorrected(monkeypatch)
    plain, at = fit(data), data["w"].quantile([1 / 12, 11 / 12])
    assert errors(plain)[0] > 4 * errors(plain)[1]
    moved = np.abs(corrected.curve(at)["estimate"] - plain.curve(at)["estimate"]).max()
    assert float(re.search(r"by up to ([\d.]+)", note(corrected))[1]) == pytest.approx(moved, 0.2)
    assert CORRECTED in " ".join(corrected.summary().split())


@pytest.mark.parametrize("shared", [None, "t"])
def test_a_term_is_corrected_too(shared):
    fitted = fit(draw(n=1500, p=500, term=True), "y ~ s(w) + t", shared=shared)
    slopes = fitted.coefficients().query("term == 't'")
    assert "for 't'" in note(fitted)
    assert (np.abs(slopes["estimate"] - 0.5) < 2.5 * slopes["se"]).all()
    assert (slopes["se"] < 0.13).all()
    if not shared:  # The error in the score is one for all sites, so their mean keeps all of it.
        common = fitted.estimate.sparse.common_error[1, 1]
        expected = np.sqrt((np.mean(slopes["se"] ** 2) - common) / 3 + common)
        assert fitted.test_heterogeneity().table["se"][0] == pytest.approx(expected, 0.03)
        assert common > 0


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_events_and_counts_are_corrected(family, monkeypatch):
    data, rng = draw(n=2400, p=800), np.random.default_rng(1)
    eta = (np.sin(2 * np.pi * data["w"]) + data["score"]) / 2
    data["y"] = eta > rng.logistic(size=2400) if family == "binomial" else rng.poisson(np.exp(eta))
    error, se = errors(fit(data, family=family), TRUTH / 2)
    assert abs(error) < 2.5 * se
    uncorrected(monkeypatch)
    error, se = errors(fit(data, family=family), TRUTH / 2)
    assert error > 2.5 * se


@pytest.mark.parametrize("by_site", [False, True])
def test_order_units_and_lost_caches_change_nothing(by_site, tmp_path):
    data = draw(sites=2, by_site=by_site)
    expected = fit(data)
    other = data.sample(frac=1, random_state=0).assign(x3=lambda t: 1e6 * t["x3"] + 5)
    for found in (fit(other, threads=2), exchange(data, fresh=True)[0]):
        assert note(found) == note(expected) != ""
        np.testing.assert_allclose(found.curve(AT), expected.curve(AT), atol=1e-6)
    expected.save(tmp_path / "fit.json")
    residuals = data["y"] - cc.load(tmp_path / "fit.json").predict(data)
    assert (residuals**2).sum() == pytest.approx(expected.statistics["deviance"])


def test_a_component_too_faint_for_any_site_is_found_across_them():
    rng, n = np.random.default_rng(0), 1500
    factor = rng.standard_normal(n)
    x = rng.standard_normal((n, 300)) + 0.14 * np.outer(factor, rng.choice([-1, 1], 300))
    w = ndtr((factor + rng.standard_normal(n)) / np.sqrt(2))
    data = pd.DataFrame(x).add_prefix("x").assign(w=w, site=np.arange(n) % 25)
    fitted = fit(data.assign(y=np.sin(2 * np.pi * w) + 0.3 * factor + rng.standard_normal(n)))
    assert "1 principal component(s) found across sites" in note(fitted)
    assert not any(text.startswith("Each site also") for text in fitted.notes)
    assert abs(errors(fitted)[0]) < 2.5 * errors(fitted)[1]


def test_visits_of_one_person_are_not_taken_for_an_effect_of_the_columns():
    rng, person = np.random.default_rng(0), np.arange(900) // 3
    data = pd.DataFrame(rng.standard_normal((300, 600))[person]).add_prefix("x")
    data = data.assign(w=rng.random(300)[person], y=rng.normal(size=900), person=person, site=0)
    assert not note(fit(data, cluster="person"))
    confounded = draw(n=500).iloc[np.arange(1500) // 3].reset_index(names="person")
    fitted = fit(confounded, cluster="person")
    assert note(fitted)
    assert abs(errors(fitted)[0]) < 2.5 * errors(fitted)[1] < 1.2


def test_the_study_of_real_genotypes_resumes(tmp_path, capsys):
    table, out = tmp_path / "markers.csv", tmp_path / "results.jsonl"
    pd.DataFrame(np.random.default_rng(0).binomial(2, 0.3, (200, 40))).to_csv(table, index=False)
    for runs in "12":
        main([str(table), "--out", str(out), "--runs", runs, "--cells", "2/20/own"])
    assert len(out.read_text().splitlines()) == 2
    assert "| 2/20/own | 2 |" in capsys.readouterr().out


def test_a_study_is_corrected_as_the_fit_to_all_rows_is(tmp_path):
    data = draw(n=400, p=150, sites=2).drop(columns=["t", "score"])
    rows = {f"h{j}": each.drop(columns="site") for j, each in data.groupby("site")}
    fitted = run(tmp_path, rows, "y ~ s(w, k=8)", sparse="x*")
    assert note(fitted) and max(gaps(fitted, cc.fit("y ~ s(w, k=8)", rows, sparse="x*"))) < 1e-4
