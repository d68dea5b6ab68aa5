"""The values of a shared tree's leaves."""

from typing import Any, NamedTuple

import numpy as np

from ..._trees.tree import Tree
from ..device import Device
from .schedule import Step

# Keeps exp(value) times the smallest probability clear of float32's limits.
_LARGEST_VALUE = 15.0


class GradientSums(NamedTuple):
    """Both are leaves x classes, not negative, and in rows of mean weight.

    Attributes
    ----------
    negative : the sum of 1 - p over the leaf's rows of that class, whose gradient is negative
    positive : the sum of p over its other rows
    """

    negative: Any
    positive: Any


def leaf_values(sums: GradientSums, tree: Tree, step: Step, device: Device) -> Any:
    """Leaves x classes, in margins: the learning rate times log(negative / positive).

    Each ratio is first pulled towards its parent's by `reg_lambda` (see `smoothed_ratios`), and its
    logarithm is then clipped to `max_delta_step`.

    With the gradient G = positive - negative, and the Hessian H about their mean, that logarithm
    is Newton's step -G/H to first order. Far from the optimum, where a rare class has almost no
    Hessian and Newton's step explodes, it grows only as a logarithm.
    """
    xp, (negative, positive) = device.xp, sums
    if step.reg_alpha:
        shrunk = (negative - positive).clip(-step.reg_alpha, step.reg_alpha)
        negative, positive = negative - xp.maximum(shrunk, 0), positive + xp.minimum(shrunk, 0)
    nodes = tree.nodes["left_children"], tree.leaf_of_node
    logs = xp.log(device.kernels.smoothed_ratios(negative, positive, *nodes, step.reg_lambda))
    limit = min(step.max_delta_step or np.inf, _LARGEST_VALUE / step.learning_rate)
    return xp.asarray(logs.clip(-limit, limit) * np.float32(step.learning_rate), np.float32)
