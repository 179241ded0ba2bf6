"""Turn a formula's text into a `Formula`, and refuse models that cannot mean what they say."""

import re
from dataclasses import replace
from functools import lru_cache

from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from msgspec import UNSET

from commoncurve.errors import CommonCurveError, listing
from commoncurve.model.formula.algebra import expand
from commoncurve.model.formula.calls import Offset, parse_call, parse_outcomes
from commoncurve.model.formula.expression import compared_with_text
from commoncurve.model.formula.masking import Masked
from commoncurve.model.formula.syntax import Formula, Joint, Smooth, Term, Variable

Atom = Variable | Smooth | Joint | Offset

_EXAMPLE = "'y ~ s(w) + x'"
_BACKTICKS = "A column's name that holds spaces or symbols goes in backticks, as in `body mass`."
_INTERCEPT = (
    "The formula cannot remove the intercept with - 1 or + 0. Each site has its own; "
    "use intercept='common' to leave the level in the curve instead."
)
_SYMBOL_ADVICE = {
    "-": f"Leave out a term that you do not want, and write I(a - b) to subtract. {_BACKTICKS}",
    "/": f"Write I(a/b) to divide, or a + a:b to nest. {_BACKTICKS}",
    "|": "In place of a random effect such as (1|g), give site='g' for an intercept and slopes "
    "in each group, with intercept='random' or random= to pool them, or cluster='g' for errors "
    "that allow for the groups.",
    ".": "Name each term, or give many numeric columns with sparse=.",
}


@lru_cache(maxsize=64)
def parse_formula(text: str) -> Formula:
    """Parse a formula such as `"sbp ~ s(age) + sex"`. No part of it is run as Python."""
    masked = Masked(text)
    sides = masked.text.split("~")
    if len(sides) != 2 or not all(map(str.strip, sides)):
        raise CommonCurveError(f"A formula needs a response, one ~ and terms, as in {_EXAMPLE}.")
    outcomes = _outcomes(masked, sides[0])
    smooths, joints, terms, offsets = _right_side(masked, sides[1])
    if not (smooths or joints or terms):
        raise CommonCurveError(f"The formula needs a curve or a term, as in {_EXAMPLE}.")
    effects = dict.fromkeys(Term((smooth.by,)) for smooth in smooths if smooth.by)
    implied = tuple(term for term in effects if term not in terms)
    labels = tuple(term.label for term in implied)
    formula = Formula(
        smooths=smooths,
        terms=(*implied, *terms),
        offsets=offsets,
        implied=labels,
        joint=joints or UNSET,
        **outcomes,
    )
    if (start := formula.start) and start.label in (v.label for v in formula.predictors):
        # As a predictor it may be a factor, or be grouped in a study. The time of entry may not.
        formula = replace(formula, start=replace(start, label=f"start({start.label})"))
    _check_smooths(formula)
    _check_variables(formula)
    return formula


@lru_cache(maxsize=64)
def parse_terms(text: str) -> tuple[Term, ...]:
    """Parse linear terms with no response, such as an entry of `shared=`."""
    masked = Masked(text)
    smooths, joints, terms, offsets = _right_side(masked, masked.text)
    if smooths or joints or offsets or not terms:
        raise CommonCurveError(
            f"shared= takes linear terms, such as 'sex' or 'a:b', not {text!r}. "
            "Curves and offsets are always common to all sites."
        )
    return terms


def _tokens(side: str) -> list[str]:
    """Split masked text into operators, brackets, placeholders and whole calls."""
    try:
        return [token.token for token in tokenize(side)]
    except FormulaicError:
        raise CommonCurveError("The formula has a bracket that is not closed.") from None


def _atom(masked: Masked, token: str) -> Atom | None:
    """The column or call that a token is, if it is either."""
    kind, text = masked.word(token.partition("(")[0])
    if kind == "name" and "(" in token:
        return parse_call(masked, token)
    if kind == "quoted" or (kind == "name" and text != "."):
        return Variable(text, text, (text,))
    return None


def _outcomes(masked: Masked, side: str) -> dict[str, Variable]:
    """The fields of a `Formula` that its left-hand side fills."""
    tokens = _tokens(side)
    function, called, _ = tokens[0].partition("(")
    if len(tokens) == 1 and called and masked.word(function).text in ("Surv", "cbind"):
        return parse_outcomes(masked, tokens[0])
    atom = _atom(masked, tokens[0]) if len(tokens) == 1 else None
    if not isinstance(atom, Variable):
        raise CommonCurveError(
            "The response must be one column, or arithmetic such as log(y) or I(a - b), "
            f"not {masked.spell(side)!r}. {_BACKTICKS}"
        )
    # A comparison is 0 or 1 here, as a boolean column is.
    return {"response": atom if isinstance(atom.expression, str) else replace(atom, factor=False)}


