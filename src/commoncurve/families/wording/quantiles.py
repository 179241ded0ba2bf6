"""The words of a quantile regression, in which "mean" would mislead."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from commoncurve.families.quantile.kernel import is_exact
from commoncurve.families.wording.base import Shorten, Wording

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.model.design import Model


class QuantileWording(Wording):
    article = "the "
    average = "average"
    prediction = "quantile"
    effect_axis = "difference in the {scale}"
    paper_note = "Differences are in the {scale}."
    spread = ""
    robust = "robust"
    leverage = ""

    def outcome(self, estimate: Estimate) -> Iterator[str]:
        yield self.fill("The model is of the {scale}.", estimate.model)

    def figures(self, model: Model, found: pd.Series) -> Iterator[str]:
        yield f"bandwidth of the smoothed check loss {found['bandwidth']:.3g}"

    def standardised(self, model: Model, short: Shorten) -> str:
        return self.fill("conditional {scale}", model, short)

    def residual_advice(self, model: Model, robust: bool) -> str:
        return self.fill("Above zero, too many rows lie above the fitted {scale}.", model)

    def approximation(self, estimate: Estimate) -> str:
        return " on the working model"

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        kernel = f"a normal kernel of bandwidth {found['bandwidth']:.3g}"
        kernel += (
            ", which followed the local scale of the residuals and"
            if estimate.model.shape[3:]
            else ", which"
        )
        kernel += " was wider for rows of high leverage"
        if is_exact(estimate.model):
            yield f"We minimised the check loss. For the errors it was smoothed with {kernel}."
            return
        yield f"We minimised the check loss, smoothed with {kernel}."
        yield "A last step, by twicing, took the kernel's bias out of curves and shared terms."

    def model_errors(self, model: Model) -> Iterator[str]:
        yield from ()

    def assumptions(self, estimate: Estimate) -> Iterator[str]:
        yield "Errors rested on the kernel's estimate of the outcome's density at the quantile."
        own = any(term.scope == "site" for term, _ in estimate.model.design.linear_terms)
        if own and estimate.names[1:] and estimate.random is None:
            yield "For a site's own coefficients, its density was averaged with that of all sites."
