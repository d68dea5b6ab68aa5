"""Shared trees that give a rare class the interval of a feature that marks it, in one step.

A split that parts twenty rows from a million gains too little to be found, and shrunk steps would
take dozens of such splits to lift their class. So screening names the intervals, and their leaves
are a start for those classes, as the intercept is: no learning rate applies.
"""

from typing import Any

import numpy as np

from ..._planning.relevance import Marker
from ..._trees.tree import Tree
from ..collective import summed
from ..device import Device
from ..rows_by_class import RowsByClass
from .hyperparameters import Hyperparameters
from .leaves import LARGEST_VALUE, GradientSums

# By then the searched trees have shown which classes they learn by themselves.
_FIRST_ROUND, _RESIDUAL_OF_THE_LEARNED = 6, 0.75


def marker_due(
    params: Hyperparameters, round_index: int, sums: GradientSums, sizes: np.ndarray, device: Device
) -> Marker | None:
    """Return the marker whose turn this round is, unless its classes are being learned.

    `sums` are of the round before, and `sizes` the classes' weights in the same unit.
    """
    index, is_between = divmod(round_index - _FIRST_ROUND, 2)
    if is_between or not params.lookup_leaves or not 0 <= index < len(params.markers):
        return None
    marker, residuals = params.markers[index], device.to_host(sums.negative).sum(axis=0) / sizes
    return marker if residuals[marker["classes"]].max() > _RESIDUAL_OF_THE_LEARNED else None


def marker_tree(
    marker: Marker, most_leaves: int, rows: RowsByClass, gradient: Any, hessian: Any
) -> Tree:
    """Build the tree of the marker's intervals. The two arrays, (rows,), only give its gains."""
    device, xp, feature = rows.device, rows.device.xp, marker["feature"]
    edges = np.unique(np.array(marker["edges"][: most_leaves - 1], np.float32))
    values = xp.concatenate([np.fmax(part[:, feature], -np.inf) for part in rows.features])
    slots = xp.searchsorted(xp.asarray(edges), values, side="right")
    sums = [device.kernels.sum_by_index(slots, by, len(edges) + 1) for by in (gradient, hessian)]
    gradients, covers = summed(device.to_host(xp.stack(sums)))
    n_features = rows.features[0].shape[1]
    tree = Tree.of_intervals(feature, np.r_[-np.inf, edges], gradients, covers, n_features)
    tree.nodes["default_left"][:] = 1
    return tree


def marker_values(marker: Marker, sums: GradientSums, device: Device) -> Any:
    """Return leaves x classes: for the marked classes, the margins that they lack in each leaf."""
    negative, positive = (device.to_host(each)[:, marker["classes"]] for each in sums)
    # One row's worth where the class has none, and nothing once several rows speak for it.
    smoothing = np.exp(-np.minimum(negative, LARGEST_VALUE))
    values = np.zeros(sums.negative.shape, np.float32)
    values[:, marker["classes"]] = np.log((negative + smoothing) / (positive + smoothing))
    return device.xp.asarray(values.clip(-LARGEST_VALUE, LARGEST_VALUE))
