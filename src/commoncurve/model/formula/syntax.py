"""The parts of a parsed formula."""

from dataclasses import dataclass
from typing import Any

# A column's name, a number, or an operator or function followed by its operands.
Expression = str | float | tuple[Any, ...]
# Begins the label of a variable that names groups.
GROUPING = "| "
# Begins that of a variable which is read as it is, and then replaced by its mean at the site.
SITE_MEAN = "site_mean("


@dataclass(frozen=True)
class Grouping:
    """What `cut()` asks for: a `count` of equal groups, or else these `edges`."""

    count: int = 0
    edges: tuple[float, ...] = ()
    right: bool = True


@dataclass(frozen=True)
class Variable:
    """One quantity computed from a row: `age`, `log(dose)`, `I(a/b)` or `C(month)`.

    `label` is its name in tables, without backticks or `ref=`. `factor` is true for `C(...)`;
    a bare column is a factor too when the data hold text there. `levels` is any order that the
    formula gives it. One that is `cut` or `scaled`, or is a natural spline with `df` columns, is
    read as a number: see `model.derived`.
    """

    label: str
    expression: Expression
    columns: tuple[str, ...]
    factor: bool = False
    ref: str | None = None
    levels: tuple[str, ...] = ()
    cut: Grouping | None = None
    scaled: bool = False
    df: int = 0

    @property
    def derived(self) -> bool:
        return self.scaled or self.cut is not None or self.df > 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "expression", _nested_tuples(self.expression))


def _nested_tuples(expression: Any) -> Any:
    """A saved fit is JSON, which reads the inner parts of an expression back as lists."""
    if isinstance(expression, list | tuple):
        return tuple(map(_nested_tuples, expression))
    return expression


@dataclass(frozen=True)
class Term:
    """A linear term: one variable, or the interaction of several."""

    variables: tuple[Variable, ...]

    @property
    def label(self) -> str:
        return ":".join(variable.label for variable in self.variables)


@dataclass(frozen=True)
class Smooth:
    """An `s(...)` term, with its arguments as given. `by` is a factor or a number.

    `scale` and `jump` are None unless they were given. With a `lag`, it acts for so many steps of
    time, and has `lag_k` functions along them.
    """

    variable: Variable
    basis: str = "bspline"
    k: int | None = None
    penalty: float | None = None
    range: tuple[float, float] | None = None
    order: int | None = None
    degree: int | None = None
    bandwidth: float | None = None
    by: Variable | None = None
    scale: str | None = None
    jump: bool | None = None
    knots: int | tuple[float, ...] = ()
    lag: int = 0
    lag_k: int | None = None


@dataclass(frozen=True)
class Joint:
    """A term of several variables, such as `te(a, b)`. Each margin has the arguments of a curve."""

    function: str
    margins: tuple[Smooth, ...]

    @property
    def label(self) -> str:
        return f"{self.function}({', '.join(margin.variable.label for margin in self.margins)})"


@dataclass(frozen=True)
class Group:
    """A random term such as `(1 + t | a:b)`, whose coefficients have a full covariance.

    The intercept is the term with no variables. `curves` names the variables of any `s()`.
    """

    factors: tuple[Variable, ...]
    terms: tuple[Term, ...]
    curves: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return ":".join(factor.columns[0] for factor in self.factors)


@dataclass(frozen=True)
class Formula:
    """A whole formula. Main effects come before interactions in `terms`.

    In `Surv(start, stop, event)` and `cbind(events, non_events)`, the `response` is the event or
    the events. `Surv(time, event)` has a `stop` and no `start`. The terms whose labels are
    `implied` were not written: they are the own effects of a curve's `by`. `other` is what
    `competing=` gave: a variable, or False.
    """

    response: Variable
    smooths: tuple[Smooth, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    start: Variable | None = None
    stop: Variable | None = None
    non_events: Variable | None = None
    implied: tuple[str, ...] = ()
    joint: tuple[Joint, ...] = ()
    random: tuple[Group, ...] = ()
    other: Variable | bool | None = None

    @property
    def competing(self) -> Variable | None:
        return self.other if isinstance(self.other, Variable) else None

    @property
    def joints(self) -> tuple[Joint, ...]:
        return self.joint

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.random

    @property
    def lags(self) -> dict[str, int]:
        """The longest lag of each variable that has any."""
        return {smooth.variable.label: smooth.lag for smooth in self.smooths if smooth.lag}

    @property
    def linear_variables(self) -> list[Variable]:
        """Those of the linear terms, fixed and random, with repeats."""
        terms = (*self.terms, *(term for group in self.groups for term in group.terms))
        return [variable for term in terms for variable in term.variables]

    @property
    def smoothed(self) -> tuple[Smooth, ...]:
        """Each curve, and then each margin of a joint term."""
        return (*self.smooths, *(margin for joint in self.joints for margin in joint.margins))

    @property
    def outcomes(self) -> tuple[Variable, ...]:
        """Every variable on the left-hand side."""
        found = (self.response, self.start, self.stop, self.non_events, self.competing)
        return tuple(filter(None, found))

    @property
    def predictors(self) -> tuple[Variable, ...]:
        """Every variable on the right-hand side, once each."""
        found = [smooth.variable for smooth in self.smoothed]
        found += [*self.linear_variables, *(v for group in self.groups for v in group.factors)]
        return tuple({variable.label: variable for variable in (*found, *self.offsets)}.values())
