"""The linear coefficients, on the scale of the user's columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.variance_law import new_site_reach
from commoncurve.engine.messages.stacks import Directory
from commoncurve.inference.contrast import ONE_CLUSTER, Contrast
from commoncurve.inference.quantiles import check_level
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.model.design import width
from commoncurve.model.terms.linear import INTERCEPT

# The most of a variance that may be taken on trust, where no residuals can show it.
MAX_ASSUMED = 0.2
SEPARATED = "not finite: the outcome is separated"


@dataclass(frozen=True)
class Reported:
    """Each site's coefficients for the design's names, shared ones first: shape (m, names).

    Their error is `own_map` @ xi + `loading` @ delta, in the terms of `SiteEstimates`.
    `undetermined` marks what the site's rows do not identify, and `separated` what is infinite.
    """

    values: Floats
    covariance: Floats
    own_map: Floats
    loading: Floats
    degrees: Floats
    undetermined: Bools
    separated: Bools

    @property
    def missing(self) -> Bools:
        return self.undetermined | self.separated

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.maximum(np.einsum("jii->ji", self.covariance), 0))


def undetermined(contrasts: Floats, null: Floats) -> Bools:
    """Whether each contrast of a site's coefficients moves along its null directions."""
    return (np.abs(contrasts @ null) > 1e-6 * (np.abs(contrasts) @ np.abs(null))).any(axis=-1)


def reported(estimate: Estimate) -> Reported:
    """Undo the centring, and give each site's coefficients the errors of theta and of its own."""
    design, sites = estimate.model.design, estimate.sites
    maps = design.uncentre(estimate.setup.shifts)
    if estimate.sparse and estimate.model.options.intercept != "common":
        first = maps.shape[2] - estimate.model.extra
        for site_map, made in zip(maps, estimate.sparse.sites, strict=True):
            zero = made.extra(np.zeros((1, len(made.columns))), estimate.model.extra)
            site_map[design.own_names.start, first:] = zero[
                0
            ]  # The intercept holds at zero, as for terms.
    shared_map, own_map = maps[:, :, design.shared_names], maps[:, :, design.own_names]
    values = shared_map @ estimate.theta[design.shared]
    values += np.einsum("jnq,jq->jn", own_map, sites.values)
    loading = -own_map @ sites.z_on_x
    loading[:, :, design.shared] += shared_map
    crossed = own_map @ sites.cross @ loading.swapaxes(1, 2)
    covariance = own_map @ sites.covariance @ own_map.swapaxes(1, 2) + crossed
    covariance += crossed.swapaxes(1, 2) + loading @ estimate.covariance @ loading.swapaxes(1, 2)
    lost = undetermined(own_map, sites.null)
    return Reported(values, covariance, own_map, loading, sites.degrees, lost, sites.separated > 0)


def coefficient_table(estimate: Estimate, found: Reported, level: float) -> pd.DataFrame:
    table = pd.DataFrame(coefficient_columns(estimate, found, level))
    return table[~table["term"].isin(estimate.model.family.unreported)].reset_index(drop=True)


def coefficient_columns(estimate: Estimate, found: Reported, level: float) -> dict[str, np.ndarray]:
    """Shared terms, with no site, and then each site's own. Sites left out are all NaN."""
    check_level(level)
    design = estimate.model.design
    names, shared = design.names, width(design.shared)
    notes = _notes(estimate, found)
    values = np.where(found.missing, np.nan, found.values)
    errors = np.where(found.missing | (found.degrees < ONE_CLUSTER), np.nan, found.errors)
    everyone = list(estimate.accounts.used)
    places = Directory(estimate.names).places(everyone)
    causes: dict[str | None, list[str]] = {}
    for site, cause, _ in estimate.accounts.dropped:
        causes.setdefault(site, []).append(cause)

    def column(array: np.ndarray, absent: object) -> np.ndarray:
        own = array[places, shared:]
        own[places < 0] = absent
        return np.concatenate([array[0, :shared], own.ravel()])

    reasons = [
        f"no rows used: {', '.join(causes.get(everyone[j], ['the site is empty']))}"
        for j in np.flatnonzero(places < 0)
    ]
    value, error, degrees = (column(array, np.nan) for array in (values, errors, found.degrees))
    contrast = Contrast.with_errors(value, error, np.where(np.isnan(error), np.nan, degrees))
    terms = np.array(names[:shared] + names[shared:] * len(everyone), object)
    sites = np.array([None] * shared + [site for site in everyone for _ in names[shared:]], object)
    limits = contrast.columns(level)
    table = {"site": sites, "term": terms, "estimate": limits.pop("estimate")}
    table |= {"se": limits.pop("se"), "df": np.asarray(contrast.df), **limits}
    table["p_value"] = contrast.p_values
    if estimate.model.options.intercept == "random":  # `profile` tests a site against the mean.
        table["p_value"][shared:][terms[shared:] == INTERCEPT] = np.nan
    if estimate.random and design.means:
        reach = np.full(len(terms), np.nan)
        for (_, mean), variance in zip(design.means, estimate.random.linear, strict=True):
            reach[mean] = new_site_reach(error[[mean]], [variance], np.ones((1, 1)), level)[0]
        table |= {"new_lower": value - reach, "new_upper": value + reach}
    return table | {"note": column(notes, np.array(reasons, object)[:, None])}


