import os
import re
import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import commoncurve as cc
from commoncurve import cli
from commoncurve.report import sections
from commoncurve.report.plots import svg
from commoncurve.report.sections.methods import methods
from commoncurve.report.view import View

POINT = {"w": 4, "v": 0.2}


@pytest.fixture(scope="module")
def wedge(make_rows):
    """No rows lie where both variables are large."""
    rows = make_rows(["a", "b"], 500)
    return rows[rows["w"] / 10 + rows["v"] < 1.1]


@pytest.fixture(scope="module")
def logistic(wedge):
    return cc.fit("died ~ te(w, v, k=6) + x", wedge, site="site", family="binomial")


def covers(contours, point):
    return [path.contains_point(point) for path in contours.get_paths()]


def test_the_colours_are_the_ratios_of_the_table_and_empty_places_are_grey(logistic, ax):
    assert logistic.plot(reference=POINT, ax=ax) is ax
    filled, *_, grey = ax.collections
    bar = filled.colorbar.ax
    edges = [float(label.get_text()) for label in bar.get_yticklabels()]
    np.testing.assert_allclose(np.log(edges), filled.levels, atol=1e-9)
    found = logistic.surface({"w": [1.5], "v": [0.4]}, reference=POINT).iloc[0]
    assert covers(filled, (1.5, 0.4)).index(True) == np.searchsorted(edges, found.estimate) - 1
    assert covers(grey, (9.8, 0.98)) == [True] and covers(grey, (1.5, 0.4)) == [False]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("w", "v")
    assert bar.get_ylabel() == "odds ratio\nagainst w = 4 and v = 0.2"


def test_the_line_is_where_the_band_meets_zero(logistic, ax):
    logistic.plot("surface", reference=POINT, scale="link", level=0.8, ax=ax)
    w, v = ax.collections[1].get_paths()[0].vertices[:-1].T
    found = logistic.surface({"w": w, "v": v}, 0.8, POINT, scale="link").iloc[:: len(w) + 1]
    assert (found["band_lower"] / found["se"]).abs().median() < 0.02
    assert ax.get_legend().get_texts()[0].get_text() == "80% band above 0"


def test_the_summary_has_the_values_and_both_tests(logistic):
    text = logistic.summary(reference=POINT)
    line = re.search(r"\n +2\.5 +0\.25 (.*)", text)[1]
    shown = [float(cell) for cell in line.split() if cell != "to"]
    found = logistic.surface({"w": [2.5], "v": [0.25]}, reference=POINT).iloc[0]
    columns = ["estimate", "lower", "upper", "band_lower", "band_upper"]
    np.testing.assert_allclose(shown, found[columns], atol=0.05)
    words = " ".join(text.split())
    assert f"{logistic.edf:.1f} effective" in words
    assert "flat gives p < 0.001" in words
    assert f"variable) gives p = {logistic.test_surface().p_value:.2f}" in words


def test_the_summary_leaves_out_a_point_with_no_rows_near(wedge):
    fit = cc.fit("y ~ te(w, v, k=12)", wedge)
    near = fit.surface({"w": [7.5], "v": [0.25, 0.75]})["rows_near"]
    assert near[0] > 1 > near[1]
    text = fit.summary()
    assert re.findall(r"\n +7\.5 +(0\.[27]5) ", text) == ["0.25"] and "no rows near" in text


@pytest.mark.parametrize(
    ("reference", "message"),
    [(4, "each of 'w', 'v'"), ({"w": 4}, "each of 'w', 'v'"), ({"vv": 1}, "Did you mean 'v'")],
)
def test_a_reference_needs_both_variables(logistic, reference, message):
    with pytest.raises(cc.CommonCurveError, match=message):
        logistic.summary(reference=reference)


def test_the_methods_describe_the_surface_and_no_curve(logistic):
    text = methods(View(logistic))
    for true in ("tensor product of cubic splines", "each margin, chosen by restricted maximum"):
        assert true in text
    assert not re.search(r"no curve|the curve|A curve|minimum", text)


def test_long_names_stay_apart_within_the_figure_and_as_text(wedge, monkeypatch):
    a, b = (f"<b>${name}$ as it was measured at the first visit of the survey" for name in "ab")
    fit = cc.fit(f"y ~ te(`{a}`, `{b}`, k=5)", wedge.rename(columns={"w": a, "v": b}))
    figure = Figure((6.4, 5.2), layout="constrained")
    ax = fit.plot(reference={a: 4, b: 0.2}, ax=figure.subplots())
    figure.draw_without_rendering()
    bar = figure.axes[1]
    texts = [ax.xaxis.label, ax.yaxis.label, ax.get_legend(), bar.yaxis.label, ax, bar]
    boxes = [text.get_window_extent().padded(-0.5) for text in texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    monkeypatch.setattr(svg, "as_svg", lambda _: b"")
    for page in (sections.report(View(fit)), fit._repr_html_()):
        assert "<b>" not in page and "The surface in &lt;b&gt;" in page and "<img" in page


def test_the_command_writes_the_surface_and_removes_an_old_one(wedge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sections, "report", lambda _: "page")
    wedge.to_csv("rows.csv", index=False)
    asked = ["rows.csv", "--out", "out", "--reference", "x=0"]
    point = ["--reference", "w=4", "--reference", "v=0.2"]
    cli.app(["fit", "y ~ te(w, v, k=5) + s(x, k=5)", *asked, *point], standalone_mode=False)
    expected = cc.load("out/fit.json").surface(reference=POINT)
    pd.testing.assert_frame_equal(pd.read_csv("out/surface.csv"), expected)
    assert "against w = 4 and v = 0.2" in (tmp_path / "out" / "surface.svg").read_text("utf-8")
    cli.app(["fit", "y ~ s(x, k=5)", *asked], standalone_mode=False)
    assert not [name for name in os.listdir("out") if name.startswith("surface")]


def test_a_summary_loads_nothing_that_draws(logistic, tmp_path):
    logistic.save(tmp_path / "fit.json")
    code = "import sys, commoncurve as cc; cc.load(sys.argv[1]).summary(); print(*sys.modules)"
    command = [sys.executable, "-c", code, tmp_path / "fit.json"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "commoncurve.report.plots.surface" in loaded
    assert not {"matplotlib", "jinja2"} & set(loaded)
