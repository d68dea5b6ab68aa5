"""The seam between a fit and the machines that run it."""

import math
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, ClassVar, Generic, TypeVar

import xgboost

from sklearn_xgbgpu_connectors import errors, ulimits
from sklearn_xgbgpu_connectors.source import Partition, Source

from .._planning import devices, host
from .._version import __version__

_Value = TypeVar("_Value")


def ignore(*_: Any) -> None:
    pass


@dataclass(frozen=True)
class Request:
    """What a fit asks for. `None` takes what is there."""

    device: str = "cpu"
    n_workers: int | None = None
    threads: int | None = None
    # After a worker's death, the fit goes on with fewer than `n_workers`.
    accepts_fewer: bool = False
    reads_twice: bool = True
    # All that the session will stage. A Spark stage is given its rows as it starts.
    sources: Sequence[Source] = ()


@dataclass(frozen=True)
class Worker:
    name: str
    host: str
    threads: int
    # Free on the worker's machine, which other ranks may share, and under the worker's own limit.
    host_memory: int
    own_memory: float
    gpu: devices.Gpu | None
    why_no_cuda: str | None
    has_cupy: bool
    versions: str
    # Which `ulimit` keeps `host_memory` under what the machine has free, if any does.
    ulimit: str = ""
    # Under its TMPDIR.
    free_disk: float = math.inf

    @classmethod
    def here(cls, name: str, address: str, threads: int, device: str) -> "Worker":
        """Describe this process. Its GPU is the first visible one, as Dask-CUDA and Ray arrange."""
        gpus = [] if device == "cpu" else devices.visible_gpus()
        free_disk = 0
        with suppress(OSError):  # a read-only container has no such folder
            free_disk = shutil.disk_usage(tempfile.gettempdir()).free
        return cls(
            name=name,
            host=address,
            threads=threads,
            host_memory=host.free_memory(),
            own_memory=math.inf,
            gpu=gpus[0] if gpus else None,
            why_no_cuda=None if device == "cpu" else devices.why_no_cuda(),
            has_cupy=bool(gpus) and devices.has_cupy(),
            versions=f"sklearn_xgbgpu {__version__} and XGBoost {xgboost.__version__}",
            ulimit=ulimits.memory_cause(),
            free_disk=free_disk,
        )


def usable_workers(
    candidates: Sequence[Worker], request: Request, warn: Callable[[str], None] = errors.warn
) -> list[Worker]:
    """One worker for each GPU that can be used, or else all of them with `gpu=None`.

    Passing a GPU over is a warning, or with `device='cuda'` an error if too few are left.
    """
    first = candidates[0]
    if other := next((w for w in candidates if w.versions != first.versions), None):
        raise RuntimeError(
            f"Worker {other.name} has {other.versions}, but worker {first.name} has "
            f"{first.versions}. Install the same versions everywhere."
        )
    candidates = [replace(w, threads=request.threads or w.threads) for w in candidates]
    per_gpu = {w.gpu.uuid: w for w in reversed(candidates) if w.gpu and not w.why_no_cuda}
    usable = [worker for worker in candidates if worker in per_gpu.values()]
    blocked = [w for w in candidates if w.why_no_cuda and devices.NO_GPU not in w.why_no_cuda]
    culprit = blocked[0] if blocked else first
    cause = f"on worker {culprit.name}, {culprit.why_no_cuda}"
    if not usable:
        if request.device == "cuda":
            raise RuntimeError(devices.NO_CUDA + cause)
        if blocked:
            warn(f"Using the CPU although there is a GPU: {cause}")
        return [replace(worker, gpu=None, why_no_cuda=None) for worker in candidates]
    if len(usable) < (request.n_workers or 0) and not request.accepts_fewer:
        shortage = (
            f"`n_workers={request.n_workers!r}` needs as many GPUs, but the workers have "
            f"{len(usable)} between them, and ranks cannot share one. Give each worker its own, "
            f"as dask-cuda does, or lower `n_workers`{devices.OR_CPU}"
        ) + (f" One cannot be used: {cause}" if blocked else "")
        if request.device == "cuda":
            raise RuntimeError(shortage)
        warn(f"Using {len(usable)} worker(s): {shortage}")
    elif blocked:
        warn(f"Leaving {len(blocked)} GPU(s) out: {cause}")
    return usable


