import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from dense import by_site, dense_fit, own_columns, visits

PENALTY = 2e-4
FORMULA = f"y ~ s(w, k=9, penalty={PENALTY}) + x + g"


def test_a_site_alone_matches_a_dense_fit_to_its_rows():
    data = visits()
    fit, mine = cc.fit(FORMULA, data, site="site"), (data.site == "s1").to_numpy()
    pooled = dense_fit(fit, data, by_site(data, own_columns(data)), PENALTY)
    alone = dense_fit(fit, data[mine], own_columns(data[mine]), PENALTY)
    variances = (pooled.residuals**2 / (1 - pooled.leverage))[mine]
    meat = (
        alone.design.T @ (alone.design * variances[:, None])
        + pooled.scale * mine.mean() * alone.penalty
    )
    table = fit.coefficients(boosted=False).query("site == 's1' and term != '(Intercept)'")
    assert table.estimate.to_numpy() == pytest.approx(alone.coefficients[-3:])
    errors = np.sqrt(np.diag(alone.inverse @ meat @ alone.inverse))
    assert table.se.to_numpy() == pytest.approx(errors[-3:])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(w, penalty=1e-4) + s(z, penalty=1) + x * g + offset(z)", {"weights": "weight"}),
        ("y ~ s(w) + x + g", {"intercept": "common", "shared": "x", "vcov": "model"}),
        ("y ~ s(w, penalty=1e-4) + x", {"cluster": "day"}),
    ],
)
def test_with_one_site_there_is_nothing_to_borrow(formula, options):
    fit = cc.fit(formula, visits().assign(y=lambda d: d.y + 120), **options)
    pd.testing.assert_frame_equal(fit.coefficients(boosted=False), fit.coefficients(), rtol=1e-5)


def test_other_sites_outcomes_do_not_move_a_sites_estimates():
    data = visits()
    changed = data.assign(y=np.where(data.site == "s1", data.y, data.y + data.w**2 / 100))
    one, other = (
        cc.fit(FORMULA, d, site="site", shared="g")
        .coefficients(boosted=False)
        .query("site == 's1'")
        for d in (data, changed)
    )
    assert one.estimate.to_numpy() == pytest.approx(other.estimate.to_numpy())


def test_a_term_that_only_the_pooled_curve_separates_from_w_is_not_estimable():
    data = visits()
    data.loc[data.site == "s1", "x"] = data.w / 10
    fit, row = cc.fit(FORMULA, data, site="site"), "site == 's1' and term == 'x'"
    assert fit.coefficients().query(row).estimate.notna().all()
    alone = fit.coefficients(boosted=False)
    assert alone.query(row).note.str.contains("not estimable").all()
    assert alone.query("term == 'g[T.b]'").estimate.notna().all()
