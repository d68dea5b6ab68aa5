"""From whatever the user passed to a `Source`."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.dataset

from .errors import DataError
from .files.filters import Filters
from .files.parts import FileOptions, open_files
from .files.suffixes import FileFormat
from .frames import engines, in_memory, modin_frames, spark_frames, streams
from .source import Source
from .text.options import ColumnType, TextOptions
from .ulimits import explaining_ulimits
from .views.view import OpenedSource


@explaining_ulimits()
def open_source(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    filters: Filters | None = None,
    storage_options: Mapping[str, Any] | None = None,
    version: int | None = None,
    file_format: FileFormat | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    column_types: Mapping[str, ColumnType] | None = None,
    missing_values: Sequence[str] | None = None,
) -> OpenedSource:
    r"""Open a table for `fit`, `predict` or `score`. Call it only to pass one of the options.

    Parameters
    ----------
    data : frame, array, Arrow table, dataset or stream, path, URL, glob, or list of paths
        The rows. Except for `columns`, the options apply only to paths and URLs.
    columns : list of str, optional
        The columns to keep, label and weights included.
    filters : list of (column, operator, value), or a list of such lists, optional
        Rows of files to keep, as in `pandas.read_parquet`. Hive folders that fail are not read.
    storage_options : dict, optional
        Passed to the fsspec file system. They reach the workers, and never the model.
    version : int, optional
        The version of a Delta table. By default, the latest.
    file_format : {"parquet", "arrow", "csv", "jsonl"}, optional
        By default a file's suffix decides, and an unknown one means Parquet.
    separator : str, optional
        The character between the fields of a CSV file. By default it is detected.
    decimal : {".", ","}, optional
        The decimal mark in text files, for numbers that do not show it, such as 1,234.
    encoding : str, optional
        The encoding of text files. By default, UTF-8.
    date_format : str, optional
        A format for `strptime`, for dates that are ambiguous, such as 01/02/2024, or unusual.
    skip_rows : int, optional
        The number of lines above a CSV file's header. By default, titles are detected.
    column_types : dict of str to {"number", "text", "date"}, optional
        Types for columns of text files. By default all of a column's values decide.
    missing_values : list of str, optional
        More texts that stand for a missing value in text files, such as "?".

    Returns
    -------
    source : OpenedSource
        The table, with `columns` and `split_label`. Rows of files stay where they are.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from sklearn_xgbgpu import open_source
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = Path(folder.name, "expenses.csv")
    >>> _ = path.write_text("year;amount;label\n2023;9,50;food\n2024;?;fuel\n2024;800;rent\n")
    >>> source = open_source(path, filters=[("year", "=", 2024)], missing_values=["?"])
    >>> source.columns
    ('year', 'amount', 'label')
    >>> X, y = source.split_label("label")
    >>> X.shape, y.tolist()
    ((2, 2), ['fuel', 'rent'])
    >>> folder.cleanup()
    """
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list of names, such as [{columns!r}].")
    text = TextOptions(
        separator, decimal, encoding, date_format, skip_rows, column_types, missing_values
    )
    options = FileOptions(filters, storage_options, file_format, version, text)
    if options != FileOptions() and not _as_paths(data):
        raise DataError("Except for columns, the options apply only to paths and URLs.")
    source = as_source(data, "X", columns, options)
    if columns is not None:
        source.require(columns)
        source = replace(source, columns=tuple(columns))
    return source if isinstance(source, OpenedSource) else OpenedSource(**vars(source))


def as_source(
    data: Any, name: str, wanted: Collection[str] | None = None, options: FileOptions | None = None
) -> Source:
    """Open any kind of table. `name` is for messages. Only `wanted` columns will be read."""
    if isinstance(data, Source):
        return data
    if paths := _as_paths(data):
        return open_files(paths, options or FileOptions(), wanted)
    match engines.kind_of(data):
        case "dask":
            return engines.open_dask(data, name, wanted)
        case "ray":
            return engines.open_ray(data, name)
        case "spark":
            return spark_frames.open_spark(data, name, wanted)
        case "modin":
            return modin_frames.open_modin(data, name)
    if isinstance(data, pyarrow.dataset.Dataset):
        return streams.open_dataset(data, name)
    if isinstance(data, pyarrow.dataset.Scanner):
        data = data.to_reader()
    if hasattr(data, "__arrow_c_stream__") and not in_memory.is_in_memory(data):
        return streams.open_stream(data, name)
    return in_memory.open_in_memory(data, name, wanted)


def _as_paths(data: Any) -> list[str | os.PathLike]:
    candidates = data if isinstance(data, list | tuple) else [data]
    return list(candidates) if all(isinstance(c, str | os.PathLike) for c in candidates) else []
