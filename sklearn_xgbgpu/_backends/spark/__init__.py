"""Spark clusters: a session is one barrier stage, whose tasks host the agents."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.frames.streams import Parcel
from sklearn_xgbgpu_connectors.scratch import ParcelFile
from sklearn_xgbgpu_connectors.source import Partition

from ..._planning import host
from ..base import Job, Request, Session, Workspace, ignore, usable_workers
from ..cluster import ClusterBackend, ClusterSession, with_variable
from .stage import Task, barrier_stage

_ASKED = "`backend='spark'`"


@dataclass(eq=False)
class SparkBackend(ClusterBackend):
    """Train in one Spark barrier stage, with one rank per GPU, or else one per executor.

    It uses the active Spark session. If there is none, one is started for the fit and stopped
    afterwards: in local mode, unless the script was started by spark-submit.

    Parameters
    ----------
    driver_port : int, default=0
        Where the tasks call the driver, on `spark.driver.host`. By default any free port.
    tracker_host : str, optional
        Where XGBoost's tracker listens, as for `DaskBackend`.
    tracker_port : int, default=0
        The tracker's port. 0 is any free one.
    startup_timeout, heartbeat_timeout, queue_timeout : float
        In seconds, as for `DaskBackend` and with the same defaults.
    max_restarts : int, default=2
        How often to go on from the last checkpoint after a worker dies.
    """

    name = "spark"
    driver_port: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.driver_port not in range(2**16):
            raise ArgumentError(f"driver_port must be a port number, not {self.driver_port!r}.")

    def is_running(self) -> bool:
        return _active_spark() is not None

    @contextmanager
    def connect(self, request: Request) -> Iterator[Callable[[Request], Any]]:
        if not find_spec("pyspark"):
            raise ImportError(_ASKED + " needs PySpark. Install the `spark` extra.")
        with ExitStack() as stack:
            spark = _active_spark() or stack.enter_context(_embedded(request))
            if ".connect." in type(spark).__module__:
                raise RuntimeError(
                    _ASKED + " cannot use Spark Connect, whose executors cannot reach this "
                    "process. Run the script on the cluster, or pass another backend."
                )
            yield partial(_session, self, spark)


def _active_spark() -> Any:
    if sql := sys.modules.get("pyspark.sql"):
        with suppress(sys.modules["pyspark.errors"].PySparkRuntimeError):
            return sql.SparkSession.active()
    return None


def _embedded(request: Request) -> Any:
    from pyspark.sql import SparkSession

    if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the cluster
        return SparkSession.builder.getOrCreate()
    if not os.environ.get("JAVA_HOME") and not shutil.which("java"):
        raise RuntimeError(_ASKED + " needs Java. Install JDK 17 or later, or set JAVA_HOME.")
    settings = {
        "spark.master": f"local[{max(host.usable_threads(), request.n_workers or 1)}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    with with_variable("PYSPARK_PYTHON", sys.executable):
        return SparkSession.builder.config(map=settings).getOrCreate()


@contextmanager
def _session(backend: SparkBackend, spark: Any, request: Request) -> Iterator[Session]:
    with barrier_stage(spark, backend, backend.driver_port, request) as tasks:
        workers = usable_workers([task.worker for task in tasks], request)
        yield _SparkSession(backend, workers, {task.worker.name: task for task in tasks})


@dataclass(eq=False)
class _SparkSession(ClusterSession):
    home = "spark"
    # By their workers' names. They may be more than `workers`.
    tasks: dict[str, Task]

    @cached_property
    def _unsent(self) -> ParcelFile:
        return ParcelFile.temporary()

    def _poll(self, name: str, seconds: float, job: Job | None) -> Any:
        return self.tasks[name].poll(seconds, job)

    def _upload(self, table: pa.Table, name: str) -> tuple[Any, Callable[..., Any]]:
        """Keep the rows here until a job shows which worker needs them."""
        return Parcel.of(table, self._unsent), Parcel.read

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        keys = [p.content.key if p.home == "spark" else None for p in partitions]
        held = [self.tasks[worker.name].keys for worker in self.workers]
        return [[index for index, own in enumerate(held) if key in own] for key in keys]

    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        return super().run(list(map(self._with_parcels_sent, jobs)), on_message)

    def _with_parcels_sent(self, job: Job) -> Job:
        """Send the worker those of the job's parcels that Spark did not route to it."""
        if not any(partition.home == "spark" for partition in job.partitions):
            return job
        held = self.tasks[self.workers[job.worker].name].keys
        for store, key in (partition.content for partition in job.partitions):
            if key not in held:
                super().run([Job(job.worker, _keep, arguments=(key, store.get(key)))])
                held.add(key)
        keyed = [replace(p, content=p.content.key, read=Parcel.read) for p in job.partitions]
        return replace(job, function=partial(_with_own_parcels, job.function), partitions=keyed)


def _keep(workspace: Workspace, _: Sequence[Partition], key: str, data: bytes) -> None:
    workspace.inbox.put(key, data)


def _with_own_parcels(function: Any, workspace: Workspace, partitions: Any, *arguments: Any) -> Any:
    own = [replace(p, content=Parcel(workspace.inbox, p.content)) for p in partitions]
    return function(workspace, own, *arguments)
