"""Arithmetic on columns, and conditions, which are 1 where they hold and 0 elsewhere.

`("is", column, text)` is the condition that a column has this label.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from commoncurve.linalg.arrays import Floats
from commoncurve.model.formula.syntax import Expression

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.absolute,
}
CONDITIONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
}
OPERATIONS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negate": np.negative,
    **FUNCTIONS,
    **CONDITIONS,
}


def evaluate(
    expression: Expression,
    columns: Mapping[str, Floats],
    has_label: Callable[[str, str], Floats] | None = None,
) -> Floats:
    """Compute an expression for each row. A bare column is returned without a copy.

    Undefined results, such as the log of zero, become NaN or infinite with no warning.
    `has_label(column, text)` answers comparisons with text.
    """

    def compute(part: Any) -> Any:
        """The value of a column's name, a number, or a tuple of an operation and its operands."""
        if not isinstance(part, tuple):
            return columns[part] if isinstance(part, str) else part
        if part[0] == "is":
            assert has_label is not None
            return has_label(*part[1:])
        operands = [compute(operand) for operand in part[1:]]
        result = OPERATIONS[part[0]](*operands)
        if part[0] == "^" or part[0] in CONDITIONS:  # These would hide an undefined operand.
            unknown = np.isnan(operands[0]) | np.isnan(operands[-1])
            if part[0] in ("&", "|"):  # As in R, one known side can decide it.
                deciding = [~np.isnan(x) & ((x != 0) == (part[0] == "|")) for x in operands]
                unknown = unknown & ~deciding[0] & ~deciding[1]
            return np.where(unknown, np.nan, result)
        return result

    with np.errstate(all="ignore"):
        return compute(expression)


def is_condition(expression: Expression) -> bool:
    return isinstance(expression, tuple) and expression[0] in ("is", *CONDITIONS)


def columns_of(expression: Expression) -> tuple[str, ...]:
    """Name the columns that an expression reads, once each, from left to right."""
    return tuple(dict.fromkeys(name for name, _ in _leaves(expression)))


def compared_with_text(expression: Expression) -> dict[str, set[str]]:
    """The columns whose labels an expression reads, with the texts that each is compared with."""
    found: dict[str, set[str]] = {}
    for name, text in _leaves(expression):
        if text is not None:
            found.setdefault(name, set()).add(text)
    return found


def used_as_numbers(expression: Expression) -> list[str]:
    return [name for name, text in _leaves(expression) if text is None]


def _leaves(expression: Expression) -> Iterator[tuple[str, str | None]]:
    if isinstance(expression, str):
        yield expression, None
    elif isinstance(expression, tuple) and expression[0] == "is":
        yield str(expression[1]), str(expression[2])
    elif isinstance(expression, tuple):
        for part in expression[1:]:
            yield from _leaves(part)
