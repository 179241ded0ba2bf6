import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve import cli
from commoncurve.report import sections


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sections, "report", lambda *_: "page")
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"w": rng.uniform(size=400), "arm": rng.choice(["=a", "b/c"], 400)})
    table["t"], table["died"] = rng.exponential(np.exp(table["w"])), rng.binomial(1, 0.8, 400)
    table.to_csv("rows.csv", index=False)
    return table


def run(*arguments):
    cli.app(list(arguments), standalone_mode=False)


def test_a_cox_fit_by_group_writes_its_tables_and_a_line_removes_them(rows):
    margins = ["--margins", "w=0.2,0.8", "--margins-reference", "w=0.2", "--margins-risk"]
    model = ["Surv(t, died) ~ s(w, by=arm, k=5)", "rows.csv", "--reference", "0.5"]
    run("fit", *model, *margins, "--margins-times", "0.5,1", "--out", "out")
    fit, read = cc.load("out/fit.json"), lambda name: pd.read_csv(f"out/{name}.csv")
    curves = [fit.curve(reference=0.5, by=level) for level in ("=a", "b/c")]
    np.testing.assert_allclose(read("curve")["upper"], pd.concat(curves)["upper"])
    differences, expected = read("differences"), fit.curve(by="b/c", against="=a")
    np.testing.assert_allclose(differences["band_lower"], expected["band_lower"])
    assert set(differences["against"]) == {"'=a"} and differences["reference"].isna().all()
    whole = read("proportional_hazards")["p_value"].iloc[-1]
    assert whole == pytest.approx(fit.test_proportional().p_value)
    assert "s(w, by=arm)" in set(read("term_tests")["term"])
    risks = fit.margins(rows, {"w": [0.2, 0.8]}, times=[0.5, 1], risk=True)
    np.testing.assert_allclose(read("margins")["estimate"][:4], risks["estimate"])
    assert read("margins")["measure"].tolist() == ["risk"] * 4 + ["risk difference"] * 4

    run("fit", "t ~ w", "rows.csv", "--family", "quantile", "--quantile", "0.9", "--out", "out")
    left = {"coefficients.csv", "table.csv", "term_tests.csv", "fit.json", "report.html"}
    assert set(os.listdir("out")) == left
    assert cc.load("out/fit.json").estimate.model.options.quantile == 0.9


def test_restricted_means_are_written_beside_a_fit_that_has_no_times(rows):
    margins = ["--margins-times", "1", "--margins-rmst", "--no-baselines"]
    run("fit", "Surv(t, died) ~ w", "rows.csv", *margins, "--out", "out")
    expected = cc.fit("Surv(t, died) ~ w", rows).margins(rows, times=1, rmst=True)
    found = pd.read_csv("out/margins.csv").iloc[0]
    assert found["measure"] == "restricted mean"
    assert found["estimate"] == pytest.approx(expected["estimate"].item())
    assert cc.load("out/fit.json").estimate.extras.baselines is None


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(t, died) ~ s(w)", ["--margins", "w=1"], "need --margins-times"),
        ("Surv(t, died) ~ s(w)", ["--margins-times", "1,soon"], "not 'soon'"),
        ("t ~ s(w)", ["--margins-times", "1"], "for a Cox model"),
        ("t ~ s(w)", ["--quantile", "0.9"], "family='quantile'"),
        ("t ~ w", ["--reference", "1"], r"no s\(\) term"),
    ],
)
def test_options_that_do_not_suit_are_refused_before_reading(formula, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        run("fit", formula, "absent.csv", *options)


def test_a_study_takes_a_quantile(rows, capsys):
    Path("book.toml").write_text("t = {range = [0, 100]}\nw = {range = [0, 1]}")
    model = "t ~ s(w)", "--family", "quantile", "--quantile", ".9"
    run("study", "init", "s", *model, "--sites", "a", "--codebook", "book.toml", "--exact")
    assert "quantile=0.9" in capsys.readouterr().out


def test_each_file_of_estimates_names_the_event(rows):
    rows.assign(y=rows["died"].map({0: "on time", 1: "late"})).to_csv("trial.csv")
    model = "fit", "y ~ s(w) + arm", "trial.csv", "--family", "binomial", "--margins", "w=0.5"
    run(*model, "--out", "named")
    for name in "curve", "coefficients", "table", "extremes", "margins":
        assert set(pd.read_csv(f"named/{name}.csv")["event"]) == {"y = late"}
