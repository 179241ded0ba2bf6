import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count

import pandas as pd
import pytest

import commoncurve as cc
from commoncurve.data.formats.parquet import ParquetReader
from commoncurve.run.carriers import carrier, tasks
from commoncurve.run.carriers.cluster import connect
from run.support import (
    FORMULA,
    Courier,
    arm,
    assert_same_fit,
    forking,
    wait_until,
    write_files,
)

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


def fit(data, **options):
    return cc.fit(FORMULA, data, site="site", **options)


@posix
@pytest.mark.parametrize("options", [{}, {"sparse": "g0*"}], ids=["parts", "whole sites"])
def test_a_killed_dask_workers_part_is_counted_once(options, files, cluster, client, tmp_path):
    expected, before = fit(files, **options), set(client.nthreads())
    client.run(arm, tmp_path)
    (tmp_path / "ProductsRequest.1").touch()
    try:
        assert_same_fit(fit(files, executor=client, **options), expected)
        assert len(before - set(client.nthreads())) == 1
    finally:
        cluster.add_worker()


@posix
def test_a_broken_process_pool_is_replaced_for_one_fit(files, tmp_path):
    (tmp_path / "ProductsRequest.1").touch()
    with ProcessPoolExecutor(1, forking(), arm, (tmp_path,)) as pool:
        with pytest.warns(cc.CommonCurveWarning, match="A worker died"):
            assert_same_fit(fit(files, executor=pool), fit(files))
        with pytest.raises(cc.CommonCurveError, match="Start a new one"):
            fit(files, executor=pool)


@pytest.mark.filterwarnings("ignore:A worker died")
def test_workers_that_keep_dying_stop_the_fit(files):
    with (
        ProcessPoolExecutor(1, forking(), os._exit, (1,)) as pool,
        pytest.raises(cc.CommonCurveError, match="workers died"),
    ):
        fit(files, executor=pool)


def test_a_workers_error_is_the_one_raised_here(frame, pool, client, tmp_path):
    write_files(frame.assign(y=frame.y.mask(frame.index == 700, float("inf"))), tmp_path)
    messages = set()
    for executor in (None, pool, client):
        with pytest.raises(cc.CommonCurveError, match=r"'y'.*row 101 of .*002\.parquet") as caught:
            fit(tmp_path, executor=executor)
        messages.add(str(caught.value))
    assert len(messages) == 1


@pytest.mark.parametrize("kept", [True, False])
@pytest.mark.parametrize("method", ["pooled", "projected"])
@pytest.mark.parametrize("harm", ["change", "remove"])
def test_a_file_harmed_between_passes_is_named(
    harm, method, kept, frame, tmp_path, monkeypatch, request
):
    if not kept:
        request.getfixturevalue("streamed")
    file, finish = write_files(frame, tmp_path) / "002.parquet", carrier.finish

    def harming(*arguments):
        frame[:200].to_parquet(file) if harm == "change" else file.unlink()
        return finish(*arguments)

    monkeypatch.setattr(carrier, "finish", harming)
    with pytest.raises(cc.CommonCurveError, match=r"002\.parquet"):
        fit(tmp_path, method=method)


def test_a_worker_notices_a_changed_file(frame, tmp_path, streamed):
    def change(request):
        if request.names:
            frame[:200].to_csv(tmp_path / "001.csv", index=False)

    with pytest.raises(cc.CommonCurveError, match=r"001\.csv changed"):
        fit(write_files(frame, tmp_path), executor=Courier(change))


def test_a_dask_frame_that_loses_rows_between_passes_is_refused(frame):
    dd = pytest.importorskip("dask.dataframe")
    lost = count()
    lazy = dd.from_pandas(frame, 1).map_partitions(lambda rows: rows[next(lost) :], meta=frame[:0])
    with pytest.raises(cc.CommonCurveError, match="changed during the fit: site"):
        fit(lazy)


@posix
def test_ctrl_c_takes_the_fits_tasks_off_the_cluster(frame, client):
    dd = pytest.importorskip("dask.dataframe")

    def slow(rows, partition_info=None):
        time.sleep(2 * (partition_info["number"] >= 20))  # The first are sampled for their types.
        return rows

    def tasks_left():
        return client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))

    def interrupt():
        wait_until(lambda: any("summarise" in key for key in tasks_left()))
        os.kill(os.getpid(), signal.SIGINT)

    lazy = dd.from_pandas(frame, 60).map_partitions(slow, meta=frame[:0])
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(lazy, executor=client)
    assert wait_until(lambda: not tasks_left(), 10), caught


