"""Launching kernels.cu through CuPy, under the signatures of cpu.py."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from .._trees.tree import Tree, first_nodes_and_leaves, levels_of
from . import linear
from .cpu import PROBABILITY_FLOOR

_THREADS, WARP = 256, 32
# The tiles of all running blocks must stay in the L2 cache. Fewer rows would mean more atomics.
_TILE_ROWS = 16
# Fixed point needs a bound. A row's log loss passes this one only in a fit that has diverged.
_LARGEST_LOSS = 2**16


def source() -> str:
    constants = (
        f"constexpr int THREADS = {_THREADS}, TILE_ROWS = {_TILE_ROWS};"
        f"constexpr float PROBABILITY_FLOOR = {PROBABILITY_FLOOR:e}f;"
        f"constexpr float LARGEST_LOSS = {_LARGEST_LOSS};"
    )
    for name in ("UNIT", "LEAD", "SMALLEST_GRADIENT", "FIRST_SQUARES", "DAMPING"):
        constants += f"constexpr float {name} = {getattr(linear, name):e}f;"
    first, second = (files(__package__).joinpath(name) for name in ("kernels.cu", "linear.cu"))
    # The compiler's line numbers are those of the files.
    return f'{constants}{first.read_text()}#line 1 "linear.cu"\n{second.read_text()}'


def _packed(tree: Tree, first_node: int = 0, first_leaf: int = 0) -> np.ndarray:
    """Pack a tree into nodes x 4, as the kernels' `Node`."""
    nodes = tree.nodes
    left = nodes["left_children"] + first_node
    fields = (
        np.where(tree.is_leaf, -1, nodes["split_indices"]),
        nodes["split_conditions"].view(np.int32),
        np.where(tree.is_leaf, tree.leaf_of_node + first_leaf, left),
        left + 1 - nodes["default_left"],
    )
    return np.stack(fields, axis=1, dtype=np.int32)


class Kernels:
    """Arrays are on the card, except those that describe a tree. No call downloads anything."""

    def __init__(self, cupy: Any) -> None:
        self.xp = cupy
        self._module = cupy.RawModule(code=source(), options=("--std=c++17",))

    def launch(self, name: str, n_threads: int, *arguments: Any) -> None:
        # CuPy would pass Python's numbers in 64 bits.
        narrow = {int: np.int32, float: np.float32}
        given = tuple(narrow[type(a)](a) if type(a) in narrow else a for a in arguments)
        if n_threads:
            self._module.get_function(name)((-(-n_threads // _THREADS),), (_THREADS,), given)

    def _sum(
        self, name: str, n_threads: int, *arguments: Any, shape: tuple[int, ...], weights: Any
    ) -> Any:
        """Launch a kernel that adds up in fixed point, in sums that `weights` add up to at most."""
        bound = weights.sum(dtype=np.float64)
        fixed, sums = self.xp.zeros(shape, np.int64), self.xp.empty(shape, np.float64)
        self.launch(name, n_threads, *arguments, bound, fixed)
        self.launch("from_fixed", sums.size, fixed, bound, sums.size, sums)
        return sums

    def sum_by_index(self, index: Any, values: Any, n_sums: int) -> Any:
        arguments = index, values, len(values)
        return self._sum(
            "sum_by_index", len(values), *arguments, shape=(n_sums,), weights=abs(values)
        )

    def upload_nodes(self, tree: Tree) -> Any:
        return self.xp.asarray(_packed(tree))

    def walk(self, features: Any, nodes: Any, leaves: Any) -> None:
        self.launch("walk", len(features), features, *features.shape, nodes, leaves)

    def update_and_sum(
        self,
        exp_margins: Any,
        previous_leaves: Any,
        leaves: Any,
        labels: Any,
        weights: Any,
        normalisers: Any,
        residuals: Any,
        sketch: Any,
        factors: Any,
        projection: Any,
        sums: Any,
    ) -> None:
        order = leaves.argsort()  # stable, so each tile has the same rows in every fit
        per_row = order, previous_leaves, leaves, labels, weights, normalisers, residuals, sketch
        arguments = exp_margins, *exp_margins.shape, *per_row, factors, projection, sums.shape[1]
        n_threads = -(-len(exp_margins) // _TILE_ROWS) * _THREADS
        sums += self._sum(
            "update_and_sum", n_threads, *arguments, shape=sums.shape, weights=weights
        )

    def smoothed_ratios(
        self,
        negative: Any,
        positive: Any,
        left_children: np.ndarray,
        leaf_of_node: np.ndarray,
        reg_lambda: float,
    ) -> Any:
        xp, n_classes, levels = self.xp, negative.shape[1], levels_of(left_children)
        ends = np.cumsum([0, *map(len, levels)])
        tables = left_children, leaf_of_node, np.concatenate(levels), ends
        tree = *(xp.asarray(table, np.int32) for table in tables), len(levels)
        scratch = xp.empty((2, len(left_children), n_classes), np.float32)
        ratios = xp.empty(negative.shape, np.float32)
        arguments = negative, positive, n_classes, *tree, float(reg_lambda), scratch[0], scratch[1]
        self.launch("smoothed_ratios", -(-n_classes // WARP) * _THREADS, *arguments, ratios)
        return ratios

    def add_leaf_values(self, margins: Any, leaves: Any, values: Any) -> None:
        arguments = margins, *margins.shape, leaves, values
        self.launch("add_leaf_values", len(margins) * WARP, *arguments)

    def count(
        self, margins: Any, labels: Any, weights: Any, offsets: Any, has_loss: Any, sums: Any
    ) -> None:
        arguments = margins, *margins.shape, labels, weights, offsets, has_loss, len(offsets)
        found = self._sum(
            "count", len(margins) * WARP, *arguments, shape=sums.shape, weights=weights
        )
        found[2] *= _LARGEST_LOSS
        sums += found

    def upload_forest(
        self, trees: Sequence[Tree], values: np.ndarray, intercept: np.ndarray
    ) -> tuple[Any, ...]:
        """Copy trees to the card, for `predict`. `values` is all their leaves x classes."""
        roots, first_leaves = first_nodes_and_leaves(trees).T
        nodes = np.concatenate(list(map(_packed, trees, roots, first_leaves)))
        return tuple(map(self.xp.asarray, (nodes, roots.astype(np.int32), values, intercept)))

    def predict(
        self, features: Any, forest: tuple[Any, ...], probabilities: bool, start: Any = None
    ) -> Any:
        """Class codes, or rows x classes. `start` is rows x classes, in the intercept's place."""
        nodes, roots, values, intercept = forest
        n_rows, n_classes = len(features), len(intercept)
        codes = self.xp.empty(n_rows, np.int32)
        proba = self.xp.empty((n_rows, n_classes), np.float32) if probabilities else None
        trees = nodes, roots, len(roots), values, intercept, start, n_classes
        self.launch("predict", n_rows * WARP, features, *features.shape, *trees, codes, proba)
        return proba if probabilities else codes
