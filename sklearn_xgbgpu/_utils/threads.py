"""Thread pools and OpenMP limits."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import xgboost
from threadpoolctl import ThreadpoolController

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_OMP_PAUSE_SOFT = 1


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _end_idle_openmp_threads() -> None:
    """End GNU OpenMP's idle threads, which a forked child would wait for for ever.

    Ended before the fork, they start anew on either side when they are next needed.
    """
    for library in _openmp().select(prefix="libgomp").info():
        ctypes.CDLL(library["filepath"]).omp_pause_resource_all(_OMP_PAUSE_SOFT)


if sys.platform != "win32":
    os.register_at_fork(before=_end_idle_openmp_threads)


def openmp_threads(count: int | None) -> AbstractContextManager[Any]:
    """Set OpenMP's limit meanwhile. It caps XGBoost's `nthread`, and Dask and Ray set it to 1."""
    limiter: AbstractContextManager[Any] = _openmp().limit(limits=count)
    return limiter


@cache
def require_threads(count: int) -> None:
    """Raise if this many cannot run at once. OpenMP would end the process instead."""
    release = threading.Event()
    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count - 1):
                pool.submit(release.wait)
        finally:
            release.set()


def openmp_limit() -> int | None:
    """What OMP_NUM_THREADS, threadpoolctl or a joblib worker allows this thread."""
    return min((library["num_threads"] for library in _openmp().info()), default=None)


def with_xgboost_settings(work: Callable[..., _Out]) -> Callable[..., _Out]:
    """Wrap `work` for another thread, with this one's OpenMP limit and XGBoost configuration."""
    config, threads = xgboost.get_config(), openmp_limit()

    def run(*arguments: Any) -> _Out:
        xgboost.set_config(**config)
        openmp_threads(threads)
        return work(*arguments)

    return run


def ordered_map(
    function: Callable[[_In], _Out], items: Iterable[_In], threads: int
) -> Iterator[_Out]:
    """Like `Executor.map`, but never more than `threads` results ahead of the consumer."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[_Out]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) >= threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
