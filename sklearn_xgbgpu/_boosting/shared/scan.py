"""Running rows past all the trees so far, for rows whose probabilities nobody has kept."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..._data.rows import Rows
from ..._kernels import forest
from ..._planning.buffers import scan_cells
from ..._trees.tree import Tree, leaf_values
from ..strategy import StrategyInputs


class Scan:
    def __init__(self, inputs: StrategyInputs, trees: list[Tree]) -> None:
        self._inputs, self._device = inputs, inputs.device
        on_gpu, n_classes = self._device.is_gpu, len(inputs.intercept)
        if on_gpu:
            values = leaf_values(trees)
            self._forest = self._device.kernels.upload_forest(trees, values, inputs.intercept)
        else:
            self._forest = forest.flattened(trees, inputs.intercept)
        self._step = max(1, scan_cells(on_gpu) // n_classes)

    def residuals(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        """1 - p[label] of the rows at these rising positions. `rows` are on the host."""
        xp, linear = self._device.xp, rows.deferred
        margins_of, intercept = (
            linear and linear.on(self._device),
            xp.asarray(self._inputs.intercept),
        )

        def gather(at: np.ndarray) -> tuple[Any, ...]:
            self._inputs.raise_if_cancelled()
            features = rows.features[at[0] // rows.block_rows][at % rows.block_rows]
            return features, linear and linear.tokenised(at), rows.labels[at]

        def score(gathered: tuple[Any, ...]) -> np.ndarray:
            features, tokenised, labels = gathered
            if (start := linear and margins_of(tokenised)) is not None:
                start += intercept
            p = self.probabilities(xp.asarray(features), start)
            return 1 - self._device.to_host(p[xp.arange(len(labels)), xp.asarray(labels)])

        block_ends = positions.searchsorted([span.stop for span in rows.spans()])
        step = min(self._step, linear.most_rows) if linear else self._step
        edges = np.union1d(block_ends, np.arange(0, len(positions) + 1, step))
        pieces = (positions[first:end] for first, end in pairwise(edges))
        residuals = [np.zeros(0, np.float32), *self._device.pipeline(gather, score, pieces)]
        self._device.return_freed_memory()
        return np.concatenate(residuals)

    def probabilities(self, features: Any, start: Any) -> Any:
        if self._device.is_gpu:
            return self._device.kernels.predict(features, self._forest, True, start)
        return forest.rough_probabilities(features, self._forest, start)
