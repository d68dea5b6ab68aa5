"""One pass over labelled rows, where they lie, for all that the scores and pictures need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError

from .._backends.base import ignore
from .._boosting.scorer import AUTO_CORRECTIONS, correction_offsets
from .._data.classes import as_numpy, codes_of, with_unseen
from .._data.inputs import Input, Roles
from .._data.profile import check_labels
from .._model.model import Model
from .._stopping.metrics import METRICS, ClassCounts
from . import coverage
from .answerer import Answerer
from .decision import Decision, Parents, Rules
from .predictor import Predictor
from .scores import Confusion, loss_moments, mean_and_error, scores_of

_NO_ROWS = "has no rows to score, or none with any weight."
_WANTED_ACCURACIES = 0.8, 0.9, 0.95, 0.99


@dataclass(frozen=True)
class Evaluation:
    """Rows count by their weight. The labels are the classes, then those that training lacked."""

    labels: np.ndarray
    n_rows: int
    confusion: Confusion
    loss_moments: np.ndarray
    # Each class's hits under other prior corrections, and under the model's own.
    hits_by_correction: dict[float, np.ndarray]
    coverage: pd.DataFrame
    parents: Parents | None
    # The columns that the drift warning named.
    drifted: list[str]

    @cached_property
    def counts(self) -> ClassCounts:
        return self.confusion.counts("predicted", mean_and_error(self.loss_moments)[0])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each metric's `score`, and its 95% interval from `low` to `high`."""
        margins = self.confusion.margins("predicted", mean_and_error(self.loss_moments)[1])
        score = pd.Series(scores_of(self.counts), margins.index)
        high = (score + margins).clip(upper=np.where(score.index == "log_loss", np.inf, 1))
        return pd.DataFrame({"score": score, "low": (score - margins).clip(0), "high": high})

    def by_class(self) -> pd.DataFrame:
        counts = self.counts
        columns = {
            "training_rows": counts.training_rows,
            "rows": counts.totals,
            "recall": counts.recall,
            "precision": counts.precision,
        }
        return pd.DataFrame(columns, pd.Index(self.labels, name="class"))

    def by_parent(self) -> pd.DataFrame:
        """Score each parent's rows. `parent_recall` is the share that got the right parent."""
        assert self.parents is not None
        counts, cells = self.counts, self.confusion.cells
        found = np.bincount(cells["true"], cells["parent_hits"], len(self.labels))
        classes = pd.DataFrame(
            {"rows": counts.totals, "hits": counts.hits, "found": found, "recall": counts.recall}
        )
        names = pd.Index(as_numpy(self.parents.labels)[self.parents.of_classes], name="parent")
        groups = classes[: len(names)].groupby(names)
        sums = groups.sum()
        columns = {
            "classes": groups.size(),
            "rows": sums["rows"],
            "macro_recall": groups["recall"].mean(),
            "accuracy": sums["hits"] / sums["rows"],
            "parent_recall": sums["found"] / sums["rows"],
        }
        return pd.DataFrame(columns).sort_values("rows", ascending=False, kind="stable")

    def mistakes(self) -> pd.DataFrame:
        """List the confused pairs, commonest first. `share` is of the true label's rows."""
        pairs = self.confusion.cells[["true", "predicted", "rows"]]
        wrong = pairs.query("true != predicted and predicted >= 0")
        wrong = wrong.sort_values(["rows", "true", "predicted"], ascending=[False, True, True])
        names = {side: self.labels[wrong[side]] for side in ("true", "predicted")}
        shares = wrong["rows"] / self.counts.totals[wrong["true"]]
        return wrong.assign(**names, share=shares).reset_index(drop=True)

    def by_correction(self) -> pd.DataFrame:
        counts = [replace(self.counts, hits=hits) for hits in self.hits_by_correction.values()]
        columns = {name: list(map(METRICS[name], counts)) for name in ("accuracy", "macro_recall")}
        return pd.DataFrame(columns, pd.Index(self.hits_by_correction, name="prior_correction"))

    def thresholds(self) -> pd.DataFrame:
        """Give the curve's first row that reaches each of some accuracies, or NaN if none does."""
        curve = self.coverage
        firsts = [curve.index[curve["accuracy"] >= wanted].min() for wanted in _WANTED_ACCURACIES]
        return curve.reindex(firsts).set_axis(pd.Index(_WANTED_ACCURACIES, name="wanted"))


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
    decision: Decision | None = None,
    on_rows: Callable[[int], None] = ignore,
) -> Evaluation:
    """Score the rows. `on_rows` is told each batch's length, in the process that reads it."""
    if X is None or y is None:
        raise ArgumentError("Pass both X and y. y may be the name of a column of X.")
    model, record = predictor.model, predictor.model.record
    rules = replace(Rules.of(decision, model.schema.classes), min_probability=0)
    answerer = Answerer(**vars(replace(predictor, probabilities=True)), rules=rules)
    corrections = sorted({*AUTO_CORRECTIONS, record.prior_correction})
    # These turn the model's probabilities into those of each correction, up to a row's scale.
    steps = np.subtract(corrections, record.prior_correction)
    logs = np.outer(steps, correction_offsets(record.intercept)) * (record.calibration_factor or 1)
    factors = np.exp(logs - logs.max(axis=1, keepdims=True)).astype(np.float32)
    of_batch = partial(_tally, factors=factors, on_rows=on_rows)
    total, labels, drifted = tallied(answerer, answerer.open(X, y, sample_weight), of_batch)
    hits = np.pad(total["hits"], ((0, 0), (0, len(labels) - len(model.classes))))
    return Evaluation(
        labels=as_numpy(labels),
        n_rows=total["n_rows"],
        confusion=confusion_of(total["pairs"], labels, model),
        loss_moments=total["loss"],
        hits_by_correction=dict(zip(corrections, hits, strict=True)),
        coverage=coverage.curve(total["steps"].coded(labels, "label"), total.get("fallen_back")),
        parents=rules.parents,
        drifted=drifted,
    )


