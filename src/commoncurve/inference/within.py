"""The test that effects within sites are those between them. See `fitting.between`."""

import pandas as pd

from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.quantiles import check_level


def within_test(estimate: Estimate, level: float) -> TestResult:
    """Mundlak's test and its table, from what the fit kept in `between`."""
    check_level(level)
    if (found := estimate.between) is None:
        raise CommonCurveError(
            "test_within needs a fit with random intercepts for the site and no other groups, of "
            "more sites than terms, one of which varies both within and between sites. In any "
            "such fit, the coefficient of site_mean(x) is the difference for x."
        )
    within = Contrast.with_errors(found.within, found.errors, found.degrees).columns(level)
    table = pd.DataFrame(
        {"term": found.names, "fitted": found.fitted, "within": within.pop("estimate")} | within
    )
    description = "Mundlak's score test that effects within sites are those between them."
    return TestResult(
        found.statistic, found.p_value, description, table.assign(p_value=found.p_values, note="")
    )
