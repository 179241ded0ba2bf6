"""The calibration of private studies, and the width of their intervals beside `cc.fit`'s.

Covariates are NHANES's where COMMONCURVE_NHANES names that table, and otherwise simulated.
"""

import os
import warnings
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import commoncurve as cc
from validation import network
from validation.calibration import Figure, along, curve_figures, miss_figures, misses
from validation.mixed import cell_text

NHANES = os.environ.get("COMMONCURVE_NHANES")
AGES, REFERENCE, TIMES = np.linspace(20, 79, 13), 50, [0.5, 1.0]
EFFECTS = {"male": 0.3, "diabetes": 0.5, "treated": -0.4}
FAMILIES = {"events": "binomial", "counts": "poisson"}
CODEBOOK = {
    "age": {"range": [18, 100]},
    "hba1c": {"range": [2, 20]},
    **{name: {"range": [0, 1]} for name in (*EFFECTS, "event")},
    "sex": {"levels": ["F", "M"]},
    "time": {"range": [0, 3]},
    "person": {"rows": 6},
}
RANGES = {"measure": [-20, 60], "events": [0, 1], "counts": [0, 200], "survival": [0, 1]}


@cache
def covariates() -> pd.DataFrame:
    if NHANES:
        rows = pd.read_csv(NHANES).dropna(subset=["age", "hba1c", "diabetes", "bp_meds"])
        marks = {"male": rows.sex == "Men", "diabetes": rows.diabetes == "Yes"}
        rows = rows[["age", "hba1c"]].assign(**marks, treated=rows.bp_meds == "Yes")
    else:
        rng, n = np.random.default_rng(0), 50_000
        rows = pd.DataFrame(
            {"age": rng.integers(18, 86, n).clip(max=80), "male": rng.random(n) < 0.5}
        )
        rows["diabetes"] = rng.random(n) < expit((rows.age - 90) / 18)
        rows["treated"] = rng.random(n) < expit((rows.age - 70) / 13 + rows.diabetes)
        rows["hba1c"] = 4.5 + rng.lognormal(0.9 * rows.diabetes, 0.4).round(1).clip(max=13)
    return rows.astype(float).assign(sex=np.where(rows.male, "M", "F")).reset_index(drop=True)


def curve(age):
    return 0.5 * np.sin((age - 18) / 13) + (age - 50) / 40


