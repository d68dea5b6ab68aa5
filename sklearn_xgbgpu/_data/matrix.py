"""XGBoost's training matrix, streamed from a rank's blocks."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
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
    """XGBoost's way to take what a generator yields, several times over."""

    def __init__(self, generate: Callable[[], Iterator[dict[str, Any]]], **options: Any) -> None:
        super().__init__(**options)
        self._generate, self._left = generate, generate()

    def next(self, input_data: Callable[..., None]) -> bool:
        if batch := next(self._left, None):
            input_data(**batch)
        return batch is not None

    def reset(self) -> None:
        self._left = self._generate()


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
        names: dict[str, Any] = {
            "feature_names": schema.feature_names,
            "feature_types": schema.feature_types,
        }
        options = {"nthread": params["nthread"], "enable_categorical": True}
        if params["tree_method"] == "approx":  # it sketches again every round, from the raw values
            stack = sparse.vstack if schema.is_sparse else np.concatenate
            features = stack(list(rows.features))
            options["base_margin"] = np.concatenate(list(rows.margins)) if rows.margins else None
            return xgboost.DMatrix(features, rows.labels, weight=weights, **names, **options)

        def batches() -> Iterator[dict[str, Any]]:
            for index, (span, block) in enumerate(zip(rows.spans(), rows.features, strict=True)):
                block = import_module("cupy").asarray(block) if self.on_gpu else block
                yield names | {
                    "data": np.fmax(block, _LOWEST) if self.fills else block,
                    "label": rows.labels[span],
                    "weight": None if weights is None else weights[span],
                    "base_margin": rows.margins[index] if rows.margins else None,
                }

        prefix = self.folder and f"{self.folder}/{uuid.uuid4().hex}"
        blocks = _Blocks(batches, cache_prefix=prefix, on_host=self.on_gpu)
        kind = xgboost.ExtMemQuantileDMatrix if prefix else xgboost.QuantileDMatrix
        matrix = kind(blocks, max_bin=params["max_bin"], ref=bins, **options)
        if schema.n_features >= _FEATURES_WORTH_A_TRIM:
            host.return_freed_memory()
        return matrix
