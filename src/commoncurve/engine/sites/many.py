"""The sums over rows for many outcomes at once. Arrays by row are (outcomes, rows).

The outcomes share the design, so each sum of `sites.residuals` is one product of matrices.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import structs
from scipy.sparse import csr_array

from commoncurve.data.chunk import Chunk
from commoncurve.engine.fitting.assembly import skewness_of
from commoncurve.engine.fitting.determined import leaves_nothing
from commoncurve.engine.fitting.many import Chosen
from commoncurve.engine.fitting.stack import Batch
from commoncurve.engine.fitting.working import Working
from commoncurve.engine.messages.rounds import SiteSetup
from commoncurve.engine.messages.stacks import Directory
from commoncurve.engine.sites.rows import build_rows, recode
from commoncurve.engine.variance import variance_of
from commoncurve.engine.variance.hc2 import EXACT, estimated
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.arrow import batches, each_times, generalised_inverse
from commoncurve.model.design import Model


def alike_at_sites(model: Model, shifts: Floats, chunk: Chunk) -> tuple[csr_array, Floats, Floats]:
    """Z, X and the offset of a recoded chunk, with each site centred on the `shifts`' mean."""
    setup = SiteSetup(shifts=0 * shifts + shifts.mean(axis=0), base=np.zeros(len(shifts)))
    return _columns(model, setup, chunk)


def _columns(model: Model, setup: SiteSetup, chunk: Chunk) -> tuple[csr_array, Floats, Floats]:
    rows, common = build_rows(model, setup, chunk, chunk.site.codes), model.design.common
    design = rows.sparse(model.design.size)
    return design[:, :common], design[:, common:].toarray(), rows.offset


@dataclass(frozen=True)
class Outcomes:
    """`y` is less any offset and, with a common intercept, less its `level`.

    The sites' own columns leave `left` of it, with the coefficients `y_on_x` (n, m, q). `vectors`
    and `squares` are b and c.
    """

    names: list[str]
    y: Floats
    level: Floats
    left: Floats
    y_on_x: Floats
    vectors: Floats
    squares: Floats
    empty: Bools


