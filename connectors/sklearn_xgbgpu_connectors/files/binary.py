"""Parquet and Arrow files: their footers, and their row groups."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from ..frames.memory import without_index
from ..source import PARTITION_ROWS, batch_rows

_FEWEST_ROWS_A_DICTIONARY = 2**13


@dataclass(frozen=True)
class RowGroups:
    filesystem: fsspec.AbstractFileSystem
    path: str
    is_arrow: bool
    indices: Sequence[int] = ()
    stored: tuple[str, ...] = ()
    n_rows: int | None = None

    def _open(self) -> Any:
        if isinstance(self.filesystem, LocalFileSystem):
            return pa.OSFile(self.path)
        # Parquet asks for exact byte ranges; reading ahead would fetch unwanted columns.
        return self.filesystem.open(self.path, "rb", cache_type="none")

    def split(self) -> Iterator["RowGroups"]:
        """The whole file in parts, from its footer alone."""
        with self._open() as handle:
            if self.is_arrow:
                reader = pa.ipc.open_file(handle)
                indices = range(reader.num_record_batches)
                yield replace(self, indices=indices, stored=without_index(reader.schema))
                return
            parquet = pq.ParquetFile(handle)
            file = replace(self, stored=without_index(parquet.schema_arrow))
            first = n_rows = 0
            for group in range(parquet.num_row_groups):
                n_rows += parquet.metadata.row_group(group).num_rows
                if n_rows >= PARTITION_ROWS:
                    yield replace(file, indices=range(first, group + 1), n_rows=n_rows)
                    first, n_rows = group + 1, 0
            yield replace(file, indices=range(first, parquet.num_row_groups), n_rows=n_rows)

    def batches(self, columns: list[str], plain: Collection[str]) -> Iterator[pa.RecordBatch]:
        """Text may come as a dictionary, except in the `plain` columns."""
        columns = columns or list(self.stored[:1])  # something must tell the number of rows
        n_rows = batch_rows(len(columns))
        with self._open() as handle:
            if self.is_arrow:
                reader = pa.ipc.open_file(handle)
                for index in self.indices:
                    yield from pa.table(reader.get_batch(index).select(columns)).to_batches(n_rows)
                return
            footer, free = pq.ParquetFile(handle), set(columns).difference(plain)
            parquet = pq.ParquetFile(
                handle,
                metadata=footer.metadata,
                read_dictionary=_repetitive_text(footer, self.indices, free, n_rows),
                pre_buffer=not isinstance(handle, pa.NativeFile),
                buffer_size=2**18,
                page_checksum_verification=True,
            )
            yield from parquet.iter_batches(n_rows, list(self.indices), columns, use_threads=False)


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
