import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp
from statsmodels.duration.survfunc import SurvfuncRight

import commoncurve as cc
from validation.outcomes import FAMILIES

pytestmark = pytest.mark.usefixtures("no_band")
DESIGN = replace(FAMILIES["cox"], sites=4, rows=150)
TERMS = "s(w, k=8) + x + treated"
TIMES = np.array([0.2, 1.0])


@pytest.fixture(scope="module")
def rows():
    return DESIGN.draw(0)


def fit_cox(data, response="Surv(time, y)", **options):
    return cc.fit(f"{response} ~ {TERMS}", data, **{"site": "site", "shared": "treated"} | options)


@pytest.fixture(scope="module")
def fit(rows):
    return fit_cox(rows)


def assert_same(one, other, tolerance=1e-7):
    for table in (lambda f: f.curve(), lambda f: f.coefficients()):
        found, expected = (table(each)[["estimate", "se"]] for each in (one, other))
        assert_allclose(found, expected, atol=tolerance)
    assert one.test_proportional().p_value == pytest.approx(other.test_proportional().p_value)


def test_the_unit_of_time_and_the_order_of_rows_change_nothing(rows, fit):
    other = fit_cox(rows.assign(time=rows["time"] * 365.25).sample(frac=1, random_state=0))
    assert_same(fit, other)
    expected = fit.predict(rows[:9], True, times=TIMES).drop(columns="time")
    found = other.predict(rows[:9], True, times=TIMES * 365.25).drop(columns="time")
    assert_allclose(found, expected, atol=1e-7)


def test_cutting_follow_up_into_rows_changes_no_estimate(rows, fit):
    cut = rows["time"] / 3
    parts = [rows.assign(entry=0.0, time=cut, y=0.0), rows.assign(entry=cut)]
    other = fit_cox(pd.concat(parts), "Surv(entry, time, y)", vcov="model")
    expected = fit_cox(rows, vcov="model")
    for name in ("estimate", "se"):
        assert_allclose(other.coefficients()[name], expected.coefficients()[name], atol=1e-6)
    assert other.statistics["person_time"] == pytest.approx(rows["time"].sum())


def test_files_dask_and_processes_give_the_same_fit(rows, fit, tmp_path):
    shuffled = rows.sample(frac=1, random_state=1)
    for part in range(3):
        shuffled[part::3].to_parquet(tmp_path / f"{part}.parquet")
    assert_same(fit, fit_cox(dd.from_pandas(shuffled, npartitions=3)))
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        assert_same(fit, fit_cox(tmp_path, executor=pool))


@pytest.mark.parametrize(
    "values",
    [(1, 2), (False, True), ("living", "deceased"), ("no event", "event"), ("F", "T")],
)
def test_every_coding_of_the_event_gives_the_same_fit(rows, fit, values):
    assert_same(fit, fit_cox(rows.assign(y=np.where(rows["y"] > 0, values[1], values[0]))))


