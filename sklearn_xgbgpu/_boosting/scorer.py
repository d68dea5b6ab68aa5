"""One round's validation scores, from counts summed over all ranks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._stopping.metrics import METRICS, ClassCounts, classes_found
from .._stopping.policies import Tracked
from .collective import alone, summed
from .rows_by_class import RowsByClass

AUTO_CORRECTIONS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75)
# Stands in for the share of a class that has no weight.
SMALLEST_SHARE = 1e-12


def has_weight(intercept: np.ndarray) -> np.ndarray:
    return np.asarray(intercept > np.log(2 * SMALLEST_SHARE))


def correction_offsets(intercept: np.ndarray) -> np.ndarray:
    """Return what a prior correction of 1 adds to the margins of the classes with weight."""
    return np.where(has_weight(intercept), -intercept, np.float32(0))


@dataclass(frozen=True)
class Scoring:
    tracked: Tracked
    corrections: tuple[float, ...]
    offsets: np.ndarray
    # These two go on past the classes, with the labels that only validation has.
    training_rows: np.ndarray
    totals: np.ndarray

    def score(self, rows: RowsByClass) -> tuple[dict[str, float], np.ndarray]:
        """Return the best correction's scores, and its 3 x classes hits, predictions and loss."""
        corrections = sorted({0.0, *self.corrections})
        offsets = rows.device.xp.asarray(np.outer(corrections, self.offsets), np.float32)

        def count(margins: Any, span: slice, sums: Any) -> None:
            rows.device.kernels.count(margins, rows.labels[span], rows.weights[span], offsets, sums)

        sums = summed(rows.device.to_host(rows.total(count, (3, *offsets.shape))))
        counts = {tau: self.counts(sums[:, index]) for index, tau in enumerate(corrections)}
        metric, sign = self.tracked.function, self.tracked.sign
        scores = alone(lambda: {tau: float(metric(counts[tau])) for tau in self.corrections})
        best = max(scores, key=lambda tau: np.nan_to_num(sign * scores[tau], nan=-np.inf))
        record = {name: function(counts[best]) for name, function in METRICS.items()}
        record |= {
            self.tracked.name: scores[best],
            "plain_log_loss": counts[0.0].log_loss,
            "classes_found": classes_found(counts[best]),
            "prior_correction": best,
        }
        return record, sums[:, corrections.index(best)].copy()

    def counts(self, sums: np.ndarray) -> ClassCounts:
        n_classes = len(self.offsets)
        hits, predicted, losses = np.hstack([sums, np.zeros((3, len(self.totals) - n_classes))])
        loss = losses.sum() / self.totals[:n_classes].sum()
        return ClassCounts(hits, self.totals, predicted, self.training_rows, float(loss))
