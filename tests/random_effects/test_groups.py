"""What a formula's random terms mean, and what a fit with groups can be asked."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.sparse import csr_array

import commoncurve as cc
from commoncurve.linalg.bordered import Bordered, Inverse, LevelRows
from run.support import write_files
from validation.levels import Levels, Trial, figures

FORMULA = "y ~ s(w) + x + (1 | b/a)"


@pytest.fixture(scope="module")
def rows():
    return Levels(sizes=(150, 10, 5)).draw(0)[0]


@pytest.fixture(scope="module")
def nested(rows):
    return cc.fit(FORMULA, rows)


def same(one, other, tolerance=1e-6):
    for ask in (cc.Fit.curve, cc.Fit.variance_components):
        found, expected = (ask(fit).select_dtypes("number") for fit in (one, other))
        pd.testing.assert_frame_equal(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("terms", "given", "short"),
    [
        ("(1 | a)", {}, {"intercept": "random", "shared": "*"}),
        ("(x | a)", {}, {"intercept": "random", "random": "x"}),
        ("(1 + s(w) | a)", {}, {"intercept": "random", "random": "s(w)", "shared": "*"}),
        ("(1 | a)", {"site": "a", "shared": "x"}, {"intercept": "random", "shared": "x"}),
    ],
)
def test_a_lone_factor_is_the_site(rows, terms, given, short):
    fit = cc.fit(f"y ~ s(w) + x + {terms}", rows, **given)
    same(fit, cc.fit("y ~ s(w) + x", rows, site="a", **short), 1e-12)
    assert set(fit.variance_components()["group"]) == {"a"}


@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma"])
def test_one_factor_has_the_same_fit_as_a_group_as_it_has_as_the_site(family):
    data = Levels(family, sizes=(300, 1, 3), sds=(1.0,)).draw(0)[0]
    formula, options = "y ~ s(w, k=6, penalty=0) + x", {"family": family, "vcov": "model"}
    fits = [cc.fit(f"{formula} + (1 | {g})", data, **options) for g in ("a", "a:site")]
    assert [fit.estimate.groups is None for fit in fits] == [True, False]
    one, other = (fit.coefficients().set_index("term").loc["x"] for fit in fits)
    assert abs(one.estimate - other.estimate) < 0.05 * one.se
    assert other.se == pytest.approx(one.se, rel=0.02)
    limits = [fit.variance_components()[["sd", "lower", "upper"]] for fit in fits]
    np.testing.assert_allclose(*limits, rtol=0.01)


def test_a_cox_model_takes_random_intercepts_as_a_frailty():
    data = Levels("cox", sizes=(20, 1, 25), sds=(0.5,)).draw(0)[0]
    short = cc.fit("Surv(time, y) ~ s(w) + x", data, site="a", intercept="random", shared="*")
    same(short, cc.fit("Surv(time, y) ~ s(w) + x + (1 | a)", data), 1e-12)
    table = short.predict(data.iloc[[0, 0]].assign(a=[0, 99]), True, times=data["time"].median())
    widths = np.diff(np.log(-np.log(table[["upper", "lower"]])))
    assert widths[1] > 1.5 * widths[0] and "median hazard ratio" in short.summary()


def test_files_processes_and_the_order_of_rows_and_terms_change_nothing(rows, nested, tmp_path):
    write_files(rows.sample(frac=1, random_state=0), tmp_path)
    with ProcessPoolExecutor(1) as pool:
        found = cc.fit("y ~ (1 | b) + s(w) + (1 | b:a) + x", tmp_path, executor=pool)
    same(found, nested)


def test_a_saved_fit_gives_the_same_answers(rows, nested, tmp_path):
    nested.save(tmp_path / "fit.json")
    again = cc.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(again.predict(rows, True), nested.predict(rows, True))
    pd.testing.assert_frame_equal(again.group_effects(), nested.group_effects())
    again.report(tmp_path / "report.html")
    assert "150 levels of b:a" in (tmp_path / "report.html").read_text("utf-8")


def test_a_new_level_gets_the_mean_and_its_variance(rows, nested):
    new = rows.iloc[[0, 0, 0]].assign(a=[0, 999, 999], b=[0, 0, 999])
    table, effects = nested.predict(new, True), nested.group_effects().groupby("group").first()
    np.testing.assert_allclose(-np.diff(table["estimate"]), effects["estimate"][::-1])
    outer, inner = nested.variance_components()["sd"]
    assert (
        table["se"].iloc[0]
        < inner
        < table["se"].iloc[1]
        < np.hypot(outer, inner)
        < table["se"].iloc[2]
    )
    with pytest.raises(cc.CommonCurveError, match="fit's own groups"):
        nested.margins(new)


def test_a_known_level_in_another_case_is_no_new_one(rows):
    named = rows.assign(b="h" + rows["b"].astype(str))
    with pytest.raises(cc.CommonCurveError, match="Did you mean 'h0'"):
        cc.fit(FORMULA, named).predict(named.head(1).assign(b="H0"))


def test_a_variance_of_zero_beside_a_huge_one_has_a_finite_interval(rows):
    rng = np.random.default_rng(3)
    people = rng.normal(0, 1e3, 150)
    people -= pd.Series(people).groupby(rows.groupby("a")["b"].first()).transform("mean")
    data = rows.assign(y=people.values[rows["a"]] + rng.normal(size=len(rows)))
    outer, inner = cc.fit("y ~ x + (1 | b/a)", data).variance_components().itertuples()
    assert outer.sd < 1 and outer.lower == 0 and 100 < outer.upper < inner.lower


def test_levels_with_no_events_stay_in_and_have_no_coefficient(monkeypatch):
    monkeypatch.setattr("commoncurve.engine.fitting.grouped.terms.WIDE_LEVELS", 2)
    data = Levels("poisson", "wide", (60, 1, 8), (0.5,), -1.5).draw(1)[0]
    fit = cc.fit("y ~ x + C(a)", data, family="poisson")
    table, events = fit.coefficients().iloc[2:], data.groupby("a")["y"].sum()[1:]
    assert (events == 0).any() and table["estimate"].isna().tolist() == (events == 0).tolist()
    assert fit.predict(data).sum() == pytest.approx(data["y"].sum(), rel=0.01)


@pytest.mark.parametrize(
    ("terms", "options", "words"),
    [
        ("(1 | a) + (x | a)", {}, "effect in common"),
        ("(1 | log(a))", {}, "After a bar"),
        ("( | a)", {}, "needs terms and a column"),
        ("(0 | a)", {}, "needs an intercept"),
        ("(s(x) | a)", {}, "where the formula has one"),
        ("(1 | treated) + (1 | a)", {}, "at least 3 groups"),
        ("(1 | a:w) + (1 | b)", {}, "a level for each row"),
        ("(1 | a) + (1 | a:b)", {}, "the same groups"),
        ("(1 | b/a)", {"weights": "w"}, "weights= works with"),
        ("(1 | b/a)", {"cluster": "b"}, "leave out cluster="),
        ("(1 | b/a)", {"family": "quantile"}, "median regression model works with"),
        ("(1 | a)", {"intercept": "random"}, "give site="),
        ("(1 | a)", {"site": "a", "intercept": "random"}, "which is the site"),
        ("(1 | a)", {"family": "quantile", "quantile": 0.9}, "as cluster="),
        ("site_mean(x)", {"site": "a"}, "leaves nothing to its mean"),
        ("(site_mean(x) | a)", {}, "fixed term"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(rows, terms, options, words):
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.fit(f"y ~ x + {terms}", rows, **options)


def test_a_study_refuses_groups(tmp_path):
    book = {name: {"range": [0, 9]} for name in "yxg"}
    with pytest.raises(cc.CommonCurveError, match=r"no terms such as \(1 \| g\)"):
        cc.study.init(tmp_path / "study", "y ~ x + (1 | g)", sites="a", codebook=book)


def test_site_means_part_the_effects_within_and_between(rows):
    means = rows.groupby("a")["x"].transform("mean")
    data = rows.assign(m=means, y=rows["y"] + 2 * means)
    fit, by_hand = (cc.fit(f"y ~ x + {m} + (1 | a)", data) for m in ("site_mean(x)", "m"))
    found, expected = (f.table()[["estimate", "se"]] for f in (fit, by_hand))
    np.testing.assert_allclose(found, expected, 1e-6)
    np.testing.assert_allclose(fit.predict(data.head(2)), by_hand.predict(data.head(2)), 1e-6)
    within = cc.fit("y ~ x", data, site="a", shared="x", vcov="model").table().iloc[0]
    test = cc.fit("y ~ x + (1 | a)", data, vcov="model").test_within()
    assert test.p_value < 1e-6 and found["estimate"][0] == pytest.approx(within.estimate)
    np.testing.assert_allclose(
        test.table[["within", "se"]].iloc[0], [within.estimate, within.se], 0.03
    )
    with pytest.raises(cc.CommonCurveError, match="has not seen the site"):
        fit.predict(data.head(1).assign(a=999))


@pytest.mark.parametrize(
    "design", [Levels("binomial", sizes=(200, 20, 4), sds=(1.5, 0.5)), Trial("1 + t")], ids=repr
)
def test_intervals_are_calibrated(no_band, design):
    found = figures([design.run(seed) for seed in range(40)])
    assert [name for name, figure in found.items() if not figure.calibrated] == []


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 3)), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_the_inverse_is_the_dense_one(shapes, seed):
    rng, starts = np.random.default_rng(seed), np.cumsum([0, *(m * q for m, q in shapes)])
    blocks = [
        s + q * rng.integers(0, m, (12, 1)) + np.arange(q)
        for s, (m, q) in zip(starts, shapes, strict=False)
    ]
    index = np.hstack(blocks).astype(np.int32)
    rows = LevelRows(index, rng.normal(size=index.shape), int(starts[-1]))
    roots, design = [rng.normal(size=(m, q, q)) for m, q in shapes], rows.matrix.toarray()
    found = Inverse(Bordered(csr_array(gram := design.T @ design), *shapes[0]), roots)
    root = block_diag(*(each for block in roots for each in block))
    inner = root.T @ gram @ root + np.eye(len(root))
    inverse = root @ np.linalg.solve(inner, root.T)
    np.testing.assert_allclose(found.solve(np.eye(len(root))), inverse, atol=1e-9)
    np.testing.assert_allclose(found.forms(rows), np.vecdot(design @ inverse, design), atol=1e-9)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(inner)[1])
    assert found.degrees == pytest.approx(np.vdot(inverse, gram))
