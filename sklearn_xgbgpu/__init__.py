"""One scikit-learn estimator for hundreds of long-tailed classes, on XGBoost."""

from sklearn_xgbgpu_connectors.opening import open_source

from ._backends.dask import DaskBackend
from ._backends.ray import RayBackend
from ._estimator import XGBGPUClassifier, load_model
from ._metrics import ClassCounts
from ._planning.memory import plan_memory
from ._planning.oom import diagnose_oom
from ._stopping import Patience, StoppingPolicy, TimeBudget
from ._version import __version__

__all__ = [
    "ClassCounts",
    "DaskBackend",
    "Patience",
    "RayBackend",
    "StoppingPolicy",
    "TimeBudget",
    "XGBGPUClassifier",
    "__version__",
    "diagnose_oom",
    "load_model",
    "open_source",
    "plan_memory",
]
