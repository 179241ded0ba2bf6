"""The words of a Cox model, which has hazard ratios and no intercept."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from commoncurve.families.wording.base import Check, Wording, amount

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.model.design import Model


class CoxWording(Wording):
    site_level = "baseline hazard"
    baselines = "Reference levels"
    effect_axis = "log hazard ratio"
    headings = mean_headings = ("hazard ratio",)
    terms_note = ""
    own_note = "The sites' own estimates are log hazard ratios."
    spread_note = "The mean and SD are of log hazard ratios."
    spread = ""
    robust = "robust"
    scores = ", from the score residuals of Lin and Wei"
    margins_note = (
        "Survival came from each site's baseline hazard, interpolated on a coarse grid of times, "
        "and its errors included the baseline's own."
    )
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
        yield f"A Cox model, with {baseline} and Efron's method for ties."

    def exposure(self, model: Model, found: pd.Series) -> Iterator[str]:
        yield f"person-time {amount(found['person_time'])} (in units of {_time(model)})"

    def tabled(self, error: float, *values: float) -> tuple[list[float], float]:
        with np.errstate(over="ignore"):
            ratios = np.exp(values).tolist()
        return ratios, ratios[0] * min(error, 1.0)

    def time_heading(self, model: Model, name: str) -> str:
        """It names the data's column, for its unit."""
        return name if _time(model) == name else f"time ({_time(model)})"

    def residual_advice(self, model: Model, robust: bool) -> str:
        return "Above zero, there were more events than the model expects."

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
        yield f"We used the partial likelihood{strata}, with Efron's method for tied times."

    def approximation(self, estimate: Estimate) -> str:
        return " on a quadratic approximation to the penalised partial likelihood"

    def corrections(self, estimate: Estimate) -> Iterator[str]:
        yield "The model supplied the variance that a residual loses by lying in its own risk set."
        yield from super().corrections(estimate)


def _time(model: Model) -> str:
    assert model.formula.stop is not None
    return model.formula.stop.label
