"""The linear start as the ranks use it: the model, and the weights of its folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._data.block import Block
from .bags import Bags
from .model import LinearModel, Weights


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
    weights: Weights
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    peak_bytes: int = 0

    @property
    def n_bytes(self) -> int:
        return self.weights.n_bytes + self.ids.nbytes

    def tokenised(self, blocks: Sequence[Block], is_training: bool) -> Tokenised:
        """Tokenise the rows of these blocks, and find each one's fold."""
        model, columns = self.model, []
        for term, at in zip(model.terms, model.positions, strict=True):
            cells = [term.cells(block.feature(at), block.where) for block in blocks]
            columns.append(term.bags(pa.concat_arrays(cells)))
        ids = np.concatenate([block.ids for block in blocks])
        n_tokens = model.first_tokens[-1]
        firsts = np.full(len(ids), len(self.weights.edges) - 1 - n_tokens)
        if is_training and len(self.ids):
            at = self.ids[:-1].searchsorted(ids)
            firsts = np.where(self.ids[at] == ids, self.folds[at].astype(int) * n_tokens, firsts)
        return Tokenised(Bags.joined(columns, model.first_tokens), firsts)

    def margins(self, rows: Tokenised, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Compute rows x classes."""
        margins = np.zeros((len(rows.first_tokens[at]), self.model.n_classes), np.float32)
        bags = rows.bags._replace(of_rows=rows.bags.of_rows[at])
        self.weights.add_margins(bags, rows.first_tokens[at], margins)
        return margins
