"""Where predictions can be written: a file, a folder of files, a table or a database."""

import os
import posixpath
import re
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from sklearn_xgbgpu_connectors.arrow_types import bytes_as_text
from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError, warn
from sklearn_xgbgpu_connectors.files.listing import list_files, locate
from sklearn_xgbgpu_connectors.files.parts import FilePart
from sklearn_xgbgpu_connectors.files.table_folders import is_delta_table, refuse_tables
from sklearn_xgbgpu_connectors.source import Source
from sklearn_xgbgpu_connectors.tables import delta, iceberg, sql
from sklearn_xgbgpu_connectors.tables.target import Rows, Target
from sklearn_xgbgpu_connectors.urls import public, redacting, shown

from .._data import names, values
from .._model import storage

FORMATS = "parquet", "csv", "delta"
_OWN_FILE = re.compile(r"predictions-\d+-[0-9a-f]{8}\.(parquet|csv)")
# A spreadsheet skips blanks and control characters on its way to a formula. Apostrophes are
# skipped here too, so that a reader can tell ours from one that was there.
_LIKE_A_FORMULA = r"^['\s\p{Z}\p{C}]*[-=+@]"
_SIGNED_NUMBER = r"^[-+][0-9.,]+([eE][-+]?[0-9]+)?$"


