"""Distributed lags and `ns()`, against dense fits whose columns are built here."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import commoncurve as cc
from commoncurve import cli
from study import studies
from validation import network
from validation.lags import Cell, figures, read_temperatures

FORMULA = "y ~ s(w, lag=5) + ns(day, df=8)"
OPTIONS = {"site": "city", "time": "date", "family": "poisson"}
CODEBOOK = {
    "date": {"range": [date(2001, 1, 1), "2002-02-04"]},
    "day": {"range": [0, 399]},
    "w": {"range": [-10, 30]},
    "y": {"range": [0, 1000]},
}


def days(count=400):
    rng = np.random.default_rng(0)
    day, city = np.tile(np.arange(count), 3), np.repeat(list("abc"), count)
    w = 10 + 5 * np.sin(day / 58) + rng.normal(0, 3, len(day))
    rate = 4 + 0.002 * (w - 12) ** 2 + 0.01 * np.roll(w, 2) + 0.1 * np.cos(day / 58)
    dates = pd.Timestamp("2001-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame(
        {"city": city, "day": day, "date": dates, "w": w, "y": rng.poisson(np.exp(rate))}
    )


@cache
def fitted():
    return cc.fit(FORMULA, days(), **OPTIONS)


def natural(knots):
    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")


def dense(fit, rows, w, lag, lag_knots, df):
    """The fit's three bases, from their knots alone, and a function for f(value, lag)."""
    first, second = (term.spline for term in fit.estimate.model.terms[:2])
    curve = BSpline(first.from_unit(first.knots), np.eye(first.size), 3)
    spread = natural(second.from_unit(second.breaks))
    along = natural(np.log1p(lag_knots))(np.log1p(np.arange(lag + 1)))[:, 1:]
    along -= along.mean(axis=0)

    def columns(values, at):
        both = spread(values)[:, 1:, None] * along[at]
        return np.hstack([curve(values)[:, 1:] / (lag + 1), both.reshape(len(values), -1)])

    earlier = [rows.groupby("city")[w].shift(at) for at in range(lag + 1)]
    used = rows[whole := earlier[-1].notna()]
    common = sum(columns(values[whole].to_numpy(), at) for at, values in enumerate(earlier))
    season = natural(np.quantile(used.day, np.linspace(0, 1, df + 1)))(used.day)
    return used, common, season, columns


def poisson(y, design):
    beta = np.linalg.lstsq(design.T @ design, design.T @ np.log(y))[0]
    for _ in range(6):
        information = (design.T * (mean := np.exp(design @ beta))) @ design
        beta += np.linalg.solve(information, design.T @ (y - mean))
    return beta


@pytest.mark.parametrize("cities, gap", [(["London"], 1e-6), (["London", "Wales", "East"], 1e-4)])
def test_england_matches_a_dense_poisson_regression(shared, cities, gap):
    """With sites, the bias of their own coefficients is reduced, which moves the curve a little."""
    rows = pd.read_csv(shared / "england.csv.gz").rename(columns={"region": "city"})
    rows = rows[rows.city.isin(cities)]
    formula = "deaths ~ s(temp, lag=21, k=6, lag_k=4, penalty=0) + ns(day, df=140) + weekday"
    fit = cc.fit(formula, rows, **OPTIONS | {"site": "city" if cities[1:] else None})
    used, common, season, columns = dense(fit, rows, "temp", 21, [0, 2, 7, 21], 140)
    own = np.hstack([season, pd.get_dummies(used.weekday, drop_first=True)])
    design = np.hstack([common, *(own * (used.city == c).values[:, None] for c in {*used.city})])
    theta = poisson(used.deaths.to_numpy(), design)[: common.shape[1]]
    at = np.array([0.0, 10, 22])
    each = np.array([(columns(at, k) - columns(np.array([17.0]), k)) @ theta for k in range(22)])
    found = fit.curve(at, reference=17, scale="link", lag=range(22))
    assert_allclose(found.estimate, each.T.ravel(), atol=gap)
    assert_allclose(fit.curve(at, reference=17, scale="link").estimate, each.sum(0), atol=gap)


