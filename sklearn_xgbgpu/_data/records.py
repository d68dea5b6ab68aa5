"""Rows as dicts, as JSON and model servers give them to a fitted model."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import DataError, warn

from .kinds.column import Groups
from .schema import Schema


def as_records(body: Any) -> Any:
    """Check that a request holds rows. Text, which `predict` would open as a path, is refused.

    Parameters
    ----------
    body : object
        What a client sent, parsed from JSON: one record, a list of them, or a dict of columns.

    Returns
    -------
    records : dict or list of dict
        For any method that takes `X`. No file or URL is opened for them.

    Examples
    --------
    >>> from sklearn_xgbgpu import as_records
    >>> as_records([{"merchant": "s3://lake/", "amount": 12.5}])
    [{'merchant': 's3://lake/', 'amount': 12.5}]
    """
    for row in body if isinstance(body, list | tuple) else [body]:
        if not isinstance(row, Mapping):
            raise DataError(
                f"Expected a record or a list of records, but got a {type(row).__name__}. A "
                "record is a dict from the names of columns to one row's cells."
            )
    return body


def completed(X: Any, schema: Schema, others: Sequence[Any] = (), keys: Sequence[str] = ()) -> Any:
    """Turn records, or a dict of columns, into a list of records that each have every column.

    Writers of JSON often leave nulls out, and a row must mean the same alone as among others.
    The caller reads the names among `others` too, and `keys` as it does the model's columns.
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
    names = {*schema.names, *keys}
    if not (incomplete := dict.fromkeys(tuple(row) for row in rows if not names <= row.keys())):
        return rows
    known = names | {name for name in others if isinstance(name, str)}
    needed = [*(column.name for column in schema.columns if not isinstance(column, Groups)), *keys]
    if doubts := [doubt for own in incomplete if (doubt := _doubt(own, schema, needed, known))]:
        warn(doubts[0])
    return [dict.fromkeys([*schema.names, *keys]) | dict(row) for row in rows]


def _doubt(keys: Sequence[Any], schema: Schema, needed: list[str], known: set[str]) -> str | None:
    """Refuse a record's keys if they are plainly wrong, and say why if they may be."""
    if set(schema.names).isdisjoint(keys):
        has = f"the key {keys[0]!r} and" if keys else "an empty record, with"
        raise DataError(
            f"X has {has} none of the model's columns, such as {schema.names[0]!r}. Pass a dict "
            "of one row's cells, or a list of those, with None for a missing value."
        )
    absent = [name for name in dict.fromkeys(needed) if name not in keys]
    unknown = {str(key).lower(): key for key in keys if key not in known}
    for name in absent if unknown else ():
        if similar := difflib.get_close_matches(name.lower(), unknown, n=1, cutoff=0.8):
            raise DataError(
                f"X has no column {name!r}. Did you mean {unknown[similar[0]]!r}? Rename that key, "
                f"or give {name!r} as None."
            )
    if not (absent and unknown):
        return None
    return (
        f"A record lacks {absent[:5]}, taken as missing, and has {list(unknown.values())[:5]}, "
        "which the model does not read. If a key was renamed, rename it back. If not, give None "
        "for each missing value."
    )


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
