"""A sample of the validation rows on the driver, for the drift baseline and for calibration."""

from dataclasses import replace

import numpy as np

from sklearn_xgbgpu_connectors.errors import DataError

from .._backends.base import Session
from .._boosting.scorer import correction_offsets, has_weight
from .._data.block import Block
from .._data.profile import ColumnProfile
from .._linear.model import LinearModel
from .._model import calibration
from .._model.drift import UNKNOWN, Counts, Watch
from .._model.model import Model
from .dataset import Dataset
from .origin import Origin

# More rows would not make a share or one factor any surer.
_MOST_ROWS, _MOST_VALUES = 2**15, 2**24
# With fewer validation rows, training's say more about a share.
_FEWEST_ROWS_FOR_SHARES = 200


def drift_baseline(
    session: Session, data: Dataset, linear: LinearModel | None, origin: Origin
) -> list[dict[str, float]]:
    """Measure what is usual in each column, for `Watch` to compare later rows with."""
    schema, profiles = data.schema, list(data.profile.columns.values())
    if schema.is_sparse or not profiles:
        return []
    usual = [_of_profile(profile, data.profile.n_rows) for profile in profiles]
    for now, before in zip(usual, origin.usual, strict=False):
        now["smallest"] = float(np.fmin(now["smallest"], before["smallest"]))
        now["largest"] = float(np.fmax(now["largest"], before["largest"]))
    read = [
        at for at, each in enumerate(schema.columns) if at in schema.categories or not each.family
    ]
    if not read:
        return usual
    has_enough = data.n_val_rows >= _FEWEST_ROWS_FOR_SHARES
    spool = data.validation if data.validation and has_enough else data.training

    def count(block: Block) -> list[dict[int, Counts]]:
        watch = Watch(schema, linear, (), read)
        watch.see(block.batch(), block.roles, block.where)
        return [watch.counts]

    watch = Watch(schema, linear, (), read)
    watch.add(*spool.gather(session, count, _MOST_ROWS / len(spool)))
    for at, counts in watch.counts.items():
        usual[at] |= {share: counts.shares[share] for share in ("unseen", "missing")}
        if at in schema.closed_columns:  # held-out rows gave their categories to the schema
            usual[at]["unseen"] = max(usual[at]["unseen"], profiles[at].new_share)
    return usual


def _of_profile(profile: ColumnProfile, n_rows: int) -> dict[str, float]:
    ends = {"smallest": float(profile.smallest), "largest": float(profile.largest)}
    shares = {"unseen": 0.0, "missing": 1 - profile.n_numbers / n_rows}
    return UNKNOWN | shares | (ends if profile.n_numbers else {})


def calibration_sample(session: Session, data: Dataset) -> list[Block]:
    """Fetch some validation rows before training, since ranks that are stopped cannot answer."""
    if not (spool := data.validation):
        return []
    ceilings = data.weighing.class_ceilings if data.split.held_at_random else None

    def of_block(block: Block) -> list[Block]:
        weights = block.weights
        if ceilings is not None:  # as in the scores, one outlier must not decide
            weights = np.minimum(weights, ceilings[block.codes])
        return [replace(block, new_weights=weights).copied()]

    a_row = data.schema.n_features * data.density + sum(
        c.width for c in data.profile.columns.values()
    )
    n_rows = min(_MOST_ROWS, max(2**11, _MOST_VALUES / (1 + a_row)))
    blocks: list[Block] = spool.gather(session, of_block, n_rows / len(spool))[0]
    return blocks


def calibrated(model: Model, sample: list[Block]) -> Model:
    """Apply the factor that gives the sample its least log loss, before the prior correction."""
    intercept, n_rows, weight = model.record.intercept, 0, 0.0
    correction = model.record.prior_correction * correction_offsets(intercept)
    correction += model.record.weight_margins
    losses = np.zeros(len(calibration.FACTORS))
    for block in sample:
        weights = block.weights * np.isin(block.codes, np.flatnonzero(has_weight(intercept)))
        codes, first = np.minimum(block.codes, len(intercept) - 1), 0
        n_rows, weight = n_rows + int((weights > 0).sum()), weight + weights.sum(dtype=float)
        for found in model.outputs([(block.batch(), block.where)], block.roles, True, "cpu"):
            span = slice(first, first := first + len(found))
            losses += calibration.losses(found, correction, codes[span]) @ weights[span]
    if not weight:
        raise DataError(
            "`calibration` found no validation row with weight in a class that has weight in "
            "training. Pass `X_val` and `y_val` with such rows."
        )
    return model.calibrated(calibration.best_factor(losses * n_rows / weight))
