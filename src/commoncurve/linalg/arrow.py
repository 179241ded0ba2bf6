"""The block system of many sites, and the elimination of their own columns.

Z holds the K columns common to all sites, and X a site's q own. The cross-products of all rows
form an arrow: one block Z'WZ, and for each of m sites a block X'WX with its arm X'WZ.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from msgspec import Struct
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrf, dpotri, dpstrf
from scipy.sparse import csr_array

from commoncurve.linalg.arrays import Floats, Ints
from commoncurve.linalg.packed import Layout

# Directions with a smaller share of the scaled sum of squares count as collinear.
RANK_TOLERANCE = 1e-11
# Work on stacks of sites goes in batches of about this many numbers.
BATCH_NUMBERS = 2_000_000
# From this size, a Cholesky factor of each matrix is quicker than the eigenvectors of a stack.
FACTORED = 16


@dataclass(frozen=True)
class Arrow:
    """Each site's [Z X]' D [Z X] for some diagonal D, as a row of `values` packed by `layout`.

    The methods take `z_on_x` (m, q, K), and write R = Z - X z_on_x for what X leaves of Z.
    """

    layout: Layout
    values: Floats
    common: int

    @cached_property
    def blocks(self) -> tuple[Floats, Floats]:
        """X'DZ (m, q, K) and X'DX (m, q, q)."""
        return self.layout.trailing(self.values, self.common)

    def times(self, vectors: Floats) -> Floats:
        """Each site's matrix times its vector (m, K + q)."""
        return self.layout.times(self.values, vectors[:, :, None])[:, :, 0]

    def crossed(self, z_on_x: Floats) -> Floats:
        """Each site's X'DR."""
        mixed, own = self.blocks
        return mixed - own @ z_on_x

    def total(self, z_on_x: Floats) -> Floats:
        """R'DR summed over the sites, (K, K)."""
        mixed, own = self.blocks
        half = summed_products(z_on_x, mixed - own @ z_on_x / 2)
        return self.layout.leading(self.values.sum(axis=0), self.common) - half - half.T

    def each(self, z_on_x: Floats, left: Floats, right: Floats) -> Floats:
        """Each site's left' R'DR right, for columns (K, a) and (K, b). Cheapest if a <= b."""
        result = np.empty((len(z_on_x), left.shape[1], right.shape[1]))
        for part in batches(len(z_on_x), self.layout.size * max(left.shape[1], 1)):
            own = -z_on_x[part] @ left
            vectors = np.concatenate([np.broadcast_to(left, (len(own), *left.shape)), own], axis=1)
            rows = self.layout.times(self.values[part], vectors).swapaxes(1, 2)
            common, mixed = rows[..., : self.common], rows[..., self.common :]
            result[part] = (common - mixed @ z_on_x[part]) @ right
        return result


class SitePrior(Struct, frozen=True, forbid_unknown_fields=True):
    """A site's coefficients are `fixed` (q, f) @ anything + `root` (q, r) @ u. u'u is penalised.

    That is, their random part has `root` @ `root`.T times the noise as its covariance.
    """

    fixed: Floats
    root: Floats


@dataclass(frozen=True)
class SiteRegressions:
    """Each site's regressions on its own columns. With C = (X'WX + its penalty)^-:

    `inverse` is C (m, q, q), `z_on_x` is C X'WZ and `y_on_x` is C X'Wy. The non-zero columns of
    `null` span the directions that the site's rows do not determine. `rank` is that of the
    fixed columns, and `edf` the trace of C X'WX, which is the same where none is random.
    """

    inverse: Floats
    z_on_x: Floats
    y_on_x: Floats
    null: Floats
    rank: Ints
    edf: Floats

    def coefficients(self, theta: Floats) -> Floats:
        """Each site's best coefficients for this theta."""
        return self.y_on_x - self.z_on_x @ theta


@dataclass(frozen=True)
class Schur:
    """The system A theta = b that is left for the common columns, with what the sites keep.

    `matrix` is A, and `vectors` (m, K) holds each site's share of b. Both only add over sites, as
    does `explained`, the sum of squares that the sites' own columns account for.
    """

    matrix: Floats
    vectors: Floats
    explained: float
    sites: SiteRegressions

    @cached_property
    def vector(self) -> Floats:
        return self.vectors.sum(axis=0)


