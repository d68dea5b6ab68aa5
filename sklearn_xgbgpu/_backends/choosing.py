"""What `backend="auto"` and the other names mean."""

from importlib.util import find_spec

from sklearn_xgbgpu_connectors.frames.engines import dask_client, has_ray_session

from .._planning import devices
from .base import Backend, Request
from .dask import DaskBackend
from .forks import is_inherited
from .local import LocalBackend
from .ray import RayBackend
from .spark import SparkBackend
from .trials import in_trial

BACKENDS: dict[str, type[Backend]] = {
    backend.name: backend for backend in (LocalBackend, DaskBackend, RayBackend, SparkBackend)
}


def choose_backend(
    asked: str | Backend, input_engine: str | None, request: Request
) -> tuple[Backend, str]:
    """The backend, and the reason for it."""
    if isinstance(asked, Backend):
        return asked, "as asked"
    name, reason = (asked, "as asked") if asked != "auto" else _automatic(input_engine, request)
    return BACKENDS[name](), reason


def _automatic(input_engine: str | None, request: Request) -> tuple[str, str]:
    if request.n_workers in (None, 1) and input_engine != "spark" and in_trial():
        return "local", "the fit is one task among others"
    if input_engine:
        return input_engine, f"the input is a {input_engine.title()} collection"
    if is_inherited("dask", dask_client()) or is_inherited("ray"):
        return "local", "the cluster's connection belongs to the parent process"
    if dask_client():
        return "dask", "a Dask client is active"
    if has_ray_session():
        return "ray", "a Ray session is active"
    n_gpus = 0 if request.device == "cpu" else len(devices.visible_gpus())
    if n_gpus > 1 and request.n_workers != 1:
        if find_spec("dask_cuda"):
            return "dask", f"there are {n_gpus} GPUs"
        if find_spec("ray"):
            return "ray", f"there are {n_gpus} GPUs, and Ray is installed but not dask-cuda"
        if request.n_workers is None:
            return "local", f"using all {n_gpus} GPUs needs the `cuda` or `ray` extra"
    if (request.n_workers or 1) > 1:
        return "dask", f"n_workers is {request.n_workers}"
    return "local", "there is no cluster and at most one GPU to use"
