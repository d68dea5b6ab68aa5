"""Where the passes over rows x classes run: on the host's threads, or on the GPU."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from .._data.rows import GpuRows, Rows
from .._data.store import BlockStore
from .._kernels import cpu, gpu
from .._planning.buffers import CELLS_AT_ONCE_ON_A_GPU
from .._trees import document
from . import collective

# Below this, handing work to another thread costs more than it saves.
FEWEST_ROWS_A_THREAD = 4096
# Few enough to stay in the cache between reading and writing.
_ROWS_MOVED_AT_ONCE = 256


class Place:
    """`xp` is NumPy or CuPy, and `kernels` has the functions of compiled.py for its arrays."""

    def __init__(self, xp: Any, kernels: Any, threads: int) -> None:
        self.xp, self.kernels, self.threads = xp, kernels, threads
        self.device = "cpu" if xp is np else "cuda"
        self._pool = ThreadPoolExecutor(max(1, threads - 1))

    @classmethod
    @contextmanager
    def opened(cls, on_gpu: bool, threads: int) -> Iterator["Place"]:
        with ExitStack() as stack:
            if on_gpu:
                kernels = stack.enter_context(gpu.opened())
                place = cls(kernels.xp, kernels, threads=1)
            else:
                place = cls(np, cpu, threads)
            stack.callback(place.return_freed_memory)
            stack.enter_context(place._pool)
            yield place

    def return_freed_memory(self) -> None:
        """XGBoost cannot use what CuPy keeps for later."""
        if self.device == "cuda":
            self.xp.get_default_memory_pool().free_all_blocks()

    def adopt(self, rows: Rows) -> Rows:
        """These rows as the kernels need them. Use only the result from then on."""
        if self.device == "cpu" or not len(rows):
            return rows
        xp = self.xp
        features = xp.concatenate([xp.asarray(block) for block in rows.features])
        rows.features.close()
        self.return_freed_memory()
        return GpuRows(features, xp.asarray(rows.labels), xp.asarray(rows.weights))

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array if self.xp is np else array.get())

    def summed(self, array: Any) -> Any:
        """The sum over all ranks, in this place. XGBoost adds up only on the host."""
        if not xgboost.collective.is_distributed():
            return array
        return self.xp.asarray(collective.summed(self.to_host(array)))

    def sum_of_rows(self, values: Any) -> np.float64:
        """Over the rows of all ranks."""
        return np.float64(collective.summed(self.to_host(values.sum(dtype=float)).reshape(1))[0])

    def in_parallel(self, work: Callable[[range], Any], n_rows: int) -> list[Any]:
        """Call `work` on consecutive ranges of rows. The calling thread takes the first."""
        n_parts = max(1, min(self.threads, n_rows // FEWEST_ROWS_A_THREAD))
        parts = [range(n_rows * i // n_parts, n_rows * (i + 1) // n_parts) for i in range(n_parts)]
        others = [self._pool.submit(work, part) for part in parts[1:]]
        return [work(parts[0]), *(future.result() for future in others)]


class PlacedRows:
    """A rank's rows with one number per row and class. The place has adopted the rows."""

    def __init__(
        self, rows: Rows, place: Place, start: np.ndarray, budget: float = float("inf")
    ) -> None:
        self.place, self._block_rows = place, rows.block_rows
        self._take_over(rows)
        self.per_class = BlockStore(budget)
        for block in range(len(self.features)):
            values = place.xp.empty((len(rows.labels[rows.span(block)]), len(start)), np.float32)
            values[:] = place.xp.asarray(start, np.float32)
            self.per_class.append(values)

    def _take_over(self, rows: Rows) -> None:
        self.features, self.labels, self.weights = rows.features, rows.labels, rows.weights
        self.leaves = self.place.xp.zeros(len(rows), np.int32)

    def keep(self, kept: Any, rows: Rows) -> None:
        """Go on with `rows`, which were at these rising positions. Values move up in place."""
        size, place = self._block_rows, self.place
        starts = place.xp.searchsorted(kept, place.xp.arange(len(self.per_class) + 1) * size)
        for block, (first, end) in enumerate(pairwise(place.to_host(starts).tolist())):
            source, step = self.per_class[block], _ROWS_MOVED_AT_ONCE
            if place.device == "cuda":
                step = CELLS_AT_ONCE_ON_A_GPU // source.shape[1]
            for low in range(first, end, step):
                for target, within, among in self.pieces(range(low, min(end, low + step))):
                    self.per_class[target][within] = source[kept[among] - block * size]
        self.per_class.truncate(-(-len(kept) // size))
        self._take_over(rows)

    def __len__(self) -> int:
        return len(self.labels)

    def pieces(self, part: range) -> Iterator[tuple[int, slice, slice]]:
        """The blocks that hold these rows: (block, rows within it, the same rows among all)."""
        size = self._block_rows
        for block in range(part.start // size, -(-part.stop // size)):
            low, high = max(part.start, block * size), min(part.stop, (block + 1) * size)
            yield block, slice(low - block * size, high - block * size), slice(low, high)

    def each(self, work: Callable[[Any, slice], None]) -> None:
        """Call `work(per-class values, rows)` on all the rows."""

        def run(part: range) -> None:
            for block, within, rows in self.pieces(part):
                work(self.per_class[block][within], rows)

        self.place.in_parallel(run, len(self))

    def total(self, work: Callable[[Any, slice, Any], None], shape: tuple[int, ...]) -> Any:
        """Like `each`, with a third argument for `work` to add into."""

        def run(part: range) -> Any:
            sums = self.place.xp.zeros(shape)
            for block, within, rows in self.pieces(part):
                work(self.per_class[block][within], rows, sums)
            return sums

        first, *others = self.place.in_parallel(run, len(self))
        for sums in others:
            first += sums
        return first

    def locate(self, locator: "Locator") -> None:
        """Set `leaves`."""

        def run(part: range) -> None:
            for block, within, rows in self.pieces(part):
                locator(self.features[block][within], self.leaves[rows])

        self.place.in_parallel(run, len(self))

    def close(self) -> None:
        self.features.close()
        self.per_class.close()


Locator = Callable[[Any, Any], None]


def locator_for(splits: document.Splits, place: Place, is_sparse: bool) -> Locator:
    """A function that writes each row's leaf into its second argument."""
    if not is_sparse:
        on_gpu = place.device == "cuda"
        tree = (place.kernels.upload_nodes(splits),) if on_gpu else splits.walking_tables()
        return lambda features, leaves: place.kernels.walk(features, *tree, leaves)

    # XGBoost walks sparse rows for us, through a tree that predicts leaf numbers.
    numbers = np.arange(splits.n_leaves, dtype=np.float32)[:, None]
    model = document.assemble([splits.to_document(numbers)], np.zeros(1), splits.n_features)
    booster = collective.alone(lambda: xgboost.Booster({"nthread": 1}, model_file=model))

    def locate(features: Any, leaves: Any) -> None:
        leaves[:] = booster.inplace_predict(features, predict_type="margin")

    return locate
