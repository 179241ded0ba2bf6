"""Labels that look like numbers, and numbers that are no counts."""

import numpy as np
import pytest

import commoncurve as cc
from commoncurve.errors import listing
from trials import trial

ROWS = trial()


@pytest.mark.parametrize("top", ["3+", ">2", ">= 3", "3 or more"])
def test_a_few_counts_that_end_in_a_bound_are_a_factor(tmp_path, top):
    rows = ROWS.assign(children=np.resize(np.array([0, 1, 2, top], object), len(ROWS)))
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    means = rows.groupby(rows["children"].astype(str))["time"].mean()
    for data in rows, path:
        fit = cc.fit("time ~ children", data)
        np.testing.assert_allclose(fit.predict(rows[:4]), means)
        np.testing.assert_allclose(fit.predict(rows[:3].astype(int)), means[:3])


def test_many_numbers_that_end_in_a_bound_are_not(read):
    rows = ROWS.assign(age=[*map(str, range(len(ROWS) - 1)), "119+"])
    with pytest.raises(cc.CommonCurveError, match="only a bound"):
        read(rows, "time ~ age", None)


@pytest.mark.parametrize(
    ("fitted", "new"), [("{:03}", 1), ("{:03}", "1.0"), ("{}", "01"), ("H{:02}", "h1")]
)
def test_a_site_spelt_with_other_zeros_is_no_new_site(fitted, new):
    rows = ROWS.assign(site=[fitted.format(k % 6) for k in range(len(ROWS))])
    fit = cc.fit("time ~ arm", rows, site="site", intercept="random", shared="*")
    with pytest.raises(cc.CommonCurveError, match=f"Did you mean '{fitted.format(1)}'"):
        fit.predict(rows.assign(site=new))
    with pytest.raises(cc.CommonCurveError, match="has not seen"):
        fit.margins(rows.assign(site=new))
    assert np.isfinite(fit.predict(rows.assign(site=fitted.format(10)))).all()


def test_nor_does_such_a_label_fail_a_condition():
    fit = cc.fit("time ~ I(ward == '01')", ROWS.assign(ward=ROWS["arm"].map("{:02}".format)))
    with pytest.raises(cc.CommonCurveError, match="'1', which looks like '01'"):
        fit.predict(ROWS.assign(ward=ROWS["arm"]))


def test_cbind_takes_fractions_only_where_a_family_is_given():
    with pytest.raises(cc.CommonCurveError, match=r"'age' is .* whole numbers"):
        cc.fit("cbind(time, age) ~ arm", ROWS)
    for family in "binomial", "quasibinomial":
        fit = cc.fit("cbind(time, age) ~ arm", ROWS, family=family)
        assert fit.statistics["trials"] == pytest.approx(ROWS[["time", "age"]].sum().sum())
    assert cc.fit("cbind(time, age * 10) ~ arm", ROWS).n_used == len(ROWS)


def test_a_list_never_hides_one_name_nor_any_choice():
    assert listing("abc", 2) == "'a', 'b', 'c'"
    assert listing("abcd", 2) == "'a', 'b' and 2 more"
    with pytest.raises(
        cc.CommonCurveError, match=r"'residuals', 'margins', 'survival', 'schoenfeld', not 'pie'"
    ):
        cc.fit("time ~ arm", ROWS).plot("pie")
