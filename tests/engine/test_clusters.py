import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from dense import assert_same_fit, by_site, dense_fit, own_columns, splines, visits

FORMULA = "y ~ s(w, k=10, penalty=1e-5) + x + g"
AT = np.linspace(25, 75, 6)


def clustered(n=4000, clusters=200, nested=False):
    data, rng = visits(n=n), np.random.default_rng(1)
    day = rng.integers(clusters, size=n)
    data["y"] += rng.normal(size=clusters)[day] * (1 + data.w / 40)
    return data.assign(day=data.site + day.astype(str) if nested else day)


@pytest.mark.parametrize("nested", [False, True])
def test_errors_lie_just_above_the_uncorrected_dense_sandwich(nested):
    data = clustered(nested=nested)
    fit = cc.fit(FORMULA, data, site="site", cluster="day")
    dense = dense_fit(fit, data, by_site(data, own_columns(data)), 1e-5)
    rows = dense.design * dense.residuals[:, None]
    scores = np.array([rows[at].sum(axis=0) for at in data.groupby("day").indices.values()])
    covariance = dense.inverse @ (scores.T @ scores + dense.scale * dense.penalty) @ dense.inverse
    contrasts = dense.contrasts(splines(fit, AT))
    ratios = np.r_[
        fit.curve(AT).se / np.sqrt(np.diag(contrasts @ covariance @ contrasts.T)),
        fit.coefficients().se / np.sqrt(np.diag(covariance)[dense.width :]),
    ]
    assert fit.estimate.clusters == data.day.nunique()
    assert 1 < ratios.min() < ratios.max() < 1.015


@pytest.mark.parametrize("nested", [False, True])
def test_a_cluster_may_be_spread_over_parts(nested):
    data = clustered(n=800, clusters=20, nested=nested)
    whole, parts = (
        cc.fit(FORMULA, d, site="site", cluster="day") for d in (data, [data[500:], data[:500]])
    )
    assert_same_fit(whole, parts)


def test_clusters_of_one_row_give_the_robust_errors():
    data = visits().assign(day=lambda d: d.index)
    robust, single = (cc.fit(FORMULA, data, site="site", cluster=c) for c in (None, "day"))
    np.testing.assert_allclose(single.curve().se, robust.curve().se, rtol=1e-8)
    np.testing.assert_allclose(single.coefficients().se, robust.coefficients().se, rtol=1e-8)


def test_a_site_that_is_one_cluster_has_no_intervals_but_the_curve_does():
    fit = cc.fit(FORMULA, visits(n=2000, sites=20), site="site", cluster="site")
    table = fit.coefficients()
    assert table.estimate.notna().all()
    assert table.se.isna().all()
    assert table.note.str.contains("single cluster").all()
    assert (fit.curve().se > 0.01).all()


def test_cluster_effects_are_not_taken_for_bends_in_the_curve():
    rng = np.random.default_rng(0)
    people = visits(n=200).assign(day=range(200))
    data = people.loc[people.index.repeat(10)].assign(y=lambda d: d.y + rng.normal(size=2000) / 2)
    plain, by_person = (cc.fit("y ~ s(w) + x", data, site="site", cluster=c) for c in (None, "day"))
    assert plain.edf > 30
    assert by_person.edf == pytest.approx(cc.fit("y ~ s(w) + x", people, site="site").edf, abs=3)


@pytest.mark.parametrize(("spread", "low", "high"), [(True, 12, 24), (False, 1, 4)])
def test_a_small_level_has_the_degrees_of_freedom_of_the_clusters_that_hold_it(spread, low, high):
    rng = np.random.default_rng(0)
    w, cluster = rng.random(2000), rng.integers(0, 25, 2000)
    small = rng.random(2000) < 0.16 if spread else cluster < 4
    data = pd.DataFrame({"y": w + rng.normal(size=2000), "w": w, "c": cluster, "g": small})
    fit = cc.fit("y ~ s(w, by=g)", data, cluster="c")
    assert low < fit.estimate.curves[1].degrees < high
