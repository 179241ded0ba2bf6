"""Every public method and command, on a small table, a large one and ten times that.

Rows and sites grow together, so a job's time should grow at most tenfold. Each time is the better
of two, on fresh copies of the job's fit, so the loops are compiled. Commands run in this
process, on CSV files: `startup` has the cost of starting one. `COMMONCURVE_JOBS` may hold a regular
expression that picks jobs by name.
"""

import contextlib
import copy
import io
import itertools
import os
import re
import tempfile
import timeit
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

import commoncurve as cc
from commoncurve import cli

SIZES = {"small": (4_000, 10), "large": (100_000, 50), "ten times": (1_000_000, 500)}
TERMS = "s(age) + sex + stage + log(marker)"
SHARED = {"site": "site", "shared": "*"}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "gaussian": (f"y ~ {TERMS}", {"site": "site"}),
    "logistic": (f"ill ~ {TERMS}", {"site": "site", "shared": "stage", "family": "binomial"}),
    "survey": (f"ill ~ {TERMS}", {"weights": "weight", "strata": "site", "cluster": "ward"}),
    "imputed": (f"y ~ {TERMS}", SHARED | {"imputation": "copy"}),
    "ordinal": (f"grade ~ {TERMS}", SHARED | {"family": "ordinal"}),
    "quantile": (f"y ~ {TERMS}", SHARED | {"family": "quantile"}),
    "cox": (f"Surv(days, died) ~ {TERMS}", SHARED),
    "groups": ("y ~ s(age, by=stage) + s(marker)", SHARED),
    "surface": ("y ~ te(age, dose) + sex", SHARED),
    "random": (f"y ~ {TERMS}", SHARED | {"intercept": "random", "random": ["sex", "s(age)"]}),
    "levels": (
        "ill ~ s(age) + dose + (1 | ward)",
        SHARED | {"intercept": "random"},
    ),
    "lags": ("count ~ s(dose, lag=7) + ns(day, df=12)", {"site": "site", "time": "day"}),
    "sparse": ("y ~ s(age) + sex", {"site": "site", "sparse": "m_*"}),
}
FAMILIES = {"survey": "binomial", "levels": "binomial", "lags": "poisson"}
CODEBOOK = {"y": {"range": [-15, 15]}, "age": {"range": [18, 90]}, "sex": {"levels": ["F", "M"]}}
AGES, TIMES = {"age": [40, 60, 80]}, [30, 180]


def patients(rows: int, sites: int) -> pd.DataFrame:
    """With unequal sites, whole years of age, a skewed marker and 20 correlated measures."""
    rng = np.random.default_rng(rows)
    share = rng.uniform(0.4, 1.6, sites)
    site = np.sort(rng.choice(sites, rows, p=share / share.sum()))
    age, male = rng.normal(60, 14, rows).clip(18, 90).round(), rng.random(rows) < 0.5
    stage, marker = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1]), rng.lognormal(age / 60, 1)
    dose, ward = rng.normal(size=rows), 8 * site + rng.integers(8, size=rows)
    mean = ((age - 55) / 30) ** 2 + 0.3 * male + 0.2 * (stage + np.log(marker)) + 0.1 * dose
    mean += rng.normal(0, 0.3, sites)[site] + rng.normal(0, 0.2, 8 * sites)[ward]
    event, end = rng.exponential(4000 * np.exp(-mean)), rng.uniform(200, 700, rows)
    columns = {
        "site": np.array([f"site {k}" for k in range(sites)])[site],
        "ward": ward,
        "day": np.arange(rows) - np.searchsorted(site, site),
        "age": age,
        "sex": np.where(male, "M", "F"),
        "stage": np.array(["I", "II", "III", "IV"])[stage],
        "marker": marker,
        "dose": dose,
        "weight": rng.lognormal(0, 0.5, rows),
        "y": mean + rng.standard_t(6, rows),
        "ill": (mean + rng.logistic(size=rows) > 2).astype(int),
        "grade": np.digitize(mean + rng.logistic(size=rows), [-1, 0, 1, 2, 3]),
        "count": rng.poisson(np.exp(3 + 0.05 * dose)),
        "days": np.ceil(np.minimum(event, end)),
        "died": (event < end).astype(int),
    }
    measures = {f"m_{j}": mean * (j % 3) / 4 + rng.normal(size=rows) for j in range(20)}
    return pd.DataFrame(columns | measures).round(4)


