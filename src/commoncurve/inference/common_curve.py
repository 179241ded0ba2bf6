"""Does one curve serve every site? Each site regresses its residuals on a few smooth functions."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quadratic import (
    KNOWN,
    sign_flip_tail,
    squared_length_tail,
    weighted_tail,
)
from commoncurve.inference.quantiles import LEAST_P
from commoncurve.inference.site_scores import (
    MIN_SITE_CLUSTERS,
    Units,
    UnitScores,
    check_by_site,
    check_one_curve,
    cluster_parts,
    curve_basis,
    directions,
    make_units,
    scale_degrees,
    site_clusters,
    summaries_of,
    unit_scores,
    weighing,
)
from commoncurve.linalg.arrays import Bools, Floats, Ints

# A site of n rows is tested in round(n^(2/9)) + 1 functions, up to this many, and with this many
# residual degrees of freedom for each.
MAX_FUNCTIONS = 12
ROWS_PER_FUNCTION = 5
# A site is compared with the others only if they leave this share of its scores' variance.
MIN_OVERLAP = 0.02
# The share of the level that goes to the sum over sites. The rest goes to the most extreme site.
SUM_SHARE = 0.8
# The largest departure is sought where its error is within this multiple of the site's typical one.
PRECISE = 2.0


def common_curve_test(estimate: Estimate, s: int) -> TestResult:
    """Test smooth `s`. The statistic is the sum of the sites' squared scores over its null mean."""
    check_one_curve(estimate, "test_common_curve")
    estimate = estimate.for_comparing_sites()
    summaries, model = summaries_of(estimate, "test_common_curve"), estimate.model
    label, name = model.smooths[s].label, model.smooths[s].name
    if len(estimate.names) < 2:
        raise CommonCurveError("test_common_curve compares sites, and this fit has one. Set site=.")
    model.family.check_site_curves(model)
    if estimate.tables is not None and estimate.from_study:
        return _from_tables(estimate, estimate.tables.curve_p_values[:, s], name)
    check_by_site(estimate, "test_common_curve")
    units = make_units(estimate, summaries, by_piece=False)
    none = np.zeros((model.design.common, 0))
    spare = (units.rows - units.schur.sites.rank) // ROWS_PER_FUNCTION
    counts = np.minimum(np.round(units.rows ** (2 / 9)).astype(int) + 1, spare)
    columns = directions(units, *curve_basis(summaries, s), none, None)[
        :, : np.clip(counts.max(), 3, MAX_FUNCTIONS)
    ]
    columns /= np.sqrt(((units.matrix @ columns) * columns).sum(axis=0))
    scores = unit_scores(units, columns, units.pooled, np.zeros(len(columns)))
    roots = _roots(units, scores.information, counts)
    notes = _reasons(estimate, units, scores, roots, counts)
    tested = notes == ""
    if not tested.any():
        raise CommonCurveError(
            f"No site's curve can be compared with the others'. For {listing(estimate.names)}: "
            + "; ".join(dict.fromkeys(notes))
            + "."
        )
    roots[~tested] = 0.0
    parts = cluster_parts(summaries, columns, units.pooled.columns, scores.covariance.loading)
    if model.spanning:
        # The sites' covariances with the pooled curve are not kept. Leaving them out errs high.
        apart = replace(scores.covariance, cross=0 * scores.covariance.cross)
        scores = replace(scores, covariance=apart)
    weights = _roots(units, weighing(estimate, units, scores), counts) * tested[:, None, None]
    statistic, p_value, p_values = _p_values(estimate, units, scores, weights, tested, parts)

    inverse = roots.swapaxes(1, 2) @ roots
    values = np.einsum("uij,uj->ui", inverse, scores.values)
    covariance = inverse @ scores.covariance.blocks() @ inverse
    weight, means, squares = _moments(estimate, units, s, columns)
    noise = np.einsum("uij,uij->u", squares, covariance)
    excess = np.einsum("ui,uij,uj->u", values, squares, values) - noise

    spline = model.smooths[s].spline
    grid, places = _points(estimate, units, s)
    functions = spline.unit_matrix(grid) @ columns[model.design.smooths[s]]
    contrasts = functions[places] - means[:, None]
    departures = np.einsum("ugi,ui->ug", contrasts, values)
    errors = np.sqrt(np.maximum(((contrasts @ covariance) * contrasts).sum(axis=2), 0))
    # Knots may be far apart, so a point must also have a leverage that one of the rows could have.
    leverage = ((contrasts @ inverse) * contrasts).sum(axis=2) * (
        np.nan_to_num(weight, posinf=0) / units.rows
    )[:, None]
    shown = tested[:, None] & (np.diff(places, prepend=-1) > 0) & (leverage <= 1)
    precise = shown & (errors <= PRECISE * np.sqrt(np.maximum(noise, 0))[:, None])
    largest = np.abs(departures * precise).max(axis=1)
    site = np.nonzero(shown)[0]
    curves = pd.DataFrame(
        {
            "site": np.array(estimate.names, object)[site],
            "departure": departures[shown],
            "se": errors[shown],
        }
    )
    curves.insert(
        1, f"s({label})" if label in curves else label, spline.from_unit(grid)[places[shown]]
    )
    table = pd.DataFrame(
        {
            "site": estimate.names,
            "rows": units.rows,
            "departure": np.where(tested, np.sqrt(np.maximum(excess, 0)), np.nan),
            "largest": np.where(precise.any(axis=1), largest, np.nan),
            "p_value": p_values,
            "note": np.where(tested, "", "not tested: " + notes),
        }
    )
    typical = np.sqrt(max(np.average(excess[tested], weights=units.rows[tested]), 0.0))
    unit = model.family.wording.units.format(response=model.formula.response.label)
    description = (
        f"Test that one curve s({name}) serves {tested.sum():,} site(s), which depart from it by "
        f"{typical:.3g} {unit} (root mean square)."
    )
    return TestResult(statistic, p_value, description, table, curves=curves)


