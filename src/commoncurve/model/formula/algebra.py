"""Expand `+`, `:`, `*` and `^` into terms, with formulaic's parser."""

from math import comb, prod
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from commoncurve.errors import CommonCurveError

# Limits on the terms and on the variables in one, since a short formula can expand exponentially.
MAX_TERMS = 1_000
MAX_ORDER = 10
_MAX_WORK = MAX_TERMS**2  # Terms handled in all: twice what the longest plain sum takes.


def expand(pieces: list[int | str]) -> list[tuple[int, ...]]:
    """Return the distinct terms, lowest order first, each as the numbers of its variables.

    An integer in `pieces` numbers a variable. A string is an operator, a bracket or a power.
    """
    text = " ".join(f"v{piece}" if isinstance(piece, int) else piece for piece in pieces)
    try:
        tree = DefaultFormulaParser(include_intercept=False).get_ast(text)
    except (FormulaicError, IndexError):  # It looks for a missing operand without a check.
        tree = None
    if tree is None:
        raise CommonCurveError("The formula has an operator or a term missing or out of place.")
    _check_size(tree)
    expanded: Any = tree.to_terms()
    terms = [tuple(int(factor.expr[1:]) for factor in term.factors) for term in expanded]
    return sorted(terms, key=len)


def _check_size(tree: Any) -> None:
    """Bound the number of terms, and the work of finding them, which formulaic does not."""
    nodes = [tree]
    for node in nodes:
        nodes.extend(node.args if isinstance(node, ASTNode) else ())
    bounds: dict[int, tuple[int, int]] = {}  # The most terms, and the most variables in one.
    work = 0
    for node in reversed(nodes):
        size = order = 1
        if isinstance(node, ASTNode):
            sizes, orders = zip(*(bounds[id(argument)] for argument in node.args), strict=True)
            if node.operator.symbol == "+":
                size, order = sum(sizes), max(orders)
            elif node.operator.symbol == "**":
                power = _power(node, sizes[0])
                size = sum(comb(sizes[0], chosen) for chosen in range(1, power + 1))
                order = orders[0] * power
                work += power * sizes[0] ** power
            else:
                size = prod(sizes) + (sum(sizes) if node.operator.symbol == "*" else 0)
                order = sum(orders)
        bounds[id(node)] = size, order
        work += size
        if size > MAX_TERMS or order > MAX_ORDER or work > _MAX_WORK:
            raise CommonCurveError(
                f"The formula is too large to expand: the limit is {MAX_TERMS:,} terms, each of "
                f"at most {MAX_ORDER} variables. Write fewer interactions, and give many numeric "
                "columns with sparse=."
            )


def _power(node: Any, terms: int) -> int:
    """The exponent n of (a + b + ...)^n, which gives interactions of up to n of its `terms`.

    A power of one term would silently be that term, where a square was meant, so it is refused.
    """
    if terms == 1:
        raise CommonCurveError("Write I(x^2) for a power: outside I(), ^ makes interactions.")
    exponent = node.args[1]
    digits = "" if isinstance(exponent, ASTNode) else exponent.token
    if digits not in map(str, range(1, MAX_ORDER + 1)):
        raise CommonCurveError(
            f"^ needs a whole number from 1 to {MAX_ORDER}, as in (a + b + c)^2."
        )
    return int(digits)
