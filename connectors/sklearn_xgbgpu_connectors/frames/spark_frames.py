"""PySpark DataFrames. Each is computed once, by all of Spark's cores, into parcels of Arrow rows.

A parcel is one value in a table that Spark keeps on its executors' disks. Moving parcels costs
Spark nothing for each row, and their lengths are known before any is placed.
"""

import threading
import uuid
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ..scratch import Spool
from ..source import Partition, Source, is_wanted, to_bytes
from .streams import gathered, read_spooled

_PACKED = "key string, part int, n_rows int, data binary"


class Packed:
    """The table of one frame's parcels. Spark keeps it as long as a partition refers to it."""

    def __init__(self, table: Any) -> None:
        from pyspark import StorageLevel

        self.table = table.persist(StorageLevel.DISK_ONLY)
        self._lock = threading.Lock()
        self._spool: Spool | None = None
        # In a thread, because the collector may strike in the middle of another call to the JVM.
        releasing = threading.Thread(target=_unpersist, args=(table,), daemon=True)
        weakref.finalize(self, releasing.start).atexit = False

    def download(self) -> Spool:
        """Copy all parcels here, once. Fetched one by one, each would cost a whole scan."""
        with self._lock:
            if self._spool is None:
                spool = Spool.temporary()
                for key, data in self.table.select("key", "data").toLocalIterator():
                    spool.put(key, data)
                self._spool = spool
            return self._spool


def _unpersist(table: Any) -> None:
    with suppress(Exception):  # Spark has stopped
        table.unpersist()


def columns_of(frame: Any, name: str) -> Source:
    """Make a source that has the frame's columns and no rows."""
    if not hasattr(type(frame), "mapInArrow"):
        raise TypeError(
            f"{name} must be a pyspark.sql DataFrame, not {type(frame).__module__}."
            f"{type(frame).__name__}. For a pandas-on-Spark frame, pass {name}.to_spark()."
        )
    return Source(name, tuple(frame.columns), ())


def with_plain_names(frame: Any) -> Any:
    """Number the columns, because Spark reads dots and backticks in a name as syntax."""
    return frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))


def open_spark(frame: Any, name: str, wanted: Collection[str] | None) -> Source:
    source = columns_of(frame, name)
    kept = {f"c{i}": c for i, c in enumerate(source.columns) if is_wanted(c, wanted)}
    for column in frame.schema:
        if column.name in kept.values() and type(column.dataType).__name__ == "VectorUDT":
            raise TypeError(
                f"Column {column.name!r} is a Spark ML vector. Drop it, and pass the columns that "
                "it was assembled from: text needs no indexing either."
            )
    if not kept:
        return source
    pack = partial(_pack, uuid.uuid4().hex, list(kept.values()))
    packed = Packed(with_plain_names(frame).select(*kept).mapInArrow(pack, _PACKED))
    partitions = (
        Partition(f"partition {part} of {name}", (packed, key), _read_here, "spark", n_rows)
        for key, part, n_rows in sorted(packed.table.select("key", "part", "n_rows").collect())
    )
    return replace(source, partitions=tuple(partitions))


def _pack(
    token: str, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    part = TaskContext.get().partitionId()
    for index, table in enumerate(gathered(batches)):
        data = to_bytes(table.rename_columns(names))
        # Keys sort in row order. The checksum exposes a lost parcel that Spark rebuilt differently.
        key = f"{token}-{part:010d}-{index:06d}-{zlib.crc32(data):08x}"
        part_and_rows = (pa.array([number], pa.int32()) for number in (part, len(table)))
        yield pa.record_batch([[key], *part_and_rows, [data]], ["key", "part", "n_rows", "data"])


def fetch_column(partitions: Sequence[Partition], name: str) -> list[pa.Table]:
    """Fetch one column of each partition. The executors pick it, so no other one travels."""
    packed: Packed = partitions[0].content[0]
    picked = packed.table.mapInArrow(partial(_pick, name), "key string, data binary")
    parcels = dict(picked.toLocalIterator())
    keys = [partition.content[1] for partition in partitions]
    if not parcels.keys() >= set(keys):
        raise changed_error()
    return [pa.ipc.open_stream(parcels[key]).read_all() for key in keys]


def _pick(name: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        tables = (pa.ipc.open_stream(data.as_buffer()).read_all() for data in batch["data"])
        parcels = pa.array([to_bytes(table.select([name])) for table in tables], pa.binary())
        yield pa.record_batch([batch["key"], parcels], ["key", "data"])


def _read_here(content: tuple[Packed, str], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    packed, key = content
    if key not in (spool := packed.download()).places:
        raise changed_error()
    return read_spooled((spool, key), columns)


def changed_error() -> RuntimeError:
    return RuntimeError(
        "Spark lost some of the DataFrame's rows, and got others when it computed them again. "
        "Write the DataFrame to Parquet first, and fit on that."
    )
