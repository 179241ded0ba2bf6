"""Rebuild people from the files of a logistic study whose covariates are all factors.

A round gives sums of weight times covariate for each group or bracket, and a row's weight is a
known function of its pattern of covariates. Non-negative least squares over the patterns then
finds how many people have each.

`python -m validation.reconstruction` measures that on simulated sites or, given the path of an
NHANES table, on its rows.
"""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from scipy.special import expit

import commoncurve as cc
from commoncurve.engine.sites.expansion import Expander
from commoncurve.model.smooths.spline import Spline
from commoncurve.study import masks, packing, release

FACTORS = ["a", "b", "c", "d"]
FORMULA = "y ~ s(w) + a + b + c + d"
TERMS = {"own": {}, "shared": {"shared": "*"}, "all common": {"shared": "*", "intercept": "common"}}
# For each value of w: the guesses at how many people have each pattern.
Guesses = dict[float, list[Counter]]


@dataclass(frozen=True)
class Patterns:
    """Every combination of levels, and its columns: a 1, and then each factor's contrasts."""

    levels: list[tuple[str, ...]]
    columns: np.ndarray

    @staticmethod
    def of(levels: Mapping[str, list[str]]) -> "Patterns":
        found = list(product(*(levels[factor] for factor in FACTORS)))
        marks = [(i, level) for i, factor in enumerate(FACTORS) for level in levels[factor][1:]]
        return Patterns(
            found, np.array([[1] + [p[i] == x for i, x in marks] for p in found], float)
        )

    def guesses(self, weights: np.ndarray, sums: np.ndarray, people: int) -> list[Counter]:
        """Solve `sums` (rounds, columns), given `weights` (rounds, sites, patterns).

        Whitening the equations suits exact sums, and leaving them as they are suits noisy ones.
        """
        matrix = np.einsum("rsp,pc->rcsp", weights, self.columns).reshape(sums.size, -1)
        matrix = np.vstack([matrix / weights.mean(), np.ones(matrix.shape[1])])
        target = np.append(sums.ravel() / weights.mean(), people)
        left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
        kept = sizes > 1e-9 * sizes[0]
        found = []
        for system in ((matrix, target), (right[kept], (target @ left / sizes)[kept])):
            counts = nnls(*system, maxiter=100 * matrix.shape[1])[0]
            counts = counts.reshape(-1, len(self.levels)).sum(axis=0).round().astype(int)
            found.append(+Counter(dict(zip(self.levels, counts.tolist(), strict=True))))
        return found


def rebuilt(guesses: Guesses, rows: pd.DataFrame) -> float:
    """The share of people at whose value of w some guess has everyone's covariates right."""
    right = 0
    for value, group in rows.groupby("w"):
        truth = Counter(map(tuple, group[FACTORS].to_numpy()))
        right += len(group) * (truth in guesses[min(guesses, key=lambda v: abs(v - value))])
    return right / len(rows)


def from_format_1(folder: Path, site: str) -> tuple[Guesses, dict[float, int]]:
    """One site's people, and each group's events, from its requests and replies alone."""
    requests, replies = (_messages(folder, f"{site}-{kind}") for kind in ("request", "reply"))
    (groups,), model = replies[0]["histograms"], requests[1]["model"]
    patterns, basis = Patterns.of(model["levels"]), _basis(model["splines"][0], groups["values"])
    x, size, base = patterns.columns, basis.shape[1], requests[1]["setup"]["base"][0]

    def predictor(point: dict) -> np.ndarray:
        return (basis @ point["theta"])[:, None] + x @ point["own"]["values"][0]

    weights, sums = [], []
    for request, reply in zip(requests, replies, strict=True):
        if not request.get("previous"):  # Until then, weights rest on a start of the site's own.
            continue
        eta = predictor(request["point"])
        mean, before = expit(base + eta), expit(base + predictor(request["previous"]))
        added = before * (1 - before) * np.vecdot(x @ request["leverage"]["inverse"][0], x)
        weights.append(mean * (1 - mean) * (1 + added))
        border = reply["sums"]["gram"].ravel()[4 * size :].reshape(x.shape[1], -1)
        sums.append(np.linalg.lstsq(basis.T, border[:, :size].T)[0])
        # A row adds its outcome to the right-hand side, and this much more.
        rest = weights[-1] * eta + added / 2 - (1 + added) * mean
        right = np.linalg.lstsq(basis.T, reply["sums"]["rhs"].ravel()[:size])[0]
    guesses, events = {}, {}
    for g, value in enumerate(groups["values"].tolist()):
        found = patterns.guesses(
            np.array(weights)[:, [g]], np.array(sums)[:, g], groups["counts"][g]
        )
        counts = [found[-1][pattern] for pattern in patterns.levels]
        guesses[value], events[value] = found, round(right[g] - rest[g] @ counts)
    return guesses, events


