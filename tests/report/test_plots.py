import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import commoncurve as cc


def drawn_text(ax):
    """The strings in a rendered figure. Typeset mathematics would arrive in pieces."""
    stream = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(stream, format="svg")
    return {node.text for node in ElementTree.fromstring(stream.getvalue()).findall(".//{*}text")}


def test_the_curve_is_drawn_with_both_bands_clear_of_the_histogram(fit, ax):
    assert fit.plot(ax=ax, level=0.9, reference=5) is ax
    at, values = ax.lines[0].get_data()
    table = fit.curve(at, level=0.9, reference=5)
    np.testing.assert_allclose(values, table["estimate"])
    inner, outer, histogram = (shape.get_paths()[0].vertices[:, 1] for shape in ax.collections)
    assert inner.max() == pytest.approx(table["upper"].max())
    assert outer.min() == pytest.approx(table["band_lower"].min())
    ax.figure.draw_without_rendering()
    low, high = ax.get_ylim()
    assert (outer.min() - low) / (high - low) > histogram.max() > 0


def test_a_binomial_contrast_is_an_odds_ratio(rows, ax):
    fit = cc.fit("died ~ s(w) + s(v)", rows, site="site", family="binomial")
    fit.plot(ax=ax, smooth="v", reference=0.5)
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "odds ratio against v = 0.5")
    assert np.interp(0.5, *ax.lines[0].get_data()) == pytest.approx(1)


@pytest.mark.parametrize("kind", ["forest", "departures", "sites"])
def test_names_are_drawn_as_written(varied, ax, kind):
    fit = cc.fit("y ~ s(w) + x", varied, site="site", random="s(w)" if kind == "sites" else None)
    assert {"$a_b$", "<b>x</b>", "=1+1", "_first", r"a\x1b[31mb"} <= drawn_text(
        fit.plot(kind, ax=ax)
    )


def test_a_forest_puts_each_estimate_beside_its_site(fit, ax):
    fit.plot("forest", term="arm", ax=ax)
    table = fit.coefficients().query("term == 'arm[T.<b>x</b>]'").set_index("site")
    row = [label.get_text() for label in ax.get_yticklabels()].index("=1+1")
    assert ax.lines[0].get_xydata()[row] == pytest.approx([table.loc["=1+1", "estimate"], row])


def test_a_forest_of_500_sites_is_ranked_and_sparsely_named(many, ax):
    many.plot("forest", ax=ax)
    estimates = ax.lines[0].get_xdata()
    assert len(estimates) == 499
    assert (np.diff(estimates) <= 0).all()
    assert len(ax.get_yticks()) <= 20
    assert "1 more with no estimate" in ax.get_ylabel()


def test_of_many_sites_only_those_beyond_chance_are_named(make_rows, ax):
    rows = make_rows([f"H{j:03}" for j in range(40)], 100)
    rows.loc[rows["site"] == "H007", "y"] += 0.5 * rows["w"]
    cc.fit("y ~ s(w, k=10) + x", rows, site="site").plot("departures", ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["H007", "39 others"]
    assert np.abs(ax.lines[0].get_ydata()).max() < ax.get_ylim()[1]


def test_noise_is_not_named_or_shaded_and_does_not_set_the_axis(make_rows, ax):
    rows = make_rows([f"H{j}" for j in range(12)], 200)
    noise = np.random.default_rng(3).normal(0, 12, len(rows))
    fit = cc.fit(
        "y ~ s(w) + x", rows.assign(y=rows["y"] + noise * (rows["site"] == "H3")), site="site"
    )
    fit.plot("departures", ax=ax)
    assert ax.get_legend().get_title().get_text().startswith("No site beyond")
    assert [t.get_text() for t in ax.get_legend().get_texts()] == [
        "11 sites",
        "1 too noisy\nto draw",
    ]
    assert len(ax.collections) == 1
    assert ax.get_ylim()[1] < fit.test_common_curve().curves["departure"].abs().max() / 2


def test_site_curves_are_those_of_the_fit(mixed, ax):
    mixed.plot("sites", reference=5, level=0.9, ax=ax)
    at, values = ax.lines[1].get_data()
    site = mixed.estimate.names[0]
    np.testing.assert_allclose(values, mixed.curve(at, reference=5, site=site)["estimate"])
    table = mixed.curve(ax.lines[0].get_xdata(), level=0.9, reference=5)
    shading = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert shading.max() == pytest.approx(table["new_upper"].max())
    assert shading.min() == pytest.approx(table["new_lower"].min())
    with pytest.raises(cc.CommonCurveError, match=r"plot\('sites'\)"):
        mixed.plot("departures", ax=ax)


def test_residual_plots_show_noise_that_grows(rows, ax):
    noise = np.random.default_rng(1).normal(size=len(rows)) * (1 + rows["w"])
    cc.fit("y ~ s(w)", rows.assign(y=noise), site="site").plot("residuals", show="spread", ax=ax)
    for (left, sd), (right, _) in ax.collections[0].get_segments():
        assert sd == pytest.approx(1 + (left + right) / 2, rel=0.35)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("forrest", {}, "Did you mean 'forest'"),
        ("forest", {"term": "z"}, "Set term="),
        ("forest", {"scale": "log"}, "scale must be"),
        ("forest", {"scale": "ratio"}, "needs a family with odds, rate, mean or hazard ratios"),
        ("sites", {}, "Fit with random="),
        ("curve", {"colour": "red"}, "no option 'colour'"),
        ("residuals", {"show": "qq"}, "show must be"),
    ],
)
def test_bad_requests_say_what_is_possible(fit, ax, kind, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        fit.plot(kind, ax=ax, **options)
