import os
import shutil
import sys
import tempfile
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

_FOLDERS = sorted({str(path.parent) for path in Path(__file__).parent.rglob("test_*.py")})
# Left alone, Ray and S3 clients ask cloud metadata addresses where they run. Ray does so even with
# usage statistics off, unless this file exists. It reads the variables at import.
_HOME = tempfile.mkdtemp(prefix="sklearn_xgbgpu-tests-")
Path(_HOME, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("CUPY_CACHE_DIR", str(Path.home() / ".cupy" / "kernel_cache"))
os.environ.update(
    HOME=_HOME,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_worker_niceness="0",  # or its workers starve on a busy machine
    AWS_EC2_METADATA_DISABLED="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # or gcsfs asks Google itself about each bucket
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
    SPARK_LOCAL_IP="127.0.0.1",
    JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1",  # a short-lived JVM starts sooner
    PYSPARK_PYTHON=sys.executable,
    # Workers unpickle what the tests and helpers.py define.
    PYTHONPATH=os.pathsep.join(filter(None, [*_FOLDERS, os.getenv("PYTHONPATH")])),
)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


# In this order, each cluster is started about once.
_ORDER = [set(names.split()) for names in ("", "dask", "dask ray", "ray", "ray spark", "spark")]


def _clusters_of(item):
    """The test's `cluster`, and the one that holds its `kind` of table."""
    given = getattr(getattr(item, "callspec", None), "params", {})
    if "cluster" not in given:
        return set()
    holder = {"ray": "ray", "modin": "ray", "spark": "spark"}.get(given.get("kind"))
    return {given["cluster"], holder} - {None, "local"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(_clusters_of, items):
        item.add_marker(pytest.mark.cluster)
    items.sort(key=lambda item: [*_ORDER, _clusters_of(item)].index(_clusters_of(item)))


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def _hide_gpus(request, monkeypatch):
    """Only tests marked `gpu` use one, so the rest mean the same on every machine."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def _running():
    from clusters import Running

    yield (running := Running())
    running.only([])


@pytest.fixture(autouse=True)
def _clusters(request, _running):
    return _running.only({"local", *_clusters_of(request.node)})


@pytest.fixture
def cluster(request, _clusters, _running):
    """Chosen with `clusters.on`. One that the last test left broken fails one test, not all."""
    try:
        _clusters[request.param].wait_until_idle()
    except AssertionError:
        _running.only([])
        raise
    return _clusters[request.param]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := _why_no_gpu()):
        pytest.skip(f"NOT RUN ON A GPU: {problem}")


@cache
def _why_no_gpu():
    from sklearn_xgbgpu._planning import devices

    return devices.why_no_cuda() or (None if devices.has_cupy() else "CuPy is not installed.")


_CARDS = ["emulated", pytest.param("real", marks=pytest.mark.gpu)]


@pytest.fixture(params=_CARDS)
def card(request):
    """Fits find a GPU: the stand-in, or a real one."""
    from emulation import emulated_gpu

    with emulated_gpu() if request.param == "emulated" else nullcontext():
        yield request.param


@pytest.fixture(params=_CARDS, scope="module")
def cuda(request):
    """The CUDA kernels, on the stand-in or on a real GPU."""
    from emulation import cupy

    from sklearn_xgbgpu._kernels.cuda import Kernels

    xp = cupy if request.param == "emulated" else import_module("cupy")
    # With no pool, each array ends where its allocation does, so compute-sanitizer sees overruns.
    with xp.cuda.using_allocator(None):
        yield Kernels(xp)


@pytest.fixture(params=["per_class", "shared"])
def strategy(request):
    return request.param