def eliminate(
    gram: Arrow, rhs: Floats, site_penalty: Floats | None = None, prior: SitePrior | None = None
) -> Schur:
    """Solve each site for its own coefficients, given theta. `rhs` is [Z X]'Wy, (m, K + q).

    A = sum(Z'WZ - Z'WX C X'WZ) and b = sum(Z'Wy - Z'WX C X'Wy), with C as in `SiteRegressions`.
    """
    (mixed, own), common = gram.blocks, gram.common
    penalised = own if site_penalty is None else own + site_penalty
    if prior is None:
        inverse, null, rank = generalised_inverse(penalised)
        edf = rank.astype(float)
    else:
        inverse, null, rank = shrunken_inverse(penalised, prior)
        edf = np.einsum("jik,jik->j", inverse, own)
    z_on_x, y_on_x = times(inverse, mixed), np.einsum("jik,jk->ji", inverse, rhs[:, common:])
    matrix = gram.layout.leading(gram.values.sum(axis=0), common) - summed_products(mixed, z_on_x)
    return Schur(
        (matrix + matrix.T) / 2,
        rhs[:, :common] - np.einsum("jqk,jq->jk", mixed, y_on_x),
        float(np.vdot(y_on_x, rhs[:, common:])),
        SiteRegressions(inverse, z_on_x, y_on_x, null, rank, edf),
    )


