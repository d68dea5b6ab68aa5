"""Temperature scaling: one factor on all margins."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from .._linear.model import LinearModel

# Workers sum the loss under each of these, so that one pass is enough.
FACTORS = np.geomspace(1 / 8, 8, 25)
# The weight of a normal prior on the factor's logarithm. A few rows that are all right would
# otherwise ask for certainty.
_PULL_TO_ONE = 2.0


def losses(probabilities: np.ndarray, correction: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Compute the log loss, `FACTORS` x rows, with `correction` (classes,) out of the margins."""
    margins = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    margins -= correction
    margins -= margins.max(axis=1, keepdims=True)
    of_truth = margins[np.arange(len(codes)), codes].astype(float)
    # Clipped, since denormal numbers are slow.
    totals = [np.exp(np.maximum(margins * float(f), -60)).sum(axis=1) for f in FACTORS]
    return np.asarray(np.log(totals, dtype=float) - np.outer(FACTORS, of_truth))


def best_factor(summed_losses: np.ndarray) -> float:
    """Find the factor of least loss, rounded so that the order of the sums does not show."""
    logs = np.log(FACTORS)
    curve = CubicSpline(logs, summed_losses + _PULL_TO_ONE * logs**2)
    fine = np.linspace(logs[0], logs[-1], 1001)
    return round(float(np.exp(fine[curve(fine).argmin()])), 3)


def scaled_linear(linear: LinearModel | None, factor: float) -> LinearModel | None:
    """Multiply the weights, and round them as a file does, so that saving changes nothing."""
    if linear is None:
        return None
    values = (linear.weights.values * factor).astype(np.float16).astype(np.float32)
    return replace(linear, weights=linear.weights._replace(values=values))
