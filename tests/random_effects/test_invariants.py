from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.stats import chi2, t

import commoncurve as cc
from validation.mixed import Mixed

AT = [0.1, 0.3, 0.8]
DESIGN = Mixed(sites=12, rows=40, curve=0.4)


def fit(data, formula="y ~ s(w, k=8) + x + treated", **options):
    chosen = {"site": "site", "intercept": "random", "shared": "*", "threads": 1}
    return cc.fit(formula, data, **chosen | options)


def test_random_curves_are_those_of_dense_reml():
    data = DESIGN.draw(0)[0]
    found = fit(data, "y ~ s(w, k=8, penalty=0) + x", random="s(w)", vcov="model")
    (term, _), w = found.estimate.model.design.site_curves[0], data["w"].to_numpy()
    basis, y = term.spline.matrix(w), data["y"].to_numpy()
    fixed = np.column_stack([basis, data["x"]])
    own = np.column_stack([np.ones(len(w)), basis @ term.transform])
    np.testing.assert_allclose(np.square(own[:, 2:]).sum(axis=1).mean(), 1)
    blocks = [own[data["site"] == j] for j in range(12)]

    def solved(logs):
        prior = np.diag(np.exp(logs)[[0, 1, 2, 2, 2, 2, 2]])
        prior[0, 1] = prior[1, 0] = np.tanh(logs[3]) * np.exp(logs[:2].mean())
        inverses = [np.linalg.inv(np.eye(len(z)) + z @ prior @ z.T) for z in blocks]
        weighted = block_diag(*inverses) @ fixed
        theta = np.linalg.solve(fixed.T @ weighted, weighted.T @ y)
        left = block_diag(*inverses) @ (y - fixed @ theta)
        score = (len(y) - 9) * np.log(left @ y) + np.linalg.slogdet(fixed.T @ weighted)[1]
        score -= sum(np.linalg.slogdet(inverse)[1] for inverse in inverses)
        first = prior @ (blocks[0].T @ left[: len(blocks[0])])
        return score, left @ y / (len(y) - 9), theta[:8] + term.transform @ first[1:]

    logs = minimize(lambda logs: solved(logs)[0], [-2, -2, -2, 0]).x
    _, noise, coefficients = solved(logs)
    expected = np.sqrt(noise * np.exp(logs[:3]) @ [[1, 0], [0, 1], [0, 1]])
    np.testing.assert_allclose(found.variance_components()["sd"], expected, rtol=1e-3)
    contrasts = term.spline.matrix(np.array(AT)) - term.spline.matrix(np.array([0.5]))
    own_curve = found.curve(AT, reference=0.5, site=0)["estimate"]
    np.testing.assert_allclose(own_curve, contrasts @ coefficients, atol=1e-3)


def test_equal_sites_give_the_textbook_intervals():
    """With one design at every site, the sites' means are a normal sample."""
    rng, site = np.random.default_rng(0), np.arange(1600) // 200
    w = np.tile(np.linspace(0, 1, 200), 8)
    data = pd.DataFrame(
        {"site": site, "w": w, "y": rng.normal(size=8)[site] + rng.normal(size=1600)}
    )
    found = fit(data, "y ~ s(w, k=5, penalty=0)", vcov="model")
    means, floor = data.groupby("site")["y"].mean(), found.statistics["dispersion"] / 200
    mean = found.coefficients().iloc[0]
    assert mean["upper"] - mean["estimate"] == pytest.approx(t.ppf(0.975, 7) * means.sem(), 0.01)
    limits = np.sqrt(7 * means.var() / chi2.ppf([0.975, 0.025], 7) - floor)
    np.testing.assert_allclose(
        found.variance_components()[["lower", "upper"]].iloc[0], limits, 0.01
    )
    reach = t.ppf(0.975, 7) * np.sqrt(means.var() - floor + means.sem() ** 2)
    assert mean["new_upper"] - mean["estimate"] == pytest.approx(reach, 0.01)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    st.sampled_from(["gaussian", "binomial"]),
    st.sampled_from([("x", "arm"), ("x",), ("arm", "s(w)")]),
    st.sampled_from([None, "*"]),
    st.floats(-1e6, 1e6),
)
def test_recoding_or_shifting_a_term_changes_nothing(family, random, shared, shift):
    data = replace(DESIGN, family=family, rows=100).draw(1)[0]
    data["arm"] = np.where(data["treated"], "b", "a")
    other = data.assign(x=7 * data["x"] + shift, arm=np.where(data["treated"], "a", "b"))
    options = {"family": family, "random": random, "shared": shared}
    one, two = (fit(each, "y ~ s(w, k=8) + x + arm", **options) for each in (data, other))
    np.testing.assert_allclose(two.curve(AT), one.curve(AT), atol=2e-3)
    np.testing.assert_allclose(two.predict(other), one.predict(data), atol=2e-3)
    scale = np.where(one.variance_components()["term"] == "x", 7, 1)[1:]
    np.testing.assert_allclose(
        two.variance_components()["sd"][1:] * scale, one.variance_components()["sd"][1:], atol=2e-3
    )


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_outcomes_unit_changes_nothing(unit):
    data = DESIGN.draw(2)[0]
    one, two = (fit(data.assign(y=data["y"] * k), random=["x", "s(w)"]) for k in (1, unit))
    columns = ["sd", "lower", "upper"]
    expected = one.variance_components()[columns]
    np.testing.assert_allclose(two.variance_components()[columns] / unit, expected, atol=1e-4)


def test_files_executors_and_saving_give_the_same_fit(tmp_path):
    data = replace(DESIGN, family="poisson").draw(3)[0]
    options = {"family": "poisson", "random": ["treated", "s(w)"]}
    expected = fit(data, **options)
    for k, part in data.sample(frac=1, random_state=0).groupby(np.arange(len(data)) % 3):
        part.to_parquet(tmp_path / f"{k}.parquet")
    with ThreadPoolExecutor(2) as pool:
        fit(tmp_path / "*.parquet", executor=pool, **options).save(tmp_path / "fit.json")
    found = cc.load(tmp_path / "fit.json")
    for table in ("variance_components", "coefficients", "curve"):
        pd.testing.assert_frame_equal(
            getattr(found, table)(), getattr(expected, table)(), atol=1e-4
        )
    np.testing.assert_allclose(found.curve(AT, site=3), expected.curve(AT, site=3), atol=1e-4)


def test_noise_shared_by_clusters_is_not_taken_for_variance_between_sites():
    rng, cluster = np.random.default_rng(0), np.arange(12_000) // 20
    data = pd.DataFrame({"cluster": cluster, "site": cluster // 4, "w": rng.random(12_000)})
    data["y"] = 0.5 * rng.normal(size=150)[data["site"]] + rng.normal(size=600)[cluster]
    data["y"] += rng.normal(size=12_000)
    naive, found = (
        fit(data, "y ~ s(w)", cluster=name).variance_components().iloc[0]
        for name in (None, "cluster")
    )
    assert naive["lower"] > 0.55
    assert 0.3 < found["lower"] < 0.5 < found["upper"] < 0.7
