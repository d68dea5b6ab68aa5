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

from ..scratch import ParcelFile
from ..source import Partition, Source, is_wanted, to_bytes
from .streams import Parcel, gathered


class Packed:
    """The table of one frame's parcels. Spark keeps it as long as a partition refers to it."""

    def __init__(self, frame: Any, columns: list[str]) -> None:
        from pyspark import StorageLevel

        pack = partial(_pack, uuid.uuid4().hex, columns)
        table = frame.mapInArrow(pack, "key string, part int, n_rows int, data binary")
        # In a thread, because the collector may strike in the middle of another call to the JVM.
        releasing = threading.Thread(target=_unpersist, args=(table,), daemon=True)
        weakref.finalize(self, releasing.start).atexit = False
        self.table, self._columns = table.persist(StorageLevel.DISK_ONLY), columns
        self.parcels = sorted(table.select("key", "part", "n_rows").collect())
        self._lock, self._downloads = threading.Lock(), dict[frozenset[str], ParcelFile]()

    def get(self, key: str) -> bytes:
        return self.download(self._columns).get(key)

    def download(self, columns: Sequence[str]) -> ParcelFile:
        """Copy these columns of all parcels here, once. One by one, each would cost a scan."""
        with self._lock:
            for held, file in self._downloads.items():
                if held.issuperset(columns):
                    return file
            file, pick = ParcelFile.temporary(), partial(_pick, columns)
            for key, data in self.table.mapInArrow(
                pick, "key string, data binary"
            ).toLocalIterator():
                file.put(key, data)
            if file.places.keys() != {parcel.key for parcel in self.parcels}:
                raise RuntimeError(
                    "Spark lost some of the DataFrame's rows, and got others when it computed them "
                    "again. Write the DataFrame to Parquet first, and fit on that."
                )
            return self._downloads.setdefault(frozenset(columns), file)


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
    packed = Packed(with_plain_names(frame).select(*kept), list(kept.values()))
    partitions = (
        Partition(f"partition {part} of {name}", Parcel(packed, key), _read_here, "spark", n_rows)
        for key, part, n_rows in packed.parcels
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


def _pick(columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        tables = (pa.ipc.open_stream(data.as_buffer()).read_all() for data in batch["data"])
        parcels = pa.array([to_bytes(table.select(columns)) for table in tables], pa.binary())
        yield pa.record_batch([batch["key"], parcels], ["key", "data"])


def _read_here(parcel: Parcel, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    return Parcel(parcel.store.download(columns), parcel.key).read(columns)
