"""Which columns a model reads, and as what."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from commoncurve.data.columns.codebooks import with_value_labels
from commoncurve.data.columns.codings import names_ids
from commoncurve.data.columns.factors import BITS, respell
from commoncurve.data.columns.kinds import Evidence, are_numbers, survey
from commoncurve.data.columns.values import Rule, Spelling, label
from commoncurve.data.formats.plink import has_plink_ids
from commoncurve.data.part import Header, Part
from commoncurve.data.read_options import missing_rule
from commoncurve.data.series import Series
from commoncurve.data.sources import Apart, Source
from commoncurve.data.wide.exclusion import without_excluded
from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.events import check_name
from commoncurve.model.formula.expression import compared_with_text, used_as_numbers
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.formula.syntax import Formula, Variable
from commoncurve.model.names import ANY_OUTCOME, EACH_PERIOD
from commoncurve.model.options import Options

# Where to look for the sites of new rows, when a mapping named the sites of the fit.
DEFAULT_SITE_COLUMN = "site"


@dataclass(frozen=True)
class Schema:
    """`factors` holds the labels of the variables that are factors; the rest are numbers.

    `formula` is None in prediction, which reads no outcome. `site`, `weights`, `cluster`, `strata`
    and `imputation` name columns. `ranges` holds (label, low, high) for each smooth that must stay
    in its range, and `rules` says how to read the columns that `rule` does not serve. `complete`
    says that the rows are known to have no gaps. The columns `times` may hold dates or durations.
    `plink` says that some table is PLINK's, and `whole_counts` that the counts of `cbind` may have
    no fractions. `excluded` counts the sparse columns that the user left out. Rows must meet any
    `subset`. The column `time` places each in the `series`, whose periods are the clusters if
    `by_period`.
    """

    variables: tuple[Variable, ...]
    factors: frozenset[str]
    sparse: tuple[str, ...] = ()
    formula: Formula | None = None
    family: str = "gaussian"
    site: str | None = None
    weights: str | None = None
    cluster: str | None = None
    ranges: tuple[tuple[str, float, float], ...] = ()
    rules: Mapping[str, Rule] = field(default_factory=dict)
    rule: Rule = field(default_factory=Rule)
    complete: bool = False
    times: frozenset[str] = frozenset()
    plink: bool = False
    whole_counts: bool = False
    excluded: int = 0
    subset: Variable | None = None
    strata: str | None = None
    imputation: str | None = None
    time: str | None = None
    series: Series | None = None
    by_period: bool = False

    def rule_for(self, name: str, table: str) -> Rule:
        return self.rules.get(name, self.rule).within(table)

    def is_level(self, variable: Variable) -> bool:
        """Whether a variable's labels are those of a column, with nothing computed."""
        return variable.label in self.factors and isinstance(variable.expression, str)

    @cached_property
    def level_columns(self) -> tuple[str, ...]:
        """The columns that the formula reads as labels."""
        levels = (v.columns[0] for v in self.variables if self.is_level(v))
        compared = (name for v in self._evaluated for name in compared_with_text(v.expression))
        return _distinct([*levels, *compared])

    @cached_property
    def label_columns(self) -> tuple[str, ...]:
        return _distinct(
            [self.site, *self.level_columns, self.cluster, self.strata, self.imputation]
        )

    @cached_property
    def number_columns(self) -> tuple[str, ...]:
        computed = (v.expression for v in self._evaluated if not self.is_level(v))
        used = (name for expression in computed for name in used_as_numbers(expression))
        return _distinct([*used, self.weights, self.time])

    @cached_property
    def needed(self) -> tuple[str, ...]:
        """The columns that a row needs, in the order in which a gap is blamed on them."""
        used = (name for variable in self.variables for name in variable.columns)
        return _distinct([self.site, self.time, *used, self.weights, self.strata, self.cluster])

    @cached_property
    def narrow(self) -> tuple[str, ...]:
        """Every column that is read, but for the sparse ones."""
        return _distinct(
            [*self.needed, *(self.subset.columns if self.subset else ()), self.imputation]
        )

    @property
    def _evaluated(self) -> tuple[Variable, ...]:
        """The subset is a number, even where it is a bare column that a term reads as levels."""
        return self.variables + ((replace(self.subset, label=""),) if self.subset else ())

    @property
    def columns(self) -> tuple[str, ...]:
        return self.narrow + self.sparse


