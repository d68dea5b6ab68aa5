"""A trained model: the booster, the schema, and the record of its fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from .._data.classes import as_numpy
from .._data.inputs import Roles
from .._data.novelty import Novelty
from .._data.schema import Schema
from .._kernels.forest import Forest, GpuForest
from .._planning.buffers import CELLS_AT_ONCE_ON_A_GPU
from .._utils.threads import openmp_limit, ordered_map
from . import storage
from .record import FitRecord

# At most this many rows x classes exist at once during prediction.
_CELLS_AT_ONCE = {"cpu": 2**22, "cuda": CELLS_AT_ONCE_ON_A_GPU}


@dataclass(eq=False)
class Model:
    booster: xgboost.Booster
    schema: Schema
    record: FitRecord = field(repr=False)

    @classmethod
    def new(cls, booster: xgboost.Booster, schema: Schema, record: FitRecord) -> "Model":
        booster.feature_names, booster.feature_types = schema.feature_names, schema.feature_types
        booster.set_param({"nthread": 0})  # the training machine's count means nothing elsewhere
        storage.label(booster, "model", {"schema": schema.to_json(), **record.to_json()})
        return cls(booster, schema, record)

    @classmethod
    def from_bytes(cls, data: bytearray, name: str = "The pickled model") -> "Model":
        booster, content = storage.unsealed(data, "model", name)
        return cls(booster, Schema.from_json(content.pop("schema")), FitRecord.from_json(content))

    def __reduce__(self) -> tuple[Any, ...]:
        """As the saved format, which unlike XGBoost's pickle opens in its other versions."""
        return Model.from_bytes, (storage.sealed(self.booster),)

    @cached_property
    def classes(self) -> np.ndarray:
        return as_numpy(self.schema.classes)

    @cached_property
    def _gpu_booster(self) -> xgboost.Booster:
        booster = self.booster[:]
        booster.set_param("device", "cuda")
        return booster

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.booster.save_raw())

    @cached_property
    def _gpu_forest(self) -> GpuForest:
        return GpuForest(self.booster.save_raw())

    def output(self, features: Any, probabilities: bool, on_gpu: bool = False) -> np.ndarray:
        """Class codes or probabilities."""
        if self.record.strategy == "shared" and not self.schema.is_sparse:
            return (self._gpu_forest if on_gpu else self._forest).outputs(features, probabilities)
        booster = self.booster
        if on_gpu:
            import cupy

            features, booster = cupy.asarray(features), self._gpu_booster
        kind = "value" if probabilities else "margin"
        scores = booster.inplace_predict(features, predict_type=kind, validate_features=False)
        output: Any = scores if probabilities else scores.argmax(axis=1).astype(np.int32)
        return np.asarray(output.get() if on_gpu else output)

    def outputs(
        self,
        batches: Iterable[tuple[pa.RecordBatch, str]],
        roles: Roles,
        probabilities: bool,
        device: str,
        novelty: Novelty | None = None,
    ) -> Iterator[np.ndarray]:
        """`output`, for a few rows at a time. Each batch comes with the name of its partition."""
        schema = self.schema
        on_gpu = device == "cuda" and not schema.is_sparse
        most_rows = _CELLS_AT_ONCE["cuda" if on_gpu else "cpu"] // len(schema.classes)
        novelty = novelty or Novelty(schema)

        def pieces() -> Iterator[tuple[pa.RecordBatch, Roles, str]]:
            for batch, where in batches:
                novelty.see(batch, roles, where)
                yield from ((piece, roles, where) for piece in schema.slices(batch, most_rows))

        # While the card works, the host's threads are free to encode the next pieces.
        threads = (openmp_limit() or 1) if on_gpu else 1
        for features in ordered_map(lambda piece: schema.encode(*piece), pieces(), threads):
            yield self.output(features, probabilities, on_gpu)

    def importances(self) -> np.ndarray:
        """Each column's share of the total gain of all splits."""
        gains = self.booster.get_score(importance_type="total_gain")
        names = self.schema.feature_names or [f"f{i}" for i in range(self.schema.n_features)]
        by_feature = [gains.get(name, 0.0) for name in names]
        by_column = np.bincount(self.schema.column_of_feature, by_feature)
        return np.asarray(by_column / (by_column.sum() or 1))