def from_totals(folder: Path) -> Guesses:
    """Everyone, from the requests and replies of a study in which no site has own columns.

    That is the worst case: every coefficient is known, and nothing is eliminated from the totals.
    """
    weights, sums, sites = [], [], None
    paths = sorted(folder.glob("requests/*-request-*.json"), key=_round, reverse=True)
    for request in {_round(path): _content(path) for path in paths}.values():
        message, sites = request["message"], sites or request["message"]["names"]
        if message["names"] != sites or message.get("theta") is None:
            continue
        model, (brackets,) = message["model"], request["agreement"]["brackets"]
        sent = [_content(p)["masked"] for p in folder.glob(f"replies/*-{request['round']}.json")]
        totals = packing.unpack(masks.total([s["values"] for s in sent]), sent[0]["shapes"])
        values, patterns = brackets["values"], Patterns.of(model["levels"])
        basis, matrix = _basis(model["terms"][0]["spline"], values), totals["working"].matrix
        size, theta = basis.shape[1], message["theta"]
        crossed = np.column_stack([matrix[:size, :size].sum(axis=1), matrix[:size, size:]])
        sums.append(np.linalg.lstsq(basis.T, crossed)[0])
        mean = expit((basis @ theta[:size])[:, None] + patterns.columns[:, 1:] @ theta[size:])
        weights.append(mean * (1 - mean))
        people = np.linalg.lstsq(basis.T, totals["working"].columns[:size])[0].round()
    return {
        value: patterns.guesses(np.array(weights)[:, [b]], np.array(sums)[:, b], people[b])
        for b, value in enumerate(values.tolist())
    }


class Helped:
    """An attacker who is handed more than the files hold, for sites with own columns.

    It gets each bracket's totals from before those columns are eliminated, and every site's exact
    coefficients and leverages in every round. What it cannot rebuild, this attack on files cannot.
    """

    def __init__(self) -> None:
        self._seen: dict[str, list[tuple]] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        dithered = release.dithered

        def spy(working, rows, noise, random):
            noisy, factors = dithered(working, rows, noise, random)
            weights = Expander(working.plan.model, working.at)(rows).information * factors
            self._seen.setdefault(working.plan.names[0], []).append((working, rows, weights))
            return noisy, factors

        with mock.patch.object(release, "dithered", spy):
            yield

    def guesses(self, sites: list[str]) -> Guesses:
        """From the totals over these sites, in the rounds since the study last started."""
        weights, sums, people = {}, {}, Counter()
        for site in (site for site in sites if site in self._seen):
            seen = self._seen[site]
            w = seen[-1][1].chunk.numbers["w"]
            seen = [look for look in seen if np.array_equal(look[1].chunk.numbers["w"], w)]
            patterns, values = Patterns.of(seen[0][0].plan.model.levels), np.unique(w)
            own = np.array([self._weights(look[0], patterns, values) for look in seen])
            for b, value in enumerate(values.tolist()):
                found = [
                    noisy[w == value] @ self._columns(working, rows)[w == value]
                    for working, rows, noisy in seen
                ]
                weights.setdefault(value, []).append(own[:, b])
                sums.setdefault(value, []).append(np.array(found))
                people[value] += int((w == value).sum())
        rounds = min(len(found) for each in sums.values() for found in each)
        return {
            value: patterns.guesses(
                np.stack([found[-rounds:] for found in weights[value]], axis=1),
                sum(found[-rounds:] for found in sums[value]),
                people[value],
            )
            for value in people
        }

    @staticmethod
    def _columns(working, rows) -> np.ndarray:
        design = working.plan.model.design
        linear = rows.dense(design.size)[:, design.shared.start :]
        contrasts = [name != "(Intercept)" for name in design.names]
        return np.column_stack([np.ones(len(linear)), linear[:, contrasts]])

    @staticmethod
    def _weights(working, patterns: Patterns, values: np.ndarray) -> np.ndarray:
        plan, at, design = working.plan, working.at, working.plan.model.design
        intercept = np.array([name == "(Intercept)" for name in design.names])
        linear = np.ones((len(patterns.levels), len(intercept)))
        linear[:, ~intercept] = patterns.columns[:, 1:]
        basis = plan.model.smooths[0].spline.matrix(values)

        def variance(point) -> np.ndarray:
            curve, rest = np.split(point.stacked()[0], [design.shared.start])
            mean = expit(plan.setup.base[0] + (basis @ curve)[:, None] + linear @ rest)
            return mean * (1 - mean)

        if at.bias_reduction is None:
            return variance(at.point)
        own = linear[:, design.own_names]
        forms = np.vecdot(own @ at.bias_reduction.inverse[0], own)
        return variance(at.point) * (1 + variance(at.previous) * forms)