def resolve_schema(
    source: Source, options: Options, family_given: bool = False, exclude: Sequence[str] = ()
) -> Schema:
    """Check the model's columns against the data, and decide which variables are factors.

    `family_given` says that the user named the family, and did not leave it to the formula.
    `exclude` holds names, patterns and windows to leave out of the sparse columns.
    """
    formula = parse_formula(options.formula)
    if source.named_sites and options.site is not None:
        raise CommonCurveError(
            f"The mapping names the sites already, so leave out site={options.site!r}."
        )
    response = formula.response
    labelled = options.outcome_family.outcome.labelled(formula)
    ranked = options.outcome_family.outcome.ranked(formula)
    if response.factor and response not in (*labelled, *ranked):
        raise CommonCurveError(
            f"The response {response.label!r} needs family='binomial' or 'ordinal'."
        )
    variables = tuple(v for v in options.variables if v.label != ANY_OUTCOME)
    schema = Schema(
        variables,
        frozenset(
            variable.label for variable in variables if variable.factor or variable in ranked
        ),
        formula=formula,
        family=options.family,
        site=options.site,
        weights=options.weights,
        cluster=options.cluster_column,
        strata=options.strata,
        imputation=options.imputation,
        ranges=tuple(
            (smooth.variable.label, *smooth.range)
            for smooth in formula.smoothed
            if smooth.range is not None and smooth.basis != "periodic"
        ),
        time=options.time,
        by_period=options.cluster == EACH_PERIOD,
        times=_times(formula, options),
        whole_counts=not family_given,
        subset=options.condition,
    )
    _require(source, schema.narrow)
    if source.apart is None:
        schema = replace(schema, sparse=sparse_columns(options.sparse, source, schema.narrow))
    else:
        schema = replace(schema, sparse=_unused(source.apart, schema.narrow))
    held = source.apart or source
    _require_some(held.parts, schema.sparse)
    if exclude:
        kept = without_excluded(schema.sparse, exclude, held.columns, held.parts)
        schema = replace(schema, sparse=kept, excluded=len(schema.sparse) - len(kept))

    undecided = _undecided(formula, labelled)
    schema, evidence, factors = _surveyed(source, schema, undecided)
    factors |= {name for name in _lone_bys(formula) & undecided if evidence[name].is_two_codes}
    if response.label in factors and evidence[response.label].truthful:
        factors.remove(response.label)
    if response.label in undecided - factors:
        check_name(formula)
    return _with_factors(schema, evidence, factors)


def column_schema(
    source: Source,
    variables: Sequence[Variable],
    numbers: Collection[str] = (),
    subset: Variable | None = None,
    times: Collection[str] = (),
    design: Mapping[str, Any] = {},
) -> Schema:
    """Describe some variables outside a model. The bare columns in `numbers` must hold those.

    `design` names any columns of weights, clusters, strata and imputations.
    """
    named = frozenset(variable.label for variable in variables if variable.factor)
    schema = Schema(tuple(variables), named, subset=subset, times=frozenset(times), **design)
    _require(source, schema.narrow)
    undecided = {v.label for v in variables if v.expression == v.label} - named - {*numbers}
    return _with_factors(*_surveyed(source, schema, undecided))


def _surveyed(
    source: Source, schema: Schema, undecided: set[str]
) -> tuple[Schema, Mapping[str, Evidence], set[str]]:
    """The schema with its rules, what each column holds, and which `undecided` are factors."""
    schema, coded = _with_rules(source, schema, undecided)
    evidence = survey(source.parts, {n: schema.rule_for(n, "") for n in schema.narrow}, undecided)
    return schema, evidence, {n for n in undecided if coded.get(n, evidence[n].is_factor)}


