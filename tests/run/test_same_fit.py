from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import fsspec
import pandas as pd
import pytest
from scipy.sparse import csr_array

import commoncurve as cc
from commoncurve.run.carriers import pool as pools
from genotypes import cohort, write_bed
from run.support import FORMULA, assert_same_fit, make_rows, write_files

SPARSE = {"sparse": "g0*"}
# The published methods run a lasso for each B-spline.
LASSOS = SPARSE | {"formula": FORMULA.replace("s(w)", "s(w, k=4)")}
MODELS = {
    "gaussian": {},
    "binomial": {"formula": "event ~ s(w) + x + group", "family": "binomial"},
    "poisson": {"formula": "count ~ s(w) + x", "family": "poisson", "weights": "weight"},
    "shared": {"shared": "group", "intercept": "common", "vcov": "model"},
    "clusters": {"cluster": "family"},
    "clusters across sites": {"cluster": "doctor"},
    "survey": {"strata": "group", "cluster": "doctor", "weights": "weight", "subset": "w > 0.1"},
    "survey of rows": {"strata": "doctor", "vcov": "hc0"},
    "ordinal": {"formula": "count ~ s(w) + cut(x, 3) + scale(g00)", "family": "ordinal"},
    "random": {"intercept": "random", "random": ["x", "s(w)"], "shared": "*"},
    "surface": {"formula": "y ~ s(g00) + te(w, x) + group"},
    "surface of events": {"formula": "event ~ s(g00) + te(w, x, k=5)", "family": "binomial"},
    "surface of hazards": {"formula": "Surv(weight, event) ~ s(g00) + te(w, x, k=5) + group"},
    "average": {"method": "average", "splits": 2},
    "sparse": SPARSE,
    "sparse with clusters": SPARSE | {"cluster": "family"},
    "projected": LASSOS | {"method": "projected", "splits": 2},
    "plugin": LASSOS | {"method": "plugin"},
    "naive": LASSOS | {"method": "naive"},
    "projected without sparse": {"method": "projected"},
}


def fitter(model):
    options = {"formula": FORMULA, "site": "site"} | MODELS[model]
    return lambda data, **where: cc.fit(data=data, **options, **where)


@cache
def in_memory(model):
    return fitter(model)(make_rows(), threads=1)


@pytest.mark.parametrize("model", MODELS)
def test_memory_files_pool_and_cluster_give_one_fit(model, files, pool, client, request):
    fit, expected = fitter(model), in_memory(model)
    assert_same_fit(fit(files, threads=2), expected)
    assert_same_fit(fit(files, executor=client), expected)
    request.getfixturevalue("streamed")
    for where in ({"threads": 2}, {"executor": pool}, {"executor": client}):
        assert_same_fit(fit(files, **where), expected)


@pytest.mark.parametrize("model", ["average", "sparse", "projected"])
def test_frames_travel_to_workers(model, frame, pool, client, monkeypatch):
    fit, expected = fitter(model), in_memory(model)
    monkeypatch.setattr("commoncurve.data.formats.frames.PART_ROWS", 500)
    with ThreadPoolExecutor(2) as threads:
        for executor in (threads, pool, client, client.get_executor()):
            assert_same_fit(fit(frame, executor=executor), expected)


@pytest.mark.parametrize("model", ["average", "sparse", "projected"])
def test_a_dask_frame_needs_no_client_and_can_use_one(model, frame, pool, client):
    dd = pytest.importorskip("dask.dataframe")
    fit = fitter(model)
    expected, lazy = in_memory(model), dd.from_pandas(frame, npartitions=3)
    for executor in (None, pool, client):
        assert_same_fit(fit(lazy, executor=executor), expected)
    assert_same_fit(fit(client.persist(lazy), executor=client), expected)


