"""Arithmetic on columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from commoncurve.arrays import Floats
from commoncurve.formula.syntax import Expression

FUNCTIONS: dict[str, np.ufunc] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.absolute,
}
OPERATIONS: dict[Expression, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negate": np.negative,
}
OPERATIONS.update(FUNCTIONS.items())


def evaluate(expression: Expression, columns: Mapping[str, Floats]) -> Floats:
    """Compute an expression for each row. A bare column is returned without a copy.

    Undefined results, such as the log of zero, become NaN or infinite with no warning.
    """
    with np.errstate(all="ignore"):
        return _compute(expression, columns)


def columns_of(expression: Expression) -> tuple[str, ...]:
    """Name the columns that an expression reads, once each, from left to right."""
    if isinstance(expression, tuple):
        return tuple(dict.fromkeys(name for part in expression[1:] for name in columns_of(part)))
    return (expression,) if isinstance(expression, str) else ()


def _compute(expression: Expression, columns: Mapping[str, Floats]) -> Any:
    if not isinstance(expression, tuple):
        return columns[expression] if isinstance(expression, str) else expression
    operands = [_compute(operand, columns) for operand in expression[1:]]
    result = OPERATIONS[expression[0]](*operands)
    if expression[0] == "^":  # nan ** 0 and 1 ** nan are 1, which would hide a missing value.
        return np.where(np.isnan(operands[0]) | np.isnan(operands[1]), np.nan, result)
    return result
