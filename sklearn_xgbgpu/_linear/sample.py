"""The rows that the linear model learns from: all, or of each class as many as there is room for.

Which rows they are does not depend on how the rows are divided among files and workers.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace
from .._data.drawing import Draw
from .._data.reading import Bookmark
from .._utils.threads import ordered_map
from .terms import Term


@dataclass(frozen=True)
class Sample:
    """`ids` are the rows' rising positions in the source. `cells` has an array for each term."""

    ids: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    cells: list[pa.Array]

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        numbers = zip(*((part.ids, part.labels, part.weights) for part in parts), strict=True)
        ids, labels, weights = map(np.concatenate, numbers)
        cells = zip(*(part.cells for part in parts), strict=True)
        return cls(ids, labels, weights, [pa.concat_arrays(list(each)) for each in cells])

    def __len__(self) -> int:
        return len(self.ids)

    def of_terms(self, indices: Sequence[int]) -> "Sample":
        return replace(self, cells=[self.cells[index] for index in indices])

    def thinned(self, most_rows: int) -> "Sample":
        if len(self) <= most_rows:
            return self
        at = np.sort(np.random.default_rng(0).choice(len(self), most_rows, replace=False))
        cells = [each.take(at) for each in self.cells]
        return Sample(self.ids[at], self.labels[at], self.weights[at], cells)

    @property
    def n_bytes(self) -> int:
        return 16 * len(self) + sum(each.nbytes for each in self.cells)

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.labels.astype("<i4").data, zlib.crc32(self.ids.astype("<i8").data))


def sampled(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    marks: Sequence[Bookmark],
    draw: Draw,
    terms: Sequence[tuple[Term, int]],
) -> list[list[Sample]]:
    """For each partition, its batches' shares. A term comes with its column's position."""
    roles = draw.reader.roles
    unused = set(roles.features) if roles.matrix_width is None else set()
    unused -= {roles.features[position] for _, position in terms if unused}
    columns = [name for name in roles.columns if name not in unused]

    def from_partition(item: tuple[Partition, Bookmark]) -> list[Sample]:
        (partition, mark), parts = item, []
        for batch, labels, ids in draw.batches(workspace, partition, mark, columns):
            weights = roles.weights(batch, partition.name)
            at = np.flatnonzero(weights > 0)
            cells = [
                term.cells(roles.feature(batch, position), partition.name).take(at)
                for term, position in terms
            ]
            parts.append(Sample(ids[at], labels[at].astype(np.int32), weights[at], cells))
        return parts

    return list(ordered_map(from_partition, zip(partitions, marks, strict=True), threads))
