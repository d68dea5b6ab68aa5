"""Scores with 95% intervals, of one model or of its difference from another on the same rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._stopping.metrics import METRICS, ClassCounts

_N_DRAWS, _DEVIATIONS = 400, 1.96


def loss_moments(losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give the sums that a weighted mean and its standard error follow from."""
    squares = weights**2
    return np.array(
        [weights.sum(), weights @ losses, squares.sum(), squares @ losses, squares @ losses**2]
    )


def mean_and_error(moments: np.ndarray) -> tuple[float, float]:
    weight, total, squares, linear, quadratic = moments
    if not weight:
        return np.nan, np.nan
    mean = total / weight
    return mean, max(quadratic - 2 * mean * linear + mean**2 * squares, 0) ** 0.5 / weight


@dataclass(frozen=True)
class Confusion:
    """`cells` has the `rows` and summed squared weights (`squares`) of each `true` label and the
    predictions that occur with it. Those are positions in `training_rows`, or -1 for none. A dense
    matrix would outgrow the rows themselves.
    """

    cells: pd.DataFrame
    training_rows: np.ndarray

    def counts(self, side: str, loss: float, rows: np.ndarray | None = None) -> ClassCounts:
        """Count the predictions of the column `side`, with any other `rows` for the cells."""
        true, predicted = self.cells["true"].to_numpy(), self.cells[side].to_numpy()
        rows = self.cells["rows"].to_numpy() if rows is None else rows
        n_labels = len(self.training_rows)
        return ClassCounts(
            hits=np.bincount(true, rows * (true == predicted), n_labels),
            totals=np.bincount(true, rows, n_labels),
            predicted=np.bincount(predicted + 1, rows, n_labels + 1)[1:],
            training_rows=self.training_rows,
            log_loss=loss,
        )

    def margins(self, side: str, loss_error: float, less: str | None = None) -> pd.Series:
        """Give half the interval of each score of `side`, or of its difference from `less`.

        It is a Poisson bootstrap of the rows, drawn by cell. Only its spread is used: draws lose
        the rarest classes, which moves their mean.
        """
        rng, rows = np.random.default_rng(0), self.cells["rows"].to_numpy()
        typical = self.cells["squares"].to_numpy() / rows  # the weight of one of a cell's rows
        found = []
        for _ in range(_N_DRAWS):
            if (drawn := rng.poisson(rows / typical) * typical).any():
                own = scores_of(self.counts(side, 0, drawn))
                found.append(own - scores_of(self.counts(less, 0, drawn)) if less else own)
        errors = pd.Series(np.std(found, axis=0), list(METRICS))
        errors["log_loss"] = loss_error
        return _DEVIATIONS * errors


def scores_of(counts: ClassCounts) -> np.ndarray:
    """Compute each of `METRICS`."""
    return np.array([metric(counts) for metric in METRICS.values()])
