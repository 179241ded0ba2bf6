"""The heterogeneity table for random terms, from their fitted variances."""

from dataclasses import replace

import numpy as np
import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.engine.fitting.variance_law import zero_p_value
from commoncurve.errors import listing
from commoncurve.inference.coefficients import Reported
from commoncurve.inference.hypotheses import LEVEL
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quantiles import t_p_value
from commoncurve.inference.simultaneous import normal_scores
from commoncurve.linalg.arrays import Ints

NOTE = "random: the p-values test that tau2 is 0, and the sites' estimates are shrunken"


def random_heterogeneity(estimate: Estimate, found: Reported, terms: Ints) -> TestResult:
    """`terms` are places among the design's names.

    The typical sampling variance in I2 is the variance's floor. Q is the chi-square that the same
    law gives, so that I2 = 1 - df / Q.
    """
    design, random = estimate.model.design, estimate.random
    assert random is not None
    order = {place: k for k, (place, _) in enumerate(design.means)}
    variances = [random.linear[order[place]] for place in terms]
    means, labels = (
        [design.means[order[place]][1] for place in terms],
        np.array(design.names)[terms],
    )
    tau2, floor, degrees, p_values = np.array(
        [(v.value, v.floor, v.degrees, zero_p_value(v)) for v in variances]
    ).T
    deviations = found.values[:, terms] - found.values[:, means]
    covariance = found.covariance
    squares = (
        covariance[:, terms, terms] + covariance[:, means, means] - 2 * covariance[:, terms, means]
    )
    errors = np.sqrt(np.where(squares > 0, squares, np.nan))
    ratios, rows = np.nan_to_num(deviations / errors), found.degrees[:, terms]
    adjusted = np.minimum(t_p_value(ratios, rows) * ratios.size, 1.0)
    names = np.array(estimate.names, object)
    table = {
        "term": labels,
        "estimate": found.values[0, means],
        "se": found.errors[0, means],
        "q": degrees * (1 + tau2 / floor),
        "df": degrees,
        "q_p_value": p_values,
        "i2": tau2 / (tau2 + floor),
        "tau2": tau2,
        "p_value": np.minimum(p_values * len(terms), 1.0),
        "sites_differing": [names[column < LEVEL].tolist() for column in adjusted.T],
        "note": NOTE,
    }
    by_site = {
        "site": np.repeat(names, len(terms)),
        "term": np.tile(labels, len(names)),
        "estimate": found.values[:, terms],
        "deviation": deviations,
        "se": errors,
        "z": normal_scores(ratios, rows),
        "p_value": adjusted,
        "note": np.full(adjusted.shape, "shrunken"),
    }
    return TestResult(
        float((degrees * (1 + tau2 / floor))[p_values.argmin()]),
        min(float(p_values.min()) * len(terms), 1.0),
        f"Test that the random coefficients of {listing(labels.tolist())} do not vary across "
        f"{len(names):,} sites.",
        pd.DataFrame(table),
        sites=pd.DataFrame({name: column.ravel() for name, column in by_site.items()}),
    )


def joined(one: TestResult, other: TestResult) -> TestResult:
    """Two tests of different terms as one, by Bonferroni's rule."""
    first = min(one, other, key=lambda result: result.p_value)
    table, sites = (
        pd.concat(pair, ignore_index=True)
        for pair in ((one.table, other.table), (one.sites, other.sites))
    )
    for frame in table, sites:
        frame["p_value"] = np.minimum(2 * frame["p_value"], 1.0)
    differing = sites[sites["p_value"] < LEVEL]
    table["sites_differing"] = [
        differing["site"][differing["term"] == t].tolist() for t in table["term"]
    ]
    description = f"{one.description} {other.description}"
    return replace(
        first,
        p_value=min(2 * first.p_value, 1.0),
        description=description,
        table=table,
        sites=sites,
    )
