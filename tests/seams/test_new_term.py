"""A term of two variables is one class and one entry in `JOINT_TERMS`."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize

import commoncurve as cc
from commoncurve.model.terms import JOINT_TERMS, JointTerm
from commoncurve.model.terms.base import Fitted
from dense import by_site, restricted_likelihood, visits


class Bumps(JointTerm, frozen=True, kw_only=True):
    """Gaussian bumps on a grid, under three dense penalties: two on differences, and a ridge."""

    side: int

    @classmethod
    def planned(cls, call, settings):
        return super().planned(call, settings, side=settings[0].k or 5)

    @property
    def width(self):
        return self.side**2

    def fill(self, values, start, index, value):
        a, b = ((values.numbers[v] - low) / (high - low) for v, low, high in self.bounded)
        index[:] = start + np.arange(self.width)[:, None]
        value[:] = bumps(a, b, self.side).T

    def reparameterise(self, bases, means, rows):
        return Fitted(np.eye(self.width), penalties(self.side), [None] * 3)


def bumps(a, b, side):
    along = (np.exp(-(((x[:, None] - np.linspace(0, 1, side)) * side) ** 2) / 2) for x in (a, b))
    return np.einsum("ni,nj->nij", *along).reshape(len(a), -1)


def penalties(side):
    steps, same = np.diff(np.eye(side), axis=0), np.eye(side)
    return [np.kron(steps.T @ steps, same), np.kron(same, steps.T @ steps), np.eye(side**2)]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(JOINT_TERMS, "bumps", Bumps)


@pytest.fixture(scope="module")
def data():
    table = visits(500, 3, seed=2)
    return table.assign(y=table.y + np.sin(table.z) * table.w / 50)


def test_an_added_term_matches_a_dense_fit_by_a_general_optimiser(data):
    fit = cc.fit("y ~ bumps(w, z, k=6) + x", data, site="site", vcov="model")
    unit = [((v - v.min()) / np.ptp(v)).to_numpy() for v in (data.w, data.z)]
    own = by_site(data, np.column_stack([np.ones(len(data)), data.x]))
    design, y = np.hstack([bumps(*unit, 6), own]), data.y.to_numpy()
    each = [block_diag(matrix, np.zeros((6, 6))) for matrix in penalties(6)]
    best = minimize(restricted_likelihood(design, y, each, 36), np.zeros(3), bounds=[(-12, 12)] * 3)
    inverse = np.linalg.inv(design.T @ design + np.tensordot(np.exp(best.x), each, 1))
    fitted = design @ inverse @ design.T @ y
    leverage = np.vecdot(design @ inverse, design)
    se = np.sqrt(leverage * ((y - fitted) ** 2).sum() / (len(y) - leverage.sum()))
    found = fit.predict(data, interval=True)
    assert (np.abs(found.estimate - fitted) / se).max() < 0.01
    np.testing.assert_allclose(found.se, se, rtol=0.005)
    assert fit.edf == pytest.approx(leverage.sum() - 6, abs=0.02)


@pytest.mark.parametrize("response, family", [("event", "binomial"), ("Surv(day, event)", "cox")])
def test_an_added_term_is_tabled_tested_and_saved(data, response, family, tmp_path):
    fit = cc.fit(f"{response} ~ s(x) + bumps(w, z)", data, site="site", family=family)
    at, reference = {"w": [30, 60], "z": [4]}, {"w": 45, "z": 5}
    table = fit.surface(at, reference=reference, scale="link")
    rows = pd.DataFrame({"w": [30, 60, 45], "z": [4, 4, 5], "x": 0.0, "site": "s0"})
    eta = fit.predict(rows, scale="link")
    np.testing.assert_allclose(table.estimate, eta[:2] - eta[2], atol=1e-10)
    assert 0 < fit.test_terms().set_index("term").p_value["bumps(w, z)"] <= 1
    fit.save(tmp_path / "fit.json")
    loaded = cc.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.surface(at, reference=reference, scale="link"), table)
    assert "bumps(w, z)" in loaded.summary()


def test_a_saved_fit_names_a_term_that_is_no_longer_registered(data, tmp_path, monkeypatch):
    cc.fit("y ~ bumps(w, z)", data).save(tmp_path / "fit.json")
    monkeypatch.delitem(JOINT_TERMS, "bumps")
    with pytest.raises(cc.CommonCurveError, match=r"bumps\(\), which is not registered"):
        cc.load(tmp_path / "fit.json")
