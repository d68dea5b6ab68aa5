"""Parquet files: their footers, their row groups, and the types that only their writers know."""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..arrow_types import as_durations, bytes_as_text
from ..frames.in_memory import without_index
from ..source import PARTITION_ROWS, Conversion, batch_rows
from ..text.options import ColumnType
from .access import StoredFile
from .filters import Dnf, prune_row_groups

_FEWEST_ROWS_A_DICTIONARY = 2**13
_LONGEST_KEPT_FOOTER = 2**14
_HIDDEN_SCHEMA = b"ARROW:unseen"
_KEY_TYPES: dict[str, ColumnType] = {
    **dict.fromkeys(("unicode", "str", "string"), "text"),
    **dict.fromkeys(("float32", "float64"), "number"),
}
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass(frozen=True)
class RowGroups:
    file: StoredFile
    stored: tuple[str, ...]
    footer: bytes | None = field(repr=False)
    indices: Sequence[int]
    n_rows: int

    def parsed_footer(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.footer or _read_footer(self.file)))

    def batches(self, columns: list[str], n_threads: int) -> Iterator[pa.RecordBatch]:
        """Decode the columns. Text that repeats comes as a dictionary."""
        footer = self.parsed_footer()
        with self.file.opened() as handle, ThreadPoolExecutor(n_threads) as pool:
            has_wide_integers = _HIDDEN_SCHEMA in (footer.metadata.metadata or {})
            for column in footer.schema_arrow if has_wide_integers else ():
                if column.type == pa.binary(16) and column.name in columns:
                    raise pa.ArrowNotImplementedError(
                        f"column {column.name!r} has 128-bit integers, which must be written as "
                        "text or as 64-bit ones"
                    )
            groups = [footer.metadata.row_group(index) for index in self.indices]
            n_rows = batch_rows(_width(footer.schema, groups, columns))
            is_local = isinstance(handle, pa.NativeFile)
            reader = partial(
                pq.ParquetFile,
                handle if is_local else pa.PythonFile(handle, "r"),
                metadata=footer.metadata,
                read_dictionary=_repetitive_text(footer.schema, groups, n_rows),
                pre_buffer=not is_local,
                buffer_size=2**18,
                page_checksum_verification=True,
                # In nanoseconds, Spark's timestamps overflow after the year 2262.
                coerce_int96_timestamp_unit="us",
            )
            # Arrow's own threads know nothing of n_jobs. Ours stay in step within one row group.
            n_shares = max(min(n_threads if len(groups) == 1 else 1, len(columns)), 1)
            shares = [
                reader().iter_batches(n_rows, self.indices, columns[i::n_shares], use_threads=False)
                for i in range(n_shares)
            ]
            if n_shares == 1:
                yield from shares[0]
                return
            while None not in (pieces := list(pool.map(next, shares, [None] * n_shares))):
                yield pa.record_batch(
                    [array for piece in pieces for array in piece.columns],
                    pa.schema([column for piece in pieces for column in piece.schema]),
                )


class Footer:
    """What a file says of itself."""

    def __init__(self, file: StoredFile) -> None:
        self._file, self._bytes = file, _read_footer(file)
        self.parsed = pq.ParquetFile(pa.BufferReader(self._bytes))
        self.metadata, self.schema = self.parsed.metadata, self.parsed.schema_arrow
        self.sizes = [
            self.metadata.row_group(i).num_rows for i in range(self.parsed.num_row_groups)
        ]

    def split(self, dnf: Dnf, also: Any = None) -> list[RowGroups]:
        """Cut up the row groups that may pass the filters, and `also` an Arrow expression."""
        # The driver could not hold the long footers of many small files.
        is_kept = sum(self.sizes) > PARTITION_ROWS or len(self._bytes) <= _LONGEST_KEPT_FOOTER
        stored = without_index(self.schema)
        part = partial(RowGroups, self._file, stored, self._bytes if is_kept else None)
        passing: Sequence[int] = range(len(self.sizes))
        if dnf or also is not None:
            passing = prune_row_groups(self._bytes, dnf, also)
        parts, indices, n_rows = [], [], 0
        for index in passing:
            indices.append(index)
            if (n_rows := n_rows + self.sizes[index]) >= PARTITION_ROWS:
                parts.append(part(indices, n_rows))
                indices, n_rows = [], 0
        return [*parts, part(indices, n_rows)]


