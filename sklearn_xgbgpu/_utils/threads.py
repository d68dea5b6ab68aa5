"""Thread pools and OpenMP limits."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import xgboost  # noqa: F401  (its OpenMP library must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

_In = TypeVar("_In")
_Out = TypeVar("_Out")


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def openmp_threads(count: int | None) -> AbstractContextManager[Any]:
    """XGBoost caps `nthread` at OpenMP's limit, which Dask and Ray set to 1 on their workers."""
    limiter: AbstractContextManager[Any] = _openmp().limit(limits=count)
    return limiter


def openmp_limit() -> int | None:
    """What OMP_NUM_THREADS, threadpoolctl or a joblib worker allows this thread."""
    return min((library["num_threads"] for library in _openmp().info()), default=None)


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
