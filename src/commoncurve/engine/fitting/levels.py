"""The levels of each factor, as all sites are to code them."""

from collections.abc import Iterable

from commoncurve.engine.messages.survey import Survey
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.events import event_levels
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.options import Options


def in_order(labels: Iterable[str]) -> list[str]:
    """Sort labels, as numbers if they all are."""
    labels = sorted(labels)
    return _numbers(labels) or labels


def _numbers(labels: list[str]) -> list[str] | None:
    try:
        return sorted(labels, key=float)
    except ValueError:
        return None


def agreed_levels(options: Options, survey: Survey) -> dict[str, list[str]]:
    """Each factor's levels, baseline first. A declared order holds if no part disputes it."""
    formula = parse_formula(options.formula)
    variables = {variable.label: variable for variable in (formula.response, *formula.predictors)}
    references = {label: variable.ref for label, variable in variables.items()}
    agreed = {}
    for label, found in survey.levels.items():
        levels, present = in_order(found), set(found)
        orders = [[x for x in order if x in present] for order in survey.orders.get(label, [])]
        if label in variables and (written := variables[label].levels):
            orders = [_as_written(label, written, present)]
        longest: list[str] = max(orders, key=len) if orders else []
        rank = {level: i for i, level in enumerate(longest)}
        declared = len(rank) == len(levels) and all(
            order == sorted(order, key=rank.__getitem__) for order in orders
        )
        if declared:
            levels = list(rank)
        _check_reference(label, ref := references.get(label), levels)
        if label == formula.response.label and options.outcome_family.outcome.ranked(formula):
            _check_ranks(formula.response, levels, declared)
        elif label == formula.response.label:
            if len(levels) < options.outcome_family.outcome.fewest_values:
                raise CommonCurveError(
                    f"The outcome {label!r} needs two values, but has only {listing(levels)}."
                )
            levels = event_levels(formula, levels, declared)
        elif ref is not None:
            levels = [ref, *(level for level in levels if level != ref)]
        agreed[label] = levels
    return agreed


def _check_ranks(response: Variable, levels: list[str], declared: bool) -> None:
    """Sorted words are in no order that anyone meant."""
    if response.ref is not None:
        raise CommonCurveError("An ordered outcome has no ref=. Give its order with levels=.")
    if not declared and _numbers(levels) is None:
        raise CommonCurveError(
            f"{response.columns[0]!r} holds {listing(levels)}, which does not say what their order "
            f"is. Write C({response.columns[0]}, levels=[...]), from the lowest to the highest."
        )


def _as_written(label: str, written: tuple[str, ...], present: set[str]) -> list[str]:
    if others := sorted(present.difference(written)):
        raise CommonCurveError(
            f"{label} has the value {others[0]!r}, which is not in its levels=."
            + nearest(others[0], written)
        )
    return [level for level in written if level in present]


def _check_reference(label: str, ref: str | None, levels: list[str]) -> None:
    if ref is not None and ref not in levels:
        raise CommonCurveError(
            f"ref={ref!r} is not a level of {label!r} in the rows used. Its levels are "
            f"{listing(levels)}." + nearest(ref, levels)
        )
