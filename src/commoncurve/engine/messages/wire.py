"""Messages and results as JSON. Decoding builds only the declared types, and runs no code."""

import zlib
from math import prod
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats

T = TypeVar("T")
# In a compact text, an array of more numbers than this is packed.
MOST_SPELT_OUT = 1000


class _Integers(msgspec.Struct, tag="integers", forbid_unknown_fields=True):
    shape: list[int]
    values: list[int]


class _Numbers(msgspec.Struct, tag="numbers", forbid_unknown_fields=True):
    """JSON has no NaN, so null stands for it."""

    shape: list[int]
    values: list[float | None]


class _Packed(msgspec.Struct, tag="packed", forbid_unknown_fields=True):
    """Little-endian doubles, as all their first bytes, then all their second, and so on.

    That lets zlib find the exponents and the zeros. JSON then holds it as base64.
    """

    shape: list[int]
    data: bytes


def _packed(value: object) -> object:
    """Large arrays, and those with an infinity, which JSON's null would turn into NaN."""
    floats = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    if not (floats and (np.size(value) > MOST_SPELT_OUT or np.isinf(value).any())):  # type: ignore
        return _from_array(value)
    assert isinstance(value, np.ndarray)
    planes = np.ascontiguousarray(value, "<f8").reshape(-1, 1).view(np.uint8).T
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return _Packed(list(value.shape), packer.compress(planes.tobytes()) + packer.flush())


def _unpacked(array: _Packed) -> Floats:
    try:
        planes = zlib.decompressobj().decompress(array.data, 8 * max(prod(array.shape), 0) + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    numbers = np.frombuffer(planes, np.uint8).reshape(8, -1).T.copy().view("<f8")
    return numbers.astype(float, copy=False).reshape(array.shape)


def _from_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(type(value))
    kind = _Numbers if value.dtype.kind == "f" else _Integers
    return kind(list(value.shape), (value.ravel() * 1).tolist())


def _to_array(declared: Any, value: object) -> object:
    floats = (kind := declared.__args__[1].__args__[0]) is np.float64
    array: Any = msgspec.convert(value, _Numbers | _Packed if floats else _Integers)
    if isinstance(array, _Packed):
        return _unpacked(array)
    if min(array.shape, default=0) < 0 or prod(array.shape) != len(array.values):
        raise ValueError("an array's shape does not match its values")
    return np.array(array.values, kind if floats or kind is np.bool_ else np.int64).reshape(
        array.shape
    )


def encode(value: object, order: Literal["sorted"] | None = None, compact: bool = False) -> bytes:
    """A `compact` text loses nothing, but people cannot read its large arrays."""
    return msgspec.json.encode(value, enc_hook=_packed if compact else _from_array, order=order)


def decode(text: bytes, kind: type[T], source: str) -> T:
    """Read `kind` from JSON, or raise an error that names the `source`."""
    try:
        return msgspec.json.decode(text, type=kind, dec_hook=_to_array)
    except (msgspec.DecodeError, OverflowError, RecursionError, UnicodeDecodeError) as error:
        raise CommonCurveError(f"{source} is damaged or of another kind: {error}.") from None
