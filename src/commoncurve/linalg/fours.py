"""Arithmetic on four neighbouring numbers at once, for use inside compiled loops.

A row has four non-zero cubic B-splines, side by side. Numba vectorises only long loops, so these
ask LLVM for the vector instructions directly. No index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_FOUR = ir.VectorType(ir.DoubleType(), 4)
_FUSED = ("contract",)
# Numba supplies the first argument, which type checkers cannot know.
_instruction: Callable[[Any], Callable[..., Any]] = intrinsic


def _vector(builder: Any, numbers: list[Any]) -> Any:
    vector = ir.Constant(_FOUR, ir.Undefined)
    for place, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.Constant(ir.IntType(32), place))
    return vector


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, ...]:
    """From (array, at, scale, four): the address of array[at], then the three as vectors."""
    array, at, scale, four = arguments
    data = context.make_array(signature.args[0])(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [at]), _FOUR.as_pointer())
    numbers = _vector(builder, [builder.extract_value(four, place) for place in range(4)])
    return address, builder.load(address, align=8), _vector(builder, [scale] * 4), numbers


@_instruction
def add_scaled(_: Any, array: Any, at: Any, scale: Any, four: Any) -> Any:
    """array[at : at + 4] += scale * four, for a contiguous float64 array and a tuple."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, stored, factor, numbers = _operands(context, builder, signature, arguments)
        product = builder.fmul(factor, numbers, flags=_FUSED)
        builder.store(builder.fadd(stored, product, flags=_FUSED), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.float64, four), generate


@_instruction
def plus_scaled(_: Any, array: Any, at: Any, scale: Any, four: Any) -> Any:
    """Return the tuple four + scale * array[at : at + 4]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, stored, factor, numbers = _operands(context, builder, signature, arguments)
        total = builder.fadd(numbers, builder.fmul(factor, stored, flags=_FUSED), flags=_FUSED)
        places = (ir.Constant(ir.IntType(32), place) for place in range(4))
        parts = [builder.extract_element(total, place) for place in places]
        return context.make_tuple(builder, signature.return_type, parts)

    return four(array, types.int64, types.float64, four), generate