class Case:
    """One size of table, with its files and fits, each made when first wanted."""

    def __init__(self, rows: int, sites: int, folder: Path) -> None:
        self.rows, self._folder = patients(rows, sites), folder
        self._fits: dict[str, Any] = {}
        self._count = itertools.count()

    def path(self, suffix: str = "") -> Path:
        return self._folder / f"{next(self._count)}{suffix}"

    def fit(self, model: str) -> Any:
        if model == "many":
            return cc.fit_many(f"~ {TERMS}", self.rows, "m_*", **SHARED)
        formula, options = MODELS[model]
        family = {"family": FAMILIES[model]} if model in FAMILIES else {}
        rows = self.stacked if model == "imputed" else self.rows
        return cc.fit(formula, rows, threads=1, **options, **family)

    def fresh(self, model: str) -> Any:
        """A fit that has answered nothing yet."""
        if model not in self._fits:
            self._fits[model] = self.fit(model)
        return copy.deepcopy(self._fits[model])

    @cached_property
    def stacked(self) -> pd.DataFrame:
        rows = self.rows[["site", "y", "age", "sex", "stage", "marker"]]
        gaps = rows.index % 4 == 0
        drawn = (rows.marker.mask(gaps, np.roll(rows.marker, k)) for k in range(1, 6))
        return pd.concat([rows.assign(marker=x, copy=k) for k, x in enumerate(drawn, 1)])

    @cached_property
    def csv(self) -> Path:
        self.rows.to_csv(path := self.path(".csv"), index=False)
        return path

    @cached_property
    def saved(self) -> Path:
        self.fresh("gaussian").save(path := self.path(".json"))
        return path

    @cached_property
    def parts(self) -> dict[str, pd.DataFrame]:
        """Five institutions, since each of a study's works on its own machine."""
        rows = self.rows[list(CODEBOOK)]
        return {f"part{k}": rows[k::5] for k in range(5)}

    @cached_property
    def part_files(self) -> dict[str, Path]:
        paths = {name: self.path(".csv") for name in self.parts}
        for name, path in paths.items():
            self.parts[name].to_csv(path, index=False)
        return paths


def study(case: Case, exact: bool) -> None:
    folder, records = case.path(), case.path()
    options = {"codebook": CODEBOOK, "exact": exact, "records": records}
    cc.study.draft_codebook(case.parts["part0"])
    cc.study.init(folder, "y ~ s(age) + sex", sites=list(case.parts), **options)
    cc.study.check(folder, case.parts["part0"], site="part0")
    while not (status := cc.study.status(folder)).done:
        for site in status.waiting:
            cc.study.respond(folder, case.parts[site], site=site, records=records, allow_exact=True)
        cc.study.advance(folder, records=records)


def command(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert not cli.app([*map(str, words)], standalone_mode=False)


def study_commands(case: Case) -> None:
    folder, codebook, files = case.path(), case.path(".toml"), case.part_files
    records = "--records", case.path()
    command("study", "codebook", files["part0"], "--out", codebook)
    plan = "y ~ s(age) + sex", "--codebook", codebook, "--sites", ",".join(files), "--exact"
    command("study", "init", folder, *plan, *records)
    command("study", "check", folder, files["part0"], "--site", "part0")
    while not (status := cc.study.status(folder)).done:
        for site in status.waiting:
            given = files[site], "--site", site, "--allow-exact"
            command("study", "respond", folder, *given, *records)
        command("study", "advance", folder, *records)
    command("study", "status", folder)
    command("study", "forget", "part0", *records)


def regressor(case: Case) -> None:
    x, y = case.rows[["age", "dose", "marker"]], case.rows.y
    cc.CommonCurveRegressor().fit(x, y, site=case.rows.site).score(x, y, site=case.rows.site)


def drawn(axes: Any) -> None:
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), format="png")
    pyplot.close("all")


