"""One record, or a frame of one row. Through Arrow it would take a millisecond or two.

Only the plainest cells are encoded here. Any other, and so every error, is left to `Schema.encode`.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.frames.in_memory import to_column

from .alignment import needs_conversion
from .schema import Schema


def cells_of(X: Any, schema: Schema) -> list[Any] | None:
    """Take the cells of a single row in the schema's order, or None if X is anything else."""
    if not schema.is_named:
        return None
    if type(X) is list and len(X) == 1 and type(X[0]) is dict:  # as `records.completed` gives it
        return [X[0][name] for name in schema.names]
    if type(X) is not pd.DataFrame or len(X) != 1:
        return None
    cells = dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))
    if len(cells) < X.shape[1] or not all(name in cells for name in schema.names):
        return None
    return [cells[name] for name in schema.names]


def encode_row(cells: list[Any], schema: Schema) -> np.ndarray | None:
    if needs_conversion(cells, schema):
        return None
    own, derived = [], []
    for cell, column in zip(cells, schema.columns, strict=True):
        is_null = cell is None or cell is pd.NA or cell is pd.NaT
        is_null |= type(cell) is float and cell != cell
        number = column.missing if is_null and column.family else column.encode_cell(cell)
        if number is None:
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
