"""XGBoost's training matrix, streamed from a rank's blocks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from .rows import Rows
from .schema import Schema


class _Blocks(xgboost.DataIter):
    def __init__(
        self,
        rows: Rows,
        names: dict[str, Any],
        is_weighted: bool,
        on_gpu: bool,
        cache_prefix: str | None,
    ) -> None:
        super().__init__(cache_prefix=cache_prefix, on_host=on_gpu)
        self._rows, self._names, self._is_weighted, self._on_gpu = rows, names, is_weighted, on_gpu
        self._next = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == len(self._rows.features):
            return False
        span, block = self._rows.span(self._next), self._rows.features[self._next]
        if self._on_gpu:
            import cupy

            block = cupy.asarray(block)
        input_data(
            data=block,
            label=self._rows.labels[span],
            weight=self._rows.weights[span] if self._is_weighted else None,
            **self._names,
        )
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


def build_matrix(
    rows: Rows,
    schema: Schema,
    params: dict[str, Any],
    is_weighted: bool,
    on_gpu: bool,
    cache_prefix: str | None,
) -> xgboost.DMatrix:
    """With `cache_prefix` the matrix is kept outside the memory of the device that trains."""
    names = {"feature_names": schema.feature_names, "feature_types": schema.feature_types}
    options = {"nthread": params["nthread"], "enable_categorical": True}
    if params["tree_method"] == "approx":  # it sketches again every round, from the raw values
        stack = sparse.vstack if schema.is_sparse else np.concatenate
        weights = rows.weights if is_weighted else None
        features = stack(list(rows.features))
        return xgboost.DMatrix(features, rows.labels, weight=weights, **names, **options)
    blocks = _Blocks(rows, names, is_weighted, on_gpu, cache_prefix)
    kind = xgboost.ExtMemQuantileDMatrix if cache_prefix else xgboost.QuantileDMatrix
    return kind(blocks, max_bin=params["max_bin"], **options)
