"""Which GPUs there are, and whether they work.

Discovery goes through NVML, which creates no CUDA context. A context made on the driver would be
inherited by forked workers and would cost GPU memory. Only the `why_*_fails` checks create one.
"""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import pynvml
import xgboost

from sklearn_xgbgpu_connectors.errors import warn

from .._kernels.gpu import opened
from .._utils.text import one_line
from . import host
from .sizes import format_size

# The start and the end of messages that say why a GPU cannot be used.
NO_CUDA = "`device='cuda'` is not possible: "
OR_CPU = ", or pass `device='cpu'`."
NO_GPU = "no NVIDIA GPU is visible"
# A CUDA context and a small fit need this much.
_LEAST_FREE_BYTES = 768 * 2**20
_OLDEST_FOR_CUDA_13 = 7.5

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
    compute_capability: float | None = None

    @property
    def is_full(self) -> bool:
        return self.free_bytes < _LEAST_FREE_BYTES


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def visible_gpus() -> list[Gpu]:
    """The GPUs that CUDA would list in this process, in its order."""
    with suppress(pynvml.NVMLError), _nvml():  # `why_no_cuda` tells of the error
        return list(map(_described, _visible_handles()))
    return []


def _described(handle: Any) -> Gpu:
    memory, capability = _own_memory(handle), None
    with suppress(pynvml.NVMLError):  # MIG slices do not report it
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        capability = major + minor / 10
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        free_bytes=memory.free if memory else host.free_memory(),
        is_unified=not memory,
        compute_capability=capability,
    )


def _own_memory(handle: Any) -> Any:
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError_NotSupported:
        return None


def _in_cudas_order(handles: list[Any]) -> list[Any]:
    """Sort the cards as CUDA does: by the bus among equals, and otherwise the fastest first."""
    are_alike = len(set(map(pynvml.nvmlDeviceGetName, handles))) < 2
    if are_alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return handles
    return list(map(pynvml.nvmlDeviceGetHandleByUUID, _fastest_first())) or handles


@cache
def _fastest_first() -> list[str]:
    """The cards' UUIDs, or none if CUDA cannot start. `why_xgboost_fails` then says why."""
    unmasked = {name: text for name, text in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-IS", "-c", _LIST_GPUS]
    with suppress(subprocess.SubprocessError):
        return subprocess.check_output(command, env=unmasked, text=True, timeout=120).split()
    return []


def _visible_handles() -> list[Any]:
    """List the visible cards. If any has MIG slices, CUDA sees only the first slice."""
    cards = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed and listed.startswith("MIG-"):
        return [pynvml.nvmlDeviceGetHandleByUUID(listed.split(",")[0])]
    cards = _in_cudas_order(cards) if listed is None else list(_listed(cards, listed))
    return [each for card in cards for each in _mig_slices(card)][:1] or cards


def _listed(cards: list[Any], listed: str) -> Iterator[Any]:
    for entry in map(str.strip, listed.split(",")):
        if entry.startswith("GPU-"):  # CUDA accepts any unique prefix
            matches = [card for card in cards if pynvml.nvmlDeviceGetUUID(card).startswith(entry)]
        else:
            matches = _in_cudas_order(cards)[int(entry) :][:1] if entry.isdecimal() else []
        if len(matches) != 1:
            return  # CUDA ignores everything from the first invalid entry on
        yield matches[0]


def _mig_slices(card: Any) -> Iterator[Any]:
    with suppress(pynvml.NVMLError):  # most cards have no MIG
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
            with suppress(pynvml.NVMLError):  # unused, or another container's
                yield pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)


@contextmanager
def gpu_meter(uuid: str) -> Iterator[Callable[[], tuple[float, float]]]:
    """Yield a function that gives the card's bytes in use and its busy share."""
    with _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)

        def measure() -> tuple[float, float]:
            used = memory.used if (memory := _own_memory(handle)) else float("nan")
            try:
                return used, pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
            except pynvml.NVMLError:  # MIG slices do not report it
                return used, float("nan")

        yield measure


