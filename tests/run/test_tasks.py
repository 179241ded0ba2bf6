import pickle
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import commoncurve as cc
from commoncurve.data.formats.parquet import ParquetReader
from commoncurve.run.carriers import tasks
from commoncurve.run.carriers.batches import runs, site_batches
from commoncurve.run.carriers.blas import one_blas_thread
from commoncurve.run.carriers.pool import in_order
from run.support import FORMULA, Courier, make_rows


def sent_tasks(courier):
    return [pickle.loads(sent)[1] for sent in courier.sent]


def test_rows_of_files_never_travel(tmp_path):
    sizes = []
    for rows in (10_000, 40_000):
        make_rows(rows).to_parquet(tmp_path / "rows.parquet")
        courier = Courier()
        cc.fit("y ~ s(w, k=10) + x", tmp_path, site="site", executor=courier)
        sizes.append(sum(map(len, courier.sent + courier.returned)))
    assert sizes[1] < sizes[0] + 8 * 10_000


def test_a_task_gets_only_its_sites_rows_and_columns(frame):
    courier = Courier()
    sites = {name: rows.assign(secret="unused") for name, rows in frame.groupby("site")}
    cc.fit(FORMULA, sites, executor=courier)
    for request, _, holding in sent_tasks(courier)[len(sites) :]:
        assert request.names == [part.site for part in holding.parts]
    assert not any(b"unused" in sent for sent in courier.sent)


def test_a_whole_site_leaves_its_frame_without_the_other_sites(frame):
    courier = Courier()
    cc.fit(FORMULA, frame, site="site", sparse="g0*", method="plugin", executor=courier, threads=2)
    whole = [
        (task[0].names, sent)
        for task, sent in zip(sent_tasks(courier), courier.sent, strict=True)
        if not isinstance(task[2], tasks.Chunks)
    ]
    assert whole
    marks = frame.dropna().groupby("site").g03.first()
    for names, sent in whole:
        assert len(names) < len(marks)
        assert [
            name for name, value in marks.items() if np.float64(value).tobytes() in sent
        ] == names


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_file_of_many_sites_is_not_read_once_for_each(elsewhere, tmp_path, monkeypatch):
    make_rows(4000, sites=20).to_parquet(tmp_path / "rows.parquet")
    reads, tiles = [], ParquetReader.tiles
    monkeypatch.setattr(ParquetReader, "tiles", lambda *given: reads.append(1) or tiles(*given))
    rounds = set()
    courier = Courier(lambda request: rounds.add(type(request))) if elsewhere else None
    options = {"sparse": "g0*", "method": "plugin", "threads": 2, "executor": courier}
    cc.fit("y ~ s(w)", tmp_path, site="site", **options)
    assert 1 <= len(reads) <= (3 * (len(rounds) - 1) if elsewhere else 1)


def test_the_plain_model_takes_three_passes(files, streamed, monkeypatch):
    reads, read = Counter(), tasks.read_chunks
    monkeypatch.setattr(tasks, "read_chunks", lambda p, s: reads.update([p.name]) or read(p, s))
    cc.fit(FORMULA, files, site="site", threads=1)
    assert reads == {name: 1 if name.endswith(".csv") else 3 for name in reads} and len(reads) == 4


def test_whole_sites_run_together_and_largest_first(frame, monkeypatch):
    order, answer, both = [], tasks.answer_site, threading.Barrier(2)

    def noting(request, site):
        order.append(site.name)
        if len(order) <= 2:
            both.wait(30)
        return answer(request, site)

    monkeypatch.setattr(tasks, "answer_site", noting)
    cc.fit(FORMULA, frame, site="site", method="projected", threads=2)
    assert set(order[:2]) == set(frame.site.value_counts().index[:2])


def test_few_results_wait_at_a_time():
    submitted = []

    def submit(task):
        submitted.append(future := Future())
        future.set_result([task])
        return future

    for place, (task, answers) in enumerate(in_order(submit, range(50), 4)):
        assert [task] == answers == [place]
        assert len(submitted) <= place + 5
    assert len(submitted) == 50


@given(
    st.lists(
        st.dictionaries(st.sampled_from("abcdefgh"), st.integers(1, 99), min_size=1), min_size=1
    ),
    st.integers(1, 8),
    st.integers(1, 500),
)
def test_batches_hold_each_site_once_with_just_its_parts(counts, lanes, most):
    rows = sum(map(Counter, counts), Counter())
    batches = list(site_batches(counts, lanes, most))
    cut = [run for batch in batches for run in runs(batch.names, rows, most)]
    assert sorted(name for run in cut for name in run) == sorted(rows)
    for batch in batches:
        assert batch.parts == {i for i, found in enumerate(counts) if found.keys() & batch.names}
        assert len(batch.names) == 1 or batch.rows <= 2 * most


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


def test_blas_is_restored_by_the_last_of_overlapping_fits():
    original = threadpool_limits(2, "blas")
    with threadpool_limits(None):  # Lets any thread change the limit.
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no threads to limit")
    entered, left, during = threading.Event(), threading.Event(), []

    def second():
        with one_blas_thread():
            entered.set()
            left.wait(30)
            during.append(blas_threads())

    thread = threading.Thread(target=second)
    try:
        with one_blas_thread():
            thread.start()
            entered.wait(30)
        left.set()
        thread.join()
        assert (during, blas_threads()) == ([{1}], {2})
    finally:
        with original:
            pass


def test_progress_goes_to_standard_error_when_asked(files, capsys):
    used = cc.fit(FORMULA, files, site="site", progress=True).n_used
    out, err = capsys.readouterr()
    assert not out
    assert "Pass 3" in err and f"100% {used:,} rows" in err


@pytest.mark.parametrize(
    ("terminal", "progress", "shown"),
    [(True, None, True), (False, None, False), (True, False, False)],
)
def test_progress_shows_by_default_on_a_terminal(
    terminal, progress, shown, files, capsys, monkeypatch
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("commoncurve.run.carriers.progress.QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    cc.fit(FORMULA, files, site="site", progress=progress)
    assert ("Pass" in capsys.readouterr().err) == shown


def test_a_quiet_fit_imports_neither_rich_nor_dask(files):
    script = (
        f"import sys, commoncurve as cc; cc.fit({FORMULA!r}, {str(files)!r}, site='site');"
        "print({'rich', 'dask', 'distributed'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
