"""Frames, arrays and single columns that are already in memory.

A frame is converted column by column, since Arrow (and so narwhals) refuses pandas' sparse columns
and wraps its periods and intervals in types of its own.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from ..source import LABEL, WEIGHT, Source, table_partitions
from . import matrices


def library_of(data: Any) -> str:
    """The package that defines this object's type, found without importing anything."""
    return type(data).__module__.partition(".")[0]


def is_in_memory(data: Any) -> bool:
    """These also offer an Arrow stream, but need no copy to be read twice."""
    kinds = pd.DataFrame | pd.Series | pa.Table | pa.RecordBatch
    return isinstance(data, kinds) or library_of(data) in ("polars", "cudf")


def open_in_memory(data: Any, name: str, wanted: Collection[str] | None = None) -> Source:
    """`wanted` spares the conversion of a frame's other columns, which may not convert at all."""
    if library_of(data) == "polars" and hasattr(data, "collect"):
        data = data.collect()
    if library_of(data) == "polars" and hasattr(data, "columns"):
        data = data.to_arrow()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Source(name, without_index(data.schema), table_partitions(pa.table(data), name))
    if _is_frame(data):
        names, is_named = names_of(data)
        return Source(name, names, table_partitions(to_table(data, wanted), name), is_named)

    matrix = _as_matrix(data, name)
    if matrix.dtype.kind not in "biuf":
        frame = pd.DataFrame(matrix.astype(object) if matrix.dtype.kind in "US" else matrix)
        return open_in_memory(frame, name)
    partitions = table_partitions(matrices.to_table(matrix), name)
    return matrices.as_source(name, partitions, matrix.shape[1], sparse.issparse(matrix))


def to_table(data: Any, wanted: Collection[str] | None = None) -> pa.Table:
    """A frame or a matrix, which may be one piece of a larger collection, as Arrow."""
    if not _is_frame(data):
        return matrices.to_table(_as_matrix(data, "X"))
    names, is_named = names_of(data)
    kept = [
        (name, to_column(values, f"Column {name!r}"))
        for name, (_, values) in zip(names, data.items(), strict=True)
        if wanted is None or not is_named or name in wanted
    ]
    return pa.Table.from_arrays([array for _, array in kept], [name for name, _ in kept])


def _is_frame(data: Any) -> bool:
    """cuDF's own `to_arrow` would turn the positions that stand for columns into names."""
    is_cudf = library_of(data) == "cudf" and hasattr(data, "columns")
    return is_cudf or isinstance(data, pd.DataFrame)


def names_of(frame: Any) -> tuple[tuple[str, ...], bool]:
    """The columns as text, and whether they are names rather than positions."""
    columns = frame.columns.tolist()
    is_named = any(isinstance(c, str | tuple) and c not in (LABEL, WEIGHT) for c in columns)
    return tuple(map(str, columns)), is_named


def without_index(schema: pa.Schema) -> tuple[str, ...]:
    """Column names, less the index that pandas stores beside them: a row number is no feature."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return tuple(name for name in schema.names if name not in index)


def to_column(values: Any, what: str) -> pa.Array:
    """Labels, weights or one column of a frame, with NaN as null."""
    if library_of(values) in ("polars", "cudf"):
        values = values.to_arrow()
    if isinstance(values, pd.Categorical):
        values = pd.Series(values)
    if isinstance(values, pd.Series):
        values = _without_pandas_types(values)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        if not isinstance(values, pd.Series | list):
            values = _on_host(values)
        if getattr(getattr(values, "dtype", None), "kind", "") == "c":
            raise ValueError(f"Complex data not supported, but {what} is complex.")
        if getattr(values, "dtype", None) in (np.float32, np.float64) and values.ndim == 1:
            return _nan_as_null(np.ascontiguousarray(values))
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            kinds = sorted({type(value).__name__ for value in values})
            raise TypeError(
                f"{what} holds {' and '.join(kinds)} values. Each argument must be all strings, "
                "all numbers or all dates: convert it, for example with astype(str)."
            ) from error
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _nan_as_null(floats: np.ndarray) -> pa.Array:
    """Several times as fast as Arrow's own search, which a GPU would have to wait for."""
    buffers = np.packbits(floats == floats, bitorder="little"), floats
    kind = pa.from_numpy_dtype(floats.dtype)
    return pa.Array.from_buffers(kind, len(floats), list(map(pa.py_buffer, buffers)))


def _without_pandas_types(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if isinstance(getattr(values.dtype, "categories", None), pd.IntervalIndex | pd.PeriodIndex):
        return values.cat.rename_categories(str)
    return values


def _on_host(array: Any) -> np.ndarray:
    return np.asarray(array.get() if library_of(array) == "cupy" else array)


def _as_matrix(data: Any, name: str) -> Any:
    matrix = data if sparse.issparse(data) else _on_host(data)
    if isinstance(data, list | tuple) and matrix.dtype.kind in "US":
        matrix = np.array(data, object)  # NumPy would turn the numbers among them into text
    if np.ma.isMaskedArray(data):
        matrix = np.where(np.ma.getmaskarray(data), np.nan, matrix)
    if matrix.ndim == 0:
        raise TypeError(
            f"{name} is a {type(data).__name__}. Pass a data frame, an array, an Arrow table or "
            "stream, or the path of data files."
        )
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must have 2 dimensions but has {matrix.ndim}. Reshape your data, with "
            "reshape(-1, 1) for a single feature or reshape(1, -1) for a single row."
        )
    if matrix.shape[1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required."
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but {name} is complex.")
    return matrix.astype(np.float32) if matrix.dtype in (np.float16, np.longdouble) else matrix
