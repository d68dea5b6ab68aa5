"""Validation by time or by group: one source, read as two.

Each row has a key, its time or a hash of its group, and the rows with the highest keys are held
out. The fit takes them as it takes `X_val`, so nothing that it learns can have seen them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Session, Workspace
from .._utils.threads import ordered_map
from . import names, values
from .inputs import Input, Roles

BY_TIME, BY_GROUP = "validation_by_time", "validation_by_group"
# The cut is chosen on about this many rows.
_SAMPLED_ROWS = 2**18


@dataclass(frozen=True)
class Key:
    """`by` is the argument that named the column. `roles` has that column as its only feature."""

    by: str
    name: str
    roles: Roles
    seed: int

    def of(self, batch: pa.RecordBatch, where: str) -> np.ndarray:
        """(rows,): NaN where the value is missing, which no cut holds out."""
        array = self.roles.feature(batch, int(self.name) if self.roles.matrix_width else 0)
        family = values.family_of(array, f"Column {self.name!r} in {where}")
        if family is None:
            return np.full(len(array), np.nan)
        if self.by == BY_GROUP and family != values.VECTOR:
            text = names.as_text(array).cast(pa.large_binary())
            hashes = pd.util.hash_array(text.to_numpy(zero_copy_only=False))
            keys = pd.util.hash_array(hashes ^ np.uint64(self.seed)) >> np.uint64(11)
            return np.where(np.asarray(text.is_valid()), keys, np.nan)
        if family == values.TEXT:
            for kind in (values.DATE, values.ZONED_DATE):
                if (dates := values.as_dates(array, kind)) is not None:
                    return values.as_numbers(dates)
        if family in (values.TEXT, values.BYTES, values.VECTOR):
            wanted = "dates, ISO 8601 text or numbers" if self.by == BY_TIME else "single values"
            raise DataError(
                f"`{self.by}` has column {self.name!r}, which is {family} in {where} (first value "
                f"{values.first_value(array)}). Convert it to {wanted}."
            )
        return values.as_numbers(array).astype(np.float64)


@dataclass(frozen=True)
class Cut:
    """Holds out the keys from `lowest` up, but for those in `spared`."""

    key: Key
    lowest: float
    spared: tuple[float, ...]

    def holds_out(self, batch: pa.RecordBatch, where: str) -> np.ndarray:
        keys = self.key.of(batch, where)
        return np.asarray((keys >= self.lowest) & ~np.isin(keys, self.spared))

    def sides(self, staged: Input) -> tuple[Input, Input]:
        """The rows to train on, and the held-out ones."""

        def side(is_held: bool) -> Input:
            own: dict[str, Any] = {"n_rows": None, "cut": self, "is_held": is_held}
            partitions = tuple(_Side(**vars(whole) | own) for whole in staged.source.partitions)
            return replace(staged, source=replace(staged.source, partitions=partitions))

        return side(False), side(True)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Side(Partition):
    """Backends move a partition by changing its fields, which a wrapper would hide from them."""

    cut: Cut
    is_held: bool

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        needed = list(dict.fromkeys([*columns, *self.cut.key.roles.columns]))
        for batch in super().batches(needed):
            rows = np.flatnonzero(self.cut.holds_out(batch, self.name) == self.is_held)
            if len(rows):
                yield batch if len(rows) == len(batch) else _taken(batch, rows)


def _taken(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    arrays = [values.taken(array, rows) for array in batch.columns]
    return pa.record_batch(arrays, names=batch.schema.names)


def find_cut(session: Session, staged: Input, key: Key, fraction: float) -> Cut:
    """Between two keys, where the share of the rows above comes nearest to `fraction`."""
    partitions = staged.source.partitions
    counts = [partition.n_rows or 0 for partition in partitions]
    if any(partition.n_rows is None for partition in partitions):
        lengths = session.map(_sample_keys, partitions, key, 0.0, notes=[0] * len(partitions))
        counts = [n_rows for n_rows, _ in lengths]
    firsts, rate = np.cumsum([0, *counts]).tolist(), _SAMPLED_ROWS / max(sum(counts), 1)
    parts = session.map(_sample_keys, partitions, key, rate, notes=firsts)
    sample = np.concatenate([[], *(keys for _, keys in parts)])
    keys, rows = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(keys) < 2:
        raise DataError(
            f"`{key.by}` has column {key.name!r}, which has too few different values to divide the "
            "rows by. Name another, or pass `X_val` and `y_val`."
        )
    wanted = fraction * len(sample)
    # One large group would otherwise take most of the rows out of training.
    is_spared = (rows > max(2 * wanted, int(rows.min()))) & (key.by == BY_GROUP)
    spared, keys, rows = keys[is_spared], keys[~is_spared], rows[~is_spared]
    held = rows[::-1].cumsum()[: len(rows) - (not len(spared))]  # one key always trains
    return Cut(key, keys[-1 - np.abs(held - wanted).argmin()], tuple(spared))


def _sample_keys(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    firsts: Sequence[int],
    key: Key,
    rate: float,
) -> list[tuple[int, np.ndarray]]:
    """Each partition's length and drawn keys. A row's position in the source decides its draw."""

    def sample(item: tuple[Partition, int]) -> tuple[int, np.ndarray]:
        (partition, first), n_rows, drawn = item, 0, [np.zeros(0)]
        for batch in partition.batches(key.roles.columns):
            workspace.raise_if_cancelled()
            if rate:
                ids = first + n_rows + np.arange(len(batch))
                is_drawn = pd.util.hash_array(ids) * 2.0**-64 <= rate
                drawn.append(key.of(batch, partition.name)[is_drawn])
            n_rows += len(batch)
        return n_rows, np.concatenate(drawn)

    return list(ordered_map(sample, zip(partitions, firsts, strict=True), threads))
