"""Absolute risks: their gradients, their thinning, and the rows that they must not be given for."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import commoncurve as cc
from commoncurve.families.cox import baselines
from commoncurve.families.cox.incidence import Incidence, Steps
from fixtures.risks import rows
from validation import risks
from validation.levels import figures

CAUSES = "Surv(time, cause == 1, competing=cause == 2) ~ x + z"
SITES = {"site": "site", "shared": "*"}
ARMS, TIMES = {"z": [0, 1]}, [0.2, 1.0]


@pytest.fixture(scope="module")
def fit():
    return cc.fit(CAUSES, rows(), **SITES)


def many(count, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.lognormal(0, 0.7, count), rng.integers(0, 2, count)
    times = rng.exponential(np.exp([0.5 * x, -0.5 * x, 0.5 - z]))
    return pd.DataFrame({"time": times.min(axis=0), "cause": times.argmin(axis=0), "x": x, "z": z})


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 2), st.sampled_from([None, 0.0]))
def test_gradients_are_those_of_the_values(seed, causes, origin):
    rng, times, at = np.random.default_rng(seed), np.array([2.5, 0.5, 4.0]), np.arange(1.0, 5.0)
    hazard, eta = rng.exponential(0.3, (causes, 4)), rng.normal(size=(causes, 3))

    def found(hazard=hazard, eta=eta):
        upto = np.searchsorted(at, times, "right")
        return Incidence(Steps(times, upto, origin, at, np.zeros(causes), hazard, hazard, []), eta)

    here, step = found(), 1e-6
    for c, k in np.ndindex(hazard.shape):
        moved = found(hazard + step * (np.arange(hazard.size) == 4 * c + k).reshape(-1, 4))
        direct = here.lines[c, :, :, k].T @ here.steps.basis - here.values
        expected = here.relative[c, :, None] * direct * (at[k] <= times)
        assert_allclose((moved.values - here.values) / step, expected, atol=1e-3)
        moved = found(eta=eta + step * (np.arange(causes) == c)[:, None])
        assert_allclose((moved.values - here.values) / step, here.slopes[c], atol=1e-4)


def test_the_causes_and_neither_add_up_to_one(fit):
    either = cc.fit("Surv(time, cause > 0) ~ 1", rows()).margins(rows(), times=TIMES, risk=True)
    null = cc.fit(CAUSES.replace("x + z", "1"), rows())
    each = [f.margins(rows(), times=TIMES, risk=True)["estimate"] for f in (null, null.competing)]
    assert_allclose(sum(each), either["estimate"])
    other = cc.fit("Surv(time, cause == 2) ~ x + z", rows(), **SITES)
    assert_allclose(fit.competing.table()["estimate"], other.table()["estimate"])


def test_the_competing_fit_takes_an_event_in_words():
    data = rows().assign(word=np.where(rows()["cause"] == 1, "relapse", "censored"))
    found = cc.fit("Surv(time, word, competing=cause == 2) ~ x", data).competing
    expected = cc.fit("Surv(time, cause == 2) ~ x", data)
    assert_allclose(found.concordance(data), expected.concordance(data))


def test_one_rows_margin_is_its_prediction():
    fit, row = cc.fit(CAUSES, rows()), rows().head(1)
    found, expected = fit.margins(row, times=TIMES), fit.predict(row, True, times=TIMES)
    assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-9)


@pytest.mark.parametrize("risk", [False, True])
def test_the_restricted_mean_is_the_area_under_the_margins(fit, risk):
    edges = np.unique([0.0, *rows()["time"][rows()["time"] < 1], 1.0])
    curve = fit.margins(rows(), times=edges[:-1], risk=risk)["estimate"]
    area = fit.margins(rows(), times=1, risk=risk, rmst=True).iloc[0]
    assert area["estimate"] == pytest.approx(curve @ np.diff(edges))
    assert 0 < area["lower"] < area["estimate"] < area["upper"] < 1


def test_thinning_moves_no_risk_by_a_thousandth(monkeypatch):
    data, new = many(30_000), pd.DataFrame({"x": np.linspace(0, 8, 9), "z": 1})
    times = np.quantile(data["time"], np.linspace(0, 0.999, 3000))
    thin = cc.fit(CAUSES, data)
    monkeypatch.setattr(baselines, "THINNING", 1e-12)
    whole = cc.fit(CAUSES, data)
    counts = [len(each.estimate.extras.baselines.times[0]) for each in (thin, whole)]
    assert counts[0] < counts[1] / 2 and counts[1] == (data["cause"] == 1).sum()
    assert np.abs(thin.predict(new, times=times) - whole.predict(new, times=times)).max() < 1e-3


@pytest.mark.parametrize("rmst", [False, True])
def test_a_lattice_of_predictors_moves_no_margin(rmst, monkeypatch):
    fit = cc.fit(CAUSES, data := many(2000))
    monkeypatch.setattr("commoncurve.linalg.arrow.BATCH_NUMBERS", 10**9)
    exact = fit.margins(data, ARMS, times=TIMES, rmst=rmst)
    monkeypatch.setattr("commoncurve.linalg.arrow.BATCH_NUMBERS", 50_000)
    found = fit.margins(data, ARMS, times=TIMES, rmst=rmst)
    assert (found - exact).abs().max().max() > 1e-10
    assert_allclose(found, exact, atol=2e-5)


@pytest.mark.parametrize("family", ["cox", "fine_gray"])
def test_files_dask_and_a_saved_fit_give_the_same_risks(family, tmp_path):
    data, options = rows(), SITES | {"family": family}
    expected = cc.fit(CAUSES, data, **options).margins(data, ARMS, times=TIMES, rmst=True)
    for k in range(3):
        data[k::3].to_csv(tmp_path / f"{k}.csv", index=False)
    for source in (str(tmp_path / "*.csv"), dd.from_pandas(data, 4)):
        cc.fit(CAUSES, source, **options).save(tmp_path / "fit.json")
        found = cc.load(tmp_path / "fit.json").margins(source, ARMS, times=TIMES, rmst=True)
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("event", "refused"),
    [
        ("cause == 1", True),
        ("word == 'relapse'", True),
        ("cause == 1 & time < 1.5", True),
        ("cause > 0", False),
        ("word != 'alive' & time < 1.5", False),
        ("cause == 1, competing=False", False),
        ("word == 'relapse', competing=word == 'dead'", False),
    ],
)
def test_risks_need_to_know_what_the_other_values_are(event, refused):
    data = rows().assign(word=np.array(["alive", "relapse", "dead"])[rows()["cause"]])
    fit = cc.fit(f"Surv(time, {event}) ~ x", dd.from_pandas(data, 3))
    assert ("cause-specific" in fit.summary()) == (refused or "dead" in event)
    if not refused:
        assert 0 < fit.margins(data, times=1)["estimate"].item() < 1
        return
    for ask in (fit.predict, fit.margins):
        with pytest.raises(cc.CommonCurveError, match="competing="):
            ask(data, times=1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, cause > 0, competing=cause == 2) ~ x", {}, "both the event"),
        ("Surv(time, z, competing=cause) ~ x", {}, "must be 0 or 1"),
        ("Surv(time, cause == 1) ~ x", {"family": "fine_gray"}, "needs the competing event"),
        (CAUSES.replace("time", "entry, day"), {"family": "fine_gray"}, "no start time"),
        (CAUSES, {"sparse": ["weight", "day"]}, "does not go with sparse="),
        ("z ~ x", {"family": "conditional_logistic"}, "sets as site="),
        ("z ~ x", {"family": "conditional_logistic", "site": "z"}, "No matched set has both"),
        ("z ~ x", {"family": "conditional_logistic", "weights": "weight"}, "no 'weights='"),
        ("z ~ x", {"id": "pair"}, "use cluster="),
    ],
)
def test_what_cannot_be_fitted_is_named(formula, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(formula, rows(), **options)


def test_a_competing_event_that_nobody_has_changes_nothing():
    data = rows().query("cause < 2")
    fits = (cc.fit(CAUSES.replace("cause == 2", other), data) for other in ("cause == 2", "False"))
    pd.testing.assert_frame_equal(*(each.margins(data, times=TIMES) for each in fits))


def split(data, cuts, origin):
    """Each row's follow-up in periods, on a scale of time on which it begins at `origin`."""
    data = data.assign(person=np.arange(len(data)), a=origin, b=origin + data["time"])
    pieces = (
        data.assign(
            a=data["a"].clip(low),
            b=data["b"].clip(upper=high),
            cause=data["cause"] * (data["b"] <= high),
        )
        for low, high in zip([0, *cuts], [*cuts, np.inf], strict=True)
    )
    return data, pd.concat(pieces).query("a < b")


