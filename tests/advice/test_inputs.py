"""What errors suggest about outcomes, files, formulas and options."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

from advice.support import (
    BINOMIAL,
    BY_SITE,
    CSV,
    LINEAR,
    ROWS,
    assert_same,
    changed,
    fit,
    responses,
    said,
    settings,
)
from commoncurve import CommonCurveRegressor, cli
from genotypes import cohort
from trials import COX, LOGISTIC, assert_same_effects, coded

THREE = ROWS.assign(y=np.where(ROWS["y"], "Died", np.resize(["Alive", "Lost"], len(ROWS))))


@pytest.mark.parametrize(
    ("rows", "name", "event"),
    [
        (coded(ROWS, 1, 0, "CNSR"), "CNSR", None),
        (coded(ROWS, True, False, "still alive"), "`still alive`", None),
        (coded(ROWS, "Yes", "No", "event_free"), "event_free", None),
        (coded(ROWS, "Y", "N", "censored"), "C(censored)", None),
        (THREE, "y", None),
        (coded(ROWS, "C", "F"), "y", "'F'"),
        (coded(ROWS, "Alive", "Ill"), "y", "'Ill'"),
        (coded(ROWS, "2", "1", "alive"), "alive", "1"),
    ],
)
@pytest.mark.parametrize(("formula", "options"), [(COX, {}), (LOGISTIC, BINOMIAL)])
def test_the_suggested_response(rows, name, event, formula, options):
    message = said(fit, formula.replace("y", name), rows, **options)
    response = responses(message)[0]
    assert ("VALUE" in response) == (event is not None)
    found = fit(f"{response.replace('VALUE', str(event))} ~ age + arm", rows, **options)
    assert_same_effects(found, fit(formula, **options))


def test_the_other_reading_of_a_name_that_means_no_event():
    rows = coded(ROWS, 0, 1, "cens").rename(columns={"time": "days seen"})
    response = responses(said(fit, "Surv(`days seen`, cens) ~ age + arm", rows))[1]
    assert_same(fit(f"{response} ~ age + arm", rows), fit(COX))


@pytest.mark.parametrize("written", [False, True])
def test_an_outcome_of_words(written):
    grades = np.where(ROWS["y"], "severe", np.resize(["mild", "moderate"], len(ROWS)))
    numbered = ROWS.assign(y=np.where(ROWS["y"], "2: died", "1: well"))
    for rows in THREE, ROWS.assign(y=pd.Categorical(grades, ordered=True)), numbered:
        message = said(fit, LOGISTIC, data := rows.to_csv(index=False) if written else rows)
        assert "missing=" not in message and "C(y)" not in message and "skip" not in message
        [response], [family] = responses(message), settings(message)
        found = fit(response.replace("VALUE", "'severe'") + " ~ age + arm", data, **family)
        assert_same(found, fit(LOGISTIC, **BINOMIAL))


NA = changed(age=[np.nan], site=["a", "NA"]).to_csv(index=False, na_rep="NA")
TOTAL = changed(time=[ROWS["time"][1:].sum()])[::-1]
PLINK = changed(time=[-9]).assign(IID=ROWS.index)[["IID", *ROWS]]
COMMAS = ROWS.assign(age=np.resize(["1,234", "2,500", "3,125"], len(ROWS)))
POINTS = ROWS.assign(age=np.resize([1.234, 2.5, 3.125], len(ROWS)))
TWO = {"a": ROWS[:60], "b": coded(ROWS[60:], "no", "yes")}
TWO["a"] = TWO["a"].assign(y=TWO["a"]["y"].astype(str))
RUSSIAN = ROWS.assign(site="больница").to_csv(index=False).encode("cp1251")
RANDOM = {"intercept": "random", "shared": "*"}
CURVE = "time ~ s(age) + arm"


def case(call, which, expected, name):
    return pytest.param(call, which, expected, id=name)


@pytest.mark.parametrize(
    ("call", "which", "expected"),
    [
        case((LINEAR, changed(age=["refused"]), {}), [0], (LINEAR, ROWS[1:], {}), "a word"),
        case((LINEAR, NA, BY_SITE), [0], (LINEAR, ROWS[2:], BY_SITE), "NA is missing"),
        case(
            ("time ~ age + site", NA, {}),
            [1],
            ("time ~ age + site", changed(site=["a", "NA"])[1:], {}),
            "NA is a label",
        ),
        case((LINEAR, PLINK, {}), [0], (LINEAR, ROWS[1:], {}), "-9 is missing"),
        case((LINEAR, PLINK, {}), [1], (LINEAR, changed(time=[-9]), {}), "-9 is real"),
        case((LINEAR, TOTAL, {}), [0], (LINEAR, TOTAL[::-1], {}), "no total"),
        case((LINEAR, COMMAS.to_csv(index=False), {}), [0], (LINEAR, POINTS, {}), "decimals"),
        case(
            ("time ~ C(y)", [*TWO.values()], {}),
            [0],
            ("time ~ C(y)", pd.concat(TWO.values()), {}),
            "two codings",
        ),
        case(
            (COX, ROWS.assign(time=["open", *map("{} days".format, ROWS["time"][1:])]), {}),
            [0],
            (COX, ROWS[1:], {}),
            "no duration",
        ),
        case(("C(y) ~ age + arm", ROWS, {}), [0], (LOGISTIC, ROWS, BINOMIAL), "a factor"),
        case((COX, ROWS, {"family": "gamma"}), [0], (COX, ROWS, {}), "Surv"),
        case(
            ("cbind(time, age) ~ arm", ROWS, {}),
            [0],
            ("cbind(time, age) ~ arm", ROWS, BINOMIAL),
            "fractions",
        ),
        case(
            ("cbind(time, age) ~ arm", ROWS, {}),
            [1],
            ("cbind(time, age) ~ arm", ROWS, BINOMIAL),
            "fractions at a site",
        ),
        case(
            ("cbind(time, y) ~ arm", ROWS, {"family": "poisson"}),
            [0],
            ("cbind(time, y) ~ arm", ROWS, {}),
            "cbind",
        ),
        case(
            (LINEAR, ROWS, {"quantile": 0.5}), [0], (LINEAR, ROWS, {"family": "quantile"}), "median"
        ),
        case(
            (LINEAR, ROWS, {"cluster": "time", "vcov": "model"}),
            [0],
            (LINEAR, ROWS, {"cluster": "time"}),
            "clusters",
        ),
        case((LINEAR, ROWS, {"method": "average"}), [1], (LINEAR, ROWS, {}), "no curve"),
        case(
            ("y ~ s(age)", ROWS, BINOMIAL | {"method": "naive"}),
            [2],
            ("y ~ s(age)", ROWS, BINOMIAL),
            "method",
        ),
        case((CURVE, ROWS, {"method": "average", "splits": 60}), [1], (CURVE, ROWS, {}), "splits"),
    ],
)
def test_the_suggested_option(call, which, expected):
    formula, data, options = call
    suggested = settings(said(fit, formula, data, **options))
    options = options | {name: value for k in which for name, value in suggested[k].items()}
    if options.get("method") == "pooled":
        options.pop("splits", None)
    assert_same(fit(formula, data, **options), fit(expected[0], expected[1], **expected[2]))


SQUARE = ROWS.assign(square=ROWS["age"] ** 2, less=ROWS["age"] - ROWS["arm"])
SQUARE = SQUARE.assign(log=np.log(ROWS["age"]), ratio=ROWS["arm"] / ROWS["age"], g=ROWS["arm"] > 0)


@pytest.mark.parametrize(
    ("wrong", "advice", "names", "meant"),
    [
        ("factor(arm)", "C(x)", {"x": "arm"}, "g"),
        ("c(arm)", "C(x)", {"x": "arm"}, "g"),
        ("relevel(site)", "C(x, ref='a')", {"x": "site"}, "site"),
        ("C(site, 'a')", "C(x, ref='a')", {"x": "site"}, "site"),
        ("np.log(age)", "log(x)", {"x": "age"}, "log"),
        ("poly(age, 2)", "x + I(x^2)", {"x": "age"}, "age + square"),
        ("age^2", "I(x^2)", {"x": "age"}, "square"),
        ("age - arm", "I(a - b)", {"a": "age", "b": "arm"}, "less"),
        ("arm / age", "I(a/b)", {"a": "arm", "b": "age"}, "ratio"),
        ("pspline(age)", "s(w)", {"w": "age"}, "s(age)"),
        ("s(age, 10)", "s(w, k=10)", {"w": "age"}, "s(age, k=10)"),
        ("s(age, fx=1)", "penalty=0, k=6", {}, "s(age, k=6, penalty=0)"),
        ("s(age, m=2)", "basis='sobolev', order=2", {}, "s(age, basis='sobolev')"),
        (
            "s(age, basis='periodic')",
            "range=(0, 12)",
            {},
            "s(age, basis='periodic', range=[0, 12])",
        ),
        ("s(age):g", "s(w, by=g)", {"w": "age"}, "s(age, by=C(arm))"),
    ],
)
def test_the_suggested_term(wrong, advice, names, meant):
    assert advice in said(fit, f"time ~ {wrong}", SQUARE)
    term = re.sub(r"(?<!')\b\w\b", lambda found: names.get(found[0], found[0]), advice)
    if not names:  # It is an argument, in place of any that s() does not have.
        term = re.sub(r"(, \w+=\d)?\)", f", {advice})", wrong)
    assert_same(fit(f"time ~ {term}", SQUARE), fit(f"time ~ {meant}", SQUARE))


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(ROWS.index % 3, "D")
DATED = ROWS.assign(entry=DAYS, exit=DAYS + pd.to_timedelta(ROWS["time"], "D"), k=ROWS.index % 3)
ALIKE = ROWS.assign(g=np.where(ROWS["arm"], "Aa", "aa"))
BOUND = ROWS.assign(k=np.resize(["1", "2", "<5"], len(ROWS)))


@pytest.mark.parametrize(
    ("wrong", "rows", "advice", "frame", "meant"),
    [
        ("time ~ entry", DATED, r"C\(\w+\)", "time ~ {}", "time ~ C(k)"),
        ("time ~ k", BOUND, r"C\(\w+\)", "time ~ {}", "time ~ C(k)"),
        ("time ~ I(g == 'Aa')", ALIKE, r"g == .*'", "time ~ I({})", "time ~ arm"),
        ("Surv(exit, y) ~ arm", DATED, r"Surv\(.*?,", "{} y) ~ arm", "Surv(time, y) ~ arm"),
        (
            "time ~ s(age) + age*arm",
            ROWS,
            r"arm \+ \S+m",
            "time ~ s(age) + {}",
            "time ~ s(age) + arm + arm:age",
        ),
    ],
)
def test_the_term_that_is_spelt_out(wrong, rows, advice, frame, meant):
    found = re.search(advice, said(fit, wrong, rows))[0]
    assert_same(fit(frame.format(found), rows), fit(meant, DATED))


PEOPLE, COUNTS = cohort()
TABLE = COUNTS.assign(person=PEOPLE["person"])
WIDE = ("y ~ s(w)", PEOPLE, {"sparse": TABLE, "id": "person"})
VISITS = pd.concat([PEOPLE, PEOPLE.assign(y=PEOPLE["y"][::-1].to_numpy())])
WORDED = CSV.replace("\n", "\nyears,group,days,died,place\n", 1)
SHEETS = dict.fromkeys("abcdef", ROWS[:10]) | {"last": ROWS}
PAIRS = ROWS.assign(pair=ROWS.index // 2, time=ROWS["time"] + ROWS.index / 1000)


@pytest.mark.parametrize(
    ("call", "advice", "change", "expected"),
    [
        ((LINEAR, WORDED, {}), "skip_after_header=", {"skip_after_header": 1}, (LINEAR, ROWS, {})),
        ((LINEAR, "\n" + CSV, {"skip": 0}), "Set skip=", {"skip": 1}, (LINEAR, ROWS, {})),
        ((LINEAR, RUSSIAN, {}), "'cp1251' (Cyrillic)", {"encoding": "cp1251"}, (LINEAR, ROWS, {})),
        (
            (LINEAR, "rows.xlsx", {}),
            "'last'. Choose one with sheet=",
            {"sheet": "last"},
            (LINEAR, ROWS, {}),
        ),
        ((LINEAR, {"all": ROWS}, BY_SITE), "leave out site=", {"site": None}, (LINEAR, ROWS, {})),
        (
            (COX, ROWS, {"intercept": "common"}),
            "Leave out intercept=",
            {"intercept": "site"},
            (COX, ROWS, {}),
        ),
        (
            (LINEAR, ROWS, {"cluster": "arm"}),
            "as site=",
            {"cluster": None, "site": "arm"},
            (LINEAR, dict(list(ROWS.groupby("arm"))), {}),
        ),
        (
            ("y ~ s(age) + time", PAIRS, {"site": "pair"}),
            "intercept='random'",
            RANDOM,
            ("y ~ s(age) + time", PAIRS, RANDOM | {"site": "pair", "shared": "time"}),
        ),
        (
            (CURVE, ROWS, BY_SITE | {"random": "age"}),
            "'s(age)' in random=",
            {"random": "s(age)"},
            (CURVE, ROWS, BY_SITE | {"random": ["s(age)"]}),
        ),
        (
            (LINEAR, ROWS, BY_SITE | {"random": "arm", "shared": "arm"}),
            "out of shared=",
            {"shared": None},
            (LINEAR, ROWS, BY_SITE | {"random": "arm"}),
        ),
        (
            ("y ~ s(w)", PEOPLE, {"sparse": TABLE[::-1].reset_index(drop=True)}),
            "id='person'",
            {"id": "person"},
            WIDE,
        ),
        (
            ("y ~ s(w)", PEOPLE[:100], {"sparse": TABLE}),
            "unless id=",
            {"id": "person"},
            ("y ~ s(w)", PEOPLE[:100], {"sparse": COUNTS[:100]}),
        ),
        (
            ("y ~ s(w)", PEOPLE, {"sparse": COUNTS.to_numpy(), "id": "person"}),
            "Leave out id=",
            {"id": None},
            WIDE,
        ),
        (
            ("y ~ s(w)", VISITS, WIDE[2]),
            "as cluster= too",
            {"cluster": "person"},
            ("y ~ s(w)", VISITS.merge(TABLE), {"sparse": "rs*", "cluster": "person"}),
        ),
        (
            ("y ~ s(w)", PEOPLE, {"sparse": {"a": TABLE, "b": TABLE}, "id": "person"}),
            "with site=",
            BY_SITE,
            (*WIDE[:2], WIDE[2] | BY_SITE),
        ),
    ],
)
def test_the_option_that_is_named(call, advice, change, expected):
    formula, data, options = call
    if "sheet" in change:
        with pd.ExcelWriter(data) as book:
            for name, rows in SHEETS.items():
                rows.to_excel(book, sheet_name=name, index=False)
    assert advice in said(fit, formula, data, **options)
    assert_same(fit(formula, data, **options | change), fit(*expected[:2], **expected[2]))


@pytest.mark.parametrize(
    ("wrong", "advice", "options"),
    [
        ("Surv(time, y) ~ age + arm + strata(site)", "as site=", BY_SITE),
        ("Surv(time, y) ~ age + arm + cluster(site)", "as cluster=", {"cluster": "site"}),
    ],
)
def test_the_option_that_replaces_a_term(wrong, advice, options):
    from statsmodels.duration.hazard_regression import PHReg

    assert advice in said(fit, wrong)
    strata = ROWS["site"] if "site" in options else None
    expected = PHReg(ROWS["time"], ROWS[["age", "arm"]], ROWS["y"], strata=strata, ties="efron")
    found = fit(COX, shared="*", **options).table()["estimate"]
    assert_allclose(np.log(found), expected.fit().params, atol=1e-6)


def test_the_codes_of_a_labelled_number():
    labels = {"age": {99: "Refused"}}
    pyreadstat.write_dta(changed(age=[99.0]), "rows.dta", variable_value_labels=labels)
    [missing] = settings(said(fit, LINEAR, "rows.dta"))
    assert_same(fit(LINEAR, "rows.dta", **missing), fit(LINEAR, ROWS[1:]))
    assert_same(fit(LINEAR, "rows.dta", missing={"age": []}), fit(LINEAR, changed(age=[99.0])))


def test_codes_that_may_be_one_number():
    rows = ROWS.assign(g=["1.1"] * 60 + ["2.5"] * 60)
    texts = [rows, rows.assign(g=["1.1", "1.10"] * 60)]
    for name, table in zip("ab", texts, strict=True):
        table.to_csv(f"{name}.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("commoncurve.data.columns.kinds.SAMPLE_PARTS", 1)
        [missing] = settings(said(fit, "time ~ C(g)", "*.csv"))
        assert_same(fit("time ~ C(g)", "*.csv", **missing), fit("time ~ C(g)", pd.concat(texts)))


def test_what_a_query_suggests():
    curve, plain = fit("time ~ s(age, by=C(arm))"), fit(LINEAR, **BY_SITE)
    level = re.search(r"set by= to '(\w+)'", said(curve.curve))[1]
    pd.testing.assert_frame_equal(curve.curve(by=level), curve.curve(by=0))
    named = fit(LINEAR, dict(list(ROWS.groupby("site"))))
    assert "add a column 'site'" in said(named.predict, ROWS[["age", "arm"]])
    assert_allclose(named.predict(ROWS), plain.predict(ROWS))
    centred = ROWS.assign(time=ROWS["time"] - ROWS["time"].mean())
    margins, arms = fit("time ~ arm", centred).margins, ({"arm": 1}, {"arm": 0})
    scale = settings(said(margins, centred, *arms, scale="ratio"))[-1]
    means = centred.groupby("arm")["time"].mean()
    assert margins(centred, *arms, **scale)["estimate"].item() == pytest.approx(means[1] - means[0])


def test_what_other_queries_suggest():
    two, cox = fit("y ~ s(age) + s(time)"), fit(COX)
    name = re.search(r"smooth= to one of '(.*?)'", said(two.curve))[1]
    pd.testing.assert_frame_equal(two.curve(smooth=name), two.curve(smooth="age"))
    assert "need times=" in said(cox.margins, ROWS)
    survival = cox.margins(ROWS, times=[50])["estimate"].item()
    assert survival == pytest.approx(cox.predict(ROWS, times=[50]).mean())
    [random] = settings(said(fit(LINEAR, **BY_SITE).variance_components))
    assert len(fit(LINEAR, shared="*", **BY_SITE, **random).variance_components())
    wide = fit(*WIDE[:2], **WIDE[2])
    assert "pass that as sparse=" in said(wide.predict, PEOPLE)
    assert_allclose(wide.predict(PEOPLE, sparse=TABLE), wide.predict(PEOPLE.join(COUNTS)))


def test_ids_within_families_and_indexes_in_other_orders():
    ids = {"family": PEOPLE.index // 2, "person": PEOPLE.index % 2}
    people, table, expected = PEOPLE.assign(**ids), COUNTS.assign(**ids), fit(*WIDE[:2], **WIDE[2])
    assert "name both columns in id=" in said(fit, WIDE[0], people, sparse=table, id="person")
    assert_same(fit(WIDE[0], people, sparse=table, id=[*ids]), expected)
    shuffled = COUNTS.set_axis(COUNTS.index[::-1])
    assert "reset_index(drop=True)" in said(fit, WIDE[0], PEOPLE, sparse=shuffled)
    assert_same(fit(WIDE[0], PEOPLE, sparse=shuffled.reset_index(drop=True)), expected)


def test_files_that_label_one_code_differently():
    halves, names = (ROWS[:60], ROWS[60:]), ({0: "usual", 1: "new"}, {0: "usual", 1: "other"})
    for k, (rows, labels) in enumerate(zip(halves, names, strict=True)):
        pyreadstat.write_dta(rows, f"{k}.dta", variable_value_labels={"arm": labels})
    [missing] = settings(said(fit, LINEAR, "*.dta"))
    meant = pd.concat(r.assign(arm=r["arm"].map(n)) for r, n in zip(halves, names, strict=True))
    found = fit(LINEAR, "*.dta", **missing)
    assert_allclose(found.predict(meant), fit(LINEAR, meant).predict(meant))


def test_what_the_regressor_suggests():
    X, y, expected = ROWS[["age", "arm", "site"]], ROWS["time"], fit(LINEAR, **BY_SITE)
    model = CommonCurveRegressor(LINEAR, site="site")
    assert "only the part after ~" in said(model.fit, X, y)
    model.set_params(formula=LINEAR.partition("~")[2])
    assert "leave out site=" in said(model.fit, X, y, site=X["site"])
    assert_allclose(model.fit(X, y).predict(X), expected.predict(ROWS))


@pytest.mark.parametrize(
    ("wrong", "advice", "right", "shown"),
    [
        ("--level 95", "such as 0.95", "--level 0.95", "95% interval"),
        ("--margins age", "as in age=50", "--margins age=50 --margins-times 30", "50"),
        ("--margins arm=1", "--margins-times, such as 30,180", "--margins-times 30,180", "180"),
        ("--missing-in time", "COLUMN=CODE", "--missing-in arm=1", "missing arm"),
        ("--site site --site-per-file", "not both", "--site site", "6 sites"),
    ],
)
def test_what_the_command_line_suggests(capsys, wrong, advice, right, shown):
    Path("rows.csv").write_text(CSV)
    for arguments, status, text in (wrong, 1, advice), (right, 0, shown):
        with pytest.raises(SystemExit) as stop:
            cli.main(["fit", COX, "rows.csv", *arguments.split()])
        assert stop.value.code == status
        assert text in capsys.readouterr()[status]