def test_the_errors_are_those_of_refitting_without_each_period():
    """In least squares with shared terms the jackknife is exact."""
    rows = days().query("city == 'a'")
    fit = cc.fit("y ~ s(w, lag=2, k=4, penalty=0)", rows, time="day", intercept="common")
    used, common, _, columns = dense(fit, rows, "w", 2, [0, 1, 2], 1)
    design, y, period = sm.add_constant(common), used.y.to_numpy(), used.day * 8 // 400
    weights = sum(columns(np.array([15.0]), k) - columns(np.array([9.0]), k) for k in range(3))[0]
    whole, *others = (
        weights @ np.linalg.lstsq(design[period != g], y[period != g])[0][1:] for g in range(-1, 8)
    )
    found = fit.curve([15], reference=9)
    assert found.estimate[0] == pytest.approx(whole)
    assert found.se[0] == pytest.approx(np.linalg.norm(np.subtract(others, whole)), rel=1e-6)


@pytest.mark.parametrize("df", [1, 2, 3, 4, 5, 12])
def test_ns_spans_patsys_natural_spline(df):
    rows = days(4000).assign(x=np.random.default_rng(1).lognormal(size=12000))
    fit = cc.fit(f"y ~ s(w, k=4, penalty=0) + ns(x, {df})", rows, site="city", vcov="model")
    knots = rows.x.quantile(np.linspace(0, 1, df + 1)[1:-1]).tolist()
    spline = f"cr(x, knots={knots})" if knots else "x"
    design = patsy.dmatrix(f"bs(w, df=3) + city * {spline}", rows)
    assert_allclose(fit.predict(rows), design @ np.linalg.lstsq(design, rows.y)[0], rtol=1e-6)


def test_order_files_and_threads_change_nothing(tmp_path):
    rows = days().sample(frac=1, random_state=0)
    for part in range(3):
        rows.iloc[part::3].to_csv(tmp_path / f"{part}.csv", index=False)
    with ThreadPoolExecutor(2) as pool:
        for data, executor in (rows, None), (tmp_path, pool):
            found = cc.fit(FORMULA, data, executor=executor, **OPTIONS).curve(reference=12)
            assert_allclose(found, fitted().curve(reference=12), rtol=1e-5, atol=1e-8)


def test_a_gap_drops_just_the_rows_that_need_it():
    rows = days()
    rows.loc[500, "w"], rows.loc[900, "y"] = np.nan, np.nan
    rows = rows.drop(100)
    fit = cc.fit(FORMULA, rows, subset="day != 300", **OPTIONS)
    assert fit.rows["a gap in the history of w"].tolist() == [10, 10, 5]
    with pytest.warns(cc.CommonCurveWarning):
        lost = rows.index[np.isnan(fit.predict(rows.assign(day=rows.day - 1e-3)))]
    firsts = np.add.outer([0, 400, 800], range(5)).ravel()
    assert {*lost} == {*firsts, *range(101, 106), *range(500, 506)}


def test_predictions_margins_and_attributable_events_follow_from_the_lags():
    fit, rows = fitted(), days()
    whole = fit.curve([18], reference=12).estimate[0]
    assert fit.curve([18], reference=12, lag=range(6)).estimate.prod() == pytest.approx(whole)
    assert fit.contrast({"w": 18}, {"w": 12}).estimate[0] == pytest.approx(whole)
    inner = rows[rows.day >= 5]
    ratio = fit.margins(inner, {"w": 18}, {"w": 12}, scale="ratio")
    assert ratio.estimate[0] == pytest.approx(whole)
    steady, shares = fit.predict(rows.assign(w=12.0)), []
    for w in rows.w, rows.w.clip(upper=12), rows.w.clip(12):
        owed = rows.y * (1 - steady / fit.predict(rows.assign(w=w)))
        shares.append(owed.sum() / inner.y.sum())
    table = fit.attributable(rows, 12)
    assert_allclose(table[["estimate", "events"]], np.outer(shares, [1, inner.y.sum()]), rtol=1e-8)


def test_with_random_curves_each_city_owes_its_own_events():
    rows = days()
    rows["y"] += np.rint(3 * (rows.w - 12).clip(0) * (rows.city == "a")).astype(int)
    fit = cc.fit(FORMULA, rows, random="s(w)", **OPTIONS)
    for _, own in rows.groupby("city"):
        owed = own.y * (1 - fit.predict(own.assign(w=12.0)) / fit.predict(own))
        assert fit.attributable(own, 12).events[0] == pytest.approx(owed.sum())
    with pytest.raises(cc.CommonCurveError, match="none for 'd'"):
        fit.attributable(own.assign(city="d"), 12)


