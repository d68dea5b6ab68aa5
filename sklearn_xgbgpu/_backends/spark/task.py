"""A task of Spark's barrier stage: it keeps its parcels, calls the driver, and hosts an agent."""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

import cloudpickle
import pyarrow as pa

from sklearn_xgbgpu_connectors.scratch import ParcelFile

from ..._planning import host
from ..agent import Agent, Failure, Status
from ..base import Worker

_SERVE_AND_EXIT = """
import os, pickle, sys
serve, *arguments = pickle.load(sys.stdin.buffer)
serve(*arguments)
os._exit(0)
"""


class Channel(Connection):
    """Python objects over a socket, between two ends that have shown each other a secret."""

    def __init__(self, link: socket.socket, secret: bytes, accepted: bool, timeout: float) -> None:
        """Exchange challenges. Nothing is unpickled before the other end has passed."""
        link.setblocking(True)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        super().__init__(os.dup(link.fileno()))
        self._link, steps = link, (deliver_challenge, answer_challenge)
        (impatience := threading.Timer(timeout, self.close)).start()
        try:
            for step in steps if accepted else reversed(steps):
                step(self, secret)
        except BaseException:
            self.close()
            raise
        finally:
            impatience.cancel()

    def send(self, message: Any) -> None:
        self.send_bytes(cloudpickle.dumps(message))

    def close(self) -> None:
        """Hang up. A thread that is waiting in `send` or `recv` gets an error."""
        with suppress(OSError), self._link:
            self._link.shutdown(socket.SHUT_RDWR)


@dataclass(frozen=True)
class Invitation:
    driver: tuple[str, int]
    secret: bytes = field(repr=False)
    timeout: float
    threads: int
    device: str
    # In local mode Spark hands out no GPUs, so the driver does.
    local_gpus: Sequence[str]


def play_rank(invitation: Invitation, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    from pyspark import TaskContext

    task = TaskContext.get()
    with tempfile.TemporaryFile(prefix="sklearn_xgbgpu-") as file:
        parcels = ParcelFile(file.fileno())
        for batch in batches:
            for key, data in zip(batch["key"], batch["data"], strict=True):
                if key.is_valid:
                    parcels.put(key.as_py(), data.as_buffer())
        # A pickled parcels would carry its parcels. The new process inherits their file.
        arguments = invitation, task.partitionId(), parcels.descriptor, parcels.places
        if invitation.device == "cpu":
            # If the job is stuck, the driver cancels the stage and Spark ends this process.
            _serve(*arguments).thread.join()
        else:
            # Spark reuses this process, but CUDA chooses its devices once and keeps its memory.
            own = {"CUDA_VISIBLE_DEVICES": _own_gpu(task, invitation.local_gpus)}
            subprocess.run(
                [sys.executable, "-c", _SERVE_AND_EXIT],
                input=pickle.dumps((_serve, *arguments)),
                env=os.environ | own | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[parcels.descriptor],
                check=True,
            )
    return iter(())


def _own_gpu(task: Any, local_gpus: Sequence[str]) -> str:
    if local_gpus:
        return local_gpus[task.partitionId() % len(local_gpus)]
    address: str = task.resources()["gpu"].addresses[0].strip()
    # As for XGBoost's own Spark estimator, a number counts among the executor's visible GPUs.
    visible = filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    return {str(index): entry for index, entry in enumerate(visible)}.get(address, address)


def _serve(invitation: Invitation, index: int, descriptor: int, places: dict) -> Agent:
    """Introduce this task to the driver, and answer its polls until it hangs up."""
    worker = Worker.here("", "", min(invitation.threads, host.usable_threads()), invitation.device)
    try:
        link = socket.create_connection(invitation.driver, invitation.timeout)
    except OSError as error:
        raise ConnectionError(
            f"Cannot reach the driver at {invitation.driver}: {error}. Open a port to the "
            "executors, and pass it as SparkBackend(driver_port=...)."
        ) from error
    address, *_ = link.getsockname()
    worker = replace(worker, name=f"{address} pid {os.getpid()}", host=address)
    channel = Channel(link, invitation.secret, accepted=False, timeout=invitation.timeout)
    with channel, closing(Agent()) as agent, suppress(EOFError, OSError):
        agent.workspace.inbox = ParcelFile(descriptor, places)
        channel.send((index, worker, set(places)))
        while asked := channel.recv_bytes():
            try:  # a missing module is an answer too, and not the end of the task
                status = agent.poll(*pickle.loads(asked))
            except Exception as error:
                status = Status([], is_finished=True, outcome=Failure.of(error))
            channel.send(status)
    return agent
