"""The projected, plug-in and naive estimators, through `cc.fit`."""

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from msgspec import structs
from scipy.interpolate import BSpline
from scipy.linalg import null_space
from sklearn.linear_model import Lasso

import commoncurve as cc
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.engine.messages.exchange import replayed
from commoncurve.engine.messages.stacks import Message
from commoncurve.engine.messages.wire import decode, encode
from commoncurve.engine.sites.rows import deal, site_key
from commoncurve.model.options import make_options
from commoncurve.published.lasso import cross_validated_lasso
from commoncurve.run.carriers.carrier import Carrier
from commoncurve.run.carriers.local import ThreadRunner
from commoncurve.run.dispatch.methods import estimator
from commoncurve.study.protocol.letters import AnyMessage

METHODS = ("projected", "plugin", "naive")
GRID = np.linspace(0.1, 0.9, 9)
FORMULA = "y ~ s(w, k=6) + age + group + offset(known)"
WIDE = {"site": "site", "sparse": "x*"}


@pytest.fixture(scope="module")
def data():
    """Sites of 150 and 90 rows, with 100 sparse columns on many scales."""
    table = cc.simulate("chain", n=300, sites=2, p=100, noise=1.0, dtype=float).data[:240].copy()
    rng = np.random.default_rng(1)
    table.iloc[:, 3:] = (table.iloc[:, 3:] + 0.2) * rng.uniform(0.5, 20, 100)
    table["age"] = 50 + 5 * table["w"] + rng.normal(0, 8, 240)
    table["group"] = rng.choice(["a", "b"], 240)
    table["known"] = rng.normal(size=240)
    table["y"] += 3 + 0.1 * table["age"] + (table["group"] == "b") + table["known"]
    return table


def b_splines(fit, w):
    spline = fit.estimate.model.smooths[0].spline
    return BSpline.design_matrix(spline.to_unit(np.asarray(w)), spline.knots, 3).toarray()


def hat(a):
    return a @ np.linalg.pinv(a, 1e-10)


def literal_piece(y, z, x, own, folds, free):
    """Section 2 of the paper in dense matrices. Only the penalties come from our lasso."""
    n, inv = len(y), np.linalg.inv
    m = np.eye(n) - hat(own)
    y, z, x = m @ y, m @ z, m @ x
    x = x / x.std(axis=0)
    profile = np.linalg.qr(z @ free)[0]
    penalties = cross_validated_lasso(x.T, np.vstack([y, z.T]), folds, profile=profile).penalties

    def lasso(columns, response, penalty):
        solver = Lasso(penalty, fit_intercept=False, tol=1e-13, max_iter=100_000)
        return solver.fit(columns, response).coef_

    off = np.eye(n) - hat(z)
    beta = lasso(off @ x, off @ y, penalties[0])  # (2.8)
    gamma = np.column_stack([lasso(x, *pair) for pair in zip(z.T, penalties[1:], strict=True)])
    r, z = (z - x @ gamma) @ free, z @ free  # (2.11)
    e, room = off @ (y - x @ beta), n - own.shape[1] - z.shape[1]
    degrees = room - np.count_nonzero(np.abs(beta) > 1e-9)
    noise = (room * e**2 + np.diag(hat(own) + hat(z)) * (e @ e)) / degrees
    chosen = x[:, np.abs(beta) > 1e-9]
    through_beta = chosen @ inv(chosen.T @ off @ chosen) @ chosen.T @ off
    influence = inv(r.T @ z) @ r.T @ (np.eye(n) - through_beta)
    return {
        "rows": n,
        "projected": inv(r.T @ z) @ r.T @ (y - x @ beta),
        "plugin": inv(z.T @ z) @ z.T @ (y - x @ beta),
        "naive": inv(r.T @ r) @ r.T @ y,
        "model": inv(r.T @ r),  # (3.7)
        "robust": influence @ np.diag(noise) @ influence.T,
        "squares": e @ e,
        "degrees": degrees,
    }


