"""What is said of the outcome in each family: its event, its statistics and its loss."""

import math
import re
from collections.abc import Iterator

from commoncurve.report.present.facts import Facts
from commoncurve.report.present.text import clip

_COMPARISON = re.compile(r"[<>]|[=!]=")


def event_phrase(facts: Facts, most: int = 200) -> str:
    """Such as `died = 1`. An outcome that is a comparison says that by itself."""
    response = clip(facts.response, most)
    if facts.event in ("1", "True") and _COMPARISON.search(facts.response):
        return response
    return f"{response} = {clip(str(facts.event), most)}"


def predictor(facts: Facts) -> str:
    """What the terms of the model add up to."""
    if facts.cox:
        return f"the log hazard of the event ({event_phrase(facts)})"
    if facts.non_events is not None:
        return f"the log odds of {facts.response} against {facts.non_events}"
    return facts.wording.predictor.format(response=facts.response, event=facts.event)


def outcome_lines(facts: Facts) -> Iterator[str]:
    if facts.event is not None:
        yield f"The event is {event_phrase(facts)}."
    if facts.cox:
        baseline = "a baseline hazard for each site" if facts.sites > 1 else "one baseline hazard"
        yield f"A Cox model, with {baseline} and Efron's method for ties."
    if facts.quantile is not None:
        yield f"The model is of the {facts.link_scale}."
    if facts.non_events is not None:
        yield f"Events are counted by {facts.response}, and other trials by {facts.non_events}."


def statistics(facts: Facts) -> Iterator[str]:
    """One sentence, with only the figures that mean something for the family."""
    found = facts.statistics.dropna()
    aic = "AIC" if facts.components is None else "conditional AIC"
    shown = {
        "events": lambda value: f"{value:,.0f} events" if value % 1 == 0 else "",
        "trials": lambda value: f"{_amount(value)} trials",
        "person_time": lambda value: f"person-time {_amount(value)} (in units of {facts.time})",
        "dispersion": lambda value: f"dispersion {value:.4g}" if facts.estimated_dispersion else "",
        "shape": lambda value: f"shape {_shape(value)}",
        "bandwidth": lambda value: f"bandwidth of the smoothed check loss {value:.3g}",
        "deviance_explained": lambda value: f"deviance explained {value:.1%}",
        "aic": lambda value: f"{aic} {value:,.1f}",
    }
    if text := ", ".join(filter(None, (say(found[k]) for k, say in shown.items() if k in found))):
        yield f"{text[0].upper()}{text[1:]}."


def method_sentences(facts: Facts) -> Iterator[str]:
    """How the family was fitted, for the methods paragraph."""
    found = facts.statistics
    if facts.cox:
        yield (
            f"There were {found['events']:,.0f} events in a person-time of "
            f"{_amount(found['person_time'])}, in the units of {facts.time}."
        )
        if facts.entry is not None:
            yield f"Each row was at risk after {facts.entry}, and until {facts.time}."
        strata = ", stratified by site" if facts.sites > 1 else ""
        yield f"We used the partial likelihood{strata}, with Efron's method for tied times."
    elif facts.quantile is not None:
        yield (
            "We minimised the check loss, smoothed with a normal kernel of bandwidth "
            f"{found['bandwidth']:.3g}, which was wider for rows of high leverage."
        )
        yield "A last step, by twicing, took the kernel's bias out of curves and shared terms."
    elif facts.family == "negative_binomial":
        yield (
            "The variance was mean + mean² / shape, and the shape was estimated as "
            f"{_shape(found['shape'])}."
        )
    elif facts.family == "gamma":
        yield (
            "The variance was mean² / shape, and the shape was estimated from the residuals as "
            f"{_shape(found['shape'])}."
        )
    elif "trials" in found:
        yield (
            f"There were {_amount(found['events'])} events in {_amount(found['trials'])} trials, "
            f"and the dispersion was estimated as {found['dispersion']:.3g}."
        )


def residual_name(facts: Facts) -> str:
    return "residual" if facts.least_squares else facts.wording.residual


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 or value % 1 == 0 else f"{value:.4g}"


def _shape(value: float) -> str:
    return "infinite, which is the Poisson" if math.isinf(value) else f"{value:.4g}"
