"""From the arguments of a fit to its carrier."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from numbers import Integral
from typing import Any

from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.reading import with_series
from commoncurve.data.schema import resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.wide.apart import with_apart
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.run.carriers.blas import one_blas_thread
from commoncurve.run.carriers.carrier import Carrier, Runner
from commoncurve.run.carriers.cluster import ClusterRunner
from commoncurve.run.carriers.local import ThreadRunner, usable_cores
from commoncurve.run.carriers.pool import PoolRunner
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.dispatch.methods import check_supported


@contextmanager
def open_carrier(
    data: Any,
    read: ReadOptions,
    options: Options,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
    apart: Any = None,
    ids: tuple[str, ...] = (),
    family_given: bool = False,
    exclude: tuple[str, ...] = (),
) -> Iterator[tuple[Options, Carrier]]:
    """Yield the options as `placed` and the carrier of one fit, and then release all that it kept.

    `apart` holds the sparse columns, if the data do not, and the columns `ids` match their rows.
    `exclude` leaves some of them out.
    """
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise CommonCurveError(f"threads must be a whole number, at least 1, not {threads!r}.")
    if not (executor is None or isinstance(executor, Executor) or _is_client(executor)):
        raise CommonCurveError(
            "executor must be a concurrent.futures.Executor or a dask.distributed.Client, not "
            f"{executor!r}."
        )
    source = open_source(data, read)
    options = options.outcome_family.placed(options, source.named_sites)
    check_supported(options)
    if apart is not None:
        terms = parse_formula(options.formula).predictors
        source = with_apart(source, apart, ids, [c for v in terms for c in v.columns])
    lazy = any(part.delayed is not None for part in source.parts)
    if executor is None and lazy and "distributed" in sys.modules:
        with suppress(ValueError):  # The partitions are computed where Dask itself would.
            executor = sys.modules["distributed"].default_client()
    with ExitStack() as stack:
        runner = _runner(executor, threads)
        stack.callback(runner.close)
        with executor.as_current() if lazy and _is_client(executor) else nullcontext():
            schema = resolve_schema(source, options, family_given, exclude)
            terms_use = [column for v in options.variables for column in v.columns]
            refuse_stacked(
                source, [*terms_use, *filter(None, [options.imputation])], options.condition
            )
        if lazy and hasattr(data, "iloc"):  # Lets Dask leave the other columns unread.
            source = open_source(data.iloc[:, source.parts[0].positions(schema.columns)], read)
        with executor.as_current() if lazy and _is_client(executor) else nullcontext():
            schema = with_series(source.parts, schema, parse_formula(options.formula).lags)
        meter = Meter.asked(progress, runner.local)
        stack.callback(meter.close)
        stack.enter_context(one_blas_thread())
        yield options, Carrier(source, schema, runner, meter)


def _is_client(executor: object) -> bool:
    return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))


def _runner(executor: Any, threads: int | None) -> Runner:
    if _is_client(executor):
        return ClusterRunner(executor)
    lanes = int(threads or getattr(executor, "_max_workers", None) or usable_cores())
    if executor is None or type(executor) is ThreadPoolExecutor:
        return ThreadRunner(lanes, executor)
    return PoolRunner(executor, lanes)
