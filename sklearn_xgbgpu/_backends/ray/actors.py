"""The actors that play a Ray session's ranks."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util import scheduling_strategies

from ..agent import Agent
from ..base import Worker

# A new actor spends seconds on imports, so one that finished cleanly waits this long for the next
# fit, as Ray's own idle workers do.
_IDLE_SECONDS = 300
_ANSWER_SECONDS = 5
# Each waiting actor with its job and node, by the timer that drops it. Ray ends an actor that
# nothing refers to.
_idle: dict[threading.Timer, tuple[Any, Any]] = {}


class _RayAgent(Agent):
    def __init__(self) -> None:
        super().__init__(lease=math.inf)  # Ray ends an actor together with its driver

    def describe(self, threads: int, device: str) -> Worker:
        address = ray.util.get_node_ip_address()
        return Worker.here(f"{address} pid {os.getpid()}", address, threads, device)

    def reopen(self) -> None:
        self.join()
        super().__init__(lease=math.inf)


@contextmanager
def gpu_actor(group: Any, bundle: int) -> Iterator[Any]:
    """Yield a new actor. Only the end of its process gives the GPU's memory back."""
    strategy = scheduling_strategies.PlacementGroupSchedulingStrategy(group, bundle)
    n_cpus = group.bundle_specs[bundle]["CPU"]
    actor = _new(num_cpus=n_cpus, num_gpus=1, scheduling_strategy=strategy)
    try:
        yield actor
    finally:
        ray.kill(actor)


@contextmanager
def cpu_actor(node: str) -> Iterator[Any]:
    """Yield an idle or a new actor. It holds no resources, so it outlasts the placement group."""
    place = ray.get_runtime_context().get_job_id(), node
    strategy = scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    actor = _reopened(place) or _new(num_cpus=0, scheduling_strategy=strategy)
    try:
        yield actor
    except BaseException:
        ray.kill(actor)
        raise
    actor.close.remote()
    timer: threading.Timer = threading.Timer(_IDLE_SECONDS, lambda: _idle.pop(timer, None))
    timer.daemon = True
    _idle[timer] = place, actor
    timer.start()


def _new(**options: Any) -> Any:
    return ray.remote(_RayAgent).options(**options).remote()


def _reopened(place: Any) -> Any:
    for timer, (own_place, actor) in _idle.copy().items():
        if own_place == place and _idle.pop(timer, None):  # another thread may have come first
            timer.cancel()
            try:
                ray.get(actor.reopen.remote(), timeout=_ANSWER_SECONDS)
                return actor
            except ray.exceptions.RayError:
                ray.kill(actor)
    return None