def _from_tables(estimate: Estimate, p_values: Floats, label: str) -> TestResult:
    """Combine the p-values that the sites of a study found for themselves, by Fisher's method.

    Sites with shares a and b of the rows are compared with one pooled curve, so their squared
    scores have the correlation ab / ((1 - a)(1 - b)). Brown's (1975) scaling allows for that.
    """
    tested = ~np.isnan(p_values)
    if not tested.any():
        raise CommonCurveError("No site of this study released a test of its curve.")
    rows = np.array([estimate.accounts.used[name] for name in estimate.names])
    odds, count = (rows / (rows.sum() - rows))[tested], int(tested.sum())
    scale = 1 + (odds.sum() ** 2 - odds @ odds) / count
    total = -2 * np.log(np.maximum(p_values[tested], LEAST_P)).sum()
    adjusted = np.full(len(rows), np.nan)
    adjusted[tested] = _holm(p_values[tested])
    overall = chdtrc(2 * count / scale, total / scale)
    p_value = min(overall / SUM_SHARE, adjusted[tested].min() / (1 - SUM_SHARE), 1.0)
    table = pd.DataFrame(
        {
            "site": estimate.names,
            "rows": rows,
            "departure": np.nan,
            "largest": np.nan,
            "p_value": adjusted,
            "note": np.where(tested, "", "not tested: the site released no test"),
        }
    )
    description = (
        f"Test that one curve s({label}) serves {count:,} site(s), from a p-value of each. A "
        "study does not release how they depart from it."
    )
    return TestResult(float(total / (2 * count)), max(float(p_value), LEAST_P), description, table)


def _holm(p_values: Floats) -> Floats:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def _roots(units: Units, information: Floats, counts: Ints) -> Floats:
    """R_u with R_u'R_u the inverse of A_u, in those of its first functions that the site sees."""
    used = np.arange(information.shape[1]) < counts[:, None]
    values, vectors = np.linalg.eigh(information * used[:, :, None] * used[:, None])
    least = 1e-6 * (units.rows / units.rows.sum())[:, None]
    scale = np.where(values > least, np.maximum(values, least) ** -0.5, 0.0)
    return scale[:, :, None] * vectors.swapaxes(1, 2) * used[:, None]


