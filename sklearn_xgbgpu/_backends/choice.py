"""What `backend="auto"` and the other names mean."""

from sklearn_xgbgpu_connectors.frames.engines import dask_client, has_ray_session
from sklearn_xgbgpu_connectors.source import PARTITION_ROWS, Source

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
# Rows x (columns + classes) from which each of two cards has enough to do. The classes are not
# known before the rows are read.
_CELLS_WORTH_TWO_GPUS, _USUAL_CLASSES = 10**8, 100
SEVERAL_GPUS = "there are several GPUs"


def choose_backend(
    asked: str | Backend, input_engine: str | None, request: Request
) -> tuple[Backend, str]:
    """Choose the backend, and give the reason for it."""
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
    gpus = [] if request.device == "cpu" else devices.visible_gpus()
    usable = [gpu for gpu in gpus if not gpu.is_full and not devices.why_no_cuda(gpu)]
    # This process can use only the first.
    if usable not in ([], gpus[:1]) and request.n_workers != 1:
        if request.n_workers or any(map(_is_large, request.sources)):
            return "dask", SEVERAL_GPUS
        return "local", "the job is too small for more than one GPU"
    if (request.n_workers or 1) > 1:
        return "dask", f"n_workers is {request.n_workers}"
    return "local", "there is no cluster and at most one GPU to use"


def _is_large(source: Source) -> bool:
    n_rows = sum(PARTITION_ROWS if p.n_rows is None else p.n_rows for p in source.partitions)
    width = 0 if source.is_sparse else source.matrix_width or len(source.columns)
    return n_rows * (width + _USUAL_CLASSES) >= _CELLS_WORTH_TWO_GPUS
