"""A rank's rows with a number for each class, and running the kernels over them."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xgboost

from .._data.rows import Rows
from .._data.store import BlockStore
from .._planning.buffers import scan_cells
from .._trees.ensembles import SharedTrees
from .._trees.tree import Tree
from . import collective
from .device import Device

# Takes features (rows x features), and writes each row's leaf into its second argument.
LeafFinder = Callable[[Any, Any], None]
# Takes some rows' features and their linear margins, if any, and gives their first values.
Start = Callable[[Any, Any], Any]


class RowsByClass:
    """`values` are validation rows' margins, or the packed p of `shared`'s training rows.

    Attributes
    ----------
    features, values : blocks of rows x features, and of rows x classes
    labels, weights, leaves : (rows,); the leaves are of the tree that `find_leaves` last walked
    """

    def __init__(
        self, rows: Rows, device: Device, start: Start, n_classes: int, dtype: Any, budget: float
    ) -> None:
        """Take over rows from `device.adopt`, and their margins. Past `budget` bytes, use disk."""
        self.device, self._block_rows = device, rows.block_rows
        self._start: Start | None = start
        self._n_classes, self._dtype, self._values = n_classes, dtype, BlockStore(budget)
        self._step = -(-scan_cells(device.is_gpu) // n_classes)
        self._take_over(rows)
        self._margins = list(rows.margins)
        rows.margins.close()

    @classmethod
    def of_margins(cls, rows: Rows, device: Device, intercept: np.ndarray, budget: float) -> Self:
        own = device.xp.asarray(intercept, np.float32)

        def start(_: Any, margins: Any) -> Any:
            return own if margins is None else margins + own

        return cls(device.adopt(rows), device, start, len(intercept), np.float32, budget)

    @property
    def values(self) -> BlockStore:
        """Allocated when they are first needed, which for `shared` is after its first tree."""
        if start := self._start:
            self._start = None
            for features in self.features:
                self._values.append(self._first_values(start, features))
            self.device.return_freed_memory()
        return self._values

    def _first_values(self, start: Start, features: Any) -> Any:
        values = margins = self._margins.pop(0) if self._margins else None
        if values is None or values.dtype != self._dtype:
            values = self.device.xp.empty((features.shape[0], self._n_classes), self._dtype)

        def fill(part: range) -> None:
            for first in part[:: self._step]:
                own = slice(first, min(first + self._step, part.stop))
                values[own] = start(features[own], None if margins is None else margins[own])

        self.device.in_parallel(fill, len(values), self._n_classes)
        return values

    def _take_over(self, rows: Rows) -> None:
        self.features, self.labels, self.weights = rows.features, rows.labels, rows.weights
        self.leaves = self.device.xp.zeros(len(rows), np.int32)

    def keep(self, kept: Any, rows: Rows) -> None:
        """Go on with `rows`, which were at these rising positions. Values move up in place."""
        size, device = self._block_rows, self.device
        starts = device.xp.searchsorted(kept, device.xp.arange(len(self.values) + 1) * size)
        for block, (first, end) in enumerate(pairwise(device.to_host(starts).tolist())):
            source, step = self.values[block], self._step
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

    def find_leaves(self, finder: LeafFinder) -> None:
        def find(part: range) -> None:
            for block, within, span in self.pieces(part):
                finder(self.features[block][within], self.leaves[span])

        self.device.in_parallel(find, len(self), self._n_classes)

    def add_tree(self, finder: LeafFinder, leaf_values: Any) -> None:
        """Add each row's leaf's values, which are leaves x classes, to its own."""

        def add(features: Any, margins: Any, span: slice, _: Any) -> None:
            finder(features, leaves := self.leaves[span])
            self.device.kernels.add_leaf_values(margins, leaves, leaf_values)

        self.total(add, ())

    def total(self, work: Callable[[Any, Any, slice, Any], None], shape: tuple[int, ...]) -> Any:
        """Call `work(features, values, span, sums)` on runs of all rows, and add up the sums."""
        values = self.values

        def run(part: range) -> Any:
            sums = self.device.xp.zeros(shape)
            for block, within, span in self.pieces(part):
                work(self.features[block][within], values[block][within], span, sums)
            return sums

        first, *others = self.device.in_parallel(run, len(self), self._n_classes)
        for sums in others:
            first += sums
        return first

    def close(self) -> None:
        self.features.close()
        self._start, self._margins = None, []
        self._values.close()


def leaf_finder(tree: Tree, device: Device, is_sparse: bool) -> LeafFinder:
    if not is_sparse:
        tables = (device.kernels.upload_nodes(tree),) if device.is_gpu else tree.walking_tables()
        return lambda features, leaves: device.kernels.walk(features, *tables, leaves)

    # XGBoost walks sparse rows for us, through a tree that predicts leaf numbers.
    model = SharedTrees.numbering(tree)
    booster = collective.alone(lambda: xgboost.Booster({"nthread": 1}, model_file=model))

    def find(features: Any, leaves: Any) -> None:
        leaves[:] = booster.inplace_predict(features, predict_type="margin")

    return find