def _with_factors(schema: Schema, evidence: Mapping[str, Evidence], factors: set[str]) -> Schema:
    schema = replace(schema, factors=schema.factors | factors)
    settled = {name: _settled(schema, name, found) for name, found in evidence.items()}
    return replace(schema, rules={**schema.rules, **settled})


def prediction_schema(
    source: Source,
    options: Options,
    variables: tuple[Variable, ...],
    factors: frozenset[str],
    sparse: tuple[str, ...],
    needs_site: bool,
    levels: Mapping[str, Sequence[str]] | None = None,
    design: Mapping[str, Any] = {},
) -> Schema:
    """Describe new rows, which need no response, weights or cluster, with the kinds of the fit.

    They keep to any subset in the `options`. Labels are spelt as the fit's `levels` are. The caller
    checks for the `sparse` columns, since a row needs only those that its site uses. `design` is
    as in `column_schema`.
    """
    site = None
    if needs_site and not source.named_sites:
        site = options.site or DEFAULT_SITE_COLUMN
        if options.site is None and source.find(site) is None:
            raise CommonCurveError(
                "Predictions differ by site. Pass a mapping from site name to rows, or add a "
                f"column {site!r}."
            )
    kept = frozenset(variable.label for variable in variables) & factors
    formula = parse_formula(options.formula)
    time = options.time if formula.lags.keys() & {v.label for v in variables} else None
    schema = Schema(variables, kept, tuple(sparse), family=options.family, site=site, time=time)
    schema = replace(schema, times=_times(formula, options), subset=options.condition, **design)
    _require(source, schema.narrow)
    # One `missing=` may serve a fit and its predictions, which lack some of the fit's columns.
    outcomes = (name for v in formula.outcomes for name in v.columns)
    absent = (*outcomes, options.weights, options.cluster, options.strata, options.imputation)
    schema, _ = _with_rules(source, schema, (), _distinct([*absent, options.site, *options.sparse]))
    rules = {name: schema.rule_for(name, "") for name in schema.narrow}
    evidence = survey([part for part in source.parts if part.is_file], rules, ())
    for name, found in evidence.items():
        rules[name] = replace(_settled(schema, name, found), witness="")
    for variable in filter(schema.is_level, variables):
        if levels and not (rule := rules[variable.columns[0]]).named_in:
            known = frozenset(levels[variable.label])
            rules[variable.columns[0]] = replace(rule, spelling=_spelling(known), known=known)
    return replace(schema, rules={**schema.rules, **rules})


def _times(formula: Formula, options: Options) -> frozenset[str]:
    followed = (name for v in (formula.start, formula.stop) if v for name in v.columns)
    return frozenset(_distinct([*followed, options.time]))


def _settled(schema: Schema, name: str, evidence: Evidence) -> Rule:
    return evidence.settled(name in schema.level_columns, name not in schema.label_columns)


def _spelling(levels: frozenset[str]) -> Spelling:
    if levels <= set(BITS.values()):
        return "truth"
    spellings: tuple[Spelling, ...] = ("number", "whole") if are_numbers(levels) else ()
    return next((s for s in spellings if all(respell(x, s, ".") == x for x in levels)), "written")


