"""A batch of rows as a fit sees it, and the seeded draws of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from . import values
from .classes import codes_of
from .inputs import Roles

# The column that a spool adds: a hash of each row's cells, less its weight.
HASH = "__hash__"


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a stored batch. A column is copied only when it is asked for.

    Attributes
    ----------
    where : the name of the rows' partition
    ids : (rows,), their rising positions in the table
    classes : what `codes` are positions in
    at : (rows,), their positions in `stored`, unless they are all of its rows
    new_weights : (rows,), in place of the user's
    note : what the driver has to say about this block
    """

    stored: pa.RecordBatch
    roles: Roles
    where: str
    ids: np.ndarray
    classes: pa.Array = None
    at: np.ndarray | None = None
    new_weights: np.ndarray | None = None
    note: Any = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> "Block":
        """Keep the rows of a mask or a slice."""
        kept = np.arange(len(self))[rows] if isinstance(rows, slice) else np.flatnonzero(rows)
        at = kept if self.at is None else self.at[kept]
        weights = None if self.new_weights is None else self.new_weights[kept]
        return replace(self, ids=self.ids[kept], at=at, new_weights=weights)

    def copied(self) -> "Block":
        """Make a block that holds no other rows, to be sent. A pickled slice would carry them."""
        rows = self.take(slice(None))
        return replace(rows, stored=rows.stored.take(rows.at), at=None)

    def batch(self, names: Sequence[str] | None = None) -> pa.RecordBatch:
        """Get these columns, or the features."""
        batch = self.stored.select(list(self.roles.features if names is None else names))
        return batch if self.at is None else batch.take(self.at)

    def hiding(self, shares: Mapping[int, float], seed: int) -> "Block":
        """Empty the features at these positions, each in its share of the rows."""
        if not shares:
            return self
        at, arrays = np.arange(len(self)) if self.at is None else self.at, {}
        for position, name in enumerate(self.roles.columns):
            share, own_seed = shares.get(position), seed * 2**20 + position + 1
            is_hidden = uniform(self.ids, own_seed) < share if share else None
            arrays[name] = self.stored[name].take(pa.array(at, mask=is_hidden))
        return replace(self, stored=pa.record_batch(arrays), at=None)

    def column(self, name: str) -> pa.Array:
        """Get a column. Those of a matrix are named after their positions."""
        if self.roles.matrix_width and name.isdecimal():
            return self.roles.feature(self.batch(), int(name))
        return self.stored[name] if self.at is None else self.stored[name].take(self.at)

    def feature(self, position: int) -> pa.Array:
        is_matrix = self.roles.matrix_width is not None
        return self.column(str(position) if is_matrix else self.roles.features[position])

    @property
    def labels(self) -> pa.Array:
        return self.column(str(self.roles.label))

    @cached_property
    def codes(self) -> np.ndarray:
        return values.by_value(self.labels, lambda cells: codes_of(cells, self.classes), null=-1)

    @cached_property
    def weights(self) -> np.ndarray:
        if self.new_weights is not None:
            return self.new_weights
        if self.roles.weight is None or not len(self):
            return np.ones(len(self), np.float32)
        return self.roles.weights(self.batch([self.roles.weight]), self.where)

    @property
    def hashes(self) -> np.ndarray:
        return np.asarray(self.column(HASH))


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