@dataclass(frozen=True)
class Design:
    """Sites differ in age, in level and, unless `shared`, in their effects. A tenth have events."""

    outcome: str
    sites: int
    rows: int
    shared: bool = True
    noise: str = ""
    terms: str = "s(age)"
    visits: int = 1
    options: dict = field(default_factory=dict)
    margins: bool = False
    uneven: bool = False

    def draw(self, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
        """The rows, with their predictor `eta`, and each site's effects."""
        rng, pool = np.random.default_rng(seed), covariates()
        sizes = np.geomspace(1, 30 if self.uneven else 1, self.sites)
        sizes = (sizes / sizes.mean() * self.rows / self.visits).round().astype(int)
        tilts = np.exp(np.outer(np.linspace(-1, 1, self.sites), pool.age / 60))
        drawn = [rng.choice(len(pool), n, p=t / t.sum()) for n, t in zip(sizes, tilts, strict=True)]
        rows = pool.iloc[np.concatenate(drawn)].assign(site=np.repeat(np.arange(self.sites), sizes))
        visits = rng.integers(1, 2 * self.visits, len(rows))
        rows = rows.assign(person=np.arange(len(rows))).iloc[
            np.repeat(np.arange(len(rows)), visits)
        ]
        effects = [*EFFECTS.values()] + rng.normal(0, 0.15, (self.sites, 3)) * (not self.shared)
        eta = curve(rows.age) + np.vecdot(rows[[*EFFECTS]].to_numpy(), effects[rows.site])
        eta += rng.normal(0, 0.3, self.sites)[rows.site]
        eta += 0.4 * np.log(rows.hba1c / 5.5) * ("hba1c" in self.terms)
        own = rng.normal(size=len(visits))[rows.person] * (self.visits > 1)
        rows = rows.assign(eta=eta).reset_index(drop=True)
        return rows.assign(**self._outcomes(rng, rows, own)), effects

    def _outcomes(self, rng, rows, own):
        eta, n = rows.eta.to_numpy(), len(rows)
        if self.outcome == "measure":
            skewed = (rng.lognormal(0, 0.6, n) - np.exp(0.18)) / 0.79 * (0.4 + rows.age / 80)
            return {"y": eta + own * 0.7 + (skewed if self.noise else rng.normal(size=n))}
        if self.outcome == "events":  # A person's visits share their luck, but keep their risks.
            luck = np.where(
                own > 0.3,
                expit(-rng.logistic(size=rows.person.max() + 1))[rows.person],
                rng.random(n),
            )
            return {"y": 1.0 * (luck < expit(eta - 2.55))}
        if self.outcome == "counts":
            return {"y": rng.poisson(np.exp(eta) * (rng.gamma(2, 0.5, n) if self.noise else 1))}
        death, end = (
            (rng.exponential(size=n) / np.exp(eta - 2.65 * (not self.noise))) ** (1 / 0.6),
            rng.uniform(0.5, 3, n),
        )
        return {"time": np.minimum(death, end), "event": 1.0 * (death < end), "y": 0}

    def risks(self, rows: pd.DataFrame) -> np.ndarray:
        """The true mean risks with nobody treated and with all, at any times."""
        eta = rows.eta.to_numpy() + EFFECTS["treated"] * (np.c_[[0, 1]] - rows.treated.to_numpy())
        if self.outcome == "events":
            return expit(eta - 2.55).mean(axis=1, keepdims=True)
        return -np.expm1(-np.exp(eta - 2.65)[:, None] * np.c_[TIMES] ** 0.6).mean(axis=2)

    @property
    def model(self) -> dict:
        response = "Surv(time, event)" if self.outcome == "survival" else "y"
        linear = [name for name in EFFECTS if not (name == "male" and "sex" in self.terms)]
        return {
            "formula": f"{response} ~ {self.terms} + {' + '.join(linear)}",
            "family": FAMILIES.get(self.outcome, "gaussian"),
            "shared": "*" if self.shared or "random" in self.options else None,
            "cluster": "person" if self.visits > 1 else None,
        } | self.options

    @property
    def plan(self) -> dict:
        asked = {"model": "main", "values": {"treated": [0, 1]}, "share": 0.15}
        asked |= {"times": TIMES, "risk": True} if self.outcome == "survival" else {}
        margins = {"risk": asked, "difference": asked | {"reference": {"treated": 0}}}
        codebook = CODEBOOK | {"y": {"range": RANGES[self.outcome]}}
        return {
            "codebook": codebook,
            "models": {"main": self.model},
            "margins": margins if self.margins else {},
        }

    def run(self, seed: int) -> dict:
        """What one study found, or why it was `refused`."""
        rows, effects = self.draw(seed)
        data = {str(site): table for site, table in rows.groupby("site")}
        with network.seeded_noise(seed), warnings.catch_warnings():
            warnings.simplefilter("ignore", cc.CommonCurveWarning)
            try:
                results = network.run(self.plan, data)
            except cc.CommonCurveError as error:
                return {"refused": str(error)}
            fit, pooled = results["main"], cc.fit(data=data, **self.model)
            which = {"smooth": "age"} | ({"by": "F"} if "sex" in self.terms else {})
            ours, theirs = (
                f.curve(at=AGES, reference=REFERENCE, scale="link", **which) for f in (fit, pooled)
            )
            found = {"curve": along(ours, curve(AGES) - curve(REFERENCE))}
            found["rejects"] = fit.test_curve(curve, **which).p_value < 0.05
        tables = [f.coefficients().dropna(subset="estimate") for f in (fit, pooled)]
        both = tables[0].merge(
            tables[1][["site", "term", "lower", "upper"]],
            on=["site", "term"],
            suffixes=("", " pooled"),
        )
        both = both[both["term"].isin(EFFECTS)]
        shared, own = both[both["site"].isna()], both[both["site"].notna()]
        for term, each in shared.groupby("term"):
            found[term] = misses(each, EFFECTS[term])
        if len(own):
            truth = effects[own["site"].astype(int), own["term"].map([*EFFECTS].index)]
            found["own"] = misses(
                own, truth, own["term"].map({"male": 1, "diabetes": 1.5, "treated": 1.3}).to_numpy()
            )
        widths = [(ours["upper"] - ours["lower"]).sum(), (theirs["upper"] - theirs["lower"]).sum()]
        widths += [(shared[f"upper{x}"] - shared[f"lower{x}"]).sum() for x in ("", " pooled")]
        if self.margins:
            truth, last = self.risks(rows), slice(-1, None)
            found["risk"] = misses(results["risk"][last], truth[1, -1])
            found["difference"] = misses(results["difference"][last], truth[1, -1] - truth[0, -1])
        return found | {"widths": widths}


RANDOM = {"intercept": "random"}
CELLS = {
    "measure, 6 × 3,000, own": Design("measure", 6, 3000, False),
    "measure, 6 × 500, own": Design("measure", 6, 500, False),
    "measure, 6 × 500": Design("measure", 6, 500),
    "measure, 30 × 100": Design("measure", 30, 100),
    "measure, 6 × 100, own": Design("measure", 6, 100, False),
    "measure, 6 × 100": Design("measure", 6, 100),
    "measure, 2 × 300, own": Design("measure", 2, 300, False),
    "measure, 6 × 500, skewed noise": Design("measure", 6, 500, noise="skewed"),
    "measure, 6 × 5,000, skewed noise": Design("measure", 6, 5000, noise="skewed"),
    "measure, 20 uneven sites": Design("measure", 20, 200, uneven=True),
    "measure, 6 × 1,500, 3 visits each": Design("measure", 6, 1500, visits=3),
    "measure, 6 × 1,000, two curves": Design("measure", 6, 1000, terms="s(age) + s(hba1c)"),
    "measure, 6 × 1,000, by sex": Design("measure", 6, 1000, terms="s(age, by=sex)"),
    "measure, 12 × 500, random": Design(
        "measure", 12, 500, False, options=RANDOM | {"random": [*EFFECTS]}
    ),
    "events, 6 × 4,000, own": Design("events", 6, 4000, False),
    "events, 6 × 1,000, own": Design("events", 6, 1000, False),
    "events, 6 × 1,000": Design("events", 6, 1000),
    "events, 30 × 200": Design("events", 30, 200),
    "events, 6 × 300": Design("events", 6, 300),
    "events, 6 × 3,000, 3 visits each": Design("events", 6, 3000, visits=3),
    "events, 12 × 1,000, random": Design("events", 12, 1000, options=RANDOM),
    "events, 6 × 2,000, with risks": Design("events", 6, 2000, margins=True),
    "counts, 6 × 500": Design("counts", 6, 500),
    "counts, 6 × 1,000, own, overdispersed": Design("counts", 6, 1000, False, "gamma"),
    "survival, 6 × 1,000": Design("survival", 6, 1000),
    "survival, 6 × 1,000, most die": Design("survival", 6, 1000, noise="most die"),
    "survival, 6 × 4,000, own": Design("survival", 6, 4000, False),
    "survival, 6 × 3,000, with risks": Design("survival", 6, 3000, margins=True),
}


def figures(runs: list[dict]) -> dict[str, Figure]:
    """Of the runs that were not refused."""
    ratio, covers, worst = curve_figures([run["curve"] for run in runs])
    found = {"curve se": ratio, "curve covers": covers, "worst point": worst}
    found["rejects"] = Figure("rejects", np.mean([run["rejects"] for run in runs]), 0.0, len(runs))
    for name in (*EFFECTS, "own", "risk", "difference"):
        if len(sums := np.array([run[name] for run in runs if name in run], float)) > 1:
            found |= {f"{name} {k}": v for k, v in miss_figures(sums.T, name != "own").items()}
    return found


def widths(runs: list[dict]) -> np.ndarray:
    """Those of the curve's intervals and of the shared terms', over `cc.fit`'s."""
    ours, theirs = np.sum([run["widths"] for run in runs], axis=0).reshape(2, 2).T
    return ours / np.where(theirs, theirs, np.nan)


def table(results: dict[str, list[dict]]) -> tuple[str, list[str]]:
    """Each cell has se ÷ SD, and then the percent covered. A term's are those of `treated`."""
    shown = {
        "Curve": "curve",
        "Shared term": "treated",
        "Own terms": "own",
        "Risk": "risk",
        "Difference": "difference",
    }
    lines = [
        f"| Design | Refused | {' | '.join(shown)} | Test's size | Width ÷ `cc.fit`'s |",
        "|---" * 9 + "|",
    ]
    missed = []
    for name, every in results.items():
        runs, cells = [run for run in every if "refused" not in run], [""] * 7
        if len(runs) >= 20:
            found = figures(runs)
            missed += [
                f"{name}: {key} {f.value:.3f}" for key, f in found.items() if not f.calibrated
            ]
            pairs = (
                [found.get(f"{key} {part}") for part in ("se", "covers")] for key in shown.values()
            )
            cells = [", ".join(map(cell_text, filter(None, pair))) for pair in pairs]
            cells += [
                cell_text(found["rejects"]),
                ", ".join(f"{x:.2f}" for x in widths(runs) if x > 0),
            ]
        lines.append(f"| {name} | {1 - len(runs) / len(every):.0%} | {' | '.join(cells)} |")
    return "\n".join(lines), missed
