"""A sample of a table's rows: the same ones however they are divided among files and workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace
from . import values
from .reading import Bookmark, Reader


@dataclass(frozen=True)
class Draw:
    """`rates` is the share to take, by class code, of the held-out rows or of the others."""

    reader: Reader
    rates: np.ndarray
    of_held: bool

    def batches(
        self, workspace: Workspace, partition: Partition, mark: Bookmark, columns: Sequence[str]
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray, np.ndarray]]:
        """With their class codes, and their rows' positions in the table."""
        first = mark.rows_before
        for batch, codes, held in self.reader.batches(partition, mark, columns, mark.n_rows):
            workspace.raise_if_cancelled()
            ids = np.arange(first, first := first + len(batch))
            is_drawn = pd.util.hash_array(ids) * 2.0**-64 <= self.rates[codes]
            if len(at := np.flatnonzero(is_drawn & (held == self.of_held))):
                arrays = [values.taken(array, at) for array in batch.columns]
                yield pa.record_batch(arrays, names=batch.schema.names), codes[at], ids[at]


def class_rates(class_rows: np.ndarray, most_rows: int) -> np.ndarray:
    """The share of each class to take: the rare ones whole, and the others alike."""
    ordered = np.sort(class_rows)
    # The rows that would be taken if each of these sizes were the cap.
    taken = np.cumsum(ordered) + ordered * np.arange(len(ordered))[::-1]
    cap = np.interp(most_rows, [0, *taken], [0, *ordered])
    return np.asarray(np.minimum(1, cap / np.maximum(class_rows, 1)))
