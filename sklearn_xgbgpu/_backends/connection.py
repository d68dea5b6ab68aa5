"""A fit's way to workers that work: "auto" tries each choice, and warns of what it passes over."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from sklearn_xgbgpu_connectors.errors import warn
from sklearn_xgbgpu_connectors.frames.engines import engine_of
from sklearn_xgbgpu_connectors.source import Partition

from .._planning import devices
from .._utils.text import one_line
from .base import Backend, Job, Request, Session, Workspace, usable_workers
from .choice import SEVERAL_GPUS, choose_backend
from .local import LocalBackend, local_session
from .ray import RayBackend

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Connection:
    backend: Backend
    reason: str
    open_session: Callable[[Request], AbstractContextManager[Session]]

    def run(self, work: Callable[[Session], _Result], request: Request) -> _Result:
        """Call `work` in a new session, whose GPUs have passed their checks.

        With `device='auto'`, work that a GPU has no memory for is called again on the CPU.
        """
        with self.open_session(request) as session:
            if session.device == "cuda":
                _check_gpus(session, request)
            try:
                return work(session)
            except MemoryError as error:
                if request.device != "auto" or session.device != "cuda":
                    raise
                warn(f"Using the CPU although there is a GPU. {error}")
        return self.run(work, replace(request, device="cpu"))


@contextmanager
def connected(asked: str | Backend, request: Request) -> Iterator[Connection]:
    """Choose the backend for the request's first source, and find or start its cluster."""
    backend, reason = choose_backend(asked, engine_of(request.sources[0]), request)
    with ExitStack() as stack:
        if reason == SEVERAL_GPUS:
            yield _first_that_starts([backend, RayBackend()], request, stack)
        else:
            yield Connection(backend, reason, stack.enter_context(backend.connect(request)))


def _first_that_starts(backends: list[Backend], request: Request, stack: ExitStack) -> Connection:
    """Start a cluster for several GPUs, which `stack` closes, or else make do with one GPU."""
    failures = ""
    for backend in backends:
        try:
            open_session = stack.enter_context(backend.connect(request))
        except Exception as error:
            failures += f"\n{backend.name.title()}: {one_line(error)}"
            continue
        if failures:
            warn(f"Using {backend.name.title()} for the GPUs.{failures}")
        return Connection(backend, SEVERAL_GPUS, open_session)
    if request.device == "cuda" and request.n_workers:
        raise RuntimeError(f"`n_workers={request.n_workers}` needs a cluster.{failures}")
    warn(f"Using one GPU, since no cluster could start.{failures}")
    return Connection(
        LocalBackend(),
        "no cluster could start",
        open_session=lambda request: local_session(replace(request, n_workers=None)),
    )


def _check_gpus(session: Session, request: Request) -> None:
    """Leave the session with the workers whose GPUs work, or else on the CPU."""
    problems = session.run([Job(index, _try_gpu) for index in range(len(session.workers))])
    checked, without_cupy = [], None
    for worker, (no_xgboost, no_cupy) in zip(session.workers, problems, strict=True):
        checked.append(replace(worker, why_no_cuda=no_xgboost, has_cupy=not no_cupy))
        if no_cupy and not no_xgboost:
            without_cupy = f"on worker {worker.name}, {no_cupy}"
            if worker.has_cupy and request.device == "cuda":
                raise RuntimeError(devices.NO_CUDA + without_cupy)
    if request.device == "auto":  # any shortage has been warned of
        request = replace(request, accepts_fewer=True)
    session.workers = usable_workers(checked, request)
    if without_cupy:
        warn(f"The GPU grows the trees, but the host does all else: {without_cupy}")


def _try_gpu(_: Workspace, __: Sequence[Partition]) -> tuple[str | None, str | None]:
    if problem := devices.why_xgboost_fails():
        return problem, None
    problem = devices.why_cupy_fails()
    # A kernel that has faulted leaves CUDA unusable for the whole process.
    return problem and devices.why_xgboost_fails(), problem
