"""Sweeps, repeated rows and kept blocks each give the fit that plain blocks of rows do."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from msgspec import structs

import commoncurve as cc
from commoncurve.engine.sites import arrangement, rows
from commoncurve.families.gaussian import sweeps as gaussian
from commoncurve.run.carriers import carrier

pytestmark = pytest.mark.usefixtures("no_band")
COUNT = 9001


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": rng.choice(4, COUNT, p=[0.6, 0.3, 0.099, 0.001])})
    frame["w"], frame["x"], frame["z"] = rng.random(COUNT), *rng.normal(5, 1, (2, COUNT))
    frame["g"], frame["sex"] = rng.choice(list("abc"), COUNT), rng.choice(list("fm"), COUNT)
    frame["h"] = np.where(frame.index == 7, "lone", frame["g"])  # That row is fitted exactly.
    frame["y"] = np.sin(6 * frame["w"]) + frame["x"] + rng.normal(0, 1 + frame["w"])
    frame["age"], frame["dose"] = (20 * frame["w"]).round(), rng.integers(3, size=COUNT)
    return frame.assign(event=frame["y"] > 5, weight=rng.uniform(0.5, 2, COUNT))


def numbers(value):
    """Every array and number that a fit keeps, in order."""
    if hasattr(value, "__struct_fields__"):
        value = structs.astuple(value)
    if isinstance(value, list | tuple):
        return [found for each in value for found in numbers(each)]
    return [np.asarray(value, float)] if isinstance(value, np.ndarray | float | int) else []


def assert_same(one, other):
    for found, expected in zip(numbers(one.estimate), numbers(other.estimate), strict=True):
        scale = np.abs(np.nan_to_num(expected)).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6 * scale + 1e-10)


def spy_on(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("", {}),
        ("", {"intercept": "common", "vcov": "model"}),
        ("+ x + h + offset(z)", {}),
        ("+ x * z + g + sex + sex:x", {"shared": ["g", "z", "sex"]}),
        ("+ x + z", {"intercept": "random", "random": "x", "shared": "z"}),
    ],
)
def test_a_sweep_gives_the_same_fit(data, monkeypatch, terms, options):
    monkeypatch.setattr(gaussian.Demand, "rows", gaussian.REPAYING_ROWS)
    sweeps = spy_on(monkeypatch, gaussian, "sweep_products")
    expected = cc.fit(f"y ~ s(w, k=12) {terms}", data, site="site", **options)
    assert not sweeps
    monkeypatch.setattr(carrier, "ROOMY_NUMBERS", 0)
    assert_same(cc.fit(f"y ~ s(w, k=12) {terms}", data, site="site", **options), expected)
    assert sweeps


def test_the_sweeps_are_not_compiled_until_enough_rows_would_repay_it(monkeypatch):
    monkeypatch.setattr(gaussian.Demand, "rows", 0)
    monkeypatch.setattr(gaussian, "is_compiled", lambda _: False)
    half = gaussian.REPAYING_ROWS // 2
    assert [gaussian.Demand.meets(rows) for rows in (half, half, 1)] == [False, True, True]
    monkeypatch.setattr(gaussian.Demand, "rows", 0)
    monkeypatch.setattr(gaussian, "is_compiled", lambda _: True)
    assert gaussian.Demand.meets(1)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(age, k=8) + dose + g + offset(z)", {"weights": "weight", "shared": "g"}),
        ("event ~ s(age, k=8, by=sex) + dose", {"family": "binomial"}),
        ("y ~ s(age, k=8, by=dose)", {"family": "quantile"}),
    ],
)
def test_repeated_rows_give_the_same_fit(data, monkeypatch, formula, options):
    repeats = spy_on(monkeypatch, rows, "repeat_edges")
    found = cc.fit(formula, data, site="site", **options)
    assert repeats
    repeats.clear()
    monkeypatch.setattr(arrangement, "SAMPLE", COUNT)
    monkeypatch.setattr(carrier, "ROOMY_NUMBERS", 0)
    assert_same(found, cc.fit(formula, data, site="site", **options))
    assert not repeats


@pytest.mark.parametrize("options", [{}, {"family": "ordinal"}, {"cluster": "ward"}])
def test_rows_in_runs_of_one_level_give_the_same_fit(options, monkeypatch):
    rng, count = np.random.default_rng(3), 12_000
    rows = pd.DataFrame({name: rng.choice(list("abc"), count) for name in ("f", "g", "h")})
    rows = rows.assign(w=rng.uniform(size=count), x=rng.normal(size=count))
    rows = rows.assign(site=rng.integers(2, size=count), ward=rng.integers(20, size=count))
    rows["y"] = np.digitize(
        np.sin(5 * rows.w) + (rows.g == "b") + rng.logistic(size=count), [0, 1, 2]
    )
    fit = partial(
        cc.fit, "y ~ s(w) + f + x * g + h", rows, site="site", shared=["f", "h"], **options
    )
    quick = fit()
    for module in "linalg.sparse_rows", "engine.sites.arrangement":
        monkeypatch.setattr(f"commoncurve.{module}.LONG_RUN", count)
    pd.testing.assert_frame_equal(quick.coefficients(), fit().coefficients(), rtol=1e-7)
