"""The tests of shapes and of terms, and those that the family brings."""

from collections.abc import Iterator

import pandas as pd

from commoncurve.report.document import Form, Part, Section, Table
from commoncurve.report.hypotheses import ran
from commoncurve.report.text import degrees, p_value
from commoncurve.report.view import INTERCEPT, View


def sections(view: View, form: Form) -> Iterator[Section]:
    parts = _shapes(view)
    if len(terms := view.tests.terms):
        parts += [
            "Each term as a whole, against the hypothesis that it has no effect:",
            _table(terms),
        ]
    yield Section("Tests", parts)
    for check, test in view.tests.checks.items():
        if test.table is None:
            yield Section(check.title, [f"Not tested. {test.description}"])
        else:
            table = _table(test.table, ["all terms together", "", p_value(test.p_value), ""])
            yield Section(check.title, [f"{test.description} {check.read}", table])


def _shapes(view: View) -> list[Part]:
    tests = view.tests
    asked = [(f"{groups.name} have one shape", tests.equal[groups.term]) for groups in view.groups]
    for s, flat in tests.flat.items():
        curve = view.curves[s]
        null = "constant" if curve.multiplier else "flat" if curve.centred else "zero"
        name = f"The curve in {curve.variable}" if curve.random else curve.name
        asked += [
            (f"{curve.name} is {null}", flat),
            (f"{curve.name} is a straight line", tests.linear[s]),
            (f"{name} is the same at every site", tests.common[s]),
        ]
    for surface in view.surfaces:
        found = tests.surfaces.get(surface.term.title, {})
        asked += [(f"{surface.name} is {null}", test) for null, test in found.items()]
    differ = tests.heterogeneity
    level_only = differ.table is not None and differ.table["term"].tolist() == [INTERCEPT]
    subject = "The intercept" if level_only else "Each linear term that may differ"
    asked.append((f"{subject} is the same at every site", differ))
    if view.estimate.between is not None:
        asked.append(("Effects within sites are those between them", view.fit.test_within()))
    rows = [
        [claim, p_value(test.p_value) if ran(test) else "not tested", test.description]
        for claim, test in asked
    ]
    return [
        "A small p-value is evidence against the hypothesis. With many rows, a difference too "
        "slight to matter can have one, so read the tests beside the plots.",
        Table(["hypothesis", "p", "test"], rows, (0, 2)),
        *(
            f"{groups.name} are too many to test each for a straight line, or between sites. For "
            "one level, pass by= to test_curve or test_common_curve."
            for groups in view.groups
            if groups.many
        ),
    ]


def _table(tests: pd.DataFrame, *more: list[str]) -> Table:
    rows = [[r.term, degrees(r.df), p_value(r.p_value), r.note] for r in tests.itertuples()]
    width = 4 if any(row[-1] for row in rows) else 3
    return Table(["term", "df", "p", "note"][:width], [r[:width] for r in (*rows, *more)], (0, 3))
