"""Ray clusters: a placement group reserves the ranks, and an actor hosts each one's agent."""

import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from sklearn_xgbgpu_connectors.frames.engines import has_ray_session, read_block
from sklearn_xgbgpu_connectors.source import Partition

from .._planning import devices, host
from . import forks, internals
from .agent import Agent
from .base import Job, Request, Session, Worker, usable_workers
from .cluster import ClusterBackend, ClusterSession, Size, Wait, reaching, with_variable

_GROUP_PREFIX = "sklearn_xgbgpu-"
# A new actor spends seconds on imports, so it waits this long for the next fit, as Ray's own idle
# workers do.
_IDLE_SECONDS = 300
# Each waiting actor with its job and node, by the timer that drops it. Ray ends an actor that
# nothing refers to.
_idle: dict[threading.Timer, tuple[Any, Any]] = {}


@dataclass(eq=False)
class RayBackend(ClusterBackend):
    """Train on a Ray cluster, with one rank per GPU, or else one per node.

    Parameters
    ----------
    address : str, optional
        The cluster to connect to for the fit. By default the current Ray session; if there is
        none, Ray is started on this machine for the fit and shut down afterwards.
    tracker_host : str, optional
        Where XGBoost's tracker listens, as for `DaskBackend`.
    tracker_port : int, default=0
        The tracker's port. 0 is any free one.
    startup_timeout, heartbeat_timeout, queue_timeout : float
        In seconds, as for `DaskBackend` and with the same defaults.
    max_restarts : int, default=2
        How often to go on from the last checkpoint after a worker dies.
    """

    name = "ray"
    address: str | None = None

    def is_running(self) -> bool:
        return self.address is not None or has_ray_session()

    @contextmanager
    def connect(self, request: Request) -> Iterator[Callable[[Request], Any]]:
        if not find_spec("ray"):
            raise ImportError("`backend='ray'` needs Ray. Install the `ray` extra.")
        forks.refuse_inherited("ray")
        import ray

        with nullcontext() if has_ray_session() else _connected(ray, self.address, request):
            yield partial(_session, self, ray)


@contextmanager
def _connected(ray: Any, address: str | None, request: Request) -> Iterator[None]:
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
def _session(backend: RayBackend, ray: Any, request: Request) -> Iterator[Session]:
    size = _size(ray, request)
    bundle = {"CPU": size.threads, **({"GPU": 1} if size.on_gpus else {})}
    # One group reserves every rank at once, so two fits cannot hold half of the cluster each.
    name = _GROUP_PREFIX + uuid.uuid4().hex
    group, wait = ray.util.placement_group([bundle] * size.n_workers, "SPREAD", name), Wait(backend)
    with ExitStack() as stack:
        stack.callback(ray.util.remove_placement_group, group)
        while not group.wait(0.5):
            if _another_fit_runs(ray):
                wait.in_queue()
            else:
                free = {kind: ray.available_resources().get(kind, 0) for kind in bundle}
                wait.for_more(size.n_workers, size.each, has=f"{free} free")
        node_of = ray.util.placement_group_table(group)["bundles_to_node_id"]
        actors = [
            stack.enter_context(_gpu_actor(ray, group, i) if size.on_gpus else _cpu_actor(ray, at))
            for i, at in sorted(node_of.items())
        ]
        device = request.device if size.on_gpus else "cpu"
        asked = [actor.describe.remote(size.threads, device) for actor in actors]
        try:
            described = ray.get(asked, timeout=max(backend.startup_timeout, 30))
        except ray.exceptions.GetTimeoutError as error:
            raise TimeoutError("Ray's actors did not start. Raise startup_timeout.") from error
        ranks = {worker.name: (actors[i], node_of[i]) for i, worker in enumerate(described)}
        yield _RaySession(backend, usable_workers(described, request), ray, ranks)


