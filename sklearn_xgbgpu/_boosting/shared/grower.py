"""XGBoost's part of a shared tree: the bins and the splits."""

from dataclasses import replace
from typing import Any

import numpy as np
import xgboost

from ..._planning import host
from ..._trees import document
from ..._trees.tree import Tree
from ..strategy import StrategyInputs
from .feature_sampler import FeatureSampler
from .hyperparameters import Hyperparameters
from .working_set import WorkingSet

# Bin edges come from about this many rows a bin, or this many in all if that is more.
_ROWS_A_BIN, _FEWEST_ROWS_FOR_BINS = 64, 2**13


class Grower:
    def __init__(
        self, inputs: StrategyInputs, working: WorkingSet, params: Hyperparameters
    ) -> None:
        self._inputs, self._set, self._params = inputs, working, params
        self._matrices = replace(inputs.matrices, fills=not inputs.schema.is_sparse)
        self.features = FeatureSampler(inputs.schema.n_features, params)
        shares = (v for name, v in params.for_splits.items() if "sample" in name)
        self._draws = any(v not in ("auto", 1) for v in (params.colsample_bytree, *shares))
        self._configured: dict[str, float] = {}
        self._importance: Any = None
        self._built: tuple[xgboost.DMatrix, xgboost.Booster] | None = None
        self._n_binnings = 0
        # XGBoost's communicator, and a card, belong to this thread.
        is_bound = xgboost.collective.is_distributed() or inputs.params["device"] == "cuda"
        self.grows_aside = inputs.device.threads_aside > 0 and not is_bound

    def rebin(self, importance: Any) -> None:
        """Give the next tree bins of equal `importance`, since the set's rows have changed."""
        self._importance, self._built = importance, None
        self._n_binnings += 1

    def grow(self, round_index: int, gradient: Any, hessian: Any, mean_residual: float) -> Tree:
        """Search a tree on `gradient` and `hessian`, which are (rows,)."""
        matrix, booster = self._built = self._built or self._build()
        wanted = {
            "gamma": self._params.gamma / self._set.mean_weight / mean_residual,
            "colsample_bytree": self.features.restrict(matrix),
        }
        if self._draws:
            wanted["seed"] = (self._params.seed + round_index * 7919) % 2**31
        if wanted != self._configured:  # any call makes XGBoost rebuild its GPU buffers
            booster.set_param(wanted)
            self._configured = wanted
        booster.boost(matrix, booster.num_boosted_rounds(), grad=gradient, hess=hessian)
        tree = document.last_tree(booster)
        if self._matrices.fills:
            tree.nodes["default_left"][:] = 1
        return tree

    def _build(self) -> tuple[xgboost.DMatrix, xgboost.Booster]:
        inputs, working = self._inputs, self._set
        if not inputs.device.is_gpu and len(working.rows) >= host.ROWS_WORTH_A_TRIM:
            host.return_freed_memory()  # the last matrix, and the rows that were dropped
        importance, self._importance = self._importance, None
        importance *= np.float32(working.n_rows / inputs.device.sum_of_rows(importance))
        matrix, self._configured = self._matrix(importance), {}
        least_hessian = self._params.min_child_weight / working.mean_weight
        params = self._params.for_splits | {"min_child_weight": least_hessian, "base_score": 0}
        if self.grows_aside:
            params["nthread"] = inputs.device.threads_aside
        return matrix, inputs.new_booster(params, matrix)

    def _matrix(self, importance: Any) -> xgboost.DMatrix:
        """Bin the set by `importance`, which is (rows,) with a mean of 1."""
        matrices, working, rows = self._matrices, self._set, self._set.rows
        n_wanted = max(_FEWEST_ROWS_FOR_BINS, _ROWS_A_BIN * self._params.max_bin)
        # A sample of sparse rows would miss most of the features.
        if working.n_rows < 2 * n_wanted or self._inputs.schema.is_sparse:
            return matrices.build(rows, importance)
        rates = importance * np.float32(n_wanted / working.n_rows)
        drawn = working.draw(rates, "bins", self._n_binnings)
        few = rows.take(drawn, rates[drawn].clip(1, None))
        return matrices.build(rows, bins=matrices.build(few, few.weights))
