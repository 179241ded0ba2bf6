"""`fit`: freeze the options, open the data, and run an estimator over a carrier."""

import warnings
from collections.abc import Sequence
from typing import Any

from commoncurve.carriers.choice import open_carrier
from commoncurve.data.sources import ReadOptions
from commoncurve.dispatch.methods import check_supported, run
from commoncurve.errors import CommonCurveWarning, listing
from commoncurve.model.options import make_options
from commoncurve.result import Fit


def fit(
    formula: str,
    data: Any,
    *,
    site: str | None = None,
    splits: int = 1,
    sparse: str | Sequence[str] | None = None,
    shared: str | Sequence[str] | None = None,
    intercept: str = "site",
    method: str = "pooled",
    vcov: str = "robust",
    cluster: str | None = None,
    family: str = "gaussian",
    weights: str | None = None,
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
        site: The column that names each row's site.
        splits: Random pieces of each site, for the averaging methods to fit apart.
        sparse: Many numeric columns to select from: names, or a pattern such as `"snp_*"`.
        shared: Formula terms with one coefficient for all sites, or `"*"` for all of them.
        intercept: `"site"` for one at each site and a curve of mean zero, or `"common"`.
        method: `"pooled"`, `"average"`, `"projected"`, `"plugin"` or `"naive"`.
        vcov: `"robust"`, or `"model"` to assume the same noise in every row.
        cluster: A column whose equal labels mark rows that may be correlated.
        family: `"gaussian"`, `"binomial"` or `"poisson"`.
        weights: A column of sampling weights.
        executor: A `concurrent.futures.Executor` or a Dask `Client` to do the reading and summing.
        threads: The cores to use. The default is all that this process may.
        seed: Decides splits, folds and simulated critical values.
        progress: Whether to draw a bar. By default, only on a terminal or in a notebook.
        read: What cannot be detected about files, such as their encoding.
    """
    options = make_options(
        formula,
        site=site,
        splits=splits,
        sparse=sparse,
        shared=shared,
        intercept=intercept,
        method=method,
        vcov=vcov,
        cluster=cluster,
        family=family,
        weights=weights,
        seed=seed,
    )
    check_supported(options)
    with open_carrier(data, read or ReadOptions(), options, executor, threads, progress) as carrier:
        estimate = run(options, carrier)
    if unused := [name for name, count in estimate.accounts.used.items() if not count]:
        message = f"No rows were used from {listing(unused)}. The table of rows gives the causes."
        warnings.warn(message, CommonCurveWarning, stacklevel=2)
    return Fit(estimate)
