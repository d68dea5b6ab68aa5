"""Frames, arrays and single columns that are already in memory.

A frame is converted column by column, since Arrow (and so narwhals) refuses pandas' sparse columns
and wraps its periods and intervals in types of its own.
"""

import re
from collections.abc import Collection, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from ..errors import DataError
from ..source import LABEL, WEIGHT, Source, is_wanted, table_partitions, types_of
from . import lazy_polars, matrices
from .objects import from_objects

_ARROW_TIMES = re.compile(r"datetime64\[D]|(datetime|timedelta)64\[[mun]?s]")


def library_of(data: Any) -> str:
    """Name the package that defines this object's type, without importing anything."""
    return type(data).__module__.partition(".")[0]


def is_in_memory(data: Any) -> bool:
    """Whether it can be read twice without a copy, though it offers an Arrow stream too."""
    kinds = pd.DataFrame | pd.Series | pa.Table | pa.RecordBatch
    return isinstance(data, kinds) or library_of(data) in ("polars", "cudf")


def open_in_memory(data: Any, name: str, wanted: Collection[str] | None = None) -> Source:
    """Open a frame, matrix or list of rows. Only `wanted` columns need to convert to Arrow."""
    if library_of(data) == "polars" and hasattr(data, "collect"):
        data = lazy_polars.collected(data, name)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        data = pd.DataFrame(list(data), dtype=object)  # or a null would turn integers into floats
    if isinstance(data, pa.Table | pa.RecordBatch):
        partitions = table_partitions(pa.table(data), name)
        return Source(name, without_index(data.schema), partitions, types=types_of(data.schema))
    if _is_frame(data):
        (names, is_named), table = names_of(data), to_table(data, wanted)
        partitions = table_partitions(table, name)
        return Source(name, names, partitions, is_named, types=types_of(table.schema))

    matrix = _as_matrix(data, name)
    if matrix.dtype.kind not in "biuf":
        frame = pd.DataFrame(matrix.astype(object) if matrix.dtype.kind in "US" else matrix)
        return replace(open_in_memory(frame, name), is_array=True)
    partitions = table_partitions(matrices.to_table(matrix), name)
    return matrices.as_source(name, partitions, matrix.shape[1], sparse.issparse(matrix))


def to_table(data: Any, wanted: Collection[str] | None = None) -> pa.Table:
    """Convert a frame or a matrix, which may be one piece of a larger collection, to Arrow."""
    if not _is_frame(data):
        return matrices.to_table(_as_matrix(data, "X"))
    names, is_named = names_of(data)
    columns = data.get_columns() if library_of(data) == "polars" else (c for _, c in data.items())
    kept = [
        (name, to_column(values, f"Column {name!r}"))
        for name, values in zip(names, columns, strict=True)
        if not is_named or is_wanted(name, wanted)
    ]
    return pa.Table.from_arrays([array for _, array in kept], [name for name, _ in kept])


def _is_frame(data: Any) -> bool:
    """Whether to convert it by columns. cuDF's `to_arrow` would turn positions into names."""
    is_other = library_of(data) in ("cudf", "polars") and hasattr(data, "columns")
    return is_other or isinstance(data, pd.DataFrame)


def names_of(frame: Any) -> tuple[tuple[str, ...], bool]:
    """Give the columns as text, and whether they are names and not the positions 0, 1, 2 ..."""
    columns = frame.columns if isinstance(frame.columns, list) else frame.columns.tolist()
    own = [column for column in columns if column not in (LABEL, WEIGHT)]
    return tuple(map(str, columns)), own != list(range(len(own)))


