import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.engine.messages import wire
from commoncurve.linalg.arrays import Floats
from commoncurve.storage.file import VERSION
from fixtures.saved import FOLDER, answers


@pytest.mark.parametrize(
    ("version", "name"),
    [
        *product(range(1, VERSION + 1), ["sparse", "events"]),
        (3, "surface"),
        (4, "surface"),
        (4, "causes"),
    ],
)
def test_a_fit_of_every_format_version_says_what_it_said(version, name):
    said = json.loads((FOLDER / f"{version}-{name}.said.json").read_text())
    fit = cc.load(FOLDER / f"{version}-{name}.fit.json")
    for found, expected in zip(
        answers(fit, pd.DataFrame(said["rows"])), said["answers"], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def leaves(node, path=()):
    """The place of every value, and of the first entry of every list."""
    items = node.items() if isinstance(node, dict) else enumerate(node[:1])
    for key, value in items:
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from leaves(value, (*path, key))


def edited(name, place, value, folder):
    saved = node = json.loads((FOLDER / f"{name}.fit.json").read_text())
    for key in place[:-1]:
        node = node[key]
    changed, node[place[-1]] = node[place[-1]] != value, value
    (folder / "fit.json").write_text(json.dumps(saved, indent=1))
    return folder / "fit.json", changed


def test_any_edit_is_refused_but_another_layout_is_not(tmp_path):
    name = f"{VERSION}-events"
    for place in leaves(json.loads((FOLDER / f"{name}.fit.json").read_text())):
        path, changed = edited(name, place, 1, tmp_path)
        if changed:
            with pytest.raises(cc.CommonCurveError, match="The fit"):
                cc.load(path)
    path, _ = edited(name, ["version"], VERSION, tmp_path)
    assert cc.load(path).n_used == 400


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("theta values 0", None),
        ("covariance values 0", -1),
        ("covariance values 1", 7),
        ("scale", 0),
        ("scale", 1e308),
        ("names 0", "other"),
        ("model splines 0 degree", 0),
        ("model splines 0 breaks values 1", 2),
        ("model splines 0 high", -9),
        ("model levels g 0", "b"),
        ("model options formula", "y ~ s(w) + s(v)"),
        ("model extra", 10**12),
        ("curves", []),
        ("summaries widths 0", 99),
        ("summaries spanning cluster values 0", -1),
        ("sparse sites 0 columns values 0", 10**6),
    ],
)
def test_an_impossible_fit_of_the_first_version_is_refused(tmp_path, place, value):
    keys = ["fit", *(int(key) if key.isdigit() else key for key in place.split())]
    with pytest.raises(cc.CommonCurveError, match="damaged"):
        cc.load(edited("1-sparse", keys, value, tmp_path)[0])


def test_a_first_version_periodic_curve_loads_with_the_range_that_it_had():
    fit = cc.load(FOLDER / "1-periodic.fit.json")
    assert fit.estimate.model.formula.smooths[1].range == (1, 12)
    january, december = fit.curve([1, 12], smooth="month")["estimate"]
    assert january == pytest.approx(december)


def test_large_arrays_are_packed_and_lose_nothing():
    values = np.random.default_rng(0).normal(size=(40, 50)).T * np.logspace(-300, 300, 40)
    values[:25], values[30, :3] = 0.0, [np.nan, np.inf, -0.0]
    text = wire.encode(values, compact=True)
    assert wire.decode(text, Floats, "It").tobytes() == values.tobytes()
    assert len(text) < len(wire.encode(values)) / 2
    for damaged in (
        text.replace(b"[50,40]", b"[50,41]"),
        text.replace(b'"data":"', b'"data":"AAAA'),
    ):
        with pytest.raises(cc.CommonCurveError, match="It is damaged"):
            wire.decode(damaged, Floats, "It")
