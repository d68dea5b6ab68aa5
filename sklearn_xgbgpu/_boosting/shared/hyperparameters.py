"""The parameters of `shared`, with their types."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from ..._planning.buffers import AUTO_DEPTH
from ..._planning.relevance import Marker
from ..._planning.shared_recipe import EXTRAS

_FOR_THE_SPLITS = EXTRAS | {"max_bin", "tree_method", "subsample", "colsample_bynode"}
_FOR_THE_SPLITS |= {"max_depth", "device", "nthread", "seed"}


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Where one is "auto", it adapts during the fit.

    Attributes
    ----------
    reg_lambda : "auto" is `lambda_per_error` times a power of the mean residual (leaves.py)
    subsample : "auto" fits the trees to a sample by residual (working_set.py)
    colsample_bytree : "auto" gives weak and `unrelated` features fewer trees (feature_sampler.py)
    lookup_leaves : the most in a tree of lookups.py or markers.py; with 0 there are none
    for_splits : what XGBoost is given as it is
    """

    learning_rate: float
    max_delta_step: float
    reg_lambda: float | Literal["auto"]
    lambda_per_error: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    max_bin: int
    subsample: float | Literal["auto"]
    colsample_bytree: float | Literal["auto"]
    unrelated: list[int]
    lookup_leaves: int
    markers: list[Marker]
    seed: int
    for_splits: dict[str, Any]

    @classmethod
    def of(cls, params: dict[str, Any]) -> "Hyperparameters":
        fixed = {k: v for k, v in params.items() if k in _FOR_THE_SPLITS and v != "auto"}
        params = params | {"for_splits": {"max_depth": AUTO_DEPTH} | fixed}
        return cls(**{field.name: params[field.name] for field in fields(cls)})
