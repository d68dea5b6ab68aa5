"""The parameters and the buffers of `shared`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import buffers as sizes
from .buffers import Buffers, Shape, most_leaves
from .recipe import NARROW, Problem

# These shape only the splits, which `shared` leaves to XGBoost.
EXTRAS = frozenset(
    {"colsample_bylevel", "grow_policy", "interaction_constraints", "max_leaves", "sampling_method"}
    | {"debug_synchronize", "max_cached_hist_node", "sparse_threshold", "verbosity"}
)
# A tree's leaves and a feature's bins are this over the squared effective features, within bounds.
_DETAIL, _LEAST_DETAIL, _MOST_DETAIL = 2**17, 128, 1024
# A node's histogram has about this many bins at most, whatever its features are worth.
_MOST_BINS = 2**15
# A default tree stays under a megabyte, or two on a GPU.
_MOST_LEAF_VALUES, _MOST_LOOKUP_LEAVES = 250_000, 4096
# A larger working set gains little. Up to twice as many rows are all used, to save the scans.
_USEFUL_ROWS, _USEFUL_ROWS_A_LEAF = 2**19, 2000
# With fewer rows a round is cheap anyway.
FEWEST_WORKING_ROWS, _FEWEST_ROWS_A_CLASS = 20_000, 25


def defaults(problem: Problem, given: Mapping[str, Any]) -> dict[str, Any]:
    """Size the trees by how many features count.

    Where a few decide, they do so by interactions, which need large, bold trees. Where many do,
    their evidence adds up, and small, cautious trees gather it better.
    """
    n_rows, relevance = problem.n_rows, problem.relevance
    n_effective, affordable = relevance.n_effective, max(64, _MOST_LEAF_VALUES // problem.n_classes)
    detail = int(np.clip(_DETAIL / n_effective**2, _LEAST_DETAIL, _MOST_DETAIL))
    most_bins = max(_LEAST_DETAIL, _MOST_BINS // relevance.n_distinct)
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
        "max_bin": min(detail, most_bins, max(256, int(2 * n_rows**0.5))),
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


def completed(params: dict[str, Any], intercept: np.ndarray) -> dict[str, Any]:
    return params


def working_sizes(shape: Shape) -> tuple[int, ...]:
    """List coarse steps, so that a small change in free memory seldom changes the model."""
    if shape.params["subsample"] != "auto" or shape.is_sparse:
        return ()
    if resumed := shape.params["working_rows"]:
        return (resumed,)
    useful = max(_USEFUL_ROWS, _USEFUL_ROWS_A_LEAF * shape.max_leaves)
    best = shape.n_rows if shape.n_rows <= 2 * useful else useful
    least = max(FEWEST_WORKING_ROWS, _FEWEST_ROWS_A_CLASS * shape.n_classes)
    steps = (int(useful * 2 ** (-step / 8)) for step in range(80))
    return best, *(size for size in steps if least <= size < best)


def add_buffers(buffers: Buffers) -> None:
    shape, layout, host, scorer = buffers.shape, buffers.layout, buffers.host, buffers.scorer
    n, n_classes = buffers.n_rows, shape.n_classes
    for name, n_rows, is_on_disk in (
        ("probabilities", n, layout.probabilities_on_disk),
        ("validation margins", buffers.n_val_rows, layout.validation_on_disk),
    ):
        mapped = shape.block_rows * shape.threads if is_on_disk else n_rows
        scorer[name] = 4 * n_classes * min(n_rows, mapped)
    limits = {**shape.params, "max_leaves": 0}
    lookup_leaves = most_leaves(limits, min(limits["lookup_leaves"], shape.most_categories))
    leaf_cells = max(shape.max_leaves, lookup_leaves) * n_classes
    a_piece = sizes.CELLS_AT_ONCE_ON_A_THREAD * (8 if layout.kernels_on_gpu else 1)  # of a scan
    if layout.kernels_on_gpu:
        moved = 4 * min(
            a_piece if buffers.is_drawn else sizes.CELLS_AT_ONCE_ON_A_GPU, n * n_classes
        )
        buffers.gpu["leaf step"] = 96 * leaf_cells + 80 * n + moved
        buffers.gpu["encoded rows"] += n * (2 * shape.row_bytes + 12)  # copied when sampled
        if not buffers.is_drawn:
            host["encoded rows"] = 8 * (n + buffers.n_val_rows)
    else:
        host["leaf step"] = 16 * leaf_cells * (shape.threads + 2) + 64 * n
    if shape.device == "cpu":
        host["row bookkeeping"] += 20 * n
    if layout.working_rows and (buffers.is_drawn or not layout.kernels_on_gpu):
        buffers.disk += max(0, n * shape.row_bytes - sizes.FEATURE_BUDGET)  # the set is a copy
    buffers.traffic += 16 * shape.max_leaves * n_classes

    # Deep trees do not fill up: branches with few rows end early. About a third are lookups.
    searched = min(shape.max_leaves, 1.5 * math.sqrt(shape.n_rows) + 1)
    model = (
        shape.n_rounds * max(searched, (2 * searched + lookup_leaves) / 3) * (4 * n_classes + 100)
    )
    # The trees, their serialised form, XGBoost's parse of it, and its own copy. The last three
    # appear only once the buffers of training are gone.
    freed = (host.get(name, 0) for name in ("probabilities", "validation margins", "leaf step"))
    host["model"] = max(model, 4 * model - sum(freed))
    if buffers.is_drawn:
        # A scan's candidates take the place of the probabilities, and it has the trees once more.
        n_candidates = min(buffers.n_all_rows, sizes.CANDIDATES_A_ROW * n)
        host["scan"] = max(0, 64 * n_candidates - host.get("probabilities", 0))
        a_block = shape.block_rows * (shape.row_bytes + 40) + 4 * a_piece
        host["scan"] += max(0, shape.threads * a_block - host["reading"])  # over by then
        scorer["scan"] = scorer.get("scan", 0) + max(0, 2 * model - scorer.get("model", 0))
