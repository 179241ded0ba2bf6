"""What one site scores its sparse columns against, once its own columns are projected out.

Arrays here are (rows, columns), already multiplied by the roots of the working weights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from commoncurve.arrays import Floats
from commoncurve.data.chunk import Chunk
from commoncurve.model.design import Model
from commoncurve.protocol.messages import ModelRequest
from commoncurve.protocol.stacks import Directory
from commoncurve.selection.messages import CURVE_DIRECTIONS, target_groups
from commoncurve.sites.rows import build_rows, outcome, recode

# The outcome is adjusted for one direction of the curves for this many rows, up to a limit.
ROWS_PER_DIRECTION = 16
MAX_DIRECTIONS = 20
# A row with the rarer outcome supports as many columns as this many Gaussian rows.
ROWS_PER_EVENT = 3
# A target with more than this share of its squares in one row would describe that row.
MAX_ROW_SHARE = 0.6
NEWTON_STEPS = 30
REPEAT_DEGREE = 5


@dataclass(frozen=True)
class Table:
    """A site's rows. `terms` holds the shared columns and then its own; `units` are in [0, 1]."""

    model: Model
    y: Floats
    offset: Floats
    weights: Floats
    terms: Floats
    units: list[Floats]

    @property
    def own(self) -> Floats:
        return self.terms[:, self.model.design.shared :]

    @property
    def room(self) -> int:
        """How many more columns would use up the site's information."""
        rows, family = len(self.y), self.model.options.family
        events = int(np.count_nonzero(self.y))
        rarer = {"gaussian": rows, "poisson": events, "binomial": min(events, rows - events)}
        return int(min(rows - span(self.own).shape[1], ROWS_PER_EVENT * rarer[family]))

    def cosines(self, smooth: int, count: int) -> Floats:
        """Slow waves in the pooled rank of a smooth variable, so alike at every site."""
        edges = np.concatenate([[0], self.model.bins[smooth], [1]])
        rank = np.interp(self.units[smooth], edges, np.linspace(0, 1, len(edges)))
        first = int(smooth > 0 or self.model.options.intercept == "site")
        return np.cos(np.pi * np.outer(rank, np.arange(first, count + 1)))


@dataclass(frozen=True)
class Targets:
    """`own` is an orthonormal basis of the site's columns, and `curve` extends it by a coarse
    curve and the shared terms, which only the outcome is adjusted for.

    Each group of `values` is orthonormal, or zero in directions that the site lacks. `degrees`
    counts the rows behind each, after `unevenness`, the variance that unequal weights add.
    """

    root: Floats
    own: Floats
    curve: Floats
    values: Floats
    degrees: Floats
    unevenness: Floats


def read_table(request: ModelRequest, chunk: Chunk) -> Table:
    model, design = request.model, request.model.design
    chunk = recode(model, Directory(request.names), chunk)
    rows = build_rows(model, request.setup, chunk, chunk.site.codes)
    terms = np.zeros((len(chunk), design.size - design.linear))
    first = len(rows.index) - len(design.blocks)
    np.put_along_axis(terms, rows.index[first:].T - design.linear, rows.value[first:].T, axis=1)
    units = [
        np.clip(spline.to_unit(chunk.numbers[smooth.variable.label]), 0, 1)
        for smooth, spline in zip(model.formula.smooths, model.splines, strict=True)
    ]
    return Table(model, outcome(model, chunk), rows.offset, rows.weights, terms, units)


def span(columns: Floats, less: Floats | None = None) -> Floats:
    """An orthonormal basis of the columns, or of what they add to the orthonormal `less`."""
    columns = _unit(columns)
    if less is not None:
        columns = columns - less @ (less.T @ columns)
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > 1e-5]


