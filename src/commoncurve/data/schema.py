"""Which columns a model reads, and as what."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from commoncurve.data.kinds import survey, warn_of_labels, warn_of_numbers
from commoncurve.data.sources import Source
from commoncurve.data.values import label
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.formula.parser import parse_formula
from commoncurve.formula.syntax import Formula, Variable
from commoncurve.likelihoods import LIKELIHOODS
from commoncurve.model.options import Options

# Where to look for the sites of new rows, when a mapping named the sites of the fit.
DEFAULT_SITE_COLUMN = "site"


@dataclass(frozen=True)
class Schema:
    """`factors` holds the labels of the variables that are factors; the rest are numbers.

    `response` is the response's label, or None in prediction. `site`, `weights` and `cluster` name
    columns. `ranges` holds (label, low, high) for each smooth that must stay in its range, and
    `coded` the columns of labels that a text file fills with whole numbers or booleans.
    """

    variables: tuple[Variable, ...]
    factors: frozenset[str]
    sparse: tuple[str, ...] = ()
    response: str | None = None
    family: str = "gaussian"
    site: str | None = None
    weights: str | None = None
    cluster: str | None = None
    ranges: tuple[tuple[str, float, float], ...] = ()
    coded: frozenset[str] = frozenset()

    def is_level(self, variable: Variable) -> bool:
        """Whether a variable's labels are those of a column, with nothing computed."""
        return variable.label in self.factors and isinstance(variable.expression, str)

    @property
    def label_columns(self) -> tuple[str, ...]:
        levels = (v.columns[0] for v in self.variables if self.is_level(v))
        return _distinct([self.site, *levels, self.cluster])

    @property
    def number_columns(self) -> tuple[str, ...]:
        used = (name for v in self.variables if not self.is_level(v) for name in v.columns)
        return _distinct([*used, self.weights])

    @property
    def narrow(self) -> tuple[str, ...]:
        """The columns that a row needs, in the order in which a gap is blamed on them."""
        used = (name for variable in self.variables for name in variable.columns)
        return _distinct([self.site, *used, self.weights, self.cluster])

    @property
    def columns(self) -> tuple[str, ...]:
        return self.narrow + self.sparse


def resolve_schema(source: Source, options: Options) -> Schema:
    """Check the model's columns against the data, and decide which variables are factors."""
    formula = parse_formula(options.formula)
    if source.named_sites and options.site is not None:
        raise CommonCurveError(
            f"The mapping names the sites already, so leave out site={options.site!r}."
        )
    response = formula.response
    if response.factor and not LIKELIHOODS[options.family].two_valued:
        raise CommonCurveError(f"The response {response.label!r} needs family='binomial'.")
    variables = (response, *(v for v in formula.predictors if v.label != response.label))
    schema = Schema(
        variables,
        frozenset(variable.label for variable in variables if variable.factor),
        response=response.label,
        family=options.family,
        site=options.site,
        weights=options.weights,
        cluster=options.cluster,
        ranges=tuple(
            (smooth.variable.label, *smooth.range)
            for smooth in formula.smooths
            if smooth.range is not None and smooth.basis != "periodic"
        ),
    )
    _require(source, schema.narrow)
    schema = replace(schema, sparse=_expand(options.sparse, source, schema.narrow))
    _require(source, schema.sparse)

    undecided = _undecided(formula, options.family)
    evidence = survey(source.parts, schema.narrow, undecided)
    factors = {name for name in undecided if evidence[name].is_factor}
    if response.label in factors and evidence[response.label].is_boolean:
        factors.remove(response.label)
    schema = replace(schema, factors=schema.factors | factors)
    for name, found in evidence.items():
        if name not in schema.label_columns:
            warn_of_numbers(name, found)
        elif name != schema.cluster or name == schema.site:
            warn_of_labels(name, found)
    coded = (n for n in schema.label_columns if evidence[n].is_coded)
    return replace(schema, coded=frozenset(coded))


def prediction_schema(
    source: Source,
    options: Options,
    variables: tuple[Variable, ...],
    factors: frozenset[str],
    sparse: tuple[str, ...],
    needs_site: bool,
) -> Schema:
    """Describe new rows, which need no response, weights or cluster, with the kinds of the fit."""
    site = None
    if needs_site and not source.named_sites:
        site = options.site or DEFAULT_SITE_COLUMN
        if options.site is None and site not in source.columns:
            raise CommonCurveError(
                "Predictions differ by site. Pass a mapping from site name to rows, or add a "
                f"column {site!r}."
            )
    kept = frozenset(variable.label for variable in variables) & factors
    schema = Schema(variables, kept, tuple(sparse), family=options.family, site=site)
    _require(source, schema.columns)
    files = [part for part in source.parts if part.is_file]
    evidence = survey(files, schema.label_columns, ())
    return replace(schema, coded=frozenset(n for n, found in evidence.items() if found.is_coded))


def _distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name is not None))


def _require(source: Source, names: tuple[str, ...]) -> None:
    for part in {(id(p.reader.header), tuple(p.folders)): p for p in source.parts}.values():
        part.require(names)


def _undecided(formula: Formula, family: str) -> set[str]:
    """The bare columns, whose kind follows from what they hold."""
    variables = [variable for term in formula.terms for variable in term.variables]
    if LIKELIHOODS[family].two_valued:
        variables.append(formula.response)
    numbers = {v.label for v in (*formula.offsets, *(s.variable for s in formula.smooths))}
    return {v.label for v in variables if v.expression == v.label and not v.factor} - numbers


def _expand(patterns: tuple[str, ...], source: Source, used: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        return ()
    known = set(source.columns).difference(
        name for p in source.parts for name in p.folders if name not in p.reader.header.position
    )
    chosen: set[str] = set()
    for pattern in map(label, patterns):
        matches = [pattern] if pattern in known else _matching(pattern, known)
        if not matches and pattern not in used:
            raise CommonCurveError(
                f"sparse={pattern!r} matches no column.{nearest(pattern, sorted(known))}"
            )
        chosen.update(matches)
    chosen.difference_update(map(label, used))
    if not chosen:
        raise CommonCurveError(
            f"sparse= matches only columns that the model already uses: {listing(patterns)}."
        )
    return tuple(sorted(chosen))


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return list(filter(re.compile(fnmatch.translate(pattern)).match, names))
