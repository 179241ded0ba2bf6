import numpy as np
import pytest

import commoncurve as cc
from study.studies import request, run
from validation.mixed import Mixed

FORMULA = "y ~ s(w, k=8) + x + treated"


def sites(design, seed=0):
    data = design.draw(seed)[0].assign(x=lambda rows: rows["x"] + 50)
    return {f"h{j}": rows.drop(columns="site") for j, rows in data.groupby("site")}


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gaussian", {"intercept": "random", "random": ["x", "treated"]}),
        ("gaussian", {"intercept": "random", "random": "treated"}),
        ("gaussian", {"random": "treated", "shared": "*"}),
        ("binomial", {"intercept": "random", "random": "treated", "shared": "*"}),
    ],
)
def test_a_study_gives_the_random_effects_of_the_fit_to_all_rows(tmp_path, family, options):
    data = sites(Mixed(family, sites=6, rows=400, slope=0.6))
    found = run(tmp_path, data, FORMULA, family=family, **options)
    expected = cc.fit(FORMULA, data, family=family, **options)
    ours, theirs = found.coefficients(), expected.coefficients()
    assert ours[["site", "term"]].equals(theirs[["site", "term"]])
    assert (np.abs(ours["estimate"] - theirs["estimate"]) < 0.5 * theirs["se"]).all()
    # A site's error grows with how far it was shrunk, which turns on the fitted variances.
    ratios, means = ours["se"] / theirs["se"], ours["site"].isna()
    np.testing.assert_allclose([*ratios[means], ratios[~means].median()], 1, atol=0.15)
    ours, theirs = found.variance_components().iloc[-1], expected.variance_components().iloc[-1]
    np.testing.assert_allclose(
        *(row[["sd", "upper"]].astype(float) for row in (ours, theirs)), 0.15
    )
    assert found.test_heterogeneity("treated").table["tau2"][0] == pytest.approx(ours["sd"] ** 2)
    assert found.test_curve().p_value < 1e-6 < found.test_common_curve().p_value
    rows = {"h2": data["h2"].head(50)}
    np.testing.assert_allclose(found.predict(rows), expected.predict(rows), atol=0.15)
    assert not request(tmp_path, "h0", 1).message.options.mixed
    assert family != "gaussian" or cc.study.status(tmp_path).round == 3


def test_a_site_with_no_table_gets_the_means(tmp_path):
    data = sites(Mixed(sites=6, rows=100))
    data["h0"] = data["h0"].head(15)
    table = run(
        tmp_path, data, FORMULA, intercept="random", random="treated", shared="*"
    ).coefficients()
    mean, small = table.query("term == 'treated'").iloc[:2].itertuples()
    assert small.estimate == pytest.approx(mean.estimate)
    assert small.se > 1.5 * mean.se


def test_what_tables_cannot_give_is_refused(tmp_path):
    with pytest.raises(cc.CommonCurveError, match=r"cannot make s\(w\) random"):
        cc.study.init(tmp_path / "a", FORMULA, sites=["a", "b", "c"], random="s(w)")
    with pytest.raises(cc.CommonCurveError, match="at least 3 sites"):
        cc.study.init(tmp_path / "b", FORMULA, sites=["a", "b"], intercept="random")
    data = sites(Mixed("binomial", sites=12, rows=50, baseline=-2.3))
    with pytest.raises(cc.CommonCurveError, match="too few events for their tables"):
        run(tmp_path / "c", data, FORMULA, family="binomial", intercept="random", shared="*")
