"""XGBoost's part of a shared tree: the bins and the splits."""

from functools import partial
from typing import Any

import numpy as np
import xgboost

from ..._planning import host
from ..._planning.parameters import searched_share
from ..._trees import document
from ..._trees.tree import Tree
from ..strategy import StrategyInputs
from .feature_sampling import FeatureSampler
from .parts import Parts
from .row_sampling import RowSampler

_ONLY_FOR_LEAVES = (
    *("learning_rate", "first_learning_rate", "max_delta_step", "lookup_leaves"),
    *("reg_lambda", "lambda_per_error", "noisy_lambda", "reg_alpha"),
)
# Bin edges come from about this many rows a bin, or this many in all if that is more.
_ROWS_A_BIN, _FEWEST_ROWS_FOR_BINS = 64, 2**15


class Grower:
    def __init__(self, inputs: StrategyInputs, sampler: RowSampler, parts: Parts) -> None:
        self._inputs, self._sampler, self._parts = inputs, sampler, parts
        self._params = inputs.params
        self.features = FeatureSampler(
            inputs.schema.n_features, self._params, parts.feature_sampling
        )
        self._importance: Any = None
        self._built: tuple[xgboost.DMatrix, xgboost.Booster] | None = None
        self._n_binnings = 0
        # If the matrix has only some of the rows: their positions, and how many each stands for.
        self._searched: tuple[Any, Any] | None = None

    def rebin(self, importance: Any) -> None:
        """The sampler's rows have changed. The next tree gets bins of equal `importance`."""
        self._importance, self._built = importance, None
        self._n_binnings += 1

    def grow(self, round_index: int, gradient: Any, hessian: Any, mean_residual: float) -> Tree:
        """`gradient` and `hessian` are (rows,), from `Probabilities.sketched_gradients`."""
        matrix, booster = self._built = self._built or self._build()
        seed = (self._params["seed"] + round_index * 7919) % 2**31
        gamma = self._params["gamma"] / self._sampler.mean_weight / mean_residual
        booster.set_param({"seed": seed, "gamma": gamma, **self.features.restrict(matrix)})
        if self._searched is not None:
            positions, upweights = self._searched
            gradient, hessian = gradient[positions] * upweights, hessian[positions] * upweights
        n_grown = booster.num_boosted_rounds()
        booster.boost(matrix, n_grown, grad=gradient, hess=hessian)
        [grown] = document.tree_documents(booster[n_grown:].save_raw())
        return Tree.from_document(grown)

    def _build(self) -> tuple[xgboost.DMatrix, xgboost.Booster]:
        inputs, sampler, share = self._inputs, self._sampler, 1.0
        if not inputs.device.is_gpu and len(sampler.rows) >= host.ROWS_WORTH_A_TRIM:
            host.return_freed_memory()  # the last matrix, and the rows that were dropped
        importance, self._importance = self._importance, None
        importance *= np.float32(sampler.n_rows / inputs.device.sum_of_rows(importance))
        if self._parts.split_sampling:
            share = searched_share(self._params, sampler.n_rows, inputs.schema.is_sparse)
        self._searched = self._draw_searched(importance, share) if share < 1 else None
        build = partial(self._matrix, importance)
        matrix = inputs.matrices.first(build, share) if self._n_binnings == 1 else build()
        ours = {*_ONLY_FOR_LEAVES, *(name for name, v in self._params.items() if v == "auto")}
        params = {name: value for name, value in self._params.items() if name not in ours}
        params["min_child_weight"] /= sampler.mean_weight
        return matrix, inputs.new_booster(params | {"base_score": 0}, matrix)

    def _draw_searched(self, importance: Any, share: float) -> tuple[Any, Any]:
        """Only half of a row's rate goes by its importance, which changes before the next draw."""
        rates = ((1 + importance) * np.float32(share / 2)).clip(None, 1)
        drawn = self._sampler.draw(rates, "splits", self._n_binnings)
        return drawn, 1 / rates[drawn]

    def _matrix(self, importance: Any) -> xgboost.DMatrix:
        """`importance` is (rows,), with a mean of 1."""
        matrices, sampler, rows = self._inputs.matrices, self._sampler, self._sampler.rows
        n_wanted = max(_FEWEST_ROWS_FOR_BINS, _ROWS_A_BIN * self._params["max_bin"])
        # A sample of sparse rows would miss most of the features.
        if not self._searched and (sampler.n_rows < 2 * n_wanted or self._inputs.schema.is_sparse):
            return matrices.build(rows, importance)
        rates = importance * np.float32(n_wanted / sampler.n_rows)
        drawn = sampler.draw(rates, "bins", self._n_binnings)
        few = rows.take(drawn, rates[drawn].clip(1, None))
        bins = matrices.build(few, few.weights)
        if self._searched:
            rows = rows.take(self._searched[0], rows.weights[self._searched[0]])
        return matrices.build(rows, bins=bins)
