"""What a fit's summary says of its sparse columns."""

from collections.abc import Iterator

import numpy as np

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import listing
from commoncurve.linalg.arrays import Floats
from commoncurve.wide.correction import Correction
from commoncurve.wide.messages import HANDFUL, Scores
from commoncurve.wide.proxies import Proxies
from commoncurve.wide.search import Selection

CORRECTED = "The fit is corrected for sparse columns that are each too weak to choose."
WIDENED = "There are too few rows to rule out that the sparse columns, between them, confound"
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
            "lay so far out that they were taken for codes, and counted as missing."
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


def unscored_notes(first: Scores, columns: list[str]) -> Iterator[str]:
    """Name the columns that vary, and that the `first` round of selection scored at no site."""
    assert first.described is not None
    unscored = first.described.spreads.any(axis=0) & ~first.sums.scores.any(axis=(0, 1))
    if names := [columns[k] for k in np.flatnonzero(unscored)]:
        yield (
            f"{listing(names, 3)} could not be chosen. At every site, fewer than {HANDFUL} rows "
            "differ from the rest, or the site's terms already hold them."
        )


def proxy_note(proxies: Proxies, columns: list[str], *, most: int = 10) -> str:
    """Name the columns that take a term's effect, and spell out up to `most` to leave out."""
    names = [columns[k] for k in proxies.columns]
    note = (
        f"The sparse columns account for {proxies.share:.1%} of the variance of "
        f"{proxies.group.label!r}, above all {listing(names, 3)}. So its estimate is only the "
        "effect beyond theirs, and is much less precise. If they are its proxies and not its "
        "confounders, leave them out"
    )
    return (
        f"{note} with exclude={names[:most]!r} or, from a .bed, with a window such as "
        f"exclude={f'{names[0]}+-1Mb'!r}. Leave out more if this note remains."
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


def widened_note(doubtful: tuple[str, ...], narrow: Estimate, wide: Estimate) -> str:
    """`narrow` and `wide` are the fit without and with the allowance for that bias."""

    def variances(estimate: Estimate) -> Floats:
        """Of each curve's rise across the bulk of its variable, and of each term's coefficients."""
        model, found = estimate.model, []
        for smooth, columns in zip(model.smooths, model.design.smooths, strict=True):
            values = smooth.spline.unit_matrix(smooth.bins)
            rises = values[1:] - values[:1]
            found.append(np.vecdot(rises @ estimate.covariance[columns, columns], rises))
        own = np.diagonal(estimate.sites.covariance, axis1=1, axis2=2)
        shared = np.diag(estimate.covariance)[model.design.shared]
        return np.concatenate([*found, shared, own[:, : own.shape[1] - model.extra].ravel()])

    before, after = variances(narrow), variances(wide)
    most = np.sqrt(np.max(after[before > 0] / before[before > 0], initial=1.0))
    return (
        f"{WIDENED} {listing(doubtful)}. The standard errors allow for that, and are up to "
        f"{most:.1f} times as large. To narrow them, pass fewer sparse columns, chosen without "
        "these data."
    )
