"""The file that holds a fit: versioned JSON."""

import os
from pathlib import Path

from msgspec import Raw, Struct

from commoncurve.atomic import write_atomically
from commoncurve.errors import CommonCurveError
from commoncurve.fitting.estimate import Estimate
from commoncurve.migration import MIGRATIONS, Json
from commoncurve.protocol.wire import decode, encode

FORMAT = "commoncurve fit"
VERSION = 2


class _Saved(Struct):
    format: str
    version: int
    fit: Raw


def to_json(estimate: Estimate) -> bytes:
    return encode(_Saved(FORMAT, VERSION, Raw(encode(estimate))))


def save(estimate: Estimate, path: str | os.PathLike[str]) -> None:
    write_atomically(path, to_json(estimate))


def load(path: str | os.PathLike[str]) -> Estimate:
    name = f"The fit {os.fspath(path)!r}"
    try:
        saved = decode(Path(path).read_bytes(), _Saved, name)
    except OSError as error:
        raise CommonCurveError(f"{name} cannot be read: {error.strerror}.") from None
    if saved.format != FORMAT:
        raise CommonCurveError(f"{name} is not a commoncurve fit.")
    if not 1 <= saved.version <= VERSION:
        raise CommonCurveError(
            f"{name} has format version {saved.version}, and this release reads up to version "
            f"{VERSION}. Upgrade commoncurve."
        )
    estimate = decode(_migrated(saved, name), Estimate, name)
    design, sites = estimate.model.design, estimate.sites
    count, own = len(estimate.names), design.size - design.common
    shapes = (
        (estimate.theta, (design.common,)),
        (estimate.covariance, (design.common, design.common)),
        (estimate.setup.shifts, (count, len(design.shifted))),
        (sites.values, (count, own)),
        (sites.z_on_x, (count, own, design.common)),
        (sites.covariance, (count, own, own)),
    )
    if any(array.shape != shape for array, shape in shapes):
        raise CommonCurveError(f"{name} is damaged: its arrays do not match its model.")
    return estimate


def _migrated(saved: _Saved, name: str) -> bytes:
    text = bytes(saved.fit)
    for version in range(saved.version, VERSION):
        try:
            text = encode(MIGRATIONS[version](decode(text, Json, name), name))
        except (LookupError, TypeError, AttributeError) as error:
            raise CommonCurveError(f"{name} is damaged: {error!r}.") from None
    return text
