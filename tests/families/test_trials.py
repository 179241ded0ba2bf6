import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from validation.outcomes import FAMILIES

pytestmark = pytest.mark.usefixtures("no_band")
ROWS = FAMILIES["trials"].draw(0).iloc[::4].assign(no=lambda d: d["trials"] - d["y"])
TERMS = "s(w, basis='polynomial', degree=3, penalty=0) + x"


def test_counts_give_the_estimates_of_one_row_for_each_trial():
    each = pd.concat(
        ROWS.loc[ROWS.index.repeat(ROWS[count])].assign(y=y) for count, y in (("y", 1), ("no", 0))
    )
    options = {"shared": "*", "intercept": "common", "family": "binomial", "vcov": "model"}
    counts, trials = (
        cc.fit(f"cbind(y, no) ~ {TERMS}", ROWS, **options),
        cc.fit(f"y ~ {TERMS}", each, **options),
    )
    found, expected = counts.coefficients(), trials.coefficients()
    assert_allclose(found["estimate"], expected["estimate"], rtol=1e-7)
    assert_allclose(found["se"], expected["se"] * counts.statistics["dispersion"] ** 0.5, 1e-6)
    assert list(counts.statistics[["events", "trials"]]) == [ROWS["y"].sum(), len(each)]
    assert 1.5 < counts.statistics["dispersion"] < 3


def test_a_row_with_no_trials_is_dropped_and_a_negative_count_refused():
    first = np.arange(len(ROWS)) == 0
    fit = cc.fit(
        f"cbind(y, no) ~ {TERMS}", ROWS.assign(y=ROWS["y"] * ~first, no=ROWS["no"] * ~first)
    )
    assert fit.rows["no trials"].sum() == 1
    with pytest.raises(cc.CommonCurveError, match="cannot be negative"):
        cc.fit(f"cbind(y, 3 - y) ~ {TERMS}", ROWS)


def test_a_level_with_nothing_but_events_is_separated():
    data = ROWS.assign(no=ROWS["no"] * (1 - ROWS["treated"]), arm=ROWS["treated"] > 0)
    table = cc.fit(f"cbind(y, no) ~ {TERMS} + arm", data).coefficients().set_index("term")
    assert "separated" in table["note"].iloc[-1] and np.isfinite(table.loc["x", "se"])


def test_a_flat_curve_is_rejected_at_its_level_where_trials_are_very_unequal():
    p_values = []
    for seed in range(1000, 1100):
        rng = np.random.default_rng(seed)
        trials = np.ceil(rng.lognormal(4, 1.8, 300)).astype(int)
        y = rng.binomial(trials, rng.beta(5, 15, 300))
        data = pd.DataFrame({"y": y, "o": trials - y, "w": rng.random(300)})
        p_values.append(cc.fit("cbind(y, o) ~ s(w, k=10)", data).test_curve("flat").p_value)
    assert np.mean(np.less(p_values, 0.05)) <= 0.09 and 0.35 < np.mean(p_values) < 0.6
