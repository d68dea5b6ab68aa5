"""One rank's rows, encoded once and kept in blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from .._planning.buffers import FEATURE_BUDGET
from .._utils.threads import ordered_map
from .store import BlockStore


class _Blocks(BlockStore):
    """Cuts and joins what it is given into blocks of one size."""

    def __init__(self, budget: float, block_rows: int) -> None:
        super().__init__(budget)
        self._block_rows = block_rows
        self._pending: list[Any] = []

    def extend(self, rows: Any) -> None:
        while rows.shape[0]:
            room = self._block_rows - sum(piece.shape[0] for piece in self._pending)
            self._pending.append(rows[:room])
            if rows.shape[0] >= room:
                self.flush()
            rows = rows[room:]

    def flush(self) -> None:
        if self._pending:
            stack = sparse.vstack if sparse.issparse(self._pending[0]) else np.concatenate
            self.append(stack(self._pending))
            self._pending = []


class Rows:
    """Blocks have one size whatever the source's batches, so equal rows give an equal model.

    `margins` are rows x classes of the linear start, and have no block without one. Nor have
    they if `deferred` is set, which is a `LinearMargins` that computes them.
    """

    def __init__(self, block_rows: int, margin_budget: float = 0) -> None:
        self.block_rows = block_rows
        self.deferred: Any = None
        self.features = _Blocks(FEATURE_BUDGET, block_rows)
        self.margins = _Blocks(margin_budget, block_rows)
        self.labels = np.zeros(0, np.int32)
        self.weights = np.zeros(0, np.float32)
        self._labelled = [(self.labels, self.weights)]

    def __len__(self) -> int:
        return len(self.labels)

    def span(self, block: int) -> slice:
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, len(self)))

    def append(
        self, features: Any, labels: np.ndarray, weights: np.ndarray, margins: Any = None
    ) -> None:
        self._labelled.append((labels, weights))
        self.features.extend(features)
        if margins is not None:
            self.margins.extend(margins)

    def finish(self) -> None:
        self.features.flush()
        self.margins.flush()
        self.labels, self.weights = map(np.concatenate, zip(*self._labelled, strict=True))
        self._labelled.clear()

    def spans(self) -> Iterator[slice]:
        """For work by row that must not copy all labels or weights at once."""
        return map(self.span, range(-(-len(self) // self.block_rows)))

    def by_class(self, n_classes: int, ceiling: float = np.inf) -> np.ndarray:
        """2 x classes: the rows, and their weight with none over `ceiling`."""
        totals = np.zeros((2, n_classes))
        for span in self.spans():
            weights = np.minimum(self.weights[span], ceiling)
            totals += [np.bincount(self.labels[span], w, n_classes) for w in (None, weights)]
        return totals

    def take(self, positions: np.ndarray, weights: np.ndarray, threads: int = 1) -> "Rows":
        """Copy the rows at these rising positions, with new weights."""

        def of_block(index: int) -> tuple[Any, ...]:
            span = self.span(index)
            own = slice(*np.searchsorted(positions, [span.start, span.stop]))
            at = positions[own]
            return self.features[index][at - span.start], self.labels[at], weights[own]

        taken = Rows(self.block_rows)
        for arrays in ordered_map(of_block, range(len(self.features)), threads):
            taken.append(*arrays)
        taken.finish()
        return taken


class GpuRows(Rows):
    """In one block, because the pass visits them leaf by leaf."""

    def __init__(self, features: Any, labels: Any, weights: Any) -> None:
        super().__init__(len(labels))
        self.features.append(features)
        self.labels, self.weights = labels, weights

    def take(self, positions: Any, weights: Any, threads: int = 1) -> Rows:
        return GpuRows(self.features[0][positions], self.labels[positions], weights)
