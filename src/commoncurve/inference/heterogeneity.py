"""Do the linear coefficients differ across sites? The simultaneous test of Cheng (2015).

Each deviation is studentised and turned into a normal score, and the statistic is the largest.
A draw from the sandwich covariance has the law of the Gaussian multiplier bootstrap.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from commoncurve.engine.fitting.estimate import Estimate, Summaries
from commoncurve.engine.fitting.pooling import NEGLIGIBLE_BIAS, POOLING_EVENTS
from commoncurve.errors import CommonCurveError, listing
from commoncurve.inference.coefficients import MAX_ASSUMED, Reported, reported
from commoncurve.inference.deviations import Deviations, deviations
from commoncurve.inference.hypotheses import LEVEL, Hypothesis, Null, hypothesis
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quadratic import moment_tail
from commoncurve.inference.random_heterogeneity import joined, random_heterogeneity
from commoncurve.inference.simultaneous import Maximum, normal_scores, sidak
from commoncurve.inference.site_scores import check_by_site, scale_degrees, summaries_of
from commoncurve.linalg.arrays import Bools, Floats
from commoncurve.linalg.arrow import Arrow, inverse_root

# A robust variance on fewer degrees of freedom is too unsteady for the far tail of a t.
MIN_DEGREES_TO_TEST = 3.5
# With fewer degrees of freedom, clusters overstate the correlations, so a bound is used instead.
MIN_DEGREES_TO_DRAW = 30
MIN_DRAWS, MAX_DRAWS, DRAWN_NUMBERS = 1000, 2000, 500_000
TOO_FEW_EVENTS = (
    "no mean, tau2 or i2: the sites have too few events to give them without bias, but random= can"
)


def heterogeneity_test(
    estimate: Estimate,
    terms: str | Sequence[str] | None,
    sites: Sequence[str] | None,
    null: Null,
) -> TestResult:
    """Test that the terms' coefficients are equal across the sites, or equal to `null`.

    Fixed terms are tested by their largest studentised deviation. A random term's estimates are
    shrunken, so it is tested by whether its variance is zero. If there are both, Bonferroni's rule
    joins the two tests.
    """
    summaries_of(estimate, "test_heterogeneity")
    if estimate.groups is not None or (estimate.tables and estimate.periods is not None):
        check_by_site(estimate, "test_heterogeneity")
    asked, shown = hypothesis(estimate, terms, sites, null), reported(estimate)
    random = np.isin(asked.terms, [place for place, _ in estimate.model.design.means])
    if not random.any():
        return _fixed_terms(estimate, shown, asked)
    if null is not None or sites is not None:
        raise CommonCurveError(
            "A random term's variance is that of all sites, so its test takes no sites= or null=."
        )
    result = random_heterogeneity(estimate, shown, asked.terms[random])
    if random.all():
        return result
    return joined(_fixed_terms(estimate, shown, replace(asked, terms=asked.terms[~random])), result)


def _fixed_terms(estimate: Estimate, shown: Reported, asked: Hypothesis) -> TestResult:
    """The test by max |z| over sites and terms, with each term's measures of heterogeneity.

    z_j is the normal score with the same tail as the t statistic d_j / se(d_j). With the weights w
    of `Deviations`, and c = w or, against given values, 0:

        Q = sum((1 - c) z**2),   excess = max(sum(w d**2) - sum(w Var(d)), 0),
        I2 = excess / sum(w d**2),   tau2 = excess / sum(w (1 - c)).

    These are Cochran's Q and DerSimonian and Laird's tau2 when w is exactly proportional to the
    inverse variances. `shown` are the coefficients that the fit reports. The test takes those of
    `for_comparing_sites` where there are any, since few events bias Wald estimates.
    """
    found, null = shown, asked.values
    if pooled := estimate.comparison is not None:
        estimate = estimate.for_comparing_sites()
        # A site's slope is finite at the pooled point, unless it is separated at every site.
        everywhere = (shown.separated | shown.undetermined).all(axis=0)
        found = replace(reported(estimate), separated=shown.separated & everywhere)
    summaries = summaries_of(estimate, "test_heterogeneity")
    names = np.array(estimate.names, object)[asked.sites]
    labels = np.array(estimate.model.design.names, object)[asked.terms]
    notes = _reasons(estimate, summaries, found, asked)
    used = notes == ""
    if not used.any():
        raise CommonCurveError(
            f"{listing(labels)} cannot be tested at {listing(names)}: "
            + "; ".join(dict.fromkeys(notes.ravel()))
            + "."
        )
    spread = deviations(estimate, found, asked, used)
    errors = np.sqrt(np.where(used, spread.variances, np.nan))
    scores = normal_scores(np.where(used, spread.values / errors, 0.0), spread.degrees)
    adjusted, q_p_values = _p_values(estimate, spread, scores)

    # The moment estimates of DerSimonian and Laird, for weights that need not be exact.
    observed = (spread.weights * spread.values**2).sum(axis=0)
    excess = np.maximum(observed - (spread.weights * spread.variances).sum(axis=0), 0)
    tested = used.any(axis=0)
    room = np.where(tested, (spread.weights * (1 - spread.centring)).sum(axis=0), np.nan)
    numbers = {
        "estimate": spread.pooled,
        "se": np.sqrt(np.maximum(spread.pooled_variances, 0)),
        "q": ((1 - spread.centring) * scores**2).sum(axis=0),
        "df": used.sum(axis=0) - (null is None),
        "q_p_value": q_p_values,
        "i2": excess / np.maximum(observed, 1e-300),
        "tau2": excess / room,
        "p_value": adjusted.min(axis=0),
    }
    biased = _biased(estimate, summaries, asked, spread, pooled)
    for name in ("estimate", "se", "i2", "tau2"):
        numbers[name] = np.where(biased, np.nan, numbers[name])
    table = pd.DataFrame(
        {"term": labels}
        | {name: np.where(tested, column, np.nan) for name, column in numbers.items()}
        | {
            "sites_differing": [names[column < LEVEL].tolist() for column in adjusted.T],
            "note": [_term_note(names, *pair) for pair in zip(notes.T, biased, strict=True)],
        }
    )
    cells = np.ix_(asked.sites, asked.terms)
    by_site = {
        "site": np.repeat(names, len(labels)),
        "term": np.tile(labels, len(names)),
        "estimate": np.where(shown.missing[cells], np.nan, shown.values[cells]),
        "deviation": np.where(used, spread.values, np.nan),
        "se": errors,
        "z": np.where(used, scores, np.nan),
        "p_value": np.where(used, adjusted, np.nan),
        "note": np.where(used, "", "not tested: " + notes),
    }
    claim = "are equal across" if null is None else "have the given values at"
    return TestResult(
        float(np.abs(scores).max()),
        float(adjusted.min()),
        f"Simultaneous test that the coefficients of {listing(labels[tested])} {claim} "
        f"{used.any(axis=1).sum():,} site(s).",
        table,
        sites=pd.DataFrame({name: column.ravel() for name, column in by_site.items()}),
    )


def _p_values(estimate: Estimate, spread: Deviations, scores: Floats) -> tuple[Floats, Floats]:
    """Each score's p-value adjusted for all the others, and that of each term's Q."""
    used, shares = spread.used, (1 - spread.centring) * spread.used
    distinct = used.copy()  # Two sites mirror each other about their mean, and count once.
    pairs = np.flatnonzero((used.sum(axis=0) == 2) & spread.centring.any(axis=0))
    distinct[used[:, pairs].argmax(axis=0), pairs] = False
    count, seed = int(distinct.sum()), estimate.model.options.seed
    maximum, sums = Maximum(count), []
    for draws in spread.draws(np.clip(DRAWN_NUMBERS // count, MIN_DRAWS, MAX_DRAWS), seed):
        maximum.add(draws[distinct])
        if spread.effects:
            sums.append(np.einsum("jt,jtb->tb", shares, draws**2))
    few = estimate.clusters and np.median(spread.degrees[used]) < MIN_DEGREES_TO_DRAW
    adjusted = sidak(scores, count) if few else maximum.tail(scores)

    q_p_values, degrees = np.ones(used.shape[1]), scale_degrees(estimate)
    for t in np.flatnonzero(used.any(axis=0)).tolist():
        if spread.effects:
            drawn, mean = np.concatenate([part[t] for part in sums]), shares[:, t].sum()
            second = max(drawn.var() / 2 * (mean / drawn.mean()) ** 2, mean)
            traces = (mean, second, second**2 / mean)
        else:
            scale = np.sqrt(shares[:, t] / np.where(used[:, t], spread.variances[:, t], 1.0))
            traces = spread.covariance(t).mapped(scale[:, None, None]).traces()
        q_p_values[t] = moment_tail(float(shares[:, t] @ scores[:, t] ** 2), traces, degrees)
    return np.where(used, adjusted, 1.0), q_p_values


def _biased(
    estimate: Estimate, summaries: Summaries, asked: Hypothesis, spread: Deviations, pooled: bool
) -> Bools:
    """Mark the terms whose mean, and so tau2 and I2, the curvature of the likelihood may bias.

    A site's estimate is one Newton step from where its loss was expanded. If that lies d standard
    errors from the truth, its score is off by about d**2 / 2. At its own estimate, d**2 averages 1.
    At the `pooled` point, d grows with the sites' true spread, and about half of that shows.
    """
    design, used = estimate.model.design, spread.used
    arms = design.leverage_arms(_mean_squares(estimate, summaries))[
        asked.terms - design.own_names.start
    ]
    arms /= estimate.model.family.unit
    if not arms.any():  # No step changes the information.
        return np.zeros(used.shape[1], bool)
    variances = np.where(used, np.einsum("jii->ji", spread.own), np.inf)
    events, count = 1 / (variances * np.maximum(arms, 1e-150) ** 2), np.maximum(used.sum(axis=0), 1)
    distance = count - 1.0
    if pooled:
        own = events / (events + POOLING_EVENTS)
        gaps = spread.values + (0.0 if asked.values is None else np.nan_to_num(asked.values))
        gaps = gaps - (spread.weights * gaps).sum(axis=0)
        excess = np.maximum((gaps**2 / variances).sum(axis=0) - chdtri(count, LEVEL / 10), 0)
        distance = (own**2 + used * (1 - own) ** 2 * excess / count / 2).sum(axis=0)
    return distance / 2 > NEGLIGIBLE_BIAS * np.sqrt(events.sum(axis=0))


def _mean_squares(estimate: Estimate, summaries: Summaries) -> Floats:
    """Those of the own columns over all sites, weighted by W."""
    if estimate.tables is not None:
        return estimate.tables.mean_squares
    design = estimate.model.design
    gram = Arrow(design.layout, summaries.gram.sum(axis=(0, 1))[None], design.common)
    return np.diag(gram.blocks[1][0]) / (gram.times(design.constant[None])[0] @ design.constant)


def _reasons(
    estimate: Estimate, summaries: Summaries, found: Reported, asked: Hypothesis
) -> np.ndarray:
    """Why each site's coefficient cannot be tested, or an empty string."""
    options, cells = estimate.model.options, np.ix_(asked.sites, asked.terms)
    notes = np.full((len(asked.sites), len(asked.terms)), "", object)
    if options.robust:
        few = found.degrees[cells] < MIN_DEGREES_TO_TEST
        if options.cluster:
            notes[few] = f"it rests on too few clusters of {options.cluster!r}"
        else:
            notes[few | _assumed(estimate, summaries, found, asked)] = "it rests on too few rows"
    notes[(notes == "") & ~(found.errors[cells] > 0)] = "its residuals are all zero"
    notes[found.separated[cells]] = "the outcome is separated"
    notes[found.undetermined[cells]] = (
        "it was withheld" if estimate.from_study else "it is not estimable"
    )
    if asked.values is not None:
        notes[np.isnan(asked.values)] = "null gives no value"
    else:
        notes[(notes == "") & ((notes == "").sum(axis=0) == 1)] = "no other site can be compared"
    return notes


