"""One tree's structure, in the arrays that XGBoost's model document has for it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .leaves import Leaves

_PER_NODE = {
    "base_weights": np.float32,
    "default_left": np.uint8,
    "left_children": np.int32,
    "loss_changes": np.float32,
    "split_conditions": np.float32,
    "split_indices": np.int32,
    "split_type": np.uint8,
    "sum_hessian": np.float32,
}
_SCALAR_ROOT_PARENT = 2**31 - 1
_NO_LEAVES = Leaves(np.empty((0, 0), np.int8))


@dataclass(eq=False)
class Tree:
    """A tree's splits, and in the end its `leaves`. A node's right child follows its left child.

    Every split is on a threshold. XGBoost 3.2 silently drops categorical splits when it saves a
    tree with vector leaves, so `shared` is given categories as ordered numbers.
    """

    nodes: dict[str, np.ndarray]
    n_features: int
    leaves: Leaves = _NO_LEAVES

    @classmethod
    def from_document(cls, tree: dict[str, Any]) -> "Tree":
        nodes = {name: tree[name].astype(kind) for name, kind in _PER_NODE.items()}
        nodes["base_weights"] = nodes["base_weights"].reshape(len(nodes["left_children"]), -1)[:, 0]
        own = cls(nodes, int(tree["tree_param"]["num_feature"]))
        if "leaf_weights" in tree:
            stored = tree["leaf_weights"].reshape(own.n_leaves, -1)
            stored = stored.astype(stored.dtype.newbyteorder("="))
            step = tree.get("leaf_step")
            own.leaves = Leaves.exact(stored) if step is None else Leaves(stored, step[0])
        return own

    @classmethod
    def of_intervals(
        cls,
        feature: int,
        edges: np.ndarray,
        gradients: np.ndarray,
        covers: np.ndarray,
        n_features: int,
    ) -> "Tree":
        """Build a balanced tree with a leaf between each two edges. Their sums give its gains."""
        levels = [np.array([[0, len(covers)]])]
        while len(wide := levels[-1][np.ptp(levels[-1], axis=1) > 1]):
            middle = wide.sum(axis=1) // 2
            levels.append(np.column_stack([wide[:, 0], middle, middle, wide[:, 1]]).reshape(-1, 2))
        first, end = np.concatenate(levels).T
        # SHAP divides by the cover, which no node may therefore lack.
        running = np.pad(np.cumsum([gradients, covers + 1e-3], axis=1), ((0, 0), (1, 0)))
        gradient, cover = running[:, end] - running[:, first]
        inner, score = np.flatnonzero(end - first > 1), gradient**2 / (cover + 1)

        nodes = {name: np.zeros(len(first), kind) for name, kind in _PER_NODE.items()}
        nodes["left_children"][:], nodes["sum_hessian"][:] = -1, cover
        nodes["left_children"][inner] = left = 1 + 2 * np.arange(len(inner))
        nodes["split_indices"][inner], nodes["split_conditions"][inner] = feature, edges[end[left]]
        nodes["loss_changes"][inner] = np.maximum(score[left] + score[left + 1] - score[inner], 0)
        return cls(nodes, n_features)

    def with_values(self, values: np.ndarray) -> "Tree":
        """Give the tree these leaves x classes, rounded. Training must go on from what it holds."""
        return replace(self, leaves=Leaves.rounded(values))

    @property
    def gain_by_feature(self) -> np.ndarray:
        features, gains = (
            self.nodes[key][~self.is_leaf] for key in ("split_indices", "loss_changes")
        )
        return np.bincount(features, gains, self.n_features)

    @cached_property
    def is_leaf(self) -> np.ndarray:
        return np.asarray(self.nodes["left_children"] < 0)

    @cached_property
    def n_leaves(self) -> int:
        return int(self.is_leaf.sum())

    @cached_property
    def leaf_of_node(self) -> np.ndarray:
        return (np.cumsum(self.is_leaf) - 1).astype(np.int32)

    @property
    def checksum(self) -> int:
        """Hash all that decides a row's leaf."""
        names = "left_children", "split_indices", "split_conditions", "default_left"
        return zlib.crc32(b"".join(self.nodes[name].tobytes() for name in names))

    def walking_tables(self) -> tuple[Any, ...]:
        """Give the arguments of `cpu.walk` that describe this tree."""
        left = self.nodes["left_children"]
        children = np.column_stack([left, left + 1, left + 1 - self.nodes["default_left"]])
        children[self.is_leaf] = np.flatnonzero(self.is_leaf)[:, None]
        return (
            np.where(self.is_leaf, 0, self.nodes["split_indices"]).astype(np.uint32),
            self.nodes["split_conditions"],
            children.astype(np.uint32),
            self.leaf_of_node,
            len(levels_of(left)) - 1,
        )

    def to_document(self, as_codes: bool = False) -> dict[str, Any]:
        """Write the tree as XGBoost stores it, or with its leaves `as_codes`.

        With vector leaves, `base_weights` has two numbers a node, as XGBoost's own trees have for a
        gradient that is reduced to two. Prediction never reads it, and one per class would triple
        the model's size. With only one, shap takes the leaves for scalars and crashes.
        """
        leaves = self.leaves
        left, n_outputs = self.nodes["left_children"], leaves.codes.shape[1]
        parents = np.full(len(left), -1, np.int32)
        inner = np.flatnonzero(~self.is_leaf)
        parents[left[inner]] = parents[left[inner] + 1] = inner
        tree = {
            **self.nodes,
            "parents": parents,
            **dict.fromkeys(("categories", "categories_nodes"), np.empty(0, np.int32)),
            **dict.fromkeys(("categories_segments", "categories_sizes"), np.empty(0, np.int64)),
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(self.n_features),
                "num_nodes": str(len(left)),
                "size_leaf_vector": str(n_outputs),
            },
        }
        if n_outputs > 1:
            if as_codes:
                tree |= {"leaf_weights": leaves.codes, "leaf_step": np.array([leaves.step])}
            else:  # as floats they are large, so they are made as they are written
                tree["leaf_weights"] = lambda: leaves.values
            return tree | {
                "right_children": np.where(self.is_leaf, self.leaf_of_node, left + 1),
                "base_weights": self.nodes["base_weights"].repeat(2),
            }
        parents[0] = _SCALAR_ROOT_PARENT
        conditions = self.nodes["split_conditions"].copy()
        conditions[self.is_leaf] = leaves.values[:, 0]
        return tree | {
            "right_children": np.where(self.is_leaf, -1, left + 1),
            "split_conditions": conditions,
        }


