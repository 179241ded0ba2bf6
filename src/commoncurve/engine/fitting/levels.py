"""The levels of each factor, as all sites are to code them."""

from collections.abc import Iterable

from commoncurve.engine.messages.rounds import Survey
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.events import event_levels
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options


def in_order(labels: Iterable[str]) -> list[str]:
    """Sort labels, as numbers if they all are."""
    labels = sorted(labels)
    try:
        return sorted(labels, key=float)
    except ValueError:
        return labels


def agreed_levels(options: Options, survey: Survey) -> dict[str, list[str]]:
    """Each factor's levels, baseline first. A declared order holds if no part disputes it."""
    formula = parse_formula(options.formula)
    references = {
        variable.label: variable.ref for variable in (formula.response, *formula.predictors)
    }
    agreed = {}
    for label, found in survey.levels.items():
        levels, present = in_order(found), set(found)
        orders = [[x for x in order if x in present] for order in survey.orders.get(label, [])]
        longest: list[str] = max(orders, key=len) if orders else []
        rank = {level: i for i, level in enumerate(longest)}
        if len(rank) == len(levels) and all(o == sorted(o, key=rank.__getitem__) for o in orders):
            levels = list(rank)
        if formula.stop and label == formula.response.label:
            _check_reference(label, ref := references[label], levels)
            levels = event_levels(label, levels, ref)
        elif (ref := references.get(label)) is not None:
            _check_reference(label, ref, levels)
            levels = [ref, *(level for level in levels if level != ref)]
        agreed[label] = levels
    outcome = agreed.get(formula.response.label)
    if outcome is not None and len(outcome) != 2:
        raise CommonCurveError(
            f"A binomial outcome needs two values, but {formula.response.label!r} has "
            f"{len(outcome)}: {listing(outcome)}."
        )
    return agreed


def _check_reference(label: str, ref: str | None, levels: list[str]) -> None:
    if ref is not None and ref not in levels:
        raise CommonCurveError(
            f"ref={ref!r} is not a level of {label!r} in the rows used. Its levels are "
            f"{listing(levels)}." + nearest(ref, levels)
        )
