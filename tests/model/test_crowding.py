"""Long tails and heaps in a curve's variable."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import commoncurve as cc
from commoncurve.model.smooths.crowding import heaps, log_scale
from commoncurve.model.smooths.histogram import histogram

pytestmark = pytest.mark.usefixtures("no_band")


def doses(seed=0, rows=3000):
    """Half are zero. The outcome jumps by 1 there, and then follows the logarithm."""
    rng = np.random.default_rng(seed)
    w = np.where(rng.random(rows) < 0.5, 0, rng.lognormal(2, 1, rows))
    return pd.DataFrame({"w": w, "y": (w > 0) + np.log1p(w) / 3 + rng.normal(0, 0.3, rows)})


@pytest.mark.parametrize("law", ["random", "standard_normal", "laplace"])
def test_a_symmetric_variable_gets_neither(law):
    counts = histogram(getattr(np.random.default_rng(0), law)(size=2000).round(2))
    assert log_scale(counts) is None and heaps(counts) == []


def test_the_scale_of_a_lognormal_variable_is_nearly_its_logarithm():
    w = np.random.default_rng(0).lognormal(0, 1.3, 5000)
    scale = log_scale(histogram(w))
    assert (scale.anchor, scale.offset) == pytest.approx((0, np.quantile(w, 0.1)), abs=0.02)
    assert_allclose(scale.inverse(scale(w - 1)), w - 1, atol=1e-9)


def test_a_few_values_beyond_the_crowd_do_not_move_the_scale():
    w = np.random.default_rng(0).lognormal(0, 1.3, 5000)
    assert -1 < log_scale(histogram(np.append(w, [-500, -40]))).anchor < 0


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([-1e-3, -1.0, 1e4]), st.sampled_from([0.0, 50.0]))
def test_units_origin_and_direction_change_nothing(seed, unit, origin):
    data, at = doses(seed, 600), np.array([1.0, 5.0, 30.0])
    expected = cc.fit("y ~ s(w)", data).curve(at, reference=0)
    moved = cc.fit("y ~ s(w)", data.assign(w=unit * (data["w"] + origin)))
    found = moved.curve(unit * (at + origin), reference=unit * origin)
    assert (abs(found["estimate"] - expected["estimate"]) < 0.05 * expected["se"]).all()
    assert_allclose(found["se"], expected["se"], rtol=0.03)


@pytest.mark.parametrize("more", ["", ", range=(-5, 2000)", ", k=8"])
def test_the_curve_jumps_from_the_mean_of_the_heap(more):
    data = doses()
    fit, at = cc.fit(f"y ~ s(w{more})", data), np.array([0.5, 2.0, 20.0])
    found = fit.curve(at, reference=0)
    assert (abs(found["estimate"] - 1 - np.log1p(at) / 3) < 2.5 * found["se"]).all()
    assert (found["se"] < [0.1, 0.04, 0.04]).all()
    heap = data[data["w"] == 0]
    assert fit.predict(heap)[0] == pytest.approx(heap["y"].mean(), abs=0.003)


def test_beyond_a_heap_the_curve_continues_without_the_jump():
    with pytest.warns(cc.CommonCurveWarning, match="outside"):
        found = cc.fit("y ~ s(w)", doses()).curve([-0.5], reference=0)
    assert abs(found["estimate"].item()) < 0.3


def test_a_heap_with_no_events_has_a_finite_jump():
    data = doses().assign(y=lambda d: 1 * (d["y"] > 1.9))
    found = cc.fit("y ~ s(w)", data, family="binomial").curve([5], reference=0, scale="link")
    assert 3 < found["lower"].item() < found["upper"].item() < 40


@pytest.mark.parametrize(
    ("arguments", "scale", "jump"),
    [
        ("", True, True),
        (", scale='raw'", False, True),
        (", jump=False", True, False),
        (", scale='raw', jump=FALSE", False, False),
        (", penalty=1e-6", False, False),
        (", penalty=1e-6, scale='log', jump=True", True, True),
    ],
)
def test_the_summary_says_what_was_chosen(arguments, scale, jump, tmp_path):
    cc.fit(f"y ~ s(w{arguments})", doses()).save(tmp_path / "fit.json")
    summary = " ".join(str(cc.load(tmp_path / "fit.json").summary()).split())
    assert ("a log scale, for its long upper tail" in summary) == scale
    assert ("a jump at 0, where 51% of the rows lie" in summary) == jump


def test_a_wave_on_the_raw_scale_is_smoothed_there():
    rng = np.random.default_rng(0)
    w = rng.exponential(size=5000)
    fit = cc.fit("y ~ s(w)", pd.DataFrame({"w": w, "y": np.sin(5 * w) + rng.normal(0, 0.3, 5000)}))
    assert log_scale(histogram(w)) and "log scale" not in str(fit.summary())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(w, scale='sqrt')", "'raw' or 'log'"),
        ("s(w, jump=0)", "True or False"),
        ("s(w, basis='sobolev', jump=True)", "goes with 'bspline'"),
        ("te(w, v, scale='log')", "no scale= or jump="),
    ],
)
def test_other_values_are_refused(term, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.fit(f"y ~ {term}", doses().assign(v=lambda d: d.index))
