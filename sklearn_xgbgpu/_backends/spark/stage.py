"""Spark's barrier stage, seen from the driver: its size, its start and its end."""

import json
import math
import re
import secrets
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import AuthenticationError
from typing import Any

from sklearn_xgbgpu_connectors.source import Source

from ..._planning import devices, placement
from ..base import Request
from ..cluster import ClusterBackend
from ..internals import spark_running_tasks, spark_slots
from .channel import Channel
from .task import Invitation, play_rank

# Cancelled tasks cost Spark its warm Python workers, so they first get time to end by themselves.
_GRACE_SECONDS = 3
_HANDSHAKE_SECONDS = 10


@dataclass(frozen=True)
class Size:
    n_tasks: int
    threads: int
    on_gpus: bool
    local_gpus: Sequence[str] = ()


def _is_local(context: Any) -> bool:
    return re.fullmatch(r"local(\[.*\])?", context.master) is not None


def _cores(context: Any) -> int:
    return int(spark_slots(context) * float(context.getConf().get("spark.task.cpus", "1")))


def size_for(context: Any, request: Request, timeout: float) -> Size:
    """Size the stage and wait for its slots. Spark would take ten minutes to give up on them."""
    if _is_local(context):
        return _local_size(context, request)
    deadline = time.monotonic() + timeout
    while True:
        size, n_slots = _cluster_size(context, request)
        if size.n_tasks <= n_slots:
            return size
        if time.monotonic() > deadline:
            each = f"{size.threads} core(s)" + (" and a GPU" if size.on_gpus else "")
            raise TimeoutError(
                f"The fit needs {size.n_tasks} Spark worker(s) at once, with {each} each, but "
                f"after {timeout:g} s the cluster has slots for {n_slots}. Add executors, lower "
                "`n_workers` or `n_jobs`, or raise startup_timeout."
            )
        time.sleep(0.2)


