"""One scikit-learn estimator for hundreds of long-tailed classes, on XGBoost."""

import ast
import importlib
import pkgutil
import typing

# The public names, one a line. `_HOMES` reads them from here, and each is imported on first use, so
# that `xgbgpu --help` answers at once and `xgbgpu doctor` runs where XGBoost does not load.
if typing.TYPE_CHECKING:
    from sklearn_xgbgpu_connectors.opening import open_source as open_source

    from ._backends.dask import DaskBackend as DaskBackend
    from ._backends.ray import RayBackend as RayBackend
    from ._backends.spark import SparkBackend as SparkBackend
    from ._estimator import XGBGPUClassifier as XGBGPUClassifier
    from ._estimator import load_model as load_model
    from ._planning.memory import plan_memory as plan_memory
    from ._planning.oom import diagnose_oom as diagnose_oom
    from ._plot.of_fit import MemoryPlanDisplay as MemoryPlanDisplay
    from ._plot.of_fit import TrainingCurveDisplay as TrainingCurveDisplay
    from ._plot.of_rows import ConfusedPairsDisplay as ConfusedPairsDisplay
    from ._plot.of_rows import PriorCorrectionDisplay as PriorCorrectionDisplay
    from ._plot.of_rows import RecallBySizeDisplay as RecallBySizeDisplay
    from ._stopping.metrics import ClassCounts as ClassCounts
    from ._stopping.policies import Patience as Patience
    from ._stopping.policies import StoppingPolicy as StoppingPolicy
    from ._stopping.policies import TimeBudget as TimeBudget
    from ._stopping.pruning import OptunaPruning as OptunaPruning
    from ._version import __version__ as __version__

_HOMES = {
    node.names[0].name: "." * node.level + str(node.module)
    for node in ast.walk(ast.parse(pkgutil.get_data(__name__, "__init__.py") or b""))
    if isinstance(node, ast.ImportFrom)
}
__all__ = sorted(_HOMES)


if not typing.TYPE_CHECKING:  # where it would hide a mistyped name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
