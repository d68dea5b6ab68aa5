"""A task of Spark's barrier stage: it spools its parcels, calls the driver, and hosts an agent."""

import math
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from sklearn_xgbgpu_connectors.scratch import Spool

from ..._planning import host
from ..agent import Agent, Failure
from ..base import Job, Worker
from .channel import Channel

_SERVE_AND_EXIT = """
import os, pickle, sys
serve, *arguments = pickle.load(sys.stdin.buffer)
serve(*arguments)
os._exit(0)
"""


@dataclass(frozen=True)
class Invitation:
    driver: tuple[str, int]
    secret: bytes = field(repr=False)
    timeout: float
    on_gpus: bool
    # In local mode Spark hands out no GPUs, so the driver does.
    local_gpus: Sequence[str]


class _SparkAgent(Agent):
    """An agent with a task's parcels. The driver calls its public methods."""

    def __init__(self, spool: Spool, address: str) -> None:
        super().__init__(lease=math.inf)  # it is closed when the driver's connection is
        self._spool, self._address = spool, address
        self.get, self.put = spool.get, spool.put

    def describe(self, threads: int, device: str) -> tuple[Worker, set[str]]:
        name, threads = f"{self._address} pid {os.getpid()}", min(threads, host.usable_threads())
        return Worker.here(name, self._address, threads, device), set(self._spool.places)

    def start(self, job: Job) -> None:
        partitions = [
            replace(p, content=(self._spool, p.content)) if p.home == "spark" else p
            for p in job.partitions
        ]
        super().start(replace(job, partitions=partitions))


def play_rank(invitation: Invitation, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    from pyspark import TaskContext

    task = TaskContext.get()
    with tempfile.TemporaryFile(prefix="sklearn_xgbgpu-") as file:
        spool = Spool(file.fileno())
        for batch in batches:
            for key, data in zip(batch["key"], batch["data"], strict=True):
                if key.is_valid:
                    spool.put(key.as_py(), data.as_buffer())
        # A pickled spool would carry its parcels. The new process inherits their file.
        arguments = invitation, task.partitionId(), spool.descriptor, spool.places
        if invitation.on_gpus:
            # Spark reuses this process, but CUDA chooses its devices once and keeps its memory.
            own = {"CUDA_VISIBLE_DEVICES": _own_gpu(task, invitation.local_gpus)}
            subprocess.run(
                [sys.executable, "-c", _SERVE_AND_EXIT],
                input=pickle.dumps((_serve, *arguments)),
                env=os.environ | own | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[spool.descriptor],
                check=True,
            )
        else:
            # If the job is stuck, the driver cancels the stage and Spark ends this process.
            _serve(*arguments).join()
    return iter(())


def _own_gpu(task: Any, local_gpus: Sequence[str]) -> str:
    if local_gpus:
        return local_gpus[task.partitionId() % len(local_gpus)]
    address: str = task.resources()["gpu"].addresses[0].strip()
    # As for XGBoost's own Spark estimator, a number counts among the executor's visible GPUs.
    visible = filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    return {str(index): entry for index, entry in enumerate(visible)}.get(address, address)


def _serve(invitation: Invitation, index: int, descriptor: int, places: dict) -> Agent:
    """Answer the driver until it hangs up."""
    try:
        link = socket.create_connection(invitation.driver, invitation.timeout)
    except OSError as error:
        raise ConnectionError(
            f"Cannot reach the driver at {invitation.driver}: {error}. Open a port to the "
            "executors, and pass it as SparkBackend(driver_port=...)."
        ) from error
    with closing(Channel(link, invitation.secret, False, invitation.timeout)) as channel:
        agent = _SparkAgent(Spool(descriptor, places), channel.own_address)
        with closing(agent), suppress(EOFError, OSError):
            channel.send(index)
            while True:
                call = channel.receive_pickled()
                try:  # a missing module is an answer too, and not the end of the task
                    method, arguments = pickle.loads(call)
                    answer = getattr(agent, method)(*arguments)
                except Exception as error:
                    answer = Failure.of(error)
                channel.send(answer)
    return agent
