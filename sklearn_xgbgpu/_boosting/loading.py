"""A rank's first job: reading and encoding its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Handle, Workspace
from .._data.deferred import DeferredMargins
from .._data.reuse import Reuse
from .._data.rows import Rows, Shard
from .._data.schema import Schema
from .._data.weighing import Weighing
from .._planning import host
from .._planning.buffers import CELLS_AT_ONCE_ON_A_GPU
from . import collective
from .device import Device

# Threads, and the values that each decodes at once. More of either holds more in memory, which pays
# only where a GPU is waiting.
_MOST_READING_THREADS, _MOST_VALUES_A_THREAD = 8, 2**24


@dataclass(frozen=True)
class LoadTask:
    schema: Schema
    weighing: Weighing
    block_rows: int
    threads: int
    shards: Sequence[Shard]
    reuse: Reuse
    # Whether rows go straight to the GPU, each batch while the next are being encoded.
    uploads: bool
    # The bytes of the linear start's margins to keep in memory, for training and for validation.
    margin_budgets: tuple[float, float]
    # For the rank that starts it.
    tracker: collective.Tracker | None


class RankRows(NamedTuple):
    training: Rows
    validation: Rows
    # For the matrix that is built from them.
    reuse: Reuse


@dataclass(frozen=True)
class Loaded:
    """The totals are 2 x class codes: of the training rows, and of the validation rows."""

    class_rows: np.ndarray
    weight_by_class: np.ndarray
    rows: Handle[RankRows]
    tracker: Handle | None


def load(workspace: Workspace, partitions: Sequence[Partition], task: LoadTask) -> Loaded:
    """The first shard is for training, less its held-out rows. A second is for validation."""
    tracker = collective.launch_tracker(workspace, task.tracker) if task.tracker else None
    n_first = len(task.shards[0].pieces)
    reuse = task.reuse.given(task.block_rows)
    both = reuse.borrowed(
        lambda: _read(workspace, partitions[:n_first], task.shards[0], task, 0),
        lambda pair: sum(rows.n_bytes for rows in pair),
        workspace.cleanup,
    )
    training, validation = (rows.copy() for rows in both)
    # An outlier that chance has held out must not decide when to stop.
    validation.weights = validation.weights.clip(0, task.weighing.class_ceilings[validation.labels])
    for shard in task.shards[1:]:
        validation, _ = _read(workspace, partitions[n_first:], shard, task, 1)
    factors = task.weighing.class_weights.astype(np.float32)
    if (factors != 1).any():
        training.weights = training.weights * factors[training.labels]
    if len(training) >= host.ROWS_WORTH_A_TRIM:
        host.return_freed_memory()  # what reading took would otherwise add to the peak
    sets = training, validation
    for rows in sets:
        workspace.cleanup.callback(rows.features.close)
        workspace.cleanup.callback(rows.margins.close)
    n_codes = len(task.shards[-1].reader.classes)
    totals = training.by_class(n_codes, task.weighing.ceiling), validation.by_class(n_codes)
    class_rows, weight_by_class = np.stack(totals, axis=1)
    return Loaded(
        class_rows.astype(np.int64),
        weight_by_class,
        workspace.hold(RankRows(*sets, reuse.given(task.weighing.class_weights.tobytes()))),
        tracker,
    )


def _read(
    workspace: Workspace, partitions: Sequence[Partition], shard: Shard, task: LoadTask, index: int
) -> tuple[Rows, Rows]:
    deferred = DeferredMargins(shard.linear) if shard.linear and shard.defers else None
    budgets = task.margin_budgets
    sets = Rows(task.block_rows, budgets[index], deferred), Rows(task.block_rows, budgets[1])
    limits = min(task.threads, _MOST_READING_THREADS), _MOST_VALUES_A_THREAD
    if task.uploads:
        limits = task.threads, CELLS_AT_ONCE_ON_A_GPU
    with Device.opened(on_gpu=task.uploads, threads=1) as device:
        for parts in shard.encoded(partitions, task.schema, *limits, workspace.raise_if_cancelled):
            for rows, (features, *labelled) in zip(sets, parts, strict=False):
                rows.append(device.xp.asarray(features) if task.uploads else features, *labelled)
        for rows in sets:
            rows.finish()
    return sets
