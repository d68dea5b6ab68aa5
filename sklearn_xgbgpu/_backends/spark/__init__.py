"""Spark clusters: a session is one barrier stage, whose tasks host the agents."""

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any
from uuid import uuid4

import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import ArgumentError, WorkerLostError
from sklearn_xgbgpu_connectors.frames import spark_frames
from sklearn_xgbgpu_connectors.frames.streams import read_spooled
from sklearn_xgbgpu_connectors.source import Partition, Source, to_bytes

from ..._planning import host
from ..agent import Failure
from ..base import Job, Request, Session, Worker, ignore, usable_workers
from ..cluster import ClusterBackend, ClusterSession, with_variable
from .channel import Channel
from .stage import barrier_stage, size_for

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
    size = size_for(spark.sparkContext, request, backend.startup_timeout)
    with barrier_stage(spark, size, request.sources, backend.driver_port, backend) as channels:
        device = request.device if size.on_gpus else "cpu"
        described, tasks = [], {}
        for channel in channels:
            task = _Task(channel, backend.heartbeat_timeout)
            worker, task.keys = task.call("describe", size.threads, device)
            described.append(worker)
            tasks[worker.name] = task
        yield _SparkSession(backend, usable_workers(described, request), tasks)


class _Task:
    """Calls to one task's agent, answered in turn."""

    def __init__(self, channel: Channel, timeout: float) -> None:
        self._channel, self._timeout = channel, timeout
        self._caller = ThreadPoolExecutor(1)
        self.keys: set[str] = set()

    def ask(self, method: str, *arguments: Any) -> Future[Any]:
        return self._caller.submit(self._exchange, method, arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return self.ask(method, *arguments).result(self._timeout)
        except TimeoutError as error:
            raise TimeoutError(
                f"A Spark task has not answered for {self._timeout:g} s. It is frozen, swapping "
                "or cut off. Restart its executor, or raise heartbeat_timeout."
            ) from error

    def _exchange(self, method: str, arguments: tuple[Any, ...]) -> Any:
        try:
            self._channel.send((method, arguments))
            answer = self._channel.receive()
        except (EOFError, OSError) as error:
            raise WorkerLostError("Spark's task ended.") from error
        if isinstance(answer, Failure):
            raise answer.kind(answer.message)
        return answer

    def put(self, key: str, parcel: bytes) -> None:
        self.call("put", key, parcel)
        self.keys.add(key)


class _SparkSession(ClusterSession):
    """A staged partition's content is the key of its parcel in the tasks' spools."""

    home = "spark"

    def __init__(
        self, backend: SparkBackend, workers: list[Worker], tasks: dict[str, _Task]
    ) -> None:
        """`tasks` go by their workers' names, and may be more than `workers`."""
        super().__init__(backend, workers)
        self._tasks = tasks

    def stage(self, source: Source, columns: Sequence[str]) -> Source:
        keyed = (
            replace(p, content=p.content[1], read=read_spooled) if p.home == "spark" else p
            for p in source.partitions
        )
        return super().stage(replace(source, partitions=tuple(keyed)), columns)

    def holders(self, partitions: Sequence[Partition]) -> list[Collection[int]]:
        keys = [p.content if p.home == "spark" else None for p in partitions]
        held = [self._tasks[worker.name].keys for worker in self.workers]
        return [[index for index, own in enumerate(held) if key in own] for key in keys]

    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        for job in jobs:
            task = self._tasks[self.workers[job.worker].name]
            for key in {p.content for p in job.partitions if p.home == "spark"} - task.keys:
                task.put(key, self._fetch(key))
        return super().run(jobs, on_message)

    def _fetch(self, key: str) -> Any:
        """Get a parcel from the task that has it, for a worker that Spark did not route it to."""
        for task in self._tasks.values():
            if key in task.keys:
                return task.call("get", key)
        raise spark_frames.changed_error()

    def _upload(self, partition: Partition, table: pa.Table, worker: int) -> Partition:
        self._tasks[self.workers[worker].name].put(key := uuid4().hex, to_bytes(table))
        return replace(partition, content=key, read=read_spooled, home="spark")

    def _ask(self, name: str, method: str, *arguments: Any) -> Future[Any]:
        return self._tasks[name].ask(method, *arguments)
