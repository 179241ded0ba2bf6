"""The files of the command's `--out` folder, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from commoncurve.families import FAMILIES
from commoncurve.model.events import with_event_column
from commoncurve.report import sections
from commoncurve.report.plots import svg
from commoncurve.report.sections.profile import picture
from commoncurve.report.sections.surfaces import pictures
from commoncurve.report.sheets import to_csv
from commoncurve.report.view import View
from commoncurve.storage.file import to_json


def _curves(view: View) -> pd.DataFrame | None:
    """One curve's table or, stacked under the columns `smooth` and `at`, those of several."""
    tables = [curve.at() for curve in view.curves]
    if len(tables) == 1:
        return tables[0]
    named = zip(tables, view.fit.smooths, strict=True)
    return _stacked([_headed(table, ["at"], smooth=name) for table, name in named])


def _differences(view: View) -> pd.DataFrame | None:
    """Each level's curve against the first's. A `reference` is where both were set to agree."""
    tables = [
        _headed(
            curve.at(),
            ["at"],
            smooth=groups.term,
            by=curve.group,
            against=curve.against,
            measure=curve.ratio or "difference",
            reference=float("nan" if curve.reference is None else curve.reference),
        )
        for groups in view.groups
        for curve in groups.differences
    ]
    return _stacked(tables)


def _surfaces(view: View) -> pd.DataFrame | None:
    """One surface's table or, stacked under `smooth`, `at_1` and `at_2`, those of several."""
    if len(view.surfaces) == 1:
        return view.surfaces[0].table
    tables = [
        _headed(each.table, [f"at_{k + 1}" for k in range(len(each.variables))], smooth=name)
        for each, name in zip(view.surfaces, view.fit.surfaces, strict=True)
    ]
    return _stacked(tables)


def _surface_picture(view: View) -> bytes | None:
    """A panel for each surface."""
    found = [each for surface in view.surfaces for each in pictures(surface)]
    panels = [panel for each in found for panel in each.panels]
    return svg.as_svg(replace(found[0], panels=panels)) if found else None


def _check(name: str, view: View) -> pd.DataFrame | None:
    """The family's test of this name for each term, and then for all together."""
    for check, test in view.tests.checks.items():
        if check.file == name:
            rows = [] if test.table is None else test.table.to_dict("records")
            note = f"not tested: {test.description}" * (test.table is None)
            rows.append({"term": "(all terms)", "p_value": test.p_value, "note": note})
            return pd.DataFrame(rows, columns=["term", "df", "statistic", "p_value", "note"])
    return None


def _margins(view: View) -> pd.DataFrame | None:
    """The tables of margins, stacked under a first column that says what each row holds."""
    stacked, names = _stacked([each.whole for each in view.margins]), []
    for each in view.margins:
        words = [word for word in (each.measure, each.scale) if word != "mean"]
        names += [" ".join(words) or view.words.prediction] * len(each.table)
    if stacked is not None:
        stacked = stacked[
            [*view.margins[-1].whole, *stacked.columns.drop(view.margins[-1].whole.columns)]
        ]
        stacked.insert(0, "(measure)" if "measure" in stacked else "measure", names)
    return stacked


def _nonlinearity(view: View) -> pd.DataFrame | None:
    rows = [(view.fit.smooths[s], t.p_value, t.description) for s, t in view.tests.linear.items()]
    return pd.DataFrame(rows, columns=["smooth", "p_value", "test"]) if rows else None


def _headed(table: pd.DataFrame, places: list[str], **first: object) -> pd.DataFrame:
    """Call the leading columns `places`, and put the `first` before them."""
    table = table.set_axis([*places, *table.columns[len(places) :]], axis="columns")
    return table.assign(**first)[[*first, *table.columns]]


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame | None:
    return pd.concat(tables, ignore_index=True) if tables else None


def makers() -> dict[str, Callable[[View], pd.DataFrame | bytes | None]]:
    """Every file that any fit can have. Its maker gives None for a fit that has no such file."""
    checks = [check.file for each in FAMILIES.values() for check in each.wording.checks]
    return {
        "curve.csv": _curves,
        "differences.csv": _differences,
        "surface.csv": _surfaces,
        "surface.svg": _surface_picture,
        "coefficients.csv": lambda view: view.coefficients,
        "table.csv": lambda view: view.paper,
        "term_tests.csv": lambda view: view.tests.terms,
        "nonlinearity.csv": _nonlinearity,
        **{name: partial(_check, name) for name in checks},
        "extremes.csv": lambda view: _stacked([curve.extremes for curve in view.curves]),
        "variance_components.csv": lambda view: view.components,
        "group_effects.csv": lambda view: (
            view.fit.group_effects(level=view.level) if view.grouping else None
        ),
        "profile.csv": lambda view: view.profile,
        "funnel.svg": lambda view: (
            None if view.profile is None else svg.as_svg(picture(view.profile))
        ),
        "contrast.csv": lambda view: view.contrast,
        "attributable.csv": lambda view: view.attributable,
        "margins.csv": _margins,
        "fit.json": lambda view: to_json(view.estimate),
        "report.html": lambda view: sections.report(view).encode(),
    }


def contents(view: View) -> dict[str, bytes]:
    made = {name: found for name, make in makers().items() if (found := make(view)) is not None}
    return {name: _bytes(view, each) for name, each in made.items()}


def _bytes(view: View, made: pd.DataFrame | bytes) -> bytes:
    """A file of estimates says which value is the event."""
    if isinstance(made, bytes):
        return made
    return to_csv(with_event_column(made, view.estimate.model) if "estimate" in made else made)
