"""Each surface: its picture, a short table, and the tests of its shape."""

from collections.abc import Iterator
from functools import partial

from commoncurve.report.document import Form, Part, Picture, Section, Table
from commoncurve.report.hypotheses import verdict
from commoncurve.report.plots.surface import draw_surface
from commoncurve.report.plots.theme import THEME
from commoncurve.report.surfaces import Surface
from commoncurve.report.text import clip_apart, count, exact, interval, number, percent
from commoncurve.report.view import View

CLAIMS = {"flat": "flat", "additive": "additive (a sum of a curve in each variable)"}


def sections(view: View, form: Form) -> Iterator[Section]:
    for surface in view.surfaces:
        article = view.words.article if surface.reference is None else "the "
        opening = (
            f"Values are {article}{surface.meaning()}. The surface has {surface.fitted.edf:.1f} "
            "effective degrees of freedom. An interval holds at one point, and the band at all "
            "points at once."
        )
        tests = view.tests.surfaces.get(surface.term.title, {})
        verdicts = [verdict(f"it is {CLAIMS[null]}", test) for null, test in tests.items()]
        parts = [
            *pictures(surface),
            opening,
            *[" ".join(verdicts)] * bool(verdicts),
            *_values(surface),
        ]
        yield Section(surface.name, parts)


def pictures(surface: Surface) -> list[Picture]:
    """Contours need two variables."""
    if len(surface.variables) != 2:
        return []
    caption = (
        f"{surface.name}. Any black line bounds a region where the {percent(surface.level)} "
        f"simultaneous band lies wholly above or below {int(bool(surface.ratio))}."
    )
    if surface.table["rows_near"].lt(1).any():
        caption += " Grey covers the places with no rows near, where the surface is a guess."
    return [Picture([partial(draw_surface, surface=surface)], THEME.surface_height, caption)]


def _values(surface: Surface) -> list[Part]:
    """Points with no rows near are left out, unless all are such."""
    table, width = surface.brief(), len(surface.variables)
    empty = table["rows_near"] < 1
    shown = table if empty.all() else table[~empty]
    rows, typical = [], shown["se"].median()
    for point, r in zip(
        shown.iloc[:, :width].to_numpy(), shown.iloc[:, width:].itertuples(), strict=True
    ):
        unit = r.se * r.estimate if surface.ratio else typical
        pairs = (r.lower, r.upper), (r.band_lower, r.band_upper)
        limits = [interval(lower, upper, unit) if r.se else "" for lower, upper in pairs]
        rows.append([*map(exact, point), number(r.estimate, unit), *limits])
    level = percent(surface.level)
    names = clip_apart(surface.variables, THEME.name_letters)
    header = [*names, surface.ratio or "estimate", f"{level} interval", f"{level} band"]
    parts: list[Part] = [Table(header, rows, ())]
    if empty.all():
        parts.append("No rows lie near these points, so the values are guesses.")
    elif empty.any():
        parts.append(f"The table leaves out {count(empty.sum(), 'point')} with no rows near.")
    return parts
