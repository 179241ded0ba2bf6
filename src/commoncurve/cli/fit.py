"""`commoncurve fit`."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from commoncurve.cli import options as o
from commoncurve.cli.margins import Asked, two_settings
from commoncurve.cli.output import check_out, deliver
from commoncurve.errors import CommonCurveError

if TYPE_CHECKING:
    import pandas as pd

    from commoncurve.data.locations.files import File
    from commoncurve.data.read_options import ReadOptions
    from commoncurve.result import Fit


@o.reading
def fit(
    formula: o.Formula,
    data: o.Data,
    site: o.Site = None,
    site_per_file: o.SitePerFile = False,
    out: o.Out = None,
    reference: o.Reference = None,
    margins: o.Margins = None,
    margins_reference: o.MarginsReference = None,
    margins_scale: o.MarginsScale = None,
    margins_by: o.MarginsBy = None,
    margins_rows: o.MarginsRows = None,
    margins_times: o.MarginsTimes = None,
    margins_risk: o.MarginsRisk = False,
    margins_rmst: o.MarginsRmst = False,
    margins_undetermined: o.MarginsUndetermined = "error",
    contrast: o.Contrast = None,
    profile: o.Profile = False,
    attributable: o.Attributable = False,
    baselines: o.Baselines = True,
    level: o.Level = 0.95,
    family: o.Family = "gaussian",
    quantile: o.Quantile = None,
    shared: o.Shared = None,
    random: o.Random = None,
    sparse: o.SparseOrFile = None,
    id: o.Id = None,
    exclude: o.Exclude = None,
    cluster: o.Cluster = None,
    weights: o.Weights = None,
    strata: o.Strata = None,
    subset: o.Subset = None,
    imputation: o.Imputation = None,
    time: o.Time = None,
    vcov: o.Vcov = "robust",
    intercept: o.Intercept = "site",
    method: o.Method = "pooled",
    splits: o.Splits = 1,
    seed: o.Seed = 0,
    threads: o.Threads = None,
    scheduler: o.Scheduler = None,
    progress: o.Progress = None,
    *,
    read: "ReadOptions",
) -> None:
    """Fit a model to files, and print its summary.

    \b
    commoncurve fit "sbp ~ s(age) + sex" visits.csv --site hospital --out results
    """
    from commoncurve import api
    from commoncurve.model.formula.parser import parse_formula
    from commoncurve.report.references import reference_values
    from commoncurve.result import Fit

    anchors = o.references(reference)
    points = reference_values(formula, anchors)  # A misspelt curve should not cost a whole fit.
    exposures = {name: points.curves[name] for name in parse_formula(formula).lags if attributable}
    if attributable and not exposures:
        raise CommonCurveError("--attributable needs a curve with lags, such as s(temp, lag=21).")
    asked = Asked.of(
        formula,
        margins,
        margins_reference,
        margins_scale,
        margins_undetermined,
        margins_times,
        margins_risk,
        margins_rmst,
        margins_by,
        margins_rows,
    )
    settings = two_settings(formula, contrast)
    if profile and out is None:
        raise CommonCurveError("--profile needs --out, for its table and its funnel plot.")
    if site_per_file and site is not None:
        raise CommonCurveError("Give --site or --site-per-file, not both.")
    by_site, paths = sparse_files(sparse or [], read)
    if out is not None:
        check_out(out, local_inputs([*data, *paths], read))
    rows = by_name(find_files(data, read)) if site_per_file else data
    with connected(scheduler) as executor:
        result = api.fit(
            formula,
            rows,
            site=site,
            splits=splits,
            sparse=by_site or sparse,
            id=id,
            exclude=exclude,
            shared=shared,
            random=random,
            intercept=intercept,
            method=method,
            vcov=vcov,
            cluster=cluster,
            family=family,
            quantile=quantile,
            weights=weights,
            strata=strata,
            subset=subset,
            imputation=imputation,
            time=time,
            executor=executor,
            threads=threads,
            progress=progress,
            seed=seed,
            read=read,
        )
        family_of = result.estimate.model.family
        shown = result if baselines else Fit(family_of.without_baselines(result.estimate))
        try:
            tables = asked.tables(result, rows, level, read, by_site or paths or None, executor)
            compared = result.profile(rows, level, read=read) if profile else None
            difference = result.contrast(*settings, level) if settings else None
            due = _attributable(result, rows, exposures, level, read) if exposures else None
        except CommonCurveError:  # Margins that cannot be given do not cost the fit.
            deliver(shown, out, level, anchors)
            raise
    deliver(shown, out, level, anchors, tables, compared, difference, due)


def connected(scheduler: str | None) -> AbstractContextManager[Any]:
    """The executor of `--scheduler`, or None."""
    from commoncurve.run.carriers.cluster import connect

    return nullcontext() if scheduler is None else connect(scheduler)


def _attributable(
    fit: "Fit", rows: Any, exposures: dict[str, Any], level: float, read: "ReadOptions"
) -> "pd.DataFrame":
    """Each exposure's table, against its reference or else its minimum."""
    import pandas as pd

    tables = {}
    for name, given in exposures.items():
        found = fit.attributable(
            rows, "minimum" if given is None else given, level, name, read=read
        )
        tables[name, found.attrs["reference"]] = found
    return pd.concat(tables, names=["smooth", "reference"]).reset_index([0, 1])


def local_inputs(places: list[str], read: "ReadOptions") -> list[str]:
    """The files and folders on this machine that a command reads."""
    files = [file.path for file in find_files(places, read) if file.filesystem is None]
    return [*files, *filter(os.path.isdir, places)]


def find_files(data: list[str], read: "ReadOptions") -> list["File"]:
    from commoncurve.data.locations.files import File
    from commoncurve.data.locations.paths import find

    return [found for place in data for found in find(place, read) if isinstance(found, File)]


def sparse_files(texts: list[str], read: "ReadOptions") -> tuple[dict[str, list[str]], list[str]]:
    """The paths that `--sparse SITE=FILE` gives to each site, and all that `--sparse` names."""
    from commoncurve.data.wide.apart import is_apart

    pairs = [text.partition("=") for text in texts]
    # A path may have a folder such as chr=1, and an address a query.
    named = (path for site, _, path in pairs if "/" not in site)
    if all(map(os.path.exists, texts)) or not any(is_apart(path, read) for path in named):
        return {}, texts if is_apart(texts, read) else []
    by_site: dict[str, list[str]] = {}
    for site, equals, path in pairs:
        if not equals:
            raise CommonCurveError(f"--sparse {site} names no site. Write SITE=FILE for each.")
        by_site.setdefault(site, []).append(path)
    return by_site, [path for _, _, path in pairs]


def by_name(files: list["File"]) -> dict[str, "File"]:
    """Name each file's site by the file's name without its endings, such as `.csv.gz`."""
    from commoncurve.data.locations.files import suffixes

    sites: dict[str, File] = {}
    for file in files:
        path = Path(file.path)
        name = (path.with_suffix("") if suffixes(file.path)[1] else path).stem
        if sites.setdefault(name, file).name != file.name:
            raise CommonCurveError(
                f"--site-per-file would name both {sites[name].name} and {file.name} {name!r}."
            )
    return sites
