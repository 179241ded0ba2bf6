"""The values that curves are compared with. They go by variable, and serve all its curves."""

from collections.abc import Iterable, Mapping

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.formula.parser import parse_formula

# A value for each variable that has curves. None stands for the only one.
Reference = float | Mapping[str | None, float] | None


def reference_values(formula: str, reference: Reference) -> dict[str, float | None]:
    """The reference value of each variable that has a curve in a formula."""
    return by_variable((s.variable.label for s in parse_formula(formula).smooths), reference)


def by_variable(variables: Iterable[str], reference: Reference) -> dict[str, float | None]:
    names = list(dict.fromkeys(variables))
    if not isinstance(reference, Mapping):
        reference = {} if reference is None else {None: reference}
    if reference and not names:
        raise CommonCurveError(
            "A reference is a value on a curve, and the formula has no s() term."
        )
    for name in reference:
        if name is None and len(names) > 1:
            raise CommonCurveError(
                f"There are several curves, so a reference must name one of {listing(names)}."
            )
        if name is not None and name not in names:
            raise CommonCurveError(
                f"The reference names {name!r}, which has no curve." + nearest(name, names)
            )
    return {name: reference.get(name, reference.get(None)) for name in names}
