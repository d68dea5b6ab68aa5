"""The driver's side of any cluster: it waits for workers, starts jobs and watches them."""

import math
import os
import random
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from sklearn_xgbgpu_connectors import urls
from sklearn_xgbgpu_connectors.errors import ArgumentError, WorkerLostError
from sklearn_xgbgpu_connectors.frames import engines
from sklearn_xgbgpu_connectors.source import Home, Partition, Source

from .agent import Failure, Status
from .base import Backend, Job, Request, Session, Worker, ignore

# How long to look for the real cause once a rank reports a broken connection.
_CAUSE_SECONDS = 10.0
# Polls cost the workers and the scheduler time, so an agent holds its answer back for longer as a
# job goes on. It answers at once when the job ends.
_SHORTEST_POLL, _LONGEST_POLL = 0.05, 1.0


@dataclass(kw_only=True, eq=False)
class ClusterBackend(Backend):
    tracker_host: str | None = None
    tracker_port: int = 0
    startup_timeout: float = 60.0
    heartbeat_timeout: float = 60.0
    queue_timeout: float = 3600.0
    max_restarts: int = 2

    def __post_init__(self) -> None:
        for name in sorted({field.name for field in fields(ClusterBackend)} - {"tracker_host"}):
            value = getattr(self, name)
            if not isinstance(value, Real) or value < 0 or (value == 0 and "timeout" in name):
                raise ArgumentError(f"{name} must be a positive number, not {value!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        is_secret = isinstance(value, str) and urls.public(value) != value
        super().__setattr__(name, urls.SecretUrl(value) if is_secret else value)

    def __deepcopy__(self, memo: dict) -> Self:
        """Copy only the top level for scikit-learn's `clone`: a live client cannot be copied."""
        return replace(self)


@contextmanager
def reaching(address: str) -> Iterator[None]:
    """Keep the address's secret out of the errors of an engine's attempt to connect."""
    if urls.has_lost_secret(address):
        raise ArgumentError("The backend's address" + urls.LOST_IN_PICKLE)
    with urls.redacting([address]):
        yield


@contextmanager
def with_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable meanwhile, for an engine that starts for one fit."""
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


class Size(NamedTuple):
    """The workers to reserve, and how many of their kind the cluster has room for."""

    n_workers: int
    threads: int
    on_gpus: bool
    n_slots: int

    @classmethod
    def on(cls, machines: Sequence[tuple[int, int]], request: Request) -> "Size":
        """Plan a worker for each GPU, or else each machine. Those are given as (cores, GPUs)."""
        has_gpus = any(gpus for _, gpus in machines)
        on_gpus = request.device == "cuda" or (request.device == "auto" and has_gpus)
        # Each machine's cores, and the most workers that it can hold.
        room = [(cores, min(cores, gpus) if on_gpus else cores) for cores, gpus in machines]
        room = [(cores, most) for cores, most in room if most]
        n_workers = request.n_workers or sum(most if on_gpus else 1 for _, most in room) or 1
        shares = [c // (most if on_gpus else math.ceil(n_workers / len(room))) for c, most in room]
        threads = request.threads or min(shares, default=1) or 1
        n_slots = sum(min(cores // threads, most) for cores, most in room)
        if request.accepts_fewer:
            n_workers = min(n_workers, n_slots or 1)
        return cls(n_workers, threads, on_gpus, n_slots)

    @property
    def each(self) -> str:
        return f" with {self.threads} core(s){' and a GPU' if self.on_gpus else ''} each"


class Wait:
    """A fit's wait for its workers. Each method pauses, or raises if the time is up."""

    def __init__(self, backend: ClusterBackend, least_seconds: float = 0) -> None:
        self._backend, self._startup = backend, max(backend.startup_timeout, least_seconds)
        self._began = self._last_queued = time.monotonic()

    def in_queue(self) -> None:
        self._last_queued, seconds = time.monotonic(), self._backend.queue_timeout
        if self._last_queued - self._began > seconds:
            raise TimeoutError(
                f"Other work has held the {self._backend.name.title()} workers for {seconds:g} s. "
                "Raise queue_timeout, or give each fit its own workers with `n_workers`."
            )
        time.sleep(random.uniform(0.05, 0.3))  # so that two fits do not collide again

    def for_more(self, n_needed: int, each: str, has: str) -> None:
        if time.monotonic() - self._last_queued > self._startup:
            raise TimeoutError(
                f"The fit needs {n_needed} {self._backend.name.title()} worker(s){each}, but after "
                f"{self._startup:g} s the cluster has {has}. Add workers, lower `n_workers`"
                f"{' or `n_jobs`' if each else ''}, or raise startup_timeout."
            )
        time.sleep(0.1)


@dataclass(eq=False)
class ClusterSession(Session):
    """An engine adds how to reach a worker's agent, and how to hand it rows."""

    home: ClassVar[Home]
    backend: ClusterBackend
    workers: list[Worker]

    @abstractmethod
    def _poll(self, name: str, seconds: float, job: Job | None) -> Future[Status]:
        """Call `Agent.poll` on the worker with this name."""

    @abstractmethod
    def _upload(self, table: pa.Table, name: str) -> tuple[Any, Callable[..., Any]]:
        """Put rows within that worker's reach. Give their partition's `content` and `read`."""

    def _is_loss(self, error: Exception) -> bool:
        """Whether this error of a poll means that the worker has died."""
        return isinstance(error, OSError | EOFError)

    def _has_left(self, name: str) -> bool:
        """Whether the worker is gone, for engines whose calls to it would wait and not fail."""
        return False

    def stage(self, source: Source, columns: Sequence[str]) -> Source:
        if engines.engine_of(source) == "dask" and self.home != "dask":
            source = engines.persist_dask(source)
        staged = []
        for index, partition in enumerate(source.partitions):
            if partition.home in ("anywhere", self.home):
                staged.append(partition)
            elif batches := list(partition.batches(columns)):
                worker = self.workers[index * len(self.workers) // len(source.partitions)]
                content, read = self._upload(table := pa.Table.from_batches(batches), worker.name)
                staged.append(Partition(partition.name, content, read, self.home, len(table)))
        return replace(source, partitions=tuple(staged))

    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        began, asked = time.monotonic(), {}

        def poll(job: Job, is_new: bool) -> None:
            seconds = min(_LONGEST_POLL, _SHORTEST_POLL + (time.monotonic() - began) / 15)
            answer = self._poll(self.workers[job.worker].name, seconds, job if is_new else None)
            asked[answer] = job, time.monotonic()

        for job in jobs:
            poll(job, is_new=True)
        results, echoes, give_up_at = {}, [], math.inf
        while asked and time.monotonic() < give_up_at:
            wait(asked, _LONGEST_POLL, FIRST_COMPLETED)
            for answer, (job, asked_at) in list(asked.items()):
                if not (status := self._status(job, answer, time.monotonic() - asked_at)):
                    continue
                del asked[answer]
                for message in status.messages:
                    on_message(message)
                if not status.is_finished:
                    poll(job, is_new=False)
                elif not isinstance(status.outcome, Failure):
                    results[job.worker] = status.outcome
                elif status.outcome.is_echo:
                    echoes.append(status.outcome.error(self._describe(job)))
                    give_up_at = min(give_up_at, time.monotonic() + _CAUSE_SECONDS)
                else:
                    raise status.outcome.error(self._describe(job))
        if echoes:
            raise echoes[0]
        return [results[job.worker] for job in jobs]

    def _status(self, job: Job, answer: Future[Status], silence: float) -> Status | None:
        """Give the worker's answer, or None if it is not overdue yet."""
        who, timeout = self._describe(job), self.backend.heartbeat_timeout
        if answer.done():
            try:
                return answer.result()
            except Exception as error:
                if not self._is_loss(error):
                    raise RuntimeError(f"{who} could not start its job: {error}") from error
                reason = str(error).strip().partition("\n")[0] or "its process ended"
                raise WorkerLostError(f"{who} was lost: {reason.rstrip('.')}.") from error
        if silence > 2 * _LONGEST_POLL and self._has_left(self.workers[job.worker].name):
            raise WorkerLostError(f"{who} left the cluster.")
        if silence > _LONGEST_POLL + timeout:
            raise TimeoutError(
                f"{who} has not answered for {timeout:g} s. It is frozen, swapping or cut off. "
                "Restart it, or raise heartbeat_timeout."
            )
        return None

    def _describe(self, job: Job) -> str:
        rank = "" if job.rank is None else f" (rank {job.rank})"
        return f"Worker {self.workers[job.worker].name}{rank}"
