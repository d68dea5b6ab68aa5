"""Connecting to Ray, and reserving a bundle and an actor for each rank."""

import math
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray

from sklearn_xgbgpu_connectors.frames import engines
from sklearn_xgbgpu_connectors.source import Partition

from ..._planning import devices, host
from .. import internals
from ..base import Request, Session, Worker, usable_workers
from ..cluster import ClusterBackend, ClusterSession, reaching, with_variable
from .actors import cpu_actor, gpu_actor

_GROUP_PREFIX = "sklearn_xgbgpu-"


@contextmanager
def connected(address: str | None, request: Request) -> Iterator[None]:
    with ExitStack() as stack:
        if address:
            with reaching(address):
                ray.init(address)
        else:
            stack.enter_context(with_variable("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"))
            stack.enter_context(internals.ray_on_one_machine())  # which listens on loopback
            n_cpus = max(host.usable_threads(), (request.n_workers or 1) * (request.threads or 1))
            ray.init("local", num_cpus=n_cpus, include_dashboard=False, logging_level="error")
        stack.callback(ray.shutdown)
        yield


@contextmanager
def ray_session(backend: ClusterBackend, request: Request) -> Iterator[Session]:
    bundles = _bundles(request)
    # One group reserves every rank at once, so two fits cannot hold half of the cluster each.
    group = ray.util.placement_group(bundles, "SPREAD", name=_GROUP_PREFIX + uuid.uuid4().hex)
    with ExitStack() as stack:
        stack.callback(ray.util.remove_placement_group, group)
        _wait_for(group, bundles, backend)
        node_of = ray.util.placement_group_table(group)["bundles_to_node_id"]
        nodes = [node_of[index] for index in range(len(bundles))]
        on_gpus = "GPU" in bundles[0]
        actors = [
            stack.enter_context(gpu_actor(group, index) if on_gpus else cpu_actor(node))
            for index, node in enumerate(nodes)
        ]
        threads, device = int(bundles[0]["CPU"]), request.device if on_gpus else "cpu"
        asked = [actor.describe.remote(threads, device) for actor in actors]
        try:
            described = ray.get(asked, timeout=max(backend.startup_timeout, 30))
        except ray.exceptions.GetTimeoutError as error:
            raise TimeoutError("Ray's actors did not start. Raise startup_timeout.") from error
        names = [worker.name for worker in described]
        yield _RaySession(
            backend,
            usable_workers(described, request),
            actors=dict(zip(names, actors, strict=True)),
            nodes=dict(zip(names, nodes, strict=True)),
        )


def _bundles(request: Request) -> list[dict[str, float]]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    on_gpus = request.device != "cpu" and any(node.get("GPU") for node in nodes)
    if request.device == "cuda" and not on_gpus and not request.n_workers:
        raise RuntimeError(
            f"{devices.NO_CUDA}the Ray cluster has no GPU. Pass `device='cpu'`, or set `n_workers` "
            "to wait for an autoscaler."
        )
    on_gpus = on_gpus or request.device == "cuda"
    nodes = [node for node in nodes if node.get("GPU" if on_gpus else "CPU")]
    most = int(sum(node["GPU" if on_gpus else "CPU"] for node in nodes))
    n_workers = request.n_workers or max(1, most if on_gpus else len(nodes))
    if request.accepts_fewer:
        n_workers = max(1, min(n_workers, most if on_gpus else most // (request.threads or 1)))

    per_node = math.ceil(n_workers / max(1, len(nodes)))
    room = [node.get("CPU", 0) // (node["GPU"] if on_gpus else per_node) for node in nodes]
    threads = request.threads or max(1, min(min(room, default=1), _free_cpus() // n_workers))
    return [{"CPU": threads, **({"GPU": 1} if on_gpus else {})}] * n_workers


def _free_cpus() -> float:
    """Count the free CPUs, with those that other fits will free but not the calling task's."""
    total = float(ray.cluster_resources().get("CPU", 0))
    for _ in range(50):  # Ray's count lags behind a release
        free = float(ray.available_resources().get("CPU", 0))
        if free == total or _another_fit_runs():
            return total
        time.sleep(0.02)
    return free


def _another_fit_runs() -> bool:
    groups = ray.util.placement_group_table().values()
    return any(g["name"].startswith(_GROUP_PREFIX) and g["state"] == "CREATED" for g in groups)


def _wait_for(group: Any, bundles: list[dict[str, float]], backend: ClusterBackend) -> None:
    began = last_queued = time.monotonic()
    while not group.wait(0.5):
        now = time.monotonic()
        if _another_fit_runs() and now - began < backend.queue_timeout:
            last_queued = now
        elif now - last_queued > backend.startup_timeout:
            free = {kind: ray.available_resources().get(kind, 0) for kind in bundles[0]}
            raise TimeoutError(
                f"The fit needs {len(bundles)} Ray worker(s) with {bundles[0]} each, but after "
                f"{now - began:.0f} s the cluster has {free} free. Add nodes, lower `n_workers` or "
                "`n_jobs`, or raise startup_timeout."
            )


class _RaySession(ClusterSession):
    home = "ray"

    def __init__(
        self,
        backend: ClusterBackend,
        workers: list[Worker],
        actors: dict[str, Any],
        nodes: dict[str, str],
    ) -> None:
        """`actors` and `nodes` go by the workers' names."""
        super().__init__(backend, workers)
        self._actors, self._nodes = actors, nodes

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        own = [self._nodes[worker.name] for worker in self.workers]
        if len(set(own)) == 1:  # one object store: every rank is as near
            return super().holders(partitions)
        contents = [p.content if p.home == "ray" else None for p in partitions]
        # Modin splits columns too. The first block stands for the others.
        blocks = [content[0] if isinstance(content, list) else content for content in contents]
        places = ray.experimental.get_object_locations([b for b in blocks if b is not None])
        nodes = [places.get(block, {}).get("node_ids", ()) for block in blocks]
        return [[i for i, node in enumerate(own) if node in held] for held in nodes]

    def _upload(self, partition: Partition, table: pa.Table, worker: int) -> Partition:
        return replace(partition, content=ray.put(table), read=engines.read_block, home="ray")

    def _ask(self, name: str, method: str, *arguments: Any) -> Future[Any]:
        answer: Future[Any] = getattr(self._actors[name], method).remote(*arguments).future()
        return answer
