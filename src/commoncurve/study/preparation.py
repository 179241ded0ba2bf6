"""Before a study: draft its codebook, and try a site's extract against its plan."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from commoncurve.data.sources import ReadOptions
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.syntax import Variable
from commoncurve.model.options import as_names
from commoncurve.study.analyses import check_plan, check_rows
from commoncurve.study.plans.codebook import drafted
from commoncurve.study.plans.extract import Extract, own_source, read_columns, read_extract
from commoncurve.study.plans.plan import Plan, make_plan
from commoncurve.study.protocol.folder import Folder, Place, site_name
from commoncurve.study.protocol.requests import latest_request


def draft_codebook(
    data: Any,
    columns: str | Sequence[str] | None = None,
    *,
    cluster: str | None = None,
    read: ReadOptions | None = None,
) -> dict[str, Any]:
    """A codebook for a table's `columns`, or for all of them, with ranges rounded outwards.

    It describes these rows, and every site will see it. So a person must check it, and widen it to
    what any site could hold. `cluster` names the column of people, if they have several rows.

    Examples:
        >>> cc.study.draft_codebook(rows, "w")
        {'w': {'range': (0.0, 1.0), 'median': (0.01, 0.99)}}
    """
    source = own_source(data, read)
    names = dict.fromkeys(
        [*(as_names(columns, "columns") or source.columns), *as_names(cluster, "cluster")]
    )
    found: dict[str, dict[str, Any]] = {}
    for name in names:
        try:
            found |= read_columns(source, [Variable(name, name, (name,), name == cluster)])
        except CommonCurveError:
            if columns or name == cluster:  # Otherwise it is a date or a remark, and gets no entry.
                raise
    return drafted(found, cluster)


def checked_extract(
    plan: Plan, site: str, data: Any, columns: Any, read: ReadOptions | None
) -> Extract:
    """The site's rows, with a note of how many each model can use."""
    check_plan(plan)
    extract = read_extract(plan, site, own_source(data, read), columns)
    counts = [
        f"{name!r} has {rows:,} complete rows." for name, rows in check_rows(plan, extract).items()
    ]
    return replace(
        extract, notes=[f"{len(extract.frame):,} rows fit the codebook.", *extract.notes, *counts]
    )


def check(
    study: Place,
    data: Any,
    *,
    site: str = "this site",
    columns: Any = None,
    read: ReadOptions | None = None,
) -> str:
    """Try a site's rows against a plan, and say what was found. Nothing is written or sent.

    Args:
        study: A plan's TOML file, or a study's folder with a request for `site`.
        data: The site's rows, as a table or files.
        columns: The site's own names, units and codes: a TOML file or a mapping, such as
            `{"age": "AGE_MONTHS / 12", "sex": {"from": "gender", "recode": {1: "M", 2: "F"}}}`.

    Examples:
        >>> plan = {"sites": ["a", "b"], "codebook": cc.study.draft_codebook(rows)}
        >>> status = cc.study.init("trial", "y ~ s(w)", **plan)
        >>> print(cc.study.check("trial", rows, site="a"))
        2,000 rows fit the codebook.
        'model' has 2,000 complete rows.
    """
    if isinstance(study, str | os.PathLike) and os.path.isdir(study):
        plan = latest_request(Folder(Path(study)), site_name(site)).request.terms.plan
    else:
        plan = make_plan(study, None, None, False, {})
    return "\n".join(checked_extract(plan, site_name(site), data, columns, read).notes)
