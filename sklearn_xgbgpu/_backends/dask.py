"""Dask and Dask-CUDA clusters."""

import asyncio
import concurrent.futures
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import warn
from sklearn_xgbgpu_connectors.frames.engines import dask_client
from sklearn_xgbgpu_connectors.source import Partition, Source, read_table

from .._planning import devices, host
from .._utils.text import one_line
from . import forks, internals
from .agent import Agent
from .base import Job, Request, Session, Worker, Workspace, ignore, usable_workers
from .cluster import ClusterBackend, ClusterSession, Wait, reaching
from .trials import outside_dask_slot

_EXTENSION = "sklearn_xgbgpu"
# Dask's nanny ends a worker at 95% of its memory limit.
_USABLE_SHARE_OF_LIMIT = 0.9
# How long a cancelled rank on a GPU has to leave NCCL.
_SECONDS_TO_LEAVE = 20


@dataclass(eq=False)
class DaskBackend(ClusterBackend):
    """Train on a Dask or Dask-CUDA cluster, with one rank per worker or GPU.

    Parameters
    ----------
    client : distributed.Client or str, optional
        A client or a scheduler's address. By default the current client; if there is none, a
        cluster is started on loopback for the fit and closed afterwards.
    tracker_host : str, optional
        Where XGBoost's tracker listens. It runs beside rank 0, by default on that worker's address.
    tracker_port : int, default=0
        The tracker's port. 0 is any free one.
    startup_timeout : float, default=60
        Seconds to wait for workers to appear and for the tracker to start.
    heartbeat_timeout : float, default=60
        Seconds without an answer after which a worker, or the driver, counts as frozen.
    queue_timeout : float, default=3600
        Seconds to wait for workers that another fit is using.
    max_restarts : int, default=2
        How often to go on from the last checkpoint after a worker dies.

    Examples
    --------
    Nothing connects before `fit`.

    >>> from sklearn_xgbgpu import DaskBackend, XGBGPUClassifier
    >>> model = XGBGPUClassifier(backend=DaskBackend("tcp://127.0.0.1:8786", max_restarts=5))
    """

    name = "dask"
    client: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the scheduler's address in place of a client, which does not pickle."""
        scheduler = getattr(self.client, "scheduler", None)
        address = (
            self.client if isinstance(self.client, str) else getattr(scheduler, "address", None)
        )
        return {**vars(self), "client": address}

    def is_running(self) -> bool:
        client = self.client or dask_client()
        return client is not None and getattr(client, "status", "running") == "running"

    @contextmanager
    def connect(self, request: Request) -> Iterator[Callable[[Request], Any]]:
        from distributed import Client

        with ExitStack() as stack:
            client = self.client or dask_client() or stack.enter_context(_embedded(request))
            forks.refuse_inherited("dask", client)
            if not isinstance(client, Client):
                with reaching(str(client)):
                    client = Client(client, timeout=self.startup_timeout, set_as_default=False)
                stack.enter_context(client)
            if client.status != "running":
                raise RuntimeError(f"The Dask client is {client.status}. Pass a live one.")
            stack.enter_context(outside_dask_slot())
            yield partial(_session, self, client)


