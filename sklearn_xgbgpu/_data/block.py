"""A batch of rows as a fit sees it, and the seeded draws of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from . import values
from .classes import codes_of
from .inputs import Roles

# The columns that a spool adds: a hash of each row's cells, and a factor on its weight.
HASH, FACTOR = "__hash__", "__factor__"


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a stored batch. A column is copied only when it is asked for.

    Attributes
    ----------
    where : the name of the rows' partition
    ids : (rows,), their rising positions in the table
    classes : what `codes` are positions in
    at : (rows,), their positions in `stored`, unless they are all of its rows
    factors : (rows,), on the user's weights
    """

    stored: pa.RecordBatch
    roles: Roles
    where: str
    ids: np.ndarray
    classes: pa.Array | None = None
    at: np.ndarray | None = None
    factors: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> "Block":
        """Keep the rows of a mask or a slice."""
        at = np.arange(len(self))[rows] if self.at is None else self.at[rows]
        factors = None if self.factors is None else self.factors[rows]
        return replace(self, ids=self.ids[rows], at=at, factors=factors)

    def batch(self, names: Sequence[str] | None = None) -> pa.RecordBatch:
        """Get these columns, or the features."""
        batch = self.stored.select(list(self.roles.features if names is None else names))
        return batch if self.at is None else batch.take(self.at)

    def hiding(self, shares: Mapping[int, float], seed: int) -> "Block":
        """Empty the features at these positions, each in its share of the rows."""
        if not shares:
            return self
        batch = self.batch(self.roles.columns)
        for position, share in shares.items():
            is_hidden = uniform(self.ids, seed * 2**20 + position + 1) < share
            kept = batch[position].take(pa.array(np.arange(len(self)), mask=is_hidden))
            batch = batch.set_column(position, self.roles.features[position], kept)
        return replace(self, stored=batch, at=None)

    def column(self, name: str) -> pa.Array:
        """Get a column. Those of a matrix are named after their positions."""
        if self.roles.matrix_width and name.isdecimal():
            return self.roles.feature(self.batch(), int(name))
        return self.batch([name])[0]

    def feature(self, position: int) -> pa.Array:
        is_matrix = self.roles.matrix_width is not None
        return self.column(str(position) if is_matrix else self.roles.features[position])

    @property
    def labels(self) -> pa.Array:
        return self.column(str(self.roles.label))

    @cached_property
    def codes(self) -> np.ndarray:
        distinct, indices = values_and_indices(self.labels)
        return np.asarray(codes_of(distinct, self.classes)[indices], np.int32)

    @cached_property
    def weights(self) -> np.ndarray:
        weights = np.ones(len(self), np.float32)
        if self.roles.weight is not None and len(self):
            weights = self.roles.weights(self.batch([self.roles.weight]), self.where)
        return weights if self.factors is None else weights * self.factors

    @property
    def hashes(self) -> np.ndarray:
        return np.array(self.column(HASH))


def values_and_indices(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Split cells into a few values and each cell's position among them, which is -1 for null."""
    if not pa.types.is_dictionary(array.type):
        array = values.decoded(array)
        array = (array.cast(pa.int8()) if array.type == pa.null() else array).dictionary_encode()
    return array.dictionary, np.asarray(array.indices.cast(pa.int32()).fill_null(-1))


def uniform(keys: np.ndarray, seed: int = 0) -> np.ndarray:
    """Give each integer a number in [0, 1), so that a draw does not depend on who makes it."""
    salt = pd.util.hash_array(np.array([seed], np.uint64))
    return np.asarray((pd.util.hash_array(keys.astype(np.uint64) ^ salt) >> 11) * 2.0**-53)


def class_rates(class_rows: np.ndarray, most_rows: float) -> np.ndarray:
    """Find the share of each class to draw: the rare ones whole, and of the others equally many."""
    ordered = np.sort(class_rows)
    # The rows that would be taken if each of these sizes were the cap.
    taken = np.cumsum(ordered) + ordered * np.arange(len(ordered))[::-1]
    cap = np.interp(most_rows, [0, *taken], [0, *ordered])
    return np.asarray(np.minimum(1, cap / np.maximum(class_rows, 1)))
