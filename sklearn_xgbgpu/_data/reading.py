"""A partition's batches, with each row's class code and whether it is held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .classes import codes_of
from .holdout import Holdout
from .inputs import Roles
from .profile import Profile


@dataclass(frozen=True)
class Bookmark:
    """What the profile knows of a partition: its length, and the rows before it."""

    n_rows: int
    rows_before: int
    # Only for a holdout.
    class_rows_before: np.ndarray | None


def bookmarks(profile: Profile, classes: pa.Array, holdout: Holdout | None) -> list[Bookmark]:
    marks, seen, before = [], np.zeros(len(classes), np.int64), 0
    for partition, n_rows in zip(profile.partitions, profile.row_counts, strict=True):
        marks.append(Bookmark(n_rows, before, seen.copy() if holdout else None))
        before += n_rows
        if holdout:
            seen[codes_of(partition.labels, classes)] += partition.rows
    return marks


@dataclass(frozen=True)
class Reader:
    roles: Roles
    classes: pa.Array
    holdout: Holdout | None

    def batches(
        self, partition: Partition, mark: Bookmark, columns: Sequence[str], stop: int
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray, np.ndarray]]:
        """The first `stop` rows, as (batch, class codes, held-out mask)."""
        seen = None if mark.class_rows_before is None else mark.class_rows_before.copy()
        n_read = 0
        for batch in partition.batches(columns):
            codes = codes_of(self.roles.labels(batch), self.classes)
            if n_read + len(batch) > mark.n_rows or codes.min() < 0:
                break
            held = np.zeros(len(codes), bool)
            if self.holdout and seen is not None:
                held = self.holdout.select(codes, seen)
            yield batch.slice(0, stop - n_read), codes[: stop - n_read], held[: stop - n_read]
            n_read += len(batch)
            if n_read >= stop:
                return
        if n_read < stop:
            raise RuntimeError(
                f"{partition.name} changed between two reads. Fit on data that nothing writes to."
            )
