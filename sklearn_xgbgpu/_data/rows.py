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
from .reading import Bookmark, Reader
from .schema import Schema
from .store import BlockStore

_Batch = tuple[pa.RecordBatch, np.ndarray, np.ndarray, str]
# Features, class codes and sample weights.
_Encoded = tuple[Any, np.ndarray, np.ndarray]


class Rows:
    """Blocks have one size whatever the source's batches, so equal rows give an equal model."""

    def __init__(self, block_rows: int) -> None:
        self.block_rows = block_rows
        self.features = BlockStore(FEATURE_BUDGET)
        self.labels = np.zeros(0, np.int32)
        self.weights = np.zeros(0, np.float32)
        self._pending: list[Any] = []
        self._labelled = [(self.labels, self.weights)]

    def __len__(self) -> int:
        return len(self.labels)

    def span(self, block: int) -> slice:
        return slice(block * self.block_rows, min((block + 1) * self.block_rows, len(self)))

    def append(self, features: Any, labels: np.ndarray, weights: np.ndarray) -> None:
        self._labelled.append((labels, weights))
        while features.shape[0]:
            room = self.block_rows - sum(piece.shape[0] for piece in self._pending)
            self._pending.append(features[:room])
            if features.shape[0] >= room:
                self._flush()
            features = features[room:]

    def finish(self) -> None:
        self._flush()
        self.labels, self.weights = map(np.concatenate, zip(*self._labelled, strict=True))
        self._labelled.clear()

    @property
    def n_bytes(self) -> int:
        """On disk too."""
        return sum(block.data.nbytes for block in self.features) + 8 * len(self)

    def copy(self) -> "Rows":
        """The same arrays, in rows that can be closed and reweighted apart."""
        other = copy.copy(self)
        other.features = self.features.copy()
        return other

    def take(self, positions: np.ndarray, weights: np.ndarray) -> "Rows":
        """The rows at these rising positions, with new weights."""
        taken = Rows(self.block_rows)
        for index, block in enumerate(self.features):
            span = self.span(index)
            own = slice(*np.searchsorted(positions, [span.start, span.stop]))
            at = positions[own]
            taken.append(block[at - span.start], self.labels[at], weights[own])
        taken.finish()
        return taken

    def _flush(self) -> None:
        if self._pending:
            stack = sparse.vstack if sparse.issparse(self._pending[0]) else np.concatenate
            self.features.append(stack(self._pending))
            self._pending = []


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
    """The part of one source that falls to one rank."""

    reader: Reader
    pieces: Sequence[Piece]
    marks: Sequence[Bookmark]

    def encoded(
        self,
        partitions: Sequence[Partition],
        schema: Schema,
        threads: int,
        most_values_a_thread: int,
        raise_if_cancelled: Callable[[], None],
    ) -> Iterator[list[_Encoded]]:
        """For each batch, the rows to train on, and then the held-out ones if it has any."""
        roles = self.reader.roles

        def batches(partition: Partition, piece: Piece, mark: Bookmark) -> Iterator[_Batch]:
            position = 0
            for whole, codes, held in self.reader.batches(
                partition, mark, roles.columns, piece.stop
            ):
                raise_if_cancelled()
                at = min(max(piece.start - position, 0), len(whole))
                position += len(whole)
                for batch in schema.slices(whole.slice(at), len(whole)):
                    own = slice(at, at := at + len(batch))
                    yield batch, codes[own], held[own], partition.name

        def portions() -> Iterator[Iterable[_Batch]]:
            """A thread decodes a whole partition. A large one is decoded here, and dealt out."""
            for partition, piece, mark in zip(partitions, self.pieces, self.marks, strict=True):
                lazy = batches(partition, piece, mark)
                if (piece.stop - piece.start) * schema.n_features <= most_values_a_thread:
                    yield lazy
                else:
                    yield from ([batch] for batch in lazy)

        def encode(
            batch: pa.RecordBatch, codes: np.ndarray, held: np.ndarray, where: str
        ) -> list[_Encoded]:
            features, weights = schema.encode(batch, roles, where), roles.weights(batch, where)
            if not held.any():
                return [(features, codes, weights)]
            return [(features[mask], codes[mask], weights[mask]) for mask in (~held, held)]

        encoded = ordered_map(lambda portion: list(starmap(encode, portion)), portions(), threads)
        return chain.from_iterable(encoded)