def without_index(schema: pa.Schema) -> tuple[str, ...]:
    """List the columns, less the index that pandas stores: a row number is no feature."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return tuple(name for name in schema.names if name not in index)


def to_column(values: Any, what: str) -> pa.Array:
    """Convert labels, weights or one column of a frame to Arrow, with NaN as null."""
    if library_of(values) == "polars":
        # Arrow has no 128-bit integers, and would get objects' addresses.
        is_foreign = str(values.dtype) in ("Int128", "UInt128", "Object")
        values = to_column(values.to_list(), what) if is_foreign else values.to_arrow()
    elif library_of(values) == "cudf":
        values = values.to_arrow()
    elif isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        values = _from_pandas(values, what)
    elif isinstance(values, list):
        values = from_objects(np.fromiter(values, object), what)
    elif not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _from_numpy(_with_nulls(values), what)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _from_pandas(values: Any, what: str) -> pa.Array:
    kind, cells = values.dtype, getattr(values, "array", values)
    if isinstance(kind, pd.CategoricalDtype):
        known = kind.categories
        known = known.map(str) if isinstance(known, pd.IntervalIndex | pd.PeriodIndex) else known
        codes = pa.array(cells.codes, mask=cells.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, to_column(known, what))
    if isinstance(kind, pd.PeriodDtype):
        return _from_numpy(cells.to_timestamp().to_numpy(), what)
    if isinstance(kind, pd.SparseDtype):
        # Its nulls would turn integers into floats.
        is_exact = kind.subtype.kind == "f" or not cells.isna().any()
        return _from_numpy(np.asarray(cells, None if is_exact else object), what)
    if isinstance(kind, np.dtype) or isinstance(cells, pd.arrays.NumpyExtensionArray):
        return _from_numpy(np.asarray(cells), what)
    return pa.array(pd.Series(cells, copy=False), from_pandas=True)


def _from_numpy(values: np.ndarray, what: str) -> pa.Array:
    kind = values.dtype
    if kind.kind == "c":
        raise DataError(f"Complex data not supported, but {what} is complex.")
    if kind.kind == "f" and kind != np.float16:
        return _nan_as_null(np.ascontiguousarray(values, "f4" if kind.itemsize == 4 else "f8"))
    if kind.kind in "biuf" or _ARROW_TIMES.fullmatch(kind.name):
        return pa.array(values.astype(kind.newbyteorder("="), copy=False), from_pandas=True)
    # `astype` would turn dates into integers, or into Python's with less precision.
    cells = np.fromiter(values, object) if kind.kind in "mM" else values.astype(object, copy=False)
    return from_objects(cells, what)


def _nan_as_null(floats: np.ndarray) -> pa.Array:
    """Wrap floats, and mask NaN several times as fast as Arrow's own search does."""
    buffers = np.packbits(floats == floats, bitorder="little"), floats
    kind = pa.from_numpy_dtype(floats.dtype)
    return pa.Array.from_buffers(kind, len(floats), list(map(pa.py_buffer, buffers)))


def _with_nulls(data: Any) -> np.ndarray:
    """Put nulls for what is masked. Numbers get NaN, unless floats would round them."""
    array = np.asarray(data.get() if library_of(data) == "cupy" else data)
    if not np.ma.is_masked(data):
        return array
    mask = np.ma.getmaskarray(data)
    if array.dtype.kind in "mM":
        return np.where(mask, np.array("NaT", array.dtype), array)
    if array.dtype.kind == "f" or (array.dtype.kind in "biu" and not _has_long_numbers(array)):
        return np.where(mask, np.nan, array)
    return np.where(mask, np.array(None), array)


def _has_long_numbers(array: np.ndarray) -> bool:
    return array.dtype.kind in "iuf" and bool((np.abs(array.astype(float)) >= 2**53).any())


def _as_matrix(data: Any, name: str) -> Any:
    try:
        matrix = data if sparse.issparse(data) else _with_nulls(data)
    except ValueError as error:  # NumPy takes a vector among a row's cells for a ragged array
        if len({len(row) if isinstance(row, Sized) else None for row in data}) > 1:
            raise DataError(f"The rows of {name} do not all have the same length.") from error
        matrix = np.array([np.fromiter(row, object) for row in data])
    if isinstance(data, list | tuple) and (matrix.dtype.kind in "US" or _has_long_numbers(matrix)):
        matrix = np.array(data, object)  # NumPy would turn integers among them into text or floats
    if matrix.ndim == 0:
        raise TypeError(
            f"{name} is a {type(data).__name__}. Pass a data frame, an array, an Arrow table or "
            "stream, or the path of data files."
        )
    if matrix.ndim != 2:
        raise DataError(
            f"{name} must have 2 dimensions but has {matrix.ndim}. Reshape your data, with "
            "reshape(-1, 1) for a single feature or reshape(1, -1) for a single row."
        )
    if matrix.shape[1] == 0:
        raise DataError(
            f"{name} has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required."
        )
    if matrix.dtype.kind == "c":
        raise DataError(f"Complex data not supported, but {name} is complex.")
    if matrix.dtype in (np.float16, np.longdouble):
        return matrix.astype(np.float32 if matrix.dtype == np.float16 else np.float64)
    return matrix
