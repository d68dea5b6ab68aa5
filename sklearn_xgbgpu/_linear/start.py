"""The linear start as the ranks use it: the model, and the weights of its folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._data.block import Block
from .._kernels import linear as kernels
from .bags import Bags
from .model import LinearModel, Weights

# A token with weights for this share of the classes is quicker to add as a whole row.
_DENSE_SHARE = 0.15


class PackedWeights(NamedTuple):
    """`Weights` as multiples of `unit` in 16 bits. Common tokens have all classes."""

    codes: np.ndarray
    classes: np.ndarray
    edges: np.ndarray
    unit: np.float32

    @classmethod
    def of(cls, parts: Sequence[Weights], n_classes: int) -> "PackedWeights":
        """Put weights of the same tokens one below the other."""
        width, sizes = kernels.whole_lines(n_classes), np.diff([part.edges for part in parts])
        edges = np.cumsum(np.append(0, np.where(sizes < _DENSE_SHARE * width, sizes, width)))
        unit = np.float32(max(np.abs(part.values).max(initial=1) for part in parts) / 32_000)
        packed = cls(np.zeros(edges[-1], np.int16), np.zeros(edges[-1], np.uint16), edges, unit)
        for index, part in enumerate(parts):
            kernels.pack(tuple(part), index * sizes.shape[1], width, tuple(packed))
        return packed


class Tokenised(NamedTuple):
    """Some rows' bags, and for each row where its weights begin in `LinearStart.weights`."""

    bags: Bags
    first_tokens: np.ndarray


@dataclass(frozen=True)
class LinearStart:
    """Gives a row of the sample the margins of the weights that never saw it.

    On rows that a model has seen it makes almost no error, and the trees would learn nothing.

    Attributes
    ----------
    weights : those of the folds and then the model's, one below the other
    ids, folds : the sample's rows, by their rising positions among the training rows
    peak_bytes : of the job that fitted it
    """

    model: LinearModel
    weights: PackedWeights
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    peak_bytes: int = 0

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for array in (*self.weights, self.ids))

    def tokenised(self, blocks: Sequence[Block]) -> Tokenised:
        """Tokenise the training rows of these blocks, and find each one's fold."""
        model, columns = self.model, []
        for term, position in zip(model.terms, model.positions, strict=True):
            cells = [term.cells(block.feature(position), block.where) for block in blocks]
            columns.append(term.bags(pa.concat_arrays(cells)))
        ids = np.concatenate([block.ids for block in blocks])
        n_tokens = model.first_tokens[-1]
        firsts = np.full(len(ids), len(self.weights.edges) - 1 - n_tokens)
        if len(self.ids):
            at = self.ids[:-1].searchsorted(ids)
            firsts = np.where(self.ids[at] == ids, self.folds[at].astype(int) * n_tokens, firsts)
        return Tokenised(Bags.joined(columns, model.first_tokens), firsts)

    def margins(self, rows: Tokenised) -> np.ndarray:
        """Compute rows x classes."""
        margins = np.empty((len(rows.first_tokens), self.model.n_classes), np.float32)
        kernels.write_margins(tuple(rows.bags), rows.first_tokens, tuple(self.weights), margins)
        return margins
