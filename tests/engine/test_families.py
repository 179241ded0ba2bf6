import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import commoncurve as cc
from dense import assert_same_fit, by_site, dense_fit, own_columns, splines, visits

LOGISTIC = "event ~ s(w) + x + g"


def logistic(data, formula=LOGISTIC, **options):
    return cc.fit(formula, data, site="site", family="binomial", **options)


@pytest.mark.parametrize(("family", "outcome"), [("binomial", "event"), ("poisson", "count")])
def test_solves_the_bias_reduced_score_equations(family, outcome):
    data = visits(n=400)
    formula = f"{outcome} ~ s(w, k=8, penalty=1e-5) + x + g + offset(log(weight))"
    fit = cc.fit(formula, data, site="site", family=family)
    linear = by_site(data, own_columns(data))
    dense = dense_fit(fit, data, linear, 1e-5)
    y, trials = data[outcome].to_numpy(), family == "binomial"
    beta, h, noise = np.zeros_like(dense.coefficients), 0.0, 1.0
    if not trials:  # A site's own dispersion, with one row's worth of the pooled one.
        own, rows = fit.estimate.sites.dispersion, fit.estimate.sites.residual_degrees
        noise = ((own * rows + fit.estimate.dispersion) / (rows + 1))[
            data.site.factorize(sort=True)[0]
        ]
    for _ in range(100):
        eta = dense.design @ beta + np.log(data.weight.to_numpy())
        mean = expit(eta) if trials else np.exp(eta)
        weights = mean * (1 - trials * mean) * (1 + trials * h)
        root = linear * np.sqrt(weights)[:, None]
        h = np.diag(root @ np.linalg.pinv(root)) / (1 + trials * h)
        score = (
            dense.design.T @ (y - mean + noise * h * (0.5 - trials * mean)) - dense.penalty @ beta
        )
        beta += np.linalg.solve(dense.design.T * weights @ dense.design + dense.penalty, score)
    table, curve = fit.coefficients(), fit.curve(data.w)
    assert (abs(table.estimate - beta[dense.width :]) < 0.01 * table.se).all()
    expected = dense.contrasts(splines(fit, data.w)) @ beta
    assert (abs(curve.estimate - expected) < 0.01 * curve.se).all()
    shifts = pd.Series(fit.predict(data, scale="link") - eta).groupby(data.site)
    assert shifts.std().max() < 0.002
    totals = data.assign(predicted=fit.predict(data)).groupby("site")[["predicted", outcome]].sum()
    np.testing.assert_allclose(totals["predicted"], totals[outcome], rtol=1e-3)


@pytest.mark.parametrize("coded", [lambda e: e == 1, lambda e: e.map({0: "no", 1: "yes"})])
def test_the_outcome_may_be_boolean_or_text(coded):
    data = visits()
    assert_same_fit(logistic(data), logistic(data.assign(event=coded(data.event))))


def test_contrasts_are_ratios_and_predictions_come_on_both_scales():
    data = visits()
    fit = logistic(data)
    ratio, link = fit.curve([30, 50], reference=50), fit.curve([30, 50], reference=50, scale="link")
    limits = ["estimate", "lower", "upper", "band_lower", "band_upper"]
    np.testing.assert_allclose(ratio[limits], np.exp(link[limits]))
    assert ratio.estimate[1] == 1
    response, link = (fit.predict(data, True, scale) for scale in ("response", "link"))
    np.testing.assert_allclose(response[limits[:3]], expit(link[limits[:3]]))


@pytest.mark.parametrize(("family", "outcome"), [("binomial", "event"), ("poisson", "count")])
def test_a_site_with_no_events_is_named_and_leaves_the_curve_alone(family, outcome):
    data = visits()
    data.loc[data.site == "s0", outcome] = 0
    formula, options = (
        f"{outcome} ~ s(w, k=4, range=(20, 80)) + x",
        {"site": "site", "family": family},
    )
    with pytest.warns(cc.CommonCurveWarning, match="'s0'"):
        fit = cc.fit(formula, data, **options)
    without = cc.fit(formula, data.query("site != 's0'"), **options)
    pd.testing.assert_frame_equal(fit.curve(), without.curve(), atol=1e-8)
    assert fit.coefficients().query("site == 's0'").note.str.contains("no events").all()


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda d: {"event": d.event * (d.g != "c")}, ["g[T.c]"]),
        (lambda d: {"event": d.event | (d.g == "a")}, ["(Intercept)", "g[T.b]", "g[T.c]"]),
        (lambda d: {"x": d.event * (d.z > 6) * 1.0}, ["x"]),
        (lambda d: {"event": (d.x > 1) * 1}, ["(Intercept)", "x", "g[T.b]", "g[T.c]"]),
    ],
)
def test_a_separating_term_prints_no_number_and_does_not_harm_the_curve(change, lost):
    data = visits(n=2000)
    first = data.query("site == 's0'")
    rest = data.query("site != 's0'")
    fit = logistic([first.assign(**change(first)), rest])
    missing = fit.coefficients().query("estimate.isna()")
    assert (set(missing.site), list(missing.term)) == ({"s0"}, lost)
    assert missing.note.str.contains("separated").all()
    curve = logistic(rest).curve([25, 45, 75], reference=60, scale="link")
    found = fit.curve([25, 45, 75], reference=60, scale="link")
    assert (abs(found.estimate - curve.estimate) < 1.5 * curve.se).all()


