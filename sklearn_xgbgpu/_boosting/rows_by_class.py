"""A rank's rows with a number for each class, and running the kernels over them."""

import threading
from collections.abc import Callable, Iterator
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import xgboost

from .._data.rows import Rows
from .._data.store import BlockStore
from .._planning.buffers import CELLS_AT_ONCE_ON_A_GPU
from .._trees import document
from .._trees.tree import Tree
from . import collective
from .device import Device

# Few enough to stay in the cache between reading and writing.
_ROWS_MOVED_AT_ONCE = 256
# Takes features (rows x features), and writes each row's leaf into its second argument.
LeafFinder = Callable[[Any, Any], None]


class RowsByClass:
    """`values` are validation rows' margins, or the unnormalised p of `shared`'s training rows.

    Attributes
    ----------
    features, values : blocks of rows x features, and of rows x classes
    labels, weights, leaves : (rows,); the leaves are of the tree that `find_leaves` last walked
    """

    def __init__(self, rows: Rows, device: Device, start: np.ndarray, budget: float) -> None:
        """Give `start` to rows from `device.adopt`. Past `budget` bytes, disk is used.

        Rows with margins give them up, and `start` is added to them in place.
        """
        self.device, self._block_rows = device, rows.block_rows
        self._lock = threading.Lock()
        self._take_over(rows)
        self._values = rows.margins.copy() if rows.margins else BlockStore(budget)
        self._start = device.xp.asarray(start, np.float32)
        rows.margins.close()
        for values in self._values:
            values += self._start
        self._unfilled = [len(rows.labels[span]) for span in rows.spans()][len(self._values) :]

    @property
    def values(self) -> BlockStore:
        """Allocated when they are first needed, which for `shared` is after its first tree."""
        with self._lock:
            while self._unfilled:
                values = self.device.xp.empty((self._unfilled.pop(0), len(self._start)), np.float32)
                values[:] = self._start
                self._values.append(values)
        return self._values

    def _take_over(self, rows: Rows) -> None:
        self.features, self.labels, self.weights = rows.features, rows.labels, rows.weights
        self.leaves = self.device.xp.zeros(len(rows), np.int32)

    def keep(self, kept: Any, rows: Rows) -> None:
        """Go on with `rows`, which were at these rising positions. Values move up in place."""
        size, device = self._block_rows, self.device
        starts = device.xp.searchsorted(kept, device.xp.arange(len(self.values) + 1) * size)
        for block, (first, end) in enumerate(pairwise(device.to_host(starts).tolist())):
            source, step = self.values[block], _ROWS_MOVED_AT_ONCE
            if device.is_gpu:
                step = CELLS_AT_ONCE_ON_A_GPU // source.shape[1]
            for low in range(first, end, step):
                for target, within, among in self.pieces(range(low, min(end, low + step))):
                    self.values[target][within] = source[kept[among] - block * size]
        self.values.truncate(-(-len(kept) // size))
        self._take_over(rows)

    def __len__(self) -> int:
        return len(self.labels)

    def pieces(self, part: range) -> Iterator[tuple[int, slice, slice]]:
        """The blocks that hold these rows: (block, rows within it, the same rows among all)."""
        size = self._block_rows
        for block in range(part.start // size, -(-part.stop // size)):
            low, high = max(part.start, block * size), min(part.stop, (block + 1) * size)
            yield block, slice(low - block * size, high - block * size), slice(low, high)

    def each(self, work: Callable[[int, slice, slice], None]) -> None:
        self.device.in_parallel(lambda part: list(starmap(work, self.pieces(part))), len(self))

    def find_leaves(self, finder: LeafFinder) -> None:
        self.each(
            lambda block, within, span: finder(self.features[block][within], self.leaves[span])
        )

    def add_tree(self, finder: LeafFinder, leaf_values: Any) -> None:
        """Add each row's leaf's values, which are leaves x classes, to its own."""

        def add(block: int, within: slice, span: slice) -> None:
            finder(self.features[block][within], leaves := self.leaves[span])
            self.device.kernels.add_leaf_values(self.values[block][within], leaves, leaf_values)

        self.each(add)

    def total(self, work: Callable[[Any, slice, Any], None], shape: tuple[int, ...]) -> Any:
        """Call `work(some rows' values, their span, sums)` on all rows, and add up the sums."""

        def run(part: range) -> Any:
            sums = self.device.xp.zeros(shape)
            for block, within, rows in self.pieces(part):
                work(self.values[block][within], rows, sums)
            return sums

        first, *others = self.device.in_parallel(run, len(self))
        for sums in others:
            first += sums
        return first

    def close(self) -> None:
        self.features.close()
        self._unfilled = []
        self._values.close()


def leaf_finder(tree: Tree, device: Device, is_sparse: bool) -> LeafFinder:
    if not is_sparse:
        tables = (device.kernels.upload_nodes(tree),) if device.is_gpu else tree.walking_tables()
        return lambda features, leaves: device.kernels.walk(features, *tables, leaves)

    # XGBoost walks sparse rows for us, through a tree that predicts leaf numbers.
    numbers = np.arange(tree.n_leaves, dtype=np.float32)[:, None]
    model = document.assemble([tree.to_document(numbers)], np.zeros(1), tree.n_features)
    booster = collective.alone(lambda: xgboost.Booster({"nthread": 1}, model_file=model))

    def find(features: Any, leaves: Any) -> None:
        leaves[:] = booster.inplace_predict(features, predict_type="margin")

    return find
