"""The agreed model, and the blocks of its design's columns.

The blocks come in this order, and each is a slice of `Design`:

    penalised   the curves' B-splines, then the joint terms'
    shared      the linear terms with one coefficient for all sites
    own         a site's intercept, its linear terms, its departures from random curves and its
                chosen sparse columns

The first two are the common columns, whose coefficients are theta. The linear terms' columns have
`names`, and arrays by name are cut by `shared_names` and `own_names`.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations, takewhile
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from msgspec import Struct, structs

from commoncurve.linalg.arrays import Bools, Floats, Ints
from commoncurve.linalg.packed import Layout
from commoncurve.linalg.sparse_rows import Slots
from commoncurve.model.derived import Derived
from commoncurve.model.formula.syntax import SITE_MEAN, Formula
from commoncurve.model.options import Options
from commoncurve.model.terms import (
    AnyTerm,
    GroupTerm,
    JointTerm,
    LinearTerm,
    SelectedTerm,
    SiteCurveTerm,
    SmoothTerm,
)
from commoncurve.model.terms.base import Term
from commoncurve.model.terms.linear import Key

if TYPE_CHECKING:
    from commoncurve.families import Family

Kind = TypeVar("Kind", bound=Term)


@dataclass(frozen=True)
class Design:
    """Where the columns of each of the `terms` lie.

    In a `dense` one the loss ties a site's rows together. So its sums need the whole site at once,
    and any two columns have a cross-product.
    """

    terms: list[AnyTerm]
    dense: bool = False

    @cached_property
    def columns(self) -> list[slice]:
        edges = [0, *accumulate(term.width for term in self.terms)]
        return list(map(slice, edges[:-1], edges[1:]))

    def blocks(self, kind: type[Kind]) -> list[tuple[Kind, slice]]:
        """The terms of one kind, each with its columns."""
        pairs = zip(self.terms, self.columns, strict=True)
        return [(term, columns) for term, columns in pairs if isinstance(term, kind)]

    @cached_property
    def smooth_terms(self) -> list[tuple[SmoothTerm, slice]]:
        """One for each `s()` of the formula."""
        return self.blocks(SmoothTerm)

    @cached_property
    def linear_terms(self) -> list[tuple[LinearTerm, slice]]:
        return self.blocks(LinearTerm)

    @cached_property
    def site_curves(self) -> list[tuple[SiteCurveTerm, slice]]:
        return self.blocks(SiteCurveTerm)

    @cached_property
    def common_parts(self) -> list[tuple[Term, slice]]:
        """Each curve, joint term and shared term, with its columns."""
        parts = [part for term in self.terms if term.scope == "common" for part in term.parts]
        edges = [0, *accumulate(part.width for part in parts)]
        return list(zip(parts, map(slice, edges[:-1], edges[1:]), strict=True))

    @cached_property
    def penalised_parts(self) -> list[tuple[Term, slice]]:
        """Each curve, and then each joint term."""
        return [pair for pair in self.common_parts if not isinstance(pair[0], LinearTerm)]

    @cached_property
    def smooths(self) -> list[slice]:
        """The columns of each curve, of which a term by a factor has several."""
        return [columns for part, columns in self.common_parts if isinstance(part, SmoothTerm)]

    @cached_property
    def common(self) -> int:
        return sum(term.width for term in self.terms if term.scope == "common")

    @property
    def size(self) -> int:
        return self.columns[-1].stop

    @cached_property
    def penalised(self) -> slice:
        return slice(0, sum(part.width for part, _ in self.penalised_parts))

    @property
    def shared(self) -> slice:
        return slice(self.penalised.stop, self.common)

    @property
    def own(self) -> slice:
        return slice(self.common, self.size)

    @property
    def shared_names(self) -> slice:
        return self.named(self.shared)

    @property
    def own_names(self) -> slice:
        return self.named(self.own)

    @property
    def own_named(self) -> slice:
        """Those among a site's own columns that have names."""
        return slice(0, len(self.names) - width(self.shared))

    def named(self, columns: slice) -> slice:
        """The places among the `names` of some linear columns."""
        return slice(columns.start - self.shared.start, columns.stop - self.shared.start)

    @cached_property
    def layout(self) -> Layout:
        """A row's entries in the first term lie close together, so its products are banded."""
        if self.dense or not self.penalised_parts:
            return Layout(self.size)
        return Layout(self.size, self.terms[0].width, self.terms[0].bandwidth)

    @cached_property
    def slots(self) -> Slots:
        banded = 4 * sum(takewhile(bool, (term.bands for term in self.terms)))
        return Slots(banded, tuple(t.steady for t in self.terms for _ in range(t.slots))[banded:])

    @cached_property
    def linear_slots(self) -> list[int]:
        """The first slot of each of the `linear_terms`."""
        firsts = accumulate((term.slots for term in self.terms), initial=0)
        return [at for at, t in zip(firsts, self.terms, strict=False) if isinstance(t, LinearTerm)]

    @cached_property
    def common_slots(self) -> int:
        return sum(term.slots for term in self.terms if term.scope == "common")

    @cached_property
    def names(self) -> list[str]:
        """The names of the shared terms' columns, then of the own terms'."""
        return [name for term, _ in self.linear_terms for name in term.names]

    @cached_property
    def keys(self) -> list[Key]:
        """What each of the `names` is."""
        return [key for term, _ in self.linear_terms for key in term.keys]

    @cached_property
    def random(self) -> Bools:
        """Marks the random ones among a site's own columns."""
        own = [term for term in self.terms if term.scope == "site"]
        return np.repeat([term.random for term in own], [term.width for term in own]).astype(bool)

    @cached_property
    def splined(self) -> Bools:
        """Marks those of `ns()` among a site's own columns."""
        own = [term for term in self.terms if term.scope == "site"]
        marks = [isinstance(term, LinearTerm) and term.kind == "spline" for term in own]
        return np.repeat(marks, [term.width for term in own]).astype(bool)

    @cached_property
    def correlated(self) -> Ints:
        """The places of those that have a full covariance: the linear ones, and curves' lines."""
        lines = [at.start - self.common + k for t, at in self.site_curves for k in range(t.lines)]
        return np.append(np.flatnonzero(self.random[self.own_named]), lines).astype(np.int64)

    @cached_property
    def means(self) -> list[tuple[int, int]]:
        """For each random linear column, its place among the `names`, and that of its mean."""
        own = self.own_names.start + np.flatnonzero(self.random[self.own_named])
        return [(place, self.keys.index(self.keys[place])) for place in own.tolist()]

    @cached_property
    def averaged(self) -> list[str]:
        """The variables that are replaced by their site means."""
        labels = (v for term, _ in self.linear_terms for v in term.numerics)
        return sorted({label for label in labels if label.startswith(SITE_MEAN)})

    @cached_property
    def shifted(self) -> list[str]:
        """The variables that are taken about their site means, and then the `averaged`."""
        centred = {v for term, _ in self.linear_terms if term.centred for v in term.numerics}
        return sorted(centred) + self.averaged

    @cached_property
    def constant(self) -> Floats:
        """The coefficients that add 1 to every row: the intercept, or the curve that holds it."""
        vector = np.zeros(self.size)
        for term, columns in zip(self.terms, self.columns, strict=True):
            if isinstance(term, SmoothTerm) and term.has_level:
                vector[columns] = term.constant
            elif isinstance(term, LinearTerm) and not term.variables and not vector.any():
                vector[columns] = 1.0
        return vector

    def leverage_arms(self, mean_squares: Floats) -> Floats:
        """How far one unit of each coefficient moves the predictor of the rows that decide it.

        That is a column's root mean square or, for an indicator, the share of its larger group.
        The last axis of `mean_squares` has the design's last columns, such as the own ones.
        """
        indicator = np.zeros(self.size, bool)
        for term, columns in self.linear_terms:
            indicator[columns] = term.kind in ("factors", "thresholds")
        larger = np.maximum(mean_squares, 1 - mean_squares)
        return np.where(indicator[self.size - larger.shape[-1] :], larger, np.sqrt(mean_squares))

    def uncentre(self, shifts: Floats) -> Floats:
        """For each site, the map from fitted to reported coefficients.

        Its columns are the shared and the own, and its rows are those that have `names`. A
        random term is reported at a site as its mean plus the site's deviation.
        """
        maps = np.tile(np.eye(len(self.names), self.size - self.shared.start), (len(shifts), 1, 1))
        starts = {id(term): self.named(columns).start for term, columns in self.linear_terms}
        terms = [term for term, _ in self.linear_terms]
        for term in (term for term in terms if term.centred):
            rows = {
                key: starts[id(other)] + k
                for other in reversed(takers(term, terms))
                for k, key in enumerate(other.keys)
            }
            for removed in subsets(term.numerics):
                factor = np.prod(-shifts[:, [self.shifted.index(v) for v in removed]], axis=1)
                for column, (numerics, levels) in enumerate(term.keys, starts[id(term)]):
                    maps[:, rows[numerics - removed, levels], column] = factor
        for place, mean in self.means:
            maps[:, place] += maps[:, mean]
        return maps