@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("order", ["person", "shuffled"])
def test_split_follow_up_gives_the_margins_of_people(late, order):
    data = many(400)
    whole, pieces = split(
        data, np.arange(0.15, 4, 0.15), late * (data["x"] % 0.3) * (data.index % 2)
    )
    pieces = pieces.sample(frac=1, random_state=0)
    pieces = pieces.sort_values(["person", "a"]) if order == "person" else pieces
    formula = CAUSES.replace("time", "a, b")
    expected = cc.fit(formula, whole, cluster="person").margins(whole, ARMS, times=1)
    with pytest.raises(cc.CommonCurveError, match="id="):
        cc.fit(formula, pieces).margins(pieces, times=1)
    found = cc.fit(formula, pieces, id="person").margins(pieces, ARMS, times=1)
    assert found.attrs["rows"] == len(whole) and "first row" in found.attrs["notes"][0]
    assert_allclose(found["estimate"], expected["estimate"], rtol=1e-6)
    assert_allclose(found["se"], expected["se"], rtol=0.02)


@pytest.mark.parametrize("digits", [0, 1, 2, 6])
def test_rounded_ages_at_entry_do_not_look_like_split_rows(digits):
    data = many(3000).eval("a = 40 + 30 * (x * 1000 % 1)").eval("b = a + 1 + 20 * time")
    data = data.round({"a": digits, "b": digits})
    assert len(cc.fit("Surv(a, b, cause > 0) ~ z", data).margins(data, times=60)) == 1