def scaled_eigh(matrix: Floats, squares: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """The increasing eigenvalues and the eigenvectors of D `matrix` D, and D's diagonal.

    `matrix` is (..., k, k), and D = diag(`squares`)^(-1/2), by default from its own diagonal. Then
    a rank does not depend on the columns' units. A column with no positive square is not scaled.
    """
    squares = np.einsum("...ii->...i", matrix) if squares is None else squares
    scale = np.where(squares > 0, squares, 1.0) ** -0.5
    values, vectors = np.linalg.eigh(matrix * scale[..., :, None] * scale[..., None, :])
    return values, vectors, scale


def generalised_inverse(gram: Floats) -> tuple[Floats, Floats, Ints]:
    """Return an inverse, the null directions and the rank, whatever the columns' scales."""
    if (size := gram.shape[-1]) < FACTORED or gram.ndim != 3:
        return _spectral_inverse(gram)
    inverse, null, rank = np.empty(gram.shape), np.zeros(gram.shape), np.full(len(gram), size)
    for j, matrix in enumerate(gram):
        root, failed = dpotrf(matrix)
        upper = root if failed else dpotri(root, overwrite_c=True)[0]
        # The trace of the scaled inverse, times the size, is at least the condition number.
        if failed or not RANK_TOLERANCE * size * (upper.diagonal() @ matrix.diagonal()) < 1:
            inverse[j], null[j], rank[j] = _spectral_inverse(matrix)
        else:
            np.fill_diagonal(np.add(upper, upper.T, out=inverse[j]), upper.diagonal())
    return inverse, null, rank


def _spectral_inverse(gram: Floats) -> tuple[Floats, Floats, Ints]:
    """A generalised inverse of each matrix (..., q, q), its null directions and its rank."""
    present = np.einsum("...ii->...i", gram) > 0
    values, vectors, scale = scaled_eigh(gram)
    kept = values > RANK_TOLERANCE * np.maximum(values[..., -1:], 1.0)
    root = vectors * (scale * present)[..., :, None]
    weighted = root * np.divide(1, values, out=np.zeros_like(values), where=kept)[..., None, :]
    # The projector, unlike the eigenvectors, is unique, and zero wherever a column is determined.
    lost = vectors * ~kept[..., None, :]
    projector = lost @ lost.swapaxes(-1, -2)
    involved = np.einsum("...ii->...i", projector) > 1e-12
    projector *= involved[..., None, :] & (np.abs(projector) > 1e-12) & involved[..., :, None]
    return weighted @ root.swapaxes(-1, -2), projector * scale[..., :, None], kept.sum(axis=-1)


def shrunken_inverse(gram: Floats, prior: SitePrior) -> tuple[Floats, Floats, Ints]:
    """C = M(M'GM + diag(0, I))^- M' for M = [fixed, root], with its null directions and fixed rank.

    The fixed columns are taken out first, so that no variance is too small or too large to invert.
    """
    fixed, root = prior.fixed, prior.root
    if not fixed.size:
        inner = small_inverses(times(times(root.T, gram), root) + np.eye(root.shape[1]))[0]
        return times(times(root, inner), root.T), 0 * gram, np.zeros(len(gram), np.int64)
    inverse, null, rank = generalised_inverse(fixed.T @ gram @ fixed)
    inverse = fixed @ inverse @ fixed.T
    left = root - inverse @ gram @ root
    inner = left.swapaxes(1, 2) @ gram @ left + np.eye(root.shape[1])
    inverse += left @ np.linalg.inv(inner) @ left.swapaxes(1, 2)
    return inverse, np.pad(fixed @ null, ((0, 0), (0, 0), (0, len(fixed) - fixed.shape[1]))), rank


def inverse_root(matrix: Floats, tolerance: float = RANK_TOLERANCE) -> Floats:
    """Columns R with R' matrix R = I, whatever the scales, leaving out null directions.

    Those have an eigenvalue of at most `tolerance`, once the diagonal is scaled to 1.
    """
    squares = np.where(np.diag(matrix) > 0, np.diag(matrix), np.inf)
    values, vectors, scale = scaled_eigh(matrix, squares)
    kept = values > tolerance
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def whitened(columns: Floats, matrix: Floats) -> Floats:
    """`columns` @ R for such an R, by a pivoted Cholesky factor, which is far quicker if large."""
    scale = np.where(np.diag(matrix) > 0, np.diag(matrix), np.inf) ** -0.5
    if not scale.any():
        return columns[:, :0]
    root, order, rank, _ = dpstrf(matrix * scale * scale[:, None], RANK_TOLERANCE)
    kept = order[:rank] - 1
    return np.asarray(
        dtrsm(1.0, root[:rank, :rank], (columns.T[kept] * scale[kept, None]).T, side=1)
    )


def times(left: Floats, right: Floats) -> Floats:
    """The products of stacked matrices. Most are 1 by 1, for which `@` is ten times slower."""
    return left * right if left.shape[-1] == 1 else left @ right


def covariance_roots(covariances: Floats) -> Floats:
    """Each R with RR' the covariance, (..., G, G). Its columns are the axes, shortest first."""
    values, vectors = np.linalg.eigh(covariances)
    return np.asarray(vectors * np.sqrt(values.clip(0))[..., None, :])


def small_inverses(matrices: Floats) -> tuple[Floats, float]:
    """With the sum of their log-determinants."""
    if matrices.shape[-1] == 1:
        return 1 / matrices, float(np.log(matrices).sum())
    return np.asarray(np.linalg.inv(matrices)), float(np.linalg.slogdet(matrices)[1].sum())


def summed_products(left: Floats, right: Floats) -> Floats:
    """The sum over sites of left' right."""
    count = prod(left.shape[:-1])
    return left.reshape(count, left.shape[-1]).T @ right.reshape(count, right.shape[-1])


def each_times(matrices: Floats, group: Ints, vectors: Floats) -> Floats:
    """Each of `vectors` (n, a) times its group's matrix in (m, a, b)."""
    (count, size), (groups, _, width) = vectors.shape, matrices.shape
    columns = (group[:, None] * size + np.arange(size)).ravel()
    blocks = csr_array(
        (vectors.ravel(), columns, np.arange(count + 1) * size), (count, groups * size)
    )
    return np.asarray(blocks @ matrices.reshape(groups * size, width))


def batches(count: int, numbers_each: int) -> list[slice]:
    """Cut a stack into runs that are small enough to expand."""
    step = max(1, BATCH_NUMBERS // numbers_each)
    return [slice(start, start + step) for start in range(0, count, step)]
