"""Pairwise masks, which hide each site's numbers and cancel in their total (Bonawitz et al., 2017).

A number x travels as round(x * 2**128) modulo 2**256. Each pair of sites derives a stream of
random numbers from its X25519 secret, which one of them adds and the other subtracts.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from math import ldexp, prod

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from commoncurve.errors import CommonCurveError
from commoncurve.linalg.arrays import Floats, Ints

MAX_SITES = 1000
# The width of a masked number. Half of its bits follow the binary point.
BYTES = 32
FRACTION_BITS = 8 * BYTES // 2
MODULUS = 1 << 8 * BYTES
# Beyond this, a total over the most sites could wrap round.
LARGEST = 2.0 ** (8 * BYTES - 1 - FRACTION_BITS) / MAX_SITES
# A total below this keeps fewer than 12 digits.
SMALLEST = 1e12 * 2.0**-FRACTION_BITS


def new_private_key() -> str:
    return X25519PrivateKey.generate().private_bytes_raw().hex()


def public_key(private: str) -> str:
    return _private(private).public_key().public_bytes_raw().hex()


def mask(
    arrays: Mapping[str, np.ndarray], site: str, private: str, keys: Mapping[str, str], context: str
) -> tuple[dict[str, list[int]], str]:
    """The arrays' shapes and, as base64, their masked values and a final 1. Integers are exact.

    `keys` has every site's public key. The masks cancel only if all sites had the same `context`,
    and no two sets of values may ever be masked under one.
    """
    if not arrays:
        return {}, ""
    values = [value for name in sorted(arrays) for value in arrays[name].ravel().tolist()]
    if not (np.abs(np.array(values, float)) < LARGEST).all():
        raise CommonCurveError(
            f"A sum is undefined or exceeds {LARGEST:.0e}, which is too large to mask. Rescale the "
            "outcome or the terms in the codebook, and start a new study."
        )
    whole = (
        x << FRACTION_BITS if isinstance(x, int) else round(ldexp(x, FRACTION_BITS))
        for x in [*values, 1]
    )
    digits, own, zeros = (
        _digits(_packed(whole)),
        _private(private),
        bytes(BYTES * (len(values) + 1)),
    )
    for other, key in keys.items():
        if other == site:
            continue
        try:
            secret = own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(key)))
        except ValueError:
            raise CommonCurveError(f"The key of {other!r} is not a valid public key.") from None
        seed = HKDF(SHA256(), 32, None, f"commoncurve study mask {context}".encode()).derive(secret)
        # Each seed serves one stream, so the nonce can be fixed.
        stream = Cipher(algorithms.ChaCha20(seed, bytes(16)), None).encryptor().update(zeros)
        (np.add if site < other else np.subtract)(digits, np.frombuffer(stream, "<u4"), out=digits)
    return {name: [*each.shape] for name, each in arrays.items()}, b64encode(
        _carried(digits)
    ).decode()


def total(parts: Sequence[tuple[dict[str, list[int]], str]]) -> dict[str, Floats] | None:
    """The sum of all sites' arrays, or None if their shapes differ or their masks do not cancel."""
    shapes = dict(sorted(parts[0][0].items()))
    sizes = [prod(shape) for shape in shapes.values()]
    try:
        texts = [b64decode(text, validate=True) for each, text in parts if each == shapes]
    except ValueError:
        return None
    if [*map(len, texts)] != [BYTES * (sum(sizes) + 1) * bool(shapes)] * len(parts):
        return None
    data = _carried(sum(map(_digits, texts[1:]), _digits(texts[0])))
    whole = [
        int.from_bytes(data[i : i + BYTES], "little", signed=True)
        for i in range(0, len(data), BYTES)
    ]
    if shapes and whole[-1] != len(parts) << FRACTION_BITS:
        return None
    values = np.split(np.ldexp(np.array(whole, float), -FRACTION_BITS), np.cumsum(sizes, dtype=int))
    return {
        name: each.reshape(shape)
        for (name, shape), each in zip(shapes.items(), values, strict=False)
    }


def _private(key: str) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(bytes.fromhex(key))


def _packed(whole: Iterable[int]) -> bytes:
    return b"".join((number % MODULUS).to_bytes(BYTES, "little") for number in whole)


def _digits(data: bytes) -> Ints:
    """Digits in base 2**32, least first, with room to add many numbers before carrying."""
    return np.frombuffer(data, "<u4").astype(np.int64)


def _carried(digits: Ints) -> bytes:
    table = digits.reshape(-1, BYTES // 4).copy()
    for place in range(1, table.shape[1]):
        table[:, place] += table[:, place - 1] >> 32
    return (table & 0xFFFFFFFF).astype("<u4").tobytes()
