"""Shared trees that look one column's categories up, with a leaf for each that is still wrong.

A sketch of the gradient cannot tell thousands of categories apart, since each favours classes of
its own. A leaf's values can, so these trees search for no splits at all.
"""

from typing import Any

import numpy as np

from ..._data.kinds.categories import RankedCategory
from ..._data.schema import Schema
from ..._trees.tree import Tree
from ..collective import summed
from ..rows_by_class import RowsByClass

# A searched tree earns a column its share of the gain, squared, times this. At most one lookup.
_LOOKUPS_A_TREE = 2.0


class Lookups:
    """Gives a column a round of its own as often as the searched trees find it useful."""

    def __init__(self, schema: Schema, most_leaves: int) -> None:
        self._schema, self._most_leaves = schema, most_leaves
        self._is_large = np.array([isinstance(column, RankedCategory) for column in schema.columns])
        self._credit = np.zeros(len(schema.columns))

    @property
    def is_due(self) -> bool:
        return bool(self._most_leaves and self._credit.max() >= 1)

    def earn_credit(self, tree: Tree) -> None:
        gain = np.bincount(self._schema.column_of_feature, tree.gain_by_feature)
        shares = self._is_large * gain / (gain.sum() or 1)
        self._credit += np.minimum(_LOOKUPS_A_TREE * shares**2, 1)

    def spend_credit(self) -> None:
        self._credit[self._credit.argmax()] -= 1

    def grow(self, rows: RowsByClass, importance: Any, gradient: Any, hessian: Any) -> Tree:
        """Build a tree in which categories of little `importance` share their neighbours' leaf.

        The three arrays are (rows,). `gradient` and `hessian` only give the splits their gains.
        """
        index = int(self._credit.argmax())
        categories = self._schema.categories[index].categories
        device, per_row = rows.device, (importance, gradient, hessian)
        # The first features are the columns. Codes are shifted by one, for the -1 of the missing.
        slots = device.xp.concatenate(
            [part[:, index].astype(np.int64) + 1 for part in rows.features]
        )
        sums = [device.kernels.sum_by_index(slots, each, len(categories) + 1) for each in per_row]
        totals = summed(device.to_host(device.xp.stack(sums)))
        edges = interval_edges(totals[0], self._most_leaves)
        gradients, covers = np.add.reduceat(totals[1:], edges[:-1], axis=1)
        thresholds = edges - 1.5  # shifted back, and between two codes
        return Tree.of_intervals(index, thresholds, gradients, covers, self._schema.n_features)


def interval_edges(importance: np.ndarray, most_intervals: int) -> np.ndarray:
    """Return edges that let the most important slots stand alone, and join those between."""
    ranked = np.argsort(-importance, kind="stable")[: np.count_nonzero(importance)]
    candidates = np.concatenate(
        [[0, len(importance)], np.column_stack([ranked, ranked + 1]).ravel()]
    )
    _, first_seen = np.unique(candidates, return_index=True)
    return np.sort(candidates[np.sort(first_seen)[: most_intervals + 1]])
