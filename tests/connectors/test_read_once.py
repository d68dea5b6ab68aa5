"""A fit fetches its source once. A web server on loopback counts what all processes ask for."""

import os
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from clusters import on
from helpers import classifier, make_notes

from sklearn_xgbgpu_connectors.files import parquet

ROWS = make_notes(600, n_classes=4).assign(day=pd.date_range("2024-01-01", periods=600))
FITS = {
    "default": {},
    "by time": {"validation_by_time": "day"},
    "calibrated": {"calibration": "temperature"},
    "refit": {"refit": True},
}
EVERYTHING = {name: value for fit in FITS.values() for name, value in fit.items()}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._answer()

    def do_GET(self):
        body = self._answer()
        self.server.sent.append(len(body))
        self.wfile.write(body)

    def _answer(self):
        body, asked = self.server.content, re.findall(r"\d+", self.headers.get("Range", ""))
        self.send_response(206 if asked else 200)
        if asked:
            body = body[int(asked[0]) : int(asked[1]) + 1]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def times_read():
    """Fits on a served file, and returns the bytes that were fetched over the file's size."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def fit(cluster, name, content, y="label", **arguments):
            server.content, server.sent = content, []
            n_workers = None if cluster.name == "local" else 2
            model = classifier(backend=cluster.backend(), n_workers=n_workers, n_jobs=1)
            model.set_params(n_estimators=2, early_stopping=True, **arguments)
            model.fit(f"http://127.0.0.1:{server.server_port}/{name}", y)
            assert model.text_features_
            return sum(server.sent) / len(content)

        yield fit
        server.shutdown()


@pytest.fixture
def parquet_file(monkeypatch):
    def write(n_groups):
        monkeypatch.setattr(parquet, "PARTITION_ROWS", 200)
        return ROWS.to_parquet(row_group_size=len(ROWS) // n_groups)

    return write


@on("local")
@pytest.mark.parametrize("n_groups", [1, 3])
@pytest.mark.parametrize("kind", FITS)
def test_a_parquet_file_is_read_once(times_read, parquet_file, cluster, n_groups, kind):
    assert 0.9 < times_read(cluster, "rows.parquet", parquet_file(n_groups), **FITS[kind]) <= 1


@on("local")
@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
@pytest.mark.parametrize("y", ["label", np.array(ROWS["label"])], ids=["named", "apart"])
def test_a_text_file_is_parsed_twice(times_read, cluster, name, y):
    rows = ROWS if isinstance(y, str) else ROWS.drop(columns="label")
    text = rows.to_json(orient="records", lines=True, date_format="iso")
    text = rows.to_csv(index=False) if name == "rows.csv" else text
    assert times_read(cluster, name, text.encode(), y, **EVERYTHING) == 2


@pytest.mark.slow
@pytest.mark.cluster
@on("dask", "ray", "spark")
def test_a_cluster_reads_no_more(times_read, parquet_file, cluster):
    assert 0.9 < times_read(cluster, "rows.parquet", parquet_file(1)) <= 1
    assert 0.9 < times_read(cluster, "rows.parquet", parquet_file(3), **EVERYTHING) <= 1
    assert times_read(cluster, "rows.csv", ROWS.to_csv(index=False).encode(), **EVERYTHING) == 2


KILLED = """
import os, signal
import pyarrow as pa
from helpers import classifier, make_notes
from sklearn_xgbgpu import StoppingPolicy
from sklearn_xgbgpu._data import spool

class Killing(StoppingPolicy):
    def should_stop(self, history):
        paths = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        print(sum(path.startswith(os.environ["TMPDIR"]) for path in paths), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

spool.SPOOL_BUDGET = 0
classifier(early_stopping=Killing(), n_jobs=1).fit(pa.table(make_notes()).to_reader(), "label")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_killed_fit_leaves_nothing_behind(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run([sys.executable, "-c", KILLED], env=environment, capture_output=True)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    assert int(ended.stdout) >= 2  # the stream's copy and the spool were on disk
    assert list(tmp_path.iterdir()) == []
