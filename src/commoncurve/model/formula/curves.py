"""The arguments of `s(...)` and `te(...)`, and which of them go with each basis."""

import ast
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.formula.syntax import Joint, Smooth
from commoncurve.model.terms import JOINT_TERMS
from commoncurve.model.terms.lagged import LAGGED_FUNCTIONS

if TYPE_CHECKING:
    from commoncurve.model.formula.calls import Call

BASES = {
    "bspline": ("k", "scale", "jump", "lag", "lag_k"),
    "sobolev": ("k", "order"),
    "periodic": ("k", "order"),
    "gaussian": ("k", "bandwidth"),
    "polynomial": ("degree",),
}
_EVERY_BASIS = ("by", "basis", "penalty", "range")
_WHOLE_NUMBERS = {"k": (4, 1000), "order": (1, 3), "degree": (1, 10)}
_WHOLE_NUMBERS |= {"lag": (1, 400), "lag_k": (2, 20)}
_SMOOTH_ARGUMENTS = (*_EVERY_BASIS, *_WHOLE_NUMBERS, "bandwidth", "scale", "jump", "knots")
ONE_VARIABLE = "A curve has one variable. Write te(a, b) for a surface, or s(a) + s(b) if they add."
_ARGUMENT_ADVICE = {
    "bs": f"Write basis= with one of {listing(BASES)}, or leave it out for cubic splines.",
    "sp": "Write penalty= to fix the smoothness.",
    "fx": "Write penalty=0, k=6 for a curve with no penalty, or another small k.",
    "m": "Write basis='sobolev', order=2 to choose the derivative that is penalised.",
    "df": "Write k= for the size of the basis.",
}


def smooth(call: "Call", node: ast.Call) -> Smooth:
    if len(node.args) != 1:
        raise CommonCurveError(f"{ONE_VARIABLE} Name any other argument, as in s(w, k=10).")
    found = _curve(call, node.args[0], call.keywords(node))
    if found.lag_k and not found.lag:
        raise CommonCurveError("lag_k= goes with lag=.")
    if found.lag and (found.by or len(found.variable.columns) > 1):
        raise CommonCurveError("a curve with lag= is of one column, and takes no by=.")
    return replace(found, k=found.k or LAGGED_FUNCTIONS) if found.lag else found


def joint(call: "Call", function: str, node: ast.Call) -> Joint:
    """An argument has one value for all the variables, or one for each. None is the default."""
    given: list[dict[str, ast.expr]] = [{} for _ in node.args]
    for name, value in call.keywords(node).items():
        if name in ("lag", "lag_k"):
            raise CommonCurveError(f"{function}() takes no {name}=. Write s(w, lag=21).")
        if name == "by":
            raise CommonCurveError(f"{function}() takes no by=. Fit each group apart.")
        each = value.elts if isinstance(value, ast.Tuple | ast.List) else [value] * len(given)
        if len(each) != len(given):
            raise CommonCurveError(f"{name}= needs one value, or one for each variable.")
        for margin, entry in zip(given, each, strict=True):
            if call.token(entry).text != "None":
                margin[name] = entry
    found = Joint(
        function, tuple(_curve(call, *each) for each in zip(node.args, given, strict=True))
    )
    JOINT_TERMS[function].check(found)
    return found


def _curve(call: "Call", variable: ast.expr, arguments: dict[str, ast.expr]) -> Smooth:
    """One variable, with those arguments of `s` that go with its basis."""
    given = {name: _setting(call, name, value) for name, value in arguments.items()}
    smooth = Smooth(call.variable(variable, call.label(variable)), **given)
    if smooth.knots:
        if other := [name for name in given if name not in ("knots", "by", "range")]:
            raise CommonCurveError(f"knots= fixes the whole spline, so it takes no {other[0]}=.")
        return replace(smooth, basis="restricted", penalty=0.0)
    for name in given:
        if name not in (*_EVERY_BASIS, *BASES[smooth.basis]):
            bases = " or ".join(repr(basis) for basis in BASES if name in BASES[basis])
            raise CommonCurveError(
                f"{name}= does not go with basis={smooth.basis!r}. It goes with {bases}."
            )
    if smooth.basis == "periodic" and smooth.range is None:
        raise CommonCurveError(
            "a periodic curve needs range= to give its period, such as range=(0, 12) for "
            "months. The data's own range, 1 to 12, would make January equal December."
        )
    return smooth


def _setting(call: "Call", name: str, node: ast.expr) -> Any:
    """The checked value of one argument of `s`."""
    if name not in _SMOOTH_ARGUMENTS:
        advice = f"It takes {', '.join(_SMOOTH_ARGUMENTS)}." + nearest(name, _SMOOTH_ARGUMENTS)
        raise CommonCurveError(f"s() has no {name}=. {_ARGUMENT_ADVICE.get(name, advice)}")
    if name == "by":
        return call.by(node)
    if name == "basis":
        basis = call.label(node).strip("'\"")
        if basis not in BASES:
            raise CommonCurveError(
                f"basis must be one of {listing(BASES)}, not {basis!r}." + nearest(basis, BASES)
            )
        return basis
    if name == "scale":
        if (scale := call.label(node).strip("'\"")) not in ("raw", "log"):
            raise CommonCurveError(f"scale must be 'raw' or 'log', not {scale!r}.")
        return scale
    if name == "jump":
        return call.truth(name, node)
    if name == "range":
        ends = tuple(call.number(name, end) for end in call.listed(node) or ())
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise CommonCurveError("range= needs a low and a high end, as in range=(18, 80).")
        return ends
    if name == "knots":
        count, values = call.count_or_values("knots=", node, 3, 3)
        return count or values
    value = call.number(name, node)
    if name in _WHOLE_NUMBERS:
        low, high = _WHOLE_NUMBERS[name]
        if not value.is_integer() or not low <= value <= high:
            raise CommonCurveError(f"{name} must be a whole number from {low} to {high}.")
        return int(value)
    if name == "bandwidth" and value <= 0:
        raise CommonCurveError("bandwidth must be above 0, in the units of the variable.")
    if value < 0:
        raise CommonCurveError("penalty must be 0 or more.")
    return value