def _pieces(masked: Masked, side: str) -> tuple[list[Atom | None], list[int | str]]:
    """Number the distinct columns and calls, and write the tokens with those numbers.

    The constant 1 is the atom None.
    """
    numbers: dict[Atom | None, int] = {}
    pieces: list[int | str] = []
    tokens = _tokens(side)
    if "|" in tokens or "||" in tokens:
        raise CommonCurveError(f"The formula cannot use '|'. {_SYMBOL_ADVICE['|']}")
    for before, token, after in zip(["+", *tokens], tokens, [*tokens[1:], ""], strict=False):
        word = masked.word(token)
        if token[0] in "_(" and before[0] in "_)":
            raise CommonCurveError(
                f"The formula needs a + between {masked.spell(before)!r} and "
                f"{masked.spell(token)!r}. {_BACKTICKS}"
            )
        if token[0] in "+:*)" and before == "(":
            raise CommonCurveError(f"The formula needs a term before {masked.spell(token)!r}.")
        if re.fullmatch(r"\++|[:*()]|\*\*", token):
            pieces.append(token)
        elif word.kind == "number" and before == "**":
            pieces.append(word.text)
        elif word == ("number", "0") or (token == "-" and masked.word(after) == ("number", "1")):
            raise CommonCurveError(_INTERCEPT)
        elif (atom := _atom(masked, token)) or word == ("number", "1"):
            pieces.append(numbers.setdefault(atom, len(numbers)))
        else:
            text = masked.spell(token)
            other = "A column's name goes bare or in backticks, and arithmetic goes in I()."
            raise CommonCurveError(
                f"The formula cannot use {text!r} as it does. {_SYMBOL_ADVICE.get(text, other)}"
            )
    return list(numbers), pieces


def _right_side(
    masked: Masked, side: str
) -> tuple[tuple[Smooth, ...], tuple[Joint, ...], tuple[Term, ...], tuple[Variable, ...]]:
    """The curves, the joint terms, the linear terms with their interactions, and the offsets."""
    atoms, pieces = _pieces(masked, side)
    named = (atom.by if isinstance(atom, Smooth) else atom for atom in atoms)
    refs = _refs([atom for atom in named if isinstance(atom, Variable)])
    for number, atom in enumerate(atoms):
        if isinstance(atom, Variable) and atom.factor:
            atoms[number] = replace(atom, ref=refs.get(atom.label))
        elif isinstance(atom, Smooth) and atom.by and atom.by.factor:
            atoms[number] = replace(atom, by=replace(atom.by, ref=refs.get(atom.by.label)))
    smooths = [atom for atom in atoms if isinstance(atom, Smooth)]
    terms: dict[frozenset[Variable], Term] = {}
    for numbers in expand(pieces):
        parts = [atoms[number] for number in numbers if atoms[number] is not None]
        if len(parts) > 1 and any(isinstance(part, Smooth) for part in parts):
            raise CommonCurveError(
                "s() cannot be part of an interaction. Write s(w, by=g) for a curve in each group, "
                "or for a coefficient that varies with w."
            )
        for part in parts if len(parts) > 1 else ():
            if isinstance(part, Offset | Joint):
                name = part.function if isinstance(part, Joint) else "offset"
                raise CommonCurveError(f"{name}() cannot be part of an interaction. Add it with +.")
        if variables := tuple(dict.fromkeys(p for p in parts if isinstance(p, Variable))):
            terms.setdefault(frozenset(variables), Term(variables))
    for number, atom in enumerate(atoms):
        if isinstance(atom, Smooth) and pieces.count(number) > 1:
            smooths.append(atom)  # Expansion merges a repeat, which is more likely a slip.
    return (
        tuple(smooths),
        tuple(atom for atom in atoms if isinstance(atom, Joint)),
        tuple(sorted(terms.values(), key=lambda term: len(term.variables))),
        tuple(atom.variable for atom in atoms if isinstance(atom, Offset)),
    )


def _refs(variables: list[Variable]) -> dict[str, str]:
    """Find each factor's baseline. Given once, it holds wherever the factor appears."""
    refs: dict[str, str] = {}
    for variable in variables:
        label, ref = variable.label, variable.ref
        if ref is not None and refs.setdefault(label, ref) != ref:
            raise CommonCurveError(
                f"{label} has two baselines, {refs[label]!r} and {ref!r}. Give one ref=."
            )
    return refs


def _check_smooths(formula: Formula) -> None:
    """Refuse terms that repeat what a curve or a surface holds."""
    seen: set[object] = set()
    alone = {term.variables[0].expression for term in formula.terms if len(term.variables) == 1}
    for joint in formula.joints:
        for w in (margin.variable for margin in joint.margins):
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


def _check_variables(formula: Formula) -> None:
    """Refuse a variable that is used in two ways that cannot both hold."""
    variables = [smooth.variable for smooth in formula.smoothed]
    variables += [variable for term in formula.terms for variable in term.variables]
    plain = {variable.expression for variable in variables if not variable.factor}
    smoothed = {column for smooth in formula.smoothed for column in smooth.variable.columns}
    labels = {variable.label: variable for variable in formula.outcomes}
    if len(labels) < len(formula.outcomes):
        raise CommonCurveError("The response names one column twice.")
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
