"""A site's standardised sparse columns, and their products with thin matrices."""

from dataclasses import dataclass

import numpy as np

from commoncurve.data.chunk import WholeSite
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.options import Options
from commoncurve.model.sparse import standardisation
from commoncurve.wide.components import Components, leading_components
from commoncurve.wide.messages import HANDFUL
from commoncurve.wide.wild import Tamed

# A site spends about one row in this many on components, at most, to leave room for chosen columns.
ROWS_PER_COMPONENT = 4


@dataclass(frozen=True)
class Standard:
    """The columns G are (`wide` - `centres`) / `scales`. `components` are the site's own."""

    wide: Tamed
    centres: Floats
    scales: Floats
    components: Components

    @property
    def scored(self) -> Bools:
        """The columns in which enough rows stand out."""
        return self.components.admitted

    @property
    def rows(self) -> int:
        return int(self.components.values.shape[1])

    @property
    def squares(self) -> Floats:
        """Each column's sum of squares."""
        moments = self.wide.spreads**2 + (self.wide.means - self.centres) ** 2
        return self.rows * moments / self.scales**2

    def columns(self, index: Ints) -> Floats:
        """Shape (rows, columns), with zeros for padding and for constant columns."""
        real = np.flatnonzero((index >= 0) & (self.wide.spreads[np.maximum(index, 0)] > 0))
        values, index = np.zeros((len(index), self.rows)), index[real]
        values[real] = self.wide.columns(index) - self.centres[index, None]
        values[real] /= self.scales[index, None]
        return values.T

    def times(self, loadings: Floats) -> Floats:
        """G @ loadings, for loadings (p, d)."""
        weights = loadings / self.scales[:, None]
        values = np.tile(-self.centres @ weights, (self.rows, 1))
        for where, block in self.wide.blocks():
            values += block.T @ weights[where]
        return values

    def cross(self, values: Floats) -> Floats:
        """G' @ values, for values (rows, d)."""
        products = np.empty((len(self.scales), values.shape[1]))
        for where, block in self.wide.blocks():
            np.matmul(block, values, out=products[where])
        products -= np.outer(self.centres, values.sum(axis=0))
        return products / self.scales[:, None]

    def kinship_times(self, values: Floats, used: Bools) -> Floats:
        """GG' @ values for the `used` columns, in one pass."""
        weights, total = used / self.scales**2, values.sum(axis=0)
        result = np.zeros_like(values)
        for where, block in self.wide.blocks():
            loadings = (block @ values - np.outer(self.centres[where], total)) * weights[
                where, None
            ]
            result += block.T @ loadings - self.centres[where] @ loadings
        return result


def standardised(options: Options, site: WholeSite) -> Standard:
    """The site's sparse columns, cleared of wild values and scaled, with their leading components.

    Finding the components takes several passes over all columns, so the result is cached for later
    rounds. The site keeps about one for every `ROWS_PER_COMPONENT` rows at most.
    """
    key, rows = (Standard, options.intercept, options.seed), len(site.chunk)
    if not isinstance(found := site.cache.get(key), Standard):
        assert site.wide is not None
        wide = Tamed(site.wide)
        centres, scales = standardisation(wide.means, wide.spreads, options.intercept)
        most = (rows + ROWS_PER_COMPONENT - 2) // ROWS_PER_COMPONENT
        components = leading_components(
            wide.blocks, _enough_rows, centres, scales, most, options.seed
        )
        found = site.cache[key] = Standard(wide, centres, scales, components)
    return found


def _enough_rows(block: Floats) -> Bools:
    """Whether at least `HANDFUL` rows differ from each column's commonest value."""
    head = 2 * HANDFUL - 1
    if block.shape[1] < head:
        return np.zeros(len(block), bool)
    first = np.sort(block[:, :head], axis=1)
    middle = first[:, [head // 2]]  # If so few rows differ, this is the commonest value.
    enough = (first != middle).sum(axis=1) >= HANDFUL
    if not enough.all():
        enough = np.count_nonzero(block != middle, axis=1) >= HANDFUL
    return enough
