"""Turn a formula's text into a `Formula`."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.algebra import expand
from commoncurve.model.formula.calls import Offset, parse_call, parse_outcomes
from commoncurve.model.formula.checks import check_smooths, check_variables
from commoncurve.model.formula.groups import Written, pieces, split_groups
from commoncurve.model.formula.masking import Masked
from commoncurve.model.formula.syntax import GROUPING, Formula, Group, Joint, Smooth, Term, Variable
from commoncurve.model.terms.lagged import spread_over_lags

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
    "|": "A random term goes in brackets of its own, and is added: y ~ x + (1 | g).",
    ".": "Name each term, or give many numeric columns with sparse=.",
}


@lru_cache(maxsize=64)
def parse_formula(text: str) -> Formula:
    """Parse a formula such as `"sbp ~ s(age) + sex"`. No part of it is run as Python."""
    Masked(text)  # Refuses what is too long, or not closed, before any brackets are matched.
    text, written = split_groups(text)
    masked = Masked(text)
    sides = masked.text.split("~")
    if len(sides) != 2 or not all(map(str.strip, sides)):
        raise CommonCurveError(f"A formula needs a response, one ~ and terms, as in {_EXAMPLE}.")
    outcomes = _outcomes(masked, sides[0])
    smooths, joints, terms, offsets = _right_side(masked, sides[1])
    if not (smooths or joints or terms or written) and (offsets or "stop" not in outcomes):
        raise CommonCurveError(f"The formula needs a curve or a term, as in {_EXAMPLE}.")
    effects = dict.fromkeys(Term((smooth.by,)) for smooth in smooths if smooth.by)
    implied = tuple(term for term in effects if term not in terms)
    labels = tuple(term.label for term in implied)
    formula = Formula(
        smooths=smooths,
        terms=(*implied, *terms),
        offsets=offsets,
        implied=labels,
        joint=(*joints, *(spread_over_lags(smooth) for smooth in smooths if smooth.lag)),
        random=_groups(written, smooths, terms),
        **outcomes,
    )
    if (start := formula.start) and start.label in (v.label for v in formula.predictors):
        # As a predictor it may be a factor, or be grouped in a study. The time of entry may not.
        formula = replace(formula, start=replace(start, label=f"start({start.label})"))
    check_smooths(formula)
    check_variables(formula)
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


@lru_cache(maxsize=64)
def parse_variable(text: str, option: str) -> Variable:
    """Parse one column, or arithmetic or a condition on columns, that `option` was given."""
    try:
        Masked(text)
        call = text if re.fullmatch(r"\s*C\(.*\)\s*", text) else f"I({text})"
        masked = Masked(call)
        tokens = _tokens(masked.text)
        atom = _atom(masked, tokens[0]) if len(tokens) == 1 else None
    except CommonCurveError as error:
        raise CommonCurveError(f"{option} cannot be read. {error}") from None
    if not isinstance(atom, Variable):
        raise CommonCurveError(f"{option} takes one expression, such as 'age >= 20', not {text!r}.")
    return replace(
        atom, label=atom.columns[0] if isinstance(atom.expression, str) else text.strip()
    )


def _groups(
    written: list[Written], smooths: tuple[Smooth, ...], fixed: tuple[Term, ...]
) -> tuple[Group, ...]:
    """The random terms, with those of one factor together. a/b stands for a and a:b."""
    found: dict[frozenset[Variable], list[Group]] = {}
    for each in written:
        terms, curves = _effects(each.effects, smooths, fixed)
        sets = [((t,), ()) for t in terms] + [((), (c,)) for c in curves]
        nested = [[_grouping(x) for x in pieces(part, ":")] for part in pieces(each.grouping, "/")]
        for factors in (tuple(dict.fromkeys(some)) for some in accumulate(nested)):
            same = found.setdefault(frozenset(factors), [])
            factors = same[0].factors if same else factors
            same += [Group(factors, *x) for x in (sets if each.apart else [(terms, curves)])]
            named = [x for group in same for x in (*group.terms, *group.curves)]
            if len(set(named)) < len(named):
                raise CommonCurveError(
                    f"Two random terms of {same[0].label!r} have an effect in common. A term has "
                    "an intercept unless it begins with 0 +, as in (1 | g) + (0 + x | g)."
                )
    return tuple(group for same in found.values() for group in same)


def _effects(
    text: str, smooths: tuple[Smooth, ...], fixed: tuple[Term, ...]
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """The linear terms before a bar, with any intercept, and the variables of its curves."""
    added = [piece.strip() for piece in pieces(re.sub(r"-\s*1\b", "+ 0", text), "+")]
    masked = Masked(" + ".join(piece for piece in added if piece not in ("0", "")) or "1")
    curves, joints, terms, offsets = _right_side(masked, masked.text)
    labels = tuple(curve.variable.label for curve in curves)
    if joints or offsets or not (terms or curves or "0" not in added):
        raise CommonCurveError(f"({text.strip()} | ...) needs an intercept, linear terms or s().")
    known = {smooth.variable.label for smooth in smooths}
    if any(curve.by or curve.variable.label not in known for curve in curves):
        raise CommonCurveError(
            f"In ({text.strip()} | ...), write a curve as s(t), where the formula has one in t."
        )
    if both := [term.label for term in terms if term.label in labels]:
        raise CommonCurveError(f"A random s({both[0]}) holds a slope, so leave out {both[0]!r}.")
    spelt = {frozenset(v.label for v in term.variables): term for term in fixed}
    terms = tuple(spelt.get(frozenset(v.label for v in t.variables), t) for t in terms)
    return (Term(()),) * ("0" not in added) + terms, labels


def _grouping(text: str) -> Variable:
    """A column that names groups. It is read as labels, whatever else the formula makes of it."""
    masked = Masked(text)
    tokens = _tokens(masked.text)
    atom = _atom(masked, tokens[0]) if len(tokens) == 1 else None
    if not isinstance(atom, Variable) or not isinstance(atom.expression, str):
        raise CommonCurveError(
            f"After a bar comes a column, a:b or a/b, and not {text.strip()!r}. {_BACKTICKS}"
        )
    return Variable(GROUPING + atom.expression, atom.expression, atom.columns, factor=True)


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


def _outcomes(masked: Masked, side: str) -> dict[str, Any]:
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


def _numbered(masked: Masked, side: str) -> tuple[list[Atom | None], list[int | str]]:
    """Number the distinct columns and calls, and write the tokens with those numbers.

    The constant 1 is the atom None.
    """
    numbers: dict[Atom | None, int] = {}
    written: list[int | str] = []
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
            written.append(token)
        elif word.kind == "number" and before == "**":
            written.append(word.text)
        elif word == ("number", "0") or (token == "-" and masked.word(after) == ("number", "1")):
            raise CommonCurveError(_INTERCEPT)
        elif (atom := _atom(masked, token)) or word == ("number", "1"):
            written.append(numbers.setdefault(atom, len(numbers)))
        else:
            text = masked.spell(token)
            other = "A column's name goes bare or in backticks, and arithmetic goes in I()."
            raise CommonCurveError(
                f"The formula cannot use {text!r} as it does. {_SYMBOL_ADVICE.get(text, other)}"
            )
    return list(numbers), written


def _right_side(
    masked: Masked, side: str
) -> tuple[tuple[Smooth, ...], tuple[Joint, ...], tuple[Term, ...], tuple[Variable, ...]]:
    """The curves, the joint terms, the linear terms with their interactions, and the offsets."""
    atoms, written = _numbered(masked, side)
    named = (atom.by if isinstance(atom, Smooth) else atom for atom in atoms)
    given = [atom for atom in named if isinstance(atom, Variable)]
    for number, atom in enumerate(atoms):
        if isinstance(atom, Variable) and atom.factor:
            atoms[number] = _coded(atom, given)
        elif isinstance(atom, Smooth) and atom.by and atom.by.factor:
            atoms[number] = replace(atom, by=_coded(atom.by, given))
    smooths = [atom for atom in atoms if isinstance(atom, Smooth)]
    terms: dict[frozenset[Variable], Term] = {}
    for numbers in expand(written):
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
        if isinstance(atom, Smooth) and written.count(number) > 1:
            smooths.append(atom)  # Expansion merges a repeat, which is more likely a slip.
    return (
        tuple(smooths),
        tuple(atom for atom in atoms if isinstance(atom, Joint)),
        tuple(sorted(terms.values(), key=lambda term: len(term.variables))),
        tuple(atom.variable for atom in atoms if isinstance(atom, Offset)),
    )


def _coded(factor: Variable, variables: list[Variable]) -> Variable:
    """A baseline or an order, given once, holds wherever the factor appears."""
    same = [variable for variable in variables if variable.label == factor.label]
    refs = [*dict.fromkeys(v.ref for v in same if v.ref is not None)]
    orders = [*dict.fromkeys(v.levels for v in same if v.levels)]
    if refs[1:]:
        raise CommonCurveError(
            f"{factor.label} has two baselines, {refs[0]!r} and {refs[1]!r}. Give one ref=."
        )
    if orders[1:]:
        raise CommonCurveError(f"{factor.label} has two orders. Give one levels=.")
    return replace(factor, ref=next(iter(refs), None), levels=next(iter(orders), ()))
