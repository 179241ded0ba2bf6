"""A plan: the codebook, the budget, and every table, model and margin that a study may give."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from commoncurve.errors import CommonCurveError, listing, nearest
from commoncurve.model.formula.parser import parse_variable
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.options import Options, check_subset, make_options
from commoncurve.study.plans.codebook import Codebook, converted, make_codebook, read_toml

EPSILON = 8.0
# The name of the one model of a study that is given as a formula.
ONLY_MODEL = "model"
BY_SITE = "site"

Share = Annotated[float, Meta(ge=1e-3, le=1e3)]


class Fitted(Struct, frozen=True, forbid_unknown_fields=True):
    """A model. The budget is divided in proportion to each analysis's `share`."""

    options: Options
    share: Share = 1.0


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of `describe`."""

    columns: Annotated[tuple[str, ...], Meta(min_length=1)]
    by: str | None = None
    subset: str | None = None
    share: Share = 0.3

    def variables(self, codebook: Codebook) -> list[Variable]:
        """The columns and then any `by`, unless that is the site."""
        by = [self.by] if self.by and (self.by != BY_SITE or self.by in codebook) else []
        return [
            Variable(text, text, (text,)) if text in codebook else parse_variable(text, "A column")
            for text in (*self.columns, *by)
        ]


class Margins(Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of `Fit.margins`, over the rows of all sites."""

    model: str
    values: dict[str, Any] = {}
    reference: dict[str, Any] = {}
    scale: str | None = None
    times: tuple[float, ...] | None = None
    risk: bool = False
    rmst: bool = False
    share: Share = 0.3


class Plan(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`epsilon` is None for exact totals. The column `cluster` names the person, in every model."""

    codebook: Codebook
    epsilon: Annotated[float, Meta(ge=0.1, le=100)] | None
    cluster: str | None = None
    models: dict[str, Fitted] = {}
    tables: dict[str, Table] = {}
    margins: dict[str, Margins] = {}

    @property
    def shares(self) -> dict[str, float]:
        """Each analysis's part of the whole budget."""
        each = self.tables | self.models | self.margins
        total = sum(analysis.share for analysis in each.values())
        return {name: analysis.share / total for name, analysis in each.items()}

    def margins_of(self, model: str) -> dict[str, Margins]:
        return {name: each for name, each in self.margins.items() if each.model == model}


def make_plan(given: Any, codebook: Any, epsilon: Any, exact: bool, options: dict) -> Plan:
    """From a formula and its `options`, or from a plan's mapping or file. Arguments come first."""
    if isinstance(given, str) and "~" in given.lstrip("~") and not given.endswith(".toml"):
        found = {"models": {ONLY_MODEL: {"formula": given, **options}}}
    elif options:
        raise CommonCurveError(f"A plan has its models' options, so leave out {listing(options)}.")
    else:
        found = read_toml(given, "The plan")
    if (codebook := found.get("codebook") if codebook is None else codebook) is None:
        raise CommonCurveError(
            "A study needs a codebook, with each column's range or levels, as in {'age': {'range': "
            "[18, 100]}, 'sex': {'levels': ['F', 'M']}}. 'commoncurve study codebook' drafts one."
        )
    epsilon = found.get("epsilon") if epsilon is None else epsilon
    if not isinstance(asked := found.pop("exact", False) or exact, bool):
        raise CommonCurveError(f"exact is true or false, and not {asked!r}.")
    exact = asked
    if exact and epsilon not in (None, EPSILON):
        raise CommonCurveError("Exact totals have no epsilon. Give one or the other.")
    epsilon = None if exact else EPSILON if epsilon is None else epsilon
    models = converted(found.get("models", {}), dict[str, dict[str, Any]], "The plan's models")
    people = {found.get("cluster"), *(model.get("cluster") for model in models.values())} - {None}
    if len(people) > 1:
        raise CommonCurveError(f"A plan has one column of people, and not {listing(people)}.")
    cluster = next(iter(people), None)
    plan = converted(
        found | {"codebook": {}, "models": {}, "epsilon": epsilon, "cluster": cluster},
        Plan,
        "The plan",
    )
    fitted = {name: _fitted(name, model | {"cluster": cluster}) for name, model in models.items()}
    return structs.replace(plan, codebook=make_codebook(codebook), models=fitted)


def _fitted(name: str, given: dict[str, Any]) -> Fitted:
    share = converted(given.pop("share", 1.0), Share, f"The share of {name!r}")  # type: ignore
    options = make_options(given.pop("formula", None), **given)
    return Fitted(options.outcome_family.placed(options, options.site is None), share)


def check_names(plan: Plan) -> None:
    """Each analysis's name is that of a file, and every column that it reads is in the codebook."""
    names = [*plan.tables, *plan.models, *plan.margins]
    if not 0 < len(names) == len({name.lower() for name in names}) <= 100:
        raise CommonCurveError("A plan has from 1 to 100 models, tables and margins, named apart.")
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
            raise CommonCurveError(f"{name!r} must be up to 40 letters, digits, - and _.")
    for name, margins in plan.margins.items():
        if margins.model not in plan.models:
            hint = nearest(margins.model, plan.models)
            raise CommonCurveError(f"{name!r} needs a model {margins.model!r}.{hint}")
    for name in columns_used(plan):
        entry = plan.codebook.get(name)
        if entry is None or entry.rows:
            raise CommonCurveError(
                f"The codebook needs a range or levels for {name!r}." + nearest(name, plan.codebook)
            )
    if plan.cluster and plan.epsilon and not getattr(plan.codebook.get(plan.cluster), "rows", 0):
        raise CommonCurveError(
            f"The codebook needs the most rows of one person, as in {plan.cluster} = {{rows = 10}}."
        )


def columns_used(plan: Plan) -> list[str]:
    """Those that need a range or levels, which ids of people and of matched sets do not."""
    variables, named = list[Variable | None](), list[str]()
    for model in plan.models.values():
        variables += [*model.options.variables, model.options.condition]
        named += filter(None, [model.options.weights, model.options.time])
    for table in plan.tables.values():
        variables += [*table.variables(plan.codebook), check_subset(table.subset)]
    return list(dict.fromkeys([*(c for v in variables if v for c in v.columns), *named]))


def id_columns(plan: Plan) -> list[str]:
    named = [plan.cluster, *(model.options.site for model in plan.models.values())]
    return list(dict.fromkeys(filter(None, named)))
