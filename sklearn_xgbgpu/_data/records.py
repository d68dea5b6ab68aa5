"""Rows as dicts, as JSON gives them to a fitted model."""

import difflib
from collections.abc import Mapping
from typing import Any

import pandas as pd

from sklearn_xgbgpu_connectors.errors import DataError

from .schema import Schema


def completed(X: Any, schema: Schema) -> Any:
    """One record or many, as a list that has every column. Other inputs stay as they are.

    Writers of JSON often leave nulls out, and a row must mean the same alone as among others.
    """
    rows = [X] if isinstance(X, Mapping) else X
    if not schema.is_named or not isinstance(rows, list | tuple):
        return X
    if not rows:
        return pd.DataFrame(columns=schema.names)
    if not all(isinstance(row, Mapping) for row in rows):
        return X
    if all(name in rows[0] for name in schema.names):
        return rows
    keys = {str(key): key for row in rows for key in row}
    absent = [name for name in schema.names if name not in keys]
    others = {key.lower(): key for key in keys.keys() - set(schema.names)}
    if others and len(absent) == len(schema.names):
        raise DataError(
            f"X has the key {next(iter(keys))!r} and none of the model's columns, such as "
            f"{absent[0]!r}. Pass a dict of one row's cells, or a list of those."
        )
    for name in absent:
        if similar := difflib.get_close_matches(name.lower(), others, n=1, cutoff=0.8):
            raise DataError(
                f"X has no column {name!r}. Did you mean {others[similar[0]]!r}? Rename that key, "
                f"or give {name!r} as None."
            )
    if any(str(key) != key for key in keys.values()):  # a frame's columns may have been numbers
        rows = [{str(key): cell for key, cell in row.items()} for row in rows]
    return [dict.fromkeys(schema.names) | dict(rows[0]), *rows[1:]]
