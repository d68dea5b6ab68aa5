"""The rows that the linear model learns from: all, or of each class as many as fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from .._data.block import class_rates, uniform

# Of the steps, for each column. The others learn to stand in when it is empty or new.
_HIDDEN_SHARE = 0.25


@dataclass(frozen=True)
class Sample:
    """Some training rows.

    Attributes
    ----------
    ids : their rising positions among all training rows
    keys : which of them go together, from `Key.of`
    cells, positions : for each term, its cells and its column's position
    """

    ids: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    keys: np.ndarray
    cells: list[pa.Array]
    positions: list[int]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def hidden(self) -> np.ndarray:
        """For `descend`. A lone column is never hidden, since nothing could stand in for it."""
        is_second = np.diff(self.positions, prepend=-1) == 0
        return np.where(is_second, -1.0, _HIDDEN_SHARE * (len(set(self.positions)) > 1))

    def of_terms(self, indices: Sequence[int]) -> "Sample":
        cells, positions = ([each[at] for at in indices] for each in (self.cells, self.positions))
        return replace(self, cells=cells, positions=positions)

    def thinned(self, most_rows: int) -> "Sample":
        """Keep about this many rows, and rare classes whole."""
        rates = class_rates(np.bincount(self.labels), most_rows)[self.labels]
        at = np.flatnonzero(uniform(self.ids, seed=1) < rates)
        rows = {name: getattr(self, name)[at] for name in ("ids", "labels", "weights", "keys")}
        return replace(self, **rows, cells=[each.take(at) for each in self.cells])

    @property
    def n_bytes(self) -> int:
        return 24 * len(self) + sum(each.nbytes for each in self.cells)