class Model(Struct, frozen=True, dict=True, kw_only=True, forbid_unknown_fields=True):
    """What every site must know to build the same columns.

    `levels` lists each factor's baseline first. `level` is the linear predictor of the mean
    outcome, less the mean offset. Weights are divided by `mean_weight`. `spanning` says that some
    cluster lies in more than one site. `shape` holds the family's further parameters.
    `derived` codes each variable that is cut or scaled.
    """

    options: Options
    formula: Formula
    levels: dict[str, list[str]]
    terms: list[AnyTerm]
    level: float = 0.0
    mean_weight: float = 1.0
    spanning: bool = False
    shape: tuple[float, ...] = ()
    derived: dict[str, Derived] = {}

    @cached_property
    def family(self) -> "Family":
        return self.options.outcome_family.with_shape(self.shape)

    @cached_property
    def design(self) -> Design:
        return self.family.design(self.terms)

    @cached_property
    def smooths(self) -> list[SmoothTerm]:
        """Each curve, as a term of its own."""
        return [curve for term in self.smooth_terms for curve in term.parts]

    @cached_property
    def smooth_terms(self) -> list[SmoothTerm]:
        return [term for term, _ in self.design.smooth_terms]

    @cached_property
    def sources(self) -> list[int]:
        """For each curve, which `s()` of the formula it belongs to."""
        return [place for place, term in enumerate(self.smooth_terms) for _ in term.parts]

    @cached_property
    def joints(self) -> list[JointTerm]:
        return [term for term, _ in self.design.blocks(JointTerm)]

    @cached_property
    def groups(self) -> list[GroupTerm]:
        return [term for term, _ in self.design.blocks(GroupTerm)]

    @property
    def same_at_sites(self) -> bool:
        """Whether a row's prediction does not depend on its site."""
        return not width(self.design.own) and self.serves_new_sites

    @property
    def serves_new_sites(self) -> bool:
        """Whether a row needs nothing of its site but random effects."""
        fixed = self.design.averaged or any(term.by_site for term in self.groups)
        return bool(self.design.random.all()) and not fixed

    @cached_property
    def bounded(self) -> list[tuple[str, float, float]]:
        """Each variable beyond whose range a term is extrapolated, with that range."""
        return list(dict.fromkeys(ends for term in self.terms for ends in term.bounded))

    @cached_property
    def effect_places(self) -> list[int | None]:
        """For each curve, the place among the names of its level's or its number's own effect.

        A baseline has none, nor has a curve with no `by`. A random effect gives that of its mean.
        """
        keys, places = self.design.keys, []
        for curve in self.smooths:
            marks = frozenset((curve.by or "", level) for level in curve.levels)
            key = frozenset([curve.multiplier] if curve.multiplier else []), marks
            places.append(keys.index(key) if curve.by and key in keys else None)
        return places

    @property
    def bin_shape(self) -> tuple[int, int, int]:
        """That of the binned residuals' count, sum and sum of squares, for each curve."""
        return len(self.smooths), 1 + max((len(term.bins) for term in self.smooths), default=0), 3

    @property
    def extra(self) -> int:
        """The room for chosen sparse columns at a site."""
        return sum(term.room for term in self.terms if isinstance(term, SelectedTerm))

    @property
    def has_own(self) -> bool:
        """Whether sites have fixed coefficients of their own, beside any level that is no term."""
        own = (term for term in self.terms if term.scope == "site" and not term.random)
        return any(term.label not in self.family.unreported for term in own)

    @property
    def pieces(self) -> int:
        """The random pieces of a site whose cross-products are kept apart."""
        return self.options.splits if self.options.method == "average" else 1

    def with_extra(self, room: int) -> "Model":
        selected = [SelectedTerm(label="sparse", scope="site", room=room)] if room else []
        return structs.replace(self, terms=[*self.terms, *selected])


def width(block: slice) -> int:
    return int(block.stop - block.start)


def takers(term: LinearTerm, terms: list[LinearTerm]) -> list[LinearTerm]:
    """The terms that can take up a shift in one of this term's variables, best first.

    A site's fixed coefficients can take any. With a random intercept all sites shift alike, so
    terms of the same kind can too, and that intercept serves the fixed ones.
    """
    found = [other for other in terms if other.scope == "site" and not other.random]
    if any(other.random and not other.variables for other in terms):
        like = [other for other in terms if other.scope == term.scope]
        if term.scope == "common":
            found += like
        else:
            found += [
                other for other in like if other.random and (term.random or not other.variables)
            ]
    return found


def subsets(variables: list[str]) -> list[frozenset[str]]:
    """Every choice of one or more."""
    sizes = range(1, len(variables) + 1)
    return [frozenset(chosen) for size in sizes for chosen in combinations(variables, size)]
