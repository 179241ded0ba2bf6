"""Private studies are calibrated, nearly as precise as `cc.fit`, or refused by name."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from study import studies as s
from validation import network, private


@pytest.mark.parametrize(
    "cell", ["measure, 6 × 500", "events, 6 × 1,000", "counts, 6 × 500", "survival, 6 × 1,000"]
)
def test_intervals_cover_and_are_not_much_wider(cell, no_band):
    runs = [private.CELLS[cell].run(seed) for seed in range(16)]
    found = private.figures(runs)
    assert found["curve se"].calibrated and found["curve covers"].calibrated
    covered = np.mean([run[term][-1] for run in runs for term in private.EFFECTS])
    assert (
        covered > 0.85
        and (private.widths(runs) > 0.85).all()
        and (private.widths(runs) < 1.2).all()
    )


@pytest.mark.parametrize("outcome", ["events", "survival"])
def test_with_little_noise_fits_and_risks_are_those_of_the_pooled_rows(outcome):
    design = private.Design(outcome, 3, 3000, terms="s(age, k=6)", margins=True)
    data = {str(site): rows for site, rows in design.draw(0)[0].groupby("site")}
    with network.seeded_noise(0):
        found = network.run(design.plan, data, epsilon=100)
    expected = cc.fit(data=data, **design.model)
    ours, theirs = found["main"].table(), expected.table()
    assert (abs(np.log(ours.estimate / theirs.estimate)) < 0.3 * theirs.se).all()
    for name, asked in design.plan["margins"].items():
        theirs = expected.margins(
            data, **{k: v for k, v in asked.items() if k not in ("model", "share")}
        )
        assert (abs(found[name].estimate - theirs.estimate) <= 0.4 * theirs.se).all()
        np.testing.assert_allclose(found[name].se, theirs.se, rtol=0.15)


@pytest.mark.parametrize(
    ("file", "site", "formula", "options"),
    [
        ("nhanes", "cycle", "sbp ~ s(age) + s(hba1c) + sex + race + bp_meds", {}),
        ("ist", "country", "dead14 ~ s(sbp) + age + I(age^2) + conscious", {"family": "binomial"}),
        ("ist", "country", "Surv(days, died) ~ s(sbp) + age + conscious + aspirin", {}),
    ],
)
def test_real_data_give_nearly_the_pooled_coefficients(shared, file, site, formula, options):
    rows = pd.read_csv(shared / f"{file}.csv.gz")
    data = {name: each for name, each in rows.groupby(site) if len(each) > 600}
    with network.seeded_noise(0):
        fit = network.run(formula, data, cc.study.draft_codebook(rows), shared="*", **options)[
            "model"
        ]
    pooled = cc.fit(formula, data, shared="*", **options)
    ours, theirs = (each.coefficients().query("site.isna()") for each in (fit, pooled))
    # The trial's few unconscious patients died early. Their hazard is far from proportional, and
    # they are the rows that a Cox study weights down most.
    heavy = ours.term.str.contains("unconscious") & ("Surv" in formula)
    assert (abs(ours.estimate - theirs.estimate) < 2 * ours.se).all()
    assert (ours.se / theirs.se).between(0.85, np.where(heavy, 2.5, 1.25)).all()


def test_its_fit_answers_what_a_fit_is_asked(tmp_path):
    data = s.hospitals(1200)
    data["tiny"] = s.hospital(9, 3)
    s.start(tmp_path / "study", data, exact=False, shared="sex")
    fit = s.finish(tmp_path / "study", data)
    assert fit.test_curve().p_value < 1e-6 and fit.test_terms()["p_value"].max() < 1e-3
    assert abs(fit.test_heterogeneity("x").table["estimate"][0] - 0.5) < 0.15
    assert "left out: 'tiny'" in " ".join(fit.notes)
    rows = {"north": data["north"]}
    assert abs(fit.predict(rows) - cc.fit(s.FORMULA, data).predict(rows)).mean() < 0.25
    fit.report(tmp_path / "report.html")
    assert "differentially private (epsilon = 8" in (tmp_path / "report.html").read_text("utf-8")


def test_a_table_lies_within_its_stated_noise():
    data, table = s.hospitals(2000), {"columns": ["w", "x", "sex"], "by": "x > 1"}
    expected, errors = cc.describe(data, **table), []
    for seed in range(20):
        with network.seeded_noise(seed):
            found = network.run({"tables": {"one": table}}, data, s.CODEBOOK)["one"]
        missed = (found["mean"] - expected["mean"]).fillna(found["percent"] - expected["percent"])
        errors.append(missed / found["noise"])
        assert (
            abs(found["median"] - expected["median"]).max() < 2.5
            and not found["missing"].sum() > 50
        )
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.2


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (s.FORMULA, {"family": "quantile"}, "family='quantile'"),
        (s.FORMULA, {"family": "negative_binomial"}, "family='negative_binomial'"),
        (s.FORMULA, {"weights": "w"}, "weights="),
        (s.FORMULA, {"sparse": "snp*"}, "sparse="),
        (s.FORMULA, {"vcov": "model"}, "vcov='model'"),
        (s.FORMULA, {"random": "s(w)"}, "a random curve"),
        ("y ~ s(w, basis='gaussian')", {}, "basis="),
        ("Surv(w, y > 1, competing=y < 0) ~ x", {}, "competing="),
    ],
)
def test_what_is_not_calibrated_is_pointed_to_exact_totals(tmp_path, formula, options, words):
    with pytest.raises(cc.CommonCurveError, match=f"cannot have {words}.*exact=True"):
        s.start(tmp_path, s.hospitals(), formula, exact=False, **options)


def test_a_study_that_is_too_small_ends_after_its_survey(tmp_path):
    s.reach(tmp_path, data := s.hospitals(40), 2, exact=False)
    s.answer(tmp_path, data)
    with pytest.raises(cc.CommonCurveError, match="exact totals"):
        cc.study.advance(tmp_path)
    status = cc.study.status(tmp_path)
    assert status.done and status.fit is None and "has no result" in str(status)


def test_a_rare_level_is_left_out_and_a_repeated_term_is_refused():
    data, book = (
        s.hospitals(1500),
        s.CODEBOOK | {"sex": {"levels": ["F", "X", "M"]}, "z": s.CODEBOOK["x"]},
    )
    data["north"].loc[:2, "sex"] = "X"
    with network.seeded_noise(0):
        fit = network.run(s.FORMULA, data, book, shared="*")["model"]
        assert "sex = 'X' were left out" in " ".join(fit.notes) and len(fit.table()) == 2
        twice = {site: rows.assign(z=rows.x) for site, rows in data.items()}
        with pytest.raises(cc.CommonCurveError, match="do not determine 'x', 'z'"):
            network.run("y ~ s(w) + x + z", twice, book, shared="*")
