from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import commoncurve as cc


def line_of(ax, name):
    """The cells level with a name."""
    row = ax.get_yticks()[[label.get_text() for label in ax.get_yticklabels()].index(name)]
    return [
        text.get_text() for text in ax.texts if text.xy[1] == row and text.get_weight() != "bold"
    ]


def diamond(ax):
    return ax.patches[0].get_xy()[:3, 0]


def test_a_random_term_has_ratios_counts_a_diamond_and_a_range(mixed, varied):
    ax = Figure(layout="constrained").subplots()
    mixed.plot("forest", term="x", level=0.9, ax=ax)
    table = mixed.coefficients(0.9).query("term == 'x'")
    mean, site = table.iloc[0], table.set_index("site").loc["=1+1"]
    assert ax.get_xscale() == "log"
    assert "shrunken" in ax.get_xlabel()
    np.testing.assert_allclose(np.log(diamond(ax)), [mean.lower, mean.estimate, mean.upper])
    (bar,) = [line for line in ax.lines if line.get_marker() == "|"]
    np.testing.assert_allclose(np.log(bar.get_xdata()), [mean.new_lower, mean.new_upper])
    died = varied["died"] == "yes"
    cell = "{:.2f} ({:.2f} to {:.2f})".format(*np.exp([site.estimate, site.lower, site.upper]))
    assert line_of(ax, "=1+1") == ["200", str(died[varied["site"] == "=1+1"].sum()), cell]
    assert line_of(ax, "Mean of 5 sites")[:2] == ["1,000", str(died.sum())]


def test_the_link_scale_is_on_offer(mixed, ax):
    mixed.plot("forest", term="v", scale="link", ax=ax)
    shared = mixed.coefficients().query("term == 'v'").iloc[0]
    assert (ax.get_xscale(), ax.get_xlabel()) == ("linear", "log odds")
    np.testing.assert_allclose(diamond(ax), [shared.lower, shared.estimate, shared.upper])


def test_a_fixed_term_has_the_mean_of_the_heterogeneity_table(fit, ax):
    fit.plot("forest", term="x", ax=ax)
    mean = fit.test_heterogeneity().table.set_index("term").loc["x"]
    expected = mean.estimate + np.array([-1.96, 0, 1.96]) * mean.se
    np.testing.assert_allclose(diamond(ax), expected, atol=0.01 * mean.se)
    assert not any("New site" in label.get_text() for label in ax.get_yticklabels())


def test_intercepts_at_zero_get_no_diamond_from_a_mean_that_holds_elsewhere(varied, ax):
    fit = cc.fit("y ~ s(w) + x", varied.assign(x=varied["x"] + 50), site="site", intercept="random")
    fit.plot("forest", term="(Intercept)", ax=ax)
    assert (len(ax.patches), len(ax.get_yticks()), ax.get_xlabel()) == (0, 5, "estimate")
    assert "intercept holds where they are zero" in " ".join(fit.summary().split())


def test_one_site_has_no_diamond(rows, ax):
    cc.fit("y ~ s(w) + x", rows).plot("forest", ax=ax)
    assert (len(ax.patches), len(ax.get_yticks())) == (0, 1)


@pytest.mark.parametrize(
    ("width", "layout"), [(7.5, "constrained"), (4, "constrained"), (6.4, None)]
)
def test_long_names_neither_overlap_nor_leave_the_figure(make_rows, width, layout):
    rows = make_rows(
        [f"The Royal Infirmary of a Very Long Place Name, ward {j}" for j in "ABC"], 80
    )
    ax = Figure((width, 3), layout=layout).subplots()
    cc.fit("visits ~ s(w) + x", rows, site="site", family="poisson").plot("forest", ax=ax)
    ax.figure.draw_without_rendering()
    texts = [
        text
        for text in (*ax.texts, *ax.get_yticklabels(), ax.title, ax.xaxis.label)
        if text.get_text()
    ]
    boxes = [text.get_window_extent() for text in texts]
    assert all(0 <= box.x0 < box.x1 <= ax.figure.bbox.x1 for box in boxes)
    assert all(0 <= box.y0 < box.y1 <= ax.figure.bbox.y1 for box in boxes)
    assert not any(one.overlaps(other) for one, other in combinations([*boxes, ax.bbox], 2))
    assert ax.bbox.width > 1.5 * ax.figure.dpi
