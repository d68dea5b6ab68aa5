"""One pass over labelled rows, where they lie, for all that the scores and pictures need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError

from .._backends.base import ignore
from .._boosting.scorer import AUTO_CORRECTIONS, correction_offsets
from .._data.classes import as_numpy, codes_of, with_unseen
from .._data.inputs import Roles
from .._data.profile import check_labels
from .._stopping.metrics import METRICS, ClassCounts
from . import coverage
from .answers import RANKED, ranked
from .predictor import Predictor

_SMALLEST_PROBABILITY = np.finfo(np.float32).tiny
_NO_ROWS = "has no rows to score, or none with any weight."


@dataclass(frozen=True)
class Evaluation:
    """Rows count by their weight. The labels are the classes, then those that training lacked."""

    labels: np.ndarray
    n_rows: int
    counts: ClassCounts
    # `true` and `predicted`, as positions in `labels`, and their `rows`. Only pairs that occur are
    # listed, because a dense confusion matrix would outgrow the rows themselves.
    confusion: pd.DataFrame
    # Each class's hits under other prior corrections, and under the model's own.
    hits_by_correction: dict[float, np.ndarray]
    coverage: pd.DataFrame
    # The columns that the drift warning named.
    drifted: list[str]

    def scores(self) -> dict[str, float]:
        return {name: metric(self.counts) for name, metric in METRICS.items()}

    def by_class(self) -> pd.DataFrame:
        counts = self.counts
        columns = {
            "training_rows": counts.training_rows,
            "rows": counts.totals,
            "recall": counts.recall,
            "precision": counts.precision,
        }
        return pd.DataFrame(columns, pd.Index(self.labels, name="class"))

    def mistakes(self) -> pd.DataFrame:
        """List the confused pairs, commonest first. `share` is of the true label's rows."""
        wrong = self.confusion.query("true != predicted and rows > 0")
        wrong = wrong.sort_values(["rows", "true", "predicted"], ascending=[False, True, True])
        names = {side: self.labels[wrong[side]] for side in ("true", "predicted")}
        shares = wrong["rows"] / self.counts.totals[wrong["true"]]
        return wrong.assign(**names, share=shares).reset_index(drop=True)

    def by_correction(self) -> pd.DataFrame:
        counts = [replace(self.counts, hits=hits) for hits in self.hits_by_correction.values()]
        columns = {name: list(map(METRICS[name], counts)) for name in ("accuracy", "macro_recall")}
        return pd.DataFrame(columns, pd.Index(self.hits_by_correction, name="prior_correction"))


def accuracy(predictor: Predictor, X: Any, y: Any, sample_weight: Any) -> float:
    data, watch = predictor.open(X, y, sample_weight), predictor.model.watch()
    hits, total = sum(predictor.sums(data, _hits_and_weight, watch), np.zeros(2))
    if not total:
        raise DataError(f"{data.source.name} {_NO_ROWS}")
    watch.warn(data.source.name)
    return float(hits / total)


def _hits_and_weight(
    predictor: Predictor, batch: pa.RecordBatch, roles: Roles, where: str
) -> np.ndarray:
    codes = codes_of(roles.labels_to_score(batch, where), predictor.model.schema.classes)
    is_hit = np.concatenate(list(predictor.outputs([(batch, where)], roles))) == codes
    weights = roles.weights(batch, where).astype(np.float64)
    return np.array([weights[is_hit].sum(), weights.sum()])


