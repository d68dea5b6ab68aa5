"""Running rows past all the trees so far, for rows whose probabilities nobody has kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._data.rows import Rows
from ..._kernels import forest
from ..._planning.buffers import CELLS_AT_ONCE_ON_A_GPU, CELLS_AT_ONCE_ON_A_THREAD
from ..._trees import document
from ..._utils.threads import ordered_map
from ..rows_by_class import RowsByClass
from ..strategy import StrategyInputs


class Scan:
    def __init__(self, inputs: StrategyInputs, trees: list[dict[str, Any]]) -> None:
        self._inputs, self._device = inputs, inputs.device
        on_gpu, n_classes = self._device.is_gpu, len(inputs.intercept)
        flatten = self._device.kernels.upload_forest if on_gpu else forest.flattened
        self._forest = flatten(*document.forest_of(trees, inputs.intercept))
        cells = CELLS_AT_ONCE_ON_A_GPU if on_gpu else CELLS_AT_ONCE_ON_A_THREAD
        self._step = max(1, cells // n_classes)

    def residuals(
        self, rows: Rows, draw: Callable[[int], tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, ...]:
        """The positions and rates that `draw` gives for each block, and those rows' residuals."""
        device, xp = self._device, self._device.xp

        def of_block(block: int) -> tuple[np.ndarray, ...]:
            self._inputs.raise_if_cancelled()
            (positions, rates), features = draw(block), rows.features[block]
            residuals = np.empty(len(positions), np.float32)
            for first in range(0, len(positions), self._step):
                at, start = positions[first : first + self._step], None
                if rows.deferred:
                    start = xp.asarray(rows.deferred.margins(at) + self._inputs.intercept)
                own = xp.asarray(features[at - rows.span(block).start])
                p = self._probabilities(own, start)[xp.arange(len(at)), xp.asarray(rows.labels[at])]
                residuals[first : first + self._step] = 1 - device.to_host(p)
            return positions, rates, residuals

        blocks = ordered_map(of_block, range(len(rows.features)), device.threads)
        return tuple(map(np.concatenate, zip(*blocks, strict=True)))

    def to_probabilities(self, rows: RowsByClass) -> None:
        """In place, from the margins that they have before any tree."""

        def fill(block: int, within: slice, _: slice) -> None:
            features, values = rows.features[block][within], rows.values[block][within]
            for first in range(0, len(values), self._step):
                own = slice(first, first + self._step)
                values[own] = self._probabilities(features[own], values[own])

        rows.each(fill)

    def _probabilities(self, features: Any, start: Any) -> Any:
        if self._device.is_gpu:
            return self._device.kernels.predict(features, self._forest, True, start)
        return forest.rough_probabilities(features, self._forest, start)
