"""The trees of either strategy as ONNX operators."""

import numpy as np

from .._model.model import Model
from .._trees.ensembles import SharedTrees
from .._trees.nodes import Nodes
from .graph import FLOAT, INT64, Value

_BELOW, _MEMBER = 1, 6  # TreeEnsemble's modes
# Rows x trees x classes, few enough to stay in the cache.
_CELLS_AT_ONCE = 2**18


def tree_margins(model: Model, features: Value) -> Value:
    """Sum the trees into rows x classes."""
    nodes = model.nodes
    tree = np.searchsorted(nodes.roots, np.flatnonzero(nodes.children[:, 0] < 0), "right") - 1
    if not isinstance(model.trees, SharedTrees):
        return _ensemble(nodes, features, nodes.classes[tree], nodes.values[:, 0])
    # A weight for each leaf and class would take several times the room of a table. So the trees
    # give their leaves' numbers, each from its own first, since float32 counts only to 2**24.
    first = np.searchsorted(tree, np.arange(len(nodes.roots)))
    reached = _ensemble(nodes, features, tree, np.arange(len(tree)) - first[tree])
    leaves, n_classes = [each.leaves for each in model.trees.trees], len(nodes.intercept)

    def add_up(numbers: Value) -> Value:
        codes = numbers.look_up(np.concatenate([each.codes for each in leaves])).cast(FLOAT)
        return codes.graph.op("MatMul", np.array([each.step for each in leaves]), codes)

    most_rows = 1 + _CELLS_AT_ONCE // (len(leaves) * n_classes)
    return features.graph.by_chunks(add_up, [reached.cast(INT64) + first], most_rows, n_classes)


def _ensemble(nodes: Nodes, features: Value, targets: np.ndarray, weights: np.ndarray) -> Value:
    """Sum the weights of the leaves that each row reaches, into rows x targets."""
    is_leaf = nodes.children[:, 0] < 0
    # ONNX numbers splits apart from leaves. A tree of one leaf needs a split that leads only there.
    splits = np.union1d(np.flatnonzero(~is_leaf), nodes.roots)
    number = np.where(is_leaf, nodes.leaf, np.searchsorted(splits, np.arange(len(is_leaf))))
    children = np.where(is_leaf[splits, None], splits[:, None], nodes.children[splits])
    has_set = np.diff(nodes.set_edges)[splits] > 0
    # A test that holds leads left for a threshold, and right for a set.
    if_true, if_false = np.where(has_set, children.T[::-1], children.T)
    is_true_if_missing = nodes.default_left[splits] != has_set
    # NaN ends each set.
    sets = np.insert(nodes.sets, nodes.set_edges[splits[has_set] + 1], np.nan)
    return features.op(
        "TreeEnsemble",
        n_targets=int(targets.max()) + 1,
        tree_roots=np.searchsorted(splits, nodes.roots).tolist(),
        nodes_featureids=(nodes.feature * ~is_leaf)[splits].tolist(),
        nodes_modes=np.where(has_set, _MEMBER, _BELOW).astype(np.uint8),
        nodes_splits=np.where(has_set, np.float32(0), nodes.threshold[splits]),
        nodes_missing_value_tracks_true=is_true_if_missing.astype(int).tolist(),
        nodes_truenodeids=number[if_true].tolist(),
        nodes_trueleafs=is_leaf[if_true].astype(int).tolist(),
        nodes_falsenodeids=number[if_false].tolist(),
        nodes_falseleafs=is_leaf[if_false].astype(int).tolist(),
        leaf_targetids=targets.tolist(),
        leaf_weights=weights.astype(np.float32),
        **({"membership_values": sets} if len(sets) else {}),
    )
