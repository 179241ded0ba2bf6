import os
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import commoncurve as cc
from commoncurve import cli
from commoncurve.report.sections.methods import methods
from commoncurve.report.view import View

ARMS = ["=a", "<b>b</b>", "c, d"]


@pytest.mark.parametrize("values", [{"w": np.linspace(2, 8, 9), "arm": ARMS}, {"arm": ARMS}])
def test_the_plot_draws_the_table_with_no_clash_of_text(rows, logistic, values):
    table = logistic.margins(rows, values, {"arm": "=a"}, scale="ratio")
    figure = Figure((6.4, 4), layout="constrained")
    ax = logistic.plot("margins", table=table, ax=figure.subplots())
    drawn = np.concatenate([line.get_xydata().ravel() for line in ax.lines])
    assert np.isin(table["estimate"], drawn).all()
    figure.draw_without_rendering()
    texts = [ax.xaxis.label, ax.yaxis.label, *ax.texts, *filter(None, [ax.get_legend()])]
    boxes = [box for text in texts if (box := text.get_window_extent()).width]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_the_plot_needs_rows(logistic):
    with pytest.raises(cc.CommonCurveError, match="needs data="):
        logistic.plot("margins")
    with pytest.raises(cc.CommonCurveError, match=r"as fit\.margins"):
        logistic.plot("margins", table=logistic.table())


def test_the_methods_name_only_what_shaped_the_intervals(rows, logistic):
    def paragraph(fit):
        return methods(View(fit))

    robust = ("HC2", "moderated", "chosen the smoothness", "effective number of rows", "Firth")
    assert all(phrase in paragraph(logistic) for phrase in robust)
    plain = paragraph(cc.fit("y ~ s(w, k=6)", rows, vcov="model"))
    assert not any(phrase in plain for phrase in robust) and "residual degrees" in plain
    survey = paragraph(cc.fit("y ~ s(w, k=6)", rows, cluster="day", weights="weight"))
    assert all(p in survey for p in ("CR2", "number of clusters", "sampling weights"))


def test_the_command_writes_every_table(rows, logistic, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows.to_csv("rows.csv", index=False)
    model = ["died ~ s(w, k=8) + x + arm", "rows.csv", "--site", "site", "--family", "binomial"]
    asked = ["--margins", "w=4,8", "--margins", "arm==a", "--margins", "arm=c, d"]
    asked += ["--margins-reference", "w=4", "--shared", "arm", "--out", "out"]
    cli.app(["fit", *model, *asked], standalone_mode=False)
    said, table = capsys.readouterr().out, pd.read_csv("out/margins.csv")
    assert "standardised risk of died = 1" in said
    assert table["measure"].tolist() == ["mean"] * 4 + ["difference"] * 4
    assert set(table["arm"]) == {"'=a", "c, d"}
    expected = logistic.margins(rows, {"w": [4, 8], "arm": ["=a", "c, d"]})
    np.testing.assert_allclose(table["upper"][:4], expected["upper"])
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    for title in (
        "Table for a paper",
        "Standardised estimates",
        "joint p",
        ">minimum<",
        "delta-method",
    ):
        assert title in page
    assert "<b>" not in page and "&lt;b&gt;" in page
    assert {"table.csv", "term_tests.csv", "extremes.csv"} < set(os.listdir("out"))
    assert "Standardised" not in logistic.summary()


def test_a_misspelt_margin_is_refused_before_the_data_are_read():
    with pytest.raises(cc.CommonCurveError, match="Did you mean 'age'"):
        cli.app(["fit", "y ~ s(age)", "absent.csv", "--margins", "agee=3"], standalone_mode=False)


def test_the_summary_and_the_files_give_the_test_of_non_linearity(tmp_path):
    rows = cc.simulate("boosting", n=300, sites=3).data
    rows.assign(y=rows["w"] + np.random.default_rng(0).normal(size=300)).to_csv(tmp_path / "a.csv")
    with pytest.raises(SystemExit, match="0"):
        cli.main(["fit", "y ~ s(w)", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out")])
    p = (fit := cc.load(tmp_path / "out" / "fit.json")).test_curve("linear").p_value
    assert pd.read_csv(tmp_path / "out" / "nonlinearity.csv")["p_value"].item() == pytest.approx(p)
    assert p > 0.1 and f"a straight line gives p = {p:.2f}" in " ".join(fit.summary().split())


def test_an_empty_table_says_why():
    rows = cc.simulate("boosting", n=300, sites=3).data
    for formula, why in (
        ("y ~ s(w) + x", "its own 'x'.*shared='\\*'"),
        ("y ~ s(w)", "no linear term"),
    ):
        with pytest.warns(cc.CommonCurveWarning, match=why):
            assert cc.fit(formula, rows, site="site").table().empty
