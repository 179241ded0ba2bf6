"""Project each site's own columns out of its cross-products.

Z holds the columns common to all sites, and X a site's own. Arrays are stacked by site.
"""

from dataclasses import dataclass

import numpy as np

from commoncurve.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout

# Directions of X with a smaller share of the scaled sum of squares count as collinear.
RANK_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Elimination:
    """`inverse` is (X'X)^-, `mixed` X'Z, `gain` (X'X)^- X'Z and `alone` (X'X)^- X'y.

    A site's coefficients are `alone - gain @ theta`. The non-zero columns of `null` span the
    directions of them that its rows do not determine.
    """

    inverse: Floats
    mixed: Floats
    gain: Floats
    alone: Floats
    null: Floats
    rank: Ints


def generalised_inverse(gram: Floats) -> tuple[Floats, Floats, Ints]:
    """Return an inverse, the null directions and the rank, whatever the columns' scales."""
    diagonal = np.einsum("...ii->...i", gram)
    present = diagonal > 0
    scale = np.where(present, diagonal, 1.0) ** -0.5
    values, vectors = np.linalg.eigh(gram * scale[..., :, None] * scale[..., None, :])
    kept = values > RANK_TOLERANCE * np.maximum(values[..., -1:], 1.0)
    root = vectors * (scale * present)[..., :, None]
    weighted = root * np.divide(1, values, out=np.zeros_like(values), where=kept)[..., None, :]
    # The projector, unlike the eigenvectors, is unique, and zero wherever a column is determined.
    lost = vectors * ~kept[..., None, :]
    projector = lost @ lost.swapaxes(-1, -2)
    involved = np.einsum("...ii->...i", projector) > 1e-12
    projector *= involved[..., None, :] & (np.abs(projector) > 1e-12) & involved[..., :, None]
    return weighted @ root.swapaxes(-1, -2), projector * scale[..., :, None], kept.sum(axis=-1)


def eliminate(layout: Layout, gram: Floats, rhs: Floats, common: int) -> Elimination:
    """`gram` is [Z X]'[Z X], packed, `rhs` is [Z X]'y, and Z has `common` columns."""
    mixed, square = layout.trailing(gram, common)
    inverse, null, rank = generalised_inverse(square)
    alone = np.einsum("...ij,...j->...i", inverse, rhs[..., common:])
    return Elimination(inverse, mixed, inverse @ mixed, alone, null, rank)


def summed_products(left: Floats, right: Floats) -> Floats:
    """The sum over sites of left' right."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])


def pooled_system(
    layout: Layout, gram: Floats, rhs: Floats, own: Elimination
) -> tuple[Floats, Floats]:
    """Return A = Z'MZ and b = Z'My, summed over sites, where M projects out X."""
    common = own.gain.shape[-1]
    matrix = layout.leading(gram.sum(axis=0), common) - summed_products(own.mixed, own.gain)
    vector = rhs[:, :common].sum(axis=0) - np.einsum("jqk,jq->k", own.mixed, own.alone)
    return (matrix + matrix.T) / 2, vector


def projected(layout: Layout, matrices: Floats, gain: Floats, transform: Floats) -> Floats:
    """Turn each site's [Z X]' D [Z X] into T'(MZ)' D (MZ) T, for a few sites at a time."""
    common = gain.shape[-1]
    mixed, square = layout.trailing(matrices, common)
    gain = gain @ transform
    crossed = gain.swapaxes(-1, -2) @ (mixed @ transform - square @ gain / 2)
    leading = transform.T @ layout.leading(matrices, common) @ transform
    return leading - crossed - crossed.swapaxes(-1, -2)
