"""Curves in words and short tables: one alone, or those of a factor's levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from commoncurve.report.present.document import Part, Table
from commoncurve.report.present.facts import Curve, Facts, Groups
from commoncurve.report.present.text import (
    clip,
    clip_apart,
    count,
    exact,
    interval,
    number,
    p_value,
    percent,
)

# With more levels than this, each gets a row of one table in place of a table of its own.
FEW_GROUPS = 3
MOST_GROUPS = 12
ROW_VALUES = 4
NAME_LETTERS = 28


def curve_meaning(facts: Facts, curve: Curve, most: int = 200, several: bool = False) -> str:
    """What the values are, as a phrase that can label an axis. Names have at `most` this length."""
    scale = facts.wording.scale.format(response=clip(facts.response, most))
    variable, change = clip(curve.variable, most), curve.ratio or f"difference in {scale}"
    where = None if curve.reference is None else f"{variable} = {exact(curve.reference)}"
    if curve.against is not None:
        return change + (f", relative to that at {where}" if where else "")
    if curve.multiplier:
        each = f"per unit of {clip(curve.multiplier, most)}"
        if where:
            return f"{change} {each}, relative to that at {where}"
        return f"varying coefficient of {clip(curve.multiplier, most)}, in {scale} per unit" + (
            f", relative to its {facts.average}" if curve.centred else ""
        )
    if where:
        return f"{change} against {where}" + (" in the same group" if several else "")
    if not curve.centred:
        return f"{scale} with other terms at zero"
    return f"{scale} relative to {'each' if several else 'the'} curve's {facts.average}"


def curve_parts(facts: Facts, curve: Curve) -> list[Part]:
    sentences = [
        _values(facts, curve),
        f"The curve has {curve.edf:.1f} effective degrees of freedom.",
    ]
    if curve.multiplier and curve.centred:
        sentences.append(f"Each site adds its own coefficient of {curve.multiplier}.")
    return [" ".join([*sentences, _limits(facts, curve)]), curve_table(facts, curve)]


def level_parts(facts: Facts, groups: Groups, in_full: bool = False) -> list[Part]:
    """The levels' curves and the test of equality. `in_full` leaves no level or interval out."""
    curves, test = groups.curves, groups.equal
    opening = (
        f"{_values(facts, curves[0], several=True)} They leave out the effect of {curves[0].by} "
        "itself, so compare their shapes and not their heights."
    )
    verdict = f"The test that all have one shape was not run. {test.description}"
    if test.p_value is not None:
        shown = p_value(test.p_value).replace("<", "< ")
        shown = shown if shown.startswith("<") else f"= {shown}"
        verdict = f"The test that the {len(curves):,} curves have one shape gives p {shown}."
    titles = [f"{c.by} = {c.group}, with {c.edf:.1f} effective degrees of freedom" for c in curves]
    tables = _tables(facts, curves, titles, len(curves) <= FEW_GROUPS, in_full)
    return [opening, verdict, *tables]


def difference_title(groups: Groups) -> str:
    first = groups.curves[0]
    return f"Differences along {first.variable} from {first.by} = {first.group}"


def difference_parts(facts: Facts, groups: Groups, in_full: bool = False) -> list[Part]:
    curves = groups.differences
    opening = f"{_values(facts, curves[0])} They hold the effect of {curves[0].by} itself."
    if curves[0].reference is not None:
        opening = (
            f"{_values(facts, curves[0])} Each site has its own effect of {curves[0].by}, so only "
            "the shapes are compared."
        )
    if len(curves) > 1:
        opening += " No band allows for the number of levels compared."
    titles = [f"{curve.group} against {curve.against}" for curve in curves]
    return [opening, *_tables(facts, curves, titles, len(curves) < FEW_GROUPS, in_full)]


def curve_table(facts: Facts, curve: Curve) -> Table:
    table, level = curve.brief, percent(facts.level)
    if not curve.has_intervals:
        rows = [[exact(at), number(value)] for at, value in table.iloc[:, :2].to_numpy()]
        return Table([curve.variable, "estimate"], rows, ())
    rows, typical = [], table["se"].median()
    for at, value, error, *limits in table.to_numpy():
        unit = error * value if curve.ratio else typical
        pairs = zip(limits[::2], limits[1::2], strict=True)
        ranges = [interval(lower, upper, unit) if error else "" for lower, upper in pairs]
        rows.append([exact(at), number(value, unit), *ranges])
    header = [curve.variable, curve.ratio or "estimate", f"{level} interval", f"{level} band"]
    return Table([*header, "new site"] if curve.random else header, rows, ())


def _values(facts: Facts, curve: Curve, several: bool = False) -> str:
    compared = curve.reference is not None or curve.against is not None
    named = compared or curve.multiplier or facts.quantile is not None
    return f"Values are {'the ' if named else ''}{curve_meaning(facts, curve, several=several)}."


def _limits(facts: Facts, curve: Curve) -> str:
    if not curve.has_intervals:
        return "This fit gives no intervals: see the notes."
    text = "An interval holds at one value, and the band at all values at once."
    if curve.random:
        text += (
            f" Both are for the mean. The last column is the {percent(facts.level)} range for a "
            f"new site's true curve, without its {facts.site_level}."
        )
    return text


def _tables(
    facts: Facts, curves: Sequence[Curve], titles: Sequence[str], few: bool, in_full: bool
) -> list[Part]:
    titled = zip(titles, curves, strict=True)
    if few:
        parts = [p for title, curve in titled for p in (f"{title}:", curve_table(facts, curve))]
        return [_limits(facts, curves[0]), *parts]
    shown = curves if in_full else curves[:MOST_GROUPS]
    found: list[Part] = [f"At some values of {curves[0].variable}:", _row_each(shown)]
    if left := len(curves) - len(shown):
        found.append(f"The report has {count(left, 'more level')}.")
    if in_full:
        found.append(_limits(facts, curves[0]))
        found += [replace(curve_table(facts, curve), folded=title) for title, curve in titled]
    return found


def _row_each(curves: Sequence[Curve]) -> Table:
    first = curves[0]
    places = np.unique(np.linspace(0, len(first.brief) - 1, ROW_VALUES).round().astype(int))
    null, rows = float(bool(first.ratio)), []
    names = clip_apart([str(curve.group) for curve in curves], NAME_LETTERS)
    for name, curve in zip(names, curves, strict=True):
        brief = curve.brief.iloc[places]
        units = brief["se"] * brief["estimate"] if curve.ratio else brief["se"]
        last = f"{curve.edf:.1f}"
        if curve.against is not None:
            apart = (curve.table["band_lower"] > null) | (curve.table["band_upper"] < null)
            last = "-" if not curve.has_intervals else "yes" if apart.any() else "no"
        rows.append([name, *map(number, brief["estimate"], units), last])
    header = [clip(str(first.by), NAME_LETTERS), *map(exact, first.brief.iloc[places, 0])]
    return Table([*header, "edf" if first.against is None else f"band excludes {null:g}"], rows)
