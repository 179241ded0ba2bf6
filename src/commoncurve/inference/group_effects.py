"""Tables of the levels of grouping factors: their random effects, and wide factors' fixed ones."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.variance_law import KNOWN
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.inference.coefficients import SEPARATED, Reported
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.quantiles import check_level
from commoncurve.inference.random_effects import site_label
from commoncurve.linalg.arrays import Ints
from commoncurve.model.design import Design
from commoncurve.model.levels import blocks_of
from commoncurve.model.terms import GroupTerm


def level_names(estimate: Estimate, term: GroupTerm) -> list[str]:
    """Each level's labels, joined by colons. Any site is left out."""
    _, *codes = np.unravel_index(term.cells, (len(estimate.names), *term.shape))
    each = [
        np.array(estimate.model.levels[f], object)[c]
        for f, c in zip(term.factors, codes, strict=True)
    ]
    return list(map(":".join, zip(*each, strict=True)))


def effects_table(
    estimate: Estimate, found: Reported, group: str | None, level: float
) -> pd.DataFrame:
    """Each level's departure from the mean in each random linear column, shrunken."""
    check_level(level)
    tables = [*_of_sites(estimate, found, level), *_of_groups(estimate, level)]
    if not tables:
        raise CommonCurveError("group_effects needs a random intercept or slope, as in (1 | g).")
    table = pd.concat(tables, ignore_index=True)
    if group is not None and group not in (known := table["group"].unique().tolist()):
        raise CommonCurveError(
            f"The groups are {listing(known)}, and not {group!r}." + nearest(str(group), known)
        )
    return table if group is None else table[table["group"] == group].reset_index(drop=True)


def _table(
    group: str, levels: list[str], terms: list[str], rows: Ints, found: Contrast, level: float
) -> pd.DataFrame:
    keys = {"level": np.repeat(levels, len(terms)), "term": np.tile(terms, len(levels))}
    counts = {"rows": np.repeat(rows, len(terms))}
    return pd.DataFrame({"group": group} | keys | found.columns(level) | counts)


def _of_sites(estimate: Estimate, found: Reported, level: float) -> Iterator[pd.DataFrame]:
    """Each site's random coefficients less their means, with the errors of those differences."""
    design, sites = estimate.model.design, estimate.sites
    if not (estimate.random and design.means):
        return
    places, means = np.transpose(design.means)
    values, covariance = found.values[:, places] - found.values[:, means], found.covariance
    variances = covariance[:, places, places] + covariance[:, means, means]
    variances -= 2 * covariance[:, places, means]
    values[found.missing[:, places]] = np.nan
    errors, degrees = np.sqrt(variances.clip(0)).ravel(), sites.degrees[:, places].clip(1, KNOWN)
    rows = np.array([estimate.accounts.used[name] for name in estimate.names])
    each = Contrast.with_errors(values.ravel(), errors, degrees.ravel())
    terms = [design.names[place] for place in places]
    yield _table(site_label(estimate), estimate.names, terms, rows, each, level)


def _of_groups(estimate: Estimate, level: float) -> Iterator[pd.DataFrame]:
    """The table of each random term that is not the site's."""
    errors = estimate.groups.errors if estimate.groups else []
    for term, found in zip(estimate.model.groups, errors, strict=True):
        if term.random and (names := Design(list(term.terms)).names):
            assert term.effects is not None
            parts = (
                each[:, : len(names)].ravel()
                for each in (term.effects, found.errors, found.degrees)
            )
            levels = level_names(estimate, term)
            yield _table(term.label, levels, names, found.rows, Contrast.with_errors(*parts), level)


def with_wide_factors(table: pd.DataFrame, estimate: Estimate, level: float) -> pd.DataFrame:
    """Add to a table of coefficients each fixed level that has rows, against its baseline."""
    tables, groups, model = [table], estimate.groups, estimate.model
    for block in blocks_of(model, len(estimate.names)) if groups else ():
        if (term := block.term) is None or term.random:
            continue
        assert groups is not None and term.effects is not None
        found, lost = groups.errors[block.parts[0].place], groups.null[block.columns] != 0
        notes = np.where(found.separated > 0, SEPARATED, "").astype(object)
        notes[lost] = "not estimable: the baseline has no rows at this site"
        parts = (
            np.where(notes == "", each[:, 0], np.nan)
            for each in (term.effects, found.errors, found.degrees)
        )
        each = Contrast.with_errors(*parts)
        sites = np.array(estimate.names, object)[term.cells // term.shape[0]]
        keys = {
            "site": sites if term.by_site else None,
            "term": [f"{term.label}[T.{name}]" for name in level_names(estimate, term)],
        }
        more = {"df": each.df, "p_value": each.p_values, "note": notes}
        tables.append(pd.DataFrame(keys | each.columns(level) | more))
    return pd.concat(tables, ignore_index=True) if tables[1:] else table
