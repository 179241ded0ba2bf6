"""Outside `families/`, no code asks which family it has, or reads a switch that stands for that."""

import ast
import re
from pathlib import Path

import pytest

from commoncurve.families import FAMILIES, Family

SOURCE = Path(__file__).resolve().parents[1] / "src" / "commoncurve"
OUTSIDE = [path for path in sorted(SOURCE.rglob("*.py")) if "families" not in path.parent.parts]
# What only one family's fits have, so that its presence would name the family.
PARTICULAR = {"quantile", "stop", "extras", "shape_sums", "unreported"}
CONCRETE = {type(family).__name__ for family in FAMILIES.values()}
# The parts of `families/` that belong to no one family.
GENERAL = {
    "commoncurve.families",
    *(f"commoncurve.families.{m}" for m in ("base", "distribution", "wording")),
}
INSPECTS = re.compile(r"(isinstance|hasattr|type)\([\w.]*(family|\.extras|\.dispersion)\b")


def conditions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.BoolOp):
            yield from node.values[:-1]
        elif isinstance(node, ast.Match):
            yield node.subject


def truths(node):
    """The values whose truth, or whose being None, a condition is."""
    match node:
        case ast.BoolOp(values=values):
            return [each for value in values for each in truths(value)]
        case ast.UnaryOp(ast.Not(), inner) | ast.NamedExpr(value=inner):
            return truths(inner)
        case ast.Compare(left, [ast.Is() | ast.IsNot()]):
            return truths(left)
    return [node]


def asks(code, particular=PARTICULAR):
    """The lines of `code` that find out the family."""
    tree, found = ast.parse(code), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("commoncurve.fam"):
            named = {alias.name for alias in node.names}
            if node.module not in GENERAL or named & CONCRETE:
                found.add(node.lineno)
        elif isinstance(node, ast.Compare | ast.Match):
            texts = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
            if texts & set(FAMILIES) and "basis" not in ast.unparse(node):  # A kernel is gaussian.
                found.add(node.lineno)
        elif isinstance(node, ast.Call) and INSPECTS.match(ast.unparse(node)):
            found.add(node.lineno)
    for value in (each for condition in conditions(tree) for each in truths(condition)):
        if isinstance(value, ast.Attribute):
            owners = ast.unparse(value.value).split(".")
            if value.attr in particular or any(owner.endswith("family") for owner in owners):
                found.add(value.lineno)
    return sorted(found)


def test_no_code_outside_families_asks_for_the_family():
    found = {str(path.relative_to(SOURCE)): asks(path.read_text("utf-8")) for path in OUTSIDE}
    # The rule for events follows how Surv() is written, whichever family then takes it.
    rule = SOURCE / "model" / "events.py"
    found[str(rule.relative_to(SOURCE))] = asks(rule.read_text("utf-8"), PARTICULAR - {"stop"})
    assert len(found) > 200 and {path: lines for path, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    "code",
    [
        "from commoncurve.families.cox.family import Cox",
        "from commoncurve.families import Gaussian",
        "late = options.family in ('cox', 'poisson')",
        "match name:\n    case 'binomial': pass",
        "x = isinstance(model.family, kind)",
        "if model.family.censored: pass",
        "x = 1 if not family.outcome.binary else 2",
        "x = estimate.extras and estimate.extras.baselines",
        "if rows and (tau := options.quantile) is not None: pass",
        "x = [v for v in outcomes if formula.stop]",
    ],
)
def test_each_way_of_asking_is_found(code):
    assert asks(code) == [1]


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_family_offers_no_switch(family):
    assert isinstance(family, Family)
    offered = [name for name in dir(Family) if not name.startswith("_")]
    assert [name for name in offered if isinstance(getattr(family, name), bool)] == []
