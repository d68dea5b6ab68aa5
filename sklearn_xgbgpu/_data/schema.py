"""The frozen description of the training columns, and how batches become floats under it."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sklearn_xgbgpu_connectors.frames import matrices
from sklearn_xgbgpu_connectors.frames.matrices import Matrix
from sklearn_xgbgpu_connectors.source import batch_rows, to_bytes

from . import values
from .inputs import Roles
from .kinds import column_from_json
from .kinds.categories import Category
from .kinds.column import Column, Number


@dataclass(frozen=True)
class Schema:
    """The features are the columns in order, and then what is derived from each."""

    columns: tuple[Column, ...]
    classes: pa.Array
    is_named: bool
    # Zeros are then missing values, however later rows are stored.
    is_sparse: bool
    # Whether XGBoost splits columns without ranks on sets of categories, or on their codes' order.
    has_category_splits: bool
    # Trained on a frame whose columns have only numbers, which a later frame may have reordered.
    is_numbered: bool = False
    # How the training files wrote each column, if they were text.
    formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def categories(self) -> dict[int, Category]:
        """The columns of categories, by position."""
        return {at: each for at, each in enumerate(self.columns) if isinstance(each, Category)}

    @cached_property
    def closed_columns(self) -> dict[int, Category]:
        """Those of `categories` whose values later rows should mostly have too."""
        return {at: column for at, column in self.categories.items() if not column.is_open}

    @cached_property
    def is_all_numbers(self) -> bool:
        return all(type(each) is Number and each.family == values.NUMBER for each in self.columns)

    @cached_property
    def column_of_feature(self) -> list[int]:
        derived = [index for index, column in enumerate(self.columns) for _ in column.derived_names]
        return [*range(len(self.columns)), *derived]

    @property
    def n_features(self) -> int:
        return len(self.column_of_feature)

    @cached_property
    def n_categories(self) -> list[int]:
        """Per feature; 0 where XGBoost is to treat it as a number."""
        counts = [0] * self.n_features
        for position, column in self.categories.items():
            if self.has_category_splits and type(column) is Category:
                counts[position] = len(column.categories)
        return counts

    @property
    def feature_types(self) -> list[str]:
        return ["c" if count else "q" for count in self.n_categories]

    @cached_property
    def feature_names(self) -> list[str] | None:
        """For XGBoost, which forbids some characters and repeated names."""
        if not self.is_named:
            return None
        names: dict[str, None] = {}
        derived = [f"{c.name}:{part}" for c in self.columns for part in c.derived_names]
        for name in [*self.names, *derived]:
            name = name.translate(str.maketrans("[]<\0", "()__"))
            while name in names:
                name += "_"
            names[name] = None
        return list(names)

    def rows_at_once(self, most_rows: int) -> int:
        """Lower a number of rows to what can be encoded at once, even from a sparse matrix."""
        return most_rows if self.is_sparse else min(most_rows, batch_rows(self.n_features))

    def slices(self, batch: pa.RecordBatch, most_rows: int) -> Iterator[pa.RecordBatch]:
        step = self.rows_at_once(most_rows)
        return (batch.slice(start, step) for start in range(0, len(batch), step))

    def encode(self, batch: pa.RecordBatch, roles: Roles, where: str) -> Matrix:
        """Rows x features in float32: dense and C-ordered, or CSR if training was sparse."""
        if roles.matrix_width is None:
            encoded: Matrix = self._encode_columns([batch[name] for name in roles.features], where)
        else:
            encoded = self._encode_matrix(matrices.from_batch(batch, roles.matrix_width), where)
        if not self.is_sparse:
            return encoded.toarray() if sparse.issparse(encoded) else encoded
        rows = sparse.csr_matrix(encoded, copy=True)
        rows.eliminate_zeros()
        return rows

    def _encode_matrix(self, matrix: Any, where: str) -> Any:
        if not self.is_all_numbers:
            dense = matrix.toarray() if sparse.issparse(matrix) else matrix
            return self._encode_columns([pa.array(c, from_pandas=True) for c in dense.T], where)
        cells = matrix.data if sparse.issparse(matrix) else matrix.ravel()
        if (at := values.first_infinite(cells)) is not None:
            index = matrix.indices[at] if sparse.issparse(matrix) else at % matrix.shape[1]
            raise values.infinity_error(self.columns[index].name, cells[at], where)
        return matrix.astype(np.float32, copy=False)

    def _encode_columns(self, arrays: Sequence[pa.Array], where: str) -> np.ndarray:
        # Padded, since features a power of two apart would evict each other from the cache.
        by_feature = np.empty((self.n_features, len(arrays[0]) + 16), np.float32)[:, :-16]
        extra = iter(by_feature[len(self.columns) :])
        with np.errstate(over="ignore"):
            for column, array, feature in zip(self.columns, arrays, by_feature, strict=False):
                own, *derived = column.features(array, where)
                feature[:] = own
                for numbers in derived:
                    next(extra)[:] = numbers
        if np.isinf(by_feature).any():
            index, row = np.argwhere(np.isinf(by_feature))[0]
            value = values.as_numbers(arrays[index])[row]
            raise values.infinity_error(self.columns[index].name, value, where)
        return np.ascontiguousarray(by_feature.T)

    def to_json(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        columns = [column.to_json() for column in self.columns]
        return stored | {"columns": columns, "classes": labels_to_json(self.classes)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        stored = stored | {"columns": tuple(map(column_from_json, stored["columns"]))}
        stored["classes"] = labels_from_json(stored["classes"])
        return cls(**stored)


def labels_to_json(labels: pa.Array) -> dict[str, Any]:
    """Arrow keeps any type exactly. The text is for readers of the file in other languages."""
    arrow = to_bytes(pa.table({"label": labels}))
    text = [str(label) for label in labels.to_pylist()]
    return {"text": text, "arrow": base64.b64encode(arrow).decode()}


def labels_from_json(stored: dict[str, Any]) -> pa.Array:
    table = pa.ipc.open_stream(base64.b64decode(stored["arrow"])).read_all()
    return table["label"].combine_chunks()
