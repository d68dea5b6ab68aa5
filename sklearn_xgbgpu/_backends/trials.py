"""A fit that is one of many side by side: in a joblib worker, a Dask task or a Ray task.

The sweep has shared the cluster out already, so such a fit keeps to its own process and share.
"""

import itertools
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import quote

import locket
import psutil

from .._planning import devices
from .._utils.threads import openmp_limit
from . import internals

_TURNS = "sklearn_xgbgpu-turns"
# A callback may predict in the middle of a fit, and must not wait for that fit. This is no
# context variable, because Dask would hand it on to later tasks.
_threads_with_turn: set[int] = set()
# Held until the process ends.
_claims = ExitStack()


def in_trial() -> bool:
    return internals.in_joblib_worker() or bool(_dask_worker()) or internals.in_ray_worker()


def _dask_worker() -> Any:
    """Find the Dask worker whose task this thread runs, if any."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


def _has_own_process() -> bool:
    return threading.current_thread() is threading.main_thread()


def thread_share() -> int | None:
    """A trial's threads, or None outside one. loky and Ray state them; others get one."""
    if not in_trial():
        return None
    return openmp_limit() if _has_own_process() and "OMP_NUM_THREADS" in os.environ else 1


@contextmanager
def turn(may_use_gpu: bool, needs_dask_tasks: bool) -> Iterator[None]:
    """In a trial, wait for a GPU that no other trial is using, and stay out of Dask's way."""
    thread = threading.get_ident()
    if thread in _threads_with_turn or not (may_use_gpu or needs_dask_tasks) or not in_trial():
        yield
        return
    gpus = tuple(gpu.uuid for gpu in devices.visible_gpus()) if may_use_gpu else ()
    with ExitStack() as stack:
        _threads_with_turn.add(thread)
        stack.callback(_threads_with_turn.remove, thread)
        if (gpus or needs_dask_tasks) and (worker := _dask_worker()):
            stack.enter_context(outside_dask_slot())
            # Dask now starts other trials in this slot. They wait here.
            turns = threading.Semaphore(worker.state.nthreads)
            stack.enter_context(worker.extensions.setdefault(_TURNS, turns))
        if gpus:
            own = _claim(gpus) if len(gpus) > 1 and _has_own_process() else gpus[0]
            stack.enter_context(_lock(own))
        yield


@contextmanager
def outside_dask_slot() -> Iterator[None]:
    """Give up this task's slot meanwhile. Trials in every slot would wait for tasks for ever."""
    if not internals.holds_dask_slot():
        yield
        return
    from distributed import rejoin, secede

    secede()
    try:
        yield
    finally:
        rejoin()


def _claim(gpus: Sequence[str]) -> str:
    """Tie this process to the GPU that the fewest others have. CUDA looks at the list only once."""
    for n_others, uuid in ((n, uuid) for n in itertools.count() for uuid in gpus):
        with suppress(locket.LockError):
            _claims.enter_context(_lock(f"{uuid}-{n_others}", timeout=0))
            break
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    return uuid


def _lock(name: str, **options: Any) -> Any:
    """Make a lock for this user's threads and processes, which its holder's death frees."""
    # A container's user may have only a number, for which getpass raises.
    user = quote(psutil.Process().username(), safe="")
    path = os.path.join(tempfile.gettempdir(), f"sklearn_xgbgpu-{user}-{name}.lock")
    return locket.lock_file(path, **options)