def make_targets(table: Table, given: Floats, fitted: Floats) -> Targets:
    """Project out the site's terms and `given`. Working weights come from a fit with `fitted`."""
    model, design = table.model, table.model.design
    count = min(table.room // (ROWS_PER_DIRECTION * len(table.units)), MAX_DIRECTIONS)
    waves = [table.cosines(s, count) for s in range(len(table.units))]
    common = np.hstack([*waves, table.terms[:, : design.shared]])
    response, weights = table.y - table.offset, table.weights
    if not model.family.linear:
        response, weights = _linearised(table, span(np.hstack([table.own, fitted, common])))
    root = np.sqrt(weights / weights.mean())[:, None]
    columns = _unit(root * np.hstack([table.own, given]))
    own = span(columns)
    curve = span(root * common, own)
    inner, parts, degrees = own.T @ columns, [], []
    for group in target_groups(model):
        left = len(root) - own.shape[1]
        if group.kind == "own":
            block = design.blocks[group.source].columns
            inside = np.arange(block.start, block.stop) - design.common
            others = span(np.delete(inner, inside, axis=1))
            part = own @ _whitened(inner[:, inside], others, 1e-8)
            left = len(root) - others.shape[1]
        elif group.kind == "shared":
            block = design.blocks[group.source].columns
            inside = np.arange(block.start, block.stop) - design.linear
            part = _whitened(root * table.terms[:, inside], own, 1e-12)
        elif group.kind == "curve":
            part = _whitened(root * table.cosines(group.source, CURVE_DIRECTIONS), own, 1e-6)
        else:
            part = _whitened(root * response[:, None], np.hstack([own, curve]), 1e-16)
            left -= curve.shape[1]
        parts.append(part)
        degrees += [left] * part.shape[1]
    values = np.hstack(parts)
    squares = values**2
    sizes = squares.sum(axis=0)
    lone = squares.max(axis=0) > MAX_ROW_SHARE * sizes
    lone[-1] = False  # The outcome's scores show nothing of one row but what its columns are.
    values[:, lone | (sizes < 1e-6)] = 0
    unevenness = np.maximum(root[:, 0] ** 2 @ squares / np.maximum(sizes, 1e-6), 1.0)
    return Targets(root[:, 0], own, curve, values, np.array(degrees) / unevenness, unevenness)


def left_by_polynomials(table: Table, columns: Floats) -> Floats:
    """For each smooth, the share of each column's variance that its variable does not explain."""
    centred = _unit(columns - columns.mean(axis=0))
    shares = np.full((len(table.units), columns.shape[1]), np.nan)
    degree = min(REPEAT_DEGREE, len(columns) // 4)
    for share, unit in zip(shares, table.units, strict=True):
        if degree and (width := np.ptp(unit)) > 0:
            basis = span(legvander(2 * (unit - unit.min()) / width - 1, degree))
            share[:] = 1 - ((basis.T @ centred) ** 2).sum(axis=0)
    return np.where(centred.any(axis=0), shares, np.nan)


def _unit(columns: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    return columns / np.where(lengths > 0, lengths, 1.0)


def _whitened(columns: Floats, less: Floats, tolerance: float) -> Floats:
    """The orthonormal columns nearest to these, so that sites agree on their order and signs."""
    columns = _unit(columns)
    columns = columns - less @ (less.T @ columns)
    values, vectors = np.linalg.eigh(columns.T @ columns)
    vectors, values = vectors[:, values > tolerance], values[values > tolerance]
    return columns @ (vectors / np.sqrt(values)) @ vectors.T


def _linearised(table: Table, basis: Floats) -> tuple[Floats, Floats]:
    """The working response and weights of the site's own fit.

    The outcomes are drawn towards their mean by one row for each column, which keeps it finite.
    """
    family, rows = table.model.family, len(table.y)
    typical = (table.y.sum() + 0.5) / (rows + 1)
    y = table.y + (typical - table.y) * basis.shape[1] / (rows + basis.shape[1])
    mean = (y + typical) / 2
    eta = family.link(mean)
    for _ in range(NEWTON_STEPS):
        variance = np.maximum(family.variance(mean), 1e-6 * typical)
        weighted = basis.T * (table.weights * variance)
        response = eta - table.offset + (y - mean) / variance
        step = basis @ np.linalg.solve(weighted @ basis, weighted @ response) + table.offset - eta
        eta = eta + step / max(np.abs(step).max() / 4, 1.0)
        mean = family.mean(eta)
        if np.abs(step).max() < 1e-6:
            break
    variance = np.maximum(family.variance(mean), 1e-6 * typical)
    return eta - table.offset + (table.y - mean) / variance, table.weights * variance
