"""Memory plans, spilling, out-of-memory messages and GPU discovery. The GPUs here are faked."""

import inspect
import math
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import create_autospec, patch

import numpy as np
import pynvml
import pytest
import xgboost
from helpers import classifier, make_arrays
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu import diagnose_oom, plan_memory
from sklearn_xgbgpu._backends import dask as dask_backend
from sklearn_xgbgpu._backends.base import Request, Worker, usable_workers
from sklearn_xgbgpu._boosting import loop
from sklearn_xgbgpu._fit.planning import plan_on
from sklearn_xgbgpu._planning import devices, host
from sklearn_xgbgpu._planning.buffers import Shape
from sklearn_xgbgpu._planning.memory import plan_fit

GIB = 2**30
WIDE = {"n_rows": 5_500_000, "n_features": 38, "n_classes": 420, "max_bin": 2000, "device": "cuda"}
MESSAGE = """device_vector.cu:23: Memory allocation error on worker 3: Caching allocator
- Free memory: 10.95GB
- Requested memory: 20.89GB
"""


@pytest.mark.parametrize("n_rounds", [200, 2000])
def test_a_wide_job_on_a_24_gb_card(n_rounds):
    per_class, shared = (
        plan_memory(strategy=name, memory_per_worker="22GiB", n_rounds=n_rounds, **WIDE)
        for name in ("per_class", "shared")
    )
    assert (per_class.fits, per_class.min_workers) == (False, 2)
    assert (shared.fits, shared.min_workers, shared.wants_gpu) == (True, 1, True)
    assert per_class.buffers["quantised matrix"] == pytest.approx(0.29e9, rel=0.02)
    assert per_class.buffers["gradients"] == 8 * 5_500_000 * 420
    assert (per_class.smallest_card, shared.smallest_card) == ("A100 (40 GB)", "T4 (16 GB)")
    assert per_class.bytes_per_round == pytest.approx(16e9, rel=0.05)
    assert "does not fit in 22.00 GiB" in str(per_class)


def test_with_the_leaf_step_on_the_host_gpu_memory_does_not_grow_with_classes():
    shapes = (Shape(5_500_000, 0, 38, k, 200, "shared", "cuda", 256, 64, 9728) for k in (420, 4200))
    few, many = (plan_fit(shape, 1, math.inf, 4 * GIB, True)[0] for shape in shapes)
    assert few.fits
    assert few.buffers == many.buffers
    assert many.host_buffers["probabilities"] == 4 * 5_500_000 * 4200


@given(
    st.integers(10**3, 10**9),
    st.integers(2, 3000),
    st.sampled_from(["per_class", "shared"]),
    st.sampled_from(["cpu", "cuda"]),
    st.integers(1, 80),
)
def test_min_workers_is_the_fewest_that_fit(n_rows, n_classes, strategy, device, gib):
    job = {"n_rows": n_rows, "n_features": 30, "n_classes": n_classes, "strategy": strategy}
    job |= {"device": device, "memory_per_worker": gib * GIB}
    fewest = plan_memory(**job).min_workers
    if fewest is None:
        assert not plan_memory(n_workers=4096, **job).fits
    else:
        assert plan_memory(n_workers=fewest, **job).fits
        assert fewest == 1 or not plan_memory(n_workers=fewest - 1, **job).fits


