"""One pass over labelled rows, where they lie, for all that the pictures need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace, ignore
from .._boosting.scoring import AUTO_CORRECTIONS, correction_offsets
from .._data.classes import as_numpy, codes_of, with_unseen
from .._data.inputs import Roles
from .._data.profile import check_labels
from .._estimator import XGBGPUClassifier
from .._model.model import Model
from .._predict.predictor import device_for
from .._stopping.metrics import METRICS, ClassCounts
from .._utils.threads import openmp_threads

_SMALLEST_PROBABILITY = np.finfo(np.float32).tiny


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
        """Every confused pair, from the most rows down. `share` is of the true label's rows."""
        wrong = self.confusion.query("true != predicted and rows > 0")
        wrong = wrong.sort_values(["rows", "true", "predicted"], ascending=[False, True, True])
        names = {side: self.labels[wrong[side]] for side in ("true", "predicted")}
        shares = wrong["rows"] / self.counts.totals[wrong["true"]]
        return wrong.assign(**names, share=shares).reset_index(drop=True)

    def by_correction(self) -> pd.DataFrame:
        counts = [replace(self.counts, hits=hits) for hits in self.hits_by_correction.values()]
        columns = {name: list(map(METRICS[name], counts)) for name in ("accuracy", "macro_recall")}
        return pd.DataFrame(columns, pd.Index(self.hits_by_correction, name="prior_correction"))


def evaluate(
    estimator: XGBGPUClassifier,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    on_rows: Callable[[int], None] = ignore,
) -> Evaluation:
    """`on_rows` is told of each batch's length, in the process that reads it."""
    if X is None or y is None:
        raise ValueError("Pass both X and y. y may be the name of a column of X.")
    predictor = estimator._predictor()
    model, data = predictor.model, predictor.open(X, y, sample_weight)
    corrections = sorted({*AUTO_CORRECTIONS, estimator.prior_correction_})
    factors = _factors(model, corrections)
    with predictor.session(data.source) as session:
        partitions = data.staged(session).source.partitions
        arguments = model, data.roles, factors, predictor.prefers_gpu, on_rows
        tallies = list(filter(None, session.map(_tally_share, partitions, *arguments)))
    if not any(tally.pairs["weight"].to_numpy().any() for tally in tallies):
        raise ValueError(f"{data.source.name} has no rows to score, or none with any weight.")

    total = sum(tallies[1:], tallies[0])
    distinct = total.pairs["label"].unique().sort()
    check_labels(distinct, data.roles)
    labels, n_classes = with_unseen(model.schema.classes, distinct), len(model.classes)
    true = codes_of(total.pairs["label"].combine_chunks(), labels)
    predicted, rows = (total.pairs[name].to_numpy() for name in ("predicted", "weight"))
    confusion = pd.DataFrame({"true": true, "predicted": predicted, "rows": rows})
    unseen = (0, len(labels) - n_classes)
    totals = np.bincount(true, rows, len(labels))
    counts = ClassCounts(
        np.bincount(true, rows * (true == predicted), len(labels)),
        totals,
        np.bincount(predicted, rows, len(labels)),
        np.pad(estimator.class_report_["training_rows"].to_numpy()[:n_classes], unseen),
        float(total.loss / totals[:n_classes].sum()),
    )
    hits = np.pad(total.hits, ((0, 0), unseen))
    by_correction = dict(zip(corrections, hits, strict=True))
    return Evaluation(as_numpy(labels), total.n_rows, counts, confusion, by_correction)


@dataclass(frozen=True)
class _Tally:
    """What some rows add up to."""

    n_rows: int
    loss: float
    # Corrections x classes.
    hits: np.ndarray
    # The weight of each label and predicted class that occur together.
    pairs: pa.Table

    def __add__(self, other: "_Tally") -> "_Tally":
        pairs = pa.concat_tables([self.pairs, other.pairs], promote_options="permissive")
        return _Tally(
            self.n_rows + other.n_rows,
            self.loss + other.loss,
            self.hits + other.hits,
            _by_pair(pairs),
        )


def _by_pair(pairs: pa.Table) -> pa.Table:
    groups = pairs.group_by(["label", "predicted"], use_threads=False)
    return groups.aggregate([("weight", "sum")]).rename_columns({"weight_sum": "weight"})


def _tally_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    model: Model,
    roles: Roles,
    factors: np.ndarray,
    prefers_gpu: bool,
    on_rows: Callable[[int], None],
) -> list[_Tally | None]:
    """The worker's whole sum stands in the place of its last partition."""
    total, device = None, device_for(prefers_gpu)
    with openmp_threads(threads):
        for partition in partitions:
            for batch in partition.batches(roles.columns):
                workspace.raise_if_cancelled()
                tally = _tally(model, batch, roles, partition.name, factors, device)
                total = total + tally if total else tally
                on_rows(len(batch))
    return [*[None] * (len(partitions) - 1), total]


def _tally(
    model: Model, batch: pa.RecordBatch, roles: Roles, where: str, factors: np.ndarray, device: str
) -> _Tally:
    labels = roles.labels_to_score(batch, where)
    weights = roles.weights(batch, where).astype(np.float64)
    codes, start = codes_of(labels, model.schema.classes), 0
    predicted, of_truth = np.empty(len(batch), np.int32), np.empty(len(batch), np.float32)
    is_hit = np.empty((len(factors), len(batch)), bool)
    for probabilities in model.outputs([(batch, where)], roles, True, device):
        own = slice(start, start := start + len(probabilities))
        predicted[own] = probabilities.argmax(axis=1)
        of_truth[own] = probabilities[np.arange(len(probabilities)), codes[own]]
        for factor, hit in zip(factors, is_hit, strict=True):
            hit[own] = (probabilities * factor).argmax(axis=1) == codes[own]
    losses = -np.log(np.maximum(of_truth, _SMALLEST_PROBABILITY))
    return _Tally(
        len(batch),
        float(losses @ (weights * (codes >= 0))),
        np.array([np.bincount(codes[hit], weights[hit], len(model.classes)) for hit in is_hit]),
        _by_pair(pa.table({"label": labels, "predicted": predicted, "weight": weights})),
    )


def _factors(model: Model, corrections: Sequence[float]) -> np.ndarray:
    """What turns the model's probabilities into those of each correction, up to a row's scale."""
    offsets = correction_offsets(model.record.intercept)
    steps = np.subtract(corrections, model.record.prior_correction)
    return np.asarray(np.exp(np.outer(steps, offsets)), np.float32)
