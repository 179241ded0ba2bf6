"""The tests that a document shows. Each is run once, when it is first wanted."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from commoncurve.errors import CommonCurveError
from commoncurve.families.wording import Check
from commoncurve.inference.outcome import TestResult
from commoncurve.inference.random_effects import site_curve
from commoncurve.model.terms.lagged import LagTerm
from commoncurve.report.curves import MOST_APART, curves_by_term
from commoncurve.report.text import p_value

if TYPE_CHECKING:
    from commoncurve.inference.queries import Queries


def attempt(test: Callable[..., TestResult], *arguments: Any) -> TestResult:
    """A test that does not apply has no p-value, and the reason as its description."""
    try:
        return test(*arguments)
    except CommonCurveError as error:
        return TestResult(np.nan, np.nan, str(error))


def ran(test: TestResult) -> bool:
    return not np.isnan(test.p_value)


def verdict(claim: str, test: TestResult) -> str:
    if not ran(test):
        return f"The test that {claim} was not run. {test.description}"
    shown = f"= {p_value(test.p_value)}".replace("= <", "< ")
    return f"The test that {claim} gives p {shown}."


class Hypotheses:
    """`flat`, `linear` and `common` have an entry for each curve, under its place among them.

    The levels of a factor with many have none, since each test of a curve costs the cube of the
    number of functions in all curves.
    """

    def __init__(self, fit: Queries) -> None:
        self.fit, self.model = fit, fit.estimate.model
        terms = curves_by_term(self.model)
        self._apart = [s for curves in terms if len(curves) <= MOST_APART for s in curves]

    @cached_property
    def terms(self) -> pd.DataFrame:
        return self.fit.test_terms()

    @cached_property
    def flat(self) -> dict[int, TestResult]:
        return {s: self._flat(s) for s in self._apart}

    @cached_property
    def linear(self) -> dict[int, TestResult]:
        return {s: attempt(self.fit.test_curve, "linear", self.fit.smooths[s]) for s in self._apart}

    @cached_property
    def common(self) -> dict[int, TestResult]:
        return {s: self._common(s) for s in self._apart}

    @cached_property
    def equal(self) -> dict[str, TestResult]:
        """That the levels have one shape, for each term with curves by group."""
        names = [term.name for term in self.model.smooth_terms if term.levels[1:]]
        return {name: attempt(self.fit.test_curve, "equal", name) for name in names}

    @cached_property
    def surfaces(self) -> dict[str, dict[str, TestResult]]:
        """That each surface is "flat", and that it is "additive"."""
        test = self.fit.test_surface
        return {
            term.title: {null: attempt(test, null, term.title) for null in ("flat", "additive")}
            for term in self.model.joints
            if not isinstance(term, LagTerm)
        }

    @cached_property
    def heterogeneity(self) -> TestResult:
        return attempt(self.fit.test_heterogeneity)

    @cached_property
    def checks(self) -> dict[Check, TestResult]:
        """Those that the family brings."""
        checks = self.model.family.wording.checks
        return {check: attempt(check.test, self.fit.estimate) for check in checks}

    def _flat(self, s: int) -> TestResult:
        """The joint `terms` have this test already, unless the curve holds the model's level."""
        curve = self.model.smooths[s]
        row = self.terms.set_index("term").loc[[curve.title]].iloc[0]
        if curve.has_level or np.isnan(row.p_value):
            return attempt(self.fit.test_curve, 0, curve.name)
        description = f"Penalised likelihood ratio test that {curve.title} is flat."
        return TestResult(np.nan, row.p_value, description)

    def _common(self, s: int) -> TestResult:
        """A random curve is the same at every site if its variance is zero."""
        curve = self.model.smooths[s]
        if site_curve(self.fit.estimate, s) is None:
            return attempt(self.fit.test_common_curve, curve.name)
        row = self.fit.variance_components().set_index("term").loc[[f"s({curve.label})"]].iloc[0]
        description = f"Test that the variance of s({curve.label}) between sites is zero."
        return TestResult(np.nan, row.p_value, description)
