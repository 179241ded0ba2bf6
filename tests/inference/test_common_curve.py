import numpy as np
import pytest

import commoncurve as cc
from dense import visits


def bend(w):
    return 0.6 * ((w - 50) / 30) ** 2


@pytest.fixture(scope="module")
def data():
    return visits(n=12_000, sites=6).assign(x=lambda d: d.x - d.w / 50)


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "model"}, {"cluster": "day"}, {"method": "average", "splits": 2}]
)
def test_a_site_with_another_curve_is_found_and_measured(data, options):
    mine = data.site == "s2"
    bent = data.assign(y=np.sin(data.w / 10) + data.z / 2 + 2 * bend(data.w) * mine)
    result = cc.fit("y ~ s(w) + x + g", bent, site="site", **options).test_common_curve()
    table = result.table.set_index("site")
    assert result.p_value < 1e-6
    assert table.p_value.idxmin() == "s2"
    # The common curve takes the site's share of the bend, and its intercept takes the mean.
    share = 2 * (1 - mine.mean())
    assert table.departure["s2"] == pytest.approx(share * bend(data.w[mine]).std(), rel=0.15)
    assert table.largest["s2"] == pytest.approx(share * 0.4, rel=0.35)
    assert (table.largest >= table.departure).all()
    curve = result.curves.query("site == 's2'")
    truth = share * (bend(curve.w) - bend(data.w[mine]).mean())
    assert (np.abs(curve.departure - truth) < 3.5 * curve.se).all()


def test_departures_and_errors_match_a_dense_twin():
    """With a quadratic basis, a departure is the site's own quadratic fit to the residuals."""
    data = visits(n=400, sites=3)
    fit = cc.fit("y ~ s(w, basis='polynomial', degree=2, penalty=0) + x", data, site="site")
    curves = fit.test_common_curve().curves.query("site == 's1'")
    marks = np.column_stack([data.site == site for site in ("s0", "s1", "s2")])
    powers, mine = np.column_stack([data.w, data.w**2]), marks[:, 1]
    design = np.hstack([marks, marks * data[["x"]].to_numpy(), powers])
    residual = np.eye(len(data)) - design @ np.linalg.pinv(design)
    alone = np.linalg.pinv(design[mine][:, [6, 7, 1, 4]])[:2] @ residual[mine]
    influence = (np.column_stack([curves.w, curves.w**2]) - powers[mine].mean(axis=0)) @ alone
    variances = (residual @ data.y) ** 2 / np.diag(residual)
    assert curves.departure.to_numpy() == pytest.approx(influence @ data.y, abs=1e-7)
    assert curves.se.to_numpy() == pytest.approx(np.sqrt(influence**2 @ variances), rel=1e-6)


def test_noise_alone_is_not_counted_as_departure():
    data = visits(n=12_000, sites=200).assign(x=lambda d: d.x - d.w / 50)
    result = cc.fit("y ~ s(w, k=12) + x + g", data, site="site").test_common_curve()
    assert (result.table.departure == 0).mean() > 0.5
    assert np.sqrt(np.mean(result.curves.departure**2)) > 0.2


def test_with_a_common_intercept_a_sites_level_is_a_departure(data):
    raised = data.assign(y=np.sin(data.w / 10) + data.z / 4 + 0.3 * (data.site == "s2"))
    result = cc.fit("y ~ s(w)", raised, site="site", intercept="common").test_common_curve()
    assert result.table.departure[2] == pytest.approx(0.25, abs=0.03)
    assert cc.fit("y ~ s(w)", raised, site="site").test_common_curve().p_value > 0.05


def test_events_depart_on_the_link_scale():
    data = visits(n=60_000, sites=6)
    eta = np.sin(data.w / 10) + 2 * bend(data.w) * (data.site == "s2") - 0.5
    events = np.random.default_rng(0).random(len(data)) < 1 / (1 + np.exp(-eta))
    fit = cc.fit("event ~ s(w)", data.assign(event=events), site="site", family="binomial")
    result = fit.test_common_curve()
    assert result.table.departure[2] == pytest.approx(2 * 5 / 6 * bend(data.w).std(), rel=0.2)
    assert "link scale" in result.description


def test_curves_cover_only_where_each_site_has_rows(data):
    narrow = data.query("site != 's0' or w < 40")
    curves = cc.fit("y ~ s(w) + x + g", narrow, site="site").test_common_curve().curves
    assert 37 < curves.query("site == 's0'").w.max() < 43
    assert curves.query("site == 's1'").w.max() > 79


def test_sites_that_cannot_be_compared_say_why():
    data = visits(n=1200, sites=5)
    data = data.drop(data.query("site == 's0'").index[4:])
    data.loc[data.site == "s1", "w"] = 33.0
    data.loc[data.site == "s2", "w"] += 100
    table = cc.fit("y ~ s(w) + x", data, site="site").test_common_curve().table
    for note, words in zip(
        table.note, ("too few rows", "hardly varies", "its range"), strict=False
    ):
        assert words in note
    assert table.p_value.isna().tolist() == [True, True, True, False, False]
    assert table.departure.isna().equals(table.p_value.isna())


def test_one_site_or_one_cluster_a_site_is_refused():
    data = visits()
    with pytest.raises(cc.CommonCurveError, match="this fit has one"):
        cc.fit("y ~ s(w)", data).test_common_curve()
    with pytest.raises(cc.CommonCurveError, match="fewer than 3 clusters of 'c'"):
        cc.fit("y ~ s(w)", data.assign(c=data.site), site="site", cluster="c").test_common_curve()
