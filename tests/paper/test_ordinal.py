"""Ordered outcomes, against R's ordinal package and against a likelihood differentiated by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import commoncurve as cc
from fixtures.paper import answers, stacked

FORMULA = "grade ~ x + z + g"
UNITS = {"strata": "stratum", "cluster": "psu", "weights": "w"}
pytestmark = pytest.mark.filterwarnings("ignore::commoncurve.CommonCurveWarning")


def rows():
    found = stacked().query("`.imp` == 1").drop(columns=".imp").reset_index(drop=True)
    return found.assign(unit=10 * found.stratum + found.psu)


def fit(formula=FORMULA, data=None, **options):
    return cc.fit(formula, rows() if data is None else data, family="ordinal", **options)


def as_clm(found):
    """The estimates and errors of the thresholds and then the terms, as R has them."""
    table, count = found.coefficients().set_index("term"), 4
    maps = pd.DataFrame(0.0, range(2 * count), table.index)
    maps.loc[: count - 1, "(Intercept)"] = -1.0
    for place, name in enumerate(
        [n for n in table.index if "threshold" in n] + ["x", "z", "g[T.b]", "g[T.c]"], 1
    ):
        maps.loc[place, name] = 1.0
    return maps @ table["estimate"], np.diag(maps @ found.vcov() @ maps.T) ** 0.5


def test_the_fit_and_its_probabilities_are_those_of_clm():
    found, theirs = fit(vcov="model"), answers()["ordinal"]
    assert_allclose(as_clm(found), [theirs["estimate"], theirs["se"]], rtol=1e-5)
    assert found.statistics["aic"] == pytest.approx(theirs["aic"], rel=1e-8)
    assert_allclose(found.predict(rows()[:5]), theirs["probabilities"], rtol=1e-5)
    table = found.predict(rows()[:5], interval=True)
    assert_allclose(table["se"], np.ravel(theirs["errors"]), rtol=1e-5)
    assert table["level"].tolist() == list("01234") * 5
    assert found.table()["term"].tolist() == ["x", "z", "g[T.b]", "g[T.c]"]


def test_a_survey_is_that_of_svyolr():
    """R's own optimiser stops at about four digits."""
    theirs, order = answers()["ordinal"]["survey"], [4, 5, 6, 7, 0, 1, 2, 3]
    ours = np.array(as_clm(fit(vcov="hc0", **UNITS)))[:, order]
    assert_allclose(ours, [theirs["estimate"], theirs["se"]], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("more", ["", " + (1 | site)"])
def test_random_intercepts_are_those_of_clmm(more):
    """REML's SD is larger than that of maximum likelihood."""
    data = rows().assign(site=np.arange(900) % 7)
    found, theirs = (
        fit(f"{FORMULA} + (1 | unit){more}", data, vcov="model"),
        answers()["ordinal"]["mixed"][bool(more)],
    )
    assert (
        np.abs((np.log(found.table()["estimate"]) - theirs["estimate"]) / theirs["se"]).max() < 0.1
    )
    assert_allclose(found.table()["se"], theirs["se"], rtol=0.03)
    sds = found.variance_components().set_index("group")["sd"]
    assert 1 < sds["unit"] / theirs["sd"] < 1.15


def losses(parameters, x, y):
    """Each row's, for thresholds, slopes and then each slope's change at the later thresholds."""
    cuts, slopes, changes = np.split(parameters, [4, 4 + x.shape[1]])
    eta = x @ (slopes[:, None] + np.pad(changes.reshape(-1, 3), ((0, 0), (1, 0)))) - cuts
    above = np.pad(expit(eta), ((0, 0), (1, 1)), constant_values=(1, 0))
    return -np.log(-np.diff(above)[np.arange(len(y)), y])


def test_the_score_test_and_the_sandwich_are_those_of_the_likelihood():
    """The test's variance is a sandwich, so it is near the classical statistic and not equal."""
    data, found = rows(), fit(vcov="model")
    x = np.column_stack([data.x, data.z, data.g == "b", data.g == "c"])
    point, y = np.append(as_clm(found)[0], np.zeros(12)), data.grade.to_numpy()
    scores = approx_fprime(point, losses, args=(x, y), centered=True)
    inverse = np.linalg.inv(hessian := approx_hess(point, lambda p: losses(p, x, y).sum()))
    test = found.test_proportional()
    assert test.statistic == pytest.approx(scores.sum(0) @ inverse @ scores.sum(0), rel=0.15)
    assert test.table["df"].tolist() == [3, 3, 6]
    influence = scores[:, :8] @ np.linalg.inv(hessian[:8, :8])
    assert_allclose(as_clm(fit(vcov="hc0"))[1], np.linalg.norm(influence, axis=0), rtol=1e-4)


def test_odds_that_are_not_proportional_are_found():
    data = rows()
    data["grade"] = np.where(
        (data.g == "c") & (data.grade == 3) & (data.age % 4 > 0), 4, data.grade
    )
    table = fit("grade ~ s(x) + g", data, site="site").test_proportional().table.set_index("term")
    assert table["p_value"]["g"] < 1e-4 < 0.01 < table["p_value"]["x"]


def test_a_level_too_rare_to_test_leaves_the_numbers_tested():
    data = rows().assign(g=lambda r: r.g.where((r.g != "c") | (r.grade == 2), "a"))
    table = fit(data=data).test_proportional().table.set_index("term")
    assert table["p_value"].isna().tolist() == [False, False, True]


def test_margins_are_mean_predictions_and_a_surveys_shares():
    data, found = rows(), fit("grade ~ s(x) + z", site="site")
    table = found.margins(data, {"z": [1, 3]})
    expected = [found.predict(data.assign(z=z)).mean(axis=0) for z in (1, 3)]
    assert_allclose(table["estimate"], np.ravel(expected))
    one = found.margins(data[:1]), found.predict(data[:1], interval=True)
    assert_allclose(*(each[["estimate", "se"]] for each in one), rtol=1e-6)
    ours = fit("grade ~ z", vcov="hc0", **UNITS).margins(data)
    theirs = cc.describe(data, "C(grade)", **UNITS)
    assert_allclose(100 * ours[["estimate", "se"]], theirs[["percent", "se"]], rtol=0.03)


def test_words_need_an_order_and_reversing_it_turns_the_signs(tmp_path):
    words = ["none", "mild", "fair", "bad", "dead"]
    data, expected = rows().assign(grade=lambda r: np.array(words)[r.grade]), fit().table()
    with pytest.raises(cc.CommonCurveError, match=r"C\(grade, levels=\[\.\.\.\]\)"):
        fit(data=data)
    declared = data.assign(grade=pd.Categorical(data.grade, words, ordered=True))
    pd.testing.assert_frame_equal(fit(data=declared).table(), expected)
    turned = fit(f"C(grade, levels={words[::-1]}) ~ x + z + g", data)
    assert_allclose(1 / turned.table()["estimate"], expected["estimate"], rtol=1e-6)
    turned.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(data)[:, ::-1], fit().predict(rows()), rtol=1e-5)
    loaded.report(tmp_path / "report.html", margins=loaded.margins(data, {"g": ["a", "b"]}))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "dead &lt; bad &lt; fair" in page
    assert "Proportional odds" in page


