"""What a fit's summary says of its sparse columns."""

from collections.abc import Iterator

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import listing
from commoncurve.linalg.arrays import Floats
from commoncurve.wide.correction import Correction
from commoncurve.wide.search import Selection

CORRECTED = "The fit is corrected for sparse columns that are each too weak to choose."
WITHHELD = "Many sparse columns, each too weak to choose, are related to"
FAR_FROM_ZERO = (
    "The sparse columns lie too far from zero for the curve's level to be found there. So each "
    "site has an intercept of its own, and the curve has a mean of zero."
)


def selection_notes(
    selection: Selection, names: list[str], columns: list[str], kept: list[int]
) -> Iterator[str]:
    """`names` are the sites that the selection saw, of which the `kept` took part in the fit."""
    described, choices = selection.described, dict(zip(names, selection.choices, strict=True))
    if components := max(len(described.loadings[j]) for j in kept):
        yield f"Each site also adjusts for up to {components} principal component(s)."
    if filled := int(described.filled[kept].sum()):
        yield f"{filled:,} missing value(s) of sparse columns took their site's mean."
    if (wild := described.wild[kept].sum(axis=0)).any():
        yield (
            f"{wild.sum():,} value(s) of {listing([columns[k] for k in np.flatnonzero(wild)], 3)} "
            "lay so far out that they would hide the rest of their column, and counted as missing."
        )
    if small := [name for name, choice in choices.items() if choice.biased]:
        yield (
            f"{listing(small)} had too few rows for the columns that confound the fit, and took "
            "no part in it."
        )
    if lacking := {
        name: choice.unmeasured for name, choice in choices.items() if choice.unmeasured
    }:
        absent = sorted({columns[k] for each in lacking.values() for k in each})
        yield (
            f"{listing(lacking)} took no part in the fit, for lack of {listing(absent)}, which "
            "confound(s) it, and of other columns that could stand in."
        )
    if short := [names[j] for j in kept if selection.choices[j].lacks]:
        yield (
            f"{listing(short)} had too few rows for every chosen column, and left out some that "
            "showed no sign of confounding."
        )


def correction_note(correction: Correction, estimate: Estimate, moved: Floats) -> str:
    """`moved` is how far it took the coefficient of each of the design's columns."""
    parts, model = [], estimate.model
    if correction.components:
        parts.append(f"{correction.components} principal component(s) found across sites")
    if correction.scores:
        source = "its own" if correction.within else "all"
        parts.append(
            f"{correction.scores} polygenic score(s) for {listing(correction.leads)}, learnt from "
            f"{source} rows"
        )
    moves = []
    for smooth, columns in zip(model.smooths, model.design.smooths, strict=True):
        # The edges of the bins are quantiles of the variable, from about 8% to 92%.
        values = smooth.spline.unit_matrix(smooth.bins)
        errors = np.sqrt(np.vecdot(values @ estimate.covariance[columns, columns], values))
        if (shifts := np.abs(values @ moved[columns])).size:
            at = shifts.argmax()
            moves.append(
                f"s({smooth.name}) by up to {shifts[at]:.2g}, or {shifts[at] / errors[at]:.1f} "
                "standard errors"
            )
    for term, columns in model.design.linear_terms:
        if term.label in correction.leads:
            moves.append(f"the effect of {term.label} by up to {np.abs(moved[columns]).max():.2g}")
    return (
        f"{CORRECTED} Each site adjusts for {' and '.join(parts)}. That moved {'; '.join(moves)}."
    )


def withheld_note(confounded: list[str]) -> str:
    return (
        f"{WITHHELD} {listing(confounded)} and to the outcome, beyond what each site can correct "
        "from its own rows. They may bias the fit by any amount, so it has no intervals or tests. "
        "Add a score that sums them, with weights from other data, as a formula term."
    )
