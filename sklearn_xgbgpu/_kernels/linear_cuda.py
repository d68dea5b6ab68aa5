"""Launching linear.cu, for the same steps and margins as linear.py gives on the host."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .cuda import WARP, Kernels
from .linear import Problem, whole_lines


def n_bytes(problem: Problem, batch_rows: int) -> int:
    """Bound what a `Descent` takes of the card."""
    n_rows, n_classes = len(problem.labels) + batch_rows, len(problem.intercept)
    of_batch = 8 * batch_rows * (problem.longest + n_classes)
    of_bags = sum(int(array.nbytes) for array in problem.bags)
    return of_bags + of_batch + 100 * n_rows + problem.n_tokens * (6 * n_classes + 16)


class Descent:
    """The rows go to the card once, and nothing comes back but each fit's weights."""

    def __init__(self, kernels: Kernels, problem: Problem, batch_rows: int) -> None:
        xp, shape = kernels.xp, (batch_rows, problem.longest)
        self._kernels, self._n_tokens = kernels, problem.n_tokens
        self._bags = *map(xp.asarray, (*problem.bags, problem.hidden)), len(problem.hidden)
        self._labelled = xp.asarray(problem.labels), xp.asarray(problem.row_weights)
        self._intercept = xp.asarray(problem.intercept)
        self._cells = xp.empty((batch_rows, len(problem.intercept)), np.float32)
        self._seen = (
            xp.empty(shape, "i4"),
            xp.empty(shape, "f4"),
            xp.empty(batch_rows, "i4"),
            shape[1],
        )

    def fit(
        self, rows: np.ndarray, steps: Iterable[tuple[slice, float]], seed: int, threads: int
    ) -> np.ndarray:
        xp, launch, seen = self._kernels.xp, self._kernels.launch, self._seen
        on_card, n_classes = xp.asarray(rows), len(self._intercept)
        weights = xp.zeros((self._n_tokens, n_classes), np.int32)
        squares, sizes = xp.zeros(self._n_tokens, np.int64), xp.zeros(self._n_tokens, np.int64)
        for span, rate in steps:
            batch, key = on_card[span], np.int64(seed + span.start)
            n_rows, cells = len(batch), (self._cells, len(batch), n_classes)
            launch("draw_tokens", n_rows, *self._bags, batch, n_rows, key, *seen)
            launch("seen_margins", n_rows * n_classes, *seen, weights, self._intercept, *cells)
            launch(
                "find_gradients",
                n_rows * WARP,
                *seen,
                batch,
                *self._labelled,
                squares,
                sizes,
                *cells,
            )
            launch("descend", n_rows * n_classes, *seen, squares, sizes, rate, weights, *cells)
            sizes.fill(0)
        return np.asarray(weights.clip(-(2**15), 2**15 - 1, out=weights).astype(np.int16).get())


class Margins:
    """Holds a `PackedWeights` on the card."""

    def __init__(self, kernels: Kernels, packed: tuple, n_classes: int) -> None:
        *arrays, unit = packed
        self._kernels, self._n_classes = kernels, n_classes
        self._packed = *map(kernels.xp.asarray, arrays), unit, whole_lines(n_classes)

    def of(self, bags: tuple, first_tokens: np.ndarray) -> Any:
        """Upload some rows' tokens, and compute rows x classes on the card."""
        xp, (n_rows, n_terms) = self._kernels.xp, bags[-1].shape
        margins = xp.zeros((n_rows, self._n_classes), np.float32)
        arguments = *map(xp.asarray, (*bags, first_tokens)), n_terms, *self._packed
        self._kernels.launch("add_margins", n_rows * WARP, *arguments, margins, *margins.shape)
        return margins
