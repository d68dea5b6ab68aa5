"""One record, or a frame of one row. Through Arrow it would take a millisecond or two.

Only the plainest cells are encoded here. Any other, and so every error, is left to `Schema.encode`.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.frames.memory import to_column

from . import records, values
from .column import Column
from .schema import Schema


def cells_of(X: Any, schema: Schema) -> list[Any] | None:
    """In the order of the schema's columns."""
    if not schema.is_named:
        return None
    if type(X) is dict or (type(X) is list and len(X) == 1 and type(X[0]) is dict):
        [record] = records.completed(X, schema)
        return [record[name] for name in schema.names]
    if type(X) is not pd.DataFrame or len(X) != 1:
        return None
    cells = dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))
    if len(cells) < X.shape[1] or not all(name in cells for name in schema.names):
        return None
    return [cells[name] for name in schema.names]


def encode_row(cells: list[Any], schema: Schema) -> np.ndarray | None:
    own, derived = [], []
    for cell, column in zip(cells, schema.columns, strict=True):
        if column.width or (number := _encode_cell(cell, column)) is None:
            return None
        own.append(number)
        if column.derived_names:
            derived += [feature[0] for feature in column.derive(np.array([number]))]
    return np.array([own + derived], np.float32)


def cell_as_column(cell: Any, name: str) -> pa.Array:
    is_plain = type(cell) is str and cell.isascii()
    return (
        pa.array([cell], pa.large_string()) if is_plain else to_column([cell], f"Column {name!r}")
    )


def _encode_cell(cell: Any, column: Column) -> float | None:
    kind = type(cell)
    is_null = cell is None or cell is pd.NA or cell is pd.NaT or (kind is float and cell != cell)
    if is_null or column.family is None:
        return column.missing
    if kind in (float, int, bool) and column.is_plain_number:
        return float(cell) if abs(cell) < 2**63 else None
    if kind is str and column.family == values.TEXT:
        return column.code_of.get(cell.encode(errors="backslashreplace").decode(), column.missing)
    if column.categories is not None:
        return None
    if kind is str and cell.isascii() and column.family in (values.DATE, values.ZONED_DATE):
        date = values.as_dates(pa.array([cell], pa.large_string()), column.family)
        return None if date is None else float(values.as_numbers(date)[0]) - column.origin
    if kind is pd.Timestamp and column.family == values.DATE and cell.tz is None:
        ticks = float(cell.asm8.view(np.int64))
        return ticks / values.TICKS_PER_SECOND[cell.unit] / 86400 - column.origin
    return None
