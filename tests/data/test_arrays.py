"""Cohorts that were measured on different arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc


@pytest.fixture(scope="module")
def cohorts():
    """`x00` matters at both sites, and each has a column of its own that matters too."""
    rng, tables = np.random.default_rng(0), {}
    for site in "ab":
        names = [*(f"x{k:02}" for k in range(12)), f"x_{site}"]
        table = pd.DataFrame(rng.integers(0, 3, (150, 13)), columns=names)
        table["w"] = rng.uniform(size=150)
        table["y"] = table.w + 2 * table.x00 + 2 * table[f"x_{site}"] + rng.normal(size=150)
        tables[site] = table
    return tables, cc.fit("y ~ s(w)", tables, sparse="x*")


def test_a_mapping_gives_the_fit_of_its_outer_join(cohorts):
    tables, fit = cohorts
    joined = pd.concat(tables, names=["site"]).reset_index(level=0)
    expected = cc.fit("y ~ s(w)", joined, site="site", sparse="x*")
    pd.testing.assert_frame_equal(fit.curve(), expected.curve())
    assert_allclose(fit.predict(tables), expected.predict(joined))


def test_new_rows_need_only_the_columns_that_their_site_uses(cohorts):
    tables, fit = cohorts
    assert_allclose(fit.predict({"a": tables["a"]}), fit.predict(tables)[:150])
    with pytest.raises(cc.CommonCurveError, match="no column 'x_a' in the data of site 'a'"):
        fit.predict({"a": tables["a"].drop(columns="x_a")})