def test_a_damaged_file_is_named(frame, pool, client, tmp_path):
    file = write_files(frame, tmp_path) / "003.parquet"
    file.write_bytes(b"PAR1" + bytes(2000) + file.read_bytes()[2004:])
    for executor in (None, pool, client):
        with pytest.raises(cc.CommonCurveError, match=r"Cannot read .*003\.parquet"):
            fit(tmp_path, executor=executor)


@posix
@pytest.mark.parametrize("method", ["pooled", "projected"])
def test_ctrl_c_stops_endless_parts_and_starts_no_more(
    method, frame, tmp_path, monkeypatch, streamed
):
    pytest.importorskip("polars")  # Its signal handler makes a plain wait sleep through Ctrl-C.
    for name, rows in frame.groupby("site"):
        rows.to_parquet(tmp_path / f"{name}.parquet")
    started, batches, finish = [], ParquetReader.batches, carrier.finish
    both = threading.Barrier(2, lambda: os.kill(os.getpid(), signal.SIGINT))

    def endless(reader, *arguments):
        batch = next(batches(reader, *arguments))
        started.append(reader)
        both.wait(30)
        for _ in range(3000):  # Longer than the wait below.
            time.sleep(0.01)
            yield batch

    def after_survey(*arguments):
        monkeypatch.setattr(ParquetReader, "batches", endless)
        return finish(*arguments)

    monkeypatch.setattr(carrier, "finish", after_survey)
    before, start = set(threading.enumerate()), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, method=method, threads=2)
    wait_until(lambda: set(threading.enumerate()) <= before, 20)
    assert len(started) == 2
    assert time.monotonic() - start < 30


def test_an_error_leaves_the_users_threads_free_of_the_fit(frame, tmp_path, monkeypatch):
    calls = []

    def failing(request, chunks, *rest):
        calls.append(request)
        if len(calls) == 1:
            raise cc.CommonCurveError("first part")
        time.sleep(0.5)

    monkeypatch.setattr(tasks, "answer_part", failing)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(cc.CommonCurveError, match="first part"):
            fit(write_files(frame, tmp_path, 8), executor=pool)
        assert pool.submit(int).result() == 0
    assert len(calls) <= 2


def test_the_cluster_keeps_nothing_after_a_fit_or_a_failure(frame, files, client):
    def idle():
        held = client.run(lambda dask_worker: len(dask_worker.data))
        return not any(held.values())

    fit(files, executor=client, method="projected")
    assert wait_until(idle, 10)
    with pytest.raises(cc.CommonCurveError, match="distinct") as caught:
        fit([frame.assign(w=1.0)] * 2, executor=client)
    assert wait_until(idle, 10), caught


def test_a_scheduler_that_does_not_answer_is_named():
    pytest.importorskip("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(cc.CommonCurveError, match=address), connect(address, timeout=0.3):
            pass


@pytest.mark.parametrize("address", ["", "nonsense://x", "tcp://127.0.0.1:port"])
def test_a_malformed_address_is_refused(address):
    pytest.importorskip("distributed")
    with pytest.raises(cc.CommonCurveError, match="address"), connect(address, timeout=0.3):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(cc.CommonCurveError, match=r"commoncurve\[dask\]"), connect(""):
        pass


def test_a_closed_executor_is_refused(frame, client):
    with ThreadPoolExecutor(1) as threads, ProcessPoolExecutor(1) as processes:
        client.close()
    for executor in (threads, processes, client):
        with pytest.raises(cc.CommonCurveError, match="executor"):
            fit(frame, executor=executor)


@pytest.mark.parametrize(
    "option", [{"executor": 4}, {"executor": ThreadPoolExecutor}, {"threads": 0}, {"progress": "y"}]
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(cc.CommonCurveError, match=f"{next(iter(option))} must be"):
        fit(pd.DataFrame(), **option)


def test_a_table_with_no_columns_has_no_rows():
    with pytest.raises(cc.CommonCurveError, match="rows"):
        fit(pd.DataFrame())
