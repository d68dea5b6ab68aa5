"""One pass over labelled rows, where they lie, for all that the scores and pictures need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace, ignore
from .._boosting.scoring import AUTO_CORRECTIONS, correction_offsets
from .._data.classes import as_numpy, codes_of, with_unseen
from .._data.inputs import Roles
from .._data.profile import check_labels
from .._model.drift import Counts
from .._model.model import Model
from .._stopping.metrics import METRICS, ClassCounts
from .._utils.threads import openmp_threads
from . import coverage
from .predictor import Predictor, device_for
from .top_k import RANKED, ranked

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
    predictor: Predictor,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    on_rows: Callable[[int], None] = ignore,
) -> Evaluation:
    """`on_rows` is told of each batch's length, in the process that reads it."""
    if X is None or y is None:
        raise DataError("Pass both X and y. y may be the name of a column of X.")
    model, data = predictor.model, predictor.open(X, y, sample_weight)
    corrections = sorted({*AUTO_CORRECTIONS, model.record.prior_correction})
    factors = _factors(model, corrections)
    with predictor.session(data.source) as session:
        partitions = data.staged(session).source.partitions
        arguments = model, data.roles, factors, predictor.prefers_gpu, on_rows
        results = session.map(_tally_share, partitions, *arguments)
    tallies, watch = [tally for tally, _ in results if tally], model.watch()
    if not any(tally.pairs["weight"].to_numpy().any() for tally in tallies):
        raise DataError(f"{data.source.name} has no rows to score, or none with any weight.")

    watch.add(counts for _, counts in results)
    watch.warn(data.source.name)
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
        np.pad([each["training_rows"] for each in model.record.class_report[:n_classes]], unseen),
        float(total.loss / totals[:n_classes].sum()),
    )
    hits = np.pad(total.hits, ((0, 0), unseen))
    by_correction = dict(zip(corrections, hits, strict=True))
    codes = codes_of(total.steps["label"].combine_chunks(), labels)
    curve = coverage.curve(total.steps.drop_columns("label").to_pandas().assign(label=codes))
    found = counts, confusion, by_correction, curve, watch.drifted
    return Evaluation(as_numpy(labels), total.n_rows, *found)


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
    """By label and `key`."""
    table = pa.concat_tables(tables, promote_options="permissive")
    names = [name for name in table.column_names if name not in ("label", key)]
    sums = table.group_by(["label", key], use_threads=False).aggregate([(n, "sum") for n in names])
    return sums.rename_columns({f"{name}_sum": name for name in names})


def _tally_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    model: Model,
    roles: Roles,
    factors: np.ndarray,
    prefers_gpu: bool,
    on_rows: Callable[[int], None],
) -> list[tuple[_Tally | None, dict[int, Counts]]]:
    """The worker's whole sum stands in the place of its last partition."""
    total, device, watch = None, device_for(prefers_gpu), model.watch()
    with openmp_threads(threads):
        for partition in partitions:
            for batch in partition.batches(roles.columns):
                workspace.raise_if_cancelled()
                watch.see(batch, roles, partition.name)
                tally = _tally(model, batch, roles, partition.name, factors, device)
                total = total + tally if total else tally
                on_rows(len(batch))
    return [*((None, {}) for _ in partitions[1:]), (total, watch.counts)]


def _tally(
    model: Model, batch: pa.RecordBatch, roles: Roles, where: str, factors: np.ndarray, device: str
) -> _Tally:
    labels = roles.labels_to_score(batch, where)
    weights = roles.weights(batch, where).astype(np.float64)
    codes, start = codes_of(labels, model.schema.classes), 0
    top, of_truth = np.empty(len(batch), RANKED), np.empty(len(batch), np.float32)
    is_hit = np.empty((len(factors), len(batch)), bool)
    for probabilities in model.outputs([(batch, where)], roles, True, device):
        own = slice(start, start := start + len(probabilities))
        of_truth[own] = probabilities[np.arange(len(probabilities)), codes[own]]
        for factor, hit in zip(factors, is_hit, strict=True):
            hit[own] = (probabilities * factor).argmax(axis=1) == codes[own]
        top[own] = ranked(model, probabilities, 1)[:, 0]
    rows, predicted = {"label": labels, "weight": weights}, top["code"].copy()
    steps = {"step": coverage.steps_of(top["probability"]), "hits": weights * (predicted == codes)}
    losses = -np.log(np.maximum(of_truth, _SMALLEST_PROBABILITY))
    return _Tally(
        len(batch),
        float(losses @ (weights * (codes >= 0))),
        np.array([np.bincount(codes[hit], weights[hit], len(model.classes)) for hit in is_hit]),
        _summed("predicted", pa.table(rows | {"predicted": predicted})),
        _summed("step", pa.table(rows | steps)),
    )


def _factors(model: Model, corrections: Sequence[float]) -> np.ndarray:
    """What turns the model's probabilities into those of each correction, up to a row's scale."""
    offsets = correction_offsets(model.record.intercept)
    steps = np.subtract(corrections, model.record.prior_correction)
    logs = np.outer(steps * (model.record.calibration_factor or 1), offsets)
    return np.asarray(np.exp(logs - logs.max(axis=1, keepdims=True)), np.float32)
