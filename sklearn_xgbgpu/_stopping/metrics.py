"""Scores from per-class counts. Counts add up over workers; averages of scores do not."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ClassCounts:
    """What a custom metric receives: one round's validation results, summed over all workers.

    The arrays have one entry per class, in the order of `classes_`, followed by one per
    validation label that training never saw. Validation rows count by their weight.

    Parameters
    ----------
    hits : ndarray of shape (n_labels,)
        Rows of the class that were predicted correctly.
    totals : ndarray of shape (n_labels,)
        Rows of the class.
    predicted : ndarray of shape (n_labels,)
        Rows predicted as the class.
    training_rows : ndarray of shape (n_labels,)
        Training rows of the class.
    log_loss : float
        The mean log loss of the rows whose class is known.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import Patience, XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> def worst_recall(counts):
    ...     return counts.recall.min()
    >>> policy = Patience(3, worst_recall, greater_is_better=True)
    >>> "worst_recall" in XGBGPUClassifier(early_stopping=policy).fit(X, y).history_
    True
    """

    hits: np.ndarray
    totals: np.ndarray
    predicted: np.ndarray
    training_rows: np.ndarray
    log_loss: float

    @property
    def recall(self) -> np.ndarray:
        """Per class; NaN where it has no validation rows."""
        return _ratio(self.hits, self.totals)

    @property
    def precision(self) -> np.ndarray:
        """Per class; NaN where it is never predicted."""
        return _ratio(self.hits, self.predicted)


Metric = Callable[[ClassCounts], float]


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.asarray(np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0))


def macro_recall(counts: ClassCounts) -> float:
    return float(counts.recall[counts.totals > 0].mean())


def macro_f1(counts: ClassCounts) -> float:
    f1 = _ratio(2 * counts.hits, counts.totals + counts.predicted)
    return float(f1[counts.totals > 0].mean())


def _recall_from_rare_to_common(counts: ClassCounts) -> np.ndarray:
    order = np.argsort(counts.training_rows, kind="stable")
    return np.asarray(counts.recall[order][counts.totals[order] > 0])


def tail_recall(counts: ClassCounts) -> float:
    recall = _recall_from_rare_to_common(counts)
    return float(recall[: max(1, len(recall) // 2)].mean())


def head_recall(counts: ClassCounts) -> float:
    recall = _recall_from_rare_to_common(counts)
    return float(recall[len(recall) // 2 :].mean())


def accuracy(counts: ClassCounts) -> float:
    return float(counts.hits.sum() / counts.totals.sum())


def log_loss(counts: ClassCounts) -> float:
    return counts.log_loss


def classes_found(counts: ClassCounts) -> float:
    """The share of classes with at least one hit."""
    return float((counts.hits[counts.totals > 0] > 0).mean())


METRICS: dict[str, Metric] = {
    metric.__name__: metric
    for metric in (macro_recall, macro_f1, tail_recall, head_recall, accuracy, log_loss)
}
LOWER_IS_BETTER = {"log_loss"}
