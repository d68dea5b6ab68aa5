"""What a forked child has of its parent's engines: the objects, without the threads behind them."""

import gc
import os
import sys
from typing import Any

from sklearn_xgbgpu_connectors.frames import engine_internals
from sklearn_xgbgpu_connectors.frames.engines import dask_client, has_ray_session

_inherited: dict[str, Any] = {}


def _in_child() -> None:
    _inherited.update(dask=dask_client(), ray=has_ray_session())
    engine_internals.forget_dask_threads()
    if _inherited["ray"]:
        gc.freeze()  # collecting one of the parent's gRPC channels would crash this process


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_child)


def is_inherited(engine: str, connection: Any = True) -> bool:
    """Whether this Dask client, or Ray's one session, is the parent process's."""
    return connection is not None and _inherited.get(engine) is connection


def refuse_inherited(engine: str, connection: Any = True) -> None:
    if is_inherited(engine, connection):
        raise RuntimeError(
            f"This process was forked from one that was connected to {engine.title()}, and that "
            "connection would never answer here. Connect after the fork, start the process with "
            "'spawn', or pass `backend='local'`."
        )
