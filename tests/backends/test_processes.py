"""Forked children, and installs that cannot be written to. Each runs in a Python of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_xgbgpu

_FORKING = """
import multiprocessing, pickle
import numpy as np
from helpers import classifier, make_arrays

def in_children(work):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map_async(work, range(2)).get(60)

X, y = make_arrays(600, 3)
"""
_AFTER_THREADS = """
import dask.array as da
import polars

def fit(strategy, rows=X):
    return classifier(strategy=strategy, n_jobs=2, backend="local").fit(rows, y)

def work(_):
    models = [first, pickle.loads(pickle.dumps(first)), fit("shared")]
    models.append(fit("per_class", da.from_array(X, 200)))
    models.append(fit("per_class", polars.DataFrame(X)))
    explained = first.predict_contributions(X).to_numpy()
    return np.hstack([explained, *(model.predict_proba(X) for model in models)])

first = fit("per_class")
polars.DataFrame(X).to_arrow()  # starts its threads
expected = work(0)
for found in [*in_children(work), work(0)]:
    np.testing.assert_allclose(found, expected, atol=1e-6)
"""
_AFTER_POLARS = """
import polars, pytest
from sklearn_xgbgpu import open_source

def work(_):
    return open_source(polars.LazyFrame({"n": [1]}).select(m=polars.col("n") * 2)).columns

assert in_children(work) == [("m",)] * 2
work(0)
with pytest.raises(RuntimeError, match="LazyFrame.*forked.*spawn"):
    in_children(work)
work(0)
"""
_AFTER_CONNECTING = """
import clusters, pytest

def work(_):
    with pytest.raises(RuntimeError, match="forked.*backend='local'"):
        classifier(backend=cluster.name).fit(X, y)
    return classifier().fit(X, y).backend_

if __name__ == "__main__":
    with clusters.{}Cluster() as cluster:
        assert in_children(work) == ["local", "local"]
"""
pytestmark = pytest.mark.slow
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def run(code, folder, **variables):
    (folder / "script.py").write_text(code)
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    subprocess.run([sys.executable, "script.py"], cwd=folder, env=kept | variables, check=True)


@needs_fork
def test_children_refuse_a_lazy_frame_once_their_parent_has_used_polars(tmp_path):
    run(_FORKING + _AFTER_POLARS, tmp_path)


@needs_fork
def test_children_work_after_their_parent_has_used_threads(tmp_path):
    run(_FORKING + _AFTER_THREADS, tmp_path, OMP_NUM_THREADS="2")


@needs_fork
@pytest.mark.cluster
@pytest.mark.parametrize("engine", ["Dask", "Ray"])
def test_children_keep_off_their_parents_cluster(engine, tmp_path):
    run(_FORKING + _AFTER_CONNECTING.format(engine), tmp_path)


def test_kernels_need_no_folder_for_their_cache(tmp_path):
    package = tmp_path / "sklearn_xgbgpu"
    source = Path(sklearn_xgbgpu.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Not even root can make a folder where a file is.
    (blocked := package / "_kernels" / "__pycache__").touch()
    code = """
import numpy as np
from sklearn_xgbgpu._kernels import forest

assert forest._fill.stats.cache_path is None
assert forest.argmax(np.float32([1, 3, 2]), np.zeros(3, np.float32)) == 1
"""
    run(code, tmp_path, HOME=str(blocked))