@pytest.fixture(scope="module")
def gapped():
    """Nobody at the second site is at risk before 1."""
    data = many(2000).assign(site=lambda d: d.index % 2).eval("a = 1.0 * site")
    return data.eval("b = a + time"), "Surv(a, b, cause > 0) ~ z"


def test_a_time_with_nobody_at_risk_gives_no_number(gapped):
    data, formula = gapped
    fit = cc.fit(formula, data, **SITES)
    with pytest.warns(cc.CommonCurveWarning) as said:
        found = fit.predict(data.head(2), times=[0, 0.5, 1.2])
    assert np.isnan(found).tolist() == [[False] * 3, [False, True, False]]
    assert "nobody there was at risk" in str(said[0].message) and "leave out" in str(
        said[1].message
    )
    for time, message in ((0.5, "nobody was at risk at 0.5"), (1.2, "too low")):
        with pytest.raises(cc.CommonCurveError, match=message):
            fit.margins(data, times=time)


def test_events_at_time_zero_count():
    data = rows().eval("day = day - 1")
    found = cc.fit("Surv(day, cause > 0) ~ 1", data).margins(data, times=0, risk=True)
    assert found["estimate"].item() == pytest.approx(data.eval("day == 0 and cause > 0").mean())


def test_survival_is_known_once_nobody_is_left():
    data = pd.DataFrame({"t": [1, 2, 3, 4], "e": [1, 0, 1, 1]})
    table = cc.fit("Surv(t, e) ~ 1", data).predict(data.head(1), True, times=[0.5, 1, 3, 4, 9])
    assert_allclose(table["estimate"], [1, 3 / 4, 3 / 8, 0, 0], atol=1e-15)
    assert table["lower"].isna().tolist() == [False] * 3 + [True] * 2


