import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Left alone, Ray and S3 clients ask cloud metadata addresses where they run. Ray does so even with
# usage statistics off, unless this file exists. It reads the variables at import.
_HOME = tempfile.mkdtemp(prefix="sklearn_xgbgpu-tests-")
Path(_HOME, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(
    HOME=_HOME,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    AWS_EC2_METADATA_DISABLED="true",
    # Workers unpickle the policies in helpers.py.
    PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])),
)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


_QUICK_ON_RAY = ("test_two_ranks_predict_as_one", "test_prediction_is_lazy_and_in_row_order")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each Ray fit starts new processes, so most of the cluster suite is slow there."""
    for item in items:
        if (
            "[ray" in item.name
            and item.get_closest_marker("cluster")
            and item.originalname not in _QUICK_ON_RAY
        ):
            item.add_marker(pytest.mark.slow)


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def _hide_gpus(request, monkeypatch):
    """Only tests marked `gpu` use one, so the rest mean the same on every machine."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(params=["per_class", "shared"])
def strategy(request):
    return request.param
