"""Follow what an error suggests, as it is written there, and get the fit that was meant."""

import ast
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import commoncurve as cc
from trials import trial

ROWS = trial().assign(site=list("abcdef") * 20)
LINEAR, BINOMIAL = "time ~ age + arm", {"family": "binomial"}
BY_SITE = {"site": "site"}
CSV = ROWS.to_csv(index=False)


def fit(formula, data=ROWS, **options):
    """Text of several lines is a file, and options for reading stand beside the others."""
    if isinstance(data, str | bytes) and len(data.splitlines()) > 1:
        Path("rows.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        data = "rows.csv"
    read = {name: options.pop(name) for name in [*options] if hasattr(cc.ReadOptions, name)}
    return cc.fit(formula, data, read=cc.ReadOptions(**read), threads=1, **options)


def said(call, *arguments, **options):
    with pytest.raises(cc.CommonCurveError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def settings(message):
    """Each option that a message spells out with its value, in order."""
    found = re.findall(r"\b(\w+)=('[^']*'|\[[^]]*\]|\{[^}]*\}|True|\d+)", message)
    return [{name: ast.literal_eval(value)} for name, value in found]


def responses(message):
    return re.findall(r"(?:Surv|I)\([^()]*==[^()]*\)", message)


def assert_same(found, expected):
    assert found.n_used == expected.n_used
    assert found.statistics["deviance"] == pytest.approx(
        expected.statistics["deviance"], nan_ok=True
    )
    columns = ["estimate", "se"]
    assert_allclose(found.coefficients()[columns], expected.coefficients()[columns], atol=1e-7)
    if expected.smooths:
        curves = (each.curve(smooth=each.smooths[0])[columns] for each in (found, expected))
        assert_allclose(*curves, atol=1e-7)


def changed(rows=ROWS, **cells):
    """With other values in the first rows of some columns."""
    return rows.assign(**{n: [*v, *rows[n][len(v) :]] for n, v in cells.items()})
