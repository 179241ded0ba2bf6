"""Messages and results as JSON. Decoding builds only the declared types, and runs no code."""

from math import prod
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from commoncurve.errors import CommonCurveError

T = TypeVar("T")


class _Integers(msgspec.Struct, tag="integers", forbid_unknown_fields=True):
    shape: list[int]
    values: list[int]


class _Numbers(msgspec.Struct, tag="numbers", forbid_unknown_fields=True):
    """JSON has no NaN, so null stands for it."""

    shape: list[int]
    values: list[float | None]


def _from_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(type(value))
    kind = _Numbers if value.dtype.kind == "f" else _Integers
    return kind(list(value.shape), value.ravel().tolist())


def _to_array(declared: Any, value: object) -> object:
    floats = declared.__args__[1].__args__[0] is np.float64
    array = msgspec.convert(value, _Numbers) if floats else msgspec.convert(value, _Integers)
    if min(array.shape, default=0) < 0 or prod(array.shape) != len(array.values):
        raise ValueError("an array's shape does not match its values")
    return np.array(array.values, np.float64 if floats else np.int64).reshape(array.shape)


def encode(value: object, order: Literal["sorted"] | None = None) -> bytes:
    return msgspec.json.encode(value, enc_hook=_from_array, order=order)


def decode(text: bytes, kind: type[T], source: str) -> T:
    """Read `kind` from JSON, or raise an error that names the `source`."""
    try:
        return msgspec.json.decode(text, type=kind, dec_hook=_to_array)
    except (msgspec.DecodeError, OverflowError, RecursionError, UnicodeDecodeError) as error:
        raise CommonCurveError(f"{source} is damaged or of another kind: {error}.") from None
