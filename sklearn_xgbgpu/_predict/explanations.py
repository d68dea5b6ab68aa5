"""SHAP values and the linear start's weights, under the user's column names and labels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames.in_memory import to_column

from .._data.classes import codes_of
from .._data.inputs import Input, Roles
from .._data.values import decoded, is_vectors
from .._kernels.shapley import shapley_values
from .._linear.terms import TextTerm
from .._linear.tokens import tokenise
from .._model.model import Model
from .._utils.threads import openmp_limit, openmp_threads, ordered_map
from .predictor import Predictor

INTERCEPT = "(intercept)"
# A thread's task. Sparse rows become dense, so there must not be many.
_ROWS_AT_ONCE = 512


def contributions(predictor: Predictor, X: Any, labels: Sequence[Any] | None) -> pd.DataFrame:
    model, data = predictor.model, predictor.open(X)
    asked = None if labels is None else _codes(model, labels)
    n_each, width = 1 if asked is None else len(asked), len(model.schema.columns) + 1
    found = [(np.zeros((0, n_each, width), np.float32), np.zeros((0, n_each), int))]
    found += _mapped(predictor, data, partial(_by_column, model, asked=asked))
    table, codes = (
        data.source.in_given_order(np.concatenate(each)) for each in zip(*found, strict=True)
    )
    index = _index(X, len(table))
    levels = index.repeat(n_each), model.classes[codes.ravel()]
    return pd.DataFrame(
        table.reshape(-1, width),
        pd.MultiIndex.from_arrays(levels, names=[index.name, "class"]),
        [*_names(model), INTERCEPT],
    )


def explain(predictor: Predictor, X: Any, k: int | None) -> pd.DataFrame:
    model, data = predictor.model, predictor.open(X)

    def of_piece(batch: pa.RecordBatch, roles: Roles, where: str) -> tuple[pd.DataFrame, int]:
        return _reasons(model, batch, roles, where, None, k), len(batch)

    pieces, n_rows = [], 0
    for piece, length in _mapped(predictor, data, of_piece):
        pieces.append(piece.assign(row=piece["row"] + n_rows))
        n_rows += length
    if not pieces:
        return pd.DataFrame(columns=["row", "column", "value", "contribution"])
    found = pd.concat(pieces, ignore_index=True).drop(columns="rank")
    found["row"] = np.argsort(data.source.in_given_order(np.arange(n_rows)))[found["row"]]
    found = found.sort_values("row", kind="stable", ignore_index=True)
    return found.assign(row=_index(X, n_rows)[found["row"]])


def reason_columns(
    model: Model, batch: pa.RecordBatch, roles: Roles, where: str, codes: np.ndarray, k: int
) -> list[pa.Array]:
    """Make a column of texts and one of contributions for each rank. The code -1 has none."""
    texts, sizes = np.full((k, len(batch)), None), np.full((k, len(batch)), np.nan, np.float32)
    answered = np.flatnonzero(codes >= 0)
    for start in range(0, len(answered), _ROWS_AT_ONCE):
        rows = answered[start : start + _ROWS_AT_ONCE]
        found = _reasons(model, batch.take(rows), roles, where, codes[rows, None], k)
        places, cells = (found["rank"], rows[found["row"]]), found[["column", "value"]].to_numpy()
        texts[places] = [f"{name}: {'(empty)' if cell is None else cell}" for name, cell in cells]
        sizes[places] = found["contribution"]
    columns = []
    for text, size in zip(texts, sizes, strict=True):
        columns += [pa.array(text, pa.string()), pa.array(size, from_pandas=True)]
    return columns


def _mapped(predictor: Predictor, data: Input, of_piece: Callable[..., Any]) -> list[Any]:
    """Call `of_piece` with a few rows, their roles and their partition's name, on all threads."""
    pieces = (
        (batch.slice(at, _ROWS_AT_ONCE), roles, where)
        for batch, roles, where in predictor.pieces(data)
        for at in range(0, len(batch), _ROWS_AT_ONCE)
    )
    _ = predictor.model.nodes  # read once, and not by every thread
    with openmp_threads(predictor.threads):
        return list(ordered_map(lambda piece: of_piece(*piece), pieces, openmp_limit() or 1))


