"""Arrow's own files, also called Feather."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..arrow_types import DISGUISES
from ..frames.in_memory import without_index
from ..source import read_table
from .access import StoredFile


@dataclass(frozen=True)
class ArrowFile:
    file: StoredFile
    stored: tuple[str, ...]
    n_rows: None = None

    @classmethod
    def of(cls, file: StoredFile) -> "ArrowFile":
        with file.opened() as handle:
            return cls(file, without_index(_reader(handle).schema))

    def batches(self, columns: list[str], n_threads: int) -> Iterator[pa.RecordBatch]:
        with self.file.opened() as handle:
            reader = _reader(handle)
            for index in range(reader.num_record_batches):
                yield from read_table(pa.table(reader.get_batch(index)), columns)


def _reader(handle: Any) -> pa.RecordBatchFileReader:
    """Read the footer with the names of pandas' types disguised.

    Arrow hands pandas the wrong half of a categorical that `pd.cut` made, which fails the file.
    """
    reader = pa.ipc.open_file(file := _Disguised(handle))
    file.disguises = {}
    return reader


class _Disguised:
    closed, disguises = False, DISGUISES

    def __init__(self, handle: Any) -> None:
        self._read, self.seek, self.tell = handle.read, handle.seek, handle.tell

    def read(self, size: int) -> bytes:
        data: bytes = self._read(size)
        for name, disguise in self.disguises.items():
            data = data.replace(name, disguise)
        return data