@pytest.mark.parametrize(("intercept", "splits"), [("common", 1), ("site", 1), ("common", 2)])
def test_the_three_estimators_match_the_papers_formulas(data, intercept, splits):
    options = WIDE | {"intercept": intercept, "splits": splits}
    fits = {method: cc.fit(FORMULA, data, method=method, **options) for method in METHODS}
    fit, centred = fits["projected"], intercept == "site"
    free = null_space(np.ones((1, 6))) if centred else np.eye(6)
    pieces = []
    for name, site in data.groupby("site"):
        piece = deal(np.arange(len(site)), splits, site_key(str(name), 0))
        for number, rows in site.groupby(piece):
            own = np.column_stack([rows.age, rows.group == "b", *[np.ones(len(rows))] * centred])
            folds = deal(np.arange(len(rows)), 5, site_key(f"{name}:folds:{number}", 0))
            y, x = (rows.y - rows.known).to_numpy(), rows.filter(regex="^x").to_numpy()
            pieces.append(literal_piece(y, b_splines(fit, rows.w), x, own, folds, free))
    at = (b_splines(fit, GRID) - centred * b_splines(fit, data.w).mean(axis=0)) @ free
    for method in METHODS:
        theta = sum(p["rows"] / 240 * p[method] for p in pieces)
        np.testing.assert_allclose(fits[method].curve(GRID)["estimate"], at @ theta, atol=1e-6)
    variance = sum(p["squares"] for p in pieces) / sum(p["degrees"] for p in pieces)
    for vcov, scale in (("robust", 1.0), ("model", variance)):
        covariance = scale * sum((p["rows"] / 240) ** 2 * p[vcov] for p in pieces)
        found = cc.fit(FORMULA, data, method="projected", vcov=vcov, **options).curve(GRID)
        np.testing.assert_allclose(found["se"] ** 2, np.diag(at @ covariance @ at.T), rtol=1e-6)


@pytest.mark.parametrize("intercept", ["site", "common"])
def test_one_site_without_sparse_columns_is_least_squares(data, intercept):
    options = {"intercept": intercept, "vcov": "model"}
    pooled = cc.fit(FORMULA.replace("k=6", "k=4, penalty=0"), data, **options)
    fits = [cc.fit(FORMULA.replace("6", "4"), data, method=m, **options) for m in METHODS]
    for fit in fits:
        np.testing.assert_allclose(fit.predict(data), pooled.predict(data), atol=1e-8)
    np.testing.assert_allclose(fits[0].estimate.covariance, pooled.estimate.covariance, rtol=1e-6)
    # The bands follow from that covariance, but by different random draws.
    found, expected = (fit.curve().loc[:, :"upper"] for fit in (fits[0], pooled))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)
    pd.testing.assert_frame_equal(fits[0].coefficients(), pooled.coefficients(), rtol=1e-6)


def test_parts_and_threads_leave_the_fit_unchanged(data, tmp_path):
    data = data.sample(frac=1, random_state=0).assign(x_copy=data.x1, x_mirror=2 - data.x2)
    for number, start in enumerate(range(0, 240, 80)):
        data[start : start + 80].to_parquet(tmp_path / f"{number}.parquet", index=False)
    options = WIDE | {"method": "projected", "splits": 2}
    whole = cc.fit(FORMULA, data, threads=1, **options)
    parts = cc.fit(FORMULA, tmp_path, threads=2, **options)
    pd.testing.assert_frame_equal(parts.curve(), whole.curve(), atol=1e-8, rtol=0)
    pd.testing.assert_frame_equal(parts.coefficients(), whole.coefficients(), atol=1e-8, rtol=0)
    assert not np.allclose(cc.fit(FORMULA, data, seed=1, **options).curve(), whole.curve())


def test_replies_survive_json_and_serve_all_three_methods(data):
    options = make_options(FORMULA, method="projected", **WIDE)
    source = open_source(data, cc.ReadOptions())
    carrier, replies = Carrier(source, resolve_schema(source, options), ThreadRunner(1)), []
    while isinstance(step := replayed(estimator(options), replies), Message):
        reply = carrier(decode(encode(step), AnyMessage, "request"))
        replies.append(decode(encode(reply), AnyMessage, "reply"))
    for method in METHODS:
        again = cc.Fit(replayed(estimator(structs.replace(options, method=method)), replies))
        direct = cc.fit(FORMULA, data, method=method, **WIDE)
        pd.testing.assert_frame_equal(again.curve(), direct.curve(), atol=1e-8, rtol=0)


@pytest.mark.parametrize("intercept", ["site", "common"])
def test_a_saved_fit_predicts_from_its_curve_and_coefficients(data, tmp_path, intercept):
    options = WIDE | {"intercept": intercept, "splits": 2}
    cc.fit(FORMULA, data, method="projected", **options).save(tmp_path / "fit.json")
    fit = cc.load(tmp_path / "fit.json")
    columns = data.assign(**{"(Intercept)": 1.0, "group[T.b]": data.group == "b"})
    expected = fit.curve(data.w)["estimate"] + data.known
    for row in fit.coefficients().itertuples():
        expected += row.estimate * columns[row.term] * (data.site == int(row.site))
    np.testing.assert_allclose(fit.predict(data), expected, atol=1e-8)
    assert np.std(data.y - expected) < 1.5
    assert fit.selected().query("term in ['x1', 'x2', 'x5']").shape[0] == 6


