"""The words of the models that have ratios and no intercept: Cox's, and its relatives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.families.wording.base import Check, Shorten, Wording, amount

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.model.design import Model


class RatioWording(Wording):
    baselines = "Reference levels"
    terms_note = ""
    spread = ""

    def tabled(self, error: float, *values: float) -> tuple[list[float], float]:
        with np.errstate(over="ignore"):
            ratios = np.exp(values).tolist()
        return ratios, ratios[0] * min(error, 1.0)

    def residual_advice(self, model: Model, robust: bool) -> str:
        return "Above zero, there were more events than the model expects."


class MatchedWording(RatioWording):
    site_level = "level"
    effect_axis = "log odds ratio"
    headings = ("odds ratio",)

    def outcome(self, estimate: Estimate) -> Iterator[str]:
        yield from super().outcome(estimate)
        yield "A conditional logistic model, in which each site is a matched set."

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        yield "We used the exact likelihood of each matched set, given its number of cases."


class CoxWording(RatioWording):
    kind, ties = "A Cox model", "Efron"
    site_level = "baseline hazard"
    effect_axis = "log hazard ratio"
    headings = mean_headings = ("hazard ratio",)
    own_note = "The sites' own estimates are log hazard ratios."
    spread_note = "The mean and SD are of log hazard ratios."
    robust = "robust"
    scores = ", from the score residuals of Lin and Wei"
    margins_note = "Survival came from each site's baseline hazard, whose error it included."
    checks = (
        Check(
            "Proportional hazards",
            "proportional_hazards.csv",
            "whether hazards were proportional, by a score test for trends in rank of time",
            "Where p is small, the hazard ratio that is reported is an average over the follow-up.",
            lambda estimate: estimate.model.family.test_proportional(estimate),
        ),
    )

    def modelled(self, model: Model) -> str:
        return f"the log hazard of the event ({self.event(model)})"

    def outcome(self, estimate: Estimate) -> Iterator[str]:
        yield from super().outcome(estimate)
        baseline = (
            "a baseline hazard for each site" if estimate.names[1:] else "one baseline hazard"
        )
        if estimate.model.formula.predictors:
            yield f"{self.kind}, with {baseline} and {self.ties}'s method for ties."
        else:
            yield "With no covariates, survival is Kaplan and Meier's estimate at each site."
        yield from self.causes(estimate)

    def causes(self, estimate: Estimate) -> Iterator[str]:
        """What became of any competing event."""
        if other := estimate.model.formula.competing:
            yield (
                f"Hazard ratios are cause-specific. The competing event is {other.label}. Risks "
                "are cumulative incidences, from a model of each by Aalen and Johansen's formula."
            )
        elif estimate.extras and estimate.extras.others:
            name, *values = estimate.extras.others
            yield f"Hazard ratios are cause-specific: {name} = {', '.join(values)} were censored."

    def timed(self, model: Model, measure: str, short: Shorten = str) -> str:
        event, competing = self.event(model, short), model.formula.competing
        return {
            "survival": f"probability of no {event}" if competing else "survival",
            "risk": f"{'cumulative incidence' if competing else 'risk'} of {event}",
            "restricted mean": f"restricted mean time before {event}",
            "time lost": f"restricted mean time after {event}",
        }[measure]

    def exposure(self, model: Model, found: pd.Series) -> Iterator[str]:
        yield f"person-time {amount(found['person_time'])} (in units of {_time(model)})"

    def time_heading(self, model: Model, name: str) -> str:
        """It names the data's column, for its unit."""
        return name if _time(model) == name else f"time ({_time(model)})"

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        """The events and the time at risk, and then the likelihood."""
        time = _time(estimate.model)
        yield (
            f"There were {found['events']:,.0f} events in a person-time of "
            f"{amount(found['person_time'])}, in the units of {time}."
        )
        if entry := estimate.model.formula.start:
            yield f"Each row was at risk after {entry.label}, and until {time}."
        strata = ", stratified by site" if estimate.names[1:] else ""
        if estimate.model.formula.predictors:
            ties = f"{self.ties}'s method for tied times"
            yield f"We used the partial likelihood{strata}, with {ties}."
        else:
            yield f"Survival was Kaplan and Meier's estimate{strata}, with Greenwood's variance."
        yield from self.causes(estimate)

    def approximation(self, estimate: Estimate) -> str:
        return " on a quadratic approximation to the penalised partial likelihood"

    def corrections(self, estimate: Estimate) -> Iterator[str]:
        yield "The model supplied the variance that a residual loses by lying in its own risk set."
        yield from super().corrections(estimate)


class FineGrayWording(CoxWording):
    kind, ties = "Fine and Gray's model", "Breslow"
    effect_axis = "log subdistribution hazard ratio"
    headings = mean_headings = ("subdistribution hazard ratio",)

    def modelled(self, model: Model) -> str:
        return f"the log subdistribution hazard of the event ({self.event(model)})"

    def causes(self, estimate: Estimate) -> Iterator[str]:
        assert estimate.model.formula.competing is not None
        yield (
            f"After the competing event, {estimate.model.formula.competing.label}, rows stay in "
            "the risk sets, weighted by their site's censoring. Risks are cumulative incidences."
        )


def _time(model: Model) -> str:
    assert model.formula.stop is not None
    return model.formula.stop.label
