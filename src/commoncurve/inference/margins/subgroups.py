"""The subgroups that `by=` makes of the rows, and the test that an effect differs between them."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from commoncurve.data.reading import read_values
from commoncurve.data.schema import column_schema
from commoncurve.data.sources import Source
from commoncurve.errors import CommonCurveError
from commoncurve.inference.contrast import Contrast
from commoncurve.inference.description import named_variable, ordered
from commoncurve.linalg.arrays import Floats
from commoncurve.model.derived import Cut
from commoncurve.model.design import Model
from commoncurve.model.formula.syntax import Variable

# No variable of a formula begins with a space.
BY = " by"
MAX_SUBGROUPS = 30


@dataclass(frozen=True)
class Subgroups:
    """`variable` is read under the label `BY`. It is a factor, unless the fit has its `cut`."""

    name: str
    variable: Variable
    levels: list[str]
    cut: Cut | None = None

    def within(self, model: Model) -> Model:
        """The model that codes it too."""
        derived = model.derived | ({BY: self.cut} if self.cut else {})
        return structs.replace(model, levels=model.levels | {BY: self.levels}, derived=derived)

    def may_differ(self, model: Model, columns: list[str]) -> bool:
        """Whether the model lets the effect of some of these columns change with the subgroup."""
        formula, own = model.formula, {*self.variable.columns}
        joined = [[*term.variables] for term in formula.terms]
        joined += [[smooth.variable, smooth.by] for smooth in formula.smooths if smooth.by]
        joined += [[margin.variable for margin in joint.margins] for joint in formula.joints]
        read = [{column for variable in each for column in variable.columns} for each in joined]
        if model.options.site in own:  # Terms that are not shared differ by site.
            terms = (t for t, _ in model.design.linear_terms if t.scope == "site")
            labels = {label for term in terms for label in term.variables}
            read += [{*v.columns, *own} for v in formula.predictors if v.label in labels]
        return any(each & own and each & {*columns} for each in read)


def subgroups_of(model: Model, source: Source, by: object, columns: list[str]) -> Subgroups:
    """One pass finds the levels that occur. `columns` are those that the margins set."""
    if not isinstance(by, str):
        raise CommonCurveError("by= takes one column, or a condition such as 'age >= 65'.")
    cuts = {"".join(v.label.split()): v for v in model.formula.predictors if v.cut}
    variable = cuts.get("".join(by.split())) or replace(
        named_variable(source, by, "by="), factor=True
    )
    if both := [name for name in variable.columns if name in columns]:
        raise CommonCurveError(f"{both[0]!r} is set to the values, so it cannot also be in by=.")
    if isinstance(cut := model.derived.get(variable.label), Cut):
        return Subgroups(variable.label, replace(variable, label=BY), cut.levels, cut)
    schema = column_schema(source, [replace(variable, label=BY)], subset=model.options.condition)
    found, declared = set[str](), model.levels.get(variable.label, [])
    for factor in (c.factors[BY] for part in source.parts for c in read_values(part, schema)):
        found |= {factor.labels[code] for code in np.unique(factor.codes) if code >= 0}
        declared = declared or factor.labels * factor.declared
        if len(found) > MAX_SUBGROUPS:
            raise CommonCurveError(
                f"by={by!r} makes over {MAX_SUBGROUPS} subgroups. Give a condition, such as "
                "'age >= 65', or a cut() of the formula."
            )
    return Subgroups(variable.label, replace(variable, label=BY), ordered(found, declared))


def pairwise_gaps(values: Floats, groups: int) -> Floats:
    """From values for each subgroup in turn, those of every later one less every earlier one."""
    earlier, later = np.triu_indices(groups, 1)
    each = values.reshape(groups, len(values) // groups, *values.shape[1:])
    return np.concatenate(each[later] - each[earlier])


def interaction_p_values(gaps: Contrast, groups: int) -> Floats:
    """For each value, Wald's test that it is equal in all subgroups, from its `pairwise_gaps`.

    The variances of all the gaps give the covariance of those from the first subgroup.
    """
    count = groups * (groups - 1) // 2
    estimates, squares, degrees = (
        np.broadcast_to(each, gaps.estimate.shape).reshape(count, -1).T
        for each in (gaps.estimate, gaps.se**2, gaps.df)
    )
    found = np.full(len(estimates), np.nan)
    for place in np.flatnonzero((squares > 0).all(axis=1)):
        distances = np.zeros((groups, groups))
        distances[np.triu_indices(groups, 1)] = squares[place]
        distances += distances.T
        covariance = (distances[0, 1:] + distances[1:, :1] - distances[1:, 1:]) / 2
        first = np.s_[place, : groups - 1]
        result = Contrast(estimates[first], covariance, degrees[first]).wald(known_shape=False)
        found[place] = np.nan if result is None else result[1]
    return found
