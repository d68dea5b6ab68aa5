"""SHAP values and the linear start's weights, under the user's column names and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from sklearn_xgbgpu_connectors.frames.memory import to_column

from .._data.classes import codes_of
from .._data.inputs import Input
from .._linear.terms import Text
from .._model.model import Model
from .._utils import xgboost_version
from .predictor import Predictor

INTERCEPT = "(intercept)"
# XGBoost gives rows x classes x features at once, whichever classes are wanted.
_CELLS_AT_ONCE = 2**24


def contributions(predictor: Predictor, X: Any, labels: Sequence[Any] | None) -> pd.DataFrame:
    model, schema, data = predictor.model, predictor.model.schema, predictor.open(X)
    if model.record.strategy == "shared" and xgboost_version.VERSION < (3, 4):
        raise NotImplementedError(
            f"XGBoost {xgboost.__version__} cannot explain shared trees. Upgrade it to 3.4, which "
            "needs Python 3.12, or fit with strategy='per_class'."
        )
    asked = None if labels is None else _codes(model, labels)
    rows = predictor.to_dmatrix(data)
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
    table, explained = np.concatenate(values), np.concatenate(codes)
    n_each = 1 if asked is None else len(asked)
    if model.linear:  # XGBoost has counted its margins as part of the intercept
        parts = _linear_parts(predictor, data, explained.reshape(-1, n_each))
        table += np.column_stack([parts, -parts.sum(axis=1)])
    is_frame = isinstance(X, pd.DataFrame)
    index = X.index.to_flat_index() if is_frame else pd.RangeIndex(rows.num_row())
    levels = index.repeat(n_each), model.classes[explained]
    return pd.DataFrame(
        table,
        pd.MultiIndex.from_arrays(levels, names=[index.name, "class"]),
        [*(schema.names if schema.is_named else range(len(schema.columns))), INTERCEPT],
    )


def _linear_parts(predictor: Predictor, data: Input, codes: np.ndarray) -> np.ndarray:
    """Each column's margin, for rows x classes of `codes`: a row for each of its entries."""
    linear, n_columns = predictor.model.linear, len(predictor.model.schema.columns)
    assert linear is not None
    as_read = np.argsort(data.source.in_given_order(np.arange(len(codes))))
    parts, start = np.zeros((*codes.shape, n_columns), np.float32), 0
    for batch, roles, where in predictor.pieces(data):
        rows = as_read[start : (start := start + len(batch))]
        by_term = linear.margins_by_term(linear.arrays(batch, roles), where)
        for position, margins in zip(linear.positions, by_term, strict=True):
            parts[rows, :, position] += np.take_along_axis(margins, codes[rows], 1)
    return parts.reshape(-1, n_columns)


def token_weights(model: Model, label: Any) -> pd.DataFrame:
    [code], linear = _codes(model, [label], "label"), model.linear
    found: list[tuple[str, str, float]] = []
    if linear:
        weights = linear.weights.matrix(linear.n_classes)[:, [code]].toarray().ravel()
        for term, first in zip(linear.terms, linear.first_tokens, strict=False):
            if isinstance(term, Text):
                pairs = zip(term.names, weights[first:].tolist(), strict=False)
                found += [(term.column.name, token, weight) for token, weight in pairs if weight]
    table = pd.DataFrame(found, columns=["column", "token", "weight"])
    return table.sort_values("weight", ascending=False, kind="stable", ignore_index=True)


def _codes(model: Model, labels: Sequence[Any], what: str = "labels") -> np.ndarray:
    if isinstance(labels, str) or not np.ndim(labels) or not len(labels):
        raise TypeError(f"labels must be a list of classes, such as {model.classes[:2].tolist()}.")
    codes = codes_of(to_column(list(labels), what), model.schema.classes)
    if codes.min() < 0:
        raise ValueError(f"{what} has {list(labels)[codes.argmin()]!r}, which is not in classes_.")
    return codes
