"""Shared trees as flat arrays, for prediction.

XGBoost takes over twice as long a row on the CPU, and sets every tree up anew at each call. The
sums here are done in its order, and on the CPU the softmax too, so the numbers are the same.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._trees.tree import Tree, first_nodes_and_leaves, joined_codes, leaf_values
from .._utils.threads import openmp_limit, ordered_map
from . import gpu
from .cpu import PROBABILITY_FLOOR, argmax, exp_of_negative, walk
from .jit import kernel, reordering_kernel

# Their margins stay in the cache from one tree to the next.
_ROWS_AT_ONCE = 256
_TREES_AT_ONCE = 4  # as `add_up` spells them out
# With fewer additions, a thread costs more than it saves.
_FEWEST_SUMS_A_THREAD = 2**22


class FlatTrees(NamedTuple):
    """`starts` is each tree's first node and first leaf, and `codes` all leaves x classes."""

    starts: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    leaf_of_node: np.ndarray
    depths: np.ndarray
    steps: np.ndarray
    codes: np.ndarray
    intercept: np.ndarray


class GpuForest:
    def __init__(self, trees: Sequence[Tree], intercept: np.ndarray) -> None:
        with gpu.opened() as kernels:
            self._trees = kernels.upload_forest(trees, leaf_values(trees), intercept)

    def outputs(
        self, features: np.ndarray, probabilities: bool, start: np.ndarray | None = None
    ) -> np.ndarray:
        with gpu.opened() as kernels:
            rows = kernels.xp.asarray(features, order="C")
            on_card = None if start is None else kernels.xp.asarray(start)
            return np.asarray(kernels.predict(rows, self._trees, probabilities, on_card).get())


class Forest:
    def __init__(self, trees: Sequence[Tree], intercept: np.ndarray) -> None:
        self._n_classes, self._sums_a_row = len(intercept), len(intercept) * len(trees)
        self._trees = flattened(trees, intercept)

    def outputs(
        self, features: np.ndarray, probabilities: bool, start: np.ndarray | None = None
    ) -> np.ndarray:
        """Probabilities or class codes, on as many threads as XGBoost would take.

        `start` is rows x classes, and takes the intercept's place as XGBoost's `base_margin` does.
        """
        starts = np.empty((0, self._n_classes), np.float32) if start is None else start
        features = np.require(features, requirements=("C", "W"))  # one compiled variant serves all
        codes = np.empty(len(features), np.int32)
        proba = np.empty((len(features), self._n_classes * probabilities), np.float32)

        def fill(rows: slice) -> None:
            _fill(features[rows], starts[rows], self._trees, codes[rows], proba[rows])

        n_parts = len(features) * self._sums_a_row // _FEWEST_SUMS_A_THREAD
        n_parts = min(n_parts, openmp_limit() or 1) if n_parts > 1 else 1
        ends = [len(features) * part // n_parts for part in range(n_parts + 1)]
        list(ordered_map(fill, map(slice, ends, ends[1:]), n_parts))
        return proba if probabilities else codes


def flattened(trees: Sequence[Tree], intercept: np.ndarray) -> FlatTrees:
    *per_node, depths = zip(*(each.walking_tables() for each in trees), strict=True)
    column, threshold, children, leaf_of_node = map(np.concatenate, per_node)
    # Trees that add nothing fill up the last group.
    steps = [tree.leaves.step for tree in trees] + [np.float32(0)] * _TREES_AT_ONCE
    return FlatTrees(
        starts=first_nodes_and_leaves(trees),
        column=column,
        threshold=threshold,
        children=children,
        leaf_of_node=leaf_of_node,
        depths=np.array(depths),
        steps=np.array(steps),
        codes=joined_codes(trees),
        intercept=intercept,
    )


def rough_probabilities(
    features: np.ndarray, trees: FlatTrees, start: np.ndarray | None
) -> np.ndarray:
    """Predict rows x classes for a scan: up to four times as fast, and right to only 1e-6."""
    proba = np.empty((len(features), len(trees.intercept)), np.float32)
    _fill_roughly(features, proba[:0] if start is None else start, trees, proba)
    return proba


@reordering_kernel
def _fill_roughly(
    features: np.ndarray, starts: np.ndarray, trees: FlatTrees, proba: np.ndarray
) -> None:
    no_offset = np.zeros_like(trees.intercept)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = features[start : start + _ROWS_AT_ONCE]
        add_up(rows, starts[start:], trees, proba[start:])
        for row in range(start, start + len(rows)):
            p, total = proba[row], np.float32(0)
            top = p[argmax(p, no_offset)]
            for k in range(len(p)):
                p[k] = exp_of_negative(p[k] - top)
                total += p[k]
            for k in range(len(p)):
                p[k] = max(p[k] * (np.float32(1) / total), PROBABILITY_FLOOR)


@kernel
def _fill(
    features: np.ndarray, starts: np.ndarray, trees: FlatTrees, codes: np.ndarray, proba: np.ndarray
) -> None:
    """Write `codes`, and `proba` if it has columns. `starts` may have no rows."""
    intercept = trees.intercept
    margins = np.empty((min(len(features), _ROWS_AT_ONCE), len(intercept)), np.float32)
    no_offset = np.zeros_like(intercept)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = features[start : start + _ROWS_AT_ONCE]
        add_up(rows, starts[start:], trees, margins)
        for row in range(len(rows)):
            margin, winner = margins[row], argmax(margins[row], no_offset)
            codes[start + row] = winner
            p, total = proba[start + row], 0.0
            for k in range(len(p)):
                p[k] = np.exp(margin[k] - margin[winner])
                total += p[k]
            for k in range(len(p)):
                p[k] /= np.float32(total)


# A code times a step is exact, so fusing that with the addition changes no sum.
@partial(kernel, fastmath={"contract"})
def add_up(rows: np.ndarray, bases: np.ndarray, trees: FlatTrees, margins: np.ndarray) -> None:
    """Write the rows' margins. They start from `bases`, or from the intercept if that is empty."""
    starts, column, threshold, children, leaf_of_node, depths, steps, codes, intercept = trees
    for row in range(len(rows)):
        base, margin = bases[row] if len(bases) else intercept, margins[row]
        for k in range(len(margin)):
            margin[k] = base[k]
    leaves = np.zeros((_TREES_AT_ONCE, len(rows)), np.int32)
    for first in range(0, len(starts), _TREES_AT_ONCE):
        for tree in range(first, min(first + _TREES_AT_ONCE, len(starts))):
            root, own = starts[tree, 0], leaves[tree - first]
            nodes = column[root:], threshold[root:], children[root:], leaf_of_node[root:]
            walk(rows, *nodes, depths[tree], own)
            for row in range(len(rows)):
                own[row] += starts[tree, 1]
        s, t, u, v = steps[first], steps[first + 1], steps[first + 2], steps[first + 3]
        for row in range(len(rows)):
            a, b = codes[leaves[0, row]], codes[leaves[1, row]]
            c, d = codes[leaves[2, row]], codes[leaves[3, row]]
            margin = margins[row]
            for k in range(len(margin)):
                half = margin[k] + s * np.float32(a[k]) + t * np.float32(b[k])
                margin[k] = half + u * np.float32(c[k]) + v * np.float32(d[k])
