"""The functions that users call: check the arguments, open the data, and run the estimator."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from msgspec import structs

from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.wide.apart import is_apart
from commoncurve.engine.fitting.census import small_sites_advice
from commoncurve.engine.fitting.estimate import Estimate
from commoncurve.errors import CommonCurveError, CommonCurveWarning, listing
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options, as_names, check_column, check_subset, make_options
from commoncurve.result import Fit
from commoncurve.run.carriers.carrier import Carrier
from commoncurve.run.carriers.choice import open_carrier
from commoncurve.run.dispatch.methods import run

if TYPE_CHECKING:
    from commoncurve.report.comparison import Comparison
    from commoncurve.result.many import Fits


def fit(
    formula: str,
    data: Any,
    *,
    site: str | None = None,
    splits: int = 1,
    sparse: Any = None,
    id: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    shared: str | Sequence[str] | None = None,
    random: str | Sequence[str] | None = None,
    intercept: str = "site",
    method: str = "pooled",
    vcov: str = "robust",
    cluster: str | None = None,
    family: str = "gaussian",
    quantile: float | None = None,
    weights: str | None = None,
    strata: str | None = None,
    subset: str | None = None,
    imputation: str | None = None,
    time: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    read: ReadOptions | None = None,
) -> Fit:
    """Fit y = f(w) + x'beta(site) + noise, with one curve f for all sites.

    Args:
        formula: Such as `"sbp ~ s(age) + sex"`. It is parsed, and never evaluated as Python.
        data: A pandas, Polars, Arrow or Dask table; a path, glob or folder of files; or a mapping
            from site name to one of those.
        site: The column that names each row's site. Without it, the fit is the plain one of R.
        splits: Random pieces of each site, for the averaging methods to fit apart.
        sparse: Many numeric columns to select from: names, or a pattern such as `"snp_*"`. Or
            the columns themselves, as a NumPy or SciPy matrix, a table, a file or a PLINK `.bed`;
            or a mapping from site name to one of those.
        id: The column, or columns, that name the person. They find each row in a table or file
            given as `sparse`, which is otherwise matched by position. With `Surv(...)`, margins
            take each person's first row, and one column is the default of `cluster`.
        exclude: Sparse columns to leave out: names, patterns, or windows of a PLINK `.bim` such as
            `"4:84-87Mb"` and `"rs123+-500kb"`.
        shared: Formula terms with one coefficient for all sites, or `"*"` for all that are
            not random.
        random: Terms, and curves such as `"s(age)"`, that vary between sites about a mean.
        intercept: `"site"` for one at each site and a curve of mean zero, `"random"` to draw those
            from a normal distribution, or `"common"`, where the first curve holds the level.
        method: `"pooled"`, `"average"`, `"projected"`, `"plugin"` or `"naive"`.
        vcov: `"robust"`; `"model"`, to assume the same noise in every row and a known smoothness;
            `"likelihood"`, which allows for the smoothness and is the default for frailties and
            matched sets; or `"hc0"`, for robust errors with no correction, as `coxph` gives.
        cluster: A column whose equal labels mark rows that may be correlated.
        family: `"gaussian"`, `"binomial"`, `"poisson"`, `"negative_binomial"`, `"gamma"`,
            `"ordinal"` or `"quantile"`; or `"conditional_logistic"`, with matched sets as `site`. A
            response `Surv(...)` gives `"cox"` or takes `"fine_gray"`, and `cbind(...)` gives
            `"quasibinomial"`.
        quantile: Which quantile, with `family="quantile"`. The default is the median.
        weights: A column of sampling weights.
        strata: The column of a survey's strata. Within each, `cluster` names the sampling units.
        subset: A condition that rows must meet, such as `"age >= 20 & sex == 'F'"`. The others
            still count in a survey's design.
        imputation: The column that numbers stacked imputations, such as `".imp"`. Each is fitted,
            and all results are pooled. Number 0, the incomplete original, is left out.
        time: The column of dates or whole numbers that lags follow. Errors then allow for
            correlation in time and across sites, unless `cluster` or `vcov` says otherwise.
        executor: A `concurrent.futures.Executor` or a Dask `Client` to do the reading and summing.
        threads: The cores to use. The default is all that this process may.
        seed: Decides splits, folds and simulated critical values.
        progress: Whether to draw a bar. By default, only on a terminal or in a notebook.
        read: What cannot be detected about files, such as their encoding.

    Examples:
        >>> cc.fit("y ~ s(w) + x", rows, site="site", shared="x")
        <Fit 'y ~ s(w) + x': 2,000 rows at 4 site(s), edf 17.1>
    """
    read = read or ReadOptions()
    apart = sparse if is_apart(sparse, read) else None
    options = make_options(
        formula,
        site=site,
        splits=splits,
        sparse=sparse if apart is None else "*",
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
        seed=seed,
    )
    if (ids := as_names(id, "id")) and apart is None:
        if options.sparse or not options.outcome_family.people(ids):
            raise CommonCurveError(
                "id= finds rows in a second table or file, but sparse= gives no table, and no path "
                "at which there is a file. For errors that allow for a person's rows, use cluster=."
            )
        options = _with_people(options, ids)
    if (left_out := as_names(exclude, "exclude")) and not options.sparse:
        raise CommonCurveError("exclude= leaves out sparse columns, but there is no sparse=.")
    given = family != Options(formula=formula).family
    with open_carrier(
        data, read, options, executor, threads, progress, apart, ids, given, left_out
    ) as (options, carrier):
        estimate = _with_match(run(options, carrier), carrier, ids, left_out)
    if unused := [name for name, count in estimate.accounts.used.items() if not count]:
        message = f"No rows were used from {listing(unused)}. The table of rows gives the causes."
        message = f"{message} {small_sites_advice(estimate.accounts)}".strip()
        warnings.warn(message, CommonCurveWarning, stacklevel=2)
    return Fit(estimate)


def fit_many(
    formula: str,
    data: Any,
    outcomes: Any,
    *,
    site: str | None = None,
    id: str | Sequence[str] | None = None,
    shared: str | Sequence[str] | None = None,
    intercept: str = "site",
    subset: str | None = None,
    progress: bool | None = None,
    read: ReadOptions | None = None,
) -> "Fits":
    """Fit one model to each of many measurements, as `fit` would, in far less time.

    Args:
        formula: The right side alone, such as `"~ s(age) + sex"`.
        data: The rows, in any form that `fit` takes but a Dask table.
        outcomes: Names, or a pattern such as `"gene_*"`. Or the columns themselves, as a matrix, a
            table or a file. Each outcome uses the rows that have it.
        id: The column, or columns, that find each row in a table or file given as `outcomes`,
            which is otherwise matched by position.
        site, shared, intercept, subset, progress, read: As in `fit`.

    Examples:
        >>> cc.fit_many("~ s(w)", rows, outcomes=["x", "y"], site="site")
        <Fits '~ s(w)': 2 outcomes, 2,000 rows at 4 site(s)>
    """
    from commoncurve.data.wide.outcomes import as_outcomes
    from commoncurve.result.many import Fits
    from commoncurve.run.dispatch.many import fit_outcomes, options_for_many

    given = {"site": site, "shared": shared, "intercept": intercept, "subset": subset}
    with as_outcomes():
        options, source = options_for_many(formula, given), open_source(data, read or ReadOptions())
        found = fit_outcomes(options, source, outcomes, as_names(id, "id"), progress)
    if found.failed:
        name, reason = next(iter(found.failed.items()))
        message = f"{len(found.failed):,} outcome(s) have no fit: see `failed`. For {name!r}:"
        warnings.warn(f"{message} {reason}", CommonCurveWarning, stacklevel=2)
    return Fits(found)


def describe(
    data: Any,
    columns: str | Sequence[str],
    by: str | None = None,
    *,
    weights: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    subset: str | None = None,
    imputation: str | None = None,
    formatted: bool = False,
    read: ReadOptions | None = None,
) -> pd.DataFrame:
    """A paper's first table: each number's mean, SD and quartiles, and each level's count.

    Args:
        data: The rows, in any form that `fit` takes. They are read once, in parts.
        columns: Names, or expressions such as `"age >= 65"`. `"C(stage)"` counts a number's values.
        by: A column that divides the rows into groups, or `"site"` for the names of a mapping.
        weights, strata, cluster, subset, imputation: As in `fit`. With weights, every figure but
            the counts describes the population. Any of these but `subset` adds the `se` of each
            mean and percentage.
        formatted: Give text such as `"62.1 (11.3)"`, with a column for each group.
        read: What cannot be detected about files, such as their encoding.

    Examples:
        >>> cc.describe(rows, ["w", "y > 0"], formatted=True)
          variable        figure                 (all)
        0        w     mean (SD)         0.499 (0.291)
        1        w  median (IQR)  0.497 (0.247, 0.756)
        2    y > 0         False           588 (29.4%)
        3    y > 0          True         1,412 (70.6%)
    """
    from commoncurve.inference.tallies import describe_source
    from commoncurve.report.first_table import as_text

    source = open_source(data, read or ReadOptions())
    design = {"weights": weights, "strata": strata, "cluster": cluster, "imputation": imputation}
    for option, name in design.items():
        check_column(option, name)
    table = describe_source(source, as_names(columns, "columns"), by, check_subset(subset), design)
    return as_text(table) if formatted else table


def compare(fits: Mapping[str, Fit], *, rank: bool = True) -> "Comparison":
    """Set fits side by side: their statistics, their shared terms, and their curves in one plot.

    With weights, clusters or imputations, the AIC is Lumley and Scott's (2015) for surveys.

    Args:
        fits: Each under a name, as in `{"crude": first, "adjusted": second}`.
        rank: Give each one's AIC. Fits of different rows cannot be ranked, and are then an error.

    Examples:
        >>> line = cc.fit("y ~ w + x", rows, site="site", shared="*")
        >>> cc.compare({"line": line, "curve": fit}).statistics[["model", "delta_aic"]].round(-1)
           model  delta_aic
        0   line     1500.0
        1  curve        0.0
    """
    from commoncurve.report.comparison import Comparison

    return Comparison(fits, rank)


def _with_people(options: Options, ids: tuple[str, ...]) -> Options:
    """A person's rows are one cluster, unless random effects already tie them."""
    grouped = parse_formula(options.formula).groups or options.intercept == "random"
    if options.cluster_column or grouped or not options.robust:
        return options
    if len(ids) > 1:
        raise CommonCurveError("With several columns in id=, name the person's in cluster= too.")
    return structs.replace(options, cluster=ids[0])


def _with_match(
    estimate: Estimate, carrier: Carrier, ids: tuple[str, ...], exclude: tuple[str, ...]
) -> Estimate:
    """Add what only the readers know: the ids, the counted alleles, and what was left out."""
    estimate = structs.replace(estimate, ids=estimate.model.family.people(ids))
    if (sparse := estimate.sparse) is not None:
        names = sparse.names if carrier.alleles else []
        alleles = [carrier.alleles.get(name, "") for name in names]
        sparse = structs.replace(sparse, ids=ids, alleles=alleles, excluded=carrier.excluded)
        estimate = structs.replace(estimate, sparse=sparse)
    if exclude:
        note = f"{carrier.excluded:,} sparse column(s) were left out, for {listing(exclude)}."
        estimate = structs.replace(estimate, notes=[*estimate.notes, note])
    if carrier.spare_rows:
        note = f"{carrier.spare_rows:,} id(s) in sparse= have no row in the data."
        estimate = structs.replace(estimate, notes=[*estimate.notes, note])
    return estimate
