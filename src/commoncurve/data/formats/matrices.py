"""NumPy and SciPy matrices of sparse columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array, issparse

from commoncurve.data.locations.files import File, suffixes
from commoncurve.data.part import TILE_CELLS, Batch, Header, Part, Reader, Tile
from commoncurve.data.wide.panels import as_slice
from commoncurve.errors import CommonCurveError


@dataclass(eq=False)
class MatrixReader(Reader):
    """`matrix` has the shape (rows, columns). Only one tile of it is dense at a time."""

    matrix: Any
    header: Header
    in_memory: bool = True

    def batches(self, positions: Sequence[int], rows: int) -> Iterator[Batch]:
        raise CommonCurveError("A matrix holds only sparse columns. Pass it as sparse=.")

    def tiles(self, positions: Sequence[int], band: int) -> Iterator[Tile]:
        rows = max(1, TILE_CELLS // min(band, len(positions)))
        for first in range(0, len(positions), band):
            index = as_slice(np.array(positions[first : first + band]))
            columns = self.matrix[:, index]
            if issparse(columns):
                columns = columns.tocsr()
            for start in range(0, columns.shape[0], rows):
                tile = columns[start : start + rows]
                if issparse(tile):
                    tile = tile.toarray(order="F")
                elif np.ma.is_masked(tile):
                    tile = np.where(tile.mask, np.float32(np.nan), tile.data)
                yield start, first, np.asarray(tile).T


def is_matrix(value: object) -> bool:
    """An array of one dimension is a list of names."""
    return issparse(value) or (isinstance(value, np.ndarray) and value.ndim > 1)


def matrix_names(count: int) -> list[str]:
    return [f"sparse[{k}]" for k in range(count)]


def npy_part(file: File) -> Part:
    """Map NumPy's file, which is never unpickled."""
    if file.filesystem is not None or suffixes(file.path)[1]:
        raise CommonCurveError(
            f"Cannot read {file.name}: a .npy must be local, and not compressed."
        )
    try:
        return matrix_part(np.lib.format.open_memmap(file.path, "r"), file.name)
    except (OSError, ValueError) as error:
        raise CommonCurveError(f"Cannot read {file.name} as a matrix: {error}") from error


def matrix_part(matrix: Any, name: str) -> Part:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise CommonCurveError(
            f"A matrix must have two dimensions and real numbers, but {name} has the shape "
            f"{matrix.shape} and the type {matrix.dtype}."
        )
    header, mapped = Header(matrix_names(matrix.shape[1])), isinstance(matrix, np.memmap)
    reader = MatrixReader(csc_array(matrix) if issparse(matrix) else matrix, header, not mapped)
    return Part(name, matrix.size * matrix.dtype.itemsize, reader)
