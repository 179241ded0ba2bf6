"""Two attacks on a study's files, by a coordinator who follows the protocol.

`python validation/leaks.py NHANES.csv` runs them against whichever commoncurve it imports. They
succeed on study format 2: put the `src` of a checkout of d4746a9 on PYTHONPATH to see that.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, norm

import commoncurve as cc

RANGES = {"high": [0, 1], "sbp": [60, 280], "age": [18, 90], "hba1c": [2, 20]}
CODEBOOK = {name: {"range": ends} for name, ends in RANGES.items()}
TAKES_CODEBOOK = hasattr(cc.study, "draft_codebook")


def study(formula: str, data: dict[str, pd.DataFrame], root: str, **options) -> cc.Fit:
    """With default settings, in `root`/study."""
    folder, records = Path(root, "study"), Path(root, "records")
    given = {"codebook": CODEBOOK, "records": records} if TAKES_CODEBOOK else {}
    status = cc.study.init(folder, formula, sites=[*data], **options, **given)
    while not status.done:
        for site in status.waiting:
            cc.study.respond(folder, data[site], site=site, records=records)
        status = cc.study.advance(folder, **{"records": records} if TAKES_CODEBOOK else {})
    return cc.load(status.fit)


def rerun(people: pd.DataFrame, hospitals: int = 30, rows: int = 300) -> str:
    """Each hospital gains a patient, and its level moves towards that patient's outcome.

    The attacker sees only the two fits, and takes the level at the hospital's earlier patients.
    """
    tables = {f"h{k}": people[k::hospitals][: rows + 1] for k in range(hospitals)}
    before, levels = {site: table[:-1] for site, table in tables.items()}, []
    for data in before, tables:
        with tempfile.TemporaryDirectory() as root:
            fit = study("high ~ s(age)", data, root, family="binomial")
        levels.append([fit.predict({site: table}).mean() for site, table in before.items()])
    moves = np.subtract(*levels[::-1])
    truth = np.array([table["high"].iloc[-1] for table in tables.values()]) > 0
    auc = mannwhitneyu(moves[truth], moves[~truth]).statistic / truth.sum() / (~truth).sum()
    return f"{((moves > 0) == truth).sum()} of {hospitals} outcomes right, AUC {auc:.2f}"


def cells(people: pd.DataFrame, sites: int = 6, rows: int = 150) -> str:
    """The information between two curves inverts to a sum of weights for each pair of brackets.

    A quantile's weight is a kernel of y - eta, so a lone person's weights over the rounds give y.
    The attacker knows each person's site, and brackets of age and HbA1c, and sees only the folder.
    """
    data = {f"h{k}": people[k::sites][:rows] for k in range(sites)}
    with tempfile.TemporaryDirectory() as root:
        try:
            fit = study("sbp ~ s(age) + s(hba1c)", data, root, family="quantile")
        except cc.CommonCurveError as error:
            return str(error)
        rounds = [*_rounds(folder := Path(root, "study"), [*data])]
        coarse = {s: cc.study.guarded_rows(folder, rows, site=s) for s, rows in data.items()}
    everyone, fitted = pd.concat(coarse.values()), np.asarray(fit.predict(coarse))
    guesses, alone = _guesses(rounds, everyone.drop(columns="sbp"), fitted)
    right = abs(guesses - everyone.sbp[alone]) <= 5
    modelled = abs(fitted - everyone.sbp)[alone] <= 5
    return (
        f"{alone.sum()} of {len(alone)} people are alone in a cell. The attack has {right.sum()} "
        f"of their pressures to 5 mmHg, and the fitted model {modelled.sum()}"
    )


def _rounds(folder: Path, sites: list[str]):
    """Each request of format 2 that has a kernel, with the total of its replies."""
    from commoncurve.study.folder import Folder
    from commoncurve.study.letters import Reply, Request, unseal

    from commoncurve.study import masks, packing

    files = Folder(folder)
    for number in range(2, cc.study.status(folder).round + 1):
        request = unseal(files.request(sites[0], number).read_bytes(), Request, "")
        masked = [unseal(files.reply(s, number).read_bytes(), Reply, "").masked for s in sites]
        parts = packing.unpack(masks.total([m.values for m in masked]), masked[0].shapes)
        if "working" in parts and hasattr(request.message.model.likelihood, "bandwidth"):
            yield request, parts["working"].matrix


def _guesses(rounds: list, everyone: pd.DataFrame, fitted: np.ndarray):
    model, brackets = rounds[0][0].message.model, rounds[0][0].agreement.brackets
    bases = [c.spline.matrix(b.values) for c, b in zip(model.smooths, brackets, strict=True)]
    labels = [curve.label for curve in model.smooths]
    places = [
        np.searchsorted(b.edges, everyone[w], "right")
        for w, b in zip(labels, brackets, strict=True)
    ]
    alone = ~pd.DataFrame(np.transpose(places)).duplicated(keep=False).to_numpy()
    one, other = model.design.smooths
    z = np.hstack([basis[at] for basis, at in zip(bases, places, strict=True)])
    candidates, misfit = np.arange(60.0, 280), 0
    for request, matrix in rounds:
        left, right = (np.linalg.pinv(basis) for basis in bases)
        table, width = (
            left.T @ matrix[one, other] @ right,
            request.message.model.likelihood.bandwidth,
        )
        # The sites' intercepts took out about the product of the margins, which the diagonals show.
        margins = [np.diag(p.T @ matrix[k, k] @ p) for p, k in ((left, one), (right, other))]
        table = table + np.outer(*margins) / np.sqrt(margins[0].sum() * margins[1].sum())
        moved = z @ (request.message.theta - rounds[-1][0].message.theta)
        eta = (fitted + moved - moved.mean())[alone, None]
        seen = table[places[0], places[1]][alone, None]
        weights = norm.pdf(candidates, eta, width)
        spread = np.hypot(0.12 * weights, 0.03 * norm.pdf(0, 0, width))
        misfit = misfit - norm.logpdf(seen, weights, spread)
    misfit = misfit - norm.logpdf(candidates, fitted[alone, None], 20)
    return candidates[misfit.argmin(axis=1)], alone


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    table = pd.read_csv(sys.argv[1]).query("age >= 18").dropna(subset=["sbp", "age", "hba1c"])
    table = table.assign(high=1.0 * (table.sbp > 122)).sample(frac=1, random_state=0)
    print("A quantile with two curves:", cells(table))
    print("A rerun with 30 new patients:", rerun(table))
