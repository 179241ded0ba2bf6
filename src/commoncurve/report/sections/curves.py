"""Curves in words, pictures and short tables: one alone, or those of a factor's levels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from commoncurve.report.curves import MOST_APART, Curve, Groups
from commoncurve.report.document import SUMMARY, Form, Part, Picture, Section, Table, long_table
from commoncurve.report.hypotheses import ran, verdict
from commoncurve.report.plots.curves import draw_curves, height
from commoncurve.report.plots.sites import draw_sites
from commoncurve.report.plots.theme import THEME
from commoncurve.report.text import clip, clip_apart, count, exact, interval, number, percent, some
from commoncurve.report.view import View


def sections(view: View, form: Form) -> Iterator[Section]:
    for smooth in view.smooths:
        if isinstance(smooth, Curve):
            yield _alone(view, form, smooth)
        else:
            yield _levels(view, form, smooth)
            yield _differences(view, form, smooth)


def _alone(view: View, form: Form, curve: Curve) -> Section:
    sentences = [
        _values(view, curve),
        f"The curve has {curve.fitted.edf:.1f} effective degrees of freedom.",
        *variants([curve]),
    ]
    if ran(straight := view.tests.linear[curve.s]):
        sentences.append(verdict("it is a straight line", straight))
    if curve.multiplier and curve.centred:
        sentences.append(f"Each site adds its own coefficient of {curve.multiplier}.")
    parts: list[Part] = [
        _picture([curve], curve.name),
        " ".join([*sentences, _limits(view, curve)]),
        _table(curve),
        *_extremes(form, [curve]),
    ]
    if curve.random:
        caption = (
            f"Each site's curve in {curve.variable}, without its {view.words.site_level}. The "
            "curves are shrunken towards the mean, so they vary less than the true ones."
        )
        if curve.has_intervals:
            caption += " At each value, the shading is where a new site's true curve would lie."
        parts.append(Picture([partial(draw_sites, curve=curve)], height([curve]), caption))
    return Section(curve.name, parts)


def _levels(view: View, form: Form, groups: Groups) -> Section:
    curves, test = groups.curves, view.tests.equal[groups.term]
    opening = (
        f"{_values(view, curves[0], several=True)} They leave out the effect of {curves[0].by} "
        "itself, so compare their shapes and not their heights."
    )
    which = f"the {len(curves):,} curves" if ran(test) else "all"
    equal = verdict(f"{which} have one shape", test)
    titles = [
        f"{c.by} = {c.group}, with {c.fitted.edf:.1f} effective degrees of freedom" for c in curves
    ]
    tables = _tables(view, form, groups, curves, titles)
    opening = " ".join([opening, *variants(curves)])
    parts = [_picture(curves, groups.name), opening, equal, *tables, *_extremes(form, curves)]
    return Section(groups.name, parts)


def variants(curves: Sequence[Curve]) -> Iterator[str]:
    """A sentence on each way of smoothing that was chosen, such as a log scale."""
    for variant in dict.fromkeys(curve.fitted.variant for curve in curves):
        groups = [str(curve.group) for curve in curves if curve.fitted.variant == variant]
        where = f" where {curves[0].by} is {some(groups)}" if len(groups) < len(curves) else ""
        if variant:
            yield f"The variable {curves[0].variable} was smoothed{where} with {variant}."


def _differences(view: View, form: Form, groups: Groups) -> Section:
    curves, first = groups.differences, groups.differences[0]
    title = f"Differences along {first.variable} from {first.by} = {first.against}"
    held = f"They hold the effect of {first.by} itself."
    if first.reference is not None:
        held = f"Each site has its own effect of {first.by}, so only the shapes are compared."
    opening = f"{_values(view, first)} {held}"
    if len(curves) > 1:
        opening += " No band allows for the number of levels compared."
    pictures = [_picture(curves, title)] if groups.many else [_picture([c], c.name) for c in curves]
    titles = [f"{curve.group} against {curve.against}" for curve in curves]
    return Section(title, [*pictures, opening, *_tables(view, form, groups, curves, titles)])


def _picture(curves: Sequence[Curve], name: str) -> Picture:
    rows = "the rows" if curves[0].group is None else "the rows of all groups"
    caption = f"{name}. The grey histogram shows where {rows} lie."
    if len(curves) > THEME.shaded:
        caption += " The intervals are in the tables below."
    return Picture([partial(draw_curves, curves=curves)], height(curves), caption)


def _values(view: View, curve: Curve, several: bool = False) -> str:
    named = curve.reference is not None or curve.against is not None or curve.multiplier
    return f"Values are {'the ' if named else view.words.article}{curve.meaning(several=several)}."


def _limits(view: View, curve: Curve) -> str:
    if not curve.has_intervals:
        return "This fit gives no intervals: see the notes."
    text = "An interval holds at one value, and the band at all values at once."
    if curve.random:
        text += (
            f" Both are for the mean. The last column is the {percent(view.level)} range for a "
            f"new site's true curve, without its {view.words.site_level}."
        )
    return text


def _tables(
    view: View, form: Form, groups: Groups, curves: Sequence[Curve], titles: Sequence[str]
) -> list[Part]:
    """A table for each of a few levels. More get a row each, and a page folds their tables."""
    titled = zip(titles, curves, strict=True)
    if len(groups.curves) < MOST_APART:
        parts = [part for title, curve in titled for part in (f"{title}:", _table(curve))]
        return [_limits(view, curves[0]), *parts]
    shown = curves[: form.terms] if form.text else curves
    found: list[Part] = [f"At some values of {curves[0].variable}:", _row_each(shown)]
    if left := len(curves) - len(shown):
        found.append(f"The report has {count(left, 'more level')}.")
    if not form.text:
        found.append(_limits(view, curves[0]))
        found += [replace(_table(curve), folded=title) for title, curve in titled]
    return found


def _table(curve: Curve) -> Table:
    table, level = curve.brief, percent(curve.level)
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


def _row_each(curves: Sequence[Curve]) -> Table:
    first = curves[0]
    places = np.unique(np.linspace(0, len(first.brief) - 1, SUMMARY.columns).round().astype(int))
    null, rows = float(bool(first.ratio)), []
    names = clip_apart([str(curve.group) for curve in curves], THEME.name_letters)
    for name, curve in zip(names, curves, strict=True):
        brief = curve.brief.iloc[places]
        units = brief["se"] * brief["estimate"] if curve.ratio else brief["se"]
        last = f"{curve.fitted.edf:.1f}"
        if curve.against is not None:
            apart = (curve.table["band_lower"] > null) | (curve.table["band_upper"] < null)
            last = "-" if not curve.has_intervals else "yes" if apart.any() else "no"
        rows.append([name, *map(number, brief["estimate"], units), last])
    header = [clip(str(first.by), THEME.name_letters), *map(exact, first.brief.iloc[places, 0])]
    return Table([*header, "edf" if first.against is None else f"band excludes {null:g}"], rows)


def _extremes(form: Form, shown: Sequence[Curve]) -> list[Table]:
    if not (form.report and all(curve.has_intervals for curve in shown)):
        return []
    rows, by = [], [str(shown[0].by)] if len(shown) > 1 else []
    for curve in shown:
        for r in curve.extremes.itertuples():
            unit, group = abs(r.upper - r.lower) / 4, [str(curve.group)] if by else []
            limits = interval(r.lower, r.upper, unit)
            rows.append([*group, r.extreme, number(r.estimate, unit), limits, r.note])
    header = [*by, "extreme", shown[0].variable, f"{percent(shown[0].level)} interval", "note"]
    return [long_table(header, rows, len(rows), "Extremes", words=1 + len(by))]
