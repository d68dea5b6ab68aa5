"""A list of arrays that moves to a temporary file once it outgrows its budget."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from sklearn_xgbgpu_connectors.scratch import explaining_a_full_disk


class _OnDisk(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class BlockStore:
    """Blocks on disk are mapped only while in use, and can be written to.

    The file has no name, so the system removes it even if the process is killed.
    """

    def __init__(self, budget: float) -> None:
        self._room = budget
        self._blocks: list[Any] = []
        self._file: IO[bytes] | None = None

    def append(self, block: Any) -> None:
        """Sparse and device blocks always stay where they are."""
        if isinstance(block, np.ndarray):
            self._room -= block.nbytes
            if self._room < 0:
                block = self._write(block)
        self._blocks.append(block)

    def _write(self, block: np.ndarray) -> _OnDisk:
        with explaining_a_full_disk():
            if (file := self._file) is None:
                file = self._file = tempfile.TemporaryFile(prefix="sklearn_xgbgpu-")  # noqa: SIM115
                weakref.finalize(self, file.close)
            end = file.seek(0, os.SEEK_END)
            offset = file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
            file.write(np.ascontiguousarray(block).data)
            file.flush()
        return _OnDisk(offset, block.shape, block.dtype)

    def __getitem__(self, index: int) -> Any:
        block = self._blocks[index]
        if self._file is None or not isinstance(block, _OnDisk):
            return block
        n_bytes = block.dtype.itemsize * int(np.prod(block.shape))
        mapped = mmap.mmap(self._file.fileno(), n_bytes, offset=block.offset)
        return np.frombuffer(mapped, block.dtype).reshape(block.shape)

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def truncate(self, n_blocks: int) -> None:
        del self._blocks[n_blocks:]

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._blocks, self._file = [], None
