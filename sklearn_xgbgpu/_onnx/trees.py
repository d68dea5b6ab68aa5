"""The trees of either strategy as ONNX operators."""

import numpy as np

from .._trees.nodes import Nodes
from .graph import INT64, Graph, Value

_BELOW, _MEMBER = 1, 6  # TreeEnsemble's modes


def add_trees(nodes: Nodes, features: Value, start: Value) -> Value:
    """Add the trees to `start`, the margins of rows x classes."""
    is_leaf, n_classes = nodes.children[:, 0] < 0, len(nodes.intercept)
    tree = np.searchsorted(nodes.roots, np.flatnonzero(is_leaf), "right") - 1
    if not nodes.is_shared:
        return start + _ensemble(nodes, features, nodes.classes[tree], nodes.values[:, 0])
    # A weight for each leaf and class would take several times the room of a table. So the trees
    # give their leaves' numbers, each from its own first, since float32 counts only to 2**24.
    first = np.searchsorted(tree, np.arange(len(nodes.roots)))
    leaves = _ensemble(nodes, features, tree, np.arange(len(tree)) - first[tree])
    leaves = (leaves.cast(INT64) + first).op("Transpose")
    # A tree at a time, or rows x trees x classes would exist at once.
    step = Graph(features.graph.prefix + "step")
    before = step.input(f"{step.prefix}before", np.float32, ["rows", n_classes])
    of_tree = step.input(f"{step.prefix}leaves", np.int64, ["rows"])
    after = before + step.op("Gather", features.graph.constant(nodes.values), of_tree)
    step.output(after, f"{step.prefix}after", np.float32, ["rows", n_classes])
    return start.op("Scan", leaves, body=step.to_graph("add a tree"), num_scan_inputs=1)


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
