"""Which of an outcome's two values is the event."""

from commoncurve.errors import CommonCurveError, listing, skeleton

# Each coding's censored value and its event. Where only a 1 is seen, it is an event, as in R.
CODINGS = (["0", "1"], ["1", "2"])
EVENTS = ("dead", "death", "deceased", "died", "event", "failed")
NOT_EVENTS = ("censor", "censored", "no event")
# These do not make the other value an event, since that may be "lost".
ALIVE = ("alive", "living", "survived")
YES, NO = ("t", "true", "y", "yes"), ("f", "false", "n", "no")
MANY_VALUES = 10


def event_levels(label: str, found: list[str], censored: str | None) -> list[str]:
    """The censored value and the event, given the values `found` and any that the user named.

    Sorted order would turn the hazard ratios over for "dead" and "living", so it is never used.
    """
    if len(found) > 2:
        raise too_many_values(label, found)
    if censored is not None:
        return [censored, *([value for value in found if value != censored] or ["(event)"])]
    for coding in CODINGS:
        if set(found) <= set(coding):
            return list(coding)
    words = {value: value.casefold().rpartition(":")[2] for value in found}  # As in "1:DECEASED".
    events = [value for value, word in words.items() if word in (*EVENTS, *YES)]
    others = [value for value, word in words.items() if word in (*NOT_EVENTS, *NO)]
    answers = set(words.values()) & {*YES, *NO}
    if not (answers and label.casefold() in (*NOT_EVENTS, *ALIVE)):
        if set(found) <= {"False", "True"}:
            return ["False", "True"]
        if len(events) == 1:
            return [*([value for value in found if value != events[0]] or ["(censored)"]), *events]
        if len(others) == 1 or (len(found) == 1 and words[found[0]] in ALIVE):
            first = (others or found)[0]
            return [first, *([value for value in found if value != first] or ["(event)"])]
    raise CommonCurveError(
        f"{label!r} holds {listing(found)}, which does not say what the event is. Name it, as in "
        f"Surv(time, {label} == {_literal(found[0])})."
    )


def too_many_values(label: str, found: list[str]) -> CommonCurveError:
    advice = f"For one cause among several, write Surv(time, {label} == {_literal(found[-1])})."
    if len(found) > MANY_VALUES:
        advice = "The time comes first in Surv(), and the event last."
    elif len(set(map(skeleton, found))) < len(found):
        advice = "Some differ only in letter case, width or punctuation: write them alike."
    return CommonCurveError(f"The event {label!r} needs two values, not {listing(found)}. {advice}")


def _literal(value: str) -> str:
    return value if value.isdecimal() else repr(value)
