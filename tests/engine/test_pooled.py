import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import commoncurve as cc
from dense import assert_same_fit, by_site, dense_fit, own_columns, roughness, splines, visits
from fixtures.cases import CASES, reference

FIXED = "y ~ s(w, k=12, penalty=1e-5) + x + g"
AT = np.linspace(21, 79, 9)
EXACT = {"rtol": 1e-8, "atol": 1e-10}


def errors(contrasts, covariance):
    return np.sqrt(((contrasts @ covariance) * contrasts).sum(axis=1))


@pytest.mark.parametrize("vcov", ["robust", "model"])
def test_equals_dense_least_squares_in_any_row_order(vcov):
    data = visits()
    fit = cc.fit(FIXED, data.sample(frac=1, random_state=1), site="site", vcov=vcov)
    dense = dense_fit(fit, data, by_site(data, own_columns(data)), 1e-5)
    covariance = dense.covariance(vcov)
    span = data.w.max() - data.w.min()
    for options, basis in (
        ({}, splines(fit, AT)),
        ({"reference": 50}, splines(fit, AT) - splines(fit, [50])),
        ({"derivative": 1}, splines(fit, AT, derivative=1) / span),
        ({"derivative": 2}, splines(fit, AT, derivative=2) / span**2),
    ):
        curve, contrasts = fit.curve(AT, **options), dense.contrasts(basis)
        np.testing.assert_allclose(curve.estimate, contrasts @ dense.coefficients, **EXACT)
        np.testing.assert_allclose(curve.se, errors(contrasts, covariance), **EXACT)
    table, own = fit.coefficients(), slice(dense.width, None)
    assert list(table.term[:4]) == ["(Intercept)", "x", "g[T.b]", "g[T.c]"]
    np.testing.assert_allclose(table.estimate, dense.coefficients[own], **EXACT)
    np.testing.assert_allclose(table.se, np.sqrt(np.diag(covariance)[own]), **EXACT)
    np.testing.assert_allclose(fit.vcov("s1"), covariance[own, own][4:8, 4:8], **EXACT)
    predicted = fit.predict(data, interval=True)
    np.testing.assert_allclose(predicted.estimate, data.y - dense.residuals, **EXACT)
    np.testing.assert_allclose(predicted.se, errors(dense.design, covariance), **EXACT)
    assert fit.edf == pytest.approx(dense.leverage.sum() - 16)


def test_shared_terms_and_interactions_equal_dense_least_squares():
    data = visits()
    formula = "y ~ s(w, k=12, penalty=1e-5) + z + x*g + x:z"
    fit = cc.fit(formula, data, site="site", shared=["z"])
    own = own_columns(data)
    own = np.column_stack([own, own[:, 2:] * own[:, [1]], data.x * data.z])
    dense = dense_fit(fit, data, np.column_stack([data.z, by_site(data, own)]), 1e-5)
    table = fit.coefficients()
    assert pd.isna(table.site[0])
    assert list(table.term[[0, 5, 7]]) == ["z", "x:g[T.b]", "x:z"]
    np.testing.assert_allclose(table.estimate, dense.coefficients[dense.width :], **EXACT)
    expected = np.sqrt(np.diag(dense.covariance("robust"))[dense.width :])
    np.testing.assert_allclose(table.se, expected, **EXACT)


def test_common_intercept_leaves_the_level_in_the_curve():
    data = visits().assign(y=lambda d: d.y + 100)
    fit = cc.fit(FIXED, data, site="site", intercept="common")
    dense = dense_fit(fit, data, by_site(data, own_columns(data)[:, 1:]), 1e-5, centred=False)
    contrasts = dense.contrasts(splines(fit, AT))
    np.testing.assert_allclose(fit.curve(AT).estimate, contrasts @ dense.coefficients, **EXACT)
    np.testing.assert_allclose(
        fit.curve(AT).se, errors(contrasts, dense.covariance("robust")), **EXACT
    )


def test_smoothness_minimises_the_dense_reml_score():
    data = visits()
    fit = cc.fit("y ~ s(w, k=12) + x + g", data, site="site")
    linear = by_site(data, own_columns(data))

    def score(log_penalty):
        dense = dense_fit(fit, data, linear, np.exp(log_penalty))
        rank = np.linalg.matrix_rank(roughness(fit))
        free = len(dense.coefficients) - rank
        misfit = (len(data) - free) * np.log(dense.residuals @ data.y)
        return misfit - np.linalg.slogdet(dense.inverse)[1] - rank * log_penalty

    best = minimize_scalar(score, bounds=(-20, 0), options={"xatol": 1e-6}).x
    assert np.log(fit.estimate.curves[0].penalty) == pytest.approx(best, abs=1e-3)


def test_coefficient_degrees_are_a_lower_bound_on_bell_and_mccaffreys():
    data = visits(n=100)
    fit = cc.fit(FIXED, data, site="site")
    for j, (_, rows) in enumerate(data.groupby("site")):
        x = own_columns(rows)
        residual = np.eye(len(x)) - x @ np.linalg.pinv(x)
        for k, influence in enumerate(np.linalg.pinv(x)):
            g = residual * (influence / np.sqrt(np.diag(residual)))
            values = np.linalg.eigvalsh(g.T @ g)
            exact = values.sum() ** 2 / (values**2).sum()
            assert exact / 2 < fit.estimate.sites.degrees[j, k] <= exact


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 7))
def test_reml_fit_ignores_the_order_and_chunking_of_rows(seed, parts):
    data = visits(seed=seed)
    shuffled = data.sample(frac=1, random_state=seed)
    pieces = [shuffled.iloc[i::parts] for i in range(parts)]
    formula = "y ~ s(w) + x + g"
    assert_same_fit(cc.fit(formula, data, site="site"), cc.fit(formula, pieces, site="site"))


