"""The trees of either strategy as one table of nodes, for explaining and exporting them."""

from typing import Any, NamedTuple

import numpy as np

from .document import Document


class Nodes(NamedTuple):
    """Nodes are numbered through all the trees.

    Attributes
    ----------
    roots, classes : for each tree, its first node, and with `per_class` the class that it adds to
    children : nodes x 2, left and right, or -1 at a leaf
    feature, threshold, default_left : a row goes left below the threshold
    set_edges, sets : node n has the categories `sets[set_edges[n]:set_edges[n + 1]]`.
        If it has any, those go right and all others left.
    cover : the sum of the Hessians of the training rows that reach a node
    leaf, values : a leaf's row in `values`, which is leaves x classes, or x 1 with `per_class`
    steps : by leaf, what its `values` are to be multiplied by
    intercept : for each class
    depth : of the deepest tree
    """

    roots: np.ndarray
    classes: np.ndarray
    children: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    default_left: np.ndarray
    set_edges: np.ndarray
    sets: np.ndarray
    cover: np.ndarray
    leaf: np.ndarray
    values: np.ndarray
    steps: np.ndarray
    intercept: np.ndarray
    depth: int

    @property
    def is_shared(self) -> bool:
        return bool(self.values.shape[1] > 1)


def read_nodes(model: bytearray) -> Nodes:
    document = Document.read(model)
    trees = document.trees

    def joined(name: str, kind: Any) -> np.ndarray:
        return np.concatenate([tree[name] for tree in trees], dtype=kind, casting="unsafe")

    sizes = [len(tree["left_children"]) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children = np.column_stack([joined(f"{side}_children", np.int64) for side in ("left", "right")])
    is_leaf = children[:, 0] < 0
    children = np.where(is_leaf[:, None], -1, children + roots.repeat(sizes)[:, None])
    threshold = joined("split_conditions", np.float32)
    if int(trees[0]["tree_param"]["size_leaf_vector"]) > 1:
        values = np.concatenate([tree["leaf_weights"] for tree in trees]).reshape(is_leaf.sum(), -1)
    else:
        values = threshold[is_leaf, None].copy()
    steps = np.array([tree.get("leaf_step", [1])[0] for tree in trees], np.float32)
    set_sizes = np.zeros(len(children) + 1, np.int64)
    first_nodes = roots.repeat([len(tree["categories_nodes"]) for tree in trees])
    with_sets = first_nodes + joined("categories_nodes", np.int64)
    set_sizes[with_sets + 1] = joined("categories_sizes", np.int64)
    level, depth = roots, 0
    while len(level := (below := children[level])[below >= 0]):
        depth += 1
    return Nodes(
        roots=roots,
        classes=np.array([code for own in document.rounds for code, _ in own], np.int64),
        children=children,
        feature=joined("split_indices", np.int64),
        threshold=threshold,
        default_left=joined("default_left", bool),
        set_edges=set_sizes.cumsum(),
        sets=joined("categories", np.float32),
        cover=joined("sum_hessian", np.float64),
        leaf=is_leaf.cumsum() - 1,
        values=values,
        steps=steps.repeat(sizes)[is_leaf],
        intercept=document.intercept,
        depth=depth,
    )