def _read_footer(file: StoredFile) -> bytes:
    """Fetch exactly the footer, as a file without rows. Arrow would fetch 64 KiB or more."""
    with file.opened() as handle:
        handle.seek(end := max(handle.seek(0, os.SEEK_END) - 8, 0))
        footer = handle.read(8)
        if footer.endswith(b"PAR1") and (size := int.from_bytes(footer[:4], "little")) <= end:
            handle.seek(end - size)
            footer = b"PAR1" + handle.read(size) + footer
        try:
            pq.read_metadata(pa.BufferReader(footer))
        except pa.ArrowNotImplementedError as error:
            if "more than 64 bits" not in str(error):
                raise
            # Arrow refuses a whole file in which Polars has noted 128-bit integers.
            return bytes(footer.replace(b"ARROW:schema", _HIDDEN_SCHEMA))
        return bytes(footer)


def key_types(rows: RowGroups) -> dict[str, ColumnType]:
    """Find what pandas noted of the columns that it turned into folders."""
    types = {}
    for note in (rows.parsed_footer().schema_arrow.pandas_metadata or {}).get("columns", []):
        if kind := _KEY_TYPES.get(note["pandas_type"]) or _KEY_TYPES.get(note["numpy_type"]):
            types[note["name"]] = kind
    return types


def writers_types(parquet: pq.ParquetFile) -> dict[str, Conversion]:
    """Find the columns that their own engine gives another type than Arrow does."""
    noted = json.loads((parquet.metadata.metadata or {}).get(_SPARK_SCHEMA, "{}"))
    of_spark = {column["name"]: str(column["type"]) for column in noted.get("fields", [])}
    is_of_impala = (parquet.metadata.created_by or "").startswith("impala")
    converts: dict[str, Any] = {}
    for column in parquet.schema:
        name, kind = column.path, of_spark.get(column.path, "")
        if column.converted_type == "INTERVAL":
            converts[name] = as_durations
        elif column.physical_type == "INT96" and kind == "timestamp":
            converts[name] = partial(_labelled, pa.timestamp("us"), pa.timestamp("us", "UTC"))
        elif column.physical_type == "INT64" and kind.startswith("interval"):
            converts[name] = partial(_labelled, pa.int64(), pa.duration("us"))
        elif column.physical_type == "BYTE_ARRAY" and is_of_impala:
            converts[name] = bytes_as_text
    return {name: Conversion(name, convert) for name, convert in converts.items()}


def _labelled(stored: pa.DataType, meant: pa.DataType, array: pa.Array) -> pa.Array:
    return array.view(meant) if array.type == stored else array


def _width(schema: pq.ParquetSchema, groups: list[pq.RowGroupMetaData], columns: list[str]) -> int:
    """Count a row's values as `width_of` does, in the row group with the longest vectors."""
    width, starts = len(columns), tuple(f"{name}." for name in columns)
    for index, column in enumerate(schema):
        if column.max_repetition_level and f"{column.path}.".startswith(starts):
            lengths = (g.column(index).num_values // g.num_rows for g in groups if g.num_rows)
            width += max(lengths, default=1) - 1
    return width


def _repetitive_text(
    schema: pq.ParquetSchema, groups: list[pq.RowGroupMetaData], batch_size: int
) -> list[str]:
    """Find the text columns that are cheaper to read as a dictionary than value by value."""
    # A batch then ends with its row group, and carries a copy of the whole dictionary.
    if sum(group.num_rows for group in groups) <= len(groups) * _FEWEST_ROWS_A_DICTIONARY:
        return []

    def is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
        # A value that is stored in full takes over four bytes.
        return bool(
            chunk.has_dictionary_page
            and chunk.total_uncompressed_size < 4 * chunk.num_values
            and chunk.data_page_offset - chunk.dictionary_page_offset < 4 * batch_size
        )

    return [
        column.path
        for index, column in enumerate(schema)
        if column.logical_type.type == "STRING" and column.path == column.name
        if all(is_repetitive(group.column(index)) for group in groups if group.num_rows)
    ]
