"""The words of the families that model a mean, where the defaults say too little."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from commoncurve.families.wording.base import Shorten, Wording, amount

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.model.design import Model


class GaussianWording(Wording):
    """Everything is in the outcome's own units, which needs no remark."""

    level_axis = effect_axis = "estimate"
    terms_note = on_scale = ""

    def approximation(self, estimate: Estimate) -> str:
        return ""

    def model_errors(self, model: Model) -> Iterator[str]:
        yield from ()


class TrialsWording(Wording):
    """For counts of events and of other trials, or else for a proportion."""

    def modelled(self, model: Model) -> str:
        others = model.formula.non_events
        return super().modelled(model) + (f" against {others.label}" if others else "")

    def outcome(self, estimate: Estimate) -> Iterator[str]:
        formula = estimate.model.formula
        if others := formula.non_events:
            events = formula.response.label
            yield f"Events are counted by {events}, and other trials by {others.label}."

    def exposure(self, model: Model, found: pd.Series) -> Iterator[str]:
        if "trials" in found:
            yield f"{amount(found['trials'])} trials"

    def standardised(self, model: Model, short: Shorten) -> str:
        if model.formula.non_events:
            return self.fill("proportion of {response}", model, short)
        return super().standardised(model, short)

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        if "trials" in found:
            yield (
                f"There were {amount(found['events'])} events in {amount(found['trials'])} trials, "
                f"and the dispersion was estimated as {found['dispersion']:.3g}."
            )


class GammaWording(Wording):
    def figures(self, model: Model, found: pd.Series) -> Iterator[str]:
        yield from super().figures(model, found)
        yield f"shape {found['shape']:.4g}"

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        yield (
            "The variance was mean² / shape, and the shape was estimated from the residuals as "
            f"{found['shape']:.4g}."
        )


class NegativeBinomialWording(Wording):
    def figures(self, model: Model, found: pd.Series) -> Iterator[str]:
        yield from super().figures(model, found)
        yield f"shape {_shape(found['shape'])}"

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        shape = _shape(found["shape"])
        yield f"The variance was mean + mean² / shape, and the shape was estimated as {shape}."

    def assumptions(self, estimate: Estimate) -> Iterator[str]:
        yield "The estimated shape was taken as known."


def _shape(value: float) -> str:
    return "infinite, which is the Poisson" if math.isinf(value) else f"{value:.4g}"
