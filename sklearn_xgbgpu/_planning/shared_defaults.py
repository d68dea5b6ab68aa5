"""The default parameters of `shared`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .buffers import most_leaves
from .recipe import NARROW, Problem

# A tree's leaves and a feature's bins are this over the squared effective features, within bounds.
_DETAIL, _LEAST_DETAIL, _MOST_DETAIL = 2**17, 128, 1024
# Searching bins is most of a tree's cost, and a linear start leaves little for fine ones to find.
_FEWEST_BINS, _BINS_AFTER_A_LINEAR_START = 64, 256
# A node's histogram has about this many bins at most, whatever its features are worth.
_MOST_BINS = 2**15
# A default tree stays under a megabyte, or two on a GPU.
_MOST_LEAF_VALUES, _MOST_LOOKUP_LEAVES = 250_000, 4096


def defaults(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
    """Size the trees by how many features count.

    Where a few decide, they do so by interactions, which need large, bold trees. Where many do,
    their evidence adds up, and small, cautious trees gather it better.
    """
    n_rows, relevance = problem.n_rows, problem.relevance
    n_effective, affordable = relevance.n_effective, max(64, _MOST_LEAF_VALUES // problem.n_classes)
    detail = int(min(_DETAIL / n_effective**2, _MOST_DETAIL))
    n_bins = min(detail, _MOST_BINS // relevance.n_distinct, max(256, int(2 * n_rows**0.5)))
    if problem.has_linear_start:
        n_bins = min(n_bins, _BINS_AFTER_A_LINEAR_START)
    detail = max(detail, _LEAST_DETAIL)
    n_leaves = (
        0 if "max_depth" in given else max(8, min(detail, int(1.5 * n_rows**0.5), affordable))
    )
    # Best first costs an all-reduce for every split, and pays only where trees must go deep.
    goes_deep = n_effective <= NARROW and n_leaves > 0 and "grow_policy" not in given
    # XGBoost waits for a card at each best-first split. By level takes twice the leaves.
    is_doubled = goes_deep and problem.device == "cuda"
    # After a linear start the trees need less depth, and levels use all threads.
    is_best_first = goes_deep and not is_doubled and not problem.has_linear_start
    # A lookup gives a leaf to a single row, whatever that gains.
    allows_lookups = given.get("min_child_weight", 0) <= problem.mean_weight and not given.get(
        "gamma"
    )
    limits = {"max_depth": 0, "max_leaves": 0, **given}
    rate = round(float(np.interp(np.log10(n_rows), (4, 6), (0.15, 0.3))), 2)
    return {
        # Bold steps would overwrite what a linear start knows of rare classes.
        "learning_rate": rate / 2 if problem.has_linear_start else rate,
        "max_depth": "auto",
        "max_leaves": 2 * n_leaves if is_doubled else n_leaves,
        "lookup_leaves": allows_lookups * most_leaves(limits, min(_MOST_LOOKUP_LEAVES, affordable)),
        "grow_policy": "lossguide" if is_best_first else "depthwise",
        "max_bin": max(n_bins, _FEWEST_BINS),
        "min_child_weight": problem.mean_weight,
        "max_delta_step": 4.0 if n_effective <= NARROW else 2.5,
        "reg_lambda": "auto",
        "lambda_per_error": round(min(n_effective, 1 + n_rows / 400), 1),
        "subsample": "auto",
        "working_rows": None,
        "colsample_bytree": "auto",
        "unrelated": list(relevance.unrelated),
        "markers": list(relevance.markers),
    }
