"""Counts of distinct values, which merge."""

import numpy as np
import pyarrow as pa


class ValueCounts:
    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._n_merged = 0

    def add_counts(self, values: pa.Array, counts: pa.Array) -> None:
        self._tables.append(pa.table({"value": values, "count": counts}))
        # Merging only when the backlog has doubled keeps the total work linear.
        if sum(map(len, self._tables)) > 2 * self._n_merged + 2**16:
            self._merge()

    def update(self, other: "ValueCounts") -> None:
        for table in other._tables:
            self.add_counts(*table.columns)

    @property
    def at_least(self) -> int:
        """A cheap lower bound on the number of distinct values."""
        return self._n_merged

    @property
    def n_bytes(self) -> int:
        return sum(table.nbytes for table in self._tables)

    def counts(self) -> np.ndarray:
        """In no order."""
        return self._merge()["count"].to_numpy() if self._tables else np.zeros(0, np.int64)

    def sorted(self) -> tuple[pa.Array, np.ndarray]:
        if not self._tables:
            return pa.array([], pa.large_string()), np.zeros(0, np.int64)
        table = self._merge().sort_by("value")
        return table["value"].combine_chunks(), table["count"].to_numpy()

    def _merge(self) -> pa.Table:
        if len(self._tables) == 1 and self._n_merged:
            return self._tables[0]
        table = pa.concat_tables(self._tables, promote_options="permissive")
        summed = table.group_by("value", use_threads=False).aggregate([("count", "sum")])
        self._tables = [summed.rename_columns({"count_sum": "count"})]
        self._n_merged = len(summed)
        return self._tables[0]
