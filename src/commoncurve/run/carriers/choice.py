"""From the arguments of a fit to its carrier."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import accumulate
from numbers import Integral
from typing import Any

from commoncurve.data.imputations import refuse_stacked
from commoncurve.data.part import Part
from commoncurve.data.reading import with_series
from commoncurve.data.schema import Schema, resolve_schema
from commoncurve.data.sources import ReadOptions, open_source
from commoncurve.data.spread import Spread, here
from commoncurve.data.wide.apart import with_apart
from commoncurve.engine.messages.stacks import Message
from commoncurve.errors import CommonCurveError
from commoncurve.model.formula.parser import parse_formula
from commoncurve.model.options import Options
from commoncurve.run.carriers.batches import bundles
from commoncurve.run.carriers.blas import one_blas_thread
from commoncurve.run.carriers.carrier import Carrier, Runner
from commoncurve.run.carriers.cluster import ClusterRunner
from commoncurve.run.carriers.local import ThreadRunner, usable_cores
from commoncurve.run.carriers.pool import PoolRunner
from commoncurve.run.carriers.progress import Meter
from commoncurve.run.carriers.tasks import Job, Task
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
    _check_executor(executor)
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
        meter = stack.enter_context(closing(Meter.asked(progress, runner.local)))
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
        stack.enter_context(one_blas_thread())
        yield options, Carrier(source, schema, runner, meter)


@contextmanager
def open_spread(executor: Any) -> Iterator[Spread]:
    """Yield what runs the work of `predict` or `margins`, and then release any workers."""
    _check_executor(executor)
    if executor is None:
        yield here
        return

    def spread(work: Callable[..., Any], parts: list[Part], schema: Schema) -> Iterator[Any]:
        runs = list(bundles(parts))
        firsts = accumulate(map(len, runs), initial=0)
        jobs = (Job(run, schema, False, 0, partial(work, next(firsts))) for run in runs)
        tasks = (Task(Message(names=[]), job, 1 / len(runs)) for job in jobs)
        results = stack.enter_context(closing(runner.run(tasks, len(runs), True, Meter())))
        return (answers[0] for _, answers in results)

    with ExitStack() as stack:
        stack.callback((runner := _runner(executor, None)).close)
        if _is_client(executor):
            stack.enter_context(executor.as_current())
        yield spread


def _check_executor(executor: object) -> None:
    if not (executor is None or isinstance(executor, Executor) or _is_client(executor)):
        raise CommonCurveError(
            "executor must be a concurrent.futures.Executor or a dask.distributed.Client, not "
            f"{executor!r}."
        )


def _is_client(executor: object) -> bool:
    return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))


def _runner(executor: Any, threads: int | None) -> Runner:
    if _is_client(executor):
        return ClusterRunner(executor)
    lanes = int(threads or getattr(executor, "_max_workers", None) or usable_cores())
    if executor is None or type(executor) is ThreadPoolExecutor:
        return ThreadRunner(lanes, executor)
    return PoolRunner(executor, lanes)
