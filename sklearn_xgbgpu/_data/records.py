"""Rows as dicts, as JSON and model servers give them to a fitted model."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import DataError

from .schema import Schema


def completed(X: Any, schema: Schema) -> Any:
    """Turn records, or a dict of columns, into a list of records that has every column.

    Writers of JSON often leave nulls out, and a row must mean the same alone as among others.
    Other inputs stay as they are.
    """
    is_dict = isinstance(X, Mapping) and not sparse.issparse(X)  # as SciPy's DOK format is
    rows = _records_of(X, schema) if is_dict else X
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        return X
    if not rows:
        return pd.DataFrame(columns=schema.names) if schema.is_named else X
    if any(type(cell) is np.ndarray for cell in rows[0].values()):  # MLflow wraps each cell
        rows = [{key: _unwrapped(cell) for key, cell in row.items()} for row in rows]
    if not schema.is_named:
        return rows
    if any(type(key) is not str for key in rows[0]):  # a frame's columns may have been numbers
        rows = [{str(key): cell for key, cell in row.items()} for row in rows]
    names = set(schema.names)
    if (unknown := next(filter(names.isdisjoint, rows), None)) is not None:
        has = f"the key {next(iter(unknown))!r} and" if unknown else "an empty record, with"
        raise DataError(
            f"X has {has} none of the model's columns, such as {schema.names[0]!r}. Pass a dict "
            "of one row's cells, or a list of those, with None for a missing value."
        )
    if names <= rows[0].keys():
        return rows
    keys = {str(key) for row in rows for key in row}
    others = {key.lower(): key for key in keys - names}
    for name in sorted(names - keys):
        if similar := difflib.get_close_matches(name.lower(), others, n=1, cutoff=0.8):
            raise DataError(
                f"X has no column {name!r}. Did you mean {others[similar[0]]!r}? Rename that key, "
                f"or give {name!r} as None."
            )
    return [dict.fromkeys(schema.names) | dict(rows[0]), *rows[1:]]


def _records_of(X: Mapping[Any, Any], schema: Schema) -> list[Mapping[Any, Any]]:
    """Tell a dict of columns from one record, in which only a vector can be a list."""
    if not all(map(_is_list, X.values())):
        return [X]
    has_lists_of_cells = any(
        column.family or any(isinstance(cell, str) or _is_list(cell) for cell in X[column.name])
        for column in schema.columns
        if column.name in X
    )
    if not has_lists_of_cells:
        return [X]
    lengths = {key: len(cells) for key, cells in X.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"X is a dict of columns, but they differ in length: {lengths}.")
    return [dict(zip(X, cells, strict=True)) for cells in zip(*X.values(), strict=True)]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _unwrapped(cell: Any) -> Any:
    return cell[()] if isinstance(cell, np.ndarray) else cell
