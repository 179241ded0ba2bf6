"""Fits that were saved in format 1 still open, and say what they said."""

import json

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from fixtures.format_1 import FITS, FOLDER, rows, tables, unpack


@pytest.fixture(params=[*FITS, "finished"])
def saved(request, tmp_path):
    """A fit, and its tables as they were. The last is a study's."""
    name = request.param
    path = FOLDER / f"{name}.fit.json" if name in FITS else unpack(name, tmp_path)[0] / "fit.json"
    assert json.loads(path.read_text("utf-8"))["version"] == 1
    return cc.load(path), json.loads((FOLDER / f"{name}.said.json").read_text())


def test_the_tables_are_the_same_also_once_saved_again(saved, tmp_path):
    fit, said = saved
    fit.save(tmp_path / "again.json")
    for found in (tables(fit), tables(cc.load(tmp_path / "again.json"))):
        assert list(found) == list(said)
        for name, table in said.items():
            pd.testing.assert_frame_equal(
                pd.DataFrame(found[name]).drop(columns="df", errors="ignore"),
                pd.DataFrame(table),
                rtol=1e-8,
                atol=1e-12,
                obj=name,
            )


def test_the_summary_and_the_report_give_what_is_known_of_an_old_fit(saved, tmp_path):
    fit, said = saved
    fit.report(tmp_path / "report.html")
    assert fit.statistics.rows == sum(said["rows"]["used"])
    assert fit.statistics[["deviance", "deviance_explained", "aic"]].isna().all()
    for text in (fit.summary(), (tmp_path / "report.html").read_text("utf-8")):
        assert fit.estimate.model.options.formula in text and "AIC " not in text


@pytest.mark.parametrize("name", ["rates", "two_curves", "average"])
def test_an_old_fit_is_tested_much_as_a_new_one(name):
    formula, options = FITS[name]
    old, new = cc.load(FOLDER / f"{name}.fit.json"), cc.fit(formula, rows(), site="site", **options)
    assert old.statistics.events == pytest.approx(new.statistics.events, nan_ok=True)
    assert 0 <= old.test_curve(smooth="w").p_value < 1e-4
    for test in (lambda fit: fit.test_heterogeneity("x1"), lambda fit: fit.test_common_curve("w")):
        assert abs(np.log(test(old).p_value / test(new).p_value)) < np.log(2)
