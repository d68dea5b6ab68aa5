"""Ray clusters. The other files here import Ray, so they are loaded only to connect."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from sklearn_xgbgpu_connectors.frames.engines import has_ray_session

from .. import forks
from ..base import Request
from ..cluster import ClusterBackend


@dataclass(eq=False)
class RayBackend(ClusterBackend):
    """Train on a Ray cluster, with one rank per GPU, or else one per node.

    Parameters
    ----------
    address : str, optional
        The cluster to connect to for the fit. By default the current Ray session; if there is
        none, Ray is started on this machine for the fit and shut down afterwards.
    tracker_host : str, optional
        Where XGBoost's tracker listens, as for `DaskBackend`.
    tracker_port : int, default=0
        The tracker's port. 0 is any free one.
    startup_timeout, heartbeat_timeout, queue_timeout : float
        In seconds, as for `DaskBackend` and with the same defaults.
    max_restarts : int, default=2
        How often to go on from the last checkpoint after a worker dies.
    """

    name = "ray"
    address: str | None = None

    def is_running(self) -> bool:
        return self.address is not None or has_ray_session()

    @contextmanager
    def connect(self, request: Request) -> Iterator[Callable[[Request], Any]]:
        if not find_spec("ray"):
            raise ImportError("`backend='ray'` needs Ray. Install the `ray` extra.")
        forks.refuse_inherited("ray")
        from .session import connected, ray_session

        with nullcontext() if has_ray_session() else connected(self.address, request):
            yield partial(ray_session, self)
