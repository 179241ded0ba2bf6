"""Names, labels and weights that are unusual, from the data through to what is printed."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"w": rng.random(400), "x": rng.normal(size=400)})
    table["g"], table["site"] = rng.choice(["a", "b"], 400), ["p", "q"] * 200
    return table.assign(y=np.sin(6 * table["w"]) + table["x"] + rng.normal(size=400))


def fit(data, terms="x", **options):
    return cc.fit(f"y ~ s(w, k=6) + {terms}", data, site="site", **options)


@pytest.mark.parametrize("name", ["(Intercept)", "g[T.b]"])
def test_a_column_named_like_a_coefficient_is_refused(rows, name):
    rows[name] = rows["x"]
    for terms, options in (f"g + `{name}`", {}), ("g", {"sparse": name}):
        with pytest.raises(cc.CommonCurveError, match="Two coefficients would be called"):
            fit(rows, terms, **options)


def test_a_test_prints_escape_codes_as_text(rows):
    fitted = fit(rows.replace({"q": "\x1b[2Jq", "b": "\x1b[2Jb"}), "g")
    for result in fitted.test_common_curve(), fitted.test_heterogeneity():
        assert "\x1b" not in str(result)
    assert r"\x1b[2Jq" in str(fitted.test_common_curve())


@pytest.mark.parametrize("scale", [1e12, 1e-170])
def test_the_scale_of_the_weights_changes_nothing(rows, scale):
    plain, scaled = (fit(rows.assign(n=(1 + rows["w"]) * s), weights="n") for s in (1, scale))
    pd.testing.assert_frame_equal(scaled.coefficients(), plain.coefficients(), rtol=1e-6)


def test_one_huge_weight_and_weights_that_overflow_are_named(rows):
    rows["n"] = [1e12] + [1] * 399
    with pytest.raises(cc.CommonCurveError, match="one weight dwarfs"):
        fit(rows, weights="n")
    with pytest.raises(cc.CommonCurveError, match="weights are too large"):
        fit(rows.assign(n=1e307), weights="n")


@pytest.mark.parametrize("label", ["A", "ａ", "a.", "NA"])
def test_the_summary_names_a_doubtful_label_wherever_it_occurs(rows, label):
    long = pd.concat([rows] * 30, ignore_index=True)
    assert not [note for note in fit(rows, "g").notes if "Among" in note]
    long.loc[11_990:, "g"] = label
    fitted = fit(long, "g")
    [note] = [note for note in fitted.notes if "Among the levels of 'g'" in note]
    assert repr(label) in note
    assert note in " ".join(fitted.summary().split())
    assert len(fitted.coefficients()) == 6
    assert "'P', 'p'" in fit(rows.replace({"q": "P"})).notes[-1]
    curly = rows.replace({"p": "St Mary's", "q": "St Mary\u2019s"})
    assert "kept apart" in fit(curly).notes[-1]


@pytest.mark.parametrize("term", ["I(g == 'a')", "I(x * (g != 'a'))", "s(x, by=I(g == 'a'))"])
def test_a_condition_is_refused_where_its_label_has_a_second_spelling(rows, term):
    retyped = rows.assign(g=rows["g"].mask(rows.index == 300, "A"))
    fitted = fit(rows, term)
    for attempt in lambda: fit(retyped, term), lambda: fitted.predict(retyped):
        with pytest.raises(cc.CommonCurveError, match="holds 'A', which looks like 'a'"):
            attempt()


def test_new_rows_may_be_written_another_way(rows, tmp_path):
    rows = rows.assign(flag=rows["x"] > 0, dose=[0.5, 0.5, 2, 2] * 100)
    fitted = fit(rows, "flag + C(dose) + I(g == 'a')")
    fitted.save(tmp_path / "fit.json")
    other = rows.assign(flag=rows["flag"] * 1, dose=rows["dose"].map("{:.2f}".format))
    other.rename(columns=str.upper).drop(columns="Y").to_csv(tmp_path / "new.csv")
    read = cc.ReadOptions(missing={"y": [-9]})
    for data in other, tmp_path / "new.csv":
        found = cc.load(tmp_path / "fit.json").predict(data, read=read)
        np.testing.assert_allclose(found, fitted.predict(rows))


def test_a_site_column_in_another_case_is_not_overlooked(rows):
    with pytest.raises(cc.CommonCurveError, match="not seen the site 'q'"):
        fit(rows[rows["site"] == "p"]).predict(rows.rename(columns=str.upper))