@pytest.mark.parametrize(
    "wrong", [{"n_rows": 0}, {"n_classes": 1.5}, {"device": "tpu"}, {"memory_per_worker": 22}]
)
def test_a_plan_refuses_nonsense(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))}`? must be"):
        plan_memory(**WIDE | wrong)


def test_diagnosis():
    diagnosis = diagnose_oom(f"a log line\n{MESSAGE}- Reserved by the pool: 1GB")
    assert (diagnosis.deficit_gib, diagnosis.rank, diagnosis.buffer) == (9.94, 3, "gradients")
    assert "deficit 9.94 GiB" in str(diagnosis)
    assert (diagnosis.min_workers, diagnose_oom(MESSAGE, n_workers=4).min_workers) == (2, 6)
    assert diagnose_oom("Free memory: 512B / Requested memory: 1.5KB").deficit_bytes == 1024
    on_host = diagnose_oom("bad_malloc: Failed to allocate 4096 bytes.")
    assert (on_host.device, on_host.requested_bytes, on_host.deficit_bytes) == ("cpu", 4096, None)
    plan = plan_memory(strategy="per_class", **WIDE)
    assert diagnose_oom("Requested memory: 8.6GB", plan=plan).buffer == "margins"
    with pytest.raises(ValueError, match="no out-of-memory message"):
        diagnose_oom("all is well")


def test_fit_raises_the_diagnosis(monkeypatch):
    def run_out(*_):
        raise xgboost.core.XGBoostError(MESSAGE)

    monkeypatch.setattr(loop.Matrices, "build", run_out)
    with pytest.raises(MemoryError, match="Out of GPU memory on rank 3.*deficit 9.94"):
        classifier().fit(*make_arrays())


def test_fit_refuses_what_does_not_fit_unless_told_to_try(monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 2**20)
    with pytest.raises(MemoryError, match=r"(?s)MiB short.*strategy='shared'.*memory_limit"):
        classifier(strategy="per_class").fit(*make_arrays())
    assert classifier(memory_limit=float("inf")).fit(*make_arrays()).memory_plan_.fits


def test_deep_trees_on_wide_data_are_refused_before_training():
    with pytest.raises(MemoryError, match=r"histograms +[\d.]+ GiB"):
        classifier(max_depth=12, memory_limit="4GiB").fit(*make_arrays(5000, 400, 500))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to cover mappings")
def test_under_a_real_cap_the_probabilities_spill_and_the_model_is_the_same(tmp_path):
    code = """
import os, psutil, warnings, numpy as np
from helpers import classifier, make_arrays
X, y = make_arrays(150_000, 1500, 4)  # 860 MiB of probabilities
model = classifier(n_estimators=2, max_depth=4, n_jobs=1, early_stopping=False, subsample=1)
expected = model.fit(X, y).predict_proba(X[:500])
process = psutil.Process()
process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 500 * 2**20,) * 2)
with warnings.catch_warnings(record=True) as caught:
    model.fit(X, y)
assert "spill to a temporary file" in str(caught[0].message)
assert (model.predict_proba(X[:500]) == expected).all()
assert not os.listdir(os.environ["TMPDIR"])
try:
    model.set_params(memory_limit=float("inf")).fit(X, y)
except MemoryError as error:
    print(error)
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert "Out of RAM" in subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    )


def test_external_memory_takes_over_and_cleans_up(strategy, tmp_path, monkeypatch):
    X, y = make_arrays(600_000, 2, 20)
    sizes = {"n_estimators": 1, "max_depth": 2, "max_bin": 512, "subsample": 1}
    model = classifier(strategy=strategy, early_stopping=False, **sizes)
    expected, plan = model.fit(X, y).predict_proba(X[:500]), model.memory_plan_
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    limit = plan.bytes_per_worker - plan.buffers["quantised matrix"] // 3
    with pytest.warns(UserWarning, match="matrix is in external memory"):
        model.set_params(memory_limit=limit).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:500]), expected, atol=1e-6)
    assert not list(tmp_path.iterdir())


def test_container_limits_count_from_the_own_group_up(tmp_path):
    for group, limit in (("pod", "1000"), ("pod/task", "max")):
        (tmp_path / group).mkdir()
        files = {"memory.max": limit, "memory.current": "700", "memory.stat": "inactive_file 100\n"}
        for name, text in files.items():
            (tmp_path / group / name).write_text(text)
    (tmp_path / "cgroup").write_text("0::/pod/task\n")
    assert list(host._cgroup_room(tmp_path, tmp_path / "cgroup")) == [400]


@pytest.fixture
def three_gpus(monkeypatch):
    """NVML's real signatures, with made-up cards behind them."""
    uuids = ["GPU-aa11", "GPU-aa22", "GPU-bb33"]
    fakes = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": uuids.__getitem__,
        "nvmlDeviceGetHandleByUUID": str,
        "nvmlDeviceGetUUID": str,
        "nvmlDeviceGetName": lambda _: "Fake",
        "nvmlDeviceGetMemoryInfo": lambda _: pynvml.c_nvmlMemory_t(24 * GIB, 22 * GIB, 2 * GIB),
        "nvmlDeviceGetUtilizationRates": lambda _: pynvml.c_nvmlUtilization_t(50, 0),
        "nvmlSystemGetCudaDriverVersion": lambda: 12040,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(pynvml, name, create_autospec(getattr(pynvml, name), side_effect=fake))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, "aa11 aa22 bb33"),
        ("2, 0", "bb33 aa11"),
        ("GPU-b,GPU-aa2", "bb33 aa22"),
        ("0,7,1", "aa11"),
        ("GPU-aa", ""),
        ("-1", ""),
        ("", ""),
    ],
)
def test_discovery_honours_cuda_visible_devices(three_gpus, monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.uuid[4:] for gpu in devices.visible_gpus()] == expected.split()


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="fakes libcuda")
def test_unequal_cards_come_in_cudas_order(three_gpus, monkeypatch, tmp_path):
    uuids = [f"GPU-0{number}000000-0000-0000-0000-000000000000" for number in range(3)]
    pynvml.nvmlDeviceGetHandleByIndex.side_effect = uuids.__getitem__
    pynvml.nvmlDeviceGetName.side_effect = lambda uuid: "Fast" if uuid == uuids[2] else "Slow"
    driver = """
#include <stdlib.h>
int cuInit(int flags) { return getenv("BROKEN") || getenv("CUDA_VISIBLE_DEVICES"); }
int cuDeviceGetCount(int* count) { *count = 3; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = (ordinal + 2) % 3; return 0; }
int cuDeviceGetUuid(char* uuid, int device) { uuid[0] = device; return 0; }
"""
    command = ["g++", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=driver, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setattr(devices, "_fastest_first", devices._fastest_first.__wrapped__)

    def found(**environment):
        with patch.dict(os.environ, environment):
            return [uuids.index(gpu.uuid) for gpu in devices.visible_gpus()]

    assert found(CUDA_DEVICE_ORDER="FASTEST_FIRST") == [2, 0, 1]
    assert found(CUDA_DEVICE_ORDER="FASTEST_FIRST", CUDA_VISIBLE_DEVICES="1,0") == [0, 2]
    assert found(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES="1,0") == [1, 0]
    assert found(CUDA_DEVICE_ORDER="FASTEST_FIRST", CUDA_VISIBLE_DEVICES="GPU-01", BROKEN="1") == [
        1
    ]
    with pytest.raises(RuntimeError, match="set CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        found(CUDA_DEVICE_ORDER="FASTEST_FIRST", BROKEN="1")


def test_a_gpu_with_unified_memory_shares_the_hosts(three_gpus, monkeypatch):
    pynvml.nvmlDeviceGetMemoryInfo.side_effect = pynvml.NVMLError_NotSupported()
    monkeypatch.setattr(devices, "why_no_cuda", lambda: None)
    monkeypatch.setattr(devices, "has_cupy", lambda: True)
    shape = Shape(10**7, 0, 38, 400, 100, "per_class", "cuda", 256, 64, 38 * 256)
    apart = plan_fit(shape, 1, math.inf, math.inf, True)[0]
    for share, outcome in ((1.01, nullcontext()), (0.9, pytest.raises(MemoryError, match="RAM"))):
        free = share * (apart.bytes_per_worker + apart.host_bytes_per_worker)
        monkeypatch.setattr(host, "free_memory", lambda free=free: free)
        worker = Worker.here("local", "127.0.0.1", 1, "cuda")
        assert worker.gpu.free_bytes == free > apart.bytes_per_worker
        with outcome:
            plan_on([worker], shape, None)
    with devices.gpu_meter("GPU-aa11") as measure:
        assert np.isnan(measure()[0])


def test_the_gpu_meter(three_gpus):
    with devices.gpu_meter("GPU-aa11") as measure:
        assert measure() == (2 * GIB, 0.5)


def test_cuda_without_a_device_is_an_error():
    with pytest.raises(RuntimeError, match="no NVIDIA GPU is visible"):
        classifier(device="cuda").fit(*make_arrays())


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        ({"USE_CUDA": False}, "CPU-only build"),
        ({"USE_CUDA": True, "CUDA_VERSION": [13, 3]}, "needs CUDA 13.*xgboost-cu12"),
    ],
)
def test_an_unusable_gpu_is_explained(three_gpus, monkeypatch, build, cause):
    monkeypatch.setattr(xgboost, "build_info", lambda: build)
    with pytest.raises(RuntimeError, match=cause):
        classifier(backend="local", device="cuda").fit(*make_arrays())
    with pytest.warns(UserWarning, match=f"Training on the CPU.*{cause}"):
        assert classifier(backend="local").fit(*make_arrays()).device_ == "cpu"


@pytest.mark.skipif(bool(devices.visible_gpus()), reason="XGBoost would find the real GPU")
@pytest.mark.filterwarnings("ignore")
def test_xgboosts_quiet_fall_back_to_the_cpu_is_an_error(three_gpus, monkeypatch, strategy):
    monkeypatch.setattr(devices, "why_no_cuda", lambda: None)
    monkeypatch.setattr(devices, "has_cupy", lambda: False)
    with pytest.raises(RuntimeError, match="fell back from the GPU"):
        classifier(backend="local", device="cuda", strategy=strategy).fit(*make_arrays())


def test_ranks_never_share_a_gpu():
    workers = [
        Worker(name, "host", 1, GIB, GIB, devices.Gpu(uuid, "Fake", GIB), None, True, "1")
        for name, uuid in zip("abc", ["GPU-1", "GPU-1", "GPU-2"], strict=True)
    ]
    assert [worker.name for worker in usable_workers(workers, Request("cuda"))] == ["a", "c"]
    with pytest.raises(RuntimeError, match="have 2 between them"):
        usable_workers(workers, Request("cuda", n_workers=3))


def test_several_gpus_start_a_cluster_that_dask_cuda_accepts(three_gpus, monkeypatch):
    dask_cuda = pytest.importorskip("dask_cuda")
    from distributed import LocalCluster

    named = {
        *inspect.signature(dask_cuda.LocalCUDACluster).parameters,
        *inspect.signature(LocalCluster).parameters,
    }
    monkeypatch.setattr(dask_cuda, "LocalCUDACluster", SimpleNamespace)
    arguments = vars(dask_backend._embedded(Request("auto")))
    assert arguments.keys() <= named
    assert (arguments["n_workers"], arguments["host"]) == (3, "127.0.0.1")


def test_a_dask_cuda_worker_loads_with_its_share_of_the_cores(three_gpus, monkeypatch):
    monkeypatch.setattr(devices, "why_no_cuda", lambda: None)
    monkeypatch.setattr(host, "usable_threads", lambda: 24)
    worker = SimpleNamespace(
        address="inproc://1",
        state=SimpleNamespace(nthreads=1),
        memory_manager=SimpleNamespace(memory_limit=None),
        extensions={},
    )
    assert [dask_backend._describe(d, worker)[0].threads for d in ("auto", "cpu")] == [8, 1]
