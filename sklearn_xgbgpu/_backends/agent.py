"""The worker's side of a cluster session.

Jobs run in a thread of their own, so the worker keeps answering the driver, and a rank that is
stuck behind a frozen peer holds none of the engine's task slots.
"""

import gc
import queue
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xgboost.core import XGBoostError

from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError, MemoryPlanError
from sklearn_xgbgpu_connectors.ulimits import explaining_ulimits

from .._planning import host
from .base import Job, Workspace

_PORTABLE_ERRORS = (
    *(ArgumentError, DataError, MemoryPlanError),
    *(MemoryError, FileNotFoundError, TimeoutError, OSError, TypeError, ValueError),
)


@dataclass(frozen=True)
class Failure:
    """An exception in a form that always pickles."""

    kind: type[Exception]
    message: str
    traceback: str
    # A broken connection between ranks is the effect of another rank's failure.
    is_echo: bool

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        kind = next((kind for kind in _PORTABLE_ERRORS if isinstance(error, kind)), RuntimeError)
        text = str(error).partition("\nStack trace:")[0].strip()
        is_echo = isinstance(error, XGBoostError) and "/collective/" in text
        message = text if type(error) is kind else f"{type(error).__name__}: " + text
        formatted = "".join(traceback.format_exception(error))
        return cls(RuntimeError if is_echo else kind, message, formatted, is_echo)


@dataclass
class Status:
    messages: list[Any] = field(default_factory=list)
    is_finished: bool = False
    result: Any = None
    failure: Failure | None = None


class Agent:
    """Runs one session's jobs in turn. It ends by itself if the driver is silent for `lease`."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._last_heard = time.monotonic()
        self._closed = threading.Event()
        self._lock = threading.Condition()
        self._status = Status()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.workspace = Workspace(self._report, self._raise_if_cancelled, self._fail)
        self._thread = threading.Thread(target=self._serve, name="sklearn_xgbgpu", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return not self._closed.is_set() and time.monotonic() - self._last_heard < self._lease

    def start(self, job: Job) -> None:
        self._jobs.put(job)

    def renew(self) -> None:
        if not self.is_open:
            raise ConnectionError(f"it heard nothing from the driver for {self._lease:g} s")
        self._last_heard = time.monotonic()

    def poll(self, seconds: float) -> Status:
        """Everything that happened since the last call, after `seconds` or when the job ends."""
        self.renew()
        with self._lock:
            self._lock.wait_for(lambda: self._status.is_finished, seconds)
            status, self._status = self._status, Status()
        return status

    def close(self) -> None:
        self._closed.set()
        self._jobs.put(None)

    def join(self) -> None:
        """Wait until a closed agent has left its job and given its memory back."""
        self._thread.join()

    def _serve(self) -> None:
        while self.is_open:
            with suppress(queue.Empty):
                self._run(self._jobs.get(timeout=1))
        self.workspace.clear()
        self._status = Status()
        gc.collect()
        host.return_freed_memory()

    def _run(self, job: Job | None) -> None:
        if job is None:
            return
        try:
            with explaining_ulimits():
                self._finish(result=job.function(self.workspace, job.partitions, *job.arguments))
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._finish(failure=Failure.of(error))

    def _finish(self, result: Any = None, failure: Failure | None = None) -> None:
        with self._lock:
            # A later error, from leaving the collective, must not hide the first.
            failure = self._status.failure or failure
            self._status = Status(self._status.messages, True, result, failure)
            self._lock.notify_all()

    def _report(self, message: Any) -> None:
        with self._lock:
            self._status.messages.append(message)

    def _raise_if_cancelled(self) -> None:
        if not self.is_open:
            raise InterruptedError("The fit was cancelled.")
