"""Refuse formulas that cannot mean what they say."""

from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.formula.expression import compared_with_text
from commoncurve.model.formula.syntax import SITE_MEAN, Formula, Term, Variable


def check_smooths(formula: Formula) -> None:
    """Refuse terms that repeat what a curve or a surface holds."""
    seen: set[object] = set()
    lone = (term.variables[0] for term in formula.terms if len(term.variables) == 1)
    alone = {v.expression for v in lone if not (v.cut or v.label.startswith(SITE_MEAN))}
    for joint in formula.joints:
        for w in (margin.variable for margin in joint.margins if not margin.lag):
            uses = [
                s for s in formula.smoothed if s.variable.expression == w.expression and not s.by
            ]
            if w.expression in alone or len(uses) > 1:
                raise CommonCurveError(
                    f"{joint.label} holds a whole curve in {w.label!r}, which the formula has "
                    "twice. Leave out the other."
                )
    for smooth in formula.smooths:
        w = smooth.variable
        key = (w.columns if len(w.columns) == 1 else w.expression, smooth.by)
        if smooth.by and smooth.by.expression == w.expression:
            raise CommonCurveError(f"A curve in {w.label!r} cannot also have it as by=.")
        if key in seen:
            raise CommonCurveError(
                f"The formula has two curves in {listing(w.columns)}. Keep one s() term for it."
            )
        seen.add(key)
        if w.expression in alone and smooth.by is None:
            other = _partner(w, formula.terms)
            advice = f"In place of {w.label}*{other}, write {other} + {w.label}:{other}."
            raise CommonCurveError(
                f"{w.label!r} is both in s() and a linear term, and the curve already holds a "
                f"straight line. {advice if other else 'Leave out the linear term.'}"
            )


def _partner(w: Variable, terms: tuple[Term, ...]) -> str | None:
    """Name the first variable that interacts with `w`."""
    others = (v for term in terms if w in term.variables for v in term.variables if v != w)
    return next((variable.label for variable in others), None)


def check_variables(formula: Formula) -> None:
    """Refuse a variable that is used in two ways that cannot both hold."""
    variables = [smooth.variable for smooth in formula.smoothed] + formula.linear_variables
    plain = {v.expression for v in variables if not (v.factor or v.label.startswith(SITE_MEAN))}
    smoothed = {column for smooth in formula.smoothed for column in smooth.variable.columns}
    labels = {variable.label: variable for variable in formula.outcomes}
    if len(labels) < len(formula.outcomes):
        raise CommonCurveError("The response names one column twice.")
    slopes = formula.linear_variables[sum(len(term.variables) for term in formula.terms) :]
    if formula.response.derived:
        raise CommonCurveError("cut(), scale() and ns() are for terms, and not for the response.")
    joined = [v for term in formula.terms if term.variables[1:] for v in term.variables]
    if splines := [variable.label for variable in (*joined, *slopes) if variable.df]:
        raise CommonCurveError(f"{splines[0]} cannot be part of an interaction or a random term.")
    if any(variable.label.startswith(SITE_MEAN) for variable in slopes):
        raise CommonCurveError("site_mean() can only be part of a fixed term.")
    for variable in (*variables, *formula.offsets):
        for outcome in (outcome for outcome in formula.outcomes if outcome is not formula.start):
            if set(outcome.columns) <= set(variable.columns):
                raise CommonCurveError(
                    f"The response {outcome.label!r} is also on the right of the formula, "
                    f"as {variable.label!r}. Leave that term out."
                )
        if variable.factor and variable.expression in plain:
            raise CommonCurveError(
                f"The formula has both {variable.expression!r} and {variable.label}. "
                "Write it the same way throughout."
            )
        if both := smoothed.intersection(compared_with_text(variable.expression)):
            raise CommonCurveError(
                f"{variable.label} compares {listing(both)} with text, but a curve needs numbers."
            )
        if labels.setdefault(variable.label, variable) != variable:
            raise _same_label(variable.label)
    terms: dict[str, Term] = {}
    for term in formula.terms:
        if terms.setdefault(term.label, term) != term:
            raise _same_label(term.label)


def _same_label(label: str) -> CommonCurveError:
    return CommonCurveError(f"Two different terms would be called {label!r}. Rename the column.")
