"""Choosing a backend, embedded clusters, and placing rows."""

import copy
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import classifier, make_frame, wait_until
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu import DaskBackend
from sklearn_xgbgpu._backends import choice
from sklearn_xgbgpu._backends.base import Request
from sklearn_xgbgpu._planning import placement


@pytest.mark.parametrize(
    ("engine", "live", "expected"),
    [
        ("ray", "dask", "ray"),
        ("spark", "dask", "spark"),
        (None, "dask ray", "dask"),
        (None, "ray", "ray"),
        (None, "", "local"),
    ],
)
def test_auto_goes_by_input_then_cluster(monkeypatch, engine, live, expected):
    monkeypatch.setattr(choice, "dask_client", lambda: "dask" in live)
    monkeypatch.setattr(choice, "has_ray_session", lambda: "ray" in live)
    assert choice.choose_backend("auto", engine, Request("auto"))[0].name == expected


@pytest.mark.slow
@pytest.mark.cluster
def test_a_script_that_starts_a_cluster_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text("""
from helpers import KeepLast, classifier, make_arrays
class OfTheScript(KeepLast):
    pass
print("the script runs")
model = classifier(n_workers=2, early_stopping=OfTheScript()).fit(*make_arrays())
print(model.backend_, model.rows_per_worker_, __spec__)
""")
    output = subprocess.check_output([sys.executable, script], text=True, timeout=120)
    assert output.count("the script runs") == 1 and "dask [600, 600] None" in output


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("name", ["dask", "ray", "spark"])
def test_an_embedded_cluster_is_started_and_closed(name):
    def running():
        children = psutil.Process().children(recursive=True)
        return {
            p
            for p in children
            # PySpark keeps its JVM, idle, for the next session.
            if p.status() != "zombie"
            and not re.search("resource_tracker|SparkSubmit", str(p.cmdline()))
        }

    before = running()
    model = classifier(backend=name, n_workers=2).fit(make_frame(), "label")
    assert (model.backend_, model.rows_per_worker_) == (name, [600, 600])
    wait_until(lambda: running() <= before)


@pytest.mark.cluster
def test_a_backend_with_a_live_client_clones_and_pickles():
    from distributed import Client

    with Client(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        backend = DaskBackend(client, tracker_port=9000)
        assert copy.deepcopy(backend).client is client
        restored = pickle.loads(pickle.dumps(backend))
        assert (restored.client, restored.tracker_port) == (client.scheduler.address, 9000)


@given(st.lists(st.integers(0, 50), max_size=12), st.integers(1, 9))
def test_every_row_is_placed_once_evenly_and_in_order(counts, n_ranks):
    shards = placement.split_evenly(counts, n_ranks)
    rows = [[(p.partition, r) for p in pieces for r in range(p.start, p.stop)] for pieces in shards]
    everything = [(index, row) for index, count in enumerate(counts) for row in range(count)]
    assert [row for of_rank in rows for row in of_rank] == everything
    assert np.ptp([len(of_rank) for of_rank in rows]) <= 1


@given(st.permutations(range(5)))
def test_ranks_go_to_the_workers_that_hold_their_rows(holders):
    shards = placement.split_evenly([10] * 5, 5)
    assert placement.match_workers(shards, [[worker] for worker in holders]) == holders
    assert placement.match_workers(shards, [[]] * 5) == list(range(5))


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("name", ["dask_lake.py", "ray_dataset.py", "spark_job.py", "modin_job.py"])
def test_examples(name, tmp_path):
    if "modin" in name and not find_spec("modin"):
        pytest.skip("needs the `modin` extra")
    frame = make_frame(6000)
    frame.assign(year=frame.index % 2).to_parquet(tmp_path / "lake", partition_cols=["year"])
    script = Path(__file__).parents[2] / "examples" / name
    subprocess.run([sys.executable, script, tmp_path / "lake", tmp_path / "out"], check=True)

    predicted = pd.read_parquet(tmp_path / "out")["prediction"]
    assert len(predicted) == 6000
    assert set(predicted) == set(frame["label"])