def test_a_site_or_a_level_at_one_end_has_no_finite_effect():
    data = rows().assign(grade=lambda r: r.grade.where(r.stratum != 3, 4))
    found = fit("grade ~ x", data, site="stratum", shared="*")
    assert found.rows["only the highest level at site"].sum() == (data.stratum == 3).sum()
    assert_allclose(
        found.margins(data)["estimate"], data.grade.value_counts(True).sort_index(), 0.03
    )
    table = fit("grade ~ x + I(stratum == 3)", data).table()
    assert "separated" in table["note"][1]
    assert np.isfinite(table["se"][0])


def test_imputations_are_pooled():
    whole = fit(data=stacked(), imputation=".imp")
    each = [fit(data=stacked(), subset=f"`.imp` == {m}") for m in range(1, 6)]
    assert_allclose(
        whole.coefficients()["estimate"],
        np.mean([e.coefficients()["estimate"] for e in each], 0),
        1e-5,
    )
    assert_allclose(
        whole.margins(stacked())["estimate"], each[0].margins(stacked())["estimate"], 0.01
    )
    assert whole.test_proportional().table["p_value"].between(0, 1).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("event ~ x", {}, "For two, use family='binomial'"),
        ("y ~ x", {}, "may have 200"),
        ("I(grade + 1) ~ x", {}, "is one column"),
        ("grade ~ x", {"sparse": "z"}, "does not go with sparse="),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit(formula, **options)


def test_the_regressor_gives_probabilities_and_scores_them():
    rows = cc.simulate("boosting", n=300, sites=1).data
    grade = np.digitize(rows["y"], [0, 2])
    model = cc.CommonCurveRegressor("s(w)", family="ordinal").fit(rows[["w"]], grade)
    assert_allclose(model.predict(rows[["w"]]).mean(axis=0), np.bincount(grade) / 300, atol=0.02)
    explained = model.result_.statistics["deviance_explained"]
    assert model.score(rows[["w"]], grade) == pytest.approx(explained, abs=1e-3)