def cuda_version() -> int:
    """The major version that XGBoost was built for, which CuPy and dask-cuda must share."""
    return int(xgboost.build_info().get("CUDA_VERSION", [13])[0])


def why_no_cuda(gpu: Gpu | None = None) -> str | None:
    """What keeps XGBoost from using this GPU, by default the first, with the remedy."""
    try:
        with _nvml():
            gpu = gpu or next(map(_described, _visible_handles()), None)
            driver = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        gpu = None
    except pynvml.NVMLError as error:
        return f"NVIDIA's driver fails with {str(error)!r}. Check nvidia-smi{OR_CPU}"
    if gpu is None:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "" if hidden is None else f" with CUDA_VISIBLE_DEVICES={hidden!r}"
        return f"{NO_GPU}{setting}. Check nvidia-smi{OR_CPU}"
    if not xgboost.build_info()["USE_CUDA"]:
        return "this XGBoost is a CPU-only build. Replace xgboost-cpu with the xgboost package."
    wheel = cuda_version()
    for_cuda_12 = (
        "pip uninstall xgboost cupy-cuda13x && pip install xgboost-cu12 'cupy-cuda12x[ctk]'"
    )
    if wheel > driver:
        other = f", or run: {for_cuda_12}" if driver == 12 else "."
        return f"this XGBoost needs CUDA {wheel}, and the driver has {driver}. Upgrade it{other}"
    if wheel >= 13 and (gpu.compute_capability or _OLDEST_FOR_CUDA_13) < _OLDEST_FOR_CUDA_13:
        return (
            f"the {gpu.name} has compute capability {gpu.compute_capability}, and this XGBoost, "
            f"built for CUDA {wheel}, needs {_OLDEST_FOR_CUDA_13}. Run: {for_cuda_12}"
        )
    return None


def why_xgboost_fails() -> str | None:
    """Grow a tiny tree on the first GPU, and say what went wrong."""
    gpu = visible_gpus()[0]
    if gpu.is_full:
        return (
            f"the {gpu.name} has only {format_size(gpu.free_bytes)} free. See in nvidia-smi what "
            "holds its memory, or name another card in CUDA_VISIBLE_DEVICES."
        )
    try:
        rows = xgboost.DMatrix([[0.0], [1.0]], [0, 1], nthread=1)
        require_cuda(booster := xgboost.Booster({"device": "cuda", "nthread": 1}, [rows]))
        booster.update(rows, 0)
    except Exception as error:
        return f"XGBoost cannot train on the {gpu.name} ({one_line(error)}). Check nvidia-smi."
    return None


def require_cuda(booster: xgboost.Booster) -> None:
    """Raise if XGBoost has given up on the GPU. It would only warn, and train on the CPU."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not device.startswith("cuda"):
        raise RuntimeError("CUDA could not start, and XGBoost fell back from the GPU to the CPU.")


def has_cupy() -> bool:
    return find_spec("cupy") is not None


def why_cupy_fails() -> str | None:
    """Run our kernels' self-check on the first GPU, and say what went wrong."""
    install = f"pip install --upgrade 'cupy-cuda{cuda_version()}x[ctk]'"
    if not has_cupy():
        return f"CuPy is missing. Run: {install}"
    try:
        with opened():
            return None
    except Exception as error:  # a broken installation may raise anything
        return f"CuPy fails ({one_line(error)}). Remove any other CuPy, and run: {install}"


@cache
def can_predict_on_gpu() -> bool:
    """Whether the GPU and CuPy work. It warns, once, if they are there and do not."""
    if not has_cupy() or why_no_cuda():
        return False
    if problem := why_xgboost_fails() or why_cupy_fails():
        warn(f"Predicting on the CPU although there is a GPU: {problem}")
    return not problem
