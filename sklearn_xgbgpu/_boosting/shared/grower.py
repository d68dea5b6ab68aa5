"""XGBoost's part of a shared tree: the bins and the splits."""

from typing import Any

import numpy as np
import xgboost

from ..._planning import host
from ..._trees import document
from ..._trees.tree import Tree
from ..strategy import StrategyInputs
from .feature_sampling import FeatureSampler
from .parts import Parts
from .working_set import WorkingSet

_NOT_FOR_XGBOOST = (
    *("learning_rate", "max_delta_step", "reg_lambda", "lambda_per_error", "reg_alpha"),
    *("lookup_leaves", "working_rows", "unrelated"),
    *("first_learning_rate", "noisy_lambda"),  # only older checkpoints have these
)
# Bin edges come from about this many rows a bin, or this many in all if that is more.
_ROWS_A_BIN, _FEWEST_ROWS_FOR_BINS = 64, 2**15


class Grower:
    def __init__(self, inputs: StrategyInputs, working: WorkingSet, parts: Parts) -> None:
        self._inputs, self._set = inputs, working
        self._params = inputs.params
        n_features = inputs.schema.n_features
        self.features = FeatureSampler(n_features, self._params, parts.feature_sampling)
        self._importance: Any = None
        self._built: tuple[xgboost.DMatrix, xgboost.Booster] | None = None
        self._n_binnings = 0

    def rebin(self, importance: Any) -> None:
        """The set's rows have changed. The next tree gets bins of equal `importance`."""
        self._importance, self._built = importance, None
        self._n_binnings += 1

    def grow(self, round_index: int, gradient: Any, hessian: Any, mean_residual: float) -> Tree:
        """`gradient` and `hessian` are (rows,), from `Probabilities.sketched_gradients`."""
        matrix, booster = self._built = self._built or self._build()
        seed = (self._params["seed"] + round_index * 7919) % 2**31
        gamma = self._params["gamma"] / self._set.mean_weight / mean_residual
        share = self.features.restrict(matrix)
        booster.set_param({"seed": seed, "gamma": gamma, "colsample_bytree": share})
        n_grown = booster.num_boosted_rounds()
        booster.boost(matrix, n_grown, grad=gradient, hess=hessian)
        [grown] = document.tree_documents(booster[n_grown:].save_raw())
        if self._inputs.matrices.fills:
            grown["default_left"][:] = 1
        return Tree.from_document(grown)

    def _build(self) -> tuple[xgboost.DMatrix, xgboost.Booster]:
        inputs, working = self._inputs, self._set
        if not inputs.device.is_gpu and len(working.rows) >= host.ROWS_WORTH_A_TRIM:
            host.return_freed_memory()  # the last matrix, and the rows that were dropped
        importance, self._importance = self._importance, None
        importance *= np.float32(working.n_rows / inputs.device.sum_of_rows(importance))
        matrix = self._matrix(importance)
        ours = {*_NOT_FOR_XGBOOST, *(name for name, v in self._params.items() if v == "auto")}
        params = {name: value for name, value in self._params.items() if name not in ours}
        params["min_child_weight"] /= working.mean_weight
        return matrix, inputs.new_booster(params | {"base_score": 0}, matrix)

    def _matrix(self, importance: Any) -> xgboost.DMatrix:
        """`importance` is (rows,), with a mean of 1."""
        matrices, working, rows = self._inputs.matrices, self._set, self._set.rows
        n_wanted = max(_FEWEST_ROWS_FOR_BINS, _ROWS_A_BIN * self._params["max_bin"])
        # A sample of sparse rows would miss most of the features.
        if working.n_rows < 2 * n_wanted or self._inputs.schema.is_sparse:
            return matrices.build(rows, importance)
        rates = importance * np.float32(n_wanted / working.n_rows)
        drawn = working.draw(rates, "bins", self._n_binnings)
        few = rows.take(drawn, rates[drawn].clip(1, None))
        return matrices.build(rows, bins=matrices.build(few, few.weights))
