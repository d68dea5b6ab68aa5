"""Where the passes over rows x classes run: on the host's threads, or on the GPU."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import xgboost

from .._data.rows import GpuRows, Rows
from .._kernels import cpu, gpu
from .._utils.threads import ordered_map, with_xgboost_settings
from . import collective

# Below this, handing work to another thread costs more than it saves.
_FEWEST_CELLS_A_THREAD = 2**18
# A row costs as much as this many cells, however few it has.
_COLUMNS_OF_OVERHEAD = 64


class Device:
    """`xp` is NumPy or CuPy, and `kernels` has the functions of _kernels/cpu.py for its arrays.

    XGBoost may grow its trees on a GPU while this is the host, to save the GPU's memory.
    `threads` are the host's. Only the one that opened the device may touch a GPU's arrays.
    """

    def __init__(self, xp: Any, kernels: Any, threads: int) -> None:
        self.xp, self.kernels, self.threads = xp, kernels, threads
        self.is_gpu = xp is not np
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self.threads_aside = threads // 2
        self._aside: Future | None = None

    @classmethod
    @contextmanager
    def opened(cls, on_gpu: bool, threads: int) -> Iterator["Device"]:
        with gpu.opened() if on_gpu else nullcontext(cpu) as kernels:
            device = cls(getattr(kernels, "xp", np), kernels, threads)
            with device._pool:
                try:
                    yield device
                finally:
                    device.return_freed_memory()

    def return_freed_memory(self) -> None:
        """Give the card back what CuPy keeps for later, which XGBoost cannot use.

        Call it straight after freeing a large array. CuPy would cut the next small one from its
        block, and never lets go of a block that is partly in use.
        """
        if self.is_gpu:
            self.xp.get_default_memory_pool().free_all_blocks()

    def adopt(self, rows: Rows) -> Rows:
        """Move the rows to where the kernels run. Use only the result from then on."""
        if not self.is_gpu or not len(rows):
            return rows
        xp = self.xp
        features = xp.concatenate([xp.asarray(block) for block in rows.features])
        rows.features.close()
        self.return_freed_memory()
        adopted = GpuRows(features, xp.asarray(rows.labels), xp.asarray(rows.weights))
        if rows.margins:
            adopted.margins.append(xp.empty((len(rows), rows.margins[0].shape[1]), np.float32))
            for index, block in enumerate(rows.margins):
                adopted.margins[0][rows.span(index)] = xp.asarray(block)
            rows.margins.close()
        return adopted

    def to_host(self, array: Any) -> np.ndarray:
        return np.asarray(array.get() if self.is_gpu else array)

    def summed(self, array: Any) -> Any:
        """The sum over all ranks, on this device. XGBoost adds up only on the host."""
        if not xgboost.collective.is_distributed():
            return array
        return self.xp.asarray(collective.summed(self.to_host(array)))

    def sum_of_rows(self, values: Any) -> np.float64:
        """Add up a number for each row, over the rows of all ranks."""
        return np.float64(collective.summed(self.to_host(values.sum(dtype=float)).reshape(1))[0])

    def in_parallel(self, work: Callable[[range], Any], n_rows: int, n_columns: int) -> list[Any]:
        """Call `work` on consecutive ranges of rows. The calling thread takes the first."""
        n_worthwhile = n_rows * max(n_columns, _COLUMNS_OF_OVERHEAD) // _FEWEST_CELLS_A_THREAD
        is_busy = self._aside and not self._aside.done()
        n_free = self.threads - (self.threads_aside if is_busy else 0)
        n_parts = 1 if self.is_gpu else max(1, min(n_free, n_worthwhile))
        parts = [range(n_rows * i // n_parts, n_rows * (i + 1) // n_parts) for i in range(n_parts)]
        others = [self._pool.submit(work, part) for part in parts[1:]]
        return [work(parts[0]), *(future.result() for future in others)]

    def aside(self, work: Callable[..., Any], *arguments: Any) -> Future:
        """Begin work that takes `threads_aside` of the host's threads, and no other rank."""
        self._aside = self._pool.submit(with_xgboost_settings(work), *arguments)
        return self._aside

    def pipeline(self, prepare: Callable, compute: Callable, items: Iterable[Any]) -> Iterator[Any]:
        """`compute(prepare(item))` in order. The host's threads prepare while a GPU computes."""
        if self.is_gpu:
            return map(compute, ordered_map(prepare, items, self.threads))
        return ordered_map(lambda item: compute(prepare(item)), items, self.threads)