def simulated(count: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    rows, eta = pd.DataFrame({"w": rng.integers(18, 81, count)}), -1.5
    for factor, levels in zip(FACTORS, (2, 3, 2, 2), strict=True):
        codes = rng.integers(0, levels, count)
        rows[factor], eta = np.array(list("pqr"))[codes], eta + rng.normal(0, 0.7, levels)[codes]
    return rows.assign(y=1 * (rng.random(count) < expit(eta + (rows["w"] - 50) / 15)))


def run(root: Path, data: dict[str, pd.DataFrame], drop: str | None = None, **options) -> Path:
    """A study through its files. The site to `drop` answers no more once it has sent sums twice."""
    folder = root / "study"
    status = cc.study.init(folder, FORMULA, sites=list(data), family="binomial", **options)
    while not status.done:
        for site in status.waiting:
            if site != drop or status.round < 4:
                cc.study.respond(folder, data[site], site=site, records=root / "records")
        status = cc.study.advance(folder, drop=[drop] if drop and status.round == 4 else [])
    return folder


def measure(data: dict[str, pd.DataFrame], terms: str, drop: str | None = None) -> dict[str, float]:
    """The shares of people who are rebuilt, and whose bracket has one outcome or one level."""
    helped = Helped()
    with tempfile.TemporaryDirectory() as root, helped.listening():
        folder = run(Path(root), data, drop, **TERMS[terms])
        used = cc.load(folder / "fit.json").estimate.names
        rows = {site: cc.study.guarded_rows(folder, data[site], site=site) for site in used}
        model = cc.fit(FORMULA, rows, family="binomial", **TERMS["all common"])
        risk, rows = model.predict(rows), pd.concat(rows)
        guesses = from_totals(folder) if terms == "all common" else helped.guesses(used)
    alike = rows.groupby("w")[["y", *FACTORS]].transform("nunique") == 1
    return {
        "rebuilt": rebuilt(guesses, rows),
        "one outcome": alike["y"].mean(),
        "which the model gave": np.abs(1 - rows["y"] - risk)[alike["y"]].mean(),
        "one level": alike[FACTORS].any(axis=1).mean(),
    }


def _round(path: Path) -> int:
    return int(path.stem.rpartition("-")[2])


def _content(path: Path) -> dict:
    def arrays(found: dict) -> object:
        return (
            np.reshape(found["values"], found["shape"])
            if found.keys() >= {"shape", "values"}
            else found
        )

    return json.loads(path.read_text("utf-8"), object_hook=arrays)["content"]


def _messages(folder: Path, stem: str) -> list[dict]:
    return [_content(p)["message"] for p in sorted(folder.glob(f"*/{stem}-*.json"), key=_round)]


def _basis(spline: dict, values: np.ndarray) -> np.ndarray:
    return Spline(**spline).matrix(values)


def nhanes(path: str | Path) -> pd.DataFrame:
    names = {"age": "w", "sex": "a", "race": "b", "bmi_cat": "c", "bp_meds": "d", "diabetes": "y"}
    rows = pd.read_csv(path, usecols=list(names)).dropna().rename(columns=names)
    return rows.assign(y=1 * (rows["y"] == "Yes")).sample(frac=1, random_state=0)


def split(rows: pd.DataFrame, sites: int, size: int) -> dict[str, pd.DataFrame]:
    return {f"s{j}": rows[j * size : (j + 1) * size] for j in range(sites)}


def main() -> None:
    rows = nhanes(sys.argv[1]) if sys.argv[1:] else simulated(11_000)
    for sites, size, drop in product((1, 2, 3, 11), (40, 200, 1000), (None, "s0")):
        for terms in TERMS if sites > 2 or not drop else ():
            try:
                found = measure(split(rows, sites, size), terms, drop)
                said = ", ".join(f"{name} {share:.1%}" for name, share in found.items())
            except cc.CommonCurveError as error:
                said = f"refused: {error}"
            print(f"{sites} x {size}, {terms}{', dropout' * bool(drop)}: {said}", flush=True)


if __name__ == "__main__":
    main()
