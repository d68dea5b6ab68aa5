"""One rank, in the calling thread."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.frames import engines
from sklearn_xgbgpu_connectors.source import Source

from .._planning import host
from .._utils.threads import openmp_limit
from . import trials
from .base import Backend, Job, Request, Session, Worker, Workspace, ignore, usable_workers


class LocalBackend(Backend):
    name = "local"

    def is_running(self) -> bool:
        return True

    def connect(self, request: Request) -> nullcontext[Any]:
        if request.n_workers not in (None, 1):
            raise ArgumentError(
                f"`backend='local'` has one worker, not {request.n_workers}. Use `n_jobs` for "
                "threads, or `backend='dask'`, 'ray' or 'spark' for workers."
            )
        return nullcontext(local_session)


@contextmanager
def local_session(request: Request) -> Iterator[Session]:
    reads_from_dask = any(engines.engine_of(source) == "dask" for source in request.sources)
    with trials.turn(request.device != "cpu", reads_from_dask):
        session = _LocalSession(request)
        try:
            yield session
        finally:
            session.workspace.clear()


class _LocalSession(Session):
    def __init__(self, request: Request) -> None:
        threads = min(host.usable_threads(), trials.thread_share() or openmp_limit() or sys.maxsize)
        worker = Worker.here("local", "127.0.0.1", threads, request.device)
        self._reads_twice = request.reads_twice
        self.workers = usable_workers([worker], request)
        self.workspace = Workspace(report=ignore, raise_if_cancelled=ignore)

    def stage(self, source: Source, columns: Sequence[str]) -> Source:
        if self._reads_twice and engines.engine_of(source) == "dask":
            return engines.persist_dask(source)
        return source

    def run(self, jobs: Sequence[Job], on_message: Callable[[Any], None] = ignore) -> list[Any]:
        self.workspace.report = on_message
        return [job.run(self.workspace) for job in jobs]
