import os
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pandas as pd
import pyarrow.fs
import pytest

from commoncurve.data.reading import read_chunks
from commoncurve.data.sources import open_source
from commoncurve.errors import CommonCurveError, CommonCurveWarning


@pytest.fixture
def folder(frame, tmp_path):
    frame[:10].to_csv(tmp_path / "a.csv", index=False)
    frame[10:20].iloc[:, ::-1].to_csv(tmp_path / "b.csv.gz", index=False)
    frame[20:].to_parquet(tmp_path / "c.parquet")
    frame[:0].to_parquet(tmp_path / "d.parquet")
    frame[:0].to_csv(tmp_path / "e.csv")
    for name in "f.csv", "_SUCCESS", "README.md":
        (tmp_path / name).touch()
    return tmp_path


def test_a_folder_a_glob_and_a_list_give_the_same_rows(read, frame, folder):
    for data in folder, f"{folder}/*", sorted(folder.glob("?.*")):
        assert read(data).columns == frame.to_dict("list")
    source = open_source(folder)
    assert (len(source.parts), source.small, source.named_sites) == (6, True, False)


def test_a_file_reached_twice_counts_once(read, frame, folder):
    (folder / "link.csv").symlink_to(folder / "a.csv")
    assert read([folder, folder / "c.parquet"]).columns == frame.to_dict("list")
    with pytest.raises(CommonCurveError, match="'A' and 'B' are both given"):
        open_source({"A": folder / "a.csv", "B": folder / "link.csv"})


def test_no_file_is_skipped_silently(read, frame, folder):
    frame.to_csv(folder / "_old.csv")
    with pytest.warns(CommonCurveWarning, match=r"_old\.csv"):
        open_source(folder)
    (folder / "more.rds").write_bytes(b"data")
    with pytest.raises(CommonCurveError, match=r"more\.rds"):
        open_source(folder)


def test_a_file_without_a_column_is_named(read, frame, folder):
    frame.drop(columns="w").to_csv(folder / "short.csv")
    with pytest.raises(CommonCurveError, match=r"no column 'w' in .*short\.csv"):
        read(folder)


@pytest.mark.parametrize("name", ["b.csv.gz", "c.parquet"])
def test_a_truncated_file_is_named(read, folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-30])
    with pytest.raises(CommonCurveError, match=f"Cannot read .*{name}"):
        read(folder)


@pytest.mark.parametrize("name", ["a.csv", "c.parquet"])
def test_a_file_that_changes_during_or_between_reads_is_named(read, folder, name):
    schema, [part] = read(folder).schema, open_source(folder / name).parts
    chunks = read_chunks(part, schema)
    if name.endswith("parquet"):
        next(chunks)
    os.utime(folder / name, (1, 1))
    for reading in chunks, read_chunks(part, schema):
        with pytest.raises(CommonCurveError, match=f"{name} changed"):
            list(reading)


def test_nothing_to_read_is_an_error(folder):
    for data, message in [
        (folder / "aa.csv", "Did you mean 'a.csv'"),
        (folder / "*.dta", "no data files"),
        ([], "empty list"),
        ({}, "no sites"),
        (np.ones(3), "type ndarray"),
        ("nowhere://x", "nowhere"),
    ]:
        with pytest.raises(CommonCurveError, match=message):
            open_source(data)


def test_a_mapping_names_its_sites_even_when_empty(read, frame, folder):
    found = read({3.0: frame, "B": folder / "a.csv", "C": folder / "f.csv"}, site=None)
    assert found.columns["site"] == ["3"] * 30 + ["B"] * 10
    assert found.sites == {"3", "B", "C"}
    with pytest.raises(CommonCurveError, match="leave out site="):
        read({"A": frame})


def test_hive_folders_keep_their_labels_as_written(read, frame, tmp_path):
    rows = frame.drop(columns="site")
    for name, count in {"007": 1, "7": 2, "NA": 3, "a%2Fb": 1, "none": 0}.items():
        (tmp_path / f"site={name}").mkdir()
        rows[:count].to_parquet(tmp_path / f"site={name}" / "part-0")
    (tmp_path / "site=bare").mkdir()
    (tmp_path / "site=__HIVE_DEFAULT_PARTITION__").mkdir()
    rows[:4].to_csv(tmp_path / "site=__HIVE_DEFAULT_PARTITION__" / "0.csv")
    found = read(tmp_path)
    assert found.columns["site"] == ["007", "7", "7", "NA", "NA", "NA", "a/b"]
    assert found.sites == {"007", "7", "NA", "a/b", "none", "bare"}
    assert found.dropped == {(None, "missing site"): 4}


def test_remote_row_groups_are_parts_that_threads_can_share(read, frame, monkeypatch):
    monkeypatch.setattr("commoncurve.data.formats.parquet.PART_ROWS", 8)
    url = f"memory://{uuid.uuid4()}"
    frame.to_parquet(f"{url}/a.parquet", row_group_size=4)
    frame.to_csv(f"{url}/b.csv.gz")
    found = read(url)
    assert found.columns == pd.concat([frame, frame]).to_dict("list")
    parts = pickle.loads(pickle.dumps(open_source(f"{url}/*.parquet").parts))
    with ThreadPoolExecutor(4) as pool:
        chunks = list(pool.map(lambda part: next(read_chunks(part, found.schema)), parts))
    assert [len(chunk) for chunk in chunks] == [8, 8, 8, 6]
    assert np.concatenate([chunk.numbers["y"] for chunk in chunks]).tolist() == frame.y.tolist()
    frame[1:].to_parquet(f"{url}/a.parquet")
    with pytest.raises(CommonCurveError, match=r"a\.parquet changed"):
        next(read_chunks(parts[0], found.schema))
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_long_row_groups_with_their_own_dictionaries_agree(read, frame, tmp_path):
    long = frame.loc[frame.index.repeat(1000)].sort_values("site")
    long.to_parquet(tmp_path / "a.parquet", row_group_size=15_000)
    assert read(tmp_path).columns == long.to_dict("list")


def test_an_error_counts_rows_from_the_start_of_the_file(read, frame, tmp_path, monkeypatch):
    monkeypatch.setattr("commoncurve.data.formats.parquet.PART_ROWS", 8)
    frame.loc[20, "w"] = np.inf
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=4)
    with pytest.raises(CommonCurveError, match=r"row 21 of .*a\.parquet"):
        read(tmp_path)


def test_a_pyarrow_file_system_serves(read, frame, folder):
    filesystem = pyarrow.fs.SubTreeFileSystem(str(folder.parent), pyarrow.fs.LocalFileSystem())
    assert read(folder.name, filesystem=filesystem).columns == frame.to_dict("list")


def test_a_dask_frame_is_read_a_partition_at_a_time(read, frame):
    dd = pytest.importorskip("dask.dataframe")
    computed = []

    def partition(i):
        computed.append(i)
        return frame[10 * i : 10 * i + 10]

    lazy = dd.from_map(partition, range(3), meta=frame[:0])
    found = read(lazy)
    assert found.columns == frame.to_dict("list")
    computed.clear()
    source = open_source(lazy)
    assert (computed, source.small) == ([], False)
    part = source.parts[2]
    bound = pickle.loads(pickle.dumps(part.detached())).bound(part.delayed.compute())
    assert next(read_chunks(bound, found.schema)).numbers["y"].tolist() == frame.y[20:].tolist()
    assert computed == [2]
