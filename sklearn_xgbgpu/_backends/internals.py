"""What the backends need of other libraries, and no public interface offers.

tests/backends/test_internals.py names each one when it goes.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

import joblib.parallel


def in_joblib_worker() -> bool:
    return bool(joblib.parallel.get_active_backend()[0].nesting_level)


def holds_dask_slot() -> bool:
    """Whether this thread runs a Dask task and has not seceded. A second `secede` would raise."""
    pool = sys.modules.get("distributed.threadpoolexecutor")
    return pool is not None and getattr(pool.thread_state, "proceed", False)


@contextmanager
def spawning_without_the_script() -> Iterator[None]:
    """Keep new processes from running the user's script again, which may have no `__main__` guard.

    multiprocessing leaves out a script of this name, and Dask pickles what it defines by value.
    """
    script = sys.modules["__main__"]
    before, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        if getattr(before, "name", None) != "__main__":  # or another thread's fit came first
            script.__spec__ = before


def in_ray_worker() -> bool:
    """Whether this is a Ray task or actor. The public `get_task_id` logs a warning in a driver."""
    ray = sys.modules.get("ray._private.worker")
    return ray is not None and ray.global_worker.mode == ray.WORKER_MODE


@contextmanager
def ray_on_one_machine() -> Iterator[None]:
    """Keep Ray on loopback. It has no argument for that, and has read its variable at import."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def spark_slots(context: Any) -> int:
    """How many tasks of the default profile can run at once."""
    inner = context._jsc.sc()
    return int(inner.maxNumConcurrentTasks(inner.resourceProfileManager().defaultResourceProfile()))


def spark_running_tasks(context: Any) -> list[int]:
    """Count the tasks on each executor and the driver, as PySpark 4.1's `statusTracker` cannot."""
    return [each.numRunningTasks() for each in context._jsc.statusTracker().getExecutorInfos()]
