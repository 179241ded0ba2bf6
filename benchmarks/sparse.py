"""The default fit at N = p = 5,000 and 10 sites: against cv.glmnet, and as p grows tenfold."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import commoncurve as cc
from benchmarks.common import best_of, peak_mebibytes
from benchmarks.lasso import cv_glmnet, paper_site

ROWS, SITES, COLUMNS = 5_000, 10, 5_000


def default_fit(p: int) -> Callable[[], cc.Fit]:
    drawn = cc.simulate("paper", n=ROWS, sites=SITES, p=p)
    return lambda: cc.fit(drawn.formula, drawn.data, threads=1, **drawn.options)


def pool_seconds() -> tuple[float, float]:
    """The default fit on two threads, and on a pool of two processes that has started."""
    drawn = cc.simulate("paper", n=ROWS, sites=SITES, p=COLUMNS)
    fit = partial(cc.fit, drawn.formula, drawn.data, **drawn.options)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        return best_of(partial(fit, threads=2)), best_of(partial(fit, executor=pool))


def run() -> list[tuple[str, str]]:
    """Time ours (the best of 3 runs), and the paper's 8 lassos at one of the 10 equal sites."""
    narrow, wide = default_fit(COLUMNS), default_fit(10 * COLUMNS)
    seconds, wide_seconds = best_of(narrow, 3), best_of(wide, 3)
    memory, wide_memory = peak_mebibytes(narrow), peak_mebibytes(wide)
    peer = SITES * cv_glmnet(paper_site(ROWS // SITES, COLUMNS))["seconds"]
    threads, pool = pool_seconds()
    return [
        ("On a pool of 2 processes", f"{pool:.2f} s, {pool / threads:.2f} times 2 threads"),
        ("Default fit, N = p = 5,000, 10 sites, one thread", f"{seconds:.2f} s"),
        ("The paper's estimator on cv.glmnet: 10 times one site", f"{peer:.0f} s"),
        ("Speed against it", f"{peer / seconds:.0f} times"),
        ("Peak memory beyond the table", f"{memory:.0f} MiB"),
        ("Time at p = 50,000", f"{wide_seconds:.1f} s, {wide_seconds / seconds:.1f} times"),
        ("Memory at p = 50,000", f"{wide_memory:.0f} MiB, {wide_memory / memory:.1f} times"),
    ]
