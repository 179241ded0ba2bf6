"""Subgroups, named references, the range of plots, and fits side by side."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import commoncurve as cc
from commoncurve import cli
from fixtures.paper import answers, rows, stacked

UNITS = {"strata": "stratum", "cluster": "psu", "weights": "w"}
DATA = rows().dropna()
pytestmark = pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")


def axes():
    return Figure().subplots()


def test_a_subgroups_margin_is_that_of_its_rows():
    fit = cc.fit("event ~ s(x) + z + cut(age, [40])", DATA, family="binomial", site="site")
    for by, groups in {
        "g": DATA.g,
        "z > 1": DATA.z > 1,
        "site": DATA.site,
        "cut(age, [40])": DATA.age > 40,
    }.items():
        each = [fit.margins(some, {"x": [0, 1]}, {"x": 0}) for _, some in DATA.groupby(groups)]
        table = fit.margins(DATA, {"x": [0, 1]}, {"x": 0}, by=by)
        assert_allclose(table.iloc[:, 1:], pd.concat(each), atol=1e-12)
        assert "no term lets the effect change" in table.attrs["notes"][0]


def test_the_p_for_interaction_is_the_f_test_of_least_squares():
    fit = cc.fit("y ~ x * g + z", DATA, vcov="model")
    table = fit.margins(DATA, {"x": 1}, {"x": 0}, by="g")
    theirs = smf.ols("y ~ x * g + z", DATA).fit().f_test("x:g[T.b] = 0, x:g[T.c] = 0")
    assert_allclose(table["interaction_p_value"], theirs.pvalue, rtol=2e-3)
    ax = fit.plot("margins", data=DATA, values={"x": [0, 1]}, reference={"x": 0}, by="g", ax=axes())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a, 1", "b, 1", "c, 1"]
    assert ax.child_axes[0].get_yticklabels()[0].get_text() == f"{theirs.pvalue:.2g}"


def test_a_cox_models_subgroups_share_one_baseline():
    fit = cc.fit("Surv(time, died) ~ x * g", DATA)
    table = fit.margins(DATA, {"x": 1}, {"x": 0}, times=[10, 30], by="g")
    alone = fit.margins(DATA[DATA.g == "c"], {"x": 1}, {"x": 0}, times=[10, 30])
    assert_allclose(table[["estimate", "se"]][-2:], alone[["estimate", "se"]])
    assert table["interaction_p_value"].between(0.01, 1).all()


@pytest.mark.parametrize(("by", "message"), [("x", "also be in by="), ("z", "over 30 subgroups")])
def test_subgroups_that_are_refused(by, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit("y ~ x", DATA).margins(DATA, {"x": 1}, by=by)


def test_a_named_reference_is_its_value():
    fit = cc.fit("u ~ s(x)", DATA.assign(u=DATA.y + DATA.x**2))
    for name, value in {"median": DATA.x.median(), "minimum": fit.minimum()["estimate"][0]}.items():
        table = fit.curve(reference=name)
        assert table.attrs["reference"] == pytest.approx(value)
        pd.testing.assert_frame_equal(table, fit.curve(reference=table.attrs["reference"]))
        assert f"against x = {value:.4g}"[:16] in fit.summary(reference=name)
    with pytest.raises(cc.CommonCurveError, match="'median' or 'minimum'"):
        fit.curve(reference="mean")


def test_a_plot_leaves_out_the_sparse_tails():
    fit = cc.fit("y ~ s(z)", DATA)
    for span, shares in {"central": [0.01, 0.99], "all": [0, 1]}.items():
        drawn = fit.plot(span=span, ax=axes()).lines[0].get_xdata()
        assert_allclose([drawn.min(), drawn.max()], DATA.z.quantile(shares))


def test_fits_are_ranked_by_aic_and_their_curves_overlaid():
    fits = {"crude": cc.fit("y ~ s(x)", DATA), "full": cc.fit("y ~ s(x) + z + g", DATA)}
    found = cc.compare(fits | {"line": cc.fit("y ~ x + z + g", DATA)})
    assert found.statistics["aic"][2] == pytest.approx(smf.ols("y ~ x + z + g", DATA).fit().aic + 2)
    assert found.statistics["delta_aic"].min() == 0 < found.statistics["delta_aic"][0]
    assert found.table()["model"].tolist() == ["full"] * 3 + ["line"] * 4
    ax = found.plot(reference="median", ax=axes())
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["crude", "full"]
    assert "g[T.b]" in repr(found)


def test_a_surveys_aic_is_that_of_lumley_and_scott():
    models = {"x": "event ~ x", "all": "event ~ x + z + g"}
    fits = {k: cc.fit(f, DATA, family="binomial", vcov="hc0", **UNITS) for k, f in models.items()}
    assert_allclose(cc.compare(fits).statistics["aic"], answers()["aic"], rtol=1e-6)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: cc.fit("y ~ z + x", rows()), r"different rows \(900 and"),
        (lambda: cc.fit("y ~ z", rows().assign(y=lambda r: r.y.mask(r.index == 0, 9))), "rows"),
        (lambda: cc.fit("exp(y) ~ z", rows()), "outcomes differ"),
        (lambda: cc.fit("y ~ z", rows(), weights="w"), "weights"),
    ],
)
def test_fits_of_other_rows_are_not_ranked(other, message):
    fits = {"one": cc.fit("y ~ z", rows()), "other": other()}
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.compare(fits)
    assert "aic" not in cc.compare(fits, rank=False).statistics


def test_the_commands_give_a_paper(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stacked().to_csv("rows.csv", index=False)
    design = [
        "rows.csv",
        "--strata",
        "stratum",
        "--cluster",
        "psu",
        "--weights",
        "w",
        "--imputation",
        ".imp",
    ]
    more = (
        "--reference median --margins z=1,3 --margins-reference z=1 --margins-by g --contrast x=1:0"
    )
    for command in (
        ["describe", *design, "--columns", "x,g", "--out", "first.csv"],
        [
            "fit",
            "grade ~ s(x) + z * g",
            *design,
            "--family",
            "ordinal",
            *more.split(),
            "--out",
            "a",
        ],
        ["fit", "grade ~ cut(x, 4)", *design, "--family", "ordinal", "--out", "b"],
        ["compare", "a", "b/fit.json", "--plot", "curves.svg"],
    ):
        cli.app(command, standalone_mode=False)
    printed, fit = capsys.readouterr().out, cc.load("a/fit.json")
    for words in (
        "p for interaction",
        "p for trend",
        "delta_aic",
        "odds ratio for x = 1, against x = 0",
    ):
        assert words in printed
    expected = fit.margins(stacked(), {"z": [1, 3]}, {"z": 1}, by="g")
    written = pd.read_csv("a/margins.csv").iloc[-len(expected) :]
    assert_allclose(*(table[["estimate", "interaction_p_value"]] for table in (written, expected)))
    assert_allclose(pd.read_csv("a/contrast.csv")["se"], fit.contrast({"x": 1}, {"x": 0})["se"])
    assert pd.read_csv("first.csv")["se"][0] == pytest.approx(answers()["imputed"]["mean"]["se"])
    assert {"proportional_odds.csv", "nonlinearity.csv"} <= {p.name for p in Path("a").iterdir()}
    assert "Rubin" in Path("a/report.html").read_text("utf-8")
    assert Path("curves.svg").stat().st_size


PIECES = [
    "cut(",
    "scale(",
    "s(",
    "C(",
    "x",
    "g",
    "z",
    ",",
    "4",
    "[0, 1]",
    "['a']",
    "right=",
    "False",
]
PIECES += ["knots=", "levels=", "by=", ")", ")", "*", "+", ":", "-1", "1e999", "(1 | ", "log("]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=9))
def test_any_formula_is_fitted_or_refused(pieces):
    text = "".join(pieces)
    try:
        fit = cc.fit(f"y ~ {text}" + ")" * (text.count("(") - text.count(")")), DATA[:120])
    except cc.CommonCurveError as error:
        assert str(error)
    else:
        assert np.isfinite(fit.predict(DATA[:120])).all()
