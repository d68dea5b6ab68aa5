"""The worker's side of a cluster session.

Jobs run in a thread of their own, so the worker keeps answering the driver, and a rank that is
stuck behind a frozen peer holds none of the engine's task slots.
"""

import gc
import queue
import threading
import time
import traceback
from collections import deque
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    def error(self, who: str) -> Exception:
        error = self.kind(f"{who}: " + self.message)
        error.__cause__ = RuntimeError(f"On the worker:\n{self.traceback}")
        return error


class Status(NamedTuple):
    messages: list[Any]
    is_finished: bool
    # The job's result, or a `Failure`.
    outcome: Any


class Agent:
    """Runs one session's jobs in turn. It ends by itself if the driver is silent for `lease`."""

    def __init__(self, lease: float = float("inf")) -> None:
        self._lease, self._last_heard = lease, time.monotonic()
        self._closed = threading.Event()
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._messages: deque[Any] = deque()
        self._outcome: Future[Any] = Future()
        self.workspace = Workspace(self._messages.append, self._raise_if_cancelled, self._fail)
        self.thread = threading.Thread(target=self._serve, name="sklearn_xgbgpu", daemon=True)
        self.thread.start()

    @property
    def is_open(self) -> bool:
        return not self._closed.is_set() and time.monotonic() - self._last_heard < self._lease

    def renew(self) -> None:
        if not self.is_open:
            raise ConnectionError(f"it heard nothing from the driver for {self._lease:g} s")
        self._last_heard = time.monotonic()

    def poll(self, seconds: float, job: Job | None) -> Status:
        """Start any new job. Tell what has happened, after `seconds` or when the job ends."""
        self.renew()
        if job:
            self._outcome = Future()
            self._jobs.put(job)
        ended = wait([self._outcome], seconds).done
        messages = [self._messages.popleft() for _ in range(len(self._messages))]
        return Status(messages, bool(ended), ended.pop().result() if ended else None)

    def close(self) -> None:
        """Cancel the job. The `thread` ends when it has given its memory back."""
        self._closed.set()
        self._jobs.put(None)

    def _serve(self) -> None:
        while self.is_open:
            with suppress(queue.Empty):
                self._run(self._jobs.get(timeout=1))
        self.workspace.clear()
        self._messages.clear()
        self._outcome = Future()
        gc.collect()
        host.return_freed_memory()

    def _run(self, job: Job | None) -> None:
        try:
            with explaining_ulimits():
                if job:
                    self._outcome.set_result(job.run(self.workspace))
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):  # an error in leaving the collective is not the first
            self._outcome.set_result(Failure.of(error))

    def _raise_if_cancelled(self) -> None:
        if not self.is_open:
            raise InterruptedError("The fit was cancelled.")
