"""Plans, codebooks, and hospitals that each code their extracts in their own way."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.cli import main
from study import studies as s
from validation.private import EFFECTS, Design

PLAN = """
[codebook]
age = {range = [18, 100], unit = "years"}
sex = {levels = ["F", "M"]}
hba1c = {range = [0, 20], median = [4.5, 8], unit = "%"}
diabetes = {range = [0, 1]}
treated = {levels = [0, 1]}
time = {range = [0, 3], unit = "years"}
event = {range = [0, 1]}

[tables.first]
columns = ["age", "sex", "hba1c"]
by = "treated"

[models.main]
formula = "Surv(time, event) ~ s(age) + sex + diabetes + treated"
shared = "*"
share = 2

[models.older]
formula = "Surv(time, event) ~ age + sex + diabetes + treated"
shared = "*"
subset = "age >= 40"

[models.glucose]
formula = "Surv(time, event) ~ s(age) + sex + diabetes + log(hba1c + 1) + treated"
shared = "*"

[models.logistic]
formula = "event ~ s(age) + sex + diabetes + treated"
family = "binomial"
shared = "*"

[margins.survival]
model = "main"
values = {treated = [0, 1]}
times = [0.5, 1, 2]
"""
# How each hospital writes its extract, and its own file that says so.
CODINGS = {
    "a": (lambda r: r, ""),
    "b": (
        lambda r: r.assign(age=r.age * 12).rename(columns={"age": "AGE_M"}),
        'age = "AGE_M / 12"',
    ),
    "c": (lambda r: r.assign(sex=1 + (r.sex == "F")), 'sex = {recode = {1 = "M", 2 = "F"}}'),
    "d": (lambda r: r.assign(time=r.time * 365), 'time = "time / 365"'),
    "e": (
        lambda r: r.assign(treated=r.treated > 0, sex=r.sex.str.lower()).rename(columns=str.upper),
        "",
    ),
    "f": (
        lambda r: r.assign(
            event=np.where(r.event, "dead", "alive"), hba1c=(r.hba1c - 2.15) * 10.929
        ),
        'event = "event == \'dead\'"\nhba1c = "hba1c / 10.929 + 2.15"',
    ),
}
DESIGN = Design("survival", 6, 5000)


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([*map(str, arguments)])
    return ended.value.code


@pytest.fixture
def network(tmp_path, monkeypatch):
    """A folder with the plan, and each hospital's files. It gives the rows in one coding."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plan.toml").write_text(PLAN)
    rows = DESIGN.draw(0)[0]
    for (site, (coded, columns)), (_, own) in zip(
        CODINGS.items(), rows.groupby("site"), strict=True
    ):
        coded(own).to_csv(f"{site}.csv", index=False, sep=";" if site == "d" else ",")
        (tmp_path / f"{site}.toml").write_text(columns)
    assert command("study", "init", "study", "plan.toml", "--sites", ",".join(CODINGS)) == 0
    return rows


def test_six_hospitals_finish_a_whole_plan_with_one_approval_each(network, tmp_path):
    shown, quick = [], {"seconds": 0.1, "say": lambda _: None}

    def hospital(site):
        own = {"site": site, "columns": f"{site}.toml", "records": tmp_path / f"records of {site}"}
        return cc.study.watch_requests(
            "study", f"{site}.csv", approve=lambda text: not shown.append(text), **own | quick
        )

    with ThreadPoolExecutor(6) as pool:
        ended = pool.map(hospital, CODINGS)
        status = cc.study.watch_replies("study", **quick)
        assert all(response.ended for response in ended)
    assert (
        len(shown) == 6
        and "'a', 'b', 'c', 'd', 'e', 'f'" in shown[0]
        and "epsilon = 8.0" in shown[0]
    )
    assert not status.failed and status.round <= 10
    for name in "main", "older", "glucose", "logistic":
        row = cc.load(status.results[name]).coefficients().set_index("term").loc["treated[T.1]"]
        assert abs(row.estimate - EFFECTS["treated"]) < 5 * row.se < 1
    first = pd.read_csv(status.results["first"]).set_index(["variable", "group"])
    assert abs(first.loc[("age", "(all)"), "mean"].item() - network.age.mean()) < 0.5
    curves = pd.read_csv(status.results["survival"]).query("time <= 1")
    assert (abs(1 - curves.estimate - DESIGN.risks(network).ravel()) < 5 * curves.se).all()
    assert len([*tmp_path.glob("study/replies/*")]) == 6 * status.round


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("b", "no column 'age'"),
        ("c", "'sex' holds '[12]', '[12]', and may hold 'F', 'M'"),
        ("d", "'time' runs from.*not from 0 to 3 years. Is it in another unit"),
        ("f", "event"),
    ],
)
def test_a_wrong_unit_or_level_stops_at_its_site(network, tmp_path, site, words):
    before = s.snapshot(tmp_path)
    for step in cc.study.check, cc.study.respond:
        with pytest.raises(cc.CommonCurveError, match=words):
            step("study", f"{site}.csv", site=site)
    assert s.snapshot(tmp_path) == before
    assert command("study", "check", "plan.toml", f"{site}.csv", "--columns", f"{site}.toml") == 0


