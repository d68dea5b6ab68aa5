"""Parquet and Arrow files: their footers, and their row groups."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from ..arrow_types import DISGUISES, with_plain_types
from ..frames.memory import without_index
from ..source import PARTITION_ROWS, batch_rows, read_table

_FEWEST_ROWS_A_DICTIONARY = 2**13


@dataclass(frozen=True)
class RowGroups:
    filesystem: fsspec.AbstractFileSystem
    path: str = field(repr=False)
    is_arrow: bool
    indices: Sequence[int] = ()
    stored: tuple[str, ...] = ()
    n_rows: int | None = None
    # What pandas noted of the columns that it turned into folders.
    key_types: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return self.n_rows == 0

    def _open(self) -> Any:
        if isinstance(self.filesystem, LocalFileSystem):
            return pa.OSFile(self.path)
        # Parquet asks for exact byte ranges; reading ahead would fetch unwanted columns.
        return self.filesystem.open(self.path, "rb", cache_type="none")

    def split(self) -> Iterator["RowGroups"]:
        """The whole file in parts, from its footer alone."""
        with self._open() as handle:
            if self.is_arrow:
                reader = open_arrow_file(handle)
                indices = range(reader.num_record_batches)
                yield replace(self, indices=indices, stored=without_index(reader.schema))
                return
            parquet, _ = _footer(handle)
            schema = parquet.schema_arrow
            file = replace(self, stored=without_index(schema), key_types=_key_types(schema))
            first = n_rows = 0
            for group in range(parquet.num_row_groups):
                n_rows += parquet.metadata.row_group(group).num_rows
                if n_rows >= PARTITION_ROWS:
                    yield replace(file, indices=range(first, group + 1), n_rows=n_rows)
                    first, n_rows = group + 1, 0
            yield replace(file, indices=range(first, parquet.num_row_groups), n_rows=n_rows)

    def batches(self, columns: list[str], plain: Collection[str]) -> Iterator[pa.RecordBatch]:
        """Text may come as a dictionary, except in the `plain` columns."""
        with self._open() as handle:
            if self.is_arrow:
                reader = open_arrow_file(handle)
                for index in self.indices:
                    table = pa.table(reader.get_batch(index))
                    yield from map(with_plain_types, read_table(table, columns))
                return
            footer, too_wide = _footer(handle)
            if unreadable := [name for name in columns if name in too_wide]:
                raise pa.ArrowNotImplementedError(
                    f"column {unreadable[0]!r} has 128-bit integers, which must be written as text "
                    "or as 64-bit ones"
                )
            n_rows = batch_rows(_width(footer, self.indices, columns))
            free = set(columns).difference(plain)
            parquet = pq.ParquetFile(
                handle,
                metadata=footer.metadata,
                read_dictionary=_repetitive_text(footer, self.indices, free, n_rows),
                pre_buffer=not isinstance(handle, pa.NativeFile),
                buffer_size=2**18,
                page_checksum_verification=True,
                # In nanoseconds, Spark's timestamps overflow after the year 2262.
                coerce_int96_timestamp_unit="us",
            )
            batches = parquet.iter_batches(n_rows, list(self.indices), columns, use_threads=False)
            yield from map(with_plain_types, batches)


def open_arrow_file(handle: Any) -> pa.RecordBatchFileReader:
    """Arrow hands pandas the wrong half of a categorical, such as `pd.cut` makes, and pandas then
    refuses the whole file. So the footer is read with the names of these types disguised.
    """
    file = _Disguising(handle)
    reader = pa.ipc.open_file(file)
    file.disguises = {}
    return reader


class _Disguising:
    closed, disguises = False, DISGUISES

    def __init__(self, handle: Any) -> None:
        self._read, self.seek, self.tell = handle.read, handle.seek, handle.tell

    def read(self, size: int) -> bytes:
        data: bytes = self._read(size)
        for name, disguise in self.disguises.items():
            data = data.replace(name, disguise)
        return data


def _footer(handle: Any) -> tuple[pq.ParquetFile, list[str]]:
    """The file, and its columns of 128-bit integers.

    Arrow refuses a whole file in which Polars has noted that type, so it is not shown the note.
    """
    try:
        return pq.ParquetFile(handle), []
    except pa.ArrowNotImplementedError as error:
        if "more than 64 bits" not in str(error):
            raise
    handle.seek(-8, os.SEEK_END)
    handle.seek(-8 - int.from_bytes(handle.read(4), "little"), os.SEEK_END)
    footer = handle.read().replace(b"ARROW:schema", b"ARROW:unseen")
    parquet = pq.ParquetFile(handle, metadata=pq.read_metadata(pa.BufferReader(footer)))
    return parquet, [column.name for column in parquet.schema_arrow if column.type == pa.binary(16)]


def _key_types(schema: pa.Schema) -> dict[str, str]:
    stored = set(schema.names)
    return {
        note["name"]: "unicode" if note["numpy_type"] in ("str", "string") else note["pandas_type"]
        for note in (schema.pandas_metadata or {}).get("columns", [])
        if note["name"] not in stored
    }


def _width(parquet: pq.ParquetFile, row_groups: Sequence[int], columns: list[str]) -> int:
    """As `width_of`, in the row group with the longest vectors."""
    width, starts = len(columns), tuple(f"{name}." for name in columns)
    groups = [parquet.metadata.row_group(index) for index in row_groups]
    for index, column in enumerate(parquet.schema):
        if column.max_repetition_level and f"{column.path}.".startswith(starts):
            lengths = (g.column(index).num_values // g.num_rows for g in groups if g.num_rows)
            width += max(lengths, default=1) - 1
    return width


def _repetitive_text(
    parquet: pq.ParquetFile, row_groups: Sequence[int], columns: Collection[str], batch_size: int
) -> list[str]:
    """The text columns that are cheaper to read as a dictionary and codes than value by value."""
    groups = [parquet.metadata.row_group(index) for index in row_groups]
    # A batch then ends with its row group, and carries a copy of the whole dictionary.
    if sum(group.num_rows for group in groups) <= len(groups) * _FEWEST_ROWS_A_DICTIONARY:
        return []

    def is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
        # A value that is stored in full, in the dictionary or after it overflowed, takes over
        # four bytes.
        return bool(
            chunk.has_dictionary_page
            and chunk.total_uncompressed_size < 4 * chunk.num_values
            and chunk.data_page_offset - chunk.dictionary_page_offset < 4 * batch_size
        )

    return [
        column.path
        for index, column in enumerate(parquet.schema)
        if column.path in columns
        and column.logical_type.type == "STRING"
        and all(is_repetitive(group.column(index)) for group in groups if group.num_rows)
    ]
