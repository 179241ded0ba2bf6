"""Turn a formula's text into a `Formula`, and refuse models that cannot mean what they say."""

from dataclasses import replace
from functools import lru_cache

from commoncurve.errors import CommonCurveError, listing
from commoncurve.formula.algebra import expand
from commoncurve.formula.calls import ONE_CURVE, Offset, parse_call
from commoncurve.formula.syntax import Formula, Smooth, Term, Variable
from commoncurve.formula.tokens import Token, group_calls, spell, tokenize

Atom = Variable | Smooth | Offset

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
    "in each group, or cluster='g' for errors that allow for the groups.",
    ".": "Name each term, or give many numeric columns with sparse=.",
}


@lru_cache(maxsize=64)
def parse_formula(text: str) -> Formula:
    """Parse a formula such as `"sbp ~ s(age) + sex"`. No part of it is run as Python."""
    tokens = tokenize(text)
    tildes = [i for i, token in enumerate(tokens) if token.kind == "~"]
    if len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1):
        raise CommonCurveError(f"A formula needs a response, one ~ and terms, as in {_EXAMPLE}.")
    response = _response(tokens[: tildes[0]])
    smooths, terms, offsets = _right_side(tokens[tildes[0] + 1 :])
    if not smooths:
        raise CommonCurveError(f"The formula needs an s() term for the curve, as in {_EXAMPLE}.")
    formula = Formula(response, smooths, terms, offsets)
    _check_smooths(formula)
    _check_variables(formula)
    return formula


@lru_cache(maxsize=64)
def parse_terms(text: str) -> tuple[Term, ...]:
    """Parse linear terms with no response, such as an entry of `shared=`."""
    smooths, terms, offsets = _right_side(tokenize(text))
    if smooths or offsets or not terms:
        raise CommonCurveError(
            f"shared= takes linear terms, such as 'sex' or 'a:b', not {text!r}. "
            "Curves and offsets are always common to all sites."
        )
    return terms


def _atom(group: list[Token]) -> Atom:
    if len(group) > 1:
        return parse_call(group)
    name = group[0].text
    return Variable(name, name, (name,))


def _response(tokens: list[Token]) -> Variable:
    groups = group_calls(tokens)
    atom = _atom(tokens) if len(groups) == 1 and tokens[0].kind in ("name", "quoted") else None
    if not isinstance(atom, Variable):
        raise CommonCurveError(
            "The response must be one column, or arithmetic such as log(y) or I(a - b), "
            f"not {spell(tokens)!r}. {_BACKTICKS}"
        )
    return atom


def _pieces(tokens: list[Token]) -> tuple[list[Atom | None], list[int | str]]:
    """Number the distinct columns and calls, and write the tokens with those numbers.

    The constant 1 is the atom None.
    """
    numbers: dict[Atom | None, int] = {}
    pieces: list[int | str] = []
    groups = group_calls(tokens)
    if any(group[0].kind == "|" for group in groups):
        raise CommonCurveError(f"The formula cannot use '|'. {_SYMBOL_ADVICE['|']}")
    for i, group in enumerate(groups):
        kind, text = token = group[0]
        before = groups[i - 1][-1].kind if i else "+"
        after = groups[i + 1][0] if i + 1 < len(groups) else None
        starts = kind in ("name", "quoted", "number", "(")
        if starts and before not in "+:*^(":
            raise CommonCurveError(
                f"The formula needs a + between {spell(groups[i - 1])!r} and {spell(group)!r}. "
                + _BACKTICKS
            )
        if kind in "+:*^)" and before in "+:*^(" and (kind, before) != ("+", "+"):
            raise CommonCurveError(f"The formula needs a term before {text!r}.")
        if kind in "+:*^()" or (kind == "number" and before == "^"):
            pieces.append(text)
        elif token == ("number", "0") or (kind == "-" and after == ("number", "1")):
            raise CommonCurveError(_INTERCEPT)
        elif token == ("number", "1"):
            pieces.append(numbers.setdefault(None, len(numbers)))
        elif kind == "quoted" or (kind == "name" and text != "."):
            pieces.append(numbers.setdefault(_atom(group), len(numbers)))
        else:
            other = "A column's name goes bare or in backticks, and arithmetic goes in I()."
            raise CommonCurveError(
                f"The formula cannot use {text!r} as it does. {_SYMBOL_ADVICE.get(text, other)}"
            )
    return list(numbers), pieces


def _right_side(
    tokens: list[Token],
) -> tuple[tuple[Smooth, ...], tuple[Term, ...], tuple[Variable, ...]]:
    atoms, pieces = _pieces(tokens)
    refs = _refs([atom for atom in atoms if isinstance(atom, Variable)])
    smooths = [atom for atom in atoms if isinstance(atom, Smooth)]
    for number, atom in enumerate(atoms):
        if isinstance(atom, Variable) and atom.factor:
            atoms[number] = replace(atom, ref=refs.get(atom.label))
    terms: dict[frozenset[Variable], Term] = {}
    for numbers in expand(pieces):
        parts = [atoms[number] for number in numbers if atoms[number] is not None]
        if len(parts) > 1 and any(isinstance(part, Smooth) for part in parts):
            raise CommonCurveError(f"s() cannot be part of an interaction. {ONE_CURVE}")
        if len(parts) > 1 and any(isinstance(part, Offset) for part in parts):
            raise CommonCurveError("offset() cannot be part of an interaction. Add it with +.")
        if variables := tuple(dict.fromkeys(p for p in parts if isinstance(p, Variable))):
            terms.setdefault(frozenset(variables), Term(variables))
    for number, atom in enumerate(atoms):
        if isinstance(atom, Smooth) and pieces.count(number) > 1:
            smooths.append(atom)  # Expansion merges a repeat, which is more likely a slip.
    return (
        tuple(smooths),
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
    seen: set[object] = set()
    alone = {term.variables[0].expression for term in formula.terms if len(term.variables) == 1}
    for smooth in formula.smooths:
        w = smooth.variable
        key = w.columns if len(w.columns) == 1 else w.expression
        if key in seen:
            raise CommonCurveError(
                f"The formula has two curves in {listing(w.columns)}. Keep one s() term for it."
            )
        seen.add(key)
        if w.expression in alone:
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
    variables = [smooth.variable for smooth in formula.smooths]
    variables += [variable for term in formula.terms for variable in term.variables]
    plain = {variable.expression for variable in variables if not variable.factor}
    labels = {formula.response.label: formula.response}
    for variable in (*variables, *formula.offsets):
        if set(formula.response.columns) <= set(variable.columns):
            raise CommonCurveError(
                f"The response {formula.response.label!r} is also on the right of the formula, "
                f"as {variable.label!r}. Leave that term out."
            )
        if variable.factor and variable.expression in plain:
            raise CommonCurveError(
                f"The formula has both {variable.expression!r} and {variable.label}. "
                "Write it the same way throughout."
            )
        if labels.setdefault(variable.label, variable) != variable:
            raise _same_label(variable.label)
    terms: dict[str, Term] = {}
    for term in formula.terms:
        if terms.setdefault(term.label, term) != term:
            raise _same_label(term.label)


def _same_label(label: str) -> CommonCurveError:
    return CommonCurveError(f"Two different terms would be called {label!r}. Rename the column.")