def levels_of(left_children: np.ndarray) -> list[np.ndarray]:
    """List the nodes at each depth, from the root down."""
    levels = [np.zeros(1, np.int32)]
    while len(left := (below := left_children[levels[-1]])[below >= 0]):
        levels.append(np.concatenate([left, left + 1]))
    return levels


def first_nodes_and_leaves(trees: Sequence[Tree]) -> np.ndarray:
    """Give trees x 2: where each starts, in one array of all nodes and in one of all leaves."""
    sizes = [(0, 0), *((len(each.is_leaf), each.n_leaves) for each in trees[:-1])]
    return np.cumsum(sizes, axis=0)


def leaf_values(trees: Sequence[Tree]) -> np.ndarray:
    """Give all the trees' leaves x classes as floats."""
    return np.concatenate([tree.leaves.values for tree in trees])


def joined_codes(trees: Sequence[Tree]) -> np.ndarray:
    """Give all the trees' codes as one array. The trees then hold views of it, and no copies."""
    codes = np.concatenate([tree.leaves.codes for tree in trees])
    for tree, (_, first) in zip(trees, first_nodes_and_leaves(trees), strict=True):
        if tree.leaves.codes.dtype == codes.dtype:
            tree.leaves = tree.leaves._replace(codes=codes[first : first + tree.n_leaves])
    return codes
