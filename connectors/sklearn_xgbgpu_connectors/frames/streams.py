"""Arrow datasets, and Arrow streams, which can be read only once."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from ..arrow_types import with_plain_types
from ..errors import warn
from ..scratch import explaining_a_full_disk
from ..source import (
    FEWEST_BATCH_ROWS,
    PARTITION_ROWS,
    Partition,
    Source,
    batch_rows,
    is_vector,
    width_of,
)
from .memory import without_index


def open_dataset(dataset: pyarrow.dataset.Dataset, name: str) -> Source:
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # a filtered dataset does not show its fragments
        fragments = []
    if not fragments or not isinstance(dataset, pyarrow.dataset.FileSystemDataset):
        return open_stream(dataset.scanner().to_reader(), name)
    partitions = tuple(
        Partition(repr(fragment.path), (fragment, dataset.schema), _read_fragment, "anywhere")
        for fragment in fragments
    )
    return Source(name, without_index(dataset.schema), partitions)


def _read_fragment(content: Any, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    fragment, schema = content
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


class _SpoolFile:
    """A temporary file that lasts as long as a partition refers to it."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="sklearn_xgbgpu-")
        self.path = str(Path(folder, "rows.arrows"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)


@explaining_a_full_disk()
def open_stream(stream: Any, name: str) -> Source:
    """Copy a stream to temporary files, since training reads its rows twice."""
    reader = pa.RecordBatchReader.from_stream(stream)
    batches = map(with_plain_types, reader)  # or a spool with intervals could not be read back
    partitions = []
    for first in batches:
        spool, n_rows = _SpoolFile(), 0
        with pa.OSFile(spool.path, "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_table(pa.table(batch), batch_rows(width_of(batch)))
                n_rows += batch.num_rows
                if n_rows >= PARTITION_ROWS:
                    break
        partitions.append(Partition(name, spool, _read_spool, "driver", n_rows))
    if not partitions:
        warn(f"{name} is an empty stream. A stream can be read only once.")
    return Source(name, without_index(reader.schema), tuple(partitions))


def _read_spool(spool: _SpoolFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(spool.path) as file:
        for batch in pa.ipc.open_stream(file):
            yield batch.select(columns)
