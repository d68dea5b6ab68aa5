"""Temperature scaling: one factor on all margins, and folding it into a model's parts."""

import json
from dataclasses import replace

import numpy as np
import xgboost
from scipy.interpolate import CubicSpline

from .._linear.model import LinearModel
from .._trees import ubjson

# Workers sum the loss under each of these, so that one pass is enough.
FACTORS = np.geomspace(1 / 8, 8, 25)
# The weight of a normal prior on the factor's logarithm. A few rows that are all right would
# otherwise ask for certainty.
_PULL_TO_ONE = 2.0


def losses(probabilities: np.ndarray, correction: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`FACTORS` x rows: the log loss, once `correction` (classes,) is taken out of the margins."""
    margins = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    margins -= correction
    margins -= margins.max(axis=1, keepdims=True)
    of_truth = margins[np.arange(len(codes)), codes].astype(float)
    # Clipped, since denormal numbers are slow.
    totals = [np.exp(np.maximum(margins * float(f), -60)).sum(axis=1) for f in FACTORS]
    return np.asarray(np.log(totals, dtype=float) - np.outer(FACTORS, of_truth))


def best_factor(summed_losses: np.ndarray) -> float:
    """Rounded, so that the order of the sums does not show in the model."""
    logs = np.log(FACTORS)
    curve = CubicSpline(logs, summed_losses + _PULL_TO_ONE * logs**2)
    fine = np.linspace(logs[0], logs[-1], 1001)
    return round(float(np.exp(fine[curve(fine).argmin()])), 3)


def scaled_booster(booster: xgboost.Booster, factor: float) -> xgboost.Booster:
    """A copy whose leaves and intercept are multiplied."""
    model = ubjson.loads(booster.save_raw())
    for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
        if "leaf_weights" in tree:
            tree["leaf_weights"] *= np.float32(factor)
        else:
            tree["split_conditions"][tree["left_children"] < 0] *= np.float32(factor)
    stored = model["learner"]["learner_model_param"]
    intercept = np.array(json.loads(stored["base_score"]), np.float32) * np.float32(factor)
    stored["base_score"] = str(intercept.tolist())
    return xgboost.Booster(model_file=ubjson.dumps(model))


def scaled_linear(linear: LinearModel | None, factor: float) -> LinearModel | None:
    """Rounded as its file will be, so that saving changes no prediction."""
    if linear is None:
        return None
    values = (linear.weights.values * factor).astype(np.float16).astype(np.float32)
    return replace(linear, weights=linear.weights._replace(values=values))
