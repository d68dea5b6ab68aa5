"""Arrow datasets, and Arrow streams, which can be read only once."""

import socket
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset

from ..arrow_types import with_plain_types
from ..errors import DataError, warn
from ..scratch import ParcelFile
from ..source import (
    FEWEST_BATCH_ROWS,
    PARTITION_ROWS,
    Partition,
    Source,
    batch_rows,
    is_vector,
    read_table,
    to_bytes,
    types_of,
    width_of,
)
from .in_memory import without_index

_PARCEL_BYTES = 2**24


class Parcel(NamedTuple):
    """Rows as an Arrow stream, which `store.get(key)` gives."""

    store: Any
    key: str

    @classmethod
    def of(cls, table: pa.Table, parcels: ParcelFile) -> "Parcel":
        parcels.put(key := uuid.uuid4().hex, to_bytes(table))
        return cls(parcels, key)

    def read(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return read_table(pa.ipc.open_stream(self.store.get(self.key)).read_all(), columns)


def open_dataset(dataset: pyarrow.dataset.Dataset, name: str) -> Source:
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # a filtered dataset does not show its fragments
        fragments = []
    if not fragments or not isinstance(dataset, pyarrow.dataset.FileSystemDataset):
        return open_stream(dataset.scanner().to_reader(), name)
    partitions = tuple(
        Partition(repr(fragment.path), (fragment, dataset.schema, {}), _read_fragment, "anywhere")
        for fragment in fragments
    )
    return Source(name, without_index(dataset.schema), partitions)


def _read_fragment(content: Any, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    fragment, schema, versions = content
    if fragment.filesystem:
        info = fragment.filesystem.get_file_info(fragment.path)
        version = info.size, info.mtime_ns
        if versions.setdefault(socket.gethostname(), version) != version:
            raise DataError(f"{fragment.path!r} has changed since it was read. Open it again.")
    batches = partial(fragment.to_batches, schema=schema, batch_readahead=1)
    width = len(columns)
    try:
        # A schema need not say how long they are.
        if vectors := [name for name in columns if is_vector(schema.field(name).type)]:
            first = islice(batches(columns=vectors, batch_size=FEWEST_BATCH_ROWS), 1)
            width += sum(map(width_of, first))
        yield from batches(columns=list(columns), batch_size=batch_rows(width))
    except (pa.ArrowException, OSError) as error:
        raise OSError(f"Cannot read {fragment.path!r}: {error}") from error


def open_stream(stream: Any, name: str) -> Source:
    """Copy a stream to a temporary file, from which it can be read more than once."""
    reader = pa.RecordBatchReader.from_stream(stream)
    if not (partitions := tuple(spooled(reader, ParcelFile.temporary(), name))):
        warn(f"{name} is an empty stream. A stream can be read only once.")
    return Source(name, without_index(reader.schema), partitions, types=types_of(reader.schema))


def spooled(
    batches: Iterable[pa.RecordBatch], parcels: ParcelFile, name: str
) -> Iterator[Partition]:
    # With pandas' intervals, a parcel could not be read back.
    for table in gathered(map(with_plain_types, batches)):
        yield Partition(name, Parcel.of(table, parcels), Parcel.read, "driver", len(table))


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join batches into parcels of some megabytes."""
    pending, n_rows, n_bytes = [], 0, 0
    for batch in batches:
        pending.append(batch)
        n_rows, n_bytes = n_rows + len(batch), n_bytes + batch.nbytes
        if n_rows >= PARTITION_ROWS or n_bytes >= _PARCEL_BYTES:
            yield pa.Table.from_batches(pending).combine_chunks()
            pending, n_rows, n_bytes = [], 0, 0
    if n_rows:
        yield pa.Table.from_batches(pending).combine_chunks()
