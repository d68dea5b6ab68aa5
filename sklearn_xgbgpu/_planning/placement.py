"""Which rows each rank trains on, and which worker plays each rank."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment


class Piece(NamedTuple):
    partition: int
    start: int
    stop: int


def split_evenly(row_counts: Sequence[int], n_ranks: int) -> list[list[Piece]]:
    """Cut the rows into consecutive runs that differ in length by one at most.

    The split depends on the row counts alone. If it followed where partitions happen to lie, the
    quantile sketch, and so the model, would differ between identical fits.
    """
    ends = np.cumsum(row_counts, dtype=np.int64)
    starts = ends - row_counts
    total = int(sum(row_counts))
    shards = []
    for rank in range(n_ranks):
        low = np.maximum(starts, total * rank // n_ranks)
        high = np.minimum(ends, total * (rank + 1) // n_ranks)
        shards.append(
            [
                Piece(int(index), int(low[index] - starts[index]), int(high[index] - starts[index]))
                for index in np.flatnonzero(low < high)
            ]
        )
    return shards


def assign_runs(
    row_counts: Sequence[int | None], holders: Sequence[Collection[int]], n_workers: int
) -> dict[int, slice]:
    """Give each worker a run of whole partitions to read, of about equally many rows."""
    sizes = np.array([1] * len(row_counts) if None in row_counts else row_counts, int)
    targets = np.linspace(0, sizes.sum(), n_workers + 1)[1:-1]
    ends = np.searchsorted(sizes.cumsum() - sizes / 2, targets, "right").tolist()
    runs = [range(*span) for span in pairwise([0, *ends, len(sizes)])]
    workers = match_workers([[Piece(at, 0, sizes[at]) for at in run] for run in runs], holders)
    return {worker: slice(run.start, run.stop) for worker, run in zip(workers, runs, strict=True)}


def match_workers(shards: list[list[Piece]], holders: Sequence[Collection[int]]) -> list[int]:
    """Give each rank a worker, such that the most rows are already where they are needed."""
    rows_in_place = 0.5 * np.eye(len(shards)) / len(shards)  # ties keep the workers' order
    for rank, pieces in enumerate(shards):
        for piece in pieces:
            for worker in holders[piece.partition]:
                if worker < len(shards):
                    rows_in_place[rank, worker] += piece.stop - piece.start
    return list(linear_sum_assignment(rows_in_place, maximize=True)[1].tolist())
