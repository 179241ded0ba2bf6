"""A site's part in the correction: products with what the fit leaves of its sparse columns.

M projects out the site's intercept, components and chosen columns, and K = MGG'M.
"""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from msgspec import structs
from scipy.sparse import csr_array, eye_array

from commoncurve.data.chunk import Factor, WholeSite
from commoncurve.engine.messages.rounds import ModelRequest
from commoncurve.engine.sites.rows import site_key, site_rows
from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.model.terms import SelectedTerm
from commoncurve.wide.lanczos import Lanczos
from commoncurve.wide.messages import (
    FormsRequest,
    FormSums,
    Kinship,
    KinshipRequest,
    KinshipSums,
    SiteSpectra,
    TargetForms,
)
from commoncurve.wide.scores import COLLINEAR
from commoncurve.wide.spectrum import PROBES
from commoncurve.wide.standard import Standard, standardised
from commoncurve.wide.targets import outcome_residual, read_table, span


@dataclass(frozen=True)
class Remainder:
    """What the fit leaves of a site's columns. `adjusted` is an orthonormal basis of the rest.

    Vectors have an entry for each person. `means` (people, rows) averages a person's rows. Only the
    `free` columns count, which vary beyond the formula's terms.
    """

    standard: Standard
    means: csr_array
    adjusted: Floats
    free: Bools

    @property
    def scored(self) -> Bools:
        """The columns of the site's own K."""
        return self.standard.scored & self.free

    @property
    def units(self) -> Floats:
        """What one standardised unit of each column is in its own, or 0 if it does not count."""
        return self.standard.scales * self.free

    @property
    def degrees(self) -> int:
        return int(self.adjusted.shape[0] - self.adjusted.shape[1])

    def project(self, values: Floats) -> Floats:
        return values - self.adjusted @ (self.adjusted.T @ values)

    def times(self, loadings: Floats) -> Floats:
        return self.project(self.means @ self.standard.times(loadings))

    def cross(self, values: Floats) -> Floats:
        return self.standard.cross(self.means.T @ values)

    def eigenpairs(self, start: Floats) -> tuple[Floats, Floats]:
        """Those of the site's own K, within the Krylov space of `start`."""
        lanczos = Lanczos(start, max(float(self.scored.sum()), 1.0))
        while lanczos.block.size:
            product = self.standard.kinship_times(self.means.T @ lanczos.block, self.scored)
            lanczos.absorb(self.project(self.means @ product))
        return lanczos.eigenpairs()


@dataclass(frozen=True)
class Composites:
    """Sums of many columns that a site adjusts for: `values` (rows, c) is G @ `loadings`.T."""

    values: Floats
    loadings: Floats


def composites(request: ModelRequest, site: WholeSite, chosen: Ints) -> Composites:
    """The site's own components, then those that all sites share, then scores of its own."""
    options, setup, history = request.model.options, request.setup, blake2b()
    standard = standardised(options, site)
    found = Composites(standard.components.values.T, standard.components.loadings)

    def extended(make: Callable[[], Floats], *inputs: np.ndarray) -> Composites:
        for array in inputs:
            history.update(array.tobytes())
        key = (Composites, options.intercept, options.seed, history.digest())
        if not isinstance(more := site.cache.get(key), Composites):
            loadings = make()
            values = np.hstack([found.values, standard.times(loadings)])
            more = site.cache[key] = Composites(values, np.vstack([found.loadings, loadings.T]))
        return more

    if (shared := setup.loadings) is not None:
        found = extended(lambda: (shared[0] * standard.scales * _free(request, site)).T, shared)
    if (recipe := setup.scores) is not None:

        def own_scores() -> Floats:
            left = _remainder(request, site, np.hstack([found.values, standard.columns(chosen)]))
            targets = _targets(request, site, left, recipe.targets[0])
            nodes, vectors = left.eigenpairs(targets)
            solved = vectors @ (vectors.T @ targets / (nodes[:, None] + recipe.ridges[0]))
            return left.cross(solved) * left.scored[:, None]

        found = extended(own_scores, recipe.targets, recipe.ridges, chosen)
    return found


def adjusted_columns(request: ModelRequest, site: WholeSite, chosen: Ints) -> Floats:
    """The composites and the chosen columns, (rows, columns)."""
    standard, chosen = standardised(request.model.options, site), chosen[chosen >= 0]
    return np.hstack([composites(request, site, chosen).values, standard.columns(chosen)])


def answer_kinship(request: KinshipRequest, site: WholeSite) -> Kinship:
    """The site's term of X'MX @ `loadings` (p, d), with X its sparse columns in their own units.

    It takes two passes over the columns, and never forms X'MX. Iterations ask many times with the
    same M, so its basis is cached.
    """
    chosen, shared = request.chosen, request.setup.loadings
    # These rounds come many in a row, and the shared loadings only ever grow in number.
    key = (Remainder, chosen and (chosen.columns.tobytes(), 0 if shared is None else shared.size))
    if not isinstance(left := site.cache.get(key), Remainder):
        given = np.zeros((len(site.chunk), 0))
        if chosen is not None:
            given = adjusted_columns(request, site, chosen.columns[0])
        left = site.cache[key] = _remainder(request, site, given)
    products = left.cross(left.times(request.loadings * left.units[:, None])) * left.units[:, None]
    return Kinship(names=request.names, total=KinshipSums(products=products))