@contextmanager
def _embedded(request: Request) -> Iterator[Any]:
    from distributed import LocalCluster

    n_gpus = 0 if request.device == "cpu" else len(devices.visible_gpus())
    n_workers = request.n_workers or n_gpus or 1
    cluster_type = LocalCluster
    if min(n_gpus, n_workers) > 1:
        try:
            from dask_cuda import LocalCUDACluster
        except Exception as error:  # a broken installation may raise anything
            raise ImportError(
                f"Several GPUs need dask-cuda, which cannot be imported ({one_line(error)}). Run: "
                f"pip install 'dask-cuda[cu{devices.cuda_version()}]'"
            ) from error
        cluster_type, n_workers = LocalCUDACluster, min(n_gpus, n_workers)
    with (
        internals.spawning_without_the_script(),
        cluster_type(
            n_workers=n_workers,
            threads_per_worker=request.threads or max(1, host.usable_threads() // n_workers),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit=None,
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _session(backend: DaskBackend, client: Any, request: Request) -> Iterator[Session]:
    session, closed = _DaskSession(backend, [], client), threading.Event()

    def keep_leases() -> None:
        while not closed.wait(backend.heartbeat_timeout / 5):
            for address in session.reserved:
                session.run_on(address, _call_agent, session.key, "renew")

    try:
        session.reserve(request)
        threading.Thread(target=keep_leases, daemon=True).start()
        yield session
    finally:
        closed.set()
        session.release()


@dataclass(eq=False)
class _DaskSession(ClusterSession):
    home = "dask"
    client: Any
    reserved: list[str] = field(default_factory=list)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def reserve(self, request: Request) -> None:
        """Take all the workers at once or none, so that two fits cannot hold half each."""
        least = 1 if request.accepts_fewer else request.n_workers or 1
        wait, silent = Wait(self.backend), set[str]()
        while True:
            addresses = sorted(set(self.client.nthreads()) - silent)
            if len(addresses) < least:
                wait.for_more(least, "", has=f"{len(addresses)} that answer")
                continue
            described = self._run_on_all(addresses, _describe, request.device)
            for address in set(addresses) - set(described):
                silent.add(address)
                warn(f"Dask worker {address} does not answer.")
            if len(described) < least:
                continue
            passed_over: list[str] = []
            usable = usable_workers([w for w, _ in described.values()], request, passed_over.append)
            wanted, lease = len(usable[: request.n_workers]), self.backend.heartbeat_timeout
            idle = {worker.name for worker, is_busy in described.values() if not is_busy}
            self.workers = [worker for worker in usable if worker.name in idle][:wanted]
            if len(self.workers) == wanted:
                self.reserved = [worker.name for worker in self.workers]
                if sum(self._run_on_all(self.reserved, _take, self.key, lease).values()) == wanted:
                    break
                self.release()
            wait.in_queue()
        for warning in passed_over:
            warn(warning)

    def release(self) -> None:
        """Close the agents, without waiting long: one that misses this lets its lease run out."""
        present = self.client.nthreads() if self.client.status == "running" else {}
        asked = [self.run_on(at, _release, self.key) for at in self.reserved if at in present]
        concurrent.futures.wait(asked, timeout=2)

    def run_on(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run on the worker's event loop, which answers even when all its threads are busy."""

        async def call() -> Any:
            return (await self.client.run(function, *arguments, workers=[address]))[address]

        return asyncio.run_coroutine_threadsafe(call(), self.client.loop.asyncio_loop)

    def _run_on_all(self, addresses: list[str], function: Any, *arguments: Any) -> dict[str, Any]:
        """Give the answers of those workers that have one in time."""
        asked = {address: self.run_on(address, function, *arguments) for address in addresses}
        deadline = time.monotonic() + self.backend.heartbeat_timeout
        while concurrent.futures.wait(asked.values(), timeout=1).not_done:
            present = self.client.nthreads() if time.monotonic() < deadline else {}
            asked = {at: answer for at, answer in asked.items() if answer.done() or at in present}
        return {at: a.result() for at, a in asked.items() if not isinstance(a.exception(), OSError)}

    def _poll(self, name: str, seconds: float, job: Job | None) -> Any:
        return self.run_on(name, _call_agent, self.key, "poll", seconds, job)

    def _has_left(self, name: str) -> bool:
        return name not in self.client.nthreads()

    def _upload(self, table: pa.Table, name: str) -> tuple[Any, Callable[..., Any]]:
        return self.client.scatter([table], workers=[name], hash=False)[0], read_table

    def stage(self, source: Source, columns: Sequence[str]) -> Source:
        if not any(partition.home == "dask" for partition in source.partitions):
            return super().stage(source, columns)
        futures = self.client.compute([partition.content for partition in source.partitions])
        self._finish(futures, while_waiting=ignore)
        computed = source.with_contents(futures).partitions
        return replace(source, partitions=tuple(replace(p, read=read_table) for p in computed))

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        if not any(partition.home == "dask" for partition in partitions):
            return super().holders(partitions)
        places = self.client.who_has([partition.content for partition in partitions])
        held = [places.get(partition.content.key, ()) for partition in partitions]
        return [[i for i, worker in enumerate(self.workers) if worker.name in at] for at in held]

    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        if not any(partition.home == "dask" for job in jobs for partition in job.partitions):
            return super().run(jobs, on_message)
        # Only a task can have Dask bring the rows to a worker.
        submit = partial(self.client.submit, _deliver, self.key, pure=False, priority=100)
        deliveries, bare = [], []
        for job in jobs:
            tables, name = [p.content for p in job.partitions], self.workers[job.worker].name
            deliveries.append(submit(tables, workers=[name]))
            own = [replace(partition, content=None) for partition in job.partitions]
            bare.append(replace(job, function=partial(_with_tables, job.function), partitions=own))
        self._finish(deliveries, while_waiting=Wait(self.backend).in_queue)
        return super().run(bare, on_message)

    def _finish(self, futures: list[Any], while_waiting: Callable[[], None]) -> None:
        """Wait for tasks. A worker that is lost or frozen meanwhile raises, before they do."""
        from distributed import wait

        while any(future.status != "finished" for future in futures):
            try:
                with self.client.as_current():  # `wait` takes no client
                    wait(futures, timeout=1)
            except (TimeoutError, concurrent.futures.CancelledError):
                while_waiting()
            if unfinished := [future for future in futures if future.status != "finished"]:
                super().run([Job(worker, ignore) for worker in range(len(self.workers))])
                self.client.gather([future for future in unfinished if future.done()])


def _agents(dask_worker: Any) -> dict[str, Agent]:
    agents: dict[str, Agent] = dask_worker.extensions.setdefault(_EXTENSION, {})
    return agents


def _is_busy(dask_worker: Any) -> bool:
    return any(a.is_open or a.workspace.is_in_nccl for a in _agents(dask_worker).values())


def _describe(device: str, dask_worker: Any) -> tuple[Worker, bool]:
    address = "127.0.0.1" if dask_worker.address.startswith("inproc") else dask_worker.ip
    worker = Worker.here(dask_worker.address, address, dask_worker.state.nthreads, device)
    if worker.gpu and not worker.why_no_cuda:
        # Dask-CUDA gives a worker one thread and shows it all the GPUs. Loading needs more.
        share = host.usable_threads() // len(devices.visible_gpus())
        worker = replace(worker, threads=max(worker.threads, share))
    if limit := dask_worker.memory_manager.memory_limit:
        room = _USABLE_SHARE_OF_LIMIT * limit - host.resident_memory()
        worker = replace(worker, own_memory=max(0, room))
    return worker, _is_busy(dask_worker)


def _take(key: str, lease: float, dask_worker: Any) -> bool:
    if _is_busy(dask_worker):
        return False
    dask_worker.extensions[_EXTENSION] = {key: Agent(lease)}
    return True


def _release(key: str, dask_worker: Any) -> None:
    if agent := _agents(dask_worker).get(key):
        agent.close()
        if dask_worker.nanny:
            dask_worker.loop.call_later(_SECONDS_TO_LEAVE, _restart_if_stuck, agent)


def _restart_if_stuck(agent: Agent) -> None:
    """End this process, for its nanny to replace. Nothing else frees a card that waits in NCCL."""
    if agent.workspace.is_in_nccl:
        logging.getLogger("distributed.worker").error("Restarting: a failed fit waits in NCCL.")
        os._exit(1)


async def _call_agent(key: str, method: str, *arguments: Any, dask_worker: Any) -> Any:
    if key not in _agents(dask_worker):
        raise ConnectionError("it restarted, or its lease ran out")
    # A poll waits, and must not block the worker's event loop.
    return await asyncio.to_thread(getattr(_agents(dask_worker)[key], method), *arguments)


def _deliver(key: str, tables: list[pa.Table]) -> None:
    from distributed import get_worker

    _agents(get_worker())[key].workspace.inbox = tables


def _with_tables(function: Any, workspace: Workspace, partitions: Any, *arguments: Any) -> Any:
    pairs, workspace.inbox = zip(partitions, workspace.inbox, strict=True), None
    return function(workspace, [replace(p, content=table) for p, table in pairs], *arguments)
