"""Time to an event, by Cox's partial likelihood with a baseline hazard for each site.

It is the Poisson likelihood of each row's event, with a free intercept for each event time at each
site. So it speaks as the Poisson does, but its sums need a site's risk sets: see `sites.hazards`.
"""

import numpy as np

from commoncurve.arrays import Bools, Floats
from commoncurve.errors import CommonCurveError, listing
from commoncurve.likelihoods.base import Wording
from commoncurve.likelihoods.poisson import Poisson

# Times within this share of one another are tied: arithmetic on them leaves such differences.
ROUNDING = 1e-13
# Each coding's censored value and its event. Where only a 1 is seen, it is an event, as in R.
CODINGS = (["0", "1"], ["1", "2"], ["False", "True"])
CENSORED_WORDS = ("alive", "censor", "censored", "living", "n", "no", "no event", "survived")
EVENT_WORDS = ("dead", "death", "deceased", "died", "event", "failed", "y", "yes")


class Cox(Poisson):
    dispersion = 1.0
    two_valued = True
    whole_site = True
    domain = "An event must be 0 or 1."
    wording = Wording(
        "Cox",
        "the log hazard of {response}",
        "log hazard",
        "hazard ratio",
        "martingale residual",
    )

    @property
    def bounded(self) -> bool:
        return False

    def impossible(self, y: Floats) -> Bools:
        return (y != 0) & (y != 1)


def later(one: Floats, other: Floats) -> Bools:
    """Whether each time in `one` comes after that in `other`, and is not tied with it."""
    return one > other + ROUNDING * np.abs(other)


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
    words = [value.casefold().rpartition(":")[2] for value in found]  # As in "1:DECEASED".
    signs = [(word in EVENT_WORDS) - (word in CENSORED_WORDS) for word in words]
    if len(found) == 1 and signs[0]:
        return ["(censored)", found[0]] if signs[0] > 0 else [found[0], "(event)"]
    if len(found) == 2 and signs[0] != signs[1]:
        return found if signs[0] < signs[1] else found[::-1]
    raise CommonCurveError(
        f"{label!r} holds {listing(found)}, which does not say what the event is. Name it, as in "
        f"Surv(time, {label} == {_literal(found[-1])})."
    )


def too_many_values(label: str, found: list[str]) -> CommonCurveError:
    return CommonCurveError(
        f"The event {label!r} needs two values, but has {listing(found)}. It comes last in "
        f"Surv(). For one cause among several, write Surv(time, {label} == {_literal(found[-1])})."
    )


def _literal(value: str) -> str:
    return value if value.isdecimal() else repr(value)
