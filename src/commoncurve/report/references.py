"""The values that curves and surfaces are compared with. They go by variable."""

from collections.abc import Mapping
from typing import NamedTuple

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.terms.lagged import LAG

# A value for each variable. None stands for the only one that has curves.
Reference = float | str | Mapping[str | None, float | str] | None


class References(NamedTuple):
    """The value of each variable that has curves, and the point of each surface in turn."""

    curves: dict[str, float | str | None]
    surfaces: list[dict[str, float] | float | str | None]


def reference_values(formula: str, reference: Reference) -> References:
    """A surface has a reference if each of its variables has. An unused value is refused."""
    parsed = parse_formula(formula)
    names = list(dict.fromkeys(smooth.variable.label for smooth in parsed.smooths))
    written = (joint for joint in parsed.joints if joint.function != LAG)
    joints = {j.label: [margin.variable.label for margin in j.margins] for j in written}
    if not isinstance(reference, Mapping):
        reference = {} if reference is None else {None: reference}
    if reference and not (names or joints):
        raise CommonCurveError(
            "A reference is a value on a curve, and the formula has no s() term."
        )
    if None in reference and len(names) > 1:
        raise CommonCurveError(
            f"There are several curves, so a reference must name one of {listing(names)}."
        )
    numbers = {name: value for name, value in reference.items() if not isinstance(value, str)}
    points = [
        {name: numbers[name] for name in each} if set(each) <= set(numbers) else None
        for each in joints.values()
    ]
    served = {*names, *(name for point in points for name in point or ())}
    for name in reference:
        if name in served or (name is None and names):
            continue
        for title, each in joints.items():
            if name in (None, *each):
                raise CommonCurveError(
                    f"A reference for {title} must name a number for each of {listing(each)}."
                )
        known = [smooth.variable.label for smooth in parsed.smoothed]
        raise CommonCurveError(
            f"The reference names {name!r}, which has no curve." + nearest(str(name), known)
        )
    curves = {name: reference.get(name, reference.get(None)) for name in names}
    return References(curves, [*points, *(curves[name] for name in parsed.lags)])
