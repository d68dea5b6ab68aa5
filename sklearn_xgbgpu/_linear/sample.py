"""The rows that the linear model learns from: all, or of each class as many as fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from .._data.block import class_rates, uniform

N_FOLDS = 4
# Of the steps, for each column. The others learn to stand in when it is empty or new.
_HIDDEN_SHARE = 0.25


@dataclass(frozen=True)
class Sample:
    """Some training rows, which the steps visit in their order.

    Attributes
    ----------
    ids : their positions among all training rows
    cells, positions : for each term, its cells and its column's position
    """

    ids: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    cells: list[pa.Array]
    positions: list[int]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def hidden(self) -> np.ndarray:
        """For `Problem`. A lone column is never hidden, since nothing could stand in for it."""
        is_second = np.diff(self.positions, prepend=-1) == 0
        return np.where(is_second, -1.0, _HIDDEN_SHARE * (len(set(self.positions)) > 1))

    def of_terms(self, indices: Sequence[int]) -> "Sample":
        cells, positions = ([each[at] for at in indices] for each in (self.cells, self.positions))
        return replace(self, cells=cells, positions=positions)

    def take(self, at: np.ndarray) -> "Sample":
        rows = {name: getattr(self, name)[at] for name in ("ids", "labels", "weights", "folds")}
        return replace(self, **rows, cells=[each.take(at) for each in self.cells])

    def thinned(self, most_rows: int) -> "Sample":
        """Keep about this many rows, and rare classes whole."""
        rates = class_rates(np.bincount(self.labels), most_rows)[self.labels]
        return self.take(np.flatnonzero(uniform(self.ids, seed=1) < rates))

    @property
    def n_bytes(self) -> int:
        return 24 * len(self) + sum(each.nbytes for each in self.cells)


def fold_of_rows(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Cut each class's rows, in the order of their keys, into runs. Equal keys stay together."""
    by_class = pd.Series(keys).groupby(labels)
    places = (by_class.rank() - 0.5) / by_class.transform("count")
    spread = uniform(np.arange(len(keys)))  # for rows without a key
    return np.asarray(np.where(np.isnan(keys), spread, places) * N_FOLDS, np.int8)