def test_the_table_of_curves_counts_those_at_risk(fit):
    table = fit.survival(rows(), ARMS, TIMES, risk=True)
    expected = [((rows()["z"] == z) & (rows()["time"] >= t)).sum() for z in (0, 1) for t in TIMES]
    assert table["at_risk"].tolist() == expected
    assert_allclose(
        table["estimate"], fit.margins(rows(), ARMS, times=TIMES, risk=True)["estimate"]
    )
    everyone = fit.survival(rows(), {"x": [-1, 1]}, TIMES)["at_risk"]
    assert everyone.tolist() == [(rows()["time"] >= t).sum() for t in TIMES] * 2


def test_the_plots_show_the_numbers_at_risk_and_the_residuals(fit):
    by_arm = cc.fit("Surv(time, cause > 0) ~ 1", rows(), site="z")
    for ax in (
        fit.plot("survival", data=rows(), values=ARMS),
        by_arm.plot("survival", data=rows()),
    ):
        shown = {text.get_text() for text in ax.texts}
        assert {"Number at risk", *map(str, rows()["z"].value_counts())} <= shown
    assert "cumulative incidence" in fit.plot("survival", data=rows()).get_ylabel()
    points = fit.plot("schoenfeld", data=rows(), term="x").lines[0].get_ydata()
    assert len(points) == (rows()["cause"] == 1).sum()
    assert np.mean(points) == pytest.approx(fit.coefficients()["estimate"][0], abs=1e-6)
    with pytest.raises(cc.CommonCurveError, match="needs term=, one of 'x', 'z'"):
        fit.plot("schoenfeld", data=rows())


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (CAUSES, SITES, "Aalen and Johansen"),
        (CAUSES, SITES | {"family": "fine_gray"}, "subdistribution hazard ratio"),
        ("Surv(time, cause == 1, competing=cause == 2) ~ 1", {"site": "site"}, "Kaplan and Meier"),
    ],
)
def test_the_report_names_the_model_and_the_measure(formula, options, words, tmp_path):
    fit = cc.fit(formula, rows(), **options)
    tables = [fit.margins(rows(), times=TIMES, **{name: True}) for name in ("risk", "rmst")]
    fit.report(tmp_path / "report.html", margins=tables)
    text = " ".join((tmp_path / "report.html").read_text().split())
    assert words in text and "cumulative incidence of" in text and "restricted mean time" in text


@pytest.mark.filterwarnings("ignore:No rows were used")
@pytest.mark.parametrize("term", ["sure", "C(sure)"])
def test_a_term_that_only_cases_have_more_of_has_no_finite_odds_ratio(term):
    """It is also in whole sets, whose controls say nothing against it."""
    data = rows().assign(sure=lambda d: 1 * ((d["z"] * (d["pair"] < 30) > 0) | (d["pair"] > 100)))
    fit = cc.fit(f"z ~ x + {term}", data, site="pair", family="conditional_logistic")
    assert fit.coefficients()["estimate"].isna().tolist() == [False, True]
    assert "conditional logistic" in fit.summary() and "Cox" not in fit.summary()


@pytest.mark.usefixtures("no_band")
@pytest.mark.parametrize("family", ["cox", "fine_gray"])
def test_risks_and_restricted_means_are_calibrated_at_small_sites(family):
    runs = [risks.Risks(15, 50, family=family).run(seed) for seed in range(40)]
    found = figures(runs, ("risk", "rmst", "risk difference", "rmst difference", "treated"))
    assert [name for name, figure in found.items() if not figure.calibrated] == []
