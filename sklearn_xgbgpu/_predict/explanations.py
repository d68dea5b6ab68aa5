"""SHAP values, under the user's column names and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from sklearn_xgbgpu_connectors.frames.memory import to_column

from .._data.classes import codes_of
from .._model.model import Model
from .._utils import xgboost_version

INTERCEPT = "(intercept)"
# XGBoost gives rows x classes x features at once, whichever classes are wanted.
_CELLS_AT_ONCE = 2**24


def contributions(
    model: Model, rows: xgboost.DMatrix, labels: Sequence[Any] | None, index: pd.Index | None
) -> pd.DataFrame:
    schema = model.schema
    if model.record.strategy == "shared" and xgboost_version.VERSION < (3, 4):
        raise NotImplementedError(
            f"XGBoost {xgboost.__version__} cannot explain shared trees. Upgrade it to 3.4, which "
            "needs Python 3.12, or fit with strategy='per_class'."
        )
    asked = None if labels is None else _codes(model, labels)
    to_columns = np.eye(len(schema.columns) + 1, dtype=np.float32)[[*schema.column_of_feature, -1]]
    step = max(1, _CELLS_AT_ONCE // (len(schema.classes) * len(to_columns)))
    values, codes = [to_columns[:0]], [np.zeros(0, int)]
    for start in range(0, rows.num_row(), step):
        part = rows.slice(np.arange(start, min(start + step, rows.num_row())))
        found = model.booster.predict(part, pred_contribs=True, strict_shape=True)
        if asked is None:
            own = model.booster.predict(part, output_margin=True).argmax(axis=1)[:, None]
        else:
            own = np.tile(asked, (len(found), 1))
        values.append(np.concatenate(np.take_along_axis(found, own[..., None], 1)) @ to_columns)
        codes.append(own.ravel())
    index = pd.RangeIndex(rows.num_row()) if index is None else index.to_flat_index()
    levels = index.repeat(1 if asked is None else len(asked)), model.classes[np.concatenate(codes)]
    return pd.DataFrame(
        np.concatenate(values),
        pd.MultiIndex.from_arrays(levels, names=[index.name, "class"]),
        [*(schema.names if schema.is_named else range(len(schema.columns))), INTERCEPT],
    )


def _codes(model: Model, labels: Sequence[Any]) -> np.ndarray:
    if isinstance(labels, str) or not np.ndim(labels) or not len(labels):
        raise TypeError(f"labels must be a list of classes, such as {model.classes[:2].tolist()}.")
    codes = codes_of(to_column(list(labels), "labels"), model.schema.classes)
    if codes.min() < 0:
        raise ValueError(f"labels has {list(labels)[codes.argmin()]!r}, which is not in classes_.")
    return codes
