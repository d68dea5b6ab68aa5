"""Passes over some validation rows: for what is usual in each column, and for calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Session, Workspace
from .._boosting.scoring import correction_offsets, has_weight
from .._data.drawing import Draw
from .._data.profile import ColumnProfile
from .._data.reading import Bookmark
from .._model import calibration
from .._model.drift import UNKNOWN, Counts, Watch
from .._model.model import Model
from .._utils.threads import openmp_threads
from .profiling import DataSummary, Table
from .starting import Start

# More would not make a share or one factor any surer.
_MOST_ROWS = 2**15
# With fewer validation rows, training's say more about a share.
_FEWEST_ROWS_FOR_SHARES = 200


def _draw(data: DataSummary, of_validation: bool) -> tuple[Table, Draw]:
    table = data.tables[-1 if of_validation else 0]
    rate = _MOST_ROWS / (data.n_val_rows if of_validation else data.n_rows)
    rates = np.full(len(table.reader.classes), rate)
    return table, Draw(table.reader, rates, of_validation and len(data.tables) == 1)


def usual_values(
    session: Session, data: DataSummary, start: Start, earlier: Model | None
) -> list[dict[str, float]]:
    """What `Watch` compares with. Only columns that are not plain numbers are read again."""
    profiles, columns = list(data.tables[0].profile.columns.values()), start.schema.columns
    if start.schema.is_sparse or not profiles:
        return []
    usual = [_of_profile(profile, data.tables[0].n_rows) for profile in profiles]
    read = [at for at, column in enumerate(columns) if column.categories or not column.family]
    for at, counts in (_counted(session, data, start, read) if read else {}).items():
        usual[at] |= counts.shares
        if at in start.schema.closed_columns:  # held-out rows gave their categories to the schema
            usual[at]["unseen"] = max(usual[at]["unseen"], profiles[at].new_share)
    for now, before in zip(usual, earlier.record.usual if earlier else (), strict=False):
        now["smallest"] = float(np.fmin(now["smallest"], before["smallest"]))
        now["largest"] = float(np.fmax(now["largest"], before["largest"]))
    return usual


def _counted(
    session: Session, data: DataSummary, start: Start, positions: list[int]
) -> dict[int, Counts]:
    table, draw = _draw(data, data.n_val_rows >= _FEWEST_ROWS_FOR_SHARES)
    linear = start.linear

    def count() -> dict[int, Counts]:
        watch = Watch(start.schema, linear, (), positions)
        watch.add(session.map(_count, table.partitions, draw, watch, notes=table.marks))
        return watch.counts

    if table is not data.tables[0] or start.schema is not data.schema:
        return count()
    key = "usual", draw.of_held, linear and (linear.positions, linear.sample)
    return data.reuse.given(*key).remembered(count)


def _of_profile(profile: ColumnProfile, n_rows: int) -> dict[str, float]:
    ends = {"smallest": float(profile.smallest), "largest": float(profile.largest)}
    shares = {"unseen": 0.0, "missing": 1 - profile.n_numbers / n_rows}
    return UNKNOWN | shares | (ends if profile.n_numbers else {})


def _count(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    marks: Sequence[Bookmark],
    draw: Draw,
    watch: Watch,
) -> list[dict[int, Counts]]:
    roles, watch = draw.reader.roles, replace(watch, counts={})
    features = roles.features
    if roles.matrix_width is None:
        features = tuple(features[at] for at in watch.positions)
    columns = replace(roles, features=features).columns
    for partition, mark in zip(partitions, marks, strict=True):
        for batch, *_ in draw.batches(workspace, partition, mark, columns):
            watch.see(batch, roles, partition.name)
    return [watch.counts, *({} for _ in partitions[1:])]


def calibrated(session: Session, data: DataSummary, model: Model) -> Model:
    """With the factor that gives the validation rows their least log loss, before correction."""
    table, draw = _draw(data, of_validation=True)
    arguments = draw, model, data.weighing.class_ceilings
    sums = np.sum(session.map(_losses, table.partitions, *arguments, notes=table.marks), axis=0)
    n_rows, weight, losses = sums[0], sums[1], sums[2:]
    if not weight:
        raise DataError(
            "`calibration` found no validation row with weight in a class that has weight in "
            "training. Pass `X_val` and `y_val` with such rows."
        )
    return model.calibrated(calibration.best_factor(losses * n_rows / weight))


def _losses(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    marks: Sequence[Bookmark],
    draw: Draw,
    model: Model,
    ceilings: np.ndarray,
) -> list[np.ndarray]:
    """For each partition: its rows, their weight, and their loss under each factor."""
    roles, record = draw.reader.roles, model.record
    correction = record.prior_correction * correction_offsets(record.intercept)
    learned = np.flatnonzero(has_weight(record.intercept))
    sums = np.zeros((len(partitions), 2 + len(calibration.FACTORS)))
    with openmp_threads(threads):
        for partition, mark, own in zip(partitions, marks, sums, strict=True):
            for batch, codes, _ in draw.batches(workspace, partition, mark, roles.columns):
                weights = roles.weights(batch, partition.name) * np.isin(codes, learned)
                codes, first = np.minimum(codes, len(correction) - 1), 0
                if draw.of_held:  # as in the scores, one outlier must not decide
                    weights = np.minimum(weights, ceilings[codes])
                own[:2] += np.count_nonzero(weights), weights.sum(dtype=float)
                for found in model.outputs([(batch, partition.name)], roles, True, "cpu"):
                    span = slice(first, first := first + len(found))
                    losses = calibration.losses(found, correction, codes[span])
                    own[2:] += (losses * weights[span]).sum(axis=1)
    return list(sums)
