"""The words for an ordered outcome."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from commoncurve.families.wording.base import Check, Shorten, Wording

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.engine.fitting.estimate import Estimate
    from commoncurve.model.design import Model

# Why a site with an infinite intercept is left out.
LOWEST, HIGHEST = "only the lowest level at site", "only the highest level at site"


class OrdinalWording(Wording):
    prediction = "probability"
    spread = ""
    robust = "robust to a wrong variance"
    terms_note = (
        "Estimates are log odds of a higher level. An intercept holds at the first threshold, and "
        "the other thresholds lie so far above that."
    )
    paper_note = "An odds ratio over 1 is for higher levels of {response}."
    checks = (
        Check(
            "Proportional odds",
            "proportional_odds.csv",
            "whether the odds were proportional, by a score test",
            "A small p-value says that the term's odds ratio is an average over the thresholds. A "
            "curve is tested for a change in its slope.",
            lambda estimate: estimate.model.family.test_proportional(estimate),
        ),
    )

    def outcome(self, estimate: Estimate) -> Iterator[str]:
        levels = estimate.model.levels[estimate.model.formula.response.label]
        shown = levels if len(levels) <= 10 else [*levels[:3], "...", *levels[-3:]]
        yield f"The {len(levels)} levels are {' < '.join(level[:30] for level in shown)}."

    def timed(self, model: Model, measure: str, short: Shorten = str) -> str:
        return self.fill("probability of each level of {response}", model, short)

    def time_heading(self, model: Model, name: str) -> str:
        return model.formula.response.label

    def residual_advice(self, model: Model, robust: bool) -> str:
        return "Above zero, the levels were higher than the model expects."

    def fitting(self, estimate: Estimate, found: pd.Series) -> Iterator[str]:
        yield from self.outcome(estimate)
        if estimate.names[1:]:
            yield "The gaps between thresholds were common to all sites."
        if estimate.model.has_own and (estimate.model.options.site or estimate.names[1:]):
            yield from self.bias_reduction(estimate)
