"""Dask and Dask-CUDA clusters."""

import asyncio
import concurrent.futures
import logging
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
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
from .base import Job, Request, Session, Worker, ignore, usable_workers
from .cluster import ClusterBackend, ClusterSession, reaching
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
    session = _DaskSession(backend, client)
    try:
        session.reserve(request)
        threading.Thread(target=session.keep_leases, daemon=True).start()
        yield session
    finally:
        session.closed.set()
        session.release()


class _DaskSession(ClusterSession):
    home = "dask"

    def __init__(self, backend: DaskBackend, client: Any) -> None:
        super().__init__(backend, workers=[])
        self.closed = threading.Event()
        self._client = client
        self._key = uuid.uuid4().hex
        self._reserved: list[str] = []
        self._silent: set[str] = set()

    def reserve(self, request: Request) -> None:
        """Take all the workers at once or none, so that two fits cannot hold half each."""
        began = time.monotonic()
        while True:
            candidates = self._answering_workers(request)
            passed_over: list[str] = []
            usable = usable_workers([w for w, _ in candidates], request, passed_over.append)
            wanted = min(request.n_workers or len(usable), len(usable))
            busy = {worker.name for worker, is_busy in candidates if is_busy}
            idle = [worker for worker in usable if worker.name not in busy]
            if len(idle) >= wanted:
                self.workers = idle[:wanted]
                self._reserved = [worker.name for worker in self.workers]
                lease = self.backend.heartbeat_timeout
                taken = self._run_on_all(self._reserved, _take, self._key, lease)
                if list(taken.values()) == [True] * wanted:
                    for warning in passed_over:
                        warn(warning)
                    return
                self.release()
            if time.monotonic() - began > self.backend.queue_timeout:
                raise TimeoutError(
                    f"Another fit has held the Dask workers for {self.backend.queue_timeout:g} s. "
                    "Raise queue_timeout, or give each fit its own workers with `n_workers`."
                )
            time.sleep(random.uniform(0.1, 0.5))

    def _answering_workers(self, request: Request) -> list[tuple[Worker, bool]]:
        least = 1 if request.accepts_fewer else request.n_workers or 1
        deadline = time.monotonic() + self.backend.startup_timeout
        while True:
            addresses = sorted(set(self._client.nthreads()) - self._silent)
            answers = {}
            if len(addresses) >= least:
                answers = self._run_on_all(addresses, _describe, request.device)
                for address in set(addresses) - set(answers):
                    self._silent.add(address)
                    warn(f"Dask worker {address} does not answer.")
            if len(answers) >= least:
                return list(answers.values())
            if time.monotonic() > deadline:
                silent = f" ({', '.join(self._silent)} did not answer)" if self._silent else ""
                raise TimeoutError(
                    f"The fit needs {least} Dask worker(s), but after "
                    f"{self.backend.startup_timeout:g} s the cluster has "
                    f"{len(set(addresses) - self._silent)}{silent}. Add workers, lower "
                    "`n_workers`, or raise startup_timeout."
                )
            time.sleep(0.2)

    def keep_leases(self) -> None:
        while not self.closed.wait(self.backend.heartbeat_timeout / 5):
            for name in self._reserved:
                self._ask(name, "renew")

    def release(self) -> None:
        """Close the agents, without waiting long: one that misses this lets its lease run out."""
        present = self._client.nthreads() if self._client.status == "running" else {}
        asked = [
            self._run_on(name, _release, self._key) for name in self._reserved if name in present
        ]
        concurrent.futures.wait(asked, timeout=2)

    def _ask(self, name: str, method: str, *arguments: Any) -> Any:
        return self._run_on(name, _call_agent, self._key, method, *arguments)

    def _run_on(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run on the worker's event loop, which answers even when all its threads are busy."""

        async def call() -> Any:
            answers = await self._client.run(function, *arguments, workers=[address])
            return answers[address]

        return asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop)

    def _run_on_all(self, addresses: list[str], function: Any, *arguments: Any) -> dict[str, Any]:
        """The answers of those workers that give one in time."""
        asked = {address: self._run_on(address, function, *arguments) for address in addresses}
        deadline = time.monotonic() + self.backend.heartbeat_timeout
        while concurrent.futures.wait(asked.values(), timeout=1).not_done:
            present = self._client.nthreads() if time.monotonic() < deadline else {}
            asked = {a: answer for a, answer in asked.items() if answer.done() or a in present}
        return {
            address: answer.result()
            for address, answer in asked.items()
            if not isinstance(answer.exception(), OSError)
        }

    def stage(self, source: Source, columns: Sequence[str]) -> Source:
        from distributed import wait

        lazy = [partition for partition in source.partitions if partition.home == "dask"]
        if not lazy:
            return super().stage(source, columns)
        futures = self._client.compute([partition.content for partition in lazy])
        while not all(future.done() for future in futures):
            try:
                wait(futures, timeout=1)
            except TimeoutError:
                self.run([Job(worker, ignore) for worker in range(len(self.workers))])
        for future in futures:
            if future.status != "finished":
                future.result()
        pairs = zip(lazy, futures, strict=True)
        computed = (replace(partition, content=held, read=read_table) for partition, held in pairs)
        return replace(source, partitions=tuple(computed))

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        keys = [p.content.key if p.home == "dask" else None for p in partitions]
        futures = [partition.content for partition in partitions if partition.home == "dask"]
        places = self._client.who_has(futures) if futures else {}
        index_of = {worker.name: index for index, worker in enumerate(self.workers)}
        return [[index_of[at] for at in places.get(key, ()) if at in index_of] for key in keys]

    def _upload(self, partition: Partition, table: pa.Table, worker: int) -> Partition:
        [held] = self._client.scatter([table], workers=[self.workers[worker].name], hash=False)
        return replace(partition, content=held, read=read_table, home="dask")

    def _start(self, job: Job) -> Any:
        address = self.workers[job.worker].name
        held = [partition.content for partition in job.partitions if partition.home == "dask"]
        if not held:
            return super()._start(job)
        # Only a task can have Dask bring the rows to the worker.
        bare = [replace(p, content=None) if p.home == "dask" else p for p in job.partitions]
        [parcel] = self._client.scatter(
            [replace(job, partitions=bare)], workers=[address], hash=False
        )
        return self._client.submit(
            _start_with_tables, self._key, parcel, held, workers=[address], pure=False, priority=100
        )

    def _has_left(self, worker: int) -> bool:
        return self.workers[worker].name not in self._client.nthreads()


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


def _start_with_tables(key: str, job: Job, tables: list[pa.Table]) -> None:
    from distributed import get_worker

    held = iter(tables)
    partitions = [replace(p, content=next(held)) if p.home == "dask" else p for p in job.partitions]
    _agents(get_worker())[key].start(replace(job, partitions=partitions))