def test_a_unit_inside_the_range_is_caught_and_a_few_strays_are_moved(network):
    with pytest.raises(cc.CommonCurveError, match=r"'hba1c' has the median 0\.05"):
        cc.study.check("plan.toml", network.assign(hba1c=network.hba1c / 100))
    network.loc[:4, "age"] = 104
    assert "5 value(s) of 'age' were moved" in cc.study.check("plan.toml", network)


def test_follow_up_may_be_the_time_between_dates():
    dates = pd.DataFrame(
        {"in": ["2020-01-01"] * 20, "out": pd.date_range("2020-01-02", periods=20)}
    )
    book = {
        "days": {"range": [0, 30], "median": [10, 11]},
        "x": {"range": [0, 1]},
        "e": {"levels": [0, 1]},
    }
    plan = {"codebook": book, "models": {"m": {"formula": "Surv(days, e) ~ x"}}}
    rows = dates.assign(x=0.5, e=1, **{"in": pd.to_datetime(dates["in"])})
    assert "20 complete rows" in cc.study.check(plan, rows, columns={"days": "out - `in`"})


def test_a_drafted_codebook_shows_no_value_and_starts_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = s.hospital(0, 200).assign(patient_id=range(200), seen=pd.Timestamp("2020-01-01"))
    rows.to_csv("rows.csv", index=False)
    drafted = cc.study.draft_codebook("rows.csv")
    assert [*drafted] == ["y", "w", "x", "sex"] and drafted["w"]["range"] == (20, 80)
    assert command("study", "codebook", "rows.csv", "--out", "book.toml") == 0
    assert (
        command(
            "study",
            "init",
            "s",
            s.FORMULA,
            "--sites",
            "a",
            "--codebook",
            "book.toml",
            "--exact",
            "--shared",
            "x",
        )
        == 0
    )
    for _ in range(4):
        assert command("study", "respond", "s", "rows.csv", "--site", "a", "--allow-exact") == 0
        assert command("study", "advance", "s") == 0
    assert s.gaps(cc.load("s/fit.json"), cc.fit(s.FORMULA, {"a": rows}, shared="x"))[0] < 0.01
    shutil.rmtree("s")


MODEL = {"models": {"m": {"formula": s.FORMULA}}}


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (MODEL | {"codebook": None}, "needs a codebook"),
        (MODEL | {"codebook": s.CODEBOOK | {"x": {"range": [1, 0]}}}, "'x'.*the lower first"),
        (MODEL | {"codebook": s.CODEBOOK | {"x": {"rnage": [0, 1]}}}, "'x'.*rnage"),
        (MODEL | {"codebook": s.CODEBOOK | {"sex": {"levels": ["F", "f"]}}}, "all different"),
        (MODEL | {"epsilon": -1}, "epsilon"),
        (MODEL | {"epsilon": 0}, "epsilon"),
        (MODEL | {"epsilon": 2, "exact": True}, "no epsilon"),
        (MODEL | {"cluster": "id"}, "most rows of one person"),
        (MODEL | {"modles": {}}, "modles"),
        (MODEL | {"margins": {"r": {"model": "n"}}}, "needs a model 'n'"),
        (
            MODEL | {"margins": {"r": {"model": "m", "values": {"sex": ["X"]}}}, "exact": True},
            "no level 'X'",
        ),
        ({"models": {"../m": {"formula": s.FORMULA}}}, "letters, digits"),
        ({"models": {"m": {"formula": "y ~ s(age)"}}}, "range or levels for 'age'"),
        ({"models": {"m": {"formula": "y ~ C(x / 2)"}}}, "C"),
        ({"models": {"m": {"formula": "y ~ C(w)"}}}, "give it levels"),
        ({"models": {"m": {"formula": "y ~ x", "site": "sex"}}}, "Leave out site="),
        ({"models": {"m": {"formula": "Surv(w, y > 0) ~ 1"}}}, "needs a term"),
        ({}, "from 1 to 100"),
        ("absent.toml", "cannot be read"),
    ],
)
def test_a_bad_plan_is_explained_before_anything_is_written(tmp_path, plan, words):
    with pytest.raises(cc.CommonCurveError, match=words):
        cc.study.init(
            tmp_path, {"codebook": s.CODEBOOK} | plan if isinstance(plan, dict) else plan, sites="a"
        )
    assert not s.snapshot(tmp_path)