def test_the_command_reports_plots_and_saves(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    days().to_csv("rows.csv", index=False)
    given = "rows.csv --site city --time date --family poisson --reference minimum --out out"
    given += " --attributable"
    cli.app(["fit", FORMULA, *given.split()], standalone_mode=False)
    printed = capsys.readouterr().out
    assert "The effect of w at each lag" in printed and "Events due to w" in printed
    assert_allclose(pd.read_csv("out/attributable.csv").upper, fitted().attributable(days()).upper)
    fit = cc.load("out/fit.json")
    assert_allclose(pd.read_csv("out/surface.csv"), fit.surface(reference="minimum"), rtol=1e-6)
    assert_allclose(fit.attributable(days(), 12).upper, fitted().attributable(days(), 12).upper)
    line = fit.plot("lags", at=18, reference=12).lines[0]
    assert_allclose(line.get_ydata(), fit.surface({"w": 18}, reference={"w": 12}).estimate)


@pytest.mark.parametrize(
    "formula, change, options, message",
    [
        (FORMULA, None, {"time": None}, "needs time="),
        (FORMULA, None, {"site": None}, "two rows with the same 'date'"),
        (FORMULA, lambda r: r.assign(date=r.day / 2), {}, "whole numbers"),
        (FORMULA, lambda r: r.assign(date=r.day * 7), {}, "gap in the history"),
        (FORMULA, lambda r: r.assign(date=r.date.dt.strftime("%Y%m%d").astype(int)), {}, "spell"),
        (FORMULA, None, {"random": "ns(day, df=8)"}, "cannot be random"),
        ("y ~ s(w, lag=3) + (1 + s(w) | g)", lambda r: r.assign(g=r.day % 7), {}, "only by site"),
        (FORMULA, None, {"family": "ordinal"}, "no time="),
        (FORMULA, None, {"family": "conditional_logistic"}, "no time="),
        ("Surv(y, w > 9) ~ s(day, lag=3)", None, {"family": "cox"}, "no time="),
        ("y ~ s(w, lag=3, by=city)", None, {}, "no by="),
        ("y ~ lag(w)", None, {}, "s\\(w, lag=21\\)"),
        ("y ~ ns(day, 3):w", None, {}, "interaction"),
        ("y ~ ns(day)", None, {}, "df=4"),
        ("y ~ ns(w, 9)", lambda r: r.assign(w=r.w.clip(10)), {}, "Ties"),
    ],
)
def test_refusals(formula, change, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(formula, change(days()) if change else days(), **OPTIONS | options)


def test_intervals_cover_planted_effects(shared):
    temperatures = read_temperatures(shared / "england.csv.gz")
    runs = [Cell(regions=2, years=4).run(temperatures, seed) for seed in range(100)]
    for ratio, covers, _ in figures(runs).values():
        assert 0.85 < ratio < 1.35 and 0.9 < covers < 0.995


def test_intervals_cover_the_mean_curve_where_regions_differ(shared):
    temperatures, cell = (
        read_temperatures(shared / "england.csv.gz"),
        Cell(regions=6, years=2, differ=(1, 1)),
    )
    runs = [cell.run(temperatures, seed) for seed in range(40)]
    for ratio, covers, _ in figures(runs).values():
        assert 0.8 < ratio < 1.35 and 0.88 < covers <= 0.995


@pytest.mark.parametrize("shared_terms", [None, "*"])
def test_a_term_within_one_period_has_no_interval_and_leaves_the_curve_one(shared_terms):
    rows, formula = days(), "y ~ s(w, lag=5) + ns(day, df=40)"
    fit = cc.fit(formula, rows, shared=shared_terms, **OPTIONS)
    found = fit.predict(rows, interval=True)[rows.day >= 5]
    assert found.estimate.notna().all() and found.se.isna().all()
    plain = cc.fit(formula, rows, shared=shared_terms, vcov="model", **OPTIONS)
    assert 0.5 < fit.curve([15], reference=10).se[0] / plain.curve([15], reference=10).se[0] < 2


def test_attributable_events_need_a_log_link_and_lags():
    for formula, family, message in (
        (FORMULA, "gaussian", "log link"),
        ("y ~ s(w)", "poisson", "lags"),
    ):
        with pytest.raises(cc.CommonCurveError, match=message):
            cc.fit(formula, days(), **OPTIONS | {"family": family}).attributable(days())


def test_random_curves_are_the_penalised_fit_at_their_variances(tmp_path):
    """With every column built here from shifted rows, and the fit's own covariance as the prior."""
    rows = days()
    rows["y"] = np.log(rows.y) + 0.02 * (rows.w - 12).clip(0) * (rows.city == "a")
    formula = "y ~ s(w, lag=2, k=4, penalty=0) + ns(day, df=8)"
    cc.fit(formula, rows, site="city", time="day", random="s(w)").save(tmp_path / "fit.json")
    fit = cc.load(tmp_path / "fit.json")
    used, common, season, _ = dense(fit, rows, "w", 2, [0, 1, 2], 8)
    (term, _), prior = fit.estimate.model.design.site_curves[0], fit.estimate.random.prior
    shapes = BSpline(term.spline.from_unit(term.spline.knots), term.transform, 3)
    earlier = [shapes(rows.groupby("city").w.shift(k)[used.index]) for k in range(3)]
    root = prior.root[-term.width :]
    random = np.einsum("lik,lj->ijk", earlier, term.along).reshape(len(used), -1) @ root
    marks = [(used.city == city).values[:, None] for city in "abc"]
    design = np.hstack([common, *(season * m for m in marks), *(random * m for m in marks)])
    ridge = np.eye(design.shape[1])[-3 * root.shape[1] :]
    beta = np.linalg.lstsq(np.vstack([design, ridge]), np.r_[used.y, 0 * ridge[:, 0]])[0]
    assert_allclose(fit.predict(rows)[used.index], design @ beta, atol=1e-7)
    # A city's curve is what a lasting value does to its predictions.
    own = rows.query("city == 'a'")
    rise = (fit.predict(own.assign(w=18.0)) - fit.predict(own.assign(w=12.0)))[-1]
    assert fit.curve([18], reference=12, site="a").estimate[0] == pytest.approx(rise)
    assert fit.variance_components().p_value[0] < 0.05 and "Variation" in fit.summary()


@pytest.mark.parametrize("options", [{}, {"random": "s(w)"}, {"vcov": "model"}])
def test_an_exact_study_is_the_fit(options, tmp_path):
    sites = {city: rows.sample(frac=1, random_state=0) for city, rows in days().groupby("city")}
    sites["b"] = sites["b"].query("day > 30 and day != 100")
    options |= {"time": "date", "family": "poisson"}
    found = studies.run(tmp_path, sites, FORMULA, codebook=CODEBOOK, **options)
    expected = cc.fit(FORMULA, sites, **options)
    for lag in None, [0, 3]:
        ours, theirs = (f.curve([3, 18], reference=12, lag=lag) for f in (found, expected))
        assert (abs(np.log(ours.estimate / theirs.estimate)) < 0.01 * theirs.se).all()
        assert_allclose(
            ours[["se", "lower", "band_upper"]], theirs[["se", "lower", "band_upper"]], 0.01
        )
    assert found.n_used == expected.n_used and found.summary()
    assert found.estimate.clusters == expected.estimate.clusters
    assert_allclose(found.attributable(sites, 12).se, expected.attributable(sites, 12).se, 0.01)


@pytest.mark.parametrize(
    "change, options, message",
    [
        ({}, {"exact": False}, "private study cannot have time="),
        ({"date": {"levels": ["a", "b"]}}, {}, "needs a range"),
        ({"date": {"range": ["2001-01-02", "2002-02-04"]}}, {}, "1 of its 400 values"),
    ],
)
def test_a_studys_refusals(change, options, message):
    options = {"exact": True, "time": "date", "family": "poisson"} | options
    with pytest.raises(cc.CommonCurveError, match=message):
        network.run(FORMULA, dict(list(days().groupby("city"))), CODEBOOK | change, **options)


def test_a_study_of_counts_can_have_a_surface(tmp_path):
    sites, formula = dict(list(days().groupby("city"))), "y ~ te(w, day, k=4)"
    found = studies.run(tmp_path, sites, formula, codebook=CODEBOOK, family="poisson").surface()
    expected = cc.fit(formula, sites, family="poisson").surface()
    assert (abs(found.estimate - expected.estimate) < 0.05 * expected.se).all()


def test_a_day_with_no_trials_is_dropped_but_serves_as_history():
    rows, formula = days(), "cbind(y, n - y) ~ s(w, k=6, lag=3)"
    rows, empty = rows.assign(n=rows.y + 50), rows.index % 17 == 0
    both = (rows.assign(y=rows.y.mask(empty, k), n=rows.n.mask(empty, k)) for k in (0, np.nan))
    fits = [cc.fit(formula, each, site="city", time="date") for each in both]
    assert fits[0].n_used == fits[1].n_used < len(rows) - empty.sum()
    pd.testing.assert_frame_equal(*(fit.curve([5, 15]) for fit in fits))
