"""Each row's likeliest classes, and the chance that each is right."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._boosting.scoring import correction_offsets
from .._model.model import Model

RANKED = np.dtype([("code", np.int32), ("probability", np.float32)])


def ranked(model: Model, probabilities: np.ndarray, k: int) -> np.ndarray:
    """Rows x k of `RANKED`. Ties go to the earlier class, as in `predict`. The argument is spent.

    In a calibrated model the prior correction picks the classes, and is then taken out of their
    probabilities. No one factor could make up for it: it flatters only the rare classes.
    """
    record, rows = model.record, np.arange(len(probabilities))
    undoing = totals = None
    if record.calibration_factor and record.prior_correction:
        offsets = correction_offsets(record.intercept).astype(float)
        undoing = np.exp(-record.calibration_factor * record.prior_correction * offsets)
        totals = np.einsum("ij,j->i", probabilities, undoing)
    top = np.empty((len(rows), k), RANKED)
    for rank in range(k):
        top["code"][:, rank] = codes = probabilities.argmax(axis=1)
        own = probabilities[rows, codes]
        top["probability"][:, rank] = own if undoing is None else own * undoing[codes] / totals
        probabilities[rows, codes] = -1
    return top


def as_columns(top: np.ndarray, labels_of: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    columns = {}
    for rank, of_rank in enumerate(top.T, 1):
        columns[f"prediction_{rank}"] = labels_of(of_rank["code"].copy())
        columns[f"probability_{rank}"] = of_rank["probability"].copy()
    return columns
