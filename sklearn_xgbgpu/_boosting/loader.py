"""A rank's first job: encoding its rows from the spool."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Handle, Workspace
from .._data.block import Block
from .._data.row_weights import Weighing
from .._data.rows import Rows
from .._data.schema import Schema
from .._data.spool import Share
from .._linear.start import LinearStart
from .._planning import host
from .._utils.threads import ordered_map
from .device import Device
from .linear_margins import LinearMargins

# More hold more in memory, which pays only where a GPU is waiting.
_MOST_THREADS = 8


@dataclass(frozen=True, kw_only=True)
class LoadTask:
    """What one rank loads, and how.

    Attributes
    ----------
    is_held_out : the validation rows were held out at random, so outliers' weights are capped
    hidden_shares : by position, the share of the training rows in which a column is emptied
    defers : the training rows' linear margins are left until they are needed
    uploads : rows go straight to the GPU, each block while the next are being encoded
    training_budget, validation_budget : the bytes of margins to keep in memory
    """

    training: Share
    validation: Share | None
    is_held_out: bool
    schema: Schema
    weighing: Weighing
    linear: LinearStart | None
    hidden_shares: Mapping[int, float]
    seed: int
    defers: bool
    uploads: bool
    block_rows: int
    threads: int
    training_budget: float
    validation_budget: float

    def hide(self, block: Block) -> Block:
        return block.hiding(self.hidden_shares, self.seed)


class RankRows(NamedTuple):
    training: Rows
    validation: Rows


@dataclass(frozen=True)
class Loaded:
    """The totals are 2 x class codes: of the training rows, and of the validation rows."""

    class_rows: np.ndarray
    weight_by_class: np.ndarray
    rows: Handle[RankRows]


def load(workspace: Workspace, _: Sequence[Partition], task: LoadTask) -> Loaded:
    """Encode the rank's training and validation rows, and keep them on its worker."""
    training = Rows(task.block_rows, task.training_budget)
    validation = Rows(task.block_rows, task.validation_budget)
    if task.linear and task.defers:
        training.deferred = LinearMargins(task.linear, task.training, workspace, task.hide)
    for rows, share in ((training, task.training), (validation, task.validation)):
        workspace.cleanup.callback(rows.features.close)
        workspace.cleanup.callback(rows.margins.close)
        if share:
            _fill(rows, share.blocks(workspace), task, is_training=rows is training)
    if len(training) >= host.ROWS_WORTH_A_TRIM:
        host.return_freed_memory()  # what encoding took would otherwise add to the peak
    n_codes = len((task.validation or task.training).classes)
    totals = training.by_class(n_codes, task.weighing.ceiling), validation.by_class(n_codes)
    class_rows, weight_by_class = np.stack(totals, axis=1)
    held = workspace.hold(RankRows(training, validation))
    return Loaded(class_rows.astype(np.int64), weight_by_class, held)


def _fill(rows: Rows, blocks: Iterator[Block], task: LoadTask, is_training: bool) -> None:
    schema, weighing, linear = task.schema, task.weighing, None if rows.deferred else task.linear
    step = schema.rows_at_once(linear.model.most_rows if linear else 2**31)

    def encode(block: Block) -> tuple[Any, ...]:
        weights, margins = block.weights, None
        if is_training:
            block = task.hide(block)
            weights = weights * weighing.class_weights.astype(np.float32)[block.codes]
        elif task.is_held_out:  # an outlier that chance has held out must not decide when to stop
            weights = weights.clip(0, weighing.class_ceilings[block.codes])
        if linear and is_training:
            margins = linear.margins(linear.tokenised([block]))
        elif linear:  # as a prediction will compute them
            margins = linear.model.margins(
                [*map(block.feature, linear.model.positions)], block.where
            )
        return schema.encode(block.batch(), block.roles, block.where), block.codes, weights, margins

    pieces = (
        block.take(slice(start, start + step)) if len(block) > step else block
        for block in blocks
        for start in range(0, len(block), step)
    )
    threads = task.threads if task.uploads else min(task.threads, _MOST_THREADS)
    with Device.opened(on_gpu=task.uploads, threads=1) as device:
        for features, *labelled in ordered_map(encode, pieces, threads):
            rows.append(device.xp.asarray(features) if task.uploads else features, *labelled)
        rows.finish()
