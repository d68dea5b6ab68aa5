"""Joining the ranks: XGBoost's tracker, in a process of its own, and its all-reduce."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import xgboost

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace
from .._kernels import gpu
from .._utils.threads import with_xgboost_settings

# The tracker can abort its process, so it never shares one. It lives until its input is closed,
# and a little longer, for ranks that are still leaving. Through the C API it starts twenty times
# sooner than through the Python package.
_TRACKER = """
import ctypes, json, os, socket, sys, threading, time

def leave_with_parent():
    sys.stdin.read()
    time.sleep(5)
    os._exit(0)

def call(function, *arguments):
    if function(*arguments):
        raise OSError(library.XGBGetLastError().decode())

threading.Thread(target=leave_with_parent, daemon=True).start()
try:
    library, config = ctypes.CDLL(sys.argv[1]), json.loads(sys.argv[2])
    library.XGBGetLastError.restype = ctypes.c_char_p
    socket.getaddrinfo(config["host"], None)  # XGBoost would abort on an unknown name
    tracker, address = ctypes.c_void_p(), ctypes.c_char_p()
    call(library.XGTrackerCreate, sys.argv[2].encode(), ctypes.byref(tracker))
    call(library.XGTrackerRun, tracker, b"{}")
    call(library.XGTrackerWorkerArgs, tracker, ctypes.byref(address))
    print(address.value.decode(), flush=True)
    call(library.XGTrackerWaitFor, tracker, b"{}")
except Exception as error:
    print(json.dumps(" ".join(str(error).partition("Stack trace")[0].split())), flush=True)
os._exit(0)
"""
# Ranks go by their task ids, and the tracker waits for them for ever.
_TRACKER_SETTINGS = {"dmlc_communicator": "rabit", "sortby": 1, "timeout": 0}
# XGBoost's timeout for every message. A short one would kill healthy jobs, and the driver watches
# for frozen ranks. But in NCCL a rank cannot see that its peer has gone, and holds its card.
_TIMEOUT_ON_CPUS, _TIMEOUT_ON_GPUS = 1800, 300
# XGBoost's communicator belongs to the thread that joined. That thread keeps another one here.
_outside = threading.local()
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Tracker:
    n_ranks: int
    host: str
    port: int


def start_tracker(
    workspace: Workspace, _: Sequence[Partition], tracker: Tracker, timeout: float
) -> dict[str, Any]:
    """Start the tracker on this worker, and return what the ranks need to join it."""
    config = {"host": tracker.host, "port": tracker.port, "n_workers": tracker.n_ranks}
    arguments = xgboost.libpath.find_lib_path()[0], json.dumps(config | _TRACKER_SETTINGS)
    process = subprocess.Popen(
        [sys.executable, "-IS", "-c", _TRACKER, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C in a terminal must not take it from under the ranks
    )
    # Leaving the `Popen` context closes its input and waits for it.
    reaper = threading.Thread(target=process.__exit__, args=(None,) * 3, daemon=True)
    workspace.cleanup.callback(reaper.start)
    assert process.stdout is not None
    with ThreadPoolExecutor(1) as pool:
        try:
            answer = json.loads(pool.submit(process.stdout.readline).result(timeout) or '"it died"')
        except TimeoutError:
            process.kill()
            answer = f"it was not up after {timeout:g} s"
    if isinstance(answer, str):
        address = f"{tracker.host}:{tracker.port or 'any port'}"
        raise ConnectionError(
            f"XGBoost's tracker cannot listen on {address}. tracker_host must be an address of "
            f"this worker's machine, and tracker_port must be free. Cause: {answer}"
        )
    return dict(answer)


@contextmanager
def joined(
    workspace: Workspace, tracker: dict[str, Any] | None, rank: int, on_gpu: bool, uses_cupy: bool
) -> Iterator[None]:
    """Make this thread that rank of the tracker's collective, if there is one."""
    if tracker is None:
        yield
        return
    communicator = xgboost.collective.CommunicatorContext(
        **tracker,
        dmlc_task_id=f"{rank:06d}",  # they sort as text
        dmlc_timeout=_TIMEOUT_ON_GPUS if on_gpu else _TIMEOUT_ON_CPUS,
    )
    workspace.is_in_nccl, _outside.uses_cupy = on_gpu, uses_cupy
    try:
        with communicator, ThreadPoolExecutor(1) as _outside.pool:
            try:
                yield
            except BaseException as error:
                workspace.fail(error)  # leaving NCCL waits for all the other ranks
                raise
    finally:
        workspace.is_in_nccl = False


def alone(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call `work` where XGBoost knows of no other rank.

    For users' code, and for whatever only some ranks do. Even loading a model may send a
    message, which the other ranks would take for part of their next sum.
    """
    if not xgboost.collective.is_distributed():
        return work(*arguments)
    if _outside.uses_cupy:  # whose device and allocator belong to a thread too
        work = gpu.opened()(work)
    result: _Result = _outside.pool.submit(with_xgboost_settings(work), *arguments).result()
    return result


def gathered(numbers: Sequence[float]) -> np.ndarray:
    """Every rank's numbers, as ranks x numbers."""
    of_ranks = np.zeros((xgboost.collective.get_world_size(), len(numbers)))
    of_ranks[xgboost.collective.get_rank()] = numbers
    return summed(of_ranks)


def summed(array: np.ndarray) -> np.ndarray:
    """The sum over all ranks."""
    if not xgboost.collective.is_distributed():
        return array
    total = xgboost.collective.allreduce(array, xgboost.collective.Op.SUM)
    return np.asarray(total).reshape(array.shape)