def _local_size(context: Any, request: Request) -> Size:
    n_slots = spark_slots(context)
    gpus = [] if request.device == "cpu" else [gpu.uuid for gpu in devices.visible_gpus()]
    if request.device == "cuda" and not gpus:
        raise RuntimeError(devices.NO_CUDA + (devices.why_no_cuda() or ""))
    n_tasks = request.n_workers or min(len(gpus), n_slots) or 1
    if n_tasks > n_slots:
        raise RuntimeError(
            f"The fit needs {n_tasks} Spark worker(s) at once, but {context.master} has slots for "
            f"{n_slots}. Lower `n_workers` or spark.task.cpus, or give Spark more cores."
        )
    return Size(n_tasks, max(1, _cores(context) // n_tasks), bool(gpus), gpus)


def _cluster_size(context: Any, request: Request) -> tuple[Size, int]:
    """One task a GPU, or else one an executor; and how many such tasks the cluster can hold."""
    conf = context.getConf()
    gpus = (
        0 if request.device == "cpu" else int(conf.get("spark.executor.resource.gpu.amount", "0"))
    )
    if request.device == "cuda" and not gpus:
        fix = "Set spark.executor.resource.gpu.amount" + devices.OR_CPU
        raise RuntimeError(devices.NO_CUDA + "Spark's executors have no GPU. " + fix)
    n_executors = len(spark_running_tasks(context)) - 1  # less the driver
    cores = int(conf.get("spark.executor.cores", "0")) or _cores(context) // max(1, n_executors)
    n_tasks = request.n_workers or max(1, n_executors * min(gpus or 1, cores))
    share = cores // (gpus or math.ceil(n_tasks / max(1, n_executors)))
    threads = max(1, min(request.threads or share, cores))
    n_slots = n_executors * min(cores // threads, gpus or cores)
    if request.accepts_fewer:
        n_tasks = max(1, min(n_tasks, n_slots))
    return Size(n_tasks, threads, gpus > 0), n_slots


@contextmanager
def barrier_stage(
    spark: Any, size: Size, sources: Sequence[Source], port: int, backend: ClusterBackend
) -> Iterator[list[Channel]]:
    """Start the stage, and yield a channel to each task. Leaving ends it."""
    from pyspark import InheritableThread

    context, tag, secret = spark.sparkContext, uuid.uuid4().hex, secrets.token_bytes(32)
    name = "127.0.0.1" if _is_local(context) else context.getConf().get("spark.driver.host")
    bound = name if _is_local(context) else context.getConf().get("spark.driver.bindAddress", name)
    ended: Future[None] = Future()

    def run(stage: Any) -> None:
        try:
            context.addJobTag(tag)
            context.setJobDescription("sklearn_xgbgpu")
            stage.collect()
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)

    def end() -> None:
        if wait([ended], _GRACE_SECONDS).not_done:
            context.cancelJobsWithTag(tag)

    with ExitStack() as stack:
        [(family, *_, address), *_] = socket.getaddrinfo(bound.strip("[]"), port)
        server = stack.enter_context(socket.create_server(address, family=family))
        driver = name.strip("[]"), server.getsockname()[1]
        invitation = Invitation(
            driver, secret, backend.startup_timeout, size.on_gpus, size.local_gpus
        )
        stage = _routed(spark, sources, size.n_tasks).mapInArrow(
            partial(play_rank, invitation), "nothing int", True, _profile(context, size)
        )
        InheritableThread(run, args=(stage,), daemon=True).start()
        stack.callback(end)
        channels: dict[int, Channel] = {}
        with server:
            for channel in _callers(server, secret, context, ended, backend):
                stack.callback(channel.close)
                channels[channel.receive()] = channel
                if len(channels) == size.n_tasks:
                    break
        yield [channels[index] for index in range(size.n_tasks)]


def _routed(spark: Any, sources: Sequence[Source], n_tasks: int) -> Any:
    """A table with one partition a task, which holds the parcels of that rank's rows."""
    from pyspark.sql import functions

    tables = {}
    tasks_of: dict[str, list[int]] = {}
    for source in sources:
        partitions = [partition for partition in source.partitions if partition.home == "spark"]
        counts = [partition.n_rows or 0 for partition in partitions]
        for task, pieces in enumerate(placement.split_evenly(counts, n_tasks)):
            for piece in pieces:
                packed, key = partitions[piece.partition].content
                tables[packed] = packed.table
                tasks_of[key] = list({*tasks_of.get(key, ()), task})
    routed = spark.range(0, n_tasks, 1, n_tasks).selectExpr(
        "cast(null as string) as key", "cast(null as binary) as data", "cast(id as int) as task"
    )
    if not tables:
        return routed
    routes = functions.from_json(functions.lit(json.dumps(tasks_of)), "map<string,array<int>>")
    for table in tables.values():
        routed = routed.union(table.select("key", "data", functions.explode(routes[table["key"]])))
    return routed.repartitionById(n_tasks, "task")


def _profile(context: Any, size: Size) -> Any:
    """Reserve a rank's cores and GPU, whatever spark.task.cpus is. Local mode cannot."""
    from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

    if _is_local(context):
        return None
    needs = TaskResourceRequests().cpus(size.threads)
    return (
        ResourceProfileBuilder().require(needs.resource("gpu", 1) if size.on_gpus else needs).build
    )


def _callers(
    server: socket.socket, secret: bytes, context: Any, ended: Future[None], backend: ClusterBackend
) -> Iterator[Channel]:
    """Accept the tasks as they call, and drop any other caller."""
    server.settimeout(0.5)
    began = last_busy = time.monotonic()
    while not ended.done():
        with suppress(AuthenticationError, AssertionError, EOFError, OSError):
            yield Channel(server.accept()[0], secret, True, _HANDSHAKE_SECONDS)
            continue
        now = time.monotonic()
        if now - began > backend.queue_timeout:
            raise TimeoutError(
                f"Spark has not started the fit's tasks in {backend.queue_timeout:g} s, because "
                "other tasks hold its slots. Raise queue_timeout, or lower `n_workers`."
            )
        if any(spark_running_tasks(context)):
            last_busy = now
        elif now - last_busy > max(backend.startup_timeout, 30):
            raise TimeoutError(
                "Spark is idle but does not start the fit's tasks: see its log. Lower `n_workers` "
                "or `n_jobs`, or raise startup_timeout."
            )
    error = ended.exception()
    said = [line for line in str(error).splitlines() if line.strip() and line[0] not in " \t"]
    raise RuntimeError(
        "Spark's barrier stage failed as it started. It needs dynamic allocation off, and this "
        "package in every executor's Python (PYSPARK_PYTHON). Spark said:\n" + "\n".join(said)
    ) from error
