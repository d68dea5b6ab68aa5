"""What the linear start reads of each row, on disk, for when its margins would be too many."""

from bisect import bisect_right
from typing import Protocol

import numpy as np
import pyarrow as pa

from .inputs import Roles
from .store import BlockStore


class Linear(Protocol):
    @property
    def most_rows(self) -> int: ...

    def inputs(self, batch: pa.RecordBatch, roles: Roles, first: int) -> pa.RecordBatch: ...

    def margins(self, inputs: pa.RecordBatch, where: str) -> np.ndarray: ...


class DeferredMargins:
    def __init__(self, linear: Linear) -> None:
        self._linear, self._store = linear, BlockStore(0)
        # Of each stored batch: its types, and its first row.
        self._schemas: list[pa.Schema] = []
        self._starts = [0]

    def append(self, inputs: pa.RecordBatch) -> None:
        self._store.append(np.frombuffer(inputs.serialize(), np.uint8))
        self._schemas.append(inputs.schema)
        self._starts.append(self._starts[-1] + len(inputs))

    def margins(self, positions: np.ndarray) -> np.ndarray:
        """Rows x classes, of the rows at these rising positions."""
        parts = []
        while len(positions):
            index = bisect_right(self._starts, positions[0]) - 1
            own, positions = np.split(positions, [positions.searchsorted(self._starts[index + 1])])
            stored = pa.ipc.read_record_batch(
                pa.py_buffer(self._store[index]), self._schemas[index]
            )
            parts.append(self._linear.margins(stored.take(own - self._starts[index]), "X"))
        return np.concatenate(parts)
