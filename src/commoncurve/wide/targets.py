"""What one site scores its sparse columns against, once its own columns are projected out.

Arrays here are (rows, columns), already multiplied by the roots of the working weights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander

from commoncurve.data.chunk import Chunk
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.sites.rows import outcome, site_rows
from commoncurve.linalg.arrays import Floats
from commoncurve.model.design import Model
from commoncurve.wide.messages import WAVES, target_groups

# The outcome is adjusted for one direction of the curves for this many rows, up to a limit.
ROWS_PER_DIRECTION = 16
MAX_DIRECTIONS = 20
# A target with more than this share of its squares in one row would describe that row.
MAX_ROW_SHARE = 0.6


@dataclass(frozen=True)
class Table:
    """A site's rows. `terms` holds the shared columns and then its own; `units` are in [0, 1].

    Each `s()` has its `units`, and the `multipliers` of a varying coefficient or else ones.
    Columns are chosen as if random terms were fixed.
    """

    model: Model
    y: Floats
    offset: Floats
    weights: Floats
    terms: Floats
    units: list[Floats]
    multipliers: list[Floats]

    @property
    def own(self) -> Floats:
        return self.terms[:, self.model.design.own_names]

    @property
    def room(self) -> int:
        """How many more columns would use up the site's information."""
        return self.model.family.outcome.room(self.y, len(self.y) - span(self.own).shape[1])

    def cosines(self, smooth: int, count: int) -> Floats:
        """Slow waves in the pooled rank of a smooth variable, so alike at every site."""
        edges = np.concatenate([[0], self.model.smooth_terms[smooth].bins, [1]])
        rank = np.interp(self.units[smooth], edges, np.linspace(0, 1, len(edges)))
        first = int(not self.model.smooth_terms[smooth].has_level)
        waves = np.cos(np.pi * np.outer(rank, np.arange(first, count + 1)))
        return waves * self.multipliers[smooth][:, None]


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
    """The rows as selection sees them: the linear terms dense, and no B-splines.

    A smooth is kept only as its variable on (0, 1), from which `Table.cosines` makes a few waves. A
    small site could not afford to adjust for the whole basis.
    """
    model, design = request.model, request.model.design
    rows = site_rows(request, chunk)
    terms = np.zeros((len(chunk), len(design.names)))
    linear = design.linear_slots
    np.put_along_axis(
        terms, rows.index[linear].T - design.shared.start, rows.value[linear].T, axis=1
    )
    units = [np.clip(s.spline.to_unit(chunk.numbers[s.label]), 0, 1) for s in model.smooth_terms]
    multipliers = [
        chunk.numbers.get(s.multiplier or "", np.ones(len(chunk))) for s in model.smooth_terms
    ]
    weights, offset = rows.counted(np.ones(len(chunk))), model.family.row_offsets(model, rows)
    return Table(model, outcome(model, rows.chunk), offset, weights, terms, units, multipliers)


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
    common, response, weights = _working(table, fitted)
    root = np.sqrt(weights / weights.mean())[:, None]
    columns = _unit(root * np.hstack([table.own, given]))
    own = span(columns)
    curve = span(root * common, own)
    inner, parts, degrees = own.T @ columns, [], []
    for group in target_groups(model):
        left = len(root) - own.shape[1]
        if group.kind == "own":
            block = design.linear_terms[group.source][1]
            inside = np.arange(block.start, block.stop) - design.common
            others = span(np.delete(inner, inside, axis=1))
            part = own @ _whitened(inner[:, inside], others, 1e-8)
            left = len(root) - others.shape[1]
        elif group.kind == "shared":
            block = design.linear_terms[group.source][1]
            inside = np.arange(block.start, block.stop) - design.shared.start
            part = _whitened(root * table.terms[:, inside], own, 1e-12)
        elif group.kind == "curve":
            part = _whitened(root * table.cosines(group.source, WAVES), own, 1e-6)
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


def outcome_residual(table: Table, given: Floats) -> Floats:
    """Each row's score at the site's own fit, in units of the linear predictor on average."""
    common, response, weights = _working(table, given)
    root = np.sqrt(weights / weights.mean())
    fitted = span(root[:, None] * np.hstack([table.own, given, common]))
    return root * (root * response - fitted @ (fitted.T @ (root * response)))


def _working(table: Table, fitted: Floats) -> tuple[Floats, Floats, Floats]:
    """A coarse curve with the shared terms, and the working response and weights."""
    count = min(table.room // (ROWS_PER_DIRECTION * max(len(table.units), 1)), MAX_DIRECTIONS)
    waves = [table.cosines(s, count) for s in range(len(table.units))]
    common = np.hstack([*waves, table.terms[:, table.model.design.shared_names]])

    def basis() -> Floats:
        return span(np.hstack([table.own, fitted, common]))

    return common, *table.model.family.working_response(table.y, table.offset, table.weights, basis)


def left_by_polynomials(table: Table, columns: Floats, *, max_degree: int = 5) -> Floats:
    """For each smooth, the share of each column's variance that its variable does not explain.

    It is the residual from a polynomial of up to `max_degree`, with four rows for each degree.
    """
    centred = _unit(columns - columns.mean(axis=0))
    shares = np.full((len(table.units), columns.shape[1]), np.nan)
    degree = min(max_degree, len(columns) // 4)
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
