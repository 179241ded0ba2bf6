"""Many outcomes at once, against each one's own fit."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import false_discovery_control

import commoncurve as cc
from commoncurve import cli
from validation import many

FORMULA, NAMES = "~ s(age) + sex", [f"gene {k}" for k in (10, 2, 3, 4, 5, 6)]


def people(rows=400, seed=0, sites=4):
    """One outcome has gaps, one lacks a site, one has a step and one needs more knots."""
    rng = np.random.default_rng(seed)
    site, age = rng.integers(sites, size=rows), rng.uniform(18, 90, rows).round(1)
    y = rng.normal(site, 1 + site / 3, (6, rows)) + np.outer([0, 1, 1, 0, 0, 0], np.sin(age / 15))
    y[3:5] += 4 * (age > 50), 5 * np.sin(age)
    y[1, ::7], y[2, site == 2], age[::50] = np.nan, np.nan, np.nan
    table = pd.DataFrame({"site": site, "age": age, "sex": rng.choice(["F", "M"], rows)})
    return table.assign(bmi=rng.lognormal(size=rows), **dict(zip(NAMES, y, strict=True)))


@cache
def fitted():
    return cc.fit_many(FORMULA, people(), "gene*", site="site", shared="sex")


@pytest.mark.parametrize(
    "formula, options",
    [
        (FORMULA, {"site": "site"}),
        (FORMULA, {"site": "site", "shared": "*", "intercept": "common"}),
        ("~ s(age, by=sex) + sex + offset(bmi)", {}),
        ("~ s(age, knots=4) + cut(bmi, 3)", {"site": "site", "subset": "age > 30"}),
        ("~ age + sex", {"site": "site", "shared": "sex"}),
    ],
)
def test_each_outcome_has_its_own_fit(formula, options, no_band):
    rows = people()
    fits = cc.fit_many(formula, rows, "gene*", **options)
    assert list(fits) == NAMES
    tests, coefficients = fits.tests().set_index("outcome"), fits.coefficients()
    for name, fit in fits.items():
        own = cc.fit(f"`{name}` {formula}", rows, **options)
        pairs = [(coefficients[coefficients.outcome == name], own.coefficients())]
        pairs += [(fit.curve(smooth=s), own.curve(smooth=s)) for s in own.smooths]
        for ours, theirs in pairs:
            moved = (ours.estimate.values - theirs.estimate) / theirs.se
            assert ours.estimate.isna().sum() == moved.isna().sum() and abs(moved).max() < 0.01
            assert_allclose(ours.se, theirs.se, 1e-3)
            assert_allclose(ours.upper - ours.lower, theirs.upper - theirs.lower, 1e-3)
        expected = own.test_terms().set_index("term").loc[tests.term[[name]]]
        assert_allclose(np.log(tests.p_value[[name]]), np.log(expected.p_value), 1e-3, 1e-3)
        assert_allclose(tests.statistic[[name]], expected.statistic, 1e-3)
        assert fit.rows.used.tolist() == own.rows.used.tolist()


def test_the_tables_are_those_of_each_fit():
    fits = fitted()
    curves, bends = fits.curves([30, 70], reference=50), fits.tests(null="linear")
    for k, fit in enumerate(fits.values()):
        expected = fit.curve([30, 70], reference=50, band=False)
        assert_allclose(curves.iloc[2 * k : 2 * k + 2, 1:], expected)
        assert bends.p_value[k] == pytest.approx(fit.test_curve("linear").p_value)
    sexes = fits.tests("sex")
    assert_allclose(sexes.p_value, [fit.table().p_value[0] for fit in fits.values()])
    assert_allclose(sexes.q_value, false_discovery_control(sexes.p_value))
    assert "gene 2" in fits["gene 2"].summary()


def test_outcomes_may_be_held_apart(tmp_path):
    rows = people().assign(person=lambda table: "p" + table.index.astype(str))
    rows[["person", *NAMES]].sample(frac=1, random_state=0).to_csv(path := tmp_path / "genes.csv")
    options, bare = {"site": "site", "shared": "sex"}, rows.drop(columns=NAMES)
    by_id = cc.fit_many(FORMULA, bare, path, id="person", **options)
    by_place = cc.fit_many(FORMULA, bare, rows[NAMES].to_numpy(), **options)
    for fits, apart in (by_id, path), (by_place, rows[NAMES].to_numpy()):
        assert_allclose(fits.tests().p_value, fitted().tests().p_value, 1e-4)
        assert_allclose(fits.harmonise(bare, outcomes=apart), fitted().harmonise(rows), 1e-5, 1e-6)


def test_harmonising_is_combat():
    """Johnson, Li and Rabinovic's steps, on a dense regression with a column for each site."""
    rows = people().dropna(subset="age").fillna(dict.fromkeys(NAMES, 0.0))
    y, marks = rows[NAMES].to_numpy(), pd.get_dummies(rows.site).to_numpy(float)
    x, sizes = rows[["age", "bmi"]].to_numpy(), marks.sum(axis=0)[:, None]
    beta = np.linalg.lstsq(design := np.hstack([marks, x]), y)[0]
    mean, sd = marks.mean(axis=0) @ beta[:4] + x @ beta[4:], (y - design @ beta).std(axis=0)
    z = pd.DataFrame((y - mean) / sd).groupby(rows.site.values)
    found, spread = z.mean().values, z.var().values
    centre, between = found.mean(1, keepdims=True), found.var(1, ddof=1, keepdims=True)
    m, v = spread.mean(1, keepdims=True), spread.var(1, ddof=1, keepdims=True)
    a, b, squares = 2 + m**2 / v, m + m**3 / v, spread
    for _ in range(100):
        shift = (sizes * between * found + squares * centre) / (sizes * between + squares)
        misfit = marks.T @ (z.obj.values - marks @ shift) ** 2
        squares = (b + misfit / 2) / (sizes / 2 + a - 1)
    expected = mean + sd * (z.obj.values - marks @ shift) / np.sqrt(marks @ squares)
    ours = cc.fit_many("~ age + bmi", rows, NAMES, site="site").harmonise(rows)
    assert_allclose(ours, expected, atol=1e-6)
    assert ours.index.equals(rows.index)


