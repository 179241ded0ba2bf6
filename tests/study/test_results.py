"""A study gives the fit to its guarded rows."""

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.cli import main
from study import studies as s

NHANES = "sbp ~ s(age) + sex + race + bmi_cat + diabetes + bp_meds"


def command(*arguments):
    assert s.in_child(lambda: main(["study", *map(str, arguments)])) == 0


def test_nhanes_in_ten_folders_gives_the_pooled_fit(shared, tmp_path):
    """Each step is a process of its own, and each site sees only its own request."""
    table, centre = pd.read_csv(shared / "nhanes.csv.gz"), tmp_path / "centre"
    s.run(tmp_path / "warm", s.hospitals())  # The children inherit the compiled loops.
    homes = {cycle: tmp_path / cycle for cycle in table["cycle"].unique()}
    for cycle, home in homes.items():
        (home / "study" / "requests").mkdir(parents=True)
        table[table["cycle"] == cycle].to_csv(home / "visits.csv", index=False)
    command("init", centre, NHANES, "--sites", ",".join(homes))
    (centre / "replies").mkdir()
    for number in (1, 2, 3):
        for cycle, home in homes.items():
            asked = f"requests/{cycle}-request-{number}.json"
            (home / "study" / asked).write_bytes((centre / asked).read_bytes())
            own = ("--site", cycle, "--records", home / "records")
            command("respond", home / "study", home / "visits.csv", *own)
            sent = f"replies/{cycle}-reply-{number}.json"
            (centre / sent).write_bytes((home / "study" / sent).read_bytes())
        command("advance", centre)
    fit = cc.load(centre / "fit.json")
    pooled = s.pooled(centre, {cycle: home / "visits.csv" for cycle, home in homes.items()}, NHANES)
    s.assert_same(fit, pooled)
    np.testing.assert_allclose(fit.curve(), pooled.curve(), rtol=0, atol=1e-8)
    for test in ("test_curve", "test_heterogeneity", "test_common_curve"):
        found, expected = getattr(fit, test)(), getattr(pooled, test)()
        assert found.statistic == pytest.approx(expected.statistic, rel=1e-8)
        assert found.p_value == pytest.approx(expected.p_value, abs=1e-8)
    assert fit.n_used > 0.98 * cc.fit(NHANES, table, site="cycle").n_used


