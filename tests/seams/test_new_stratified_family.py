"""A family whose loss does not add over rows is one class and one entry in `FAMILIES`."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, softmax
from statsmodels.discrete.conditional_models import ConditionalLogit

import commoncurve as cc
from commoncurve.families import FAMILIES
from commoncurve.families.outcomes import Events
from commoncurve.families.stratified import SiteExpansion, Stratified
from dense import splines


class MatchedSets(Stratified):
    """The likelihood of which rows of a site had the events, given how many did.

    Its curvature in eta is a full matrix W. The rows of W**0.5 U then act as independent ones.
    """

    outcome = Events()

    def expand(self, rows, at):
        design = rows.dense(at.model.design.size)
        loss, score = np.zeros((2, len(design)))
        for site in map(slice, *zip(*pairwise(rows.sites.edges), strict=True)):
            y, eta = at.y[site], at.eta[site]
            ways = np.eye(len(y))[np.array([*combinations(range(len(y)), int(y.sum()))], int)].sum(
                1
            )
            chances = softmax(ways @ eta)
            gaps = ways - chances @ ways
            values, vectors = np.linalg.eigh(gaps.T * chances @ gaps)
            root = vectors * np.sqrt(values * (values > 1e-12)) @ vectors.T
            loss[site.start] = logsumexp(ways @ eta) - y @ eta
            score[site] = np.linalg.pinv(root, 1e-9) @ (y - chances @ ways)
            design[site] = root @ design[site]
        design[:, rows.common] = ones = np.ones(len(design))
        return SiteExpansion(rows.with_design(design), at, loss, score, ones, score, ones, 0.0)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "matched", MatchedSets())


@pytest.fixture(scope="module")
def data():
    rng, sets = np.random.default_rng(0), np.repeat(np.arange(80), 5)
    w, x, level = rng.uniform(size=400), rng.normal(size=400), rng.normal(size=80)[sets]
    y = rng.random(400) < expit(level + 2 * np.sin(4 * w) + 0.8 * x - 1)
    table = pd.DataFrame({"set": sets, "w": w, "x": x + level, "y": 1 * y})
    return table[table.groupby("set").y.transform("nunique") == 2]


def test_an_added_family_of_matched_sets_matches_statsmodels(data):
    formula = "y ~ s(w, k=5, penalty=0) + x"
    fit = cc.fit(formula, data, site="set", shared="x", family="matched", vcov="model")
    design = np.column_stack([splines(fit, data.w)[:, 1:], data.x])
    expected = ConditionalLogit(data.y.to_numpy(), design, groups=data["set"]).fit(method="newton")
    row = fit.coefficients().set_index("term").loc["x"]
    assert (row.estimate, row.se) == pytest.approx(
        (expected.params[-1], expected.bse[-1]), rel=1e-5
    )
    contrasts = np.pad((splines(fit, [0.2, 0.8]) - splines(fit, [0.5]))[:, 1:], ((0, 0), (0, 1)))
    curve = fit.curve([0.2, 0.8], reference=0.5, scale="link")
    np.testing.assert_allclose(curve.estimate, contrasts @ expected.params, rtol=1e-5)
    variances = np.vecdot(contrasts @ expected.cov_params(), contrasts)
    np.testing.assert_allclose(curve.se, np.sqrt(variances), rtol=1e-4)
    assert fit.statistics.deviance == pytest.approx(-2 * expected.llf, rel=1e-6)


def test_it_has_a_penalised_curve_robust_errors_tests_and_a_file(data, tmp_path):
    options = {"site": "set", "shared": "x", "family": "matched"}
    fit = cc.fit("y ~ s(w) + x", data, **options)
    model = cc.fit("y ~ s(w) + x", data, vcov="model", **options)
    assert 0.85 < (fit.coefficients().se / model.coefficients().se).item() < 1.2
    assert 2 < fit.edf < 6 and fit.test_curve("linear").p_value < 1e-3
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(cc.load(tmp_path / "fit.json").table(), fit.table())
    assert "Cox" not in fit.summary()