def _reasons(
    estimate: Estimate,
    units: Units,
    scores: UnitScores,
    roots: Floats,
    counts: Ints,
) -> np.ndarray:
    """Why each site cannot be tested, or an empty string."""
    notes = np.full(len(roots), "", object)
    loading, cluster = roots @ scores.covariance.loading, estimate.model.options.cluster
    rank = roots.any(axis=2).sum(axis=1)
    left = rank - ((2 * loading - loading @ units.pooled.matrix) * loading).sum(axis=(1, 2))
    notes[left < MIN_OVERLAP * rank] = "other sites have too few rows in its range"
    if cluster:
        few = site_clusters(estimate, scores.covariance.own) < MIN_SITE_CLUSTERS - 0.5
        notes[few] = f"it has fewer than {MIN_SITE_CLUSTERS} clusters of {cluster!r}"
    notes[rank == 0] = "the smooth's variable hardly varies there"
    notes[counts < 1] = "it has too few rows"
    return notes


def _p_values(
    estimate: Estimate,
    units: Units,
    scores: UnitScores,
    roots: Floats,
    tested: Bools,
    parts: Floats | None,
) -> tuple[float, float, Floats]:
    """The statistic, its p-value, and each site's p-value adjusted by Holm's method.

    `parts` is as `cluster_parts` gives it.
    """
    model, sites = estimate.model, estimate.sites
    noise = sites.typical_weight
    if model.options.robust:
        noise = noise * model.family.dispersion.site_scales(estimate)
    roots = roots / np.sqrt(noise)[:, None, None]  # So that the noisiest do not drown the others.
    squares = (np.einsum("uij,uj->ui", roots, scores.values) ** 2).sum(axis=1)
    covariance, degrees = scores.covariance.mapped(roots), scale_degrees(estimate)
    # Scores with heavier tails than the normal's are treated as a t with the same kurtosis.
    heavy = np.minimum(degrees, 2 / np.maximum(units.kurtosis[tested], 1 / KNOWN))
    blocks = covariance.blocks()
    alone = weighted_tail(squares[tested], np.linalg.eigvalsh(blocks[tested]), heavy)
    adjusted = np.full(len(tested), np.nan)
    adjusted[tested] = _holm(alone)
    if parts is None:
        mean = np.einsum("uii->", blocks)
        overall = squared_length_tail(squares.sum(), covariance, units.kurtosis, degrees)
    else:
        parts = np.einsum("uij,cuj->cui", roots, parts).reshape(len(parts), -1)
        mean, overall = np.vdot(parts, parts), sign_flip_tail(squares.sum(), parts)
    p_value = min(overall / SUM_SHARE, adjusted[tested].min() / (1 - SUM_SHARE))
    if model.spanning and parts is None:  # The sum's law is unknown, but Holm's bound holds.
        p_value = adjusted[tested].min()
    return float(squares.sum() / mean), min(float(p_value), 1.0), adjusted


def _moments(
    estimate: Estimate, units: Units, s: int, columns: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each site's weight, and the functions' origin and mean products about it over its rows.

    The origin is their mean at the site, or zero where sites have no intercept to take it.
    """
    model = estimate.model
    both = np.column_stack([np.zeros(len(columns)), columns])
    both[model.design.smooths[s], 0] = model.smooths[s].constant
    sums = units.gram.each(0 * units.schur.sites.z_on_x, both, both)
    weight = np.where(
        sums[:, 0, 0] > 0, sums[:, 0, 0], np.inf
    )  # A site may lack the curve's level.
    means = sums[:, 0, 1:] / weight[:, None] * (model.options.intercept != "common")
    squares = sums[:, 1:, 1:] / weight[:, None, None] - means[:, :, None] * means[:, None]
    return weight, means, squares


def _points(estimate: Estimate, units: Units, s: int, *, points: int = 41) -> tuple[Floats, Ints]:
    """A fine grid, and places in it that span the knot intervals in which each site has rows.

    Each site gets so many `points`, evenly spread, from a grid ten times as fine.
    """
    spline = estimate.model.smooths[s].spline
    reached = (
        units.gram.layout.diagonal(units.gram.values)[:, estimate.model.design.smooths[s]] != 0
    )
    last = len(spline.breaks) - 1
    low = spline.breaks[np.minimum(reached.argmax(axis=1), last)]
    high = spline.breaks[np.maximum(last - reached[:, ::-1].argmax(axis=1), 0)]
    grid = np.union1d(spline.breaks, np.linspace(0, 1, 10 * (points - 1) + 1))
    wanted = np.linspace(low, np.maximum(low, high), points, axis=1)
    return grid, np.searchsorted(grid, wanted - 1e-12)
