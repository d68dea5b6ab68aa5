"""One scikit-learn estimator for hundreds of long-tailed classes, on XGBoost."""

import importlib
import typing

from ._version import __version__ as __version__

if typing.TYPE_CHECKING:
    from sklearn_xgbgpu_connectors.errors import ArgumentError as ArgumentError
    from sklearn_xgbgpu_connectors.errors import DataError as DataError
    from sklearn_xgbgpu_connectors.errors import DriftWarning as DriftWarning
    from sklearn_xgbgpu_connectors.errors import MemoryPlanError as MemoryPlanError
    from sklearn_xgbgpu_connectors.errors import ModelFileError as ModelFileError
    from sklearn_xgbgpu_connectors.errors import WorkerLostError as WorkerLostError
    from sklearn_xgbgpu_connectors.errors import XGBGPUWarning as XGBGPUWarning
    from sklearn_xgbgpu_connectors.sources import open_source as open_source

    from ._backends.dask import DaskBackend as DaskBackend
    from ._backends.ray import RayBackend as RayBackend
    from ._backends.spark import SparkBackend as SparkBackend
    from ._data.records import as_records as as_records
    from ._estimator import XGBGPUClassifier as XGBGPUClassifier
    from ._estimator import load_model as load_model
    from ._estimator.comparison import compare_models as compare_models
    from ._planning.memory import plan_memory as plan_memory
    from ._planning.oom import diagnose_oom as diagnose_oom
    from ._plot.of_fit import MemoryPlanDisplay as MemoryPlanDisplay
    from ._plot.of_fit import TrainingCurveDisplay as TrainingCurveDisplay
    from ._plot.of_rows import ConfusedPairsDisplay as ConfusedPairsDisplay
    from ._plot.of_rows import CoverageDisplay as CoverageDisplay
    from ._plot.of_rows import PriorCorrectionDisplay as PriorCorrectionDisplay
    from ._plot.of_rows import RecallBySizeDisplay as RecallBySizeDisplay
    from ._predict.decision import Decision as Decision
    from ._stopping.metrics import ClassCounts as ClassCounts
    from ._stopping.optuna_policy import OptunaPruning as OptunaPruning
    from ._stopping.policies import Patience as Patience
    from ._stopping.policies import StoppingPolicy as StoppingPolicy
    from ._stopping.policies import TimeBudget as TimeBudget

# Imported on first use, so that `xgbgpu --help` answers at once and `xgbgpu doctor` runs where
# XGBoost does not load.
_NAMES = {
    "sklearn_xgbgpu_connectors.errors": (
        "ArgumentError DataError DriftWarning MemoryPlanError ModelFileError WorkerLostError "
        "XGBGPUWarning"
    ),
    "sklearn_xgbgpu_connectors.sources": "open_source",
    "._backends.choice": "DaskBackend RayBackend SparkBackend",
    "._data.records": "as_records",
    "._estimator": "XGBGPUClassifier load_model",
    "._estimator.comparison": "compare_models",
    "._planning.memory": "plan_memory",
    "._planning.oom": "diagnose_oom",
    "._plot.of_fit": "MemoryPlanDisplay TrainingCurveDisplay",
    "._plot.of_rows": (
        "ConfusedPairsDisplay CoverageDisplay PriorCorrectionDisplay RecallBySizeDisplay"
    ),
    "._predict.decision": "Decision",
    "._stopping.metrics": "ClassCounts",
    "._stopping.policies": "Patience StoppingPolicy TimeBudget",
    "._stopping.optuna_policy": "OptunaPruning",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = [*sorted(_HOMES), "__version__"]


if not typing.TYPE_CHECKING:  # where it would hide a mistyped name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