def test_a_dask_frame_is_summarised_on_the_default_clients_workers(frame, client, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    expected = fitter("gaussian")(frame)
    monkeypatch.delattr("commoncurve.run.carriers.tasks.answer_part")
    with type(client)(client.scheduler.address):
        assert_same_fit(fitter("gaussian")(dd.from_pandas(frame, npartitions=2)), expected)


@pytest.mark.parametrize("model", ["clusters", "sparse", "projected"])
def test_the_number_of_threads_changes_no_bit(model, files):
    one, three = (fitter(model)(files, threads=threads) for threads in (1, 3))
    pd.testing.assert_frame_equal(one.curve(), three.curve(), check_exact=True)


def test_workers_elsewhere_find_relative_paths_and_hive_folders(
    frame, pool, client, tmp_path, monkeypatch
):
    fit = fitter("gaussian")
    expected = fit(frame, executor=pool)
    monkeypatch.chdir(tmp_path)
    frame.to_parquet("visits", partition_cols=["site"], index=False)
    for executor in (pool, client):
        assert_same_fit(fit("visits", executor=executor), expected)


def test_remote_files_stream(frame, files, streamed):
    memory = fsspec.filesystem("memory")
    memory.put(f"{files}/", "/carried/", recursive=True)
    try:
        assert_same_fit(fitter("gaussian")("memory://carried"), fitter("gaussian")(frame))
    finally:
        memory.rm("/carried", recursive=True)


@pytest.mark.parametrize("model", ["average", "projected"])
def test_small_files_that_share_tasks_give_the_same_fit(model, tmp_path, monkeypatch):
    frame = make_rows().sort_values("site", kind="stable")
    monkeypatch.setattr("commoncurve.run.carriers.batches.MANY_PARTS", 3)
    assert_same_fit(fitter(model)(write_files(frame, tmp_path, 11)), fitter(model)(frame))


@pytest.mark.filterwarnings("ignore:No rows were used")
def test_a_file_whose_only_site_is_left_out_changes_nothing(frame, pool, tmp_path):
    frame = frame.sort_values("site", kind="stable")
    frame.loc[frame.site == "s3", "event"] = 0
    fit = fitter("binomial")(write_files(frame, tmp_path), executor=pool)
    assert fit.n_used == len(frame[frame.site != "s3"].dropna())
    assert_same_fit(fit, fitter("binomial")(frame))


@pytest.mark.filterwarnings("ignore:No rows were used")
def test_the_survey_is_repeated_without_a_dropped_site_on_every_carrier(frame, pool, client):
    first = frame["site"] == frame["site"].iloc[0]
    rows = frame.assign(event=frame["event"] * ~first, w=frame["w"] + 100 * first)
    parts, fit = [rows[first], rows[~first][::2], rows[~first][1::2]], fitter("binomial")
    expected = fit(rows[~first]).curve()
    for where in ({"threads": 2}, {"executor": pool}, {"executor": client}):
        pd.testing.assert_frame_equal(fit(parts, **where).curve(), expected, atol=1e-8)


def test_sparse_columns_held_apart_reach_every_carrier(pool, client, tmp_path):
    people, counts = cohort()
    expected = cc.fit("y ~ s(w)", people.join(counts), site="site", sparse="rs*")
    people.to_csv(tmp_path / "people.csv")
    bed = write_bed(tmp_path / "g.bed", counts[::-1], people.person[::-1])
    for data, sparse, where in (
        (people, {"sparse": bed, "id": "person"}, {"executor": pool}),
        (people, {"sparse": bed, "id": "person"}, {"threads": 2}),
        (tmp_path / "people.csv", {"sparse": bed, "id": "person"}, {"executor": client}),
        (tmp_path / "people.csv", {"sparse": csr_array(counts)}, {"executor": pool}),
    ):
        found = cc.fit("y ~ s(w)", data, site="site", **sparse, **where)
        pd.testing.assert_frame_equal(found.curve(), expected.curve())


def test_a_dask_frame_is_not_matched_to_another_table():
    dd = pytest.importorskip("dask.dataframe")
    people, counts = cohort()
    for data, sparse in (dd.from_pandas(people), counts), (people, dd.from_pandas(counts)):
        with pytest.raises(cc.CommonCurveError, match="Dask DataFrame"):
            cc.fit("y ~ s(w)", data, sparse=sparse)


@pytest.mark.parametrize("model", ["binomial", "sparse"])
def test_a_pool_is_sent_its_rows_once_and_is_free_afterwards(model, frame, pool, monkeypatch):
    sent, portable = [], pools._portable
    monkeypatch.setattr(pools, "_portable", lambda rows: sent.append(rows) or portable(rows))
    fitter(model)(frame, executor=pool)
    assert 0 < len(sent) == len(set(sent))
    assert list(pool.map(abs, [-1, -2], timeout=60)) == [1, 2]


def test_two_fits_share_a_pool(frame, pool):
    with ThreadPoolExecutor(2) as threads:
        fits = threads.map(lambda _: fitter("sparse")(frame, executor=pool), range(2), timeout=120)
        for fit in fits:
            assert_same_fit(fit, in_memory("sparse"))


@pytest.mark.parametrize("model", ["clusters", "clusters across sites"])
def test_clusters_give_one_fit_in_blocks_and_batches_of_any_size(model, frame, monkeypatch):
    expected = in_memory(model)
    monkeypatch.setattr("commoncurve.engine.sites.rows.BLOCK_NUMBERS", 10_000)
    monkeypatch.setattr("commoncurve.engine.variance.clustered.BATCH_NUMBERS", 10_000)
    assert_same_fit(fitter(model)(frame), expected)


@pytest.mark.parametrize("response", ["y", "Surv(weight, event)"])
def test_imputations_are_pooled_alike_wherever_they_lie(
    response, frame, tmp_path, pool, client, request
):
    import dask.dataframe

    filled = (frame.assign(x=frame.x.fillna(m - 2.0), m=m) for m in (1, 2, 3))
    rows = pd.concat([frame.assign(m=0), *filled], ignore_index=True)
    design = {"strata": "site", "cluster": "family", "weights": "weight", "imputation": "m"}
    fit = partial(cc.fit, f"{response} ~ s(w) + x", site="site", shared="*", **design)
    files, expected = write_files(rows, tmp_path, 5), fit(rows)
    lazy = dask.dataframe.from_pandas(rows, npartitions=5)
    asked = {"by": "group", "times": 1 if "Surv" in response else None}
    request.getfixturevalue("streamed")
    for data, executor in (files, pool), (files, client), (lazy, client):
        assert_same_fit(fit(data, executor=executor), expected)
        for ask in partial(expected.margins, **asked), partial(cc.describe, columns="x", **design):
            pd.testing.assert_frame_equal(ask(data), ask(rows))