def test_new_people_have_standard_z_scores():
    scores = fitted().z_scores(new := people(8000, seed=1))
    assert scores.isna().equals(new[NAMES].isna().apply(lambda gaps: gaps | new.age.isna()))
    by_site = scores[NAMES[:3]].groupby(new.site)
    assert 0.9 < by_site.std().mean(axis=None) < 1.1 and abs(by_site.mean()).max(axis=None) < 0.35
    assert list(fitted().z_scores(new.drop(columns=NAMES[1:]))) == NAMES[:1]


def test_false_discoveries_stay_within_their_rate():
    rows = people(300, sites=10).dropna(subset="age")
    y = many.uneven(rng := np.random.default_rng(0), rows, 4000)
    y += np.outer(np.sin(rows.age / 12), 0.35 * (true := rng.uniform(size=4000) < 0.3))
    found = cc.fit_many(FORMULA, rows[many.PEOPLE], y, site="site").tests().q_value < 0.05
    assert 0.015 < (~true[found]).mean() < 0.05 and found[true].mean() > 0.5


def test_planted_effects_of_scanners_are_removed(shared):
    found = many.planted(pd.read_csv(shared / "cortex.csv.gz"))
    for figure in "SD of the sites' means", "SD of their log SDs", "RMS error of the curves":
        assert found[f"{figure}, harmonised"] < min(0.1, found[f"{figure}, planted"] / 4)


