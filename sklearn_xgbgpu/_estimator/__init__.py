"""The scikit-learn face of the package."""

from .._backends.dask import DaskBackend
from .._backends.ray import RayBackend
from .._backends.spark import SparkBackend
from .._stopping.optuna_policy import OptunaPruning
from .._stopping.policies import Patience, StoppingPolicy, TimeBudget
from .classifier import XGBGPUClassifier as XGBGPUClassifier
from .classifier import load_model as load_model

# A pickle finds a class by its `__module__`, and only the public one stays the same.
_POLICIES = StoppingPolicy, Patience, TimeBudget, OptunaPruning
for _class in (XGBGPUClassifier, *_POLICIES, DaskBackend, RayBackend, SparkBackend):
    _class.__module__ = "sklearn_xgbgpu"
