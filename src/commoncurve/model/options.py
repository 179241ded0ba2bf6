"""What the user asked for, frozen so that it can travel in a message."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from commoncurve.errors import CommonCurveError, nearest
from commoncurve.model.formula.parser import parse_formula, parse_variable
from commoncurve.model.formula.syntax import Formula, Variable
from commoncurve.model.names import EACH_PERIOD, EACH_ROW

if TYPE_CHECKING:
    from commoncurve.families import Family

CHOICES: dict[str, Collection[str]] = {
    "intercept": ("site", "common", "random"),
    "method": ("pooled", "projected", "plugin", "naive", "average"),
}
MAX_SPLITS = 100_000


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `fit` that decide the result.

    `sparse` holds names and patterns, and is ("*",) for columns that are held apart from the data.
    """

    formula: str
    site: str | None = None
    splits: int = 1
    sparse: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    random: tuple[str, ...] = ()
    intercept: str = "site"
    method: str = "pooled"
    vcov: str = "robust"
    cluster: str | None = None
    family: str = "gaussian"
    quantile: float | None = None
    weights: str | None = None
    seed: int = 0
    subset: str | None = None
    strata: str | None = None
    imputation: str | None = None
    time: str | None = None

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Those on both sides of the formula."""
        formula = parse_formula(self.formula)
        return (*formula.outcomes, *formula.predictors)

    @property
    def condition(self) -> Variable | None:
        """What a row must meet to be in the `subset`."""
        return None if self.subset is None else parse_variable(self.subset, "subset=")

    @property
    def cluster_column(self) -> str | None:
        return None if self.cluster in (EACH_ROW, EACH_PERIOD) else self.cluster

    @property
    def cluster_name(self) -> str | None:
        """What a report calls the clusters."""
        return f"periods of {self.time}" if self.cluster == EACH_PERIOD else self.cluster

    @property
    def independent(self) -> bool:
        """Whether each row counts once and for itself, as a likelihood takes it to."""
        return not (self.weights or self.cluster or self.imputation)

    @property
    def mixed(self) -> bool:
        """Whether anything is drawn at random for each site."""
        return self.intercept == "random" or bool(self.random)

    @property
    def robust(self) -> bool:
        """Whether errors were asked for that rest on the residuals, and not on the model alone."""
        return self.vcov not in ("model", "likelihood")

    @property
    def outcome_family(self) -> "Family":
        """The family, before any shape is estimated."""
        return family_named(self.family).at_quantile(self.quantile)

    def __post_init__(self) -> None:
        """Refuse values that are out of range, or do not go together."""
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        if not 1 <= self.splits <= MAX_SPLITS:
            raise CommonCurveError(f"splits must be from 1 to {MAX_SPLITS:,}, not {self.splits}.")
        if not 0 <= self.seed < 2**63:
            raise CommonCurveError(f"seed must be from 0 to 2**63 - 1, not {self.seed}.")
        self.outcome_family.check_options(self)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise CommonCurveError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}."
            + nearest(str(value), choices)
        )


def family_named(name: str) -> "Family":
    """The one way from the engine to the families, which are built on it."""
    from commoncurve.families import FAMILIES

    check_choice("family", name, FAMILIES)
    return FAMILIES[name]


def _family_for(formula: Formula, name: str) -> str:
    from commoncurve.families import family_for

    return family_for(formula, name)


def make_options(formula: str, **given: Any) -> Options:
    """Check the types of a caller's arguments, and freeze them."""
    for name in given:
        if name not in Options.__struct_fields__:
            raise CommonCurveError(
                f"There is no option {name!r}." + nearest(name, Options.__struct_fields__)
            )
    if not isinstance(formula, str):
        raise CommonCurveError("The formula comes first, as text such as 'y ~ s(w) + x'.")
    for name in ("site", "cluster", "weights", "strata", "imputation", "time"):
        check_column(name, given.get(name))
    if given.get("strata") and not given.get("cluster"):
        given["cluster"] = EACH_ROW
    if given.get("time") and given.get("vcov") not in ("model", "likelihood"):
        given["cluster"] = given.get("cluster") or EACH_PERIOD
    check_subset(given.get("subset"))
    for name in {"splits", "seed"} & given.keys():
        if not isinstance(given[name], Integral):
            raise CommonCurveError(f"{name}= takes a whole number, not {given[name]!r}.")
        given[name] = int(given[name])
    for name in ("sparse", "shared", "random"):
        given[name] = as_names(given.get(name), name)
    given["family"] = _family_for(parse_formula(formula), given.get("family", "gaussian"))
    for smooth in parse_formula(formula).smooths:
        if smooth.by and smooth.by.expression == given.get("site"):
            raise CommonCurveError(
                f"{smooth.by.label} names the sites. For a curve at each, leave out by= and pass "
                f"random='s({smooth.variable.label})'."
            )
    if not isinstance(quantile := given.get("quantile"), Real | None):
        raise CommonCurveError(f"quantile= takes one number, such as 0.9, not {quantile!r}.")
    default = family_named(given["family"]).quantile
    given["quantile"] = default if quantile is None else float(quantile)
    return Options(formula=formula, **given)


def as_names(value: Any, option: str) -> tuple[str, ...]:
    """An option that takes a name, a list of names or None."""
    if value is None:
        return ()
    names = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    if not all(isinstance(entry, str) for entry in names):
        raise CommonCurveError(f"{option}= takes a name or a list of names.")
    return tuple(map(str, names))


def check_column(option: str, name: object) -> None:
    if not isinstance(name, str | None):
        raise CommonCurveError(f"{option}= takes the name of a column.")


def check_subset(subset: object) -> Variable | None:
    """The condition that a caller gave, if any."""
    if not isinstance(subset, str | None):
        raise CommonCurveError("subset= takes a condition as text, such as 'age >= 20'.")
    return None if subset is None else parse_variable(subset, "subset=")
