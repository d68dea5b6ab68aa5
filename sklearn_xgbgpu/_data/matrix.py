"""XGBoost's training matrix, streamed from a rank's blocks."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from .._planning import host
from .rows import Rows
from .schema import Schema

# XGBoost doubles a feature's least value, which must not overflow.
_LOWEST = np.float32(-1e38)
# The sketch of each takes hundreds of kilobytes, which the allocator would keep.
_FEATURES_WORTH_A_TRIM = 64


class _Blocks(xgboost.DataIter):
    def __init__(
        self,
        rows: Rows,
        names: dict[str, Any],
        weights: np.ndarray | None,
        on_gpu: bool,
        cache_prefix: str | None,
        fills: bool,
    ) -> None:
        super().__init__(cache_prefix=cache_prefix, on_host=on_gpu)
        self._rows, self._names, self._weights, self._on_gpu = rows, names, weights, on_gpu
        self._fills, self._next = fills, 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == len(self._rows.features):
            return False
        span, block = self._rows.span(self._next), self._rows.features[self._next]
        if self._on_gpu:
            import cupy

            block = cupy.asarray(block)
        input_data(
            data=np.fmax(block, _LOWEST) if self._fills else block,
            label=self._rows.labels[span],
            weight=None if self._weights is None else self._weights[span],
            base_margin=self._rows.margins[self._next] if self._rows.margins else None,
            **self._names,
        )
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


@dataclass(frozen=True)
class Matrices:
    schema: Schema
    params: dict[str, Any]
    on_gpu: bool
    # With a folder, matrices are kept outside the memory of the device that trains.
    folder: str | None
    # Whether missing values become the lowest. XGBoost searches a full matrix much faster.
    fills: bool = False

    def build(
        self, rows: Rows, weights: np.ndarray | None = None, bins: xgboost.DMatrix | None = None
    ) -> xgboost.DMatrix:
        """Build a matrix, with the bin edges of `bins` if given. All ranks call this together."""
        schema, params = self.schema, self.params
        names = {"feature_names": schema.feature_names, "feature_types": schema.feature_types}
        options = {"nthread": params["nthread"], "enable_categorical": True}
        if params["tree_method"] == "approx":  # it sketches again every round, from the raw values
            stack = sparse.vstack if schema.is_sparse else np.concatenate
            features = stack(list(rows.features))
            options["base_margin"] = np.concatenate(list(rows.margins)) if rows.margins else None
            return xgboost.DMatrix(features, rows.labels, weight=weights, **names, **options)
        prefix = self.folder and f"{self.folder}/{uuid.uuid4().hex}"
        blocks = _Blocks(rows, names, weights, self.on_gpu, prefix, self.fills)
        kind = xgboost.ExtMemQuantileDMatrix if prefix else xgboost.QuantileDMatrix
        matrix = kind(blocks, max_bin=params["max_bin"], ref=bins, **options)
        if schema.n_features >= _FEATURES_WORTH_A_TRIM:
            host.return_freed_memory()
        return matrix
