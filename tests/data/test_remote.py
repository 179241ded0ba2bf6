"""Reading from web servers and an object store that the tests set up."""

import io
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

from commoncurve.errors import CommonCurveError


class Plain(SimpleHTTPRequestHandler):
    """What `python -m http.server` runs, which ignores Range."""

    def log_message(self, *_):
        pass


class Ranged(Plain):
    def do_GET(self):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not asked:
            return super().do_GET()
        body = Path(self.translate_path(self.path)).read_bytes()[int(asked[1]) : int(asked[2]) + 1]
        self.server.ranges.append(len(body))
        self.send_response(206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(handler):
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=tmp_path))
        server.ranges, server.handle_error = [], lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.server_port}", server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("handler", [Plain, Ranged])
@pytest.mark.parametrize("chain", ["", "simplecache::"])
def test_any_web_server_gives_the_clean_rows(read, frame, tmp_path, serve, handler, chain):
    long = pd.concat([frame] * 200).assign(noise=np.random.default_rng(0).random(6000))
    url, _ = serve(handler)
    for name in "a.csv", "a.csv.gz", "a.csv.zip", "a.parquet":
        (long.to_parquet if name == "a.parquet" else long.to_csv)(tmp_path / name, index=False)
        assert read(f"{chain}{url}/{name}").columns == long[list(frame)].to_dict("list")
    frame.to_csv(tmp_path / "a.csv")
    assert read(f"{chain}{url}/a.csv").columns == frame.to_dict("list")


def test_ranges_fetch_only_the_columns_in_use(read, frame, tmp_path, serve):
    noise = [np.random.default_rng(i).bytes(100_000) for i in range(30)]
    frame.assign(noise=noise).to_parquet(tmp_path / "a.parquet")
    url, server = serve(Ranged)
    assert read(f"{url}/a.parquet").columns == frame.to_dict("list")
    assert 0 < sum(server.ranges) < 1_500_000 < (tmp_path / "a.parquet").stat().st_size / 2


def test_an_absent_file_is_named_without_its_signature(read, serve):
    url, _ = serve(Plain)
    with pytest.raises(CommonCurveError, match=r"no data files in http://.*/a\.csv\.$"):
        read(f"{url}/a.csv?signature=secret")


class Bucket(fsspec.AbstractFileSystem):
    """A flat store of keys that caches its listings, as S3's file system does."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.keys = {}

    def ls(self, path, detail=True, **_):
        if path not in self.dircache:
            found = {}
            for key, content in self.keys.items():
                if key.startswith(f"{path}/".lstrip("/")):
                    name, below, _ = key[len(path) :].lstrip("/").partition("/")
                    kind, name = "directory" if below else "file", f"{path}/{name}".lstrip("/")
                    found[name, kind] = {"name": name, "type": kind, "size": len(content)}
            self.dircache[path] = list(found.values())
        return self.dircache[path]

    def _open(self, path, **_):
        return io.BytesIO(self.keys[path])


@pytest.mark.parametrize("location", ["b/visits", "b/visits/*/*.csv"])
def test_a_file_added_since_the_last_listing_is_used(read, frame, location):
    bucket, text = Bucket(), frame.drop(columns="site").to_csv().encode()
    bucket.keys["b/visits/site=A/0.csv"] = text
    assert read(location, filesystem=bucket).sites == {"A"}
    bucket.keys["b/visits/site=B/0.csv"] = text
    assert read(location, filesystem=bucket).sites == {"A", "B"}


@pytest.mark.parametrize("location", ["b/visits", "b/visits/*", "b/visits/**"])
def test_marks_for_folders_are_passed_over(read, frame, location):
    bucket = Bucket()
    marks = ["b/visits/", "b/visits/2020/", "b/visits/2020_$folder$", "b/visits/2021"]
    bucket.keys = dict.fromkeys(marks, b"") | {"b/visits/2020/a.csv": frame.to_csv().encode()}
    assert read(location, filesystem=bucket).columns == frame.to_dict("list")
