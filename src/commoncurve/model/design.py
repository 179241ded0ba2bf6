"""The agreed model, and the order of its design's columns.

The columns are: each smooth's B-splines, the shared terms, then a site's own columns, which are
its intercept, its formula terms and its extra (sparse) columns. All before a site's own are
"common", and their coefficients are theta.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from math import prod

import numpy as np
from msgspec import Struct

from commoncurve.arrays import Floats
from commoncurve.errors import CommonCurveError, nearest
from commoncurve.formula.parser import parse_formula, parse_terms
from commoncurve.formula.syntax import Formula, Term
from commoncurve.linalg.packed import Layout
from commoncurve.model.families import FAMILIES, Family
from commoncurve.model.options import Options
from commoncurve.smooths.spline import Spline

INTERCEPT = "(Intercept)"
MAX_COLUMNS = 2000
MAX_CENTRED_VARIABLES = 4

# A column as the numeric variables that it multiplies and the (factor, level) pairs that it marks.
Key = tuple[frozenset[str], frozenset[tuple[str, str]]]


@dataclass(frozen=True)
class Block:
    """One term's columns, of which a row fills at most one.

    Its cells run through the factors' levels, the last factor fastest. `dropped` is 1 for a
    factor whose baseline gets no column, and the first `skipped` cells get none either.
    `centred` says that its numeric variables are taken about their site means.
    """

    label: str
    numerics: tuple[str, ...]
    factors: tuple[str, ...]
    dropped: tuple[int, ...]
    skipped: int
    start: int
    names: tuple[str, ...]
    keys: tuple[Key, ...]
    centred: bool = False

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.names))


@dataclass(frozen=True)
class Design:
    """Where everything lies. `shifted` lists the variables that have a mean at each site."""

    smooths: tuple[slice, ...]
    blocks: tuple[Block, ...]
    shifted: tuple[str, ...]
    common: int
    layout: Layout

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def linear(self) -> int:
        """The first column that is not a B-spline."""
        return self.smooths[-1].stop

    @property
    def names(self) -> list[str]:
        """The names of the shared terms' columns, then of the own terms'."""
        return [name for block in self.blocks for name in block.names]

    @property
    def shared(self) -> int:
        return self.common - self.linear

    def uncentre(self, shifts: Floats) -> Floats:
        """For each site, the map from fitted to reported coefficients.

        Its columns are all after the B-splines, and its rows are those that have `names`.
        """
        count = len(self.names)
        maps = np.tile(np.eye(count, self.size - self.linear), (len(shifts), 1, 1))
        place = {key: i for i, key in enumerate(k for block in self.blocks for k in block.keys)}
        for block in self.blocks:
            for removed in _subsets(block.numerics) if block.centred else ():
                factor = np.prod(-shifts[:, [self.shifted.index(v) for v in removed]], axis=1)
                for numerics, levels in block.keys:
                    maps[:, place[numerics - removed, levels], place[numerics, levels]] = factor
        return maps

    def loading(self, maps: Floats, gain: Floats) -> Floats:
        """How the reported coefficients move with theta, given `uncentre` and (X'X)^- X'Z."""
        loading = -maps[:, :, self.shared :] @ gain
        loading[:, :, self.linear :] += maps[:, :, : self.shared]
        return loading


class Model(Struct, frozen=True, dict=True, kw_only=True, forbid_unknown_fields=True):
    """What every site must know to build the same columns.

    `levels` lists each factor's baseline first. `bins` holds, for each smooth, the inner edges
    of the bins for residuals. `extra` is the room for sparse columns at a site. Weights are
    divided by `mean_weight`. `spanning` says that some cluster lies in more than one site.
    """

    options: Options
    levels: dict[str, list[str]]
    splines: list[Spline]
    bins: list[Floats]
    extra: int = 0
    mean_weight: float = 1.0
    spanning: bool = False

    @property
    def formula(self) -> Formula:
        return parse_formula(self.options.formula)

    @property
    def family(self) -> Family:
        return FAMILIES[self.options.family]

    @property
    def pieces(self) -> int:
        """The random pieces of a site whose cross-products are kept apart."""
        return self.options.splits if self.options.method == "average" else 1

    @cached_property
    def design(self) -> Design:
        edges = np.cumsum([0, *(spline.size for spline in self.splines)]).tolist()
        shared = shared_terms(self.options)
        own = [term for term in self.formula.terms if term not in shared]
        if self.options.intercept == "site":
            own.insert(0, Term(()))
        blocks, common, end = [], edges[-1], edges[-1]
        for term in (*shared, *own):
            blocks.append(_block(self, term, end, end - edges[-1]))
            end = blocks[-1].columns.stop
            common = end if term in shared else common
        own_keys = {key for block in blocks if block.start >= common for key in block.keys}
        blocks = [replace(b, centred=_can_centre(b, own_keys)) for b in blocks if b.names]
        first = self.splines[0]
        return Design(
            smooths=tuple(map(slice, edges[:-1], edges[1:])),
            blocks=tuple(blocks),
            shifted=tuple(sorted({v for b in blocks if b.centred for v in b.numerics})),
            common=common,
            layout=Layout(end + self.extra, first.size, first.degree + 1),
        )


def shared_terms(options: Options) -> list[Term]:
    """The formula's terms that `shared=` names, in the formula's order."""
    terms = parse_formula(options.formula).terms
    known = {_labels(term) for term in terms}
    labels = {term.label: term for term in terms}
    wanted = set()
    for text in options.shared:
        for term in (labels[text],) if text in labels else parse_terms(text):
            if _labels(term) not in known:
                raise CommonCurveError(
                    f"shared= names {term.label!r}, which is not a linear term of the formula."
                    + nearest(term.label, labels)
                )
            wanted.add(_labels(term))
    return [term for term in terms if _labels(term) in wanted]


def _labels(term: Term) -> frozenset[str]:
    return frozenset(variable.label for variable in term.variables)


def _block(model: Model, term: Term, start: int, used: int) -> Block:
    """Code a term as R does: a factor loses its baseline if the term without it is there too."""
    formula = model.formula
    present = {frozenset[str]()} | {_labels(other) for other in formula.terms}
    present |= {frozenset([smooth.variable.label]) for smooth in formula.smooths}
    labels = [variable.label for variable in term.variables]
    factors = tuple(label for label in labels if label in model.levels)
    numerics = tuple(label for label in labels if label not in model.levels)
    dropped = tuple(int(_labels(term) - {factor} in present) for factor in factors)
    skipped = int(bool(factors) and not numerics and not any(dropped))
    levels = [model.levels[factor][drop:] for factor, drop in zip(factors, dropped, strict=True)]
    if used + prod(map(len, levels)) > MAX_COLUMNS:
        raise CommonCurveError(
            f"With {term.label!r} the formula has more than {MAX_COLUMNS:,} linear columns. "
            "Merge levels, or pass many numeric columns as sparse=."
        )
    names, keys = [], []
    marks = {factor: "T." * drop for factor, drop in zip(factors, dropped, strict=True)}
    for cell in list(product(*levels))[skipped:]:
        level = dict(zip(factors, cell, strict=True))
        parts = [f"{v}[{marks[v]}{level[v]}]" if v in level else v for v in labels]
        names.append(":".join(parts) or INTERCEPT)
        keys.append((frozenset(numerics), frozenset(level.items())))
    label = term.label or INTERCEPT
    return Block(label, numerics, factors, dropped, skipped, start, tuple(names), tuple(keys))


def _subsets(variables: tuple[str, ...]) -> list[frozenset[str]]:
    sizes = range(1, len(variables) + 1)
    return [frozenset(chosen) for size in sizes for chosen in combinations(variables, size)]


def _can_centre(block: Block, own: set[Key]) -> bool:
    """Centring leaves the model unchanged if a site's own columns hold all that it adds."""
    return 0 < len(block.numerics) <= MAX_CENTRED_VARIABLES and all(
        (numerics - removed, levels) in own
        for removed in _subsets(block.numerics)
        for numerics, levels in block.keys
    )