def test_splits_leave_the_pooled_fit_unchanged():
    data = visits()
    assert_same_fit(cc.fit(FIXED, data, site="site"), cc.fit(FIXED, data, site="site", splits=5))


COORDINATOR = """
import pathlib, sys
from commoncurve.storage import file as storage
from commoncurve.engine.messages.exchange import replayed
from commoncurve.run.dispatch.methods import estimator
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.model.options import Options
from commoncurve.engine.messages.wire import decode
from commoncurve.study.protocol.letters import AnyMessage
from commoncurve.engine.messages.wire import encode

folder = pathlib.Path(sys.argv[1])
replies = [decode(p.read_bytes(), AnyMessage, p.name) for p in sorted(folder.glob("reply*"))]
step = replayed(estimator(Options(formula=sys.argv[2], site="site")), replies)
if isinstance(step, Estimate):
    storage.save(step, folder / "fit.json")
else:
    (folder / "request").write_bytes(encode(step))
"""
SITES = """
import functools, pathlib, sys
from commoncurve.data.reading import read_chunks
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import open_source
from commoncurve.model.options import Options
from commoncurve.engine.messages.wire import decode
from commoncurve.study.protocol.letters import AnyMessage
from commoncurve.engine.messages.wire import encode
from commoncurve.run.dispatch.answers import answer_part, finish, merge

folder = pathlib.Path(sys.argv[1])
request = decode((folder / "request").read_bytes(), AnyMessage, "request")
source = open_source(folder / "parts")
schema = resolve_schema(source, Options(formula=sys.argv[2], site="site"))
answers = [encode(answer_part(request, read_chunks(part, schema))) for part in source.parts]
reply = finish(request, functools.reduce(merge, (decode(a, AnyMessage, "part") for a in answers)))
(folder / f"reply{len(list(folder.glob('reply*')))}").write_bytes(encode(reply))
"""


def test_three_rounds_of_json_between_fresh_processes_give_the_same_fit(tmp_path):
    data, formula = visits(n=9000), "y ~ s(w) + x + g"
    (tmp_path / "parts").mkdir()
    for site, rows in data.groupby("site"):
        for i in range(3):
            rows.iloc[i::3].to_parquet(tmp_path / "parts" / f"{i}{site}.parquet")
    for script in [COORDINATOR, SITES] * 3 + [COORDINATOR]:
        assert not (tmp_path / "fit.json").exists()
        subprocess.run([sys.executable, "-c", script, tmp_path, formula], check=True)
    assert_same_fit(cc.load(tmp_path / "fit.json"), cc.fit(formula, data, site="site"))


AS_MGCV = "scale='raw', jump=False"


@pytest.mark.parametrize("name", ["nhanes", "crime", "flights_carrier"])
def test_real_data_agree_with_mgcv(shared, name):
    mgcv = json.loads((shared / f"{name}.mgcv.json").read_text())
    flights = name == "flights_carrier"
    data = cc.datasets.flights() if flights else pd.read_csv(shared / f"{name}.csv.gz")
    formula = f"{mgcv['response']} ~ s({mgcv['smooth']}, {AS_MGCV}) + {' + '.join(mgcv['linear'])}"
    data = data[data[mgcv["site"]].isin(mgcv["sites"])]
    fit = cc.fit(formula, data, site=mgcv["site"], vcov="model")
    assert fit.n_used == mgcv["rows_used"]
    if not flights:  # There mgcv's 20 functions are too few.
        assert (abs(fit.curve(mgcv["grid"]).estimate - mgcv["f"]) < mgcv["f_se"]).all()
    table = fit.coefficients()
    expected = [c["estimable"] for site in mgcv["sites"].values() for c in site["coefficients"]]
    assert list(table.estimate.notna()) == expected
    assert table.note[table.estimate.isna()].str.startswith("not estimable").all()


@pytest.mark.parametrize("name", CASES)
def test_events_counts_and_two_curves_agree_with_mgcv(name):
    frame, formula, options = CASES[name]
    formula = re.sub(r"\bs\((\w+)", rf"s(\1, {AS_MGCV}", formula)
    fit, mgcv = cc.fit(formula, frame(), vcov="model", **options), reference(name)
    dispersion = mgcv["scale"]
    if name == "counts":  # Ours is a ratio of sums, where mgcv's is a mean of ratios.
        mean = fit.predict(frame())
        dispersion = ((frame().late - mean) ** 2).sum() / mean.sum()
    assert fit.estimate.dispersion == pytest.approx(dispersion, rel=0.01)
    for smooth, expected in mgcv["smooths"].items():
        curve = fit.curve(expected["grid"], smooth=smooth)
        assert (abs(curve.estimate - expected["f"]) < expected["f_se"]).all()
        np.testing.assert_allclose(curve.se, expected["f_se"], rtol=0.15)


@pytest.mark.parametrize("k", ["", ", k=150"])
def test_a_line_is_never_fitted_as_a_wiggle(k):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        w = rng.lognormal(0, 0.5, 1000)
        data = pd.DataFrame({"w": w, "y": rng.normal(w)})
        assert cc.fit(f"y ~ s(w{k})", data).edf < 7
