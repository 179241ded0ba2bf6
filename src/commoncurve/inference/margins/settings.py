"""The values to which columns are set, and what that does to the formula's variables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from commoncurve.data.chunk import Chunk, Factor
from commoncurve.data.columns.factors import BITS, respell
from commoncurve.data.columns.values import label
from commoncurve.engine.sites.rows import with_derived
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.linalg.arrays import Ints
from commoncurve.model.design import Model
from commoncurve.model.formula.expression import columns_of, evaluate, used_as_numbers
from commoncurve.model.formula.syntax import Expression, Formula, Variable
from commoncurve.model.history import History

# Every setting costs a prediction of every row, so their combinations are limited.
MAX_SETTINGS = 2000

# A value for each of some columns: a number, or a factor's level.
Setting = dict[str, float | str]


@dataclass(frozen=True)
class Grid:
    """The `settings` at which to average. The first `shown` are those asked for.

    With a `reference`, setting g is compared with setting `against[g]`.
    """

    settings: list[Setting]
    shown: int
    reference: Setting
    against: Ints


def check_columns(formula: Formula, values: Any, reference: Any) -> None:
    """Refuse names that are no columns of the right-hand side."""
    for name, given in ("values", values), ("reference", reference):
        if not isinstance(given, Mapping):
            raise CommonCurveError(f"{name} must map columns to values, as in {{'age': 50}}.")
    known = list(dict.fromkeys(c for variable in formula.predictors for c in variable.columns))
    for name in values:
        if name not in known:
            raise CommonCurveError(
                f"Only columns that the formula's terms use can be set. {name!r} is not one of "
                f"{listing(known, 8)}." + nearest(str(name), known)
            )
    if absent := [name for name in reference if name not in values]:
        raise CommonCurveError(f"The reference names {absent[0]!r}, which is given no values.")


def check_count(count: int) -> None:
    if count > MAX_SETTINGS:
        raise CommonCurveError(
            f"The values make {count:,} combinations, and the limit is {MAX_SETTINGS:,}."
        )


def make_grid(model: Model, values: Mapping[str, Any], reference: Mapping[str, Any]) -> Grid:
    """Every combination of the values, with the last column fastest."""
    check_columns(model.formula, values, reference)
    lists = {name: _values(model, name, given) for name, given in values.items()}
    check_count(count := prod(map(len, lists.values())))
    anchor: Setting = {}
    for name, given in reference.items():
        anchor[name], *more = _values(model, name, given)
        if more:
            raise CommonCurveError(f"The reference of {name!r} must be one value.")
    shown = list(product(*lists.values()))
    bases = [tuple(map(anchor.get, lists, point)) for point in shown] if anchor else []
    places = {point: g for g, point in enumerate(dict.fromkeys([*shown, *bases]))}
    settings = [dict(zip(lists, point, strict=True)) for point in places]
    return Grid(settings, count, anchor, np.array([places[base] for base in bases], int))


class Setter:
    """Computes the variables that read any of the set `columns`.

    `inputs` are the variables to read from the data. They are the others, and what the computed
    ones need of columns that are not set.
    """

    def __init__(self, model: Model, columns: list[str]) -> None:
        """Part the predictors into those that read a set column and those that the data supply."""
        self._model, self._columns, predictors = model, set(columns), model.formula.predictors
        self._computed = [v for v in predictors if self._columns.intersection(v.columns)]
        self._leaves: dict[Expression, str] = {}
        for variable in self._computed:
            self._find_leaves(variable.expression)
        self.inputs = (
            *(v for v in predictors if v not in self._computed),
            *(Variable(key, leaf, columns_of(leaf)) for leaf, key in self._leaves.items()),
        )

    def apply(self, chunk: Chunk, setting: Setting) -> Chunk:
        """A chunk of the `inputs`, with the other variables added in the model's coding."""
        numbers, factors = dict(chunk.numbers), dict(chunk.factors)
        for variable in self._computed:
            levels = None if variable.cut else self._model.levels.get(variable.label)
            if levels and isinstance(variable.expression, str):
                level = label(setting[variable.expression])
                codes = np.full(len(chunk), levels.index(_level(variable.label, level, levels)))
                factors[variable.label] = Factor(codes.astype(np.int32), levels)
                continue
            found = evaluate(self._rewritten(variable.expression, setting), chunk.numbers)
            if not np.isfinite(found).all():
                where = " and ".join(
                    f"{c} = {setting[c]}" for c in variable.columns if c in setting
                )
                raise CommonCurveError(f"{variable.label} is undefined or infinite at {where}.")
            values = np.full(len(chunk), found, float)
            if levels:
                recoded = np.zeros(2, np.int32)
                for bit in np.unique(values).astype(int):
                    recoded[bit] = levels.index(_level(variable.label, str(bit), levels))
                factors[variable.label] = Factor(recoded[values.astype(int)], levels)
            else:
                numbers[variable.label] = values
        lags = [item for item in self._model.formula.lags.items() if item[0] not in chunk.histories]
        histories = chunk.histories | {k: History.lasting(numbers[k], lag) for k, lag in lags}
        chunk = replace(chunk, numbers=numbers, factors=factors, histories=histories)
        derived = [variable.label for variable in self._computed if variable.derived]
        return with_derived(self._model, chunk, derived)

    def _find_leaves(self, expression: Expression) -> None:
        if isinstance(expression, tuple) and expression[0] != "is":
            for operand in expression[1:]:
                self._find_leaves(operand)
        elif (columns := columns_of(expression)) and columns[0] not in self._columns:
            # A label never begins with a space, so this is no variable of the formula.
            self._leaves.setdefault(expression, f" {len(self._leaves)}")

    def _rewritten(self, expression: Expression, setting: Setting) -> Expression:
        """With numbers for the set columns, and the `inputs` for the rest."""
        if expression in self._leaves:
            return self._leaves[expression]
        if isinstance(expression, str):
            return float(setting[expression])
        if not isinstance(expression, tuple):
            return expression
        if expression[0] == "is":
            return float(label(setting[expression[1]]) == label(expression[2]))
        return (expression[0], *(self._rewritten(part, setting) for part in expression[1:]))


def _values(model: Model, name: str, given: Any) -> list[float | str]:
    """A column's distinct values: numbers if the formula computes with it, and else labels."""
    found = np.array(list(given) if isinstance(given, set) else given, object).ravel().tolist()
    if not found:
        raise CommonCurveError(f"{name!r} is given no values.")
    readers = [v for v in model.formula.predictors if name in v.columns]
    factors = [v for v in readers if v.expression == name and v.label in model.levels and not v.cut]
    if any(name in used_as_numbers(v.expression) for v in readers if v not in factors):
        return list(dict.fromkeys(_number(name, value) for value in found))
    texts = [label(value) for value in found]
    if factors:
        texts = [_level(name, text, model.levels[factors[0].label]) for text in texts]
    return list(dict.fromkeys(texts))


def _number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise CommonCurveError(f"{name!r} takes finite numbers, not {value!r}.")
    return number


def _level(name: str, text: str, levels: list[str]) -> str:
    """The level that a value stands for, as 1 does for True and 2.0 for 2."""
    number = respell(text, "number")
    for spelling in text, number, BITS.get(number):
        if spelling in levels:
            return str(spelling)
    raise CommonCurveError(
        f"The fit has no level {text!r} of {name!r}, only {listing(levels, 8)}."
        + nearest(text, levels)
    )
