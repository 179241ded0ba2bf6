"""Find the coefficients that separate events from the other rows.

Their likelihood has no maximum, so any finite value would be an artefact of the fitting. A site's
own term separates if it does so there, and a shared term if it does so at all sites together.
"""

from math import prod

import numpy as np

from commoncurve.engine.messages.residuals import Separation
from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Bools, Ints
from commoncurve.model.design import Model, width
from commoncurve.model.terms import LinearTerm


def separated(model: Model, found: Separation, bounded: bool, two_sided: bool) -> Ints:
    """Mark with 1 each named coefficient that would run to infinity. See `Counts` for the rest."""
    assert found.orders is not None
    design = model.design
    flags, start = np.zeros((len(found.cells), len(design.names)), bool), 0
    for term in (term for term, _ in design.linear_terms if term.kind == "factors"):
        cells = found.cells[:, :, start : (start := start + prod(term.shape))]
        if term.random and term.scope == "site":
            continue
        if term.scope == "common":
            cells = cells.sum(axis=0, keepdims=True)
        others, events = cells.swapaxes(0, 1) > 0
        pure = (others & ~events) | (two_sided & events & ~others)
        for cell in np.flatnonzero(pure.any(axis=0)).tolist():
            flags |= _involved(model, term, cell) & pure[:, [cell]]
    varies, rises, falls, fixed = (found.orders > 0).transpose(1, 2, 0)
    locally = varies & (rises | falls)
    everywhere = varies.any(axis=1) & (rises.all(axis=1) | falls.all(axis=1))
    intercepts = np.array([key == (frozenset(), frozenset()) for key in design.keys], bool)
    numerics = [(term, columns) for term, columns in design.linear_terms if term.kind == "numbers"]
    for place, (term, columns) in enumerate(numerics):
        apart = locally[place] if term.scope == "site" else np.full(len(flags), everywhere[place])
        apart = apart & (term.scope == "common" or not term.random)
        flags[:, design.named(columns).start] |= apart
        moved = intercepts & (
            (np.arange(len(intercepts)) >= width(design.shared)) | (term.scope == "common")
        )
        flags[:, moved] |= (apart & ~fixed[place])[:, None]
    if bounded:
        free = ~design.random[design.own_named]
        flags[:, design.own_names] |= np.outer(varies[-2] & rises[-2], free)
        if varies[-1].any() and rises[-1].all():
            raise CommonCurveError(
                "The curve or the shared terms separate the outcome: they put every event above "
                "every other row of its site, so their effect has no finite estimate."
            )
    for place, mean in design.means:
        flags[:, place] |= flags[:, mean]
    return flags.astype(np.int64)


def _involved(model: Model, term: LinearTerm, cell: int) -> Bools:
    """The named columns that make up a cell's indicator: all that agree with it off baselines."""
    codes = zip(term.factors, np.unravel_index(cell, term.shape), strict=True)
    marks = {(factor, term.levels[factor][code]) for factor, code in codes if code}
    free = set(term.factors) - {factor for factor, _ in marks}
    involved = np.array(
        [
            not numerics and marks <= levels and {factor for factor, _ in levels - marks} <= free
            for numerics, levels in model.design.keys
        ]
    )
    if term.scope == "site":
        involved[model.design.shared_names] = False
        involved[[place for place, _ in model.design.means if any(model.design.keys[place])]] = (
            False
        )
    return involved
