"""A study gives the fit to its guarded rows, in few rounds."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.cli import main
from commoncurve.engine.fitting import summed
from study import studies as s
from validation import unmasked

NHANES = "sbp ~ s(age) + sex + race + bmi_cat + diabetes + bp_meds"
STROKE = "dead14 ~ s(sbp) + age + conscious + aspirin"


def assert_near(fit, raw, errors):
    """The curve inside its range, and the shared terms, in standard errors of `raw`."""
    curve = fit.curve()
    expected = raw.curve(curve.iloc[:, 0])
    assert (abs(curve["estimate"] - expected["estimate"]) < errors * expected["se"]).all()
    found, expected = (f.coefficients().query("site.isna()") for f in (fit, raw))
    assert (abs(found["estimate"] - expected["estimate"]) < errors * expected["se"]).all()
    np.testing.assert_allclose(found["se"], expected["se"], rtol=0.08)


def test_nhanes_in_ten_folders_gives_the_fit_to_the_raw_rows(shared, tmp_path):
    """Each site sees only its own request."""
    table, centre = pd.read_csv(shared / "nhanes.csv.gz"), tmp_path / "centre"
    data = dict(list(table.groupby("cycle")))
    cc.study.init(centre, NHANES, sites=list(data))
    for number in (1, 2, 3):
        for cycle, rows in data.items():
            home, asked = tmp_path / cycle, f"requests/{cycle}-request-{number}.json"
            (home / "requests").mkdir(parents=True, exist_ok=True)
            (home / asked).write_bytes((centre / asked).read_bytes())
            sent = cc.study.respond(home, rows, site=cycle).path
            (centre / "replies" / sent.name).write_bytes(sent.read_bytes())
        status = cc.study.advance(centre)
    fit, raw = cc.load(status.fit), cc.fit(NHANES, data)
    s.assert_same(fit, raw)
    np.testing.assert_allclose(fit.curve()["se"], raw.curve()["se"], rtol=0.02)
    assert fit.n_used == raw.n_used
    assert fit.rows["dropped"].sum() == len(table) - raw.n_used
    found, expected = (f.test_heterogeneity().table for f in (fit, raw))
    np.testing.assert_allclose(found["q"], expected["q"], rtol=0.1)


def test_the_stroke_trials_largest_hospitals_keep_their_unconscious_patients(shared, tmp_path):
    table = pd.read_csv(shared / "ist.csv.gz")
    largest = table["hospital"].value_counts().index[:8]
    data = {str(name): table[table["hospital"] == name] for name in largest}
    options = {"family": "binomial", "shared": "*"}
    fit, raw = s.run(tmp_path, data, STROKE, **options), cc.fit(STROKE, data, **options)
    assert cc.study.status(tmp_path).round <= 6
    assert fit.n_used >= 0.997 * raw.n_used
    assert "conscious[T.unconscious]" in set(fit.coefficients()["term"])
    assert_near(fit, raw, 0.5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (s.FORMULA, {}),
        (s.FORMULA, {"vcov": "model"}),
        (s.FORMULA, {"vcov": "model", "intercept": "common", "shared": "x"}),
        (s.FORMULA, {"vcov": "model", "weights": "weight"}),
        ("y ~ s(w, basis='gaussian') + x*sex + w:sex", {"vcov": "model"}),
        ("y ~ s(w, k=8, penalty=0.001) + s(x) + sex", {"shared": "sex"}),
        (s.FORMULA, {"cluster": "ward", "shared": "x"}),
    ],
)
def test_a_gaussian_study_fits_its_guarded_rows_in_three_rounds(tmp_path, formula, options):
    more = {"ward": np.arange(120) // 4, "weight": 1 + np.arange(120) % 3}
    data = {name: rows.assign(**more) for name, rows in s.hospitals(120).items()}
    data = {name: rows.assign(ward=name + rows["ward"].astype(str)) for name, rows in data.items()}
    fit = s.run(tmp_path, data, formula, **options)
    pooled = s.pooled(tmp_path, data, formula, **options)
    assert cc.study.status(tmp_path).round == 3
    s.assert_same(fit, pooled)
    ratios = s.curves(fit)["se"].array / s.curves(pooled)["se"].array
    if "vcov" in options:
        np.testing.assert_allclose(ratios, 1, rtol=1e-8)
        found, expected = (f.test_curve("linear", "w").p_value for f in (fit, pooled))
        assert found == pytest.approx(expected, rel=1e-6)
    assert 0.7 < np.median(ratios) < 1.3
    found, expected = (f.coefficients().query("term != '(Intercept)'") for f in (fit, pooled))
    np.testing.assert_allclose(found["se"], expected["se"], rtol=0.05)
    assert fit.statistics["deviance"] == pytest.approx(pooled.statistics["deviance"], rel=1e-8)


@pytest.mark.parametrize(("scale", "level"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
def test_the_outcomes_unit_and_origin_cost_no_precision(tmp_path, scale, level):
    data = {k: rows.assign(y=rows["y"] * scale + level) for k, rows in s.hospitals().items()}
    options = {"shared": "x", "intercept": "common" if level else "site"}
    fit, pooled = s.run(tmp_path, data, **options), s.pooled(tmp_path, data, **options)
    s.assert_same(fit, pooled, 1e-8 * scale + 1e-15 * level)
    found, expected = (f.coefficients().iloc[0] for f in (fit, pooled))
    assert found["upper"] == pytest.approx(expected["upper"], rel=1e-4, abs=0)


@pytest.mark.parametrize(("scale", "message"), [(1e-17, "too small"), (1e18, "too large")])
def test_an_outcome_beyond_the_masks_range_is_refused(tmp_path, scale, message):
    data = {k: rows.assign(y=rows["y"] * scale) for k, rows in s.hospitals().items()}
    with pytest.raises(cc.CommonCurveError, match=f"{message} to mask. Rescale"):
        s.run(tmp_path, data)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("binomial", {}),
        ("binomial", {"intercept": "common", "shared": "x"}),
        ("poisson", {"shared": "sex"}),
    ],
)
def test_events_and_counts_settle_on_the_pooled_fit(tmp_path, family, options):
    data, options = s.hospitals(150, family), {"family": family, **options}
    if family == "binomial":
        data = {k: rows.assign(y=np.where(rows["y"], "yes", "no")) for k, rows in data.items()}
    fit, pooled = s.run(tmp_path, data, **options), s.pooled(tmp_path, data, **options)
    assert cc.study.status(tmp_path).round <= 6
    assert_near(fit, pooled, 0.05)
    assert 0.9 < (fit.curve()["se"] / pooled.curve()["se"]).median() < 1.1
    rows = {"east": cc.study.guarded_rows(tmp_path, data["east"], site="east")}
    found, expected = (f.predict(rows, interval=True) for f in (fit, pooled))
    assert (abs(found["estimate"] - expected["estimate"]) < 0.05 * expected["se"]).all()
    assert 0.9 < (found["se"] / expected["se"]).median() < 1.1
    assert fit.statistics["events"] == pooled.statistics["events"]


def test_a_step_that_overshoots_is_halved(monkeypatch):
    data, solve, calls = s.hospitals(100, "poisson"), summed.solve_totals, []
    expected = unmasked.study(s.FORMULA, data, family="poisson")[0]

    def too_far(*arguments, **options):
        calls.append(found := solve(*arguments, **options))
        found.fit.theta *= 4 if len(calls) == 2 else 1
        return found

    monkeypatch.setattr(summed, "solve_totals", too_far)
    fit, rounds = unmasked.study(s.FORMULA, data, family="poisson")
    assert rounds - 1 > len(calls)
    assert_near(fit, expected, 0.1)


@pytest.mark.filterwarnings("ignore:No rows were used")
def test_among_many_sites_one_of_ten_rows_or_no_events_counts_without_a_table(tmp_path):
    data = s.hospitals(80, "binomial", names="abcde")
    data["a"], data["b"] = data["a"][:10], data["b"].assign(y=0.0)
    options = {"family": "binomial", "shared": "*"}
    fit = s.run(tmp_path, data, **options)
    assert fit.n_used == 330 and not cc.study.status(tmp_path).declined
    table = fit.coefficients().dropna(subset="site")
    assert list(table.loc[table["estimate"].isna(), "site"]) == ["a", "b"]
    assert table["note"].iloc[0] == table["note"].iloc[1]
    assert_near(fit, s.pooled(tmp_path, data, **options), 0.2)


def test_a_shared_level_with_no_events_has_no_estimate():
    data = s.hospitals(100, "binomial")
    for rows in data.values():
        rows.loc[:5, ["sex", "y"]] = "X", 0.0
    fit, rounds = unmasked.study(s.FORMULA, data, family="binomial", shared="sex")
    table = fit.coefficients().set_index("term")
    assert "separated" in table.loc["sex[T.X]", "note"] and table.loc["sex[T.M]", "se"] > 0
    assert rounds <= 8


def test_clusters_that_mislead_the_smoothness_cost_a_further_round():
    rng, data = np.random.default_rng(0), {}
    for name in "abc":
        w, effect = np.repeat(rng.random(40), 10), np.repeat(rng.normal(size=40), 10)
        data[name] = pd.DataFrame({"w": w, "y": effect + rng.normal(size=400) / 3, "ward": w})
    fit, rounds = unmasked.study("y ~ s(w)", data, cluster="ward")
    assert rounds == 4 and fit.edf < 4 < unmasked.study("y ~ s(w)", data)[0].edf


def test_tests_between_sites_use_the_tables(tmp_path):
    data = s.hospitals(200, names=("north", "south", "east", "west"))
    data["west"]["y"] += data["west"]["x"] + 1.2 * np.cos(data["west"]["w"] / 10)
    fit = s.run(tmp_path, data)
    assert "west" in fit.test_heterogeneity("x").table["sites_differing"][0]
    test = fit.test_common_curve()
    assert test.p_value < 1e-4 and test.table.set_index("site")["p_value"].idxmin() == "west"
    for by_site in (
        lambda: fit.coefficients(boosted=False),
        lambda: fit.test_curve(statistic="mean"),
        lambda: fit.plot("departures"),
    ):
        with pytest.raises(cc.CommonCurveError, match="a study has only totals"):
            by_site()
    fit.report(tmp_path / "report.html")
    assert "from a p-value of each" in (tmp_path / "report.html").read_text("utf-8")


def test_files_give_the_same_fit_as_the_exchange_in_memory(tmp_path):
    data = s.hospitals(family="binomial")
    found = s.run(tmp_path, data, family="binomial")
    expected = unmasked.study(s.FORMULA, data, family="binomial")[0]
    assert_near(found, expected, 0.05)


def test_every_row_left_out_is_counted_once(tmp_path):
    data = s.hospitals()
    data["north"].loc[0, "sex"], data["south"].loc[[0, 1], "sex"] = "X", "Y"
    data["east"].loc[0, "w"], data["east"].loc[1, "x"] = 500.0, np.nan
    data["north"].loc[10:16, "y"] = np.nan
    fit = s.run(tmp_path, data)
    assert "withheld 4 row(s)" in fit.summary()
    assert fit.rows.drop(columns="site").sum().to_dict() == {
        "read": 180,
        "used": 168,
        "dropped": 12,
        "missing y": 7,
        "missing or unusable values": 1,
        "withheld: outlying w": 1,
        "withheld: rare value of sex": 3,
    }
    assert fit.n_used == fit.statistics["rows"] == 168
    s.assert_same(fit, s.pooled(tmp_path, data))


def test_grouping_that_flattens_the_curve_widens_its_intervals(tmp_path):
    sim = cc.simulate("bumps", n=240, sites=10, noise=0.05, seed=1)
    data = {str(k): rows for k, rows in sim.data.groupby("site")}
    fit, pooled = s.run(tmp_path, data, sim.formula), s.pooled(tmp_path, data, sim.formula)
    assert any("may flatten the curve" in note for note in fit.notes)
    s.assert_same(fit, pooled)
    peak = fit.curve()["estimate"].idxmax()
    assert fit.curve()["se"][peak] > 1.3 * pooled.curve()["se"][peak]


def test_a_sparse_study_needs_each_sites_consent_and_finds_the_columns(tmp_path):
    sim = cc.simulate("chain", n=600, sites=3, p=40, noise=1, seed=2)
    data = {str(site): rows for site, rows in sim.data.groupby("site")}
    cc.study.init(tmp_path, sim.formula, sites=list(data), sparse="x*")
    with pytest.raises(cc.CommonCurveError, match="--allow-scores"):
        cc.study.respond(tmp_path, data["1"], site="1")
    assert not any((tmp_path / "replies").iterdir())
    fit = s.finish(tmp_path, data, allow_scores=True)
    assert {"x1", "x2", "x3", "x5"} <= set(fit.selected()["term"])


def test_a_sparse_study_of_the_mice_finds_the_known_locus(shared, tmp_path):
    places = pd.read_csv(shared / "mice_map.csv.gz")
    name, chromosome, position = (places[column] for column in places.columns[:3])
    fourth = chromosome.astype(str) == "4"
    columns = ["alp", "weight", "sex", "batch", *name[fourth]]
    mice = pd.read_csv(shared / "mice.csv.gz", usecols=columns, engine="pyarrow")
    fit = s.run(
        tmp_path, dict(list(mice.groupby("batch"))), "alp ~ s(weight) + sex", sparse="snp_*"
    )
    assert set(fit.selected()["term"]) & set(name[fourth & position.between(84, 87)])


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_dropped_site_leaves_nothing_in_the_fit(tmp_path, number):
    data = s.hospitals(names=("north", "south", "east", "west"))
    rest = {name: rows for name, rows in data.items() if name != "east"}
    s.reach(tmp_path / "a", data, number)
    s.answer(tmp_path / "a", rest)
    assert cc.study.advance(tmp_path / "a").waiting == ["east"]
    status = cc.study.advance(tmp_path / "a", drop="east")
    assert cc.study.advance(tmp_path / "a", drop="east") == status
    fit = s.finish(tmp_path / "a", rest)
    s.assert_same(fit, s.pooled(tmp_path / "a", rest))
    if number < 3:  # No total held the site, so the brackets need not move.
        s.assert_same(fit, s.run(tmp_path / "b", rest), tolerance=1e-12)
    assert f"'east' was dropped in round {number}" in " ".join(fit.notes)
    assert fit.rows.set_index("site").loc["east", "used"] == 0


def test_rows_outside_the_range_are_withheld_and_reported(tmp_path):
    data = s.hospitals()
    fit = s.run(tmp_path, data, "y ~ s(w, range=(34, 80))")
    found = fit.rows.set_index("site")["withheld: w outside range="]
    assert dict(found) == {name: (rows["w"] < 34).sum() for name, rows in data.items()}


def test_site_names_are_never_paths(tmp_path):
    names = ("../../up", "St Mary's", "st mary's", "/")
    fit = s.run(tmp_path / "deep" / "study", s.hospitals(names=names))
    assert set(fit.rows["site"]) == set(names)
    assert {path.parent.name for path in s.snapshot(tmp_path)} == {"study", "requests", "replies"}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (s.FORMULA, {"method": "projected"}, "Use method='pooled'"),
        (s.FORMULA, {"method": "average"}, "cannot use method='average'"),
        (s.FORMULA, {"site": "ward"}, "no site column"),
        ("y ~ s(w) + I(w*x)", {}, "w:x"),
        (s.FORMULA, {"sites": ["a", "a"]}, "twice"),
        (s.FORMULA, {"sites": ["a", ""]}, "site's name"),
        (s.FORMULA, {"famly": "binomial"}, "Did you mean 'family'"),
    ],
)
def test_init_refuses_what_a_study_cannot_do(tmp_path, formula, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        cc.study.init(tmp_path, formula, **{"sites": ["a"], **options})
    assert not s.snapshot(tmp_path)


def test_the_commands_say_what_happens(tmp_path, capsys):
    def said(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["study", *map(str, arguments)])
        assert stop.value.code == 0
        return capsys.readouterr().out

    study, file = tmp_path / "study", tmp_path / "north.csv"
    s.hospital(0, 400).to_csv(file, sep=";", decimal=",", index=False)
    assert "Expect 3 rounds" in said("init", study, s.FORMULA, "--sites", "north, south")
    assert (study / "replies").is_dir()
    assert "20 groups of 'w'" in said("respond", study, file, "--site", "north")
    assert "Waiting for: 'south'" in said("status", study)
    assert "Round 2 is open" in said("advance", study, "--drop", "south")
    assert "masks hide nothing" in said("respond", study, file, "--site", "north", "--no-table")
    said("advance", study)
    said("respond", study, file, "--site", "north")
    assert "Done in 3 rounds" in said("advance", study, "--watch")
    assert cc.load(study / "fit.json").coefficients()["estimate"].isna().all()
