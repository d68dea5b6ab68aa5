"""The values of a shared tree's leaves."""

from typing import Any, NamedTuple

import numpy as np

from ..._trees.tree import Tree
from ..device import Device
from .hyperparameters import Hyperparameters

# Keeps exp(value) times the smallest probability clear of float32's limits.
LARGEST_VALUE = 15.0
# `reg_lambda` follows this power of the residual, down to here. Further would only make p
# overconfident.
_POWER, _SMALLEST_RESIDUAL = 0.7, 1e-4


class GradientSums(NamedTuple):
    """Both are leaves x classes, not negative, and in rows of mean weight.

    Attributes
    ----------
    negative : the sum of 1 - p over the leaf's rows of that class, whose gradient is negative
    positive : the sum of p over its other rows
    """

    negative: Any
    positive: Any


def leaf_values(
    sums: GradientSums,
    tree: Tree,
    params: Hyperparameters,
    device: Device,
    *,
    mean_weight: float,
    mean_residual: float,
    is_lookup: bool,
) -> Any:
    """Return leaves x classes, in margins: the learning rate times log(negative / positive).

    Each ratio is first pulled towards its parent's by `reg_lambda` (see `smoothed_ratios`), and its
    logarithm is then clipped to `max_delta_step`.

    With the gradient G = positive - negative, and the Hessian H about their mean, that logarithm
    is Newton's step -G/H to first order. Far from the optimum, where a rare class has almost no
    Hessian and Newton's step explodes, it grows only as a logarithm.
    """
    xp, (negative, positive), rate = device.xp, sums, params.learning_rate
    if params.reg_lambda == "auto":
        reg_lambda = params.lambda_per_error * max(mean_residual, _SMALLEST_RESIDUAL) ** _POWER
    else:
        reg_lambda = max(params.reg_lambda / mean_weight, 1e-9)
    if is_lookup:  # bolder, since its splits were not fitted to the rows' noise
        rate, reg_lambda = 1.5 * rate, 0.4 * reg_lambda
    if reg_alpha := params.reg_alpha / mean_weight:
        shrunk = (negative - positive).clip(-reg_alpha, reg_alpha)
        negative, positive = negative - xp.maximum(shrunk, 0), positive + xp.minimum(shrunk, 0)
    nodes = tree.nodes["left_children"], tree.leaf_of_node
    logs = xp.log(device.kernels.smoothed_ratios(negative, positive, *nodes, reg_lambda))
    limit = min(params.max_delta_step or np.inf, LARGEST_VALUE / rate)
    return xp.asarray(logs.clip(-limit, limit) * np.float32(rate), np.float32)
