"""`cut()` and `scale()`, against columns made by pandas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import commoncurve as cc
from commoncurve.model.smooths.spread import merge_spreads, spread


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.lognormal(3, 0.4, n), "z": rng.normal(5, 3, n)})
    rows["site"], rows["w"] = rng.integers(3, size=n), rng.uniform(0.2, 3, n)
    return rows.assign(y=0.05 * rows.x + 0.2 * rows.z + rng.normal(size=n))


@pytest.mark.parametrize("n", [401, 30_000])
def test_quartiles_and_sds_are_those_of_the_rows_used(n):
    rows = people(n)
    rows.loc[rows.x > 35, "y"] = np.nan
    fit = cc.fit("y ~ cut(x, 4) + scale(z)", rows, site="site", shared="*", vcov="model")
    used = rows.dropna()
    used = used.assign(q=pd.qcut(used.x, 4), sd=(used.z - used.z.mean()) / used.z.std())
    theirs = smf.ols("y ~ 0 + C(site) + q + sd", used).fit()
    table = fit.table()
    np.testing.assert_allclose(table["estimate"], theirs.params[3:], rtol=1e-8)
    np.testing.assert_allclose(table["se"], theirs.bse[3:], rtol=1e-8)
    assert table["rows"][:3].tolist() == used.q.value_counts(sort=False).tolist()[1:]
    np.testing.assert_allclose(fit.predict(used[:9]), theirs.fittedvalues[:9], rtol=1e-8)


def test_the_trend_is_that_of_a_fit_to_the_medians():
    rows = people(2000).assign(y=lambda r: r.y - 0.044 * r.x)
    fit = cc.fit("y ~ cut(x, 5) + z", rows, vcov="model")
    scored = rows.assign(m=rows.groupby(pd.qcut(rows.x, 5), observed=True).x.transform("median"))
    theirs = smf.ols("y ~ m + z", scored).fit()
    ours = fit.test_terms().set_index("term").loc["trend in cut(x,5)"]
    assert ours["statistic"] == pytest.approx(theirs.tvalues["m"] ** 2, rel=0.01)
    assert fit.table()["trend_p_value"][0] == ours["p_value"]
    assert "p for trend in cut(x,5)" in fit.summary()


@pytest.mark.parametrize(
    ("call", "names", "rows"),
    [
        ("cut(x, [15, 25])", ["(15, 25]", ">25"], lambda x: [x.between(16, 25), x > 25]),
        (
            "cut(x, [15, 25], right=False)",
            ["[15, 25)", ">=25"],
            lambda x: [x.between(15, 24), x > 24],
        ),
    ],
)
def test_an_edge_belongs_to_the_group_that_its_name_says(call, names, rows):
    data = people(500).round({"x": 0})
    table = cc.fit(f"y ~ {call}", data).table()
    assert [term.partition("[T.")[2][:-1] for term in table["term"]] == names
    assert table["rows"].tolist() == [each.sum() for each in rows(data.x)]


def test_a_saved_fit_sets_and_predicts_by_its_own_edges(tmp_path):
    rows = people(600)
    cc.fit("y ~ cut(x, 3) * scale(z)", rows).save(tmp_path / "fit.json")
    fit, few = cc.load(tmp_path / "fit.json"), rows[:20]
    means = fit.margins(few, {"x": [5, 90], "z": 2})["estimate"]
    np.testing.assert_allclose(means, [fit.predict(few.assign(x=x, z=2)).mean() for x in (5, 90)])
    found = fit.contrast({"x": 90, "z": 2}, {"x": 5})["estimate"][0]
    assert found == pytest.approx(means[1] - means[0])


def test_weights_give_the_populations_quantiles():
    rows = people(300).assign(w=lambda r: np.where(r.x > 20, 3, 1))
    copies = np.repeat(rows.x, rows.w)
    cut = cc.fit("y ~ cut(x, 4)", rows, weights="w").estimate.model.derived["cut(x,4)"]
    np.testing.assert_allclose(
        cut.edges, np.quantile(copies, [0.25, 0.5, 0.75], method="inverted_cdf")
    )


def test_a_heap_leaves_fewer_groups_and_an_empty_one_is_refused():
    rows = people(400).assign(x=lambda r: r.x.where(r.x > 23, 0))
    fit = cc.fit("y ~ cut(x, 4)", rows)
    assert len(fit.table()) == 2
    assert "has 3 groups" in fit.notes[0]
    with pytest.raises(cc.CommonCurveError, match=r"no rows in its group \(5, 10\]"):
        cc.fit("y ~ cut(x, [5, 10])", rows)
    with pytest.raises(cc.CommonCurveError, match="Ties put all the rows in one group"):
        cc.fit("y ~ cut(x, 3)", rows.assign(x=rows.index >= 20))


def test_curves_by_a_cut_and_a_written_order_of_levels():
    rows = people(900).assign(g=lambda r: np.where(r.z > 5, "high", "low"))
    assert len(cc.fit("y ~ s(x, by=cut(z, [5]))", rows).smooths) == 2
    assert cc.fit("y ~ C(g, levels=['low', 'high'])", rows).table()["term"][0] == "C(g)[T.high]"
    with pytest.raises(cc.CommonCurveError, match="'high', which is not in its levels="):
        cc.fit("y ~ C(g, levels=['low', 'High'])", rows)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 59), st.booleans())
def test_spreads_add_over_parts(seed, first, weighted):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=60).round(1), rng.uniform(0.1, 2, 60)
    parts = [spread(x[at], w[at] if weighted else None) for at in np.s_[:first, first:, :]]
    joined, whole, shares = merge_spreads(*parts[:2]), parts[2], np.array([0.1, 0.5, 0.9])
    assert (joined.mean, joined.sd) == pytest.approx((whole.mean, whole.sd))
    np.testing.assert_array_equal(joined.quantiles(shares), whole.quantiles(shares))