def test_a_rare_level_with_many_events_converges_when_events_are_rare():
    rng = np.random.default_rng(0)
    data = visits(n=6000, sites=2).assign(x=lambda d: (d.index % 100 == 0) * 1.0)
    data["event"] = rng.random(len(data)) < np.where(data.x, 0.8, 0.01)
    table = logistic(data, "event ~ s(w) + x").coefficients().query("term == 'x'")
    assert ((table.lower < 5.98) & (table.upper > 5.98)).all()


def test_overdispersion_widens_the_band_and_keeps_the_curve_smooth():
    data = visits(n=2000)
    plain, scaled = (
        cc.fit("count ~ s(w) + x", d, site="site", family="poisson")
        for d in (data, data.assign(count=100 * data["count"]))
    )
    assert scaled.estimate.dispersion == pytest.approx(100 * plain.estimate.dispersion, rel=0.01)
    np.testing.assert_allclose(scaled.curve(), plain.curve(), atol=0.005)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("y", {}),
        ("y", {"vcov": "model"}),
        ("y", {"cluster": "day"}),
        ("event", {"family": "binomial"}),
    ],
)
def test_the_scale_of_weights_changes_nothing(outcome, options):
    data, formula = visits(), f"{outcome} ~ s(w) + x + g"
    fits = [
        cc.fit(
            formula, data.assign(weight=data.weight * c), site="site", weights="weight", **options
        )
        for c in (1, 1e4)
    ]
    assert_same_fit(*fits)


def test_whole_weights_give_the_estimates_of_repeated_rows():
    data = visits().assign(weight=lambda d: d.weight.round())
    formula = "y ~ s(w, k=4, penalty=1e-4) + x + g"
    weighted = cc.fit(formula, data, site="site", weights="weight")
    repeated = cc.fit(formula, data.loc[data.index.repeat(data.weight)], site="site")
    np.testing.assert_allclose(weighted.curve().estimate, repeated.curve().estimate, atol=1e-9)
    np.testing.assert_allclose(weighted.coefficients().estimate, repeated.coefficients().estimate)


def test_each_curve_has_its_own_smoothness_and_must_be_named():
    fit = cc.fit("y ~ s(w) + s(z) + x + g", visits(n=2000), site="site")
    assert fit.edfs["w"] > 5 > 2.5 > fit.edfs["z"]
    assert fit.curve(smooth="s(z)").columns[0] == "z"
    with pytest.raises(cc.CommonCurveError, match=r"smooth=.*'w', 'z'"):
        fit.curve()


@pytest.mark.parametrize(
    ("level", "lost"), [("c", {"g[T.c]"}), ("a", {"g[T.b]", "g[T.c]", "(Intercept)"})]
)
@pytest.mark.parametrize(("family", "outcome"), [("binomial", "event"), ("poisson", "count")])
def test_a_separating_shared_term_prints_no_number(family, outcome, level, lost):
    data = visits(n=1000)
    data.loc[data.g == level, outcome] = 0
    fit = cc.fit(f"{outcome} ~ s(w) + x + g", data, site="site", family=family, shared="g")
    table = fit.coefficients()
    assert set(table.term[table.estimate.isna()]) == lost
    assert table.estimate.abs().max() < 3


def test_the_event_can_be_chosen():
    data = visits().assign(status=lambda d: d.event.map({0: "control", 1: "case"}))
    chosen = logistic(data, "C(status, ref='control') ~ s(w) + x + g")
    assert_same_fit(chosen, logistic(data))
    assert "case" in chosen.summary()


@pytest.mark.parametrize("seed", range(5))
def test_a_steep_line_in_counts_stays_nearly_a_line(seed):
    data = visits(n=2000)
    data["count"] = np.random.default_rng(seed).poisson(np.exp(data.w / 4 - 8))
    assert cc.fit("count ~ s(w) + x", data, site="site", family="poisson").edf < 6


def test_matched_pairs_are_refused_where_their_bias_would_show():
    data = visits(n=4000).assign(site=lambda d: d.index // 2)
    with pytest.raises(cc.CommonCurveError, match=r"too large.*conditional_logistic"):
        logistic(data, "event ~ s(w)")
