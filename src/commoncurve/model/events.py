"""Which of an outcome's two values is the event: one rule, for every family.

In order, it is decided by `ref=`, by words such as "dead" or "censored", by codes such as 1 or
"yes", and by an order that the user declared. Sorted order plays no part, since it would turn the
ratios over for "dead" and "living". Nor do codes and orders under a name that means no event.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from commoncurve.errors import CommonCurveError, listing, skeleton
from commoncurve.model.formula.expression import is_condition
from commoncurve.model.formula.syntax import Formula, Variable

if TYPE_CHECKING:
    from pandas import DataFrame

    from commoncurve.model.design import Model

EVENTS = (
    *("case", "dead", "death", "deceased", "died", "event", "failed", "failure"),
    *("progressed", "progression", "recurred", "recurrence", "relapse", "relapsed"),
)
NOT_EVENTS = ("censor", "censored", "control")
# These do not make the other value an event, since that may be "lost".
ALIVE = ("alive", "living", "survived", "survivor")
# Answers to the question that the column's name asks, as no and yes.
ANSWERS = (
    *(("0", "1"), ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y")),
    *(("absent", "present"), ("negative", "positive")),
    *(("on time", late) for late in ("delayed", "late", "tardy")),
)
# What stands for a value that no row has.
NO_EVENT, EVENT = "(censored)", "(event)"

_NEGATED = re.compile(r"(?:no|not|non) (.+)|(.+?) ?free")
_MEANS_NO_EVENT = re.compile(
    r"cnsr|\b(cens|censor\w*|alive|survived|survivor)\b|\w ?free\b|\b(control|living|survival)$"
    rf"|^(no|not|non) ({'|'.join(EVENTS)})\b"
)


def event_levels(formula: Formula, found: Sequence[str], declared: bool = False) -> list[str]:
    """The value that is no event and the one that is, among those `found` in the response.

    `declared` says that someone chose their order: see `is_chosen`.
    """
    response = formula.response
    if len(found) > 2:
        raise too_many_values(formula, found)
    if len(found) < 2 and response.ref is None:  # A lone 1 is an event, as in R.
        codes = (("0", "1"), ("1", "2"), ("False", "True"))
        found = next((pair for pair in codes if {*found} <= {*pair}), found)
    senses = _by_words(found) if response.ref is None else [x != response.ref for x in found]
    if senses is None:
        check_name(formula, found)
        senses = _by_codes(formula, found)
    if senses is None and declared:
        senses = _by_order(found)
    if senses is None:
        raise CommonCurveError(
            f"{response.columns[0]!r} holds {listing(found)}, which does not say what the event "
            f"is. Write {as_event(formula)}."
        )
    values = dict(zip(senses, found, strict=True))
    return [values.get(False, NO_EVENT), values.get(True, EVENT)]


def is_chosen(levels: list[str], codes: Collection[str], ordered: bool) -> bool:
    """Whether a column's order of levels can say which is the event.

    Value labels can on the `codes` 0 and 1, but on 1 and 2 the first is as often "yes". pandas and
    R sort the levels unasked, so that order counts only where the column is marked as `ordered`.
    """
    if codes:
        return {"0", "1"} <= {*codes}
    return ordered or levels not in (sorted(levels), sorted(levels, key=str.casefold))


def check_name(formula: Formula, found: Sequence[str] = ("0", "1")) -> None:
    """Stop if the response's name, such as CNSR or alive, turns the meaning of its codes over."""
    if not _MEANS_NO_EVENT.search(_words(name := formula.response.columns[0])):
        return
    advice = f"Write {as_event(formula)}."
    if len(found) == 2 and (senses := _answers(found)):
        no, yes = found if senses[1] else found[::-1]
        advice = (
            f"If {_literal(no)} marks the event, write {_naming(formula, _literal(no))}. If "
            f"{_literal(yes)} does, write {_naming(formula, _literal(yes))}."
        )
    raise CommonCurveError(
        f"The name {name!r} means that there was no event, so its values {listing(found)} do not "
        f"say what the event is. {advice}"
    )


def too_many_values(formula: Formula, found: Sequence[str]) -> CommonCurveError:
    """The error for a response with more than two values."""
    advice = f"For one cause among several, write {as_event(formula, found)}."
    advice += " For its risks, name the others there as competing=." * bool(formula.stop)
    if len(set(map(skeleton, found))) < len(found):
        advice = "Some differ only in letter case, width or punctuation: write them alike."
    elif formula.stop and all(value[0].isdecimal() for value in found):
        advice += " The time comes first in Surv(), and the event last."
    return CommonCurveError(
        f"The event {formula.response.label!r} needs two values, not {listing(found)}. {advice}"
    )


