"""Noise in the sums for events and counts, too slight to matter to the fit.

A row's weight there is a known function of its covariates. So exact sums, at each round's
coefficients, are equations that can be solved for the people behind them. Newton's method needs
its matrix only roughly, and its gradient only to a small part of a standard error.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.totals import WorkingTotals
from commoncurve.engine.sites.expansion import Expander
from commoncurve.engine.sites.rows import Rows
from commoncurve.linalg.arrays import Floats
from commoncurve.study.rounding import rounded

# Each row's weight is multiplied by a uniform factor within this of 1.
WEIGHT_NOISE = 0.2
# Each row's score gains normal noise with this share of its SD.
SCORE_NOISE = 0.01
# What is kept of the single sums that measure the dispersion and the weights.
DIGITS = 4
MOMENTS = ("observed", "expected", "weighted_observed", "weighted_expected", "discounted_expected")
# Two digits of these are enough. Exact, they could be solved for each site's share.
ROUGH = ("crowding", "outcome_squares", "steps", "heaped", "sharpness")


def dithered(
    working: Working, rows: Rows, noise: float, random: np.random.Generator
) -> tuple[Working, Floats]:
    """The working model with noise in its sums, and the factor on each row's weight."""
    model, count, sums = working.plan.model, len(rows.site), working.sums
    if working.at is None:  # Its weights follow no coefficient.
        return working, np.ones(count)
    here = Expander(model, working.at)(rows)
    changes = random.uniform(-WEIGHT_NOISE, WEIGHT_NOISE, count)
    scores = SCORE_NOISE * np.sqrt(noise * here.information) * random.standard_normal(count)
    gram, gradient = sums.gram.copy(), sums.gradient.copy()
    here.add_gram(gram[0], changes)
    rows.design.add_to(gradient[0], scores)
    return replace(working, sums=structs.replace(sums, gram=gram, gradient=gradient)), 1 + changes


def coarse_totals(working: Working) -> WorkingTotals:
    """The totals of a dithered working model, with the sums that have no noise rounded."""
    totals = working.totals
    rough = {name: float(rounded(getattr(totals, name), 2)) for name in ROUGH}
    totals = structs.replace(totals, **rough)
    if working.at is None:
        return totals
    moments = {name: float(rounded(getattr(totals, name), DIGITS)) for name in MOMENTS}
    sums = rounded(totals.shape_sums, DIGITS)
    return structs.replace(totals, explained=0.0, outcome_squares=0.0, shape_sums=sums, **moments)
