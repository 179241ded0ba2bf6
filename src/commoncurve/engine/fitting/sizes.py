"""How much a fit's summaries hold, and the refusal of a model that is too large."""

import numpy as np

from commoncurve.engine.fitting.census import Census
from commoncurve.engine.messages.rounds import COARSER_CLUSTERS
from commoncurve.errors import CommonCurveError
from commoncurve.model.design import Model, width

# Summaries of more numbers than this start from fewer knots, and get more only if the fit needs.
SMALL_SUMMARY = 2_000_000
MAX_DENSE_BYTES = 2**31
MAX_SUMMARY_BYTES = 2**31
MAX_COMMON_COLUMNS = 2500


def is_small(model: Model, census: Census) -> bool:
    """A cluster's sums take little room, but the time of a dense row."""
    dense = 2 * census.cell_count * model.design.size
    return _by_site(model, census) + dense <= SMALL_SUMMARY


def too_large(model: Model, census: Census) -> str:
    """The limit that the model passes, with advice, or nothing."""
    design, rows = model.design, int(census.survey.counts.rows.max())
    if design.common > MAX_COMMON_COLUMNS:
        return (
            f"The smooths and shared terms have {design.common:,} columns, and the limit is "
            f"{MAX_COMMON_COLUMNS:,}. Lower k=, or share fewer terms."
        )
    if design.dense and 8 * rows * design.size > MAX_DENSE_BYTES:
        return (
            f"A Cox model holds a site's design in memory, and {rows:,} rows by {design.size:,} "
            f"columns pass the limit of {MAX_DENSE_BYTES / 2**30:g} GiB. Lower k=, or cut the site "
            "into strata, such as by year, with shared='*'."
        )
    sites, cells = _by_site(model, census), _by_cell(model, census)
    if (needed := 8 * (sites + cells)) <= MAX_SUMMARY_BYTES:
        return ""
    clusters = f" and {census.cell_count:,} clusters" if model.options.cluster else ""
    count = len(census.survey.names) * model.pieces
    advice = (
        "Lower k=, or use fewer terms or levels. If the sites are people, pass them as cluster=."
    )
    return (
        f"The summaries of {count:,} sites or splits{clusters}, with "
        f"{design.size:,} columns each, would take {needed / 2**30:,.1f} GiB. The limit is "
        f"{MAX_SUMMARY_BYTES / 2**30:g}. {COARSER_CLUSTERS if cells > sites else advice}"
    )


def check_size(model: Model, census: Census) -> None:
    if message := too_large(model, census):
        raise CommonCurveError(message)


def _by_site(model: Model, census: Census) -> int:
    """With groups, a site has no matrix. Each coefficient of a level has a row of the common."""
    if model.groups:
        rows, own = (
            int(census.survey.counts.rows.sum()),
            len(census.survey.names) * width(model.design.own),
        )
        levels = sum(min(len(term.cells), rows) * term.columns for term in model.groups)
        return (levels + own) * model.design.common
    dense = model.options.cluster or model.options.imputation
    length = model.design.size**2 if dense else model.design.layout.length
    return len(census.survey.names) * model.pieces * length


def _by_cell(model: Model, census: Census) -> int:
    """Each non-zero sum takes three numbers. Where clusters span sites, each keeps a dense row."""
    design, dense = model.design, census.cell_count * model.design.size
    filled = int(census.survey.counts.rows.sum()) * (
        design.size if design.dense else design.slots.count
    )
    # A survey's unit is in one contrast for each halving of its stratum.
    strata = len(np.unique(census.survey.units[1])) / census.copies
    halvings = int(np.log2(max(census.cell_count / strata, 1))) if strata else 0
    return 3 * min(dense, filled) * (1 + halvings // 2) + dense * model.spanning
