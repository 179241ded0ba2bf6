"""The levels of each factor, as all sites are to code them."""

from collections.abc import Iterable

from commoncurve.engine.messages.survey import Survey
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
        declared = len(rank) == len(levels) and all(
            order == sorted(order, key=rank.__getitem__) for order in orders
        )
        if declared:
            levels = list(rank)
        _check_reference(label, ref := references.get(label), levels)
        if label == formula.response.label:
            if len(levels) < options.outcome_family.outcome.fewest_values:
                raise CommonCurveError(
                    f"The outcome {label!r} needs two values, but has only {listing(levels)}."
                )
            levels = event_levels(formula, levels, declared)
        elif ref is not None:
            levels = [ref, *(level for level in levels if level != ref)]
        agreed[label] = levels
    return agreed


def _check_reference(label: str, ref: str | None, levels: list[str]) -> None:
    if ref is not None and ref not in levels:
        raise CommonCurveError(
            f"ref={ref!r} is not a level of {label!r} in the rows used. Its levels are "
            f"{listing(levels)}." + nearest(ref, levels)
        )
