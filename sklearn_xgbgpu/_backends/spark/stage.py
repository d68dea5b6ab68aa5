"""Spark's barrier stage, seen from the driver: its size, its start and its end."""

import json
import re
import secrets
import socket
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing import AuthenticationError
from typing import Any

from sklearn_xgbgpu_connectors.source import Source

from ..._planning import devices, placement
from ..agent import Status
from ..base import Job, Request, Worker
from ..cluster import ClusterBackend, Size, Wait
from ..internals import spark_running_tasks, spark_slots
from .task import Channel, Invitation, play_rank

# Cancelled tasks cost Spark its warm Python workers, so they first get time to end by themselves.
_GRACE_SECONDS = 3


@dataclass
class Task:
    """A task that has called the driver. `keys` are those of the parcels that it has."""

    channel: Channel
    index: int
    worker: Worker
    keys: set[str]
    _caller: ThreadPoolExecutor = field(default_factory=partial(ThreadPoolExecutor, 1))

    def poll(self, seconds: float, job: Job | None) -> Future[Status]:
        def exchange() -> Any:
            self.channel.send((seconds, job))
            return self.channel.recv()

        return self._caller.submit(exchange)


@contextmanager
def barrier_stage(
    spark: Any, backend: ClusterBackend, port: int, request: Request
) -> Iterator[list[Task]]:
    """Start the stage, and yield its tasks. Leaving ends it."""
    from pyspark import InheritableThread

    context, tag, secret = spark.sparkContext, uuid.uuid4().hex, secrets.token_bytes(32)
    if re.fullmatch(r"local(\[.*\])?", context.master):
        gpus = [] if request.device == "cpu" else [gpu.uuid for gpu in devices.visible_gpus()]
        size, profile = _local_size(context, request, len(gpus)), None
        name = bound = "127.0.0.1"
    else:
        gpus, size = [], _cluster_size(context, request, Wait(backend))
        name, profile = context.getConf().get("spark.driver.host"), _profile(size)
        bound = context.getConf().get("spark.driver.bindAddress", name)
    ended: Future[None] = Future()

    def run(stage: Any) -> None:
        try:
            context.addJobTag(tag)
            context.setJobDescription("sklearn_xgbgpu")
            ended.set_result(stage.collect())
        except BaseException as error:
            ended.set_exception(error)

    def end() -> None:
        if wait([ended], _GRACE_SECONDS).not_done:
            context.cancelJobsWithTag(tag)

    [(family, *_, address), *_] = socket.getaddrinfo(bound.strip("[]"), port)
    with ExitStack() as stack:
        with socket.create_server(address, family=family) as server:
            invitation = Invitation(
                driver=(name.strip("[]"), server.getsockname()[1]),
                secret=secret,
                timeout=backend.startup_timeout,
                threads=size.threads,
                device=request.device if size.on_gpus else "cpu",
                local_gpus=gpus,
            )
            stage = _routed(spark, request.sources, size.n_workers).mapInArrow(
                partial(play_rank, invitation), "nothing int", barrier=True, profile=profile
            )
            InheritableThread(run, args=(stage,), daemon=True).start()
            stack.callback(end)
            server.settimeout(0.5)
            tasks, start = dict[int, Task](), Wait(backend, least_seconds=30)
            while len(tasks) < size.n_workers:
                with suppress(AuthenticationError, AssertionError, EOFError, OSError):  # a stranger
                    channel = Channel(server.accept()[0], secret, accepted=True, timeout=10)
                    task = Task(stack.enter_context(channel), *channel.recv())
                    tasks[task.index] = task
                    continue
                if ended.done():
                    raise _start_error(ended.exception()) from ended.exception()
                if any(spark_running_tasks(context)):
                    start.in_queue()
                else:
                    start.for_more(size.n_workers, size.each, has="started none (see Spark's log)")
        yield [tasks[index] for index in sorted(tasks)]


def _cores(context: Any) -> int:
    return int(spark_slots(context) * float(context.getConf().get("spark.task.cpus", "1")))


def _local_size(context: Any, request: Request, n_gpus: int) -> Size:
    if request.device == "cuda" and not n_gpus:
        raise RuntimeError(devices.NO_CUDA + (devices.why_no_cuda() or ""))
    n_slots = spark_slots(context)
    if (n_tasks := request.n_workers or min(n_gpus, n_slots) or 1) > n_slots:
        raise RuntimeError(
            f"The fit needs {n_tasks} Spark worker(s) at once, but {context.master} has slots for "
            f"{n_slots}. Lower `n_workers` or spark.task.cpus, or give Spark more cores."
        )
    return Size(n_tasks, _cores(context) // n_tasks or 1, n_gpus > 0, n_slots)


def _cluster_size(context: Any, request: Request, executors: Wait) -> Size:
    """Size the stage and wait for its slots. Spark would take ten minutes to give up on them."""
    conf = context.getConf()
    n_gpus = int(conf.get("spark.executor.resource.gpu.amount", "0"))
    if request.device == "cuda" and not n_gpus:
        fix = "Set spark.executor.resource.gpu.amount" + devices.OR_CPU
        raise RuntimeError(devices.NO_CUDA + "Spark's executors have no GPU. " + fix)
    while True:
        n_executors = len(spark_running_tasks(context)) - 1  # less the driver
        cores = int(conf.get("spark.executor.cores", "0")) or _cores(context) // (n_executors or 1)
        threads = request.threads and min(request.threads, cores)
        size = Size.on([(cores, n_gpus)] * n_executors, replace(request, threads=threads))
        if size.n_workers <= size.n_slots:
            return size
        executors.for_more(size.n_workers, size.each, has=f"slots for {size.n_slots}")


def _profile(size: Size) -> Any:
    """Reserve a rank's cores and GPU, whatever spark.task.cpus is. Local mode cannot."""
    from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

    needs = TaskResourceRequests().cpus(size.threads)
    needs = needs.resource("gpu", 1) if size.on_gpus else needs
    return ResourceProfileBuilder().require(needs).build


def _routed(spark: Any, sources: Sequence[Source], n_tasks: int) -> Any:
    """Make a table with one partition a task, which holds the parcels that its rank will read."""
    from pyspark.sql import functions

    routed = spark.range(0, n_tasks, 1, n_tasks).selectExpr(
        "cast(null as string) as key", "cast(null as binary) as data", "cast(id as int) as task"
    )
    held = [s.partitions for s in sources if any(p.home == "spark" for p in s.partitions)]
    for parts in held:
        runs = placement.assign_runs([p.n_rows for p in parts], [()] * len(parts), n_tasks)
        task_of = {p.content.key: task for task, run in runs.items() for p in parts[run]}
        routes = functions.from_json(functions.lit(json.dumps(task_of)), "map<string,int>")
        table = parts[0].content.store.table
        own = table.select("key", "data", routes[table["key"]].alias("task"))
        routed = routed.union(own.dropna(subset="task"))
    return routed.repartitionById(n_tasks, "task") if held else routed


def _start_error(error: BaseException | None) -> RuntimeError:
    said = [line for line in str(error).splitlines() if line.strip() and line[0] not in " \t"]
    return RuntimeError(
        "Spark's barrier stage failed as it started. It needs dynamic allocation off, and this "
        "package in every executor's Python (PYSPARK_PYTHON). Spark said:\n" + "\n".join(said)
    )