class Tally(dict[str, Any]):
    """What some rows add up to, by name."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally({name: own + other[name] for name, own in self.items()})


class Cells:
    """A table whose other columns are added up by `label` and `keys`."""

    def __init__(self, table: pa.Table, *keys: str) -> None:
        names = [name for name in table.column_names if name not in ("label", *keys)]
        groups = table.group_by(["label", *keys], use_threads=False)
        sums = groups.aggregate([(name, "sum") for name in names])
        self.table, self.keys = sums.rename_columns({f"{n}_sum": n for n in names}), keys

    def __add__(self, other: "Cells") -> "Cells":
        both = pa.concat_tables([self.table, other.table], promote_options="permissive")
        return Cells(both, *self.keys)

    def coded(self, labels: pa.Array, name: str) -> pd.DataFrame:
        """Make a frame in a fixed order, whose column `name` has positions among `labels`."""
        codes = codes_of(self.table["label"].combine_chunks(), labels)
        frame = self.table.drop_columns("label").to_pandas().assign(**{name: codes})
        return frame.sort_values([name, *self.keys], ignore_index=True)


def tallied(
    predictor: Predictor, data: Input, of_batch: Callable[..., Tally]
) -> tuple[Tally, pa.Array, list[str]]:
    """Add up all rows. Also give the classes with the rows' other labels, and drifted columns."""
    watch = predictor.model.watch()
    tallies = predictor.sums(data, of_batch, watch)
    if not any(tally["pairs"].table["rows"].to_numpy().any() for tally in tallies):
        raise DataError(f"{data.source.name} {_NO_ROWS}")
    watch.warn(data.source.name)
    total = sum(tallies[1:], tallies[0])
    distinct = total["pairs"].table["label"].unique().sort()
    check_labels(distinct, data.roles)
    return total, with_unseen(predictor.model.schema.classes, distinct), watch.drifted


def confusion_of(pairs: Cells, labels: pa.Array, model: Model) -> Confusion:
    report, cells = model.record.class_report[: len(model.classes)], pairs.coded(labels, "true")
    training_rows = [each["training_rows"] for each in report] + [0] * (len(labels) - len(report))
    return Confusion(cells[cells["rows"] > 0], np.array(training_rows))


def log_losses(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    of_truth = probabilities[np.arange(len(codes)), codes]
    return np.asarray(-np.log(np.maximum(of_truth, np.finfo(np.float32).tiny), dtype=float))


def _tally(
    answerer: Answerer,
    batch: pa.RecordBatch,
    roles: Roles,
    where: str,
    factors: np.ndarray,
    on_rows: Callable[[int], None],
) -> Tally:
    labels, weights = roles.labels_to_score(batch, where), roles.weights(batch, where).astype(float)
    codes, n_classes = codes_of(labels, answerer.model.schema.classes), factors.shape[1]
    hits, losses = np.zeros(factors.shape), np.empty(len(batch))
    predicted, steps, parent, parent_steps = np.empty((4, len(batch)), np.int32)
    for own, probabilities, classes, parents in answerer.decided(batch, roles, where):
        losses[own] = log_losses(probabilities, codes[own])
        for factor, of_factor in zip(factors, hits, strict=True):
            winners = (probabilities * factor).argmax(axis=1)
            of_factor += np.bincount(winners, weights[own] * (winners == codes[own]), n_classes)
        predicted[own], steps[own] = classes.codes[:, 0], coverage.steps_of(classes.chances[:, 0])
        if parents:
            parent[own] = parents.codes[:, 0]
            parent_steps[own] = coverage.steps_of(parents.chances[:, 0])
    known = weights * (codes >= 0)
    pairs = {"label": labels, "predicted": predicted, "rows": weights, "squares": weights**2}
    by_step = {"label": labels, "step": steps, "weight": weights}
    tally = Tally(
        n_rows=len(batch),
        loss=loss_moments(losses, known),
        hits=hits,
        steps=Cells(pa.table(by_step | {"hits": known * (predicted == codes)}), "step"),
    )
    if tree := answerer.rules.parents:
        pairs["parent_hits"] = known * (parent == tree.of_classes[codes])
        passing, amounts = coverage.passing, (weights, pairs["parent_hits"])
        fallen_back = [passing(parent_steps, own) - passing(steps, own) for own in amounts]
        tally["fallen_back"] = np.array(fallen_back)
    tally["pairs"] = Cells(pa.table(pairs), "predicted")
    on_rows(len(batch))
    return tally
