"""Finding GPUs, and saying why one cannot be used. The cards here are faked."""

import math
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pynvml
import pytest
import xgboost
from emulation import emulated_libraries
from emulation.nvml import GIB, Card
from helpers import classifier, make_arrays

from sklearn_xgbgpu._backends import dask as dask_backend
from sklearn_xgbgpu._backends.base import Request, Worker, usable_workers
from sklearn_xgbgpu._planning import devices, host


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, "aa11 aa22 bb33 cc44"),
        ("2, 0", "bb33 aa11"),
        ("GPU-b,GPU-aa2", "bb33 aa22"),
        ("0,7,1", "aa11"),
        ("GPU-aa", ""),
        ("-1", ""),
        ("", ""),
    ],
)
def test_discovery_honours_cuda_visible_devices(cards, monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.uuid[4:] for gpu in devices.visible_gpus()] == expected.split()


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, "MIG-b"), ("0", "MIG-b"), ("MIG-c,MIG-b", "MIG-c")]
)
def test_a_mig_container_finds_its_slice(cards, monkeypatch, visible, expected):
    slices = [None, Card("MIG-b", free_bytes=5 * GIB), Card("MIG-c", free_bytes=5 * GIB)]
    cards[:] = [Card("GPU-a", mig_slices=slices)]
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [(gpu.uuid, gpu.free_bytes) for gpu in devices.visible_gpus()] == [(expected, 5 * GIB)]
    assert devices.why_no_cuda() is None


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="fakes libcuda")
def test_unequal_cards_come_in_cudas_order(cards, monkeypatch, tmp_path):
    uuids = [f"GPU-0{number}000000-0000-0000-0000-000000000000" for number in range(3)]
    cards[:] = map(Card, uuids, ["Slow", "Slow", "Fast"])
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
        with patch.dict(os.environ, {"CUDA_DEVICE_ORDER": "FASTEST_FIRST", **environment}):
            return [uuids.index(gpu.uuid) for gpu in devices.visible_gpus()]

    assert found() == [2, 0, 1]
    assert found(CUDA_VISIBLE_DEVICES="1,0") == [0, 2]
    assert found(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES="1,0") == [1, 0]
    assert found(CUDA_VISIBLE_DEVICES="GPU-01", BROKEN="1") == [1]
    assert found(BROKEN="1") == [0, 1, 2]


def test_a_gpu_with_unified_memory_shares_the_hosts(cards, monkeypatch):
    pynvml.nvmlDeviceGetMemoryInfo.side_effect = pynvml.NVMLError_NotSupported()
    model, rows = classifier(device="cuda", strategy="per_class", n_estimators=1), make_arrays()
    with emulated_libraries():
        apart = model.set_params(memory_limit=math.inf).fit(*rows).memory_plan_
        for share, outcome in (
            (1.01, nullcontext()),
            (0.9, pytest.raises(MemoryError, match="RAM")),
        ):
            free = share * (apart.bytes_per_worker + apart.host_bytes_per_worker)
            monkeypatch.setattr(host, "free_memory", lambda free=free: free)
            assert devices.visible_gpus()[0].free_bytes == free > apart.bytes_per_worker
            with outcome:
                model.set_params(memory_limit=None).fit(*rows)
    with devices.gpu_meter("GPU-aa11") as measure:
        assert np.isnan(measure()[0])


def test_the_gpu_meter(cards):
    with devices.gpu_meter("GPU-aa11") as measure:
        assert measure() == (2 * GIB, 0.5)


def test_cuda_without_a_device_is_an_error():
    with pytest.raises(RuntimeError, match="no NVIDIA GPU is visible"):
        classifier(device="cuda").fit(*make_arrays())


@pytest.mark.skipif(bool(devices.visible_gpus()), reason="XGBoost would find the real GPU")
@pytest.mark.filterwarnings("ignore")
def test_xgboosts_quiet_fall_back_to_the_cpu_is_an_error(cards, monkeypatch, strategy):
    assert "fell back from the GPU" in devices.why_xgboost_fails()
    monkeypatch.setattr(devices, "why_xgboost_fails", lambda: None)
    monkeypatch.setattr(devices, "has_cupy", lambda: False)
    with pytest.raises(RuntimeError, match="fell back from the GPU"):
        classifier(backend="local", device="cuda", strategy=strategy).fit(*make_arrays())


def test_an_old_card_is_fine_for_cuda_12(cards, monkeypatch):
    cards[0].capability = 7, 0
    for version, is_refused in ((12, False), (13, True)):
        build = {"USE_CUDA": True, "CUDA_VERSION": [version, 0]}
        monkeypatch.setattr(xgboost, "build_info", build.copy)
        assert bool(devices.why_no_cuda()) == is_refused


def test_ranks_never_share_a_gpu_and_a_bad_one_is_left_out():
    def names(request, *problems):
        workers = [
            Worker(name, "host", 1, GIB, GIB, devices.Gpu(uuid, "Fake", GIB), problem, True, "1")
            for name, uuid, problem in zip("abc", "112", problems, strict=True)
        ]
        return [worker.name for worker in usable_workers(workers, request)]

    assert names(Request("cuda"), None, None, None) == ["a", "c"]
    with pytest.raises(RuntimeError, match="have 2 between them"):
        names(Request("cuda", n_workers=3), None, None, None)
    with pytest.warns(UserWarning, match="Using 2 worker"):
        assert names(Request("auto", n_workers=3), None, None, None) == ["a", "c"]
    with pytest.warns(UserWarning, match="Leaving 1 GPU.* out: on worker c, it is old"):
        assert names(Request("auto"), None, None, "it is old") == ["a"]


def test_a_dask_cuda_worker_loads_with_its_share_of_the_cores(cards, monkeypatch):
    monkeypatch.setattr(host, "usable_threads", lambda: 24)
    worker = SimpleNamespace(
        address="inproc://1",
        state=SimpleNamespace(nthreads=1),
        memory_manager=SimpleNamespace(memory_limit=None),
        extensions={},
    )
    assert [dask_backend._describe(d, worker)[0].threads for d in ("auto", "cpu")] == [6, 1]