def evaluate(
    predictor: Predictor,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    on_rows: Callable[[int], None] = ignore,
) -> Evaluation:
    """Score the rows. `on_rows` is told each batch's length, in the process that reads it."""
    if X is None or y is None:
        raise ArgumentError("Pass both X and y. y may be the name of a column of X.")
    model, data = predictor.model, predictor.open(X, y, sample_weight)
    record = model.record
    corrections = sorted({*AUTO_CORRECTIONS, record.prior_correction})
    # These turn the model's probabilities into those of each correction, up to a row's scale.
    steps = np.subtract(corrections, record.prior_correction)
    logs = np.outer(steps, correction_offsets(record.intercept)) * (record.calibration_factor or 1)
    factors = np.exp(logs - logs.max(axis=1, keepdims=True)).astype(np.float32)
    watch = model.watch()
    tallies = predictor.sums(data, partial(_tally, factors=factors, on_rows=on_rows), watch)
    if not any(tally.pairs["weight"].to_numpy().any() for tally in tallies):
        raise DataError(f"{data.source.name} {_NO_ROWS}")
    watch.warn(data.source.name)
    total = sum(tallies[1:], tallies[0])
    distinct = total.pairs["label"].unique().sort()
    check_labels(distinct, data.roles)
    labels, n_classes = with_unseen(model.schema.classes, distinct), len(model.classes)
    true = codes_of(total.pairs["label"].combine_chunks(), labels)
    predicted, rows = (total.pairs[name].to_numpy() for name in ("predicted", "weight"))
    unseen = (0, len(labels) - n_classes)
    totals = np.bincount(true, rows, len(labels))
    training_rows = [each["training_rows"] for each in record.class_report[:n_classes]]
    counts = ClassCounts(
        np.bincount(true, rows * (true == predicted), len(labels)),
        totals,
        np.bincount(predicted, rows, len(labels)),
        np.pad(training_rows, unseen),
        float(total.loss / totals[:n_classes].sum()),
    )
    codes = codes_of(total.steps["label"].combine_chunks(), labels)
    return Evaluation(
        labels=as_numpy(labels),
        n_rows=total.n_rows,
        counts=counts,
        confusion=pd.DataFrame({"true": true, "predicted": predicted, "rows": rows}),
        hits_by_correction=dict(
            zip(corrections, np.pad(total.hits, ((0, 0), unseen)), strict=True)
        ),
        coverage=coverage.curve(total.steps.drop_columns("label").to_pandas().assign(label=codes)),
        drifted=watch.drifted,
    )


@dataclass(frozen=True)
class _Tally:
    """What some rows add up to."""

    n_rows: int
    loss: float
    # Corrections x classes.
    hits: np.ndarray
    # The weight of each label and predicted class that occur together.
    pairs: pa.Table
    # The weight and hits of each label and step of the coverage curve that occur together.
    steps: pa.Table

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(
            self.n_rows + other.n_rows,
            self.loss + other.loss,
            self.hits + other.hits,
            _summed("predicted", self.pairs, other.pairs),
            _summed("step", self.steps, other.steps),
        )


def _summed(key: str, *tables: pa.Table) -> pa.Table:
    """Add up the tables' rows by label and `key`."""
    table = pa.concat_tables(tables, promote_options="permissive")
    names = [name for name in table.column_names if name not in ("label", key)]
    sums = table.group_by(["label", key], use_threads=False).aggregate([(n, "sum") for n in names])
    return sums.rename_columns({f"{name}_sum": name for name in names})


def _tally(
    predictor: Predictor,
    batch: pa.RecordBatch,
    roles: Roles,
    where: str,
    factors: np.ndarray,
    on_rows: Callable[[int], None],
) -> _Tally:
    model, labels = predictor.model, roles.labels_to_score(batch, where)
    weights = roles.weights(batch, where).astype(np.float64)
    codes, start = codes_of(labels, model.schema.classes), 0
    top, of_truth = np.empty(len(batch), RANKED), np.empty(len(batch), np.float32)
    is_hit = np.empty((len(factors), len(batch)), bool)
    for probabilities in model.outputs([(batch, where)], roles, True, predictor.device):
        own = slice(start, start := start + len(probabilities))
        of_truth[own] = probabilities[np.arange(len(probabilities)), codes[own]]
        for factor, hit in zip(factors, is_hit, strict=True):
            hit[own] = (probabilities * factor).argmax(axis=1) == codes[own]
        top[own] = ranked(model, probabilities, 1)[:, 0]
    rows, predicted = {"label": labels, "weight": weights}, top["code"].copy()
    steps = {"step": coverage.steps_of(top["probability"]), "hits": weights * (predicted == codes)}
    losses = -np.log(np.maximum(of_truth, _SMALLEST_PROBABILITY))
    on_rows(len(batch))
    return _Tally(
        len(batch),
        float(losses @ (weights * (codes >= 0))),
        np.array([np.bincount(codes[hit], weights[hit], len(model.classes)) for hit in is_hit]),
        _summed("predicted", pa.table(rows | {"predicted": predicted})),
        _summed("step", pa.table(rows | steps)),
    )
