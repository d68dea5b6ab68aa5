"""A trained model: the trees, any linear start, the schema, and the record of its fit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy import sparse

from .._data.classes import as_numpy
from .._data.inputs import Roles
from .._data.schema import Schema
from .._kernels.forest import Forest, GpuForest
from .._linear.model import LinearModel
from .._planning import host
from .._planning.buffers import CELLS_AT_ONCE_ON_A_GPU
from .._trees.document import Header
from .._trees.ensembles import Ensemble, SharedTrees
from .._trees.nodes import Nodes, read_nodes
from .._utils.threads import openmp_limit, ordered_map
from . import calibration, drift
from .file_format import Form, ModelFile
from .record import FitRecord

# At most this many rows x classes exist at once during prediction.
_CELLS_AT_ONCE = {"cpu": 2**22, "cuda": CELLS_AT_ONCE_ON_A_GPU}
# With a linear start, the trees alone mean little. The booster then has one more feature, which
# no tree reads, so that stock XGBoost refuses rows that did not come from `to_dmatrix`.
_GUARD = "base_margin from to_dmatrix"


@dataclass(eq=False)
class Model:
    """All that a fitted estimator predicts with.

    Attributes
    ----------
    is_guarded : false for a linear start from format 2, whose booster lacks the guard
    attributes : what a user had set on the booster of a file
    """

    trees: Ensemble = field(repr=False)
    schema: Schema
    record: FitRecord = field(repr=False)
    linear: LinearModel | None = field(repr=False)
    is_guarded: bool = True
    attributes: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_bytes(cls, data: bytes | bytearray, name: str = "The pickled model") -> "Model":
        trees, header, content = ModelFile.read(data, "model", name)
        schema = Schema.from_json(content.pop("schema"))
        linear = LinearModel.from_json(content.pop("linear"), schema)
        is_guarded = not linear or _GUARD in (header.names or ())
        record = FitRecord.from_json(content)
        host.return_freed_memory()
        return cls(trees, schema, record, linear, is_guarded, header.attributes)

    def _file(self) -> ModelFile:
        content = {"schema": self.schema.to_json(), "linear": self.linear and self.linear.json}
        attributes = self.booster.attributes() if "booster" in vars(self) else self.attributes
        header = Header(self.feature_names, self.feature_types, attributes)
        return ModelFile(self.trees, header, content | self.record.to_json())

    def to_bytes(self, form: Form) -> bytearray:
        return self._file().to_bytes("model", form)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a file, which unlike XGBoost's pickle opens in its other versions."""
        return Model.from_bytes, (self.to_bytes("lossless"),)

    @cached_property
    def booster(self) -> xgboost.Booster:
        """Build the stock booster. It is large, and only users need it."""
        booster = self._file().to_booster("model")
        host.return_freed_memory()  # XGBoost's parsed copy of the file
        return booster

    @property
    def feature_names(self) -> list[str] | None:
        """Name the booster's features."""
        names, n_features = self.schema.feature_names, self.schema.n_features
        if self.linear and self.is_guarded:
            return [*(names or (f"f{index}" for index in range(n_features))), _GUARD]
        return names

    @property
    def feature_types(self) -> list[str]:
        return self.schema.feature_types + ["q"] * bool(self.linear and self.is_guarded)

    def calibrated(self, factor: float | None) -> "Model":
        """Apply this factor in place of its own. None gives the margins that training had."""
        if factor == self.record.calibration_factor:
            return self
        change = (factor or 1) / (self.record.calibration_factor or 1)
        return replace(
            self,
            trees=self.trees.scaled(change),
            record=replace(self.record, calibration_factor=factor),
            linear=calibration.scaled_linear(self.linear, change),
        )

    @cached_property
    def _watched(self) -> list[int]:
        """Choose the columns to watch. With no usual shares, only all-new categories can show."""
        mattering = drift.mattering(self.importances())
        return [at for at in mattering if self.record.usual or at in self.schema.closed_columns]

    def watch(self, whole: bool = False) -> drift.Watch:
        """Start to count drift: in a sample of the columns that matter, or in every cell."""
        parts = self.schema, self.linear, self.record.usual
        if whole:
            return drift.Watch(*parts, range(len(self.schema.columns)))
        return drift.Watch(*parts, self._watched, drift.MOST_LOOKUPS)

    @cached_property
    def classes(self) -> np.ndarray:
        return as_numpy(self.schema.classes)

    @cached_property
    def nodes(self) -> Nodes:
        return read_nodes(self.trees.to_bytes(Header(None, self.feature_types), as_codes=True))

    @cached_property
    def _gpu_booster(self) -> xgboost.Booster:
        booster = self.trees.booster[:]
        booster.set_param("device", "cuda")
        return booster

    @cached_property
    def _forest(self) -> Forest:
        assert isinstance(self.trees, SharedTrees)
        forest = Forest(self.trees.trees, self.trees.intercept)
        host.return_freed_memory()  # the trees' own codes
        return forest

    @cached_property
    def _gpu_forest(self) -> GpuForest:
        assert isinstance(self.trees, SharedTrees)
        return GpuForest(self.trees.trees, self.trees.intercept)

    def base_margin(self, arrays: Sequence[pa.Array], where: str) -> np.ndarray:
        """Compute the rows x classes that the trees add to, from the linear start's columns."""
        assert self.linear is not None
        margins = self.linear.margins(arrays, where)
        margins += self.trees.intercept
        return margins

    def encode(self, batch: pa.RecordBatch, roles: Roles, where: str) -> tuple[Any, Any]:
        """Give the features, and the base margins or None."""
        features, linear = self.schema.encode(batch, roles, where), self.linear
        return features, linear and self.base_margin(linear.arrays(batch, roles), where)

    def padded(self, features: Any, n_features: int | None = None) -> Any:
        """Add the guard's feature, if the booster has it, or one of `n_features` does."""
        if (n_features or len(self.feature_types)) == features.shape[1]:
            return features
        guard = np.zeros((features.shape[0], 1), np.float32)
        if sparse.issparse(features):
            return sparse.hstack([features, guard], "csr")
        return np.hstack([features, guard])

    def output(
        self, features: Any, base_margin: Any, probabilities: bool, on_gpu: bool = False
    ) -> np.ndarray:
        """Predict class codes or probabilities."""
        if isinstance(self.trees, SharedTrees) and not self.schema.is_sparse:
            forest = self._gpu_forest if on_gpu else self._forest
            return forest.outputs(features, probabilities, base_margin)
        booster = self.trees.booster
        features = self.padded(features, booster.num_features())
        if on_gpu:
            import cupy

            features, booster = cupy.asarray(features), self._gpu_booster
            base_margin = None if base_margin is None else cupy.asarray(base_margin)
        kind = "value" if probabilities else "margin"
        scores = booster.inplace_predict(
            features, predict_type=kind, base_margin=base_margin, validate_features=False
        )
        output: Any = scores if probabilities else scores.argmax(axis=1).astype(np.int32)
        return np.asarray(output.get() if on_gpu else output)

    def pieces(
        self,
        batches: Iterable[tuple[pa.RecordBatch, str]],
        roles: Roles,
        watch: drift.Watch | None = None,
        on_gpu: bool = False,
    ) -> Iterator[tuple[pa.RecordBatch, Roles, str]]:
        """Cut batches into arguments of `encode`, for as many rows at a time as memory allows."""
        schema = self.schema
        most_rows = _CELLS_AT_ONCE["cuda" if on_gpu else "cpu"] // len(schema.classes)
        most_rows = min(most_rows, self.linear.most_rows) if self.linear else most_rows
        for batch, where in batches:
            if watch:
                watch.see(batch, roles, where)
            yield from ((piece, roles, where) for piece in schema.slices(batch, most_rows))

    def outputs(
        self,
        batches: Iterable[tuple[pa.RecordBatch, str]],
        roles: Roles,
        probabilities: bool,
        device: str,
        watch: drift.Watch | None = None,
    ) -> Iterator[np.ndarray]:
        """Predict a few rows at a time. Each batch comes with the name of its partition."""
        on_gpu = device == "cuda" and not self.schema.is_sparse
        pieces = self.pieces(batches, roles, watch, on_gpu)
        # Encoding is most of the host's work where there is a card or a linear start.
        threads = (openmp_limit() or 1) if on_gpu or self.linear else 1
        for encoded in ordered_map(lambda piece: self.encode(*piece), pieces, threads):
            yield self.output(*encoded, probabilities, on_gpu)

    def importances(self) -> np.ndarray:
        """Give each column's share. The splits share what a linear start leaves of the log loss."""
        by_feature = self.trees.gains(self.schema.n_features)
        by_column = np.bincount(self.schema.column_of_feature, by_feature)
        if self.linear:
            by_column *= (1 - sum(self.linear.gains)) / (by_column.sum() or 1)
            by_column += np.bincount(self.linear.positions, self.linear.gains, len(by_column))
        return np.asarray(by_column / (by_column.sum() or 1))


def label_text(label: object) -> str:
    """Write a label where only text will do. Bytes are in hexadecimal, as categories are."""
    return label.hex() if isinstance(label, bytes) else str(label)
