"""What a fit keeps of the sparse columns."""

import numpy as np
from msgspec import Struct

from commoncurve.linalg.arrays import Floats, Ints

# Columns this many standard deviations from zero, between them, are as good as a site intercept.
FARTHEST = 1000.0


class SiteColumns(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How one site makes its extra columns: principal components, then single columns.

    It reads the sparse `columns` with these numbers, fills gaps with `means`, and standardises
    them by `centres` and `scales`. `loadings` (components, columns) gives the components, and
    `picked` the positions among `columns` of the single ones. `reasons` says why each was picked.
    """

    columns: Ints
    means: Floats
    centres: Floats
    scales: Floats
    loadings: Floats
    picked: Ints
    reasons: list[str]

    @property
    def slots(self) -> slice:
        """Where the single columns lie among the extra ones."""
        return slice(len(self.loadings), len(self.loadings) + len(self.picked))

    def extra(self, values: Floats, room: int) -> Floats:
        """The `room` extra columns of new rows, from their values in `columns`."""
        standard = (np.where(np.isnan(values), self.means, values) - self.centres) / self.scales
        made = np.hstack([standard @ self.loadings.T, standard[:, self.picked]])
        return np.pad(made, ((0, 0), (0, room - made.shape[1])))


class SparseFit(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The names of all sparse columns, each site's use of them, and the gaps that were filled.

    `common_error` (q, q) is the part of each site's covariance that is one error for all sites.
    """

    names: list[str]
    sites: list[SiteColumns]
    filled: int
    # The columns by which rows were matched to sparse columns that were held apart.
    ids: tuple[str, ...] = ()
    # For each of `names` that came from a .bed: the counted allele and the other, as in "A/G".
    alleles: list[str] = []
    common_error: Floats | None = None
    # How many further columns were offered, and left out by the user.
    excluded: int = 0


def standardisation(means: Floats, spreads: Floats, intercept: str) -> tuple[Floats, Floats]:
    """Centres and scales. Centring would add a site intercept, so a common one forbids it."""
    centres = np.zeros_like(means) if intercept == "common" else means
    return centres, np.where(spreads > 0, np.hypot(spreads, (means - centres) / FARTHEST), 1.0)