@dataclass(frozen=True)
class Handle(Generic[_Value]):
    """Stands for a value that stays on its worker. One job returns it, and a later one gets it."""

    position: int


@dataclass
class Workspace:
    """What a job has on its worker. It lasts from one job to the next, until the session ends."""

    report: Callable[[Any], None]
    raise_if_cancelled: Callable[[], None]
    # Tells the driver of the job's error at once, where unwinding may take minutes.
    fail: Callable[[BaseException], None] = ignore
    # Whether the job may be waiting in NCCL, which no cancel interrupts.
    is_in_nccl: bool = False
    # The rows that an engine has brought here, for the partitions of a job.
    inbox: Any = None
    cleanup: ExitStack = field(default_factory=ExitStack)
    _held: list[Any] = field(default_factory=list)

    def hold(self, value: _Value) -> Handle[_Value]:
        self._held.append(value)
        return Handle(len(self._held) - 1)

    def get(self, handle: Handle[_Value]) -> _Value:
        value: _Value = self._held[handle.position]
        return value

    def take(self, handle: Handle[_Value]) -> _Value:
        """Give the value and forget it, so that the job that takes it can free it."""
        value, self._held[handle.position] = self._held[handle.position], None
        return value

    def clear(self) -> None:
        self._held, self.inbox = [], None
        self.cleanup.close()


@dataclass(frozen=True)
class Job:
    """`function(workspace, partitions, *arguments)`, on the worker with this index."""

    worker: int
    function: Callable[..., Any]
    partitions: Sequence[Partition] = ()
    arguments: tuple[Any, ...] = ()
    rank: int | None = None

    def run(self, workspace: Workspace) -> Any:
        return self.function(workspace, self.partitions, *self.arguments)


class Session(ABC):
    """Workers that are reserved for one fit or prediction."""

    workers: list[Worker]

    @property
    def device(self) -> str:
        return "cuda" if self.workers[0].gpu else "cpu"

    @abstractmethod
    def stage(self, source: Source, columns: Sequence[str]) -> Source:
        """The same rows, in partitions that these workers can read."""

    @abstractmethod
    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        """Run the jobs together, at most one a worker. The first failure raises its cause."""

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        """For each staged partition, the workers that already have its rows."""
        return [()] * len(partitions)

    def shares(self, partitions: Sequence[Partition]) -> dict[int, list[int]]:
        """Deal staged partitions out: for each worker that gets any, their positions."""
        shares: dict[int, list[int]] = {}
        for index, holders in enumerate(self.holders(partitions)):
            worker = min(holders, default=index * len(self.workers) // len(partitions))
            shares.setdefault(worker, []).append(index)
        return shares

    def map(
        self, function: Callable[..., list[Any]], partitions: Sequence[Partition], *arguments: Any
    ) -> list[Any]:
        """Call `function(workspace, its partitions, its threads, *arguments)` on each worker.

        It gives a result for each of its partitions, and all of those are returned in order.
        """
        shares, jobs = self.shares(partitions), []
        for worker, indices in shares.items():
            given = self.workers[worker].threads, *arguments
            jobs.append(Job(worker, function, [partitions[index] for index in indices], given))
        results = dict(zip(chain(*shares.values()), chain(*self.run(jobs)), strict=True))
        return [results[index] for index in range(len(partitions))]


class Backend(ABC):
    name: ClassVar[str]
    tracker_host: str | None = None
    tracker_port: int = 0
    max_restarts: int = 0
    startup_timeout: float = 60.0

    @abstractmethod
    def is_running(self) -> bool:
        """Whether there is a cluster to use, without starting one."""

    @abstractmethod
    def connect(self, request: Request) -> AbstractContextManager[Callable[[Request], Any]]:
        """Find or start the cluster. Yields a function that opens a `Session` on it."""
