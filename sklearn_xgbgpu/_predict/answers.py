"""A model's output as an answer: the likeliest classes and their chances, and named columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._boosting.scorer import correction_offsets
from .._model.model import Model, label_text

RANKED = np.dtype([("code", np.int32), ("probability", np.float32)])


def tilt_of(model: Model) -> np.ndarray:
    """Give what the prior correction and the class weights add to each class's margin."""
    record = model.record
    tilt = record.prior_correction * correction_offsets(record.intercept) + record.weight_margins
    return np.asarray(tilt * (record.calibration_factor or 1))


def ranked(model: Model, probabilities: np.ndarray, k: int) -> np.ndarray:
    """Give rows x k of `RANKED`, and spend the argument. Ties go to the earlier class.

    The prior correction and the class weights pick the classes, and are then taken out of their
    probabilities, since they flatter the rare ones.
    """
    record, rows = model.record, np.arange(len(probabilities))
    tilt = record.prior_correction * correction_offsets(record.intercept) + record.weight_margins
    undoing = np.exp(-tilt * (record.calibration_factor or 1))
    totals = np.einsum("ij,j->i", probabilities, undoing) if tilt.any() else 1
    top = np.empty((len(rows), k), RANKED)
    for rank in range(k):
        top["code"][:, rank] = codes = probabilities.argmax(axis=1)
        top["probability"][:, rank] = probabilities[rows, codes] * undoing[codes] / totals
        probabilities[rows, codes] = -1
    return top


def as_pandas(output: np.ndarray, classes: np.ndarray, index: Any) -> Any:
    """Turn codes into a series of labels, and probabilities or ranks into a frame."""
    if output.dtype.kind == "f":
        return pd.DataFrame(output, index, classes)
    frame = pd.DataFrame(_columns(output, pd.Series(classes).array.take), index, copy=False)
    return frame if output.dtype == RANKED else frame["prediction"]


def as_arrow(output: np.ndarray, classes: pa.Array) -> pa.RecordBatch:
    """Turn codes, probabilities or ranks into columns. The code -1 is a null."""
    if output.dtype.kind == "f":
        return pa.record_batch(list(output.T), list(map(label_text, classes.to_pylist())))
    return pa.record_batch(_columns(output, lambda at: classes.take(pa.array(at, mask=at < 0))))


def _columns(output: np.ndarray, labels_of: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    if output.dtype != RANKED:
        return {"prediction": labels_of(output)}
    columns = {}
    for rank, of_rank in enumerate(output.T, 1):
        columns[f"prediction_{rank}"] = labels_of(of_rank["code"].copy())
        columns[f"probability_{rank}"] = of_rank["probability"].copy()
    return columns