def as_event(formula: Formula, found: Sequence[str] = ()) -> str:
    """The response with its event named. A value is suggested only if no other could be meant."""
    if len(events := [value for value in found if _sense(value)]) == 1:
        return _naming(formula, _literal(events[0]))
    return f"{_naming(formula, 'VALUE')}, with the event for VALUE"


def event_of(model: Model) -> str | None:
    """The value that is the event, if the model has one."""
    levels = model.levels.get(model.formula.response.label, ["0", "1"])
    return levels[1] if model.family.outcome.labelled(model.formula) else None


def with_event(table: DataFrame, model: Model) -> DataFrame:
    """Name the event in the table's `attrs`."""
    if (value := event_of(model)) is not None:
        response = model.formula.response
        compares = is_condition(response.expression)
        table.attrs["event"] = response.label if compares else f"{response.label} = {value}"
    return table


def with_event_column(table: DataFrame, model: Model) -> DataFrame:
    """Name it in a last column too, for a table that will be read away from its fit."""
    event = with_event(table, model).attrs.get("event")
    return table if event is None or "event" in table else table.assign(event=event)


def _by_words(found: Sequence[str]) -> list[bool] | None:
    """Whether each value is the event, if words say so and do not contradict each other."""
    senses, words = list(map(_sense, found)), list(map(_words, found))
    if len(found) == 1:
        return [False] if words[0] in ALIVE else None if senses[0] is None else [senses[0]]
    for one, other in (0, 1), (1, 0):
        negated = _NEGATED.fullmatch(words[other])
        if negated and negated[1] == words[one] and not _MEANS_NO_EVENT.search(words[one]):
            senses[one] = senses[one] is not False  # As in "stroke" and "no stroke".
        if senses[one] is None and words[one] in ALIVE and senses[other] is not None:
            senses[one] = False
    if senses[0] == senses[1]:
        return None
    second = senses[1] is True or senses[0] is False
    return [not second, second]


def _by_codes(formula: Formula, found: Sequence[str]) -> list[bool] | None:
    """The same for answers. `Surv` also takes 1 and 2, as R's does."""
    if senses := _answers(found):
        return senses
    if formula.stop and {*found} <= {"1", "2"}:
        return [value == "2" for value in found]
    return None


def _by_order(found: Sequence[str]) -> list[bool] | None:
    """The second is the event, unless it says otherwise."""
    silent = len(found) == 2 and _sense(found[1]) is None and _words(found[1]) not in ALIVE
    return [False, True] if silent else None


def _answers(found: Sequence[str]) -> list[bool] | None:
    """Both must be of one pair, since F beside C is no "false". Only yes and no stand alone."""
    words = [_words(value) or value for value in found]
    if len({*words}) < len(words):
        return None
    if pair := next((pair for pair in ANSWERS if {*words} <= {*pair}), None):
        return [word == pair[1] for word in words]
    if "yes" in words:
        return [word == "yes" for word in words]
    return [word != "no" for word in words] if "no" in words else None


def _sense(value: str) -> bool | None:
    """True for a word that says event, False for one that says none, and None for any other."""
    senses = set()
    for words in map(_words, value.split("/")):  # As in "Recurred/Progressed".
        if negated := _NEGATED.fullmatch(words):
            stem = negated[1] or negated[2]
            none = stem in EVENTS or stem == "disease"
            senses.add(True if stem in (*ALIVE, "censored") else False if none else None)
        else:
            senses.add(True if words in EVENTS else False if words in NOT_EVENTS else None)
    return senses.pop() if len(senses) == 1 else None


def _words(text: str) -> str:
    """The words alone, in lower case: "0:DiseaseFree" is "disease free"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))).casefold()


def _naming(formula: Formula, literal: str) -> str:
    """The response, written so that the event is this value."""
    condition = f"{_quoted(formula.response.columns[0])} == {literal}"
    times = [_written(time) for time in (formula.start, formula.stop) if time]
    return f"Surv({', '.join([*times, condition])})" if times else f"I({condition})"


def _written(variable: Variable) -> str:
    return _quoted(variable.expression) if isinstance(variable.expression, str) else variable.label


def _quoted(column: str) -> str:
    return column if column.replace(".", "_").isidentifier() else f"`{column}`"


def _literal(value: str) -> str:
    """Formulas have no escapes, so text goes in whichever quotes it lacks."""
    if value.isdecimal() or value in ("False", "True"):
        return value
    return f'"{value}"' if "'" in value else f"'{value}'"
