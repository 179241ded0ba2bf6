"""Stacked imputations are never taken for more people."""

import dask.dataframe
import pandas as pd
import pytest

import commoncurve as cc
from study import studies as s

ROWS = s.hospital(0)


def stacked(name):
    return pd.concat([ROWS.assign(**{name: m}) for m in (1, 2, 3)], ignore_index=True)


@pytest.mark.parametrize("name", [".imp", "_mi_m", "_mj", "Imputation_", "_Imputation_"])
def test_they_are_refused_and_the_advice_works(name):
    for subset in None, f"`{name}` > 1":
        with pytest.raises(cc.CommonCurveError, match="stacked imputations") as refused:
            cc.fit("y ~ x", stacked(name), subset=subset)
    advised = str(refused.value).split("subset='")[1].split("'")[0]
    one = cc.fit("y ~ x", stacked(name), subset=advised)
    pd.testing.assert_frame_equal(one.coefficients(), cc.fit("y ~ x", ROWS).coefficients())


def test_in_files_on_dask_in_a_first_table_and_at_a_site(tmp_path):
    for m, rows in stacked(".imp").groupby(".imp"):
        rows.to_csv(tmp_path / f"{m}.csv", index=False)
    files, plan = (
        str(tmp_path / "*.csv"),
        {"codebook": s.CODEBOOK, "models": {"m": {"formula": "y ~ x"}}},
    )
    for attempt in (
        lambda: cc.fit("y ~ x", files),
        lambda: cc.fit("y ~ x", dask.dataframe.from_pandas(stacked(".imp"), npartitions=3)),
        lambda: cc.describe(files, "x"),
        lambda: cc.study.check(plan, files),
    ):
        with pytest.raises(cc.CommonCurveError, match="stacked imputations"):
            attempt()


def test_one_imputation_is_fitted_and_several_can_be_set_side_by_side():
    assert cc.fit("y ~ x", ROWS.assign(**{".imp": 4})).n_used == len(ROWS)
    assert cc.describe(stacked(".imp"), "x", by=".imp")["group"].nunique() == 4