def _assumed(estimate: Estimate, summaries: Summaries, found: Reported, asked: Hypothesis) -> Bools:
    """Mark coefficients that lean on rows fitted exactly, such as a level's only row.

    Nothing measures the noise of such a row. It is a direction a of the site's columns in which
    X a is zero elsewhere, so that the meat times a is a multiple of the cross-products times a.
    """
    design, marks = estimate.model.design, np.zeros((len(asked.sites), len(asked.terms)), bool)
    for place in np.flatnonzero(estimate.sites.exact[asked.sites]):
        j = asked.sites[place]
        mixed, square = design.layout.trailing(summaries.gram[j].sum(axis=0), design.common)
        noisy, meat = summaries.meat_layout.trailing(summaries.meat[j].sum(axis=0), design.common)
        root = inverse_root(square, tolerance=1e-10)
        noise, vectors = np.linalg.eigh(root.T @ meat @ root)
        axes = root @ vectors
        mixed, noisy = np.hstack([mixed, square]), np.hstack([noisy, meat])
        spline = design.columns[0] if design.penalised_parts else slice(None)
        expected = noise[:, None] * (axes.T @ mixed[:, spline])
        gaps = np.abs(axes.T @ noisy[:, spline] - expected).sum(axis=1)
        exact = gaps <= 1e-5 * np.abs(expected).sum(axis=1)
        parts = (found.own_map[j, asked.terms] @ axes) ** 2
        marks[place] = parts @ exact > MAX_ASSUMED * parts.sum(axis=1)
    return marks


def _term_note(names: np.ndarray, notes: np.ndarray, biased: bool) -> str:
    reasons = [reason for reason in dict.fromkeys(notes) if reason]
    parts = [f"not tested at {listing(names[notes == r], 3)}: {r}" for r in reasons]
    return "; ".join([TOO_FEW_EVENTS, *parts] if biased else parts)