def answer_forms(request: FormsRequest, site: WholeSite) -> TargetForms:
    """The site's terms of the quadratic forms in x = M[targets, outcome's residual, probes].

    With the site's standardised columns G, its K = MGG'M, and n - rank dimensions left by M:

        gram = x'x,   within = x'Kx,   within_mean = gram tr(K) / (n - rank),   products = X'x.

    If x is unrelated to G, `within` has the mean `within_mean`, so their difference is the
    Haseman-Elston statistic of `gate`. `across_mean` is the same for this site's block of the
    kinship of all sites. `FormsRequest` says how `mix`, `less` and `start` act.
    """
    given = adjusted_columns(request, site, request.chosen.columns[0])
    left = _remainder(request, site, given)
    standard, table = left.standard, read_table(request, site.chunk)
    outcome = left.project(left.means @ outcome_residual(table, given))
    targets = _targets(request, site, left, request.targets)
    x = np.column_stack([targets, outcome, _probes(request, site, left)])
    units = left.units
    if request.mix is not None:
        x = x @ request.mix
    if request.less is not None:
        x -= left.times(request.less * units[:, None])
    both = left.cross(np.hstack([x, left.adjusted]))
    products, gram, degrees = both[:, : x.shape[1]], x.T @ x, max(left.degrees, 1)
    squares = _squares(standard, left) - np.square(both[:, x.shape[1] :]).sum(axis=1)
    own = products[left.scored]
    pooled = np.zeros(len(units)) if request.weights is None else (request.weights * units) ** 2
    within, across = squares @ left.scored, squares @ pooled
    spectra = None
    if request.start is not None:
        nodes, vectors = left.eigenpairs(x @ request.start)
        spectra = SiteSpectra(nodes=[nodes], loads=[vectors.T @ x])
    total = FormSums(
        gram=gram,
        degrees=float(left.degrees),
        within=own.T @ own,
        within_mean=within / degrees * gram,
        within_trace=float(within),
        products=products[:0] if request.weights is None else products * units[:, None],
        across_mean=across / degrees * gram,
        across_trace=float(across),
    )
    return TargetForms(names=request.names, total=total, spectra=spectra)


def _free(request: ModelRequest, site: WholeSite) -> Bools:
    """A column that repeats the site's terms is no confounder of them, and would predict them."""
    if not isinstance(free := site.cache.get(_free), np.ndarray):
        standard = standardised(request.model.options, site)
        free = standard.wide.spreads > 0
        if any(term.variables for term, _ in request.model.design.linear_terms):
            terms = read_table(_without_selected(request), site.chunk).terms
            held = standard.cross(span(np.column_stack([np.ones(len(terms)), terms])))
            free &= standard.squares - np.square(held).sum(axis=1) > COLLINEAR * standard.rows
        site.cache[_free] = free
    return free


def _without_selected(request: ModelRequest) -> ModelRequest:
    terms = [term for term in request.model.terms if not isinstance(term, SelectedTerm)]
    return structs.replace(request, model=structs.replace(request.model, terms=terms))


def _witnesses(standard: Standard, *, count: int = 64) -> Floats:
    """Evenly spaced columns that serve to tell rows apart: `count` or more, if so many vary."""
    varying = np.flatnonzero(standard.wide.spreads > 0)
    return standard.columns(varying[:: max(len(varying) // count, 1)])


def _people(standard: Standard, cluster: Factor | None) -> csr_array:
    """Average a cluster's rows if they share their sparse columns, as one person's visits do.

    Whatever else such rows have in common would pass for an effect of the columns.
    """
    if cluster is not None:
        _, first, codes = np.unique(cluster.codes, return_index=True, return_inverse=True)
        if np.array_equal(columns := _witnesses(standard), columns[first[codes]]):
            return csr_array((1 / np.bincount(codes)[codes], (codes, np.arange(len(codes)))))
    return eye_array(standard.rows, format="csr")


def _remainder(request: ModelRequest, site: WholeSite, given: Floats) -> Remainder:
    standard = standardised(request.model.options, site)
    if request.model.options.intercept != "common":
        given = np.column_stack([np.ones(len(given)), given])
    means = _people(standard, site.chunk.cluster)
    return Remainder(standard, means, span(means @ given), _free(request, site))


def _squares(standard: Standard, left: Remainder) -> Floats:
    """Each standardised column's sum of squares over people."""
    people, wide = left.means.shape[0], standard.wide
    if people == standard.rows:
        return standard.squares
    shares, squares = left.means.sum(axis=0), np.empty(len(wide.means))
    for where, block in wide.blocks():
        squares[where] = np.square(block - standard.centres[where, None]) @ shares
    return squares / standard.scales**2


def _targets(request: ModelRequest, site: WholeSite, left: Remainder, maps: Floats) -> Floats:
    """M times the design's columns, but for the sparse ones, times `maps` (columns, d)."""
    rows = site_rows(_without_selected(request), site.chunk)
    values = np.zeros((len(site.chunk), maps.shape[1]))
    for index, value in zip(rows.index, rows.value, strict=True):
        values += value[:, None] * maps[index]
    return left.project(left.means @ values)


def _first_number(request: ModelRequest, site: WholeSite) -> Floats:
    """Any numeric column of the formula's, to order rows whose sparse columns are alike."""
    labels = (variable.label for variable in request.model.formula.predictors)
    found = (site.chunk.numbers[label] for label in labels if label in site.chunk.numbers)
    return next(found, np.zeros(len(site.chunk)))


def _probes(request: ModelRequest, site: WholeSite, left: Remainder) -> Floats:
    """Normal vectors, dealt out in an order that does not depend on that of the rows."""
    generator = np.random.default_rng(site_key(site.name, request.model.options.seed))
    columns = _witnesses(left.standard)
    variable = left.means @ _first_number(request, site)
    marks = left.means @ (np.abs(columns) @ generator.random(columns.shape[1]))
    probes = np.empty((len(marks), PROBES))
    probes[np.lexsort([variable, marks.round(6)])] = generator.standard_normal(probes.shape)
    return left.project(probes)
