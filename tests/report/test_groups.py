from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import commoncurve as cc
from commoncurve.report import sections
from commoncurve.report.plots import svg
from commoncurve.report.text import clip_apart
from commoncurve.report.view import View

FIRST, SECOND = "$a_b$", "<b>x</b>"


@pytest.fixture(scope="module")
def two(rows):
    return cc.fit("y ~ s(w, by=arm, k=6) + s(v, by=x, k=5)", rows, site="site", shared="*")


@pytest.fixture(scope="module")
def twelve(rows):
    names = [
        f"_Admitted through route {k:02} of the $regional$ emergency network" for k in range(12)
    ]
    return cc.fit("y ~ s(w, by=route, k=5)", rows.assign(route=np.resize(names, len(rows))))


def test_the_levels_are_drawn_together_as_their_tables_have_them(two, ax):
    two.plot(smooth="w", reference=5, ax=ax)
    for line, level in zip(ax.lines, (FIRST, SECOND), strict=False):
        expected = two.curve(line.get_xdata(), reference=5, smooth="w", by=level)
        np.testing.assert_allclose(line.get_ydata(), expected["estimate"], atol=1e-12)
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == [r"\$a_b\$", SECOND]


def test_a_difference_is_drawn_with_its_band(two, ax):
    line = two.plot("difference", by=FIRST, ax=ax).lines[0]
    expected = two.curve(line.get_xdata(), smooth="w", by=FIRST, against=SECOND)
    np.testing.assert_allclose(line.get_ydata(), expected["estimate"])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(expected["band_upper"].max())
    assert ax.get_title("left") == rf"arm: \$a_b\$ against {SECOND}"


def test_a_varying_coefficient_is_labelled_as_one(two, ax):
    assert "varying coefficient of x" in two.plot(smooth="v", ax=ax).get_ylabel()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": "v"}, "needs curves by group"),
        ({"by": "other"}, "No curve has by='other'"),
        ({"by": FIRST, "against": FIRST}, "another level"),
    ],
)
def test_a_difference_that_does_not_exist_is_refused(two, ax, options, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        two.plot("difference", ax=ax, **options)


@pytest.mark.parametrize("kind", ["curve", "difference"])
def test_twelve_long_names_stay_apart_and_within_the_figure(twelve, kind):
    figure = Figure((6.4, 4), layout="constrained")
    ax = twelve.plot(kind, ax=figure.subplots())
    figure.draw_without_rendering()
    names = ax.get_legend().get_texts()
    assert len({text.get_text() for text in names}) == 12 - (kind == "difference")
    boxes = [text.get_window_extent() for text in (ax.xaxis.label, ax.yaxis.label, *names)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_shortened_names_still_differ():
    names = [f"{'a' * 30}{'b' * k}c{'b' * (40 - k)}{'z' * 30}" for k in (1, 20, 25)]
    short = clip_apart(names, 20)
    assert len(set(short)) == 3 and max(map(len, short)) <= 20


def test_the_report_holds_curves_differences_and_their_test(two, monkeypatch):
    monkeypatch.setattr(svg, "as_svg", lambda *_: b"")
    page = sections.report(View(two, reference={"w": 5}))
    for true in (
        "The curves in w by arm have one shape",
        "against w = 5 in the same group",
        "Differences along w from arm = $a_b$",
        "The coefficient of x along v is constant",
    ):
        assert true in page
    assert "<b>" not in page


def test_many_levels_share_one_table_of_the_summary(twelve):
    text = twelve.summary()
    assert "the 12 curves have one shape" in text and "band excludes 0" in text
    assert len(text.splitlines()) < 80


def test_a_summary_compares_only_shapes_where_each_site_has_its_own_effect(rows, ax):
    fit = cc.fit("y ~ s(w, by=arm, k=6) + arm", rows, site="site")
    assert "relative to that at w = 5" in fit.summary()
    assert "relative to that at w = 2" in fit.summary(reference=2)
    assert fit.plot("difference", ax=ax).lines
