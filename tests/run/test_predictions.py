"""Predictions and margins, streamed to a file or shared out among workers."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import t

import commoncurve as cc
from commoncurve import cli
from commoncurve.inference.quantiles import t_critical

pytestmark = pytest.mark.filterwarnings("ignore:The margins are over")
MODELS = {
    "mean": ("y ~ s(w) + x + g", {"shared": "g"}, {}),
    "sampled": ("y ~ s(w) + x + g", {"weights": "weight"}, {}),
    "survey": ("y ~ s(w) + x + g", {"weights": "weight", "cluster": "unit"}, {}),
    "levels": ("grade ~ s(w) + x + g", {"family": "ordinal"}, {}),
    "survival": ("Surv(time, y > 0, competing=False) ~ s(w) + x + g", {}, {"times": [0.5, 1.0]}),
    "groups": ("y ~ s(w) + x + g + (1 | unit)", {"shared": "*"}, {}),
}


def rows(count=900):
    rng = np.random.default_rng(0)
    w, x, noise = rng.uniform(size=count), *rng.normal(size=(2, count))
    table = pd.DataFrame(
        {"w": w, "x": x, "y": np.sin(6 * w) + x + noise, "unit": w * 1e6 // 1 % 40}
    )
    table = table.assign(site=rng.choice(list("abc"), count), g=rng.choice(["p", "q"], count))
    table = table.assign(weight=rng.lognormal(size=count), time=rng.exponential(size=count))
    table = table.assign(
        grade=np.digitize(table.y, [-1, 0, 1]), id=[f"{k:04}" for k in table.index]
    )
    return table.assign(x=table.x.mask(table.index % 50 == 3))


@cache
def fitted(name):
    return cc.fit(MODELS[name][0], rows(), site="site", **MODELS[name][1])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for k in range(3):
        rows()[300 * k : 300 * k + 300].to_csv(folder / f"{k}.csv", index=False)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_workers_give_what_one_thread_does(name, files):
    fit, asked = fitted(name), MODELS[name][2]
    with ThreadPoolExecutor(2) as pool:
        for ask in (
            lambda **more: fit.predict(files, True, **asked, **more),
            lambda **more: fit.margins(files, {"w": [0.2, 0.7]}, by="g", **asked, **more),
        ):
            assert_frame_equal(ask(executor=pool), ask(), rtol=1e-9)


def test_processes_and_a_cluster_do_too(files, client):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for name in "survey", "survival":
            fit, asked = fitted(name), MODELS[name][2]
            expected = fit.predict(files, **asked), fit.margins(files, {"w": [0.2]}, **asked)
            for executor, data in (pool, rows()), (client, files):
                assert_allclose(fit.predict(data, executor=executor, **asked), expected[0])
                found = fit.margins(data, {"w": [0.2]}, executor=executor, **asked)
                assert_frame_equal(found, expected[1])


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz"])
@pytest.mark.parametrize("name, interval", [("mean", False), ("levels", False), ("survival", True)])
def test_a_file_holds_the_table(name, interval, ending, files, tmp_path, monkeypatch):
    monkeypatch.setattr("commoncurve.data.formats.records.BLOCK", 1000)
    monkeypatch.setattr("commoncurve.data.formats.records.BLOCK_PER_COLUMN", 1)
    monkeypatch.setattr("commoncurve.data.reading.CHUNK_ROWS", 70)
    fit, asked, out = fitted(name), MODELS[name][2], tmp_path / f"out.{ending}"
    assert fit.predict(files, interval, out=out, keep="id", **asked) is None
    found = pd.read_parquet(out) if ending == "parquet" else pd.read_csv(out, dtype={"id": str})
    expected = fit.predict(rows(), True, **asked)
    assert found.row.tolist() == expected.index.tolist()
    assert found.id.tolist() == rows().id[expected.index].tolist()
    columns = ["estimate", "se", "upper"][: 1 + 2 * interval]
    assert_allclose(found[columns], expected[columns])


def test_an_error_leaves_the_earlier_file_and_the_data(files, tmp_path):
    (out := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(cc.CommonCurveError, match="has not seen the site 'z'"):
        fitted("mean").predict([rows(), rows().assign(site="z")], out=out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    for options, message in [
        ({"out": files / "1.csv"}, "would replace the input"),
        ({"out": tmp_path / "out.xlsx"}, "must end in"),
        ({"out": out, "keep": "idd"}, "Did you mean 'id'"),
        ({"keep": "id"}, "so name one"),
    ]:
        with pytest.raises(cc.CommonCurveError, match=message):
            fitted("mean").predict(files, **options)


def test_the_command_keeps_text_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted("survival").save("fit.json")
    rows()[:3].assign(id=["=1+1", "-2", "é"]).to_csv("new.csv", index=False)
    given = "fit.json new.csv --out out.csv --keep id --at-time 1 --risk"
    cli.app(["predict", *given.split()], standalone_mode=False)
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    found = pd.read_csv("out.csv")
    assert found.id.tolist() == ["'=1+1", "-2", "é"]
    assert_allclose(found.estimate, fitted("survival").predict(rows()[:3], times=1, risk=True))


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
def test_many_t_quantiles_are_exact_to_nine_digits(level):
    degrees = np.r_[np.geomspace(0.5, 1e7, 500), np.inf, np.nan]
    assert_allclose(t_critical(level, degrees), t.ppf((1 + level) / 2, degrees), 1e-9)


@pytest.mark.parametrize("room", [True, False])
def test_a_large_text_file_is_parsed_once(room, files, monkeypatch):
    from commoncurve.data.formats.records import DelimitedReader
    from commoncurve.data.parsed import _BY_PROCESS

    expected, calls = cc.fit("I(y > 0) ~ s(w) + x", files, site="site", family="binomial"), []
    read = DelimitedReader.batches
    monkeypatch.setattr("commoncurve.data.sources.SMALL_BYTES", 0)
    monkeypatch.setattr(DelimitedReader, "sample", read)
    monkeypatch.setattr(DelimitedReader, "batches", lambda *a: calls.append(1) or read(*a))
    if not room:
        monkeypatch.setattr("shutil.disk_usage", lambda _: type("Disk", (), {"free": 0}))
    found = cc.fit("I(y > 0) ~ s(w) + x", files, site="site", family="binomial")
    assert len(calls) == 3 if room else len(calls) > 15
    assert_allclose(found.coefficients().upper, expected.coefficients().upper, 1e-8)
    assert not _BY_PROCESS