Job = Callable[[Any, Case], object]
EVERY_FIT: dict[str, Job] = {
    "summary": lambda f, c: f.summary(),
    "report": lambda f, c: f.report(c.path(".html")),
    "predict": lambda f, c: f.predict(c.rows, interval=True),
    "save and load": lambda f, c: (f.save(path := c.path(".json")), cc.load(path), path.unlink()),
}
MARGINS: dict[str, Job] = {"margins": lambda f, c: f.margins(c.rows, AGES)}
METHODS: dict[str, dict[str, Job]] = {
    "gaussian": MARGINS
    | {
        "curve": lambda f, c: f.curve(),
        "minimum and maximum": lambda f, c: (f.minimum(), f.maximum()),
        "coefficients": lambda f, c: f.coefficients(),
        "vcov": lambda f, c: f.vcov("site 0"),
        "contrast": lambda f, c: f.contrast({"age": 70}, {"age": 50}),
        "test_curve": lambda f, c: f.test_curve("linear"),
        "test_terms": lambda f, c: f.test_terms(),
        "test_heterogeneity": lambda f, c: f.test_heterogeneity(),
        "test_common_curve": lambda f, c: f.test_common_curve(),
        "plot": lambda f, c: drawn(f.plot()),
        "plot of a forest": lambda f, c: drawn(f.plot("forest")),
        "plot of departures": lambda f, c: drawn(f.plot("departures")),
        "plot of residuals": lambda f, c: drawn(f.plot("residuals")),
    },
    "logistic": MARGINS | {"table": lambda f, c: f.table()},
    "survey": MARGINS
    | {"margins by": lambda f, c: f.margins(c.rows, AGES, {"age": 60}, by="stage")},
    "imputed": {"margins": lambda f, c: f.margins(c.stacked, AGES)},
    "ordinal": MARGINS | {"test_proportional": lambda f, c: f.test_proportional()},
    "quantile": MARGINS,
    "cox": {
        "predict at times": lambda f, c: f.predict(c.rows, True, times=TIMES),
        "margins": lambda f, c: f.margins(c.rows, AGES, times=TIMES),
        "margins of time": lambda f, c: f.margins(c.rows, AGES, times=180, rmst=True),
        "survival": lambda f, c: f.survival(c.rows, {"sex": ["F", "M"]}),
        "concordance": lambda f, c: f.concordance(c.rows),
        "schoenfeld": lambda f, c: f.schoenfeld(c.rows),
        "plot of schoenfeld": lambda f, c: drawn(f.plot("schoenfeld", data=c.rows, term="sex")),
    },
    "groups": {"plot": lambda f, c: drawn(f.plot("difference", by="II"))},
    "surface": {
        "surface": lambda f, c: f.surface(),
        "test_surface": lambda f, c: f.test_surface(),
        "plot": lambda f, c: drawn(f.plot()),
    },
    "random": MARGINS
    | {
        "variance_components": lambda f, c: f.variance_components(),
        "test_within": lambda f, c: f.test_within(),
        "profile": lambda f, c: f.profile(c.rows),
        "plot": lambda f, c: drawn(f.plot("sites")),
    },
    "levels": MARGINS
    | {
        "group_effects": lambda f, c: f.group_effects(),
    },
    "lags": {
        "attributable": lambda f, c: f.attributable(c.rows, 0),
        "plot": lambda f, c: drawn(f.plot("lags", at=2)),
    },
    "sparse": {"selected": lambda f, c: f.selected()},
    "many": {
        "tests": lambda f, c: f.tests(),
        "curves": lambda f, c: f.curves(),
        "coefficients": lambda f, c: f.coefficients(),
        "harmonise": lambda f, c: f.harmonise(c.rows),
        "z_scores": lambda f, c: f.z_scores(c.rows),
        "plot": lambda f, c: drawn(f.plot()),
        "save and load": EVERY_FIT["save and load"],
    },
}
FIT, OUT = (f"y ~ {TERMS}", "--site", "site"), "--out"
OTHERS: dict[str, Callable[[Case], object]] = {
    "describe": lambda c: cc.describe(c.rows, ["age", "sex", "stage", "marker"], "ill"),
    "simulate": lambda c: cc.simulate("boosting", n=len(c.rows), sites=c.rows.site.nunique()),
    "CommonCurveRegressor": regressor,
    "study, private": lambda c: study(c, False),
    "study, exact": lambda c: study(c, True),
    "command: fit": lambda c: command("fit", FIT[0], c.csv, *FIT[1:], OUT, c.path()),
    "command: fit-many": lambda c: command(
        "fit-many", FIT[0][1:], c.csv, *FIT[1:], "--outcomes", "m_*", "--harmonise", OUT, c.path()
    ),
    "command: predict": lambda c: command("predict", c.saved, c.csv, OUT, c.path(".csv")),
    "command: describe": lambda c: command("describe", c.csv, "--columns", "age,sex,marker"),
    "command: show": lambda c: command("show", c.saved),
    "command: compare": lambda c: command("compare", c.saved, c.saved),
    "command: study": study_commands,
}


def jobs() -> dict[str, tuple[str | None, Job]]:
    """Each job by its name, with the model whose fit it starts from."""
    found: dict[str, tuple[str | None, Job]] = {}
    for model, own in METHODS.items():
        found[f"{model}: fit"] = None, lambda _, case, model=model: case.fit(model)
        every = EVERY_FIT if model in MODELS else {}
        found |= {f"{model}: {name}": (model, job) for name, job in (every | own).items()}
    found["compare"] = "gaussian", lambda f, c: cc.compare({"a": f, "b": copy.copy(f)}).table()
    found |= {name: (None, lambda _, case, job=job: job(case)) for name, job in OTHERS.items()}
    return {k: v for k, v in found.items() if re.search(os.environ.get("COMMONCURVE_JOBS", ""), k)}


def seconds(case: Case, model: str | None, job: Job) -> float:
    runs = (partial(job, model and case.fresh(model), case) for _ in range(2))
    return min(timeit.timeit(each, number=1) for each in runs)


def run() -> list[tuple[str, str]]:
    matplotlib.use("agg")
    times: dict[str, list[float]] = {name: [] for name in jobs()}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for size in SIZES.values():
            with tempfile.TemporaryDirectory() as folder:
                case = Case(*size, Path(folder))
                _ = case.csv, case.saved, case.stacked, case.part_files
                for name, job in jobs().items():
                    times[name].append(seconds(case, *job))
    return [
        (name, f"{small:.3f} s, {large:.3f} s, {most:.2f} s: {most / large:.1f} times")
        for name, (small, large, most) in times.items()
    ]