def selected_table(estimate: Estimate) -> pd.DataFrame:
    """Each sparse column that a site uses on its own, with its coefficient there and the reason."""
    rows: list[tuple[str, str, float, str]] = []
    first = estimate.sites.values.shape[1] - estimate.model.extra
    if estimate.sparse:
        for j, made in enumerate(estimate.sparse.sites):
            values = estimate.sites.values[j, first:][made.slots] / made.scales[made.picked]
            lost = estimate.sites.null[j, first:][made.slots].any(axis=1)
            rows += sorted(
                (estimate.names[j], estimate.sparse.names[column], value, reason)
                for column, value, reason in zip(
                    made.columns[made.picked],
                    np.where(lost, np.nan, values),
                    made.reasons,
                    strict=True,
                )
            )
    return pd.DataFrame(rows, columns=["site", "term", "estimate", "reason"])


def with_selected(table: pd.DataFrame, estimate: Estimate) -> pd.DataFrame:
    """Add the selected columns to a table of coefficients, after each site's formula terms."""
    selected = selected_table(estimate)
    if selected.empty:
        return table
    selected["note"] = np.where(
        selected["estimate"].isna(),
        "not estimable: collinear with other columns at this site",
        "selected from the sparse columns, so it has no interval",
    )
    joined = pd.concat([table, selected.drop(columns="reason")], ignore_index=True)
    order = Directory(list(estimate.accounts.used)).places(joined["site"])
    return joined.iloc[np.argsort(order, kind="stable")].reset_index(drop=True)


def _notes(estimate: Estimate, found: Reported) -> np.ndarray:
    """Why each coefficient lacks a value or an interval, (m, names). Later causes overrule."""
    design, sites, options = estimate.model.design, estimate.sites, estimate.model.options
    notes = np.full(found.values.shape, "", object)
    own = notes[:, design.own_names]
    if options.cluster:
        notes[found.degrees < ONE_CLUSTER] = "no interval: it rests on a single cluster"
    elif options.robust:
        own[sites.exact > 0] = "a row is fitted exactly, so its noise is taken from the others"
    notes[np.isnan(found.errors)] = "no interval: see the fit's notes"
    notes[found.undetermined] = (
        "not estimable: constant, or collinear with other terms, at this site"
    )
    empty = np.einsum("jii->ji", sites.inverse)[:, : own.shape[1]] == 0
    factors = np.array([bool(t.factors) for t, _ in design.linear_terms for _ in t.names], bool)
    absent = empty & factors[design.own_names] & found.undetermined[:, design.own_names]
    own[absent] = "not estimable: this level is absent, or has nothing that varies, at this site"
    idle = estimate.model.family.uninformed(estimate)[:, None]
    own[found.undetermined[:, design.own_names] & idle] = "not estimable: the site has no events"
    if estimate.from_study:
        notes[found.undetermined] = "withheld: too few people lie behind it, or the site chose so"
    notes[found.separated & ~found.undetermined] = f"{SEPARATED} at this site"
    notes[:, design.shared_names][found.separated[:, design.shared_names]] = SEPARATED
    return notes