def _size(ray: Any, request: Request) -> Size:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    size = Size.on([(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes], request)
    if size.on_gpus and not request.n_workers and not any(node.get("GPU") for node in nodes):
        raise RuntimeError(
            f"{devices.NO_CUDA}the Ray cluster has no GPU. Pass `device='cpu'`, or set `n_workers` "
            "to wait for an autoscaler."
        )
    if request.threads:
        return size
    # Other fits will free their CPUs, but a task that has called this one will not.
    for _ in range(50):  # Ray's count lags behind a release
        free = ray.available_resources().get("CPU", 0)
        if free >= size.n_workers * size.threads or _another_fit_runs(ray):
            return size
        time.sleep(0.02)
    return size._replace(threads=int(free // size.n_workers) or 1)


def _another_fit_runs(ray: Any) -> bool:
    groups = ray.util.placement_group_table().values()
    return any(g["name"].startswith(_GROUP_PREFIX) and g["state"] == "CREATED" for g in groups)


class _RayAgent(Agent):
    """It needs no lease, since Ray ends an actor together with its driver."""

    def describe(self, threads: int, device: str) -> Worker:
        from ray.util import get_node_ip_address

        address = get_node_ip_address()
        return Worker.here(f"{address} pid {os.getpid()}", address, threads, device)

    def reopen(self) -> None:
        self.thread.join()
        super().__init__()


@contextmanager
def _gpu_actor(ray: Any, group: Any, bundle: int) -> Iterator[Any]:
    """Yield a new actor. Only the end of its process gives the GPU's memory back."""
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, bundle)
    needs = {"num_cpus": group.bundle_specs[bundle]["CPU"], "num_gpus": 1}
    actor = ray.remote(_RayAgent).options(scheduling_strategy=strategy, **needs).remote()
    try:
        yield actor
    finally:
        ray.kill(actor)


@contextmanager
def _cpu_actor(ray: Any, node: str) -> Iterator[Any]:
    """Yield an idle or a new actor. It holds no resources, so it outlasts the placement group."""
    place = ray.get_runtime_context().get_job_id(), node
    for timer, (own_place, actor) in _idle.copy().items():
        if own_place == place and _idle.pop(timer, None):  # another thread may have come first
            timer.cancel()
            with suppress(ray.exceptions.RayError):
                ray.get(actor.reopen.remote(), timeout=5)
                break
            ray.kill(actor)
    else:
        strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        actor = ray.remote(_RayAgent).options(scheduling_strategy=strategy, num_cpus=0).remote()
    timer = threading.Timer(_IDLE_SECONDS, lambda: _idle.pop(timer, None))
    try:
        yield actor
    finally:
        if isinstance(sys.exception(), TimeoutError):  # it is frozen, or waits for one that is
            ray.kill(actor)
        else:
            actor.close.remote()
            timer.daemon, _idle[timer] = True, (place, actor)
            timer.start()


@dataclass(eq=False)
class _RaySession(ClusterSession):
    home = "ray"
    ray: Any
    # Each worker's actor and node, by its name.
    ranks: dict[str, tuple[Any, str]]

    def _is_loss(self, error: Exception) -> bool:
        return not isinstance(error, self.ray.exceptions.RayTaskError)

    def _poll(self, name: str, seconds: float, job: Job | None) -> Any:
        actor, _ = self.ranks[name]
        return actor.poll.remote(seconds, job).future()

    def _upload(self, table: pa.Table, name: str) -> tuple[Any, Callable[..., Any]]:
        return [self.ray.put(table)], read_block

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        nodes = [node for _, node in (self.ranks[worker.name] for worker in self.workers)]
        # On one node, every rank is as near.
        if len(set(nodes)) == 1 or any(partition.home != "ray" for partition in partitions):
            return super().holders(partitions)
        blocks = [partition.content[0] for partition in partitions]  # Modin's rows may have more
        places = self.ray.experimental.get_object_locations(blocks)
        held = [places.get(block, {}).get("node_ids", ()) for block in blocks]
        return [[index for index, node in enumerate(nodes) if node in at] for at in held]