def _with_rules(
    source: Source, schema: Schema, undecided: Collection[str], absent: Collection[str] = ()
) -> tuple[Schema, dict[str, bool]]:
    """Add the missing codes and value labels. Say of each labelled column if it is a factor."""
    if apart := source.apart:
        columns = _distinct([*source.columns, *apart.columns])
        source = replace(source, parts=source.parts + apart.parts, columns=columns)
    missing, rule = source.read.missing, Rule()
    rules: dict[str, Rule] = {}
    if isinstance(missing, Mapping):
        used = {source.find(name): name for name in schema.columns}
        for key, codes in missing.items():
            matches = source.matching(label(key))
            if not matches and key not in absent:
                raise CommonCurveError(
                    f"missing= names {key!r}, which matches no column."
                    + nearest(label(key), source.columns)
                )
            for name in (used[match] for match in matches if match in used):
                rules[name] = missing_rule(codes, key != "*", rules.get(name, rule))
    elif missing is not None:
        rule = missing_rule(missing, False, rule)
    labelled = {}
    parts = [part for part in source.parts if getattr(part.reader, "named", None)]
    numbers = {*schema.number_columns, *schema.sparse}
    for name in schema.columns if parts else ():
        as_number = None if name in undecided else name in numbers
        having = [part for part in parts if part.stored([name])]
        if found := with_value_labels(rules.get(name, rule), name, having, as_number):
            rules[name], labelled[name] = found
    plink = any(part.alleles or has_plink_ids(part) for part in source.parts)
    return replace(schema, rules=rules, rule=rule, plink=plink), labelled


def _distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name is not None))


def _require(source: Source, names: tuple[str, ...]) -> None:
    for part in {(id(p.reader.header), tuple(p.folders)): p for p in source.parts}.values():
        part.require(names)


def _require_some(parts: list[Part], sparse: tuple[str, ...]) -> None:
    """Tables may differ in their sparse columns, but one with none has misnamed or lost them."""
    for part in {id(p.reader.header): p for p in parts}.values():
        if sparse and part.reader.header.names and not part.positions(part.stored(sparse)):
            raise CommonCurveError(
                f"None of the sparse columns, such as {sparse[0]!r}, is in {part.table}. It has "
                f"{listing(part.reader.header.position, 8)}."
            )


def _undecided(formula: Formula, labelled: tuple[Variable, ...]) -> set[str]:
    """The bare columns, whose kind follows from what they hold."""
    variables = [*formula.linear_variables, *labelled]
    numbers = {v.label for v in (*formula.offsets, *(s.variable for s in formula.smoothed))}
    return {v.label for v in variables if v.expression == v.label and not v.factor} - numbers


def _lone_bys(formula: Formula) -> set[str]:
    """Each `by` with no plain curve beside it. As 0 and 1, it would leave a group none."""
    plain = [smooth.variable for smooth in formula.smooths if smooth.by is None]
    return {s.by.label for s in formula.smooths if s.by and s.variable not in plain}


def _unused(apart: Apart, used: tuple[str, ...]) -> tuple[str, ...]:
    """Every column of a second table is sparse, but for those that the model already uses."""
    taken = set(map(Header(apart.columns).find, used))
    if columns := tuple(name for name in apart.columns if name not in taken):
        return columns
    name = apart.parts[0].name
    raise CommonCurveError(f"There is no column in {name} beyond the ids and the model's own.")


def sparse_columns(
    patterns: tuple[str, ...], source: Source, used: tuple[str, ...]
) -> tuple[str, ...]:
    """The columns that names and patterns match, other than ids and those `used` already."""
    if not patterns:
        return ()
    folders = {name for p in source.parts for name in p.folders if p.folder(name)}
    chosen: set[str] = set()
    for pattern in map(label, patterns):
        matches = set(source.matching(pattern)) - folders
        if source.find(pattern) is None:
            matches = {name for name in matches if not names_ids(name)}
        if not matches and pattern not in used:
            hint = nearest(pattern, sorted(source.columns))
            if "." in pattern or "/" in pattern:
                hint += " If it is a path, check it. A study takes only names and patterns."
            raise CommonCurveError(f"sparse={pattern!r} matches no column.{hint}")
        chosen.update(matches)
    chosen.difference_update(map(source.find, used))
    if not chosen:
        raise CommonCurveError(
            f"sparse= matches only columns that the model already uses: {listing(patterns)}."
        )
    return tuple(sorted(chosen))
