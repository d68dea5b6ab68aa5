"""The parameters and the buffers of `shared`."""

import math
from typing import Any

import numpy as np

from . import buffers as sizes
from .buffers import Buffers, Shape, most_leaves
from .shared_defaults import defaults as defaults

# These shape only the splits, which `shared` leaves to XGBoost.
EXTRAS = frozenset(
    {"colsample_bylevel", "grow_policy", "interaction_constraints", "max_leaves", "sampling_method"}
    | {"debug_synchronize", "max_cached_hist_node", "sparse_threshold", "verbosity"}
)
# A larger working set gains little. Up to twice as many rows are all used, to save the scans.
_USEFUL_ROWS, _USEFUL_ROWS_A_LEAF = 2**19, 2000
# With fewer rows a round is cheap anyway.
FEWEST_WORKING_ROWS, _FEWEST_ROWS_A_CLASS = 20_000, 25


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
    for name, cell, n_rows, is_on_disk in (
        ("probabilities", 2, n, layout.probabilities_on_disk),
        ("validation margins", 4, buffers.n_val_rows, layout.validation_on_disk),
    ):
        mapped = shape.block_rows * shape.threads if is_on_disk else n_rows
        scorer[name] = cell * n_classes * min(n_rows, mapped)
        buffers.disk += n_rows * n_classes * cell * is_on_disk
    limits = {**shape.params, "max_leaves": 0}
    lookup_leaves = most_leaves(limits, min(limits["lookup_leaves"], shape.most_categories))
    leaf_cells = max(shape.max_leaves, lookup_leaves) * n_classes
    a_piece = sizes.scan_cells(layout.kernels_on_gpu)
    if layout.kernels_on_gpu:
        buffers.gpu["leaf step"] = 96 * leaf_cells + 80 * n + 6 * min(a_piece, n * n_classes)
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

    if shape.linear_bytes:  # its margins are computed a piece at a time
        n_pieces = 1 if layout.kernels_on_gpu else shape.threads
        scorer["linear margins"] = 8 * min(n_pieces * a_piece, n * n_classes)
        scorer["linear margins"] += layout.kernels_on_gpu * shape.linear_bytes

    # Deep trees do not fill up: branches with few rows end early. About a third are lookups.
    searched = min(shape.max_leaves, 1.5 * math.sqrt(shape.n_rows) + 1)
    n_leaves = shape.n_rounds * max(searched, (2 * searched + lookup_leaves) / 3)
    # A scan, a checkpoint and the first prediction each copy the trees for a moment.
    host["model"] = 2 * n_leaves * (n_classes + 100)
    if buffers.is_drawn:
        # A scan's candidates take the place of the probabilities.
        n_candidates = min(buffers.n_all_rows, sizes.CANDIDATES_A_ROW * n)
        host["scan"] = max(0, 64 * n_candidates - host.get("probabilities", 0))
        a_block = shape.block_rows * (shape.row_bytes + 40) + 4 * a_piece
        host["scan"] += max(0, shape.threads * a_block - host["reading"])  # over by then
        buffers.gpu["scan"] = layout.kernels_on_gpu * 4 * n_leaves * n_classes  # as floats