@pytest.mark.parametrize(
    ("change", "response", "options", "message"),
    [
        ({"y": lambda d: d["y"].map({0: "lost", 1: "alive"})}, "time, y", {}, "what the event"),
        ({"censored": lambda d: d["y"] < 1}, "time, censored", {}, "what the event"),
        ({"y": lambda d: d["y"] * (1 + d["treated"])}, "time, y", {}, "one cause among"),
        ({"y": lambda d: np.resize(["Died", "Died.", "Alive"], len(d))}, "time, y", {}, "alike"),
        (
            {"y": lambda d: np.resize(["Died", "died", "Alive"], len(d))},
            "time, y == 'Died'",
            {},
            "'died', which looks like",
        ),
        ({}, "y, time", {}, "time comes first"),
        ({"y": 0}, "time, y", {}, "no events"),
        ({"time": lambda d: d["time"] - 1}, "time, y", {}, "cannot come before 0"),
        ({}, "entry, time, y", {}, "before its start"),
        ({}, "time, y", {"intercept": "random"}, "baseline"),
        ({}, "time, y", {"family": "gamma"}, "needs family='cox'"),
    ],
)
def test_a_doubtful_model_is_refused(rows, change, response, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit_cox(rows.assign(**change), f"Surv({response})", **options)


def test_labels_that_look_alike_stay_apart_if_both_are_named(rows, fit):
    coded = rows.assign(y=np.where(rows["y"] > 0, "Aa", "aa"))
    assert_same(fit, fit_cox(coded, "Surv(time, y == 'Aa' & y != 'aa')"))


def test_a_site_with_no_events_stays_in_and_informs_nothing(rows):
    quiet = rows.assign(y=rows["y"] * (rows["site"] > 0))
    formula = "Surv(time, y) ~ s(w, basis='polynomial', degree=2, penalty=0) + x"
    whole, rest = (cc.fit(formula, d, site="site") for d in (quiet, quiet[quiet["site"] > 0]))
    assert whole.n_used == len(rows)
    assert "no events" in whole.coefficients()["note"][0]
    assert_allclose(whole.coefficients()["estimate"][1:], rest.coefficients()["estimate"], 1e-3)
    found = cc.fit(formula, quiet, site="site", shared="x").predict(quiet[:1], True, times=1.0)
    assert found["estimate"].item() == 1 and 0.8 < found["lower"].item() < 0.999


def test_a_sites_own_slope_is_firths():
    """The deaths come in the order of x, so the likelihood itself has no maximum."""
    x = np.linspace(1, -1, 6)

    def penalised(slope):
        risks = [np.exp(slope * x[i:] - logsumexp(slope * x[i:])) for i in range(6)]
        information = sum(p @ x[i:] ** 2 - (p @ x[i:]) ** 2 for i, p in enumerate(risks))
        return -sum(np.log(p[0]) for p in risks) - np.log(information) / 2

    fit = cc.fit("Surv(t, y) ~ x", pd.DataFrame({"t": range(6), "y": 1, "x": x, "s": 1}), site="s")
    table = fit.coefficients()
    assert abs(table["estimate"][0] - minimize_scalar(penalised).x) < 0.2 * table["se"][0]


def test_with_no_effects_survival_is_kaplan_and_meiers():
    rng = np.random.default_rng(0)
    time, end = np.ceil(rng.weibull(2, 4000) * 4), rng.integers(2, 9, 4000)
    data = pd.DataFrame({"t": np.minimum(time, end), "y": time <= end, "x": rng.normal(size=4000)})
    expected = SurvfuncRight(data["t"], data["y"])
    table = cc.fit("Surv(t, y) ~ x", data).margins(data, times=expected.surv_times)
    assert_allclose(table["estimate"], expected.surv_prob, atol=0.3 * expected.surv_prob_se.max())
    assert_allclose(table["se"], expected.surv_prob_se, rtol=0.15)


@pytest.mark.parametrize(("site", "tolerance"), [(None, 1e-10), ("site", 0.003)])
def test_margins_of_survival_are_the_mean_of_the_predictions(rows, site, tolerance):
    """Over several sites, the mean leaves out the bias of exp(-H)."""
    fit = fit_cox(rows, site=site)
    table = fit.margins(rows, {"treated": [0, 1]}, times=TIMES)
    means = [fit.predict(rows.assign(treated=arm), times=TIMES).mean(axis=0) for arm in (0, 1)]
    assert_allclose(table["estimate"], np.ravel(means), atol=tolerance)
    risks = fit.margins(rows, {"treated": 1}, {"treated": 0}, times=TIMES, risk=True)
    assert_allclose(risks["estimate"], means[0] - means[1], atol=tolerance)
    with pytest.raises(cc.CommonCurveError, match="need times="):
        fit.margins(rows)


def test_nothing_is_predicted_past_the_end_of_follow_up(rows, fit):
    with pytest.warns(cc.CommonCurveWarning, match="nobody there was at risk"):
        found = fit.predict(rows[:3], times=[1.0, 50.0])
    assert np.isfinite(found[:, 0]).all() and np.isnan(found[:, 1]).all()


def test_a_saved_fit_predicts_alike_or_holds_nobodys_time(rows, fit, tmp_path):
    def holds_a_time():
        numbers = []
        json.loads(path.read_text(), parse_float=lambda x: numbers.append(float(x)))
        return np.isin(rows["time"].round(11), np.round(numbers, 11)).any()

    fit.save(path := tmp_path / "fit.json")
    assert_allclose(cc.load(path).predict(rows, times=TIMES), fit.predict(rows, times=TIMES))
    assert holds_a_time()
    fit.save(path, baselines=False)
    assert not holds_a_time()
    pd.testing.assert_frame_equal(cc.load(path).table(), fit.table())
    with pytest.raises(cc.CommonCurveError, match="saved without its baselines"):
        cc.load(path).predict(rows, times=TIMES)


@pytest.mark.parametrize("options", [{}, {"cluster": "cluster"}, {"weights": "weight"}])
def test_an_effect_that_reverses_with_time_is_found(options):
    data = replace(DESIGN, rows=500, reversing=True).draw(0)
    result = fit_cox(data, **options).test_proportional()
    p_values = result.table.set_index("term")["p_value"]
    assert p_values["treated"] < 1e-4 and result.p_value < 1e-3 and p_values["x"] > 0.01


@pytest.mark.parametrize("term", ["early", "C(early)", "late", "C(late)", "time"])
def test_a_term_that_orders_the_events_has_no_finite_coefficient(rows, term):
    ranks = rows["time"].where(rows["y"] > 0).groupby(rows["site"]).rank(ascending=True)
    first = rows["time"].where(ranks == 3).groupby(rows["site"]).transform("max")
    last = rows["time"].groupby(rows["site"]).rank(ascending=False)
    data = rows.assign(early=1 * (rows["time"] <= first), late=1 * (last <= 20), end=rows["time"])
    formula = f"Surv(end, y) ~ x + {term}"
    if term == "time":  # It orders every event, so that nothing else has an estimate either.
        with pytest.raises(cc.CommonCurveError, match="separate"):
            cc.fit(formula, data, site="site", shared="*")
        return
    table = cc.fit(formula, data, site="site", shared="*").coefficients()
    assert table["estimate"].isna().tolist() == [False, True]
    assert "separated" in table["note"][1]


def test_a_level_in_which_everyone_has_an_event_is_finite(rows):
    data = rows.assign(g=(rows["y"] > 0) & (rows.index % 10 == 0))
    table = cc.fit("Surv(time, y) ~ x + C(g)", data, site="site", shared="*").coefficients()
    assert table["estimate"].notna().all()
