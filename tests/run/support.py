"""Data, comparisons and faults for the carriers' tests. Workers import this too."""

import json
import os
import pickle
import signal
import time
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import get_all_start_methods, get_context
from pathlib import Path

import numpy as np
import pandas as pd

from commoncurve.run.carriers import tasks

FORMULA = "y ~ s(w) + x + group"


def make_rows(rows=1200, sites=4, sparse=12, seed=0):
    """Sites of unequal size in random order, with a few gaps."""
    rng = np.random.default_rng(seed)
    site = rng.choice(sites, rows, p=np.arange(2, sites + 2) / np.arange(2, sites + 2).sum())
    w, x, g = rng.random(rows), rng.normal(size=rows), rng.normal(size=(sparse, rows))
    mean = np.sin(2 * np.pi * w) + (0.3 + site / sites / 2) * x + 0.8 * g[0]
    table = {
        "site": [f"s{j}" for j in site],
        "y": mean + rng.normal(size=rows),
        "event": rng.binomial(1, 1 / (1 + np.exp(-mean))),
        "count": rng.poisson(np.exp(mean / 2)),
        "w": w,
        "x": np.where(rng.random(rows) < 0.02, np.nan, x),
        "group": rng.choice(["a", "b", "c"], rows),
        "weight": rng.uniform(0.5, 2, rows),
        "family": [f"{j}-{k}" for j, k in zip(site, rng.integers(40, size=rows), strict=True)],
        "doctor": [f"d{k}" for k in rng.integers(30, size=rows)],
    }
    return pd.DataFrame(table | {f"g{j:02}": g[j] for j in range(sparse)})


def write_files(frame, folder, files=4):
    """Consecutive rows in each file: the second is CSV, and the others Parquet."""
    for i, index in enumerate(np.array_split(np.arange(len(frame)), files)):
        if i == 1:
            frame.iloc[index].to_csv(folder / f"{i:03}.csv", index=False)
        else:
            frame.iloc[index].to_parquet(folder / f"{i:03}.parquet", index=False)
    return folder


def assert_same_fit(fit, expected):
    close = {"rtol": 1e-8, "atol": 1e-10}
    pd.testing.assert_frame_equal(fit.curve(), expected.curve(), **close)
    pd.testing.assert_frame_equal(fit.coefficients(), expected.coefficients(), **close)
    for name in expected.surfaces:
        pd.testing.assert_frame_equal(
            fit.surface(smooth=name), expected.surface(smooth=name), rtol=1e-6, atol=1e-8
        )
    pd.testing.assert_frame_equal(fit.rows, expected.rows)


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)
    return found


class Courier(Executor):
    """Runs each task at once, through pickle as another process would, and records the traffic."""

    def __init__(self, before=lambda request: None):
        self.before, self.sent, self.returned = before, [], []

    def submit(self, work, *arguments):
        self.before(arguments[0])
        self.sent.append(pickle.dumps((work, arguments)))
        work, arguments = pickle.loads(self.sent[-1])
        self.returned.append(pickle.dumps(work(*arguments)))
        future = Future()
        future.set_result(pickle.loads(self.returned[-1]))
        return future


def arm(folder):
    """Make this worker kill itself in the middle of a task, when it can claim a fuse.

    A fuse is a file named for the kind of request, such as `ProductsRequest.1`.
    """

    def dying(answer):
        def wrapped(request, *arguments, **options):
            reply = answer(request, *arguments, **options)
            for fuse in Path(folder).glob(f"{type(request).__name__}.*"):
                try:
                    fuse.unlink()
                except FileNotFoundError:
                    continue
                os.kill(os.getpid(), signal.SIGKILL)
            return reply

        return wrapped

    tasks.answer_part, tasks.answer_site = dying(tasks.answer_part), dying(tasks.answer_site)


def forking():
    """A context whose processes start with the libraries imported, and share nothing else."""
    if "forkserver" not in get_all_start_methods():
        return get_context("spawn")
    context = get_context("forkserver")
    ours = ("run.carriers.tasks", "published.site", "wide.site")
    sites = [f"commoncurve.{name}" for name in ours]
    context.set_forkserver_preload(["pytest", "distributed", "dask.dataframe", *sites])
    return context


def serve(folder, log, command, arguments):
    """Run a command of `dask`, without the timers that would keep an idle cluster busy."""
    import dask

    os.chdir(folder)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), 2)
    quiet = {"worker.profile.enabled": False, "admin.tick.interval": "1s"}
    dask.config.set({f"distributed.{key}": value for key, value in quiet.items()})
    import_module(f"distributed.cli.dask_{command}").main(arguments)


class Cluster:
    """`dask scheduler` and `dask worker` on loopback, started in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, command, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        call = self.folder, f"{len(self.processes)}.log", command, [*arguments, *local]
        self.processes.append(forking().Process(target=serve, args=call))
        self.processes[-1].start()

    def add_worker(self):
        self.start("worker", self.address, "--nthreads", "1", "--no-nanny")


@contextmanager
def running_cluster(folder):
    cluster, file = Cluster(folder), folder / "scheduler.json"
    try:
        cluster.start("scheduler", "--port", "0", "--scheduler-file", str(file))
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        cluster.address = json.loads(file.read_text())["address"]
        cluster.add_worker()
        cluster.add_worker()
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.join()
