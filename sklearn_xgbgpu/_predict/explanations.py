"""SHAP values and the linear start's weights, under the user's column names and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames.in_memory import to_column

from .._data.classes import codes_of
from .._data.inputs import Roles
from .._kernels.shapley import shapley_values
from .._linear.terms import TextTerm
from .._model.model import Model
from .._trees.nodes import Nodes
from .._utils.threads import openmp_limit, openmp_threads, ordered_map
from .predictor import Predictor

INTERCEPT = "(intercept)"
# A thread's task. Sparse rows become dense, so there must not be many.
_ROWS_AT_ONCE = 512


def contributions(predictor: Predictor, X: Any, labels: Sequence[Any] | None) -> pd.DataFrame:
    model, schema, data = predictor.model, predictor.model.schema, predictor.open(X)
    asked = None if labels is None else _codes(model, labels)
    n_each, width = 1 if asked is None else len(asked), len(schema.columns) + 1
    pieces = (
        (part, roles, where)
        for batch, roles, where in predictor.pieces(data)
        for part in (batch.slice(at, _ROWS_AT_ONCE) for at in range(0, len(batch), _ROWS_AT_ONCE))
    )
    found = [(np.zeros((0, n_each, width), np.float32), np.zeros((0, n_each), int))]
    with openmp_threads(predictor.threads):
        nodes, threads = model.nodes, openmp_limit() or 1
        found += ordered_map(lambda piece: _explain(model, nodes, asked, *piece), pieces, threads)
    table, codes = (
        data.source.in_given_order(np.concatenate(each)) for each in zip(*found, strict=True)
    )
    index = X.index.to_flat_index() if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(table))
    levels = index.repeat(n_each), model.classes[codes.ravel()]
    return pd.DataFrame(
        table.reshape(-1, width),
        pd.MultiIndex.from_arrays(levels, names=[index.name, "class"]),
        [*(schema.names if schema.is_named else range(len(schema.columns))), INTERCEPT],
    )


def _explain(
    model: Model,
    nodes: Nodes,
    asked: np.ndarray | None,
    batch: pa.RecordBatch,
    roles: Roles,
    where: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute rows x explained classes x (columns + 1), and those classes' codes."""
    schema, linear = model.schema, model.linear
    features, base_margin = model.encode(batch, roles, where)
    if asked is None:
        with openmp_threads(1):  # the other threads have pieces of their own
            codes = model.output(features, base_margin, probabilities=False)[:, None]
    else:
        codes = np.tile(asked, (len(batch), 1))
    if schema.is_sparse:
        features = features.toarray()
        features[features == 0] = np.nan
    table = np.zeros((*codes.shape, len(schema.columns) + 1))
    for entry, of_rows in enumerate(codes.T):
        by_feature = shapley_values(features, of_rows, nodes)
        np.add.at(table[:, entry].T, [*schema.column_of_feature, -1], by_feature.T)
    table[..., -1] += nodes.intercept[codes]
    if linear:
        by_term = linear.margins_by_term(linear.arrays(batch, roles), where)
        for position, margins in zip(linear.positions, by_term, strict=True):
            table[..., position] += np.take_along_axis(margins, codes, 1)
    return table.astype(np.float32), codes


def token_weights(model: Model, label: Any) -> pd.DataFrame:
    [code], linear = _codes(model, [label], "label"), model.linear
    found: list[tuple[str, str, float]] = []
    if linear:
        weights = linear.weights.matrix(linear.n_classes)[:, [code]].toarray().ravel()
        for term, first in zip(linear.terms, linear.first_tokens, strict=False):
            if isinstance(term, TextTerm):
                pairs = zip(term.names, weights[first:].tolist(), strict=False)
                found += [(term.column.name, token, weight) for token, weight in pairs if weight]
    table = pd.DataFrame(found, columns=["column", "token", "weight"])
    return table.sort_values("weight", ascending=False, kind="stable", ignore_index=True)


def _codes(model: Model, labels: Sequence[Any], what: str = "labels") -> np.ndarray:
    if isinstance(labels, str) or not np.ndim(labels) or not len(labels):
        raise TypeError(f"labels must be a list of classes, such as {model.classes[:2].tolist()}.")
    codes = codes_of(to_column(list(labels), what), model.schema.classes)
    if codes.min() < 0:
        raise DataError(f"{what} has {list(labels)[codes.argmin()]!r}, which is not in classes_.")
    return codes