def test_an_outcome_that_cannot_be_fitted_spares_the_others():
    rows = people().assign(gene_flat=1.0, gene_none=np.nan, gene_huge=1e200)
    with pytest.warns(cc.CommonCurveWarning, match="3 outcome"):
        fits = cc.fit_many(FORMULA, rows, "gene*", site="site", shared="sex")
    assert list(fits) == NAMES == list(fits.harmonise(rows)) and "gene_flat" not in fits
    assert_frame_equal(fits.tests(), fitted().tests())
    with pytest.raises(KeyError, match="is constant"):
        fits["gene_flat"]


@pytest.mark.parametrize(
    "ask, message",
    [
        (lambda r: cc.fit_many("bmi ~ s(age)", r, "gene*"), "no left side"),
        (lambda r: cc.fit_many(FORMULA, r, "genes*"), r"outcomes='genes\*' matches no column"),
        (lambda r: cc.fit_many(FORMULA, r, []), "names no column"),
        (lambda r: cc.fit_many("~ s(age)", r, "sex"), "outcomes= takes only numbers"),
        (lambda r: cc.fit_many("~ te(age, bmi)", r, "gene*"), "For surfaces"),
        (lambda r: cc.fit_many("~ age + (1 | site)", r, "gene*"), "random effects"),
        (lambda r: cc.fit_many(FORMULA, r[:3], "gene*"), "No outcome can be fitted"),
        (lambda r: cc.fit_many(FORMULA, r.assign(**{".imp": r.site}), "gene*"), "imputations"),
        (lambda r: cc.fit_many(FORMULA, r, "gene*").harmonise(r), "this fit has one"),
        (lambda r: fitted().harmonise(r.assign(site=9)), "has not seen '9' as a site"),
        (lambda r: fitted().z_scores(r.assign(sex="f")), "Did you mean 'F'"),
        (lambda r: fitted().z_scores(r.drop(columns=NAMES)), "none of the outcomes"),
        (lambda r: fitted().tests("ag"), "no term 'ag'"),
        (lambda r: fitted().tests("sex", "linear"), "test of a curve"),
        (lambda r: fitted()["gene 2"].test_common_curve(), "Fit this one outcome"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        ask(people())


def test_the_command_writes_what_python_gives(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    people().rename(columns={NAMES[0]: "=gene"}).to_csv("rows.csv", index=False)
    given = "rows.csv --outcomes *gene* --site site --shared sex --harmonise --out out"
    cli.app(["fit-many", FORMULA, *given.split()], standalone_mode=False)
    assert "4 of 6 outcomes have a q-value under 0.05" in capsys.readouterr().out
    tests, loaded = pd.read_csv("out/tests.csv"), cc.load("out/fits.json")
    assert tests.outcome[0] == "'=gene" and "gene 4" in Path("out/strongest.svg").read_text()
    for table in tests, loaded.tests():
        assert_allclose(table.q_value, fitted().tests().q_value, 1e-5)
    assert_allclose(pd.read_csv("out/curves.csv").upper, loaded.curves().upper)
    assert_allclose(pd.read_csv("out/z_scores.csv"), fitted().z_scores(people()), atol=1e-6)
    with pytest.raises(cc.CommonCurveError, match="many outcomes"):
        cli.app(["show", "out/fits.json"], standalone_mode=False)


def test_the_plot_has_the_strongest_curves():
    matplotlib.use("agg")
    titles = [ax.get_title("left") for ax in fitted().plot(2).axes]
    assert [*filter(None, titles)] == fitted().tests().nsmallest(2, "p_value").outcome.tolist()
    pyplot.close("all")


def test_the_first_format_opens():
    loaded = cc.load(Path(__file__).parent / "fixtures" / "saved" / "many-1.json")
    made = cc.fit_many("~ s(age, k=5) + sex", people(), NAMES[:2], site="site")
    assert_allclose(loaded.coefficients().upper, made.coefficients().upper, 1e-3)
    assert_allclose(loaded.curves().upper, made.curves().upper, atol=1e-3)
    assert_allclose(loaded.harmonise(people()), made.harmonise(people()), atol=1e-3)
