"""From whatever the user passed to a `Source`."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow.dataset

from .errors import ArgumentError, DataError
from .files.access import patiently
from .files.filters import Filters, as_dnf
from .files.listing import list_files, locate
from .files.parts import open_files
from .files.suffixes import FileFormat
from .files.table_folders import is_delta_table
from .frames import engines, in_memory, modin_frames, spark_frames, streams
from .source import Source
from .tables import delta, iceberg, sql
from .text.options import ColumnType, TextOptions
from .ulimits import explaining_ulimits
from .urls import redacting, shown
from .views.view import OpenedSource

# These come from our own checks of a listing, or need no more words.
_EXPLAINED = ValueError, TypeError, FileNotFoundError, ImportError


@dataclass(frozen=True)
class Options:
    """Those of `open_source`."""

    filters: Filters | None = None
    storage_options: Mapping[str, Any] | None = None
    version: int | None = None
    query: str | None = None
    parameters: Sequence[Any] | None = None
    file_format: FileFormat | None = None
    text: TextOptions = field(default_factory=TextOptions)

    def allow(self, what: str, *names: str) -> None:
        """Refuse any other option, since it would have no effect."""
        given = [name for name, value in vars(self).items() if value is not None and name != "text"]
        for name in given + ([] if "text" in names else list(self.text.given)):
            if name not in names:
                raise ArgumentError(f"`{name}` does not apply to {what}. Leave it out.")


@explaining_ulimits()
def open_source(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    filters: Filters | None = None,
    storage_options: Mapping[str, Any] | None = None,
    version: int | None = None,
    query: str | None = None,
    parameters: Sequence[Any] | None = None,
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
    data : frame, array, Arrow data, paths, table or database
        The rows: a path, URL, glob or list of them, a Delta or Iceberg table, or an ADBC or
        DuckDB connection or its URI. To anything else, only `columns` applies.
    columns : list of str, optional
        The columns to keep, label and weights included.
    filters : list of (column, operator, value), or a list of such lists, optional
        The rows to keep, as in `pandas.read_parquet`. Files that cannot pass are not read.
    storage_options : dict, optional
        For the fsspec file system or the Iceberg catalog. They reach the workers, never the model.
    version : int, optional
        The version of a Delta table, or the ID of an Iceberg snapshot. By default, the latest.
    query : str, optional
        The SQL that selects a database's rows. It runs once, now.
    parameters : list, optional
        The values of the query's placeholders, such as $1 or ?.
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
    options = Options(filters, storage_options, version, query, parameters, file_format, text)
    source = as_source(data, "X", columns, options)
    if columns is not None:
        source.require(columns)
        source = replace(source, columns=tuple(columns))
    return source if isinstance(source, OpenedSource) else OpenedSource(**vars(source))


def as_source(
    data: Any, name: str, wanted: Collection[str] | None = None, options: Options | None = None
) -> Source:
    """Open any kind of table. `name` is for messages. Only `wanted` columns will be read."""
    if (stored := _open_stored(data, options or Options(), wanted)) is not None:
        return stored
    if options and options != Options():
        raise DataError("Except for columns, the options apply only to paths, URLs and tables.")
    if isinstance(data, Source):
        return data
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


def _open_stored(data: Any, options: Options, wanted: Collection[str] | None) -> Source | None:
    """Open files, a table or a query. Give None for any other kind of data."""
    candidates = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(each, str | os.PathLike) for each in candidates)
    urls = list(map(os.fspath, candidates)) if are_paths else []
    data = urls[0] if len(urls) == 1 else data
    if not (urls or sql.is_database(data) or iceberg.is_table(data) or delta.is_object(data)):
        return None
    filters, storage_options = as_dnf(options.filters), options.storage_options or {}
    of_tables = "filters", "storage_options", "version"
    with redacting(urls, storage_options):
        if sql.is_database(data):
            options.allow("a database", "filters", "storage_options", "query", "parameters")
            return sql.open_query(data, options.query, options.parameters, filters, wanted)
        if iceberg.is_table(data):
            options.allow("an Iceberg table", *of_tables)
            return iceberg.open_table(data, storage_options, options.version, filters)
        if delta.is_object(data):
            options.allow("a DeltaTable", "filters")
            return delta.open_object(data, filters)
        name = shown(urls[0]) + (f" and {len(urls) - 1} more" if urls[1:] else "")
        ask = partial(patiently, failure=f"Cannot open {name}", passing=_EXPLAINED)
        place = ask(partial(locate, urls[0], storage_options))
        if not urls[1:] and ask(partial(is_delta_table, *place)):
            options.allow("a Delta table", *of_tables)
            return ask(partial(delta.open_folder, *place, options.version, filters))
        options.allow("loose files", "filters", "storage_options", "file_format", "text")
        listing = ask(partial(list_files, urls, storage_options))
    return open_files(listing, name, filters, options.file_format, options.text, wanted)
