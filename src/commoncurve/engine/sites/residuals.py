"""The last round: the sums behind standard errors, residual checks and the fit's statistics."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from msgspec import structs

from commoncurve.engine.messages.clustered import reduce_cells
from commoncurve.engine.messages.rounds import (
    Residuals,
    ResidualsRequest,
    ResidualTotals,
    SiteResiduals,
)
from commoncurve.engine.messages.stacks import add
from commoncurve.engine.sites.cells import CellSums, merge_cells
from commoncurve.engine.sites.expansion import Expansion
from commoncurve.engine.sites.rows import Rows
from commoncurve.engine.sites.scores import Variances
from commoncurve.engine.sites.separation import Classes, finish_separation
from commoncurve.engine.sites.sweep_kernels import sweep_residuals
from commoncurve.engine.sites.sweeps import Stretch
from commoncurve.engine.sites.variances import RowVariances
from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.row_kernels import add_moments
from commoncurve.linalg.sparse_rows import Influence, Maps
from commoncurve.model.design import Design


def residuals_part(request: ResidualsRequest, blocks: Iterable[Rows | Stretch]) -> Residuals:
    """Sum u u' times each row's estimated variance or, with clusters, the scores of each.

    A coefficient's degrees of freedom are (sum a**2)**2 / sum(a**4 * noisiness), where a is a
    row's influence on it. In least squares that is Bell and McCaffrey's (2002) figure if the design
    is balanced, and never above it.
    """
    model, sites = request.model, len(request.names)
    design = model.design
    estimate, (shared_maps, own_maps) = RowVariances(request), _influence_maps(request)
    cells = CellSums(request) if model.options.cluster else None
    classes = Classes(request) if model.likelihood.counts_events else None
    meat = np.zeros((sites * model.pieces, design.layout.length))
    own_meat = np.zeros(request.sites.inverse.shape) if estimate.moderates_own else None
    own_squares = np.zeros(request.sites.inverse.shape) if request.sites.borrowed.any() else None
    sharpening = np.zeros((sites, design.size)) if request.sharpened else None
    levels = np.zeros((sites, 2, design.shared))
    numerator, denominator, cubes = np.zeros((3, sites, len(design.names)))
    counts, variance, excess = np.zeros((3, sites))
    exact, totals = np.zeros(sites, np.int64), Counter[str]()
    bins = np.zeros(model.bin_shape)
    influences = [
        Influence(numerator, denominator, cubes, shared_maps, 0, 0),
        Influence(numerator, denominator, cubes, own_maps, design.common, design.shared),
    ]
    for rows in blocks:
        rows.sites.count(counts)
        if isinstance(rows, Stretch):
            totals.update(_sweep(rows, estimate, (meat, bins, variance, excess, exact), influences))
            _count_levels(levels, design, rows, rows.outcome)
            continue
        (here, scores, found), site = estimate(rows), rows.site
        group, target = site, numerator
        if cells:
            group, target = cells.add(scores, found)
            if found.moderation.any():
                scores.add_modelled(meat, found.moderation * found.modelled)
        else:
            rows.sites.add(excess, found.excess)
            scores.add_meat(meat, found)
        if own_meat is not None:
            scores.add_own_meat(own_meat, found)
        if own_squares is not None:
            rows.add_own_products(own_squares, rows.weighted(np.ones(len(site))))
        if sharpening is not None and found.sharpening is not None:
            rows.design.add_to(sharpening, found.sharpening)
        rows.sites.add(variance, found.variance)
        if found.exact.any():
            np.add.at(exact, site[found.exact], 1)
        for sums in influences:
            if sums.maps.whole.size:
                scores.add_influence(replace(sums, numerators=target), group, found)
        totals.update(_check_fit(request, rows, here, found, bins))
        _count_levels(
            levels, design, rows, found.y if rows.trials is None else found.y * rows.trials
        )
        if classes:
            classes.add(rows, found.y, found.eta, here.plain_hazards)
    return Residuals(
        names=request.names,
        total=ResidualTotals(bins=bins, **totals),
        local=SiteResiduals(
            rows=counts.astype(np.int64),
            meat=meat.reshape(sites, model.pieces, design.layout.length),
            own_meat=own_meat,
            own_squares=own_squares,
            sharpening=sharpening,
            levels=levels,
            df_numerator=numerator,
            df_denominator=denominator,
            df_cubes=cubes,
            variance=variance,
            excess=excess,
            exact=exact,
            separation=classes.sums if classes else None,
        ),
        cells=cells.result() if cells else None,
    )


def merge_residuals(one: Residuals, other: Residuals) -> Residuals:
    cells = merge_cells(one.cells, other.cells) if one.cells and other.cells else None
    return structs.replace(add(one, other), cells=cells)


def finish_residuals(request: ResidualsRequest, reply: Residuals) -> Residuals:
    """Reduce what describes single rows or clusters, now that the sites are whole."""
    if reply.local.separation is not None:
        separation = finish_separation(request.model, reply.local.separation)
        reply = structs.replace(reply, local=structs.replace(reply.local, separation=separation))
    return reduce_cells(request, reply)[0] if reply.cells and not request.model.spanning else reply


def _sweep(
    rows: Stretch,
    estimate: RowVariances,
    sums: tuple[Floats, Floats, Floats, Floats, Ints],
    influences: list[Influence],
) -> dict[str, float]:
    """Add to the `sums` of `sweep_residuals`, and return the totals of `_check_fit`."""
    model, first, y = rows.model, influences[0], rows.adjusted
    maps = tuple(
        (each.maps.flat, each.sizes, model.design.common_slots * (each.first > 0))
        for each in influences
    )
    powers, gaps = (first.numerators, first.denominators, first.cubes), y - model.level
    outcome, squares = float(rows.outcome.sum()), float(gaps @ gaps)
    return {
        "deviance": sweep_residuals(sums, powers, maps, estimate.for_sweeps(), *rows.arrays()),
        "trials": len(y),
        "outcome": outcome,
        "level_deviance": squares,
        "level_mean": outcome - float(gaps.sum()),
    }


def _count_levels(out: Floats, design: Design, rows: Rows | Stretch, events: Floats) -> None:
    first = sum(term.slots for term, _ in design.smooth_terms)
    for slot, (term, _) in enumerate(design.linear_terms, first):
        if term.scope == "common" and term.kind == "factors":
            marks = rows.slot(slot, design.linear)
            for side, counted in enumerate((np.ones(len(events)), events)):
                shifted = replace(marks, index=marks.index + np.int32(side * design.shared))
                shifted.add_to(out.reshape(len(out), -1), counted)


def _check_fit(
    request: ResidualsRequest, rows: Rows, here: Expansion, found: Variances, bins: Floats
) -> dict[str, float]:
    """Add the predictions' residuals to the `bins`, and return the rows' other totals."""
    model, likelihood, y, eta = request.model, request.model.likelihood, found.y, found.eta
    if here.hazards is None:
        residuals = likelihood.for_rows(rows.leverage).residual(y, eta)
        residuals = residuals if rows.trials is None else residuals * np.sqrt(rows.trials)
    else:
        residuals = here.plain_score / rows.weighted(np.ones(len(y)))
    for place, term in enumerate(model.smooth_terms):
        found_in = term.bin_of(rows.chunk.numbers[term.label])
        group: Ints = np.zeros(len(y), np.int32)
        if term.by and term.levels:
            group = rows.chunk.factors[term.by].codes
        add_moments(bins[model.sources.index(place) :], group, found_in, residuals)
    if here.hazards is not None:
        return {"deviance": 2 * float(here.loss.sum())}
    offsets = (rows.chunk.numbers[variable.label] for variable in model.formula.offsets)
    level = sum(offsets, np.full(1, model.level))
    values = {
        "deviance": likelihood.deviance(y, eta),
        "saturated": likelihood.saturated(y),
        "trials": np.ones(1),
        "outcome": y,
        "level_deviance": likelihood.deviance(y, level),
        "level_mean": likelihood.mean(level),
    }
    # One number stands for a value that all rows share.
    return {name: float(rows.counted(v).mean() * len(y)) for name, v in values.items()}


def _influence_maps(request: ResidualsRequest) -> tuple[Maps, Maps]:
    """Maps from a row to its influence on the shared coefficients, and from its X to its site's."""
    design, sites = request.model.design, request.sites
    common = request.inverse[:, design.linear :]
    count, own = sites.inverse.shape[:2]
    shared, named = Maps(count, design.size, design.shared), len(design.names) - design.shared
    shared.whole[:, : design.common], shared.whole[:, design.common :] = (
        common,
        -sites.z_on_x @ common,
    )
    reported = design.uncentre(request.setup.shifts)[:, design.shared :, design.shared :]
    np.matmul(sites.inverse, reported.swapaxes(1, 2), out=(local := Maps(count, own, named)).whole)
    return shared, local