def test_no_interval_is_given_without_grounds(data):
    beside_lasso = cc.fit(FORMULA, data, method="projected", **WIDE)
    assert beside_lasso.curve().notna().all(axis=None)
    assert beside_lasso.coefficients()["se"].isna().all()
    assert beside_lasso.predict(data, interval=True)["se"].isna().all()
    for method in ("plugin", "naive"):
        fit = cc.fit(FORMULA, data, site="site", method=method)
        assert fit.curve().iloc[:, 2:].isna().all(axis=None)
        assert fit.coefficients()["se"].isna().all()
        assert fit.coefficients()["estimate"].notna().all()


def test_intervals_cover_at_unlike_sites_with_unequal_noise():
    rng, curve, terms = np.random.default_rng(0), [], []
    site = np.repeat([0, 1, 2], [200, 100, 60])
    for _ in range(200):
        w = rng.beta(np.array([1, 2, 1])[site], np.array([1, 1, 2])[site])
        x = w + rng.normal(0, 0.5, 360)
        y = 4 * w**3 + site * x + rng.normal(0, 0.5 + w)
        table = pd.DataFrame({"y": y, "w": w, "x": x, "site": site})
        fit = cc.fit("y ~ s(w) + x", table, site="site", method="projected", threads=1)
        at = b_splines(fit, GRID)
        errors = at @ fit.estimate.theta - 4 * (GRID**3 - np.mean(w**3))
        curve.append(errors**2 < 1.96**2 * np.diag(at @ fit.estimate.covariance @ at.T))
        slopes = fit.coefficients().query("term == 'x'")
        terms.append((slopes["lower"] < [0, 1, 2]) & (slopes["upper"] > [0, 1, 2]))
    assert 0.93 < np.mean(curve) < 0.98
    assert 0.93 < np.mean(terms) < 0.98


def test_robust_intervals_allow_for_the_noise_of_small_sites_lassos(no_band):
    covered = []
    for seed in range(25):
        sim = cc.simulate("paper", n=400, sites=4, p=300, seed=seed)
        fit = cc.fit(sim.formula, sim.data, **sim.options, method="projected", threads=1)
        curve = fit.curve(GRID)
        covered.append((curve["lower"] < sim.curve(GRID)) & (sim.curve(GRID) < curve["upper"]))
    assert np.mean(covered) > 0.9


def test_the_default_takes_fewer_knots_only_where_a_site_needs_it():
    table = cc.simulate("bumps", n=5000, sites=5).data
    options = {"site": "site", "method": "projected"}
    spline = cc.fit("y ~ s(w)", table, **options).estimate.model.smooths[0].spline
    np.testing.assert_allclose(spline.breaks, np.linspace(0, 1, 8), atol=0.02)
    short = table[(table.site != 3) | (table.w < 0.8)]
    fit = cc.fit("y ~ s(w)", short, **options)
    assert fit.estimate.curves[0].functions < 10
    assert "not 10" in fit.notes[0]
    with pytest.raises(cc.CommonCurveError, match=r"all 10 B-splines alone, and '3'.*'pooled'"):
        cc.fit("y ~ s(w, k=10)", short, **options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(w)", {"splits": 20}, "'2' cannot.*fewer splits or method='pooled'"),
        ("y ~ s(w)", {"splits": 500}, "'1', '2' cannot"),
        ("y ~ s(w) + I(2 * w)", {}, "linear terms repeat the curve"),
        ("I(0 * y + 5) ~ s(w)", {}, "is constant"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, formula, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(formula, data, site="site", method="projected", **options)


def test_columns_that_cannot_help_are_never_selected(data):
    useless = data[["y", "w", "site", "age"]].assign(x_flat=7.0, x_age=data.age.astype("float32"))
    fit = cc.fit("y ~ s(w) + age", useless, method="projected", **WIDE)
    plain = cc.fit("y ~ s(w) + age", useless, site="site", method="projected")
    assert fit.selected().empty
    pd.testing.assert_frame_equal(fit.curve(), plain.curve())
    np.testing.assert_allclose(fit.predict(useless), plain.predict(useless))


def test_real_genotypes_give_a_curve_near_the_pooled_one(shared):
    blocks = pyarrow.csv.ReadOptions(block_size=1 << 26)
    mice = ("alp ~ s(weight) + sex", pyarrow.csv.read_csv(shared / "mice.csv.gz", blocks))
    curve = cc.fit(*mice, site="batch", sparse="snp_*", method="projected").curve([18, 22, 26, 30])
    pooled = cc.fit(*mice, site="batch").curve([18, 22, 26, 30])
    assert (abs(curve["estimate"] - pooled["estimate"]) < 3 * curve["se"]).all()
    assert (curve["se"] < 3 * pooled["se"]).all()