def target_for(
    destination: Any,
    table: str | None = None,
    output_format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Target:
    """Open a destination. A table that exists keeps its format."""
    options = storage_options or {}
    destination = os.fspath(destination) if isinstance(destination, os.PathLike) else destination
    if output_format not in (None, *FORMATS):
        raise ArgumentError(f"`output_format` must be one of {FORMATS}, not {output_format!r}.")
    if sql.is_database(destination):
        return sql.SqlTarget(destination, table)
    if table is not None:
        raise ArgumentError("`table` is only for an ADBC or DuckDB connection, or a driver's URI.")
    if iceberg.is_table(destination) and not hasattr(destination, "plan_files"):  # not a scan
        return iceberg.IcebergTarget(destination, options)
    if delta.is_object(destination):
        return delta.DeltaTarget(destination, options)
    if not isinstance(destination, str):
        raise TypeError(
            "The destination must be a path, a URL, a Delta or Iceberg table, or an ADBC or DuckDB "
            f"connection, not {type(destination).__name__}."
        )
    suffix = posixpath.splitext(public(destination))[1][1:].lower()
    with redacting([destination], options):
        filesystem, path = locate(destination, options)
        if is_delta_table(filesystem, path):
            return delta.DeltaTarget(destination, options)
        try:
            refuse_tables(filesystem, [posixpath.dirname(path)], [])
        except DataError:
            raise DataError(
                f"{shown(destination)} is inside a table's folder, whose clean-up would delete it. "
                "Write to the table itself, or beside it."
            ) from None
        is_folder = destination.endswith("/") or filesystem.isdir(path)
        if suffix in ("parquet", "csv") and not is_folder and output_format in (None, suffix):
            return FileTarget(destination, suffix, options, exists=filesystem.isfile(path))
        if not (is_folder or output_format) or filesystem.isfile(path):
            raise ArgumentError(
                f"{shown(destination)} must end in .csv or .parquet, or in / for a folder. For a "
                "new Delta table, pass `output_format='delta'`."
            )
        folder = _FolderTarget(destination, output_format, options)
        if output_format != "delta":
            return folder
        if folder.exists:
            raise DataError(f"{shown(destination)} has loose files. A table needs its own folder.")
        return delta.DeltaTarget(destination, options)


class FileTarget(Target):
    def __init__(
        self, url: str, file_format: str, options: Mapping[str, Any], exists: bool
    ) -> None:
        self._url, self._format, self._options = url, file_format, options
        self.name, self.exists = shown(url), exists
        # How many cells of each column of a CSV file got an apostrophe.
        self.escaped = Counter[str]()

    def check(self, columns: Sequence[str], mode: str) -> None:
        if self.exists and mode != "overwrite":
            raise FileExistsError(
                f"{self.name} exists already. Pass `mode='overwrite'`, or append to a folder."
            )
        storage.check_writable(self._url, self._options)

    def check_apart(
        self, source: Source, features: Sequence[str], written: Sequence[str], overwrite: bool
    ) -> None:
        parts = (p.content for p in source.partitions if isinstance(p.content, FilePart))
        read = (os.path.realpath(part.rows.file.path) for part in parts)
        if self.exists and os.path.realpath(locate(self._url, self._options)[1]) in read:
            raise ArgumentError(f"{self.name} is one of the inputs. Write to another file.")

    def write(self, rows: Rows, schema: pa.Schema, overwrite: bool) -> None:
        with storage.replacing(self._url, self._options) as file:
            if self._format == "csv":
                self._write_csv(file, rows(schema))
            else:
                with pq.ParquetWriter(file, schema) as writer:
                    for batch in rows(schema):
                        writer.write_batch(batch)
        if counts := ", ".join(f"{n:,} of {name!r}" for name, n in self.escaped.items() if n):
            warn(
                f"Escaped cells with an apostrophe, since a spreadsheet would run them as "
                f"formulas: {counts}. A join on them will fail: write Parquet for that."
            )

    def _write_csv(self, file: BinaryIO, batches: pa.RecordBatchReader) -> None:
        header = _inert(pa.array(batches.schema.names))[0].to_pylist()
        pyarrow.csv.write_csv(pa.table([pa.array([], pa.string())] * len(header), header), file)
        options = pyarrow.csv.WriteOptions(include_header=False)
        for batch in batches:
            cells, counts = zip(*map(_inert, batch.columns), strict=True)
            pyarrow.csv.write_csv(pa.table(list(cells), header), file, options)
            self.escaped.update(dict(zip(batch.schema.names, counts, strict=True)))


class _FolderTarget(FileTarget):
    """Each write adds one file. To overwrite, it then removes those of earlier writes."""

    def __init__(self, url: str, file_format: str | None, options: Mapping[str, Any]) -> None:
        self._folder, (self._filesystem, _), self._files = url, locate(url, options), []
        with suppress(FileNotFoundError):
            self._files = list_files([url], options).paths
        is_of_csv = any(path.endswith(".csv") for path in self._files)
        file_format = file_format or ("csv" if is_of_csv else "parquet")
        own = f"predictions-{time.time_ns()}-{uuid.uuid4().hex[:8]}.{file_format}"
        super().__init__(f"{url.rstrip('/')}/{own}", file_format, options, bool(self._files))
        self.name = f"The folder {shown(url)}"

    def check(self, columns: Sequence[str], mode: str) -> None:
        for path in self._files:
            is_own = _OWN_FILE.fullmatch(posixpath.basename(path))
            if not is_own or (mode == "append" and not path.endswith(self._format)):
                raise FileExistsError(
                    f"{self.name} holds other data, such as {shown(path)}. Give the predictions a "
                    "folder of their own."
                )
        Target.check(self, columns, mode)
        storage.make_folder(self._folder, self._options)

    def write(self, rows: Rows, schema: pa.Schema, overwrite: bool) -> None:
        super().write(rows, schema, overwrite)
        with redacting([self._folder], self._options):
            for path in self._files if overwrite else ():
                self._filesystem.rm_file(path)


def _inert(column: pa.Array) -> tuple[pa.Array, int]:
    """Put an apostrophe before any text that a spreadsheet would run, and count those cells."""
    if pa.types.is_nested(column.type):
        raise TypeError(f"CSV cannot hold a column of {column.type}. Write a .parquet file.")
    if values.family_of(column, "A key") not in (values.TEXT, values.BYTES):
        return column, 0
    text = names.as_text(bytes_as_text(column) if column.type == pa.uuid() else column)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _LIKE_A_FORMULA),
        pc.match_substring_regex(text, _SIGNED_NUMBER),
    )
    escaped = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return escaped, is_formula.true_count