class OutcomeRows:
    """The design of the `working` model's rows, which `chunk` holds site by site."""

    def __init__(self, working: Working, chunk: Chunk) -> None:
        plan, self._sites = working.plan, working.newton.schur.sites
        self._plan, self._chunk = plan, recode(plan.model, Directory(plan.names), chunk)
        setup = structs.replace(plan.setup, base=0 * plan.setup.base)
        self._z, self._x, self._offset = _columns(plan.model, setup, self._chunk)
        self._site, self._edges = self._chunk.site.codes, np.append(0, plan.rows.cumsum())

    def outcomes(self, names: list[str], y: Floats) -> Outcomes:
        """Eliminate the sites' own columns from each."""
        y = y - self._offset
        level = y.mean(axis=1)
        if self._plan.model.options.intercept == "common":
            y -= level[:, None]
        sums = self._by_site(y, self._x)
        y_on_x = (sums.swapaxes(0, 1) @ self._sites.inverse).swapaxes(0, 1)
        left = y.copy()
        for j, (start, stop) in enumerate(pairwise(self._edges.tolist())):
            left[:, start:stop] -= y_on_x[:, j] @ self._x[start:stop].T
        squares = np.vecdot(left, left)
        means = self._summed(y) ** 2 @ (1 / self._plan.rows)
        whole = np.vecdot(y, y) - means * (self._plan.model.options.intercept == "site")
        empty = leaves_nothing(squares, whole, means + len(self._x) * level**2)
        return Outcomes(names, y, level, left, y_on_x, left @ self._z, squares, empty)

    def batch(self, outcomes: Outcomes, chosen: Chosen) -> Batch:
        """The residuals' sums, with each row's variance as `RowVariances` estimates it."""
        model, sites, fits, at = self._plan.model, self._sites, chosen.fits, chosen.places
        common, rows, variance = chosen.option.common, self._plan.rows, variance_of(model.options)
        left = self._z @ common.transform - each_times(common.z_on_x, self._site, self._x)
        residuals = outcomes.left[at] - fits.theta @ left.T
        squares, free = self._summed(residuals**2), float((rows - sites.rank).sum())
        degrees = np.maximum(free - fits.influence.sum(axis=1), 1.0)
        site_degrees = (rows - sites.rank) * degrees[:, None] / free
        measured = squares / np.where(site_degrees > 0, site_degrees, np.nan)
        overall = squares.sum(axis=1, keepdims=True) / degrees[:, None]
        noise = model.family.dispersion.assumed(measured, site_degrees, overall)  # type: ignore[arg-type]
        modelled, behind = (a.repeat(rows, axis=1) for a in (noise, site_degrees.clip(1)))
        kept = 1 - np.vecdot(self._on_own, self._x) - fits.forms(left)
        exact = kept < EXACT
        found, _, noisiness, excess = estimated(residuals, kept, modelled, exact, exact, behind)

        shared = np.zeros((2, len(at), len(contrasts := common.transform[model.design.shared])))
        for k, contrast in enumerate(contrasts):
            shares = np.square(fits.solve(contrast) @ left.T) * modelled
            shared[..., k] = shares.sum(axis=1), np.vecdot(shares * noisiness, shares)
        own = [self._by_site(noisiness**k, self._own_shares ** (k + 1)) for k in (1, 2)]
        own.insert(0, self._summed(self._own_shares.T).T[None])
        y, edfs = outcomes.y[at], [fits.influence[:, c].sum(axis=1) for c in chosen.option.curves]
        return Batch(
            outcomes=[outcomes.names[k] for k in at],
            level=outcomes.level[at],
            vector=chosen.vectors,
            squares=outcomes.squares[at],
            lambdas=fits.lambdas,
            theta=fits.theta,
            edfs=np.reshape(edfs, (-1, len(at))).T,
            residual_degrees=degrees,
            meat=_lower_products(found, left).astype(np.float32),  # type: ignore[arg-type]
            own_meat=self._crossed(found, self._x, np.float64),
            crossed=self._crossed(found, left, np.float32),
            values=outcomes.y_on_x[at] - np.tensordot(fits.theta, common.z_on_x, (1, 2)),
            shared_degrees=variance.degrees(*shared, degrees[:, None]),  # type: ignore[call-arg]
            degrees=variance.degrees(own[0], own[1], degrees[:, None, None]),  # type: ignore[arg-type]
            skewness=skewness_of(*own),
            site_squares=squares,
            exact=self._summed(exact.astype(np.int64)),
            kurtosis=excess.sum(axis=1) / found.sum(axis=1) ** 2,
            bins=self._binned(residuals),
            spread=y.var(axis=1) * y.shape[1],
            **self._site_effects(y, fits.theta, common.transform),
        )

    @cached_property
    def _on_own(self) -> Floats:
        """Each row's (X'X)^- x."""
        return each_times(self._sites.inverse, self._site, self._x)

    @cached_property
    def _own_shares(self) -> Floats:
        """The square of each row's influence on its site's named coefficients."""
        design = self._plan.model.design
        maps = design.uncentre(self._plan.setup.shifts)[:, design.own_names, design.own_names]
        return np.square(each_times(maps.swapaxes(1, 2), self._site, self._on_own))

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._edges[:-1], axis=-1)

    def _by_site(self, weights: Floats, columns: Floats) -> Floats:
        """Each site's weighted sum of the `columns` (rows, c), as (n, m, c)."""
        sites = map(slice, self._edges[:-1], self._edges[1:])
        return np.stack([weights[:, at] @ columns[at] for at in sites], axis=1)

    def _crossed(self, weights: Floats, columns: Floats, kind: type) -> Floats:
        """Each site's X' diag(weights) `columns`, (n, m, q, c)."""
        found: Floats = np.empty(
            (len(weights), len(self._edges) - 1, self._x.shape[1], columns.shape[1]), kind
        )
        for k, own in enumerate(self._x.T):
            found[:, :, k] = self._by_site(weights, own[:, None] * columns)
        return found

    def _binned(self, residuals: Floats) -> Floats:
        """As `add_bins`, for each outcome."""
        model, chunk = self._plan.model, self._chunk
        curves, bins, _ = model.bin_shape
        marks = np.zeros((len(chunk), curves, bins))
        for place, term in enumerate(model.smooth_terms):
            level = chunk.factors[term.by].codes if term.by and term.levels else 0
            found_in = term.bin_of(chunk.numbers[term.label])
            marks[np.arange(len(chunk)), model.sources.index(place) + level, found_in] = 1.0
        flat = marks.reshape(len(chunk), -1)
        sums = np.broadcast_arrays(flat.sum(axis=0), residuals @ flat, residuals**2 @ flat)
        return np.stack(sums, axis=-1).reshape(len(residuals), *model.bin_shape)

    @cached_property
    def _alike(self) -> tuple[csr_array, Floats, Floats]:
        """Z and X with one centring, and the map from an outcome to X's slopes within sites."""
        z, x, _ = alike_at_sites(self._plan.model, self._plan.setup.shifts, self._chunk)
        within = x - (self._summed(x.T) / self._plan.rows).T[self._site]
        within *= np.vecdot(within.T, within.T) > 1e-10 * np.vecdot(x.T, x.T)
        return z, x, within @ generalised_inverse(within.T @ within)[0]

    def _site_effects(self, y: Floats, theta: Floats, transform: Floats) -> dict[str, Floats]:
        (z, x, to_slopes), rows = self._alike, self._plan.rows
        left = y - theta @ (z @ transform).T
        left -= (slopes := left @ to_slopes) @ x.T
        left -= (means := self._summed(left) / rows).repeat(rows, axis=1)
        return {"slopes": slopes, "site_means": means, "scatter": self._summed(left * left)}


def _lower_products(weights: Floats, columns: Floats) -> Floats:
    """The lower triangle of `columns`' diag(weights) `columns`, row by row, for each outcome."""
    size, flat = columns.shape[1], columns.T.copy()
    if 3 * len(weights) < size:  # Too few to repay the products of the columns.
        lower, scaled = np.tril_indices(size), (flat * np.sqrt(each) for each in weights)
        return np.array([(each @ each.T)[lower] for each in scaled])
    starts: Ints = np.arange(size + 1) * np.arange(1, size + 2) // 2
    found = np.zeros((len(weights), starts[-1]))
    for some in batches(len(columns), 4 * max(starts[-1], 1)):
        pairs = np.empty((starts[-1], len(columns[some])))
        for k in range(size):
            np.multiply(flat[k, some], flat[: k + 1, some], out=pairs[starts[k] : starts[k + 1]])
        found += weights[:, some] @ pairs.T
    return found
