"""A few neighbouring numbers as one value, for use inside compiled loops.

Numba vectorises only long loops, but a row has just four non-zero cubic B-splines. These ask LLVM
for the vector instructions directly, which also compiles far sooner. Lanes add and multiply with
one another, and a float times lanes scales them. `at` is a tuple of indices, none negative, and
the lanes run on from there along the last axis of a C-contiguous float64 array.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FUSED = ("contract",)
# Numba supplies the first argument, which type checkers cannot know.
_instruction: Callable[[Any], Callable[..., Any]] = intrinsic


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count, self.vector = count, ir.VectorType(ir.DoubleType(), count)
        super().__init__(f"{count} lanes")


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _filled(builder: Any, numbers: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(numbers)), ir.Undefined)
    for place, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(place))
    return vector


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: _Lanes) -> Any:
    """Where Numba is told to check indices, the first lane and the last are checked."""
    if (kind := signature.args[0]).layout != "C" or kind.dtype != types.float64:
        raise TypeError(f"Lanes cannot run along {kind}.")
    array = context.make_array(kind)(context, builder, arguments[0])
    indices = zip(cgutils.unpack_tuple(builder, arguments[1]), signature.args[1], strict=True)
    at = [context.cast(builder, index, given, types.intp) for index, given in indices]
    if checked := context.enable_boundscheck:
        last = [*at[:-1], builder.add(at[-1], at[-1].type(lanes.count - 1))]
        cgutils.get_item_pointer(context, builder, kind, array, last, boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, at, boundscheck=checked)
    return builder.bitcast(pointer, lanes.vector.as_pointer())


def _loader(lanes: _Lanes) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=8)

    return _instruction(lambda _, array, at: (lanes(array, at), generate))


four_from, eight_from = _loader(_Lanes(4)), _loader(_Lanes(8))


@_instruction
def add_at(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """Add the lanes to the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, lanes)
        total = builder.fadd(builder.load(address, align=8), arguments[2], flags=_FUSED)
        builder.store(total, address, align=8)
        return context.get_dummy_value()

    return types.void(array, at, lanes), generate


@_instruction
def four(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return _Lanes(4)(*[types.float64] * 4), lambda c, builder, s, numbers: _filled(builder, numbers)


@_instruction
def eight_zeros(_: Any) -> Any:
    return _Lanes(8)(), lambda *_: ir.Constant(_Lanes(8).vector, None)


@_instruction
def lane(_: Any, lanes: Any, place: Any) -> Any:
    return types.float64(lanes, place), lambda c, builder, s, given: builder.extract_element(*given)


@_instruction
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, count = arguments[0], lanes.count
        while count := count // 2:
            kind = ir.VectorType(ir.IntType(32), count)
            masks = (ir.Constant(kind, list(range(first, first + count))) for first in (0, count))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, m) for m in masks))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(lanes), generate


def _define(function: Callable[..., Any], instruction: str) -> None:
    """Let numba compile the operator `function` on lanes, as this LLVM `instruction`.

    The left operand may also be one number, which is repeated in every lane.
    """

    def typer(left: Any, right: Any) -> Any:
        return right if isinstance(right, _Lanes) and left in (right, types.float64) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        if left.type != right.type:
            left = _filled(builder, [left] * signature.return_type.count)
        return getattr(builder, instruction)(left, right, flags=_FUSED)

    type_callable(function)(lambda _: typer)
    for left in (_Lanes, types.Float):
        lower_builtin(function, left, _Lanes)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.mul, "fmul")