def test_large_sites_with_tied_values_give_the_pooled_robust_errors(tmp_path):
    data = {name: rows.assign(w=rows["w"] // 4) for name, rows in s.hospitals(600).items()}
    fit = s.run(tmp_path, data)
    assert s.reply(tmp_path, "north", 3).noise == "exact"
    s.assert_same(fit, cc.fit(s.FORMULA, data))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (s.FORMULA, {"vcov": "model"}),
        (s.FORMULA, {"vcov": "model", "intercept": "common", "shared": "x"}),
        (s.FORMULA, {"vcov": "model", "method": "average"}),
        (s.FORMULA, {"vcov": "model", "weights": "weight"}),
        ("y ~ s(w, basis='gaussian') + x*sex + w:sex", {"vcov": "model"}),
        ("y ~ s(w) + s(x) + sex", {"vcov": "model"}),
        (s.FORMULA, {}),
        (s.FORMULA, {"cluster": "ward"}),
    ],
)
def test_a_gaussian_study_fits_its_grouped_rows_in_three_rounds(tmp_path, formula, options):
    more = {"ward": np.arange(120) // 4, "weight": 1 + np.arange(120) % 3}
    data = {name: rows.assign(**more) for name, rows in s.hospitals(120).items()}
    fit, pooled = (
        s.run(tmp_path, data, formula, **options),
        s.pooled(tmp_path, data, formula, **options),
    )
    assert cc.study.status(tmp_path).round == 3
    s.assert_same(fit, pooled, ["estimate", "se"] if "vcov" in options else ["estimate"])
    assert 0.7 < np.median(s.curves(fit)["se"].array / s.curves(pooled)["se"].array) < 1.4


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_events_and_counts_settle_on_the_pooled_fit(tmp_path, family):
    data = s.hospitals(150, family)
    if family == "binomial":
        data = {k: rows.assign(y=np.where(rows["y"], "yes", "no")) for k, rows in data.items()}
    found = s.run(tmp_path, data, family=family).curve()
    expected = s.pooled(tmp_path, data, family=family).curve()
    assert cc.study.status(tmp_path).round <= 12
    assert (abs(found["estimate"] - expected["estimate"]) < 0.02 * expected["se"]).all()
    assert 0.85 < (found["se"] / expected["se"]).median() < 1.2


def test_intervals_cover_the_bumps_at_fifty_sites_of_sixty_rows():
    at, covered = np.linspace(0.1, 0.9, 9), []
    for seed in range(30):
        sim = cc.simulate("bumps", n=3000, sites=50, seed=seed)
        data = dict(list(sim.data.groupby("site")))
        curve = s.in_memory(data, sim.formula, intercept="common")[0].curve(at=at)
        covered.append((curve["lower"] <= sim.curve(at)) & (sim.curve(at) <= curve["upper"]))
    assert np.mean(covered) >= 0.92


def test_files_give_the_same_fit_as_the_exchange_in_memory(tmp_path):
    data = s.hospitals()
    s.assert_same(s.run(tmp_path, data), s.in_memory(data)[0], tolerance=1e-10)


def test_grouping_that_flattens_the_curve_is_noted(tmp_path):
    sim = cc.simulate("bumps", n=240, sites=10, noise=0.05, seed=1)
    fit = s.run(tmp_path, {str(k): rows for k, rows in sim.data.groupby("site")}, sim.formula)
    assert any("may flatten the curve" in note for note in fit.notes)


def test_a_sparse_study_needs_each_sites_consent_and_finds_the_columns(tmp_path):
    sim = cc.simulate("chain", n=600, sites=3, p=40, noise=1, seed=2)
    data = {str(site): rows for site, rows in sim.data.groupby("site")}
    cc.study.init(tmp_path, sim.formula, sites=list(data), sparse="x*")
    with pytest.raises(cc.CommonCurveError, match="--allow-scores"):
        cc.study.respond(tmp_path, data["1"], site="1")
    assert not (tmp_path / "replies").exists()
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
    data = s.hospitals()
    rest = {name: rows for name, rows in data.items() if name != "east"}
    s.reach(tmp_path / "a", data, number)
    s.answer(tmp_path / "a", rest)
    assert cc.study.advance(tmp_path / "a").waiting == ["east"]
    status = cc.study.advance(tmp_path / "a", drop="east")
    assert cc.study.advance(tmp_path / "a", drop="east") == status
    fit = s.finish(tmp_path / "a", rest)
    s.assert_same(fit, s.run(tmp_path / "b", rest), tolerance=1e-12)
    assert f"'east' was dropped in round {number}" in " ".join(fit.notes)
    assert fit.rows.set_index("site").loc["east", "used"] == 0


def test_rows_outside_the_range_are_withheld_and_reported(tmp_path):
    data = s.hospitals()
    fit = s.run(tmp_path, data, "y ~ s(w, range=(30, 80))")
    found = fit.rows.set_index("site")["withheld: w outside range="]
    assert dict(found) == {name: (rows["w"] < 30).sum() for name, rows in data.items()}


def test_site_names_are_never_paths(tmp_path):
    names = ("../../up", "St Mary's", "st mary's", "/")
    fit = s.run(tmp_path / "deep" / "study", s.hospitals(names=names))
    assert set(fit.rows["site"]) == set(names)
    assert {path.parent.name for path in s.snapshot(tmp_path)} == {"study", "requests", "replies"}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (s.FORMULA, {"method": "projected"}, "Use method='pooled'"),
        (s.FORMULA, {"method": "average", "splits": 2}, "cannot use splits="),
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
    s.hospital(0).to_csv(file, sep=";", decimal=",", index=False)
    assert "Expect 3 rounds" in said("init", study, s.FORMULA, "--sites", "north, south")
    assert "20 groups of 'w'" in said("respond", study, file, "--site", "north")
    assert "Waiting for: 'south'" in said("status", study)
    assert "Round 2 is open" in said("advance", study, "--drop", "south")
