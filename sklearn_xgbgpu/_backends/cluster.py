"""The driver's side of a cluster session: it starts jobs and watches every worker."""

import os
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, ClassVar, Self

import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import ArgumentError, WorkerLostError
from sklearn_xgbgpu_connectors.frames import engines
from sklearn_xgbgpu_connectors.source import Home, Partition, Source
from sklearn_xgbgpu_connectors.urls import (
    LOST_IN_PICKLE,
    SecretUrl,
    has_lost_secret,
    public,
    redacting,
)

from .agent import Failure, Status
from .base import Backend, Job, Session, Worker, ignore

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
        is_secret = isinstance(value, str) and public(value) != value
        super().__setattr__(name, SecretUrl(value) if is_secret else value)

    def __deepcopy__(self, memo: dict) -> Self:
        """Copy only the top level for scikit-learn's `clone`: a live client cannot be copied."""
        return replace(self)


@dataclass
class _Watch:
    job: Job
    start: Any
    answer: Future[Status]
    asked_at: float


@contextmanager
def reaching(address: str) -> Iterator[None]:
    """Keep the address's secret out of the errors of an engine's attempt to connect."""
    if has_lost_secret(address):
        raise ArgumentError("The backend's address" + LOST_IN_PICKLE)
    with redacting([address]):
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


class ClusterSession(Session):
    home: ClassVar[Home]

    def __init__(self, backend: ClusterBackend, workers: list[Worker]) -> None:
        self.backend, self.workers = backend, workers

    @abstractmethod
    def _ask(self, name: str, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of the agent on the worker with this name."""

    def _start(self, job: Job) -> Any:
        """Hand the job to its worker's agent. Returns something with `done` and `result`."""
        return self._ask(self.workers[job.worker].name, "start", job)

    def _poll(self, worker: int, seconds: float) -> Future[Status]:
        return self._ask(self.workers[worker].name, "poll", seconds)

    @abstractmethod
    def _upload(self, partition: Partition, table: pa.Table, worker: int) -> Partition: ...

    def _has_left(self, worker: int) -> bool:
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
                table = pa.Table.from_batches(batches)
                worker = index * len(self.workers) // len(source.partitions)
                bare = Partition(partition.name, None, partition.read, self.home, len(table))
                staged.append(self._upload(bare, table, worker))
        return replace(source, partitions=tuple(staged))

    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        began = time.monotonic()
        watches = [
            _Watch(job, self._start(job), self._poll(job.worker, _SHORTEST_POLL), began)
            for job in jobs
        ]
        results: dict[int, Any] = {}
        echo: Exception | None = None
        give_up_at = float("inf")
        while watches and time.monotonic() < give_up_at:
            wait([watch.answer for watch in watches], _LONGEST_POLL, FIRST_COMPLETED)
            for watch in list(watches):
                status = self._status(watch, began)
                for message in status.messages:
                    on_message(message)
                if status.failure and not status.failure.is_echo:
                    raise self._error(watch.job, status.failure)
                if status.failure and echo is None:
                    echo = self._error(watch.job, status.failure)
                    give_up_at = time.monotonic() + _CAUSE_SECONDS
                if status.is_finished:
                    results[watch.job.worker] = status.result
                    watches.remove(watch)
        if echo:
            raise echo
        return [results[job.worker] for job in jobs]

    def _status(self, watch: _Watch, began: float) -> Status:
        """The worker's latest answer, or an empty one if it is not due yet."""
        who, now = self._describe(watch.job), time.monotonic()
        if not watch.answer.done():
            if now - watch.asked_at > 2 * _LONGEST_POLL and self._has_left(watch.job.worker):
                raise WorkerLostError(f"{who} left the cluster.")
            if now - watch.asked_at > _LONGEST_POLL + self.backend.heartbeat_timeout:
                raise TimeoutError(
                    f"{who} has not answered for {self.backend.heartbeat_timeout:g} s. It is "
                    "frozen, swapping or cut off. Restart it, or raise heartbeat_timeout."
                )
            return Status()
        try:
            status = watch.answer.result()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise WorkerLostError(f"{who} was lost: {reason.rstrip('.')}.") from error
        if watch.start.done():
            self._check_start(watch, who)
        elif now - began > self.backend.queue_timeout:
            raise TimeoutError(f"{who} had no free thread for {self.backend.queue_timeout:g} s.")
        if not status.is_finished:
            seconds = min(_LONGEST_POLL, _SHORTEST_POLL + (now - began) / 15)
            watch.answer, watch.asked_at = self._poll(watch.job.worker, seconds), now
        return status

    def _check_start(self, watch: _Watch, who: str) -> None:
        started, watch.start = watch.start, Future()
        watch.start.set_result(None)
        try:
            started.result()
        except Exception as error:
            if self._has_left(watch.job.worker):
                raise WorkerLostError(f"{who} left the cluster.") from error
            raise RuntimeError(f"{who} could not start its job: {error}") from error

    def _describe(self, job: Job) -> str:
        rank = "" if job.rank is None else f" (rank {job.rank})"
        return f"Worker {self.workers[job.worker].name}{rank}"

    def _error(self, job: Job, failure: Failure) -> Exception:
        error = failure.kind(f"{self._describe(job)}: " + failure.message)
        error.__cause__ = RuntimeError(f"On the worker:\n{failure.traceback}")
        return error
