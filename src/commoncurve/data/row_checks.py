"""A chunk's variables, with an error that names the first row whose value cannot be used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from commoncurve.data.chunk import Factor
from commoncurve.data.columns.codings import by_loose_spelling, loosely
from commoncurve.data.columns.factors import used_only
from commoncurve.data.columns.values import (
    label,
)
from commoncurve.data.part import Part
from commoncurve.data.schema import Schema
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.events import too_many_values
from commoncurve.model.formula.expression import compared_with_text, evaluate
from commoncurve.model.formula.syntax import Formula, Variable
from commoncurve.model.options import family_named

# How far a smooth's variable may stray from its range, as a share of the range's width.
ROUNDING = 1e-6


@dataclass(frozen=True)
class RowChecker:
    """Checks the values of the kept `rows` of a part."""

    part: Part
    rows: Ints

    def computed(
        self, variable: Variable, numbers: Mapping[str, Floats], labels: Mapping[str, Factor]
    ) -> Floats:
        """A variable's value in each row, which is NaN where it rests on a gap."""
        self.check_spellings(variable, labels)

        def has_label(name: str, text: str) -> Floats:
            known = [x == label(text) for x in labels[name].labels]
            return np.array([*known, np.nan])[labels[name].codes]

        return np.broadcast_to(evaluate(variable.expression, numbers, has_label), len(self.rows))

    def meets(
        self, subset: Variable, numbers: Mapping[str, Floats], labels: Mapping[str, Factor]
    ) -> Floats:
        values = self.computed(subset, numbers, labels)
        if (other := (values != 0) & (values != 1) & ~np.isnan(values)).any():
            problem = f"is {values[other.argmax()]:g}, and not true or false,"
            raise self.part.fault(f"subset={subset.label!r}", self.rows[other.argmax()], problem)
        return values

    def evaluated(
        self, variable: Variable, numbers: Mapping[str, Floats], labels: Mapping[str, Factor]
    ) -> Floats:
        if isinstance(variable.expression, str):
            return numbers[variable.expression]
        values = self.computed(variable, numbers, labels)
        finite = np.isfinite(values)
        if not finite.all():
            at = finite.argmin()
            read = (name for name in variable.columns if name in numbers)
            inputs = " and ".join(f"{name!r} is {numbers[name][at]:g}" for name in read)
            problem = "infinite" if np.isinf(values[at]) else "undefined"
            raise self.part.fault(
                variable.label, int(self.rows[at]), f"is {problem}, as column {inputs},"
            )
        return np.ascontiguousarray(values, np.float64)

    def check_spellings(self, variable: Variable, labels: Mapping[str, Factor]) -> None:
        """A row typed as "died" must not quietly fail the condition `outcome == "Died"`."""
        for name, texts in compared_with_text(variable.expression).items():
            named, factor = set(map(label, texts)), used_only(labels[name])
            meant = by_loose_spelling(named)
            for code, found in enumerate(factor.labels):
                if found not in named and (text := meant.get(loosely(found))):
                    raise self.part.fault(
                        f"Column {name!r}",
                        int(self.rows[(factor.codes == code).argmax()]),
                        f"holds {found!r}, which looks like {text!r},",
                        "Write them alike or, if they differ, name both, as in "
                        f"{name} == {text!r} & {name} != {found!r}.",
                    )

    def check_domains(
        self,
        schema: Schema,
        values: Mapping[str, Floats],
        factors: Mapping[str, Factor],
        weights: Floats | None,
    ) -> None:
        if weights is not None:
            self._refuse(schema.weights, weights, weights < 0, "Weights cannot be negative.")
        if schema.formula is not None:
            self._check_outcomes(schema.formula, schema.family, values, factors)
            if schema.formula.non_events and schema.whole_counts and not schema.complete:
                for count in schema.formula.outcomes:
                    self._check_whole(schema, count, values[count.label])
        for name, low, high in schema.ranges:
            w, slack = values[name], ROUNDING * (high - low)
            advice = f"That is outside the smooth's range=({low:.10g}, {high:.10g})."
            self._refuse(name, w, (w < low - slack) | (w > high + slack), advice)

    def _check_outcomes(
        self,
        formula: Formula,
        family: str,
        values: Mapping[str, Floats],
        factors: Mapping[str, Factor],
    ) -> None:
        response, ranked = formula.response.label, family_named(family).outcome.ranked(formula)
        if (
            response in factors
            and not ranked
            and len(found := used_only(factors[response]).labels) > 2
        ):
            raise too_many_values(formula, sorted(found))
        for name, bad, advice in family_named(family).faults(formula, values):
            self._refuse(name, values[name], bad, advice)

    def _check_whole(self, schema: Schema, count: Variable, values: Floats) -> None:
        """In R, cbind(a, b) with no family is two measurements."""
        if not schema.rule_for(column := count.columns[0], self.part.table).confirmed:
            advice = (
                "cbind() takes whole numbers of events and non-events. Fit two measurements one at "
                "a time. For weighted counts, pass family='quasibinomial' or, at a site of a "
                f"study, missing={{{column!r}: []}}."
            )
            self._refuse(count.label, values, np.abs(values - values.round()) > ROUNDING, advice)

    def _refuse(self, name: str | None, values: Floats, bad: Bools, advice: str) -> None:
        if bad.any():
            at = bad.argmax()
            problem = f"is {values[at]:.10g}"
            raise self.part.fault(f"Column {name!r}", int(self.rows[at]), problem, advice)
