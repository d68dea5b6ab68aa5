"""One rank's rows, encoded once and kept in blocks."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from sklearn_xgbgpu_connectors.source import Partition

from .._planning.buffers import FEATURE_BUDGET
from .._planning.placement import Piece
from .._utils.threads import ordered_map
from .deferred import DeferredMargins, Linear
from .reading import Bookmark, Reader
from .schema import Schema
from .store import BlockStore

# With its class codes, held-out mask, partition's name and first row's position in the source.
_Batch = tuple[pa.RecordBatch, np.ndarray, np.ndarray, str, int]
# Features, class codes, sample weights, and with a linear start its margins or its inputs.
_Encoded = tuple[Any, ...]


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

    `margins` are rows x classes of the linear start, and have no block without one. Rows with
    `deferred` have none either, and give margins to those that are taken from them.
    """

    def __init__(
        self, block_rows: int, margin_budget: float = 0, deferred: DeferredMargins | None = None
    ) -> None:
        self.block_rows, self._margin_budget, self.deferred = block_rows, margin_budget, deferred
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
        if self.deferred:
            self.deferred.append(margins)
        elif margins is not None:
            self.margins.extend(margins)

    def finish(self) -> None:
        self.features.flush()
        self.margins.flush()
        self.labels, self.weights = map(np.concatenate, zip(*self._labelled, strict=True))
        self._labelled.clear()

    @property
    def n_bytes(self) -> int:
        """On disk too."""
        return sum(block.data.nbytes for block in self.features) + 8 * len(self)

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

    def copy(self) -> "Rows":
        """The same arrays, in rows that can be closed and reweighted apart."""
        other = copy.copy(self)
        other.features = self.features.copy()
        return other

    def take(self, positions: np.ndarray, weights: np.ndarray) -> "Rows":
        """The rows at these rising positions, with new weights."""
        taken = Rows(self.block_rows, self._margin_budget)
        for index, block in enumerate(self.features):
            span = self.span(index)
            own = slice(*np.searchsorted(positions, [span.start, span.stop]))
            at = positions[own]
            margins = self.deferred.margins(at) if self.deferred and len(at) else None
            taken.append(block[at - span.start], self.labels[at], weights[own], margins)
        taken.finish()
        return taken


class GpuRows(Rows):
    """In one block, because the pass visits them leaf by leaf."""

    def __init__(self, features: Any, labels: Any, weights: Any) -> None:
        super().__init__(len(labels))
        self.features.append(features)
        self.labels, self.weights = labels, weights

    def take(self, positions: Any, weights: Any) -> Rows:
        return GpuRows(self.features[0][positions], self.labels[positions], weights)


@dataclass(frozen=True)
class Shard:
    """The part of one source that falls to one rank.

    If it `defers`, the rows to train on get the linear start's inputs in place of its margins.
    """

    reader: Reader
    pieces: Sequence[Piece]
    marks: Sequence[Bookmark]
    linear: Linear | None
    defers: bool

    def encoded(
        self,
        partitions: Sequence[Partition],
        schema: Schema,
        threads: int,
        most_values_a_thread: int,
        raise_if_cancelled: Callable[[], None],
    ) -> Iterator[list[_Encoded]]:
        """For each batch, the rows to train on, and then the held-out ones if it has any."""
        roles, linear = self.reader.roles, self.linear
        values_a_row = schema.n_features + (len(schema.classes) if linear else 0)

        def batches(partition: Partition, piece: Piece, mark: Bookmark) -> Iterator[_Batch]:
            position = 0
            for whole, codes, held in self.reader.batches(
                partition, mark, roles.columns, piece.stop
            ):
                raise_if_cancelled()
                at = min(max(piece.start - position, 0), len(whole))
                first, position = mark.rows_before + position, position + len(whole)
                most_rows = linear.most_rows if linear else len(whole)
                for batch in schema.slices(whole.slice(at), most_rows):
                    own = slice(at, at := at + len(batch))
                    yield batch, codes[own], held[own], partition.name, first + own.start

        def portions() -> Iterator[Iterable[_Batch]]:
            """A thread decodes a whole partition. A large one is decoded here, and dealt out."""
            for partition, piece, mark in zip(partitions, self.pieces, self.marks, strict=True):
                lazy = batches(partition, piece, mark)
                if (piece.stop - piece.start) * values_a_row <= most_values_a_thread:
                    yield lazy
                else:
                    yield from ([batch] for batch in lazy)

        def encode(
            batch: pa.RecordBatch, codes: np.ndarray, held: np.ndarray, where: str, first: int
        ) -> list[_Encoded]:
            arrays: _Encoded = (
                schema.encode(batch, roles, where),
                codes,
                roles.weights(batch, where),
            )
            masks = [~held, held] if held.any() else []
            sides = [tuple(array[mask] for array in arrays) for mask in masks] or [arrays]
            if linear:
                inputs = linear.inputs(batch, roles, first)
                for side, own in enumerate([inputs.filter(mask) for mask in masks] or [inputs]):
                    sides[side] += (
                        own if self.defers and not side else linear.margins(own, where),
                    )
            return sides

        encoded = ordered_map(lambda portion: list(starmap(encode, portion)), portions(), threads)
        return chain.from_iterable(encoded)
