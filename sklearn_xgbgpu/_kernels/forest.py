"""Shared trees as flat arrays, for prediction.

XGBoost takes over twice as long a row on the CPU, and sets every tree up anew at each call. The
sums here are done in its order, and on the CPU the softmax too, so the numbers are the same.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._trees.document import read_forest
from .._trees.tree import Tree, first_nodes_and_leaves
from .._utils.threads import openmp_limit, ordered_map
from . import gpu
from .cpu import PROBABILITY_FLOOR, argmax, exp_of_negative, walk
from .jit import kernel, reordering_kernel

# Their margins stay in the cache from one tree to the next.
_ROWS_AT_ONCE = 256
_TREES_AT_ONCE = 4  # as `_add_up` spells them out
# With fewer additions, a thread costs more than it saves.
_FEWEST_SUMS_A_THREAD = 2**22


class GpuForest:
    def __init__(self, model: bytearray) -> None:
        with gpu.opened() as kernels:
            self._trees = kernels.upload_forest(*read_forest(model))

    def outputs(
        self, features: np.ndarray, probabilities: bool, start: np.ndarray | None = None
    ) -> np.ndarray:
        with gpu.opened() as kernels:
            rows = kernels.xp.asarray(features, order="C")
            on_card = None if start is None else kernels.xp.asarray(start)
            return np.asarray(kernels.predict(rows, self._trees, probabilities, on_card).get())


class Forest:
    def __init__(self, model: bytearray) -> None:
        trees, values, intercept = read_forest(model)
        self._n_classes, self._sums_a_row = len(intercept), len(intercept) * len(trees)
        self._trees = flattened(trees, values, intercept)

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


def flattened(trees: Sequence[Tree], values: np.ndarray, intercept: np.ndarray) -> tuple[Any, ...]:
    *per_node, depths = zip(*(each.walking_tables() for each in trees), strict=True)
    tables = first_nodes_and_leaves(trees), *map(np.concatenate, per_node), np.array(depths)
    return *tables, values, intercept


def rough_probabilities(features: np.ndarray, trees: tuple, start: np.ndarray | None) -> np.ndarray:
    """Predict rows x classes for a scan: up to four times as fast, and right to only 1e-6."""
    proba = np.empty((len(features), len(trees[-1])), np.float32)
    _fill_roughly(features, proba[:0] if start is None else start, trees, proba)
    return proba


@reordering_kernel
def _fill_roughly(
    features: np.ndarray, starts: np.ndarray, trees: tuple, proba: np.ndarray
) -> None:
    no_offset = np.zeros_like(trees[-1])
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = features[start : start + _ROWS_AT_ONCE]
        _add_up(rows, starts[start:], trees, proba[start:])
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
    features: np.ndarray, starts: np.ndarray, trees: tuple, codes: np.ndarray, proba: np.ndarray
) -> None:
    """Write `codes`, and `proba` if it has columns. `starts` may have no rows."""
    intercept = trees[-1]
    margins = np.empty((min(len(features), _ROWS_AT_ONCE), len(intercept)), np.float32)
    no_offset = np.zeros_like(intercept)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = features[start : start + _ROWS_AT_ONCE]
        _add_up(rows, starts[start:], trees, margins)
        for row in range(len(rows)):
            margin, winner = margins[row], argmax(margins[row], no_offset)
            codes[start + row] = winner
            p, total = proba[start + row], 0.0
            for k in range(len(p)):
                p[k] = np.exp(margin[k] - margin[winner])
                total += p[k]
            for k in range(len(p)):
                p[k] /= np.float32(total)


@kernel
def _add_up(rows: np.ndarray, base_margins: np.ndarray, trees: tuple, margins: np.ndarray) -> None:
    starts, column, threshold, children, leaf_of_node, depths, values, intercept = trees
    leaves = np.empty((_TREES_AT_ONCE, len(rows)), np.int32)
    for first in range(0, len(starts), _TREES_AT_ONCE):
        leaves[:] = len(values) - 1  # the leaf that adds nothing fills up the last group
        for tree in range(first, min(first + _TREES_AT_ONCE, len(starts))):
            root, own = starts[tree, 0], leaves[tree - first]
            nodes = column[root:], threshold[root:], children[root:], leaf_of_node[root:]
            walk(rows, *nodes, depths[tree], own)
            for row in range(len(rows)):
                own[row] += starts[tree, 1]
        for row in range(len(rows)):
            a, b = values[leaves[0, row]], values[leaves[1, row]]
            c, d = values[leaves[2, row]], values[leaves[3, row]]
            margin = margins[row]
            if first:
                for k in range(len(margin)):
                    margin[k] = margin[k] + a[k] + b[k] + c[k] + d[k]
            else:
                base = base_margins[row] if len(base_margins) else intercept
                for k in range(len(margin)):
                    margin[k] = base[k] + a[k] + b[k] + c[k] + d[k]
