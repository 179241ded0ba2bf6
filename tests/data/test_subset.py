"""`subset=` keeps the rows that R would, and is never run as Python."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import commoncurve as cc

FORMULA = "y ~ s(w) + g"


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    rows = pd.DataFrame({"w": rng.uniform(0, 80, n), "site": rng.choice(["a", "b"], n)})
    rows["g"] = np.where(rows.w < 20, "child", rng.choice(["F", "M"], n))
    rows["y"] = np.sin(rows.w / 10) + rng.normal(size=n)
    rows["dose"] = np.where(rng.random(n) < 0.2, np.nan, rng.uniform(0, 2, n))
    rows["eligible"] = rng.random(n) < 0.7
    return rows


@pytest.mark.parametrize(
    ("subset", "kept"),
    [
        ("w >= 20", lambda r: r.w >= 20),
        ("eligible", lambda r: r.eligible),
        ("g != 'child' & !eligible", lambda r: (r.g != "child") & ~r.eligible),
        ("dose > 1 | w > 40", lambda r: (r.dose > 1) | (r.w > 40)),
        ("!(dose > 1 & w > 40)", lambda r: (r.dose <= 1) | (r.w <= 40)),
    ],
)
def test_it_is_the_fit_to_those_rows(rows, subset, kept, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    expected = cc.fit(FORMULA, rows[kept(rows)], site="site")
    for data in rows, tmp_path / "rows.csv":
        fit = cc.fit(FORMULA, data, site="site", subset=subset)
        pd.testing.assert_frame_equal(fit.curve(), expected.curve())
        assert fit.rows["read"].sum() == len(rows)


def test_margins_keep_to_it_and_predictions_do_not(rows, tmp_path):
    cc.fit("y ~ s(w)", rows, site="site", subset="eligible").save(tmp_path / "fit.json")
    fit = cc.load(tmp_path / "fit.json")
    predicted = fit.predict(rows.drop(columns="eligible").assign(w=40))
    found = fit.margins(rows, {"w": 40})["estimate"][0]
    assert found == pytest.approx(predicted[rows.eligible].mean(), abs=1e-12)
    assert "not in the subset" in fit.summary()


def test_rows_outside_it_may_hold_impossible_values(rows):
    fit = cc.fit("y ~ log(w - 20)", rows, subset="w > 20")
    assert fit.n_used == (rows.w > 20).sum()


@pytest.mark.parametrize(
    ("subset", "words"),
    [
        ("w = 20", "== to compare"),
        ("w + 1", "not true or false"),
        ("weight > 1", "no column 'weight'"),
        ("w > 1) + I(w > 2", "subset="),
        ("__import__('os').getcwd()", "subset="),
        ("g == 'f'", "looks like"),
        ("w > 100", "not in the subset"),
        (True, "as text"),
    ],
)
def test_a_bad_one_is_explained(rows, subset, words):
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.fit(FORMULA, rows, subset=subset)


WORDS = [
    *"()&|!<>=+-*/^,.`'\"~:[]",
    "==",
    "w",
    "g",
    "dose",
    "eligible",
    "20",
    "'F'",
    "C",
    "log",
    " ",
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(WORDS), max_size=9).map("".join))
def test_any_text_is_read_or_refused(rows, text):
    try:
        assert cc.describe(rows, "y", subset=text)["n"][0] <= len(rows)
    except cc.CommonCurveError as error:
        assert str(error)
