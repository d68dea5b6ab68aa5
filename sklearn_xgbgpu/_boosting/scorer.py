"""One round's validation scores, from counts summed over all ranks."""

from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np

from .._stopping.metrics import METRICS, ClassCounts, classes_found, log_loss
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

    def score(self, rows: RowsByClass, likely: float) -> tuple[dict[str, float], np.ndarray]:
        """Return the best correction's scores, and its 3 x classes hits, predictions and loss.

        The loss is dear, so unless the metric may read it, only the `likely` correction gets one.
        """
        corrections = sorted({0.0, *self.corrections})
        metric, sign, xp = self.tracked.function, self.tracked.sign, rows.device.xp
        reads_loss = metric is log_loss or metric not in METRICS.values()
        with_loss = corrections if reads_loss or len(self.corrections) == 1 else (0, likely)
        offsets = xp.asarray(np.outer(corrections, self.offsets), np.float32)
        has_loss = xp.asarray([tau in with_loss for tau in corrections], np.int32)

        def count(_: Any, margins: Any, span: slice, sums: Any) -> None:
            labels, weights = rows.labels[span], rows.weights[span]
            rows.device.kernels.count(margins, labels, weights, offsets, has_loss, sums)

        sums = summed(rows.device.to_host(rows.total(count, (3, *offsets.shape))))
        counts = {tau: self.counts(sums[:, index]) for index, tau in enumerate(corrections)}
        scores = alone(lambda: {tau: float(metric(counts[tau])) for tau in self.corrections})
        best = max(scores, key=lambda tau: -np.inf if isnan(scores[tau]) else sign * scores[tau])
        if best not in with_loss:
            return self.score(rows, likely=best)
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
