"""A list of arrays that moves to a temporary file once it outgrows its budget."""

import copy
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklearn_xgbgpu_connectors.scratch import explaining_a_full_disk


@dataclass(frozen=True)
class _OnDisk:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class _Scratch:
    """A file that closes when the last store lets go of it."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="sklearn_xgbgpu-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class BlockStore:
    """Blocks on disk are mapped only while in use, and can be written to.

    The file has no name, so the system removes it even if the process is killed.
    """

    def __init__(self, budget: float) -> None:
        self._room = budget
        self._blocks: list[Any] = []
        self._scratch: _Scratch | None = None

    def append(self, block: Any) -> None:
        """Sparse and device blocks always stay where they are."""
        if isinstance(block, np.ndarray):
            self._room -= block.nbytes
            if self._room < 0:
                block = self._write(block)
        self._blocks.append(block)

    def _write(self, block: np.ndarray) -> _OnDisk:
        with explaining_a_full_disk():
            self._scratch = self._scratch or _Scratch()
            file = self._scratch.file
            end = file.seek(0, os.SEEK_END)
            offset = file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
            file.write(np.ascontiguousarray(block).data)
            file.flush()
        return _OnDisk(offset, block.shape, block.dtype)

    def __getitem__(self, index: int) -> Any:
        block = self._blocks[index]
        if self._scratch is None or not isinstance(block, _OnDisk):
            return block
        n_bytes = block.dtype.itemsize * int(np.prod(block.shape))
        mapped = mmap.mmap(self._scratch.file.fileno(), n_bytes, offset=block.offset)
        return np.frombuffer(mapped, block.dtype).reshape(block.shape)

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def truncate(self, n_blocks: int) -> None:
        del self._blocks[n_blocks:]

    def copy(self) -> Self:
        """The same blocks, in a store that can be closed apart."""
        other = copy.copy(self)
        other._blocks = list(self._blocks)
        return other

    def close(self) -> None:
        self._blocks, self._scratch = [], None