def _index(X: Any, n_rows: int) -> pd.Index:
    return X.index.to_flat_index() if isinstance(X, pd.DataFrame) else pd.RangeIndex(n_rows)


def _names(model: Model) -> Sequence[Any]:
    return model.schema.names if model.schema.is_named else range(len(model.schema.columns))


def _by_column(
    model: Model,
    batch: pa.RecordBatch,
    roles: Roles,
    where: str,
    asked: np.ndarray | None,
    with_text: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute rows x explained classes x (columns + 1), and those classes' codes.

    `asked` are the codes for each row or for all, or None for the predicted class.
    """
    schema, linear, nodes = model.schema, model.linear, model.nodes
    features, base_margin = model.encode(batch, roles, where)
    if asked is None:
        with openmp_threads(1):  # the other threads have pieces of their own
            asked = model.output(features, base_margin, probabilities=False)[:, None]
    codes = np.broadcast_to(asked, (len(batch), asked.shape[-1]))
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
        for term, position, margins in zip(linear.terms, linear.positions, by_term, strict=True):
            if with_text or not isinstance(term, TextTerm):
                table[..., position] += np.take_along_axis(margins, codes, 1)
    return table.astype(np.float32), codes


def _reasons(
    model: Model,
    batch: pa.RecordBatch,
    roles: Roles,
    where: str,
    asked: np.ndarray | None,
    k: int | None,
) -> pd.DataFrame:
    """List each row's k largest contributions of whole cells and of words, with their `rank`."""
    table, codes = _by_column(model, batch, roles, where, asked, with_text=False)
    rows, columns = np.nonzero(table[:, 0, :-1])
    cells = {"row": rows, "column": columns, "value": None, "contribution": table[rows, 0, columns]}
    parts = [pd.DataFrame(cells)]
    if linear := model.linear:
        weights = linear.weights.matrix(linear.n_classes)
        terms = zip(linear.terms, linear.positions, linear.first_tokens, strict=False)
        for term, at, first in terms:
            if isinstance(term, TextTerm):
                texts = term.cells(roles.feature(batch, at), where)
                parts.append(_by_word(term, texts, weights, first, codes[:, 0]).assign(column=at))
    found = pd.concat(parts).sort_values(["row", "contribution"], ascending=[True, False])
    found["rank"] = found.groupby("row").cumcount()
    found = found[found["rank"] < (k or np.inf)].reset_index(drop=True)
    values = found["value"].to_numpy(object, copy=True)
    for at, own in found[found["value"].isna()].groupby("column"):
        cells = decoded(roles.feature(batch, at).take(own["row"].to_numpy()))
        values[own.index] = "(vector)" if is_vectors(cells) else cells.to_pylist()
    names = np.array(_names(model), object)[found["column"]]
    return found.assign(column=names, value=pd.Series(values, dtype=object))


def _by_word(
    term: TextTerm, texts: pa.Array, weights: sparse.csr_array, first_token: int, codes: np.ndarray
) -> pd.DataFrame:
    """Give each token's part in its row's margin to the word that it lies in. Two share a pair."""
    found = tokenise(texts, term.tokeniser)
    numbers = term.numbers_of(found.hashes)
    is_known = numbers >= 0
    rows = np.repeat(np.arange(len(texts)), np.diff(found.edges))[is_known]
    known = weights[first_token + numbers[is_known], codes[rows]] if len(rows) else 0
    halves = known / np.sqrt(np.bincount(rows)[rows]) / 2
    # The texts are written as "^ tesco stores $^ aldi $". A span's ends are in the nearest words.
    words = np.array(found.chars.tobytes().decode("utf-32-le").split(" "), object)
    word_at = np.cumsum(found.chars == ord(" "))
    is_mark = np.isin(words, ["^", "$^"])
    is_mark[-1] = True
    starts, stops = found.spans[is_known].T
    first, last = word_at[starts], word_at[stops - 1] - (found.chars[stops - 1] == ord(" "))
    first, last = first + is_mark[first], last - is_mark[last]
    shares = pd.DataFrame({"row": np.tile(rows, 2), "value": words[np.r_[first, last]]})
    shares["contribution"] = np.tile(halves, 2)
    summed = shares.groupby(["row", "value"], as_index=False, sort=False).sum()
    return summed[summed["contribution"] != 0].astype({"value": object, "contribution": np.float32})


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
