"""GPU discovery through NVML, which creates no CUDA context.

A context made on the driver would be inherited by forked workers and would cost GPU memory.
"""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import pynvml
import xgboost

from . import host

# The start and the end of messages that say why a GPU cannot be used.
NO_CUDA = "`device='cuda'` is not possible: "
OR_CPU = ", or pass `device='cpu'`."

# For a child process, since a process that has started CUDA cannot hand it on to a fork.
_LIST_GPUS = """
import ctypes, sys, uuid
cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
assert not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count))
for ordinal in range(count.value):
    assert not cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    assert not cuda.cuDeviceGetUuid(raw, device)
    print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
"""


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    free_bytes: int
    # Whether it has no memory of its own, and shares the host's.
    is_unified: bool = False


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible_gpus() -> list[Gpu]:
    """The GPUs that CUDA would list in this process, in its order."""
    try:
        with _nvml():
            return list(map(_described, _visible_handles()))
    except pynvml.NVMLError:  # no driver
        return []


def _described(handle: Any) -> Gpu:
    memory = _own_memory(handle)
    free_bytes = memory.free if memory else host.free_memory()
    return Gpu(
        pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), free_bytes, not memory
    )


def _own_memory(handle: Any) -> Any:
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError_NotSupported:
        return None


def _in_cudas_order(handles: list[Any]) -> list[Any]:
    """NVML goes by the bus. CUDA does so only among equal cards, and puts the fastest first."""
    are_alike = len(set(map(pynvml.nvmlDeviceGetName, handles))) < 2
    if are_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return handles
    return list(map(pynvml.nvmlDeviceGetHandleByUUID, _fastest_first()))


@cache
def _fastest_first() -> list[str]:
    unmasked = {name: text for name, text in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-IS", "-c", _LIST_GPUS]
    try:
        return subprocess.check_output(command, env=unmasked, text=True, timeout=120).split()
    except subprocess.SubprocessError as error:
        raise RuntimeError(
            "This machine's GPUs differ, and CUDA could not say in which order it lists them. "
            "Check nvidia-smi, or set CUDA_DEVICE_ORDER=PCI_BUS_ID" + OR_CPU
        ) from error


def _visible_handles() -> Iterator[Any]:
    handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        yield from _in_cudas_order(handles)
        return
    for entry in map(str.strip, listed.split(",")):
        if entry.startswith("MIG-"):
            matches = [pynvml.nvmlDeviceGetHandleByUUID(entry)]
        elif entry.startswith("GPU-"):  # CUDA accepts any unique prefix
            matches = [h for h in handles if pynvml.nvmlDeviceGetUUID(h).startswith(entry)]
        else:
            matches = _in_cudas_order(handles)[int(entry) :][:1] if entry.isdecimal() else []
        if len(matches) != 1:
            return  # CUDA ignores everything from the first invalid entry on
        yield matches[0]


@contextmanager
def gpu_meter(uuid: str) -> Iterator[Any]:
    """Yields a function that gives the card's bytes in use and its busy share."""
    with _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

        def measure() -> tuple[float, float]:
            used = memory.used if (memory := _own_memory(handle)) else float("nan")
            try:
                return used, pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            except pynvml.NVMLError:  # MIG slices do not report it
                return used, float("nan")

        yield measure


def why_no_cuda() -> str | None:
    """What keeps XGBoost from using a GPU in this process, with the remedy."""
    if not visible_gpus():
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "" if hidden is None else f" with CUDA_VISIBLE_DEVICES={hidden!r}"
        return f"no NVIDIA GPU is visible{setting}. Check nvidia-smi" + OR_CPU
    build = xgboost.build_info()
    if not build["USE_CUDA"]:
        return "this XGBoost is a CPU-only build. Replace xgboost-cpu with the xgboost package."
    with _nvml():
        driver = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    wheel = build["CUDA_VERSION"][0]
    if wheel > driver:
        return (
            f"this XGBoost needs CUDA {wheel} but the driver supports CUDA {driver}. Upgrade the "
            f"driver, or replace xgboost with xgboost-cu{driver}."
        )
    return None


def require_cuda(booster: xgboost.Booster) -> None:
    """XGBoost only warns when it gives up on a GPU, and then trains on the CPU."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not device.startswith("cuda"):
        cause = why_no_cuda() or "the CUDA runtime could not start. Check nvidia-smi."
        raise RuntimeError("XGBoost fell back from the GPU to the CPU: " + cause)


def has_cupy() -> bool:
    return find_spec("cupy") is not None


@cache
def can_predict_on_gpu() -> bool:
    return has_cupy() and why_no_cuda() is None
