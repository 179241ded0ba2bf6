"""The totals of a reply as one vector, which is what a site masks."""

from collections.abc import Mapping
from math import prod
from typing import Any, TypeVar, get_type_hints

import numpy as np
from msgspec import structs

from commoncurve.engine.fitting.driver import solved_at_once
from commoncurve.engine.messages.residuals import ResidualTotals
from commoncurve.engine.messages.stacks import Total
from commoncurve.engine.messages.totals import (
    ErrorsRequest,
    ErrorTotals,
    TotalsRequest,
    TrendTotals,
    WorkingTotals,
)
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model, width

# Only the lower triangles of these travel.
SYMMETRIC = ("working.matrix", "errors.meat")
Shapes = dict[str, list[int]]
T = TypeVar("T", bound=Total)


class RowTotals(Total, frozen=True, kw_only=True):
    """The rows left out that no survey counted, for each of `Guard.causes`."""

    left_out: Floats


# The parts that a masked reply may have.
PARTS: dict[str, type[Total]] = {
    "working": WorkingTotals,
    "errors": ErrorTotals,
    "residuals": ResidualTotals,
    "rows": RowTotals,
    "trends": TrendTotals,
}


def blank(request: TotalsRequest | ErrorsRequest, causes: int) -> dict[str, Any]:
    """The parts that answer a request, with every number zero."""
    model, design, parts = request.model, request.model.design, dict[str, Any]()
    common, shared = design.common, width(design.shared)
    if isinstance(request, TotalsRequest) or not solved_at_once(model):
        parts["working"] = _zeros(
            WorkingTotals,
            matrix=(common, common),
            vector=common,
            columns=common,
            shared_squares=shared,
            shape_sums=model.family.shape_sums,
        )
    if isinstance(request, ErrorsRequest):
        cells, orders = _separation_sizes(model)
        parts["errors"] = _zeros(
            ErrorTotals,
            meat=(common, common),
            shared_variances=shared,
            df_numerator=shared,
            df_denominator=shared,
            own_squares=design.size - common,
            cells=(2, cells),
            orders=(4, orders),
            sharpening=common,
        )
        size = model.family.disclosure.trend_columns(model)
        if size:
            squares = dict.fromkeys(("information", "meat"), (size, size))
            parts["trends"] = _zeros(TrendTotals, score=size, buckets=(0, size), **squares)
        parts["residuals"] = _zeros(ResidualTotals, bins=model.bin_shape)
        parts["rows"] = _zeros(RowTotals, left_out=causes)
    return parts


def shapes_of(parts: Mapping[str, Total]) -> Shapes:
    return {name: list(values.shape) for name, values in _fields(parts).items()}


def length(shapes: Shapes) -> int:
    return sum(_length(name, shape) for name, shape in shapes.items())


def pack(parts: Mapping[str, Total]) -> Floats:
    return np.concatenate(
        [
            values[np.tril_indices(len(values))] if name in SYMMETRIC else values.ravel()
            for name, values in _fields(parts).items()
        ]
    )


def unpack(vector: Floats, shapes: Shapes) -> dict[str, Any]:
    """The totals that `pack` made this vector from, by part.

    Fields lie in the order of their names, and a symmetric matrix is filled from its lower
    triangle.
    """
    found: dict[str, dict[str, Any]] = {}
    start = 0
    for name, shape in sorted(shapes.items()):
        values = vector[start : (start := start + _length(name, shape))]
        if name in SYMMETRIC:
            square, (row, column) = np.zeros(shape), np.tril_indices(shape[0])
            square[row, column] = square[column, row] = values
            values = square
        part, field = name.split(".")
        found.setdefault(part, {})[field] = values.reshape(shape)
    return {part: _built(PARTS[part], fields) for part, fields in found.items()}


def _fields(parts: Mapping[str, Total]) -> dict[str, Floats]:
    fields = {
        f"{part}.{name}": np.asarray(value, float)
        for part, total in parts.items()
        for name, value in structs.asdict(total).items()
    }
    return dict(sorted(fields.items()))


def _length(name: str, shape: list[int]) -> int:
    return shape[0] * (shape[0] + 1) // 2 if name in SYMMETRIC else prod(shape)


def _built(kind: type[T], fields: Mapping[str, Floats]) -> T:
    types = get_type_hints(kind)
    return kind(**{name: types[name](v) if v.ndim == 0 else v for name, v in fields.items()})


def _zeros(kind: type[T], **shapes: int | tuple[int, ...]) -> T:
    return _built(kind, {name: np.zeros(shapes.get(name, ())) for name in kind.__struct_fields__})


def _separation_sizes(model: Model) -> tuple[int, int]:
    events = model.family.outcome.events(np.zeros(0))
    if events is None:
        return 0, 0
    terms = [term for term, _ in model.design.linear_terms]
    cells = sum(prod(term.shape) for term in terms if term.kind == "factors")
    return cells, sum(term.kind == "numbers" for term in terms) + 2
