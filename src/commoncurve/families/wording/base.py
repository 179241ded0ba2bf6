"""All that a summary or report says that depends on the family. The defaults hold of any mean."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from commoncurve.model.events import event_of

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.inference.outcome import TestResult
    from commoncurve.model.design import Model

Shorten = Callable[[str], str]


@dataclass(frozen=True)
class Check:
    """A test of a family's own assumption, with a row for each term.

    It gets a section under its `title`, which ends with how to `read` it, and a CSV `file`. The
    methods paragraph says that we tested the `question`.
    """

    title: str
    file: str
    question: str
    read: str
    test: Callable[[Estimate], TestResult]


@dataclass(frozen=True)
class Wording:
    """`{response}`, `{event}` and `{scale}` stand for the outcome, its event and the `scale`.

    A family gives the first six to the constructor, and overrides the rest in a subclass. An empty
    sentence is left out. Methods that take `found` are given the fit's statistics.

    Attributes:
        model: What goes before the word "model".
        predictor: What the linear predictor is.
        scale: Its units.
        ratio: The exponential of a difference in it, if that has a name.
        residual: What the binned residuals are.
        units: What follows a distance between curves.
        article: What goes before the `scale` in a sentence.
        average: A mean over rows, where "mean" could be taken for the outcome's.
        prediction: What a row's prediction is.
        site_level: What sets the height of a site's curves.
        baselines: What the factors' first levels are called.
        level_axis, effect_axis: The labels of an intercept and of a slope.
        headings, mean_headings: Those over what `tabled` gives, for a term and for a random mean.
        terms_note, own_note, spread_note, paper_note: The scale of the coefficients, of the sites'
            own, of their mean and SD, and of the table for a paper.
        on_scale: The end of a sentence on standard deviations between sites.
        robust, scores: What robust errors withstand, and what they are made from.
        leverage: How the robust errors of independent rows allow for it.
        margins_note: What else went into standardised estimates.
        checks: The tests that only this family has.
    """

    model: str = "generalised"
    predictor: str = "a function of the mean of {response}"
    scale: str = "linear predictor"
    ratio: str | None = None
    residual: str = "Pearson residual"
    units: str = "on the link scale"

    article = ""
    average = "mean"
    prediction = "mean"
    site_level = "intercept"
    baselines = "Baselines"
    level_axis = "{scale}"
    effect_axis = "{scale}"
    headings: ClassVar[tuple[str, ...]] = ("estimate", "se")
    mean_headings: ClassVar[tuple[str, ...]] = ("mean", "se")
    terms_note = "Estimates are on the scale of the {scale}."
    own_note = ""
    spread_note = ""
    paper_note = ""
    on_scale = ", on the scale of the {scale}"
    robust = "robust to unequal variance"
    scores = ""
    leverage = "Each squared residual was corrected for its leverage (HC2)."
    margins_note = ""
    checks: ClassVar[tuple[Check, ...]] = ()

    def fill(self, template: str, model: Model, short: Shorten = str) -> str:
        response = short(model.formula.response.label)
        scale = self.scale.format(response=response)
        return template.format(response=response, event=short(event_of(model) or ""), scale=scale)

    # The outcome.

    def event(self, model: Model, short: Shorten = str) -> str:
        """Such as `died = 1`, if the outcome is an event. A comparison says that by itself."""
        if not model.family.outcome.labelled(model.formula):
            return ""
        compares = re.search(r"[<>]|[=!]=", model.formula.response.label)
        implied = compares and event_of(model) in ("1", "True")
        return self.fill("{response}" if implied else "{response} = {event}", model, short)

    def modelled(self, model: Model) -> str:
        """What the terms add up to."""
        return self.fill(self.predictor, model)

    def outcome(self, estimate: Estimate) -> Iterator[str]:
        """The sentences under the formula."""
        if event := self.event(estimate.model):
            yield f"The event is {event}."

    def figures(self, model: Model, found: pd.Series) -> Iterator[str]:
        """The statistics that come before the deviance, as phrases."""
        if found["events"] % 1 == 0:
            yield f"{found['events']:,.0f} events"
        yield from self.exposure(model, found)
        if _estimates_dispersion(model) and not math.isnan(found["dispersion"]):
            yield f"dispersion {found['dispersion']:.4g}"

    def exposure(self, model: Model, found: pd.Series) -> Iterator[str]:
        """What the events arose in."""
        yield from ()

    # Tables and plots.

    def tabled(self, error: float, *values: float) -> tuple[list[float], float]:
        """An estimate and its limits under the `headings`, with the error to round them by."""
        return list(values), error

    def standardised(self, model: Model, short: Shorten) -> str:
        """What margins give."""
        event = self.event(model, short)
        return f"risk of {event}" if event else self.fill("mean {response}", model, short)

    def timed(self, model: Model, measure: str, short: Shorten = str) -> str:
        """The same for a `measure` at given times."""
        return measure

    def time_heading(self, model: Model, name: str) -> str:
        """That of the column `name`, which holds the times of margins."""
        return name

    @property
    def spread(self) -> str:
        """The label of the residuals' standard deviation. It is empty if that checks nothing."""
        return f"{self.residual} SD"

    def residual_advice(self, model: Model, robust: bool) -> str:
        if robust:
            return "Robust errors allow for a spread that varies."
        return "A spread that varies calls for robust errors."

    # The methods paragraph.

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        """How the family was fitted."""
        yield from ()

    def approximation(self, estimate: Estimate) -> str:
        """What REML chose the variances between sites on."""
        return ", with each row's score averaged over the posterior of its random effects"

    def bias_reduction(self, estimate: Estimate) -> Iterator[str]:
        """What a fit that is `bias_reduced` did."""
        levelled = not estimate.model.family.unreported
        which = "" if levelled and not estimate.random else " of the sites' fixed coefficients"
        yield f"The score equations{which} had a Firth-type adjustment for small-sample bias."
        if levelled:
            yield "For predictions, the intercept was refitted without that adjustment."

    def model_errors(self, model: Model) -> Iterator[str]:
        """What follows the statement that errors were model-based."""
        if _estimates_dispersion(model):
            yield "They were scaled by the estimated dispersion."

    def corrections(self, estimate: Estimate) -> Iterator[str]:
        """What the default robust errors have, beyond a correction for leverage."""
        if math.isfinite(estimate.model.family.unit):
            few = "few rows lay behind an estimate"
            few = few if estimate.events is None else "events were few"
            yield f"Where {few}, the robust variance was moderated towards the model's."

    def assumptions(self, estimate: Estimate) -> Iterator[str]:
        """What errors of every kind rest on."""
        yield from ()


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 or value % 1 == 0 else f"{value:.4g}"


def _estimates_dispersion(model: Model) -> bool:
    return math.isfinite(model.family.dispersion.degrees(1.0))
