"""The buffers that every fit has. benchmarks/memory.py holds their sizes to measured peaks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

MIB = 2**20
# Encoded features beyond this go to a temporary file, so a source is never whole in memory.
FEATURE_BUDGET = 64 * MIB
# So do a spool's bytes beyond this.
SPOOL_BUDGET = 8 * MIB
# Of rows x classes, where a step needs a copy.
CELLS_AT_ONCE_ON_A_GPU, CELLS_AT_ONCE_ON_A_THREAD = 2**26, 2**20
# A scan looks at this many rows for each row of the working set.
CANDIDATES_A_ROW = 4
# With `max_depth="auto"`, where the leaves bound a tree.
AUTO_DEPTH = 16
# The allocator keeps some of what is freed.
_SLACK = 0.03
# A linear start has at most this many tokens in its sample, and as many tokens x classes.
_MOST_LINEAR_CELLS, _BYTES_A_LINEAR_CELL = 2**27, 32


def most_leaves(params: Mapping[str, Any], at_most: int) -> int:
    """Return the leaves that `max_depth` and `max_leaves` allow. 0 is no limit in either."""
    depth = AUTO_DEPTH if params["max_depth"] == "auto" else params["max_depth"] or 30
    return int(min(2 ** min(depth, 30), params["max_leaves"] or at_most, at_most))


def scan_cells(on_gpu: bool) -> int:
    """Return the rows x classes of a scan's piece. A host thread prepares one for a GPU too."""
    return CELLS_AT_ONCE_ON_A_THREAD * (8 if on_gpu else 1)


def linear_budget(room: float) -> int:
    """Return the most tokens, and tokens x classes, of a linear start within `room` bytes."""
    return int(min(_MOST_LINEAR_CELLS, room / _BYTES_A_LINEAR_CELL))


@dataclass(frozen=True, kw_only=True, eq=False)
class Shape:
    """A job, with the rows of all workers.

    Attributes
    ----------
    n_values : for each feature that a tree can split on, the most distinct values that it has
    density : the share of cells that hold a value
    most_categories : of a column that lookups serve
    linear_bytes, linear_peak : a linear start's weights, and the most that fitting them takes
    spool_bytes : a worker's decoded rows
    """

    n_rows: int
    n_val_rows: int
    n_features: int
    n_classes: int
    n_rounds: int
    strategy: str
    device: str
    params: Mapping[str, Any]
    n_values: np.ndarray
    density: float = 1.0
    is_sparse: bool = False
    threads: int = 2
    most_categories: int = 0
    linear_bytes: int = 0
    linear_peak: int = 0
    spool_bytes: int = 0

    @cached_property
    def total_bins(self) -> int:
        return int(self.n_values.clip(None, self.params["max_bin"]).sum())

    @cached_property
    def max_leaves(self) -> int:
        return most_leaves(self.params, self.n_rows if self.total_bins else 1)

    @property
    def n_histograms(self) -> int:
        """Of one tree on a CPU: a histogram for each node above the deepest level."""
        return most_leaves({**self.params, "max_leaves": 0}, 2 * self.max_leaves)

    @property
    def is_approx(self) -> bool:
        return bool(self.params["tree_method"] == "approx")

    @property
    def row_bytes(self) -> float:
        return self.n_features * (8 * self.density if self.is_sparse else 4)

    @property
    def block_rows(self) -> int:
        """Rows are handled in blocks. A GPU needs larger ones to stay busy."""
        values = self.n_features * (self.density if self.is_sparse else 1)
        rows = min(2**16, 2**22 / max(values, 1), 2**24 / self.n_classes)
        return max(64, int(rows)) * (4 if self.device == "cuda" else 1)


@dataclass(frozen=True)
class Layout:
    """Where the large buffers live. `working_rows` is of all workers together."""

    quantise_on_gpu: bool = False
    kernels_on_gpu: bool = False
    probabilities_on_disk: bool = False
    matrix_on_disk: bool = False
    validation_on_disk: bool = False
    working_rows: int | None = None


class Buffers:
    """One worker's bytes. `add_own` adds the strategy's.

    Attributes
    ----------
    host, gpu : by buffer
    trainer, scorer : whichever of those two grows the trees, and which passes over rows x classes
    n_rows : those that it trains on at once, of its `n_all_rows`
    disk, traffic : of temporary files, and of a round's all-reduces
    """

    def __init__(
        self, shape: Shape, layout: Layout, n_workers: int, add_own: Callable[["Buffers"], None]
    ) -> None:
        self.shape, self.layout = shape, layout
        self.n_all_rows = math.ceil(shape.n_rows / n_workers)
        self.n_val_rows = math.ceil(shape.n_val_rows / n_workers)
        # With rows in the order of their labels, one worker may draw nearly the whole set. The
        # host then spills what it has no room for. A GPU cannot, so it is planned for that.
        n_sharing = 1 if layout.kernels_on_gpu else n_workers
        self.n_rows = min(
            self.n_all_rows, math.ceil((layout.working_rows or shape.n_rows) / n_sharing)
        )
        self.is_drawn = self.n_rows < self.n_all_rows
        self.host: dict[str, float] = {"runtime": 60 * MIB}
        self.gpu: dict[str, float] = {}
        self.trainer = self.gpu if shape.device == "cuda" else self.host
        self.scorer = self.gpu if layout.kernels_on_gpu else self.host
        self.disk, self.traffic = max(0.0, shape.spool_bytes - SPOOL_BUDGET), 0.0
        self._add_rows()
        self._add_histograms(n_workers)
        self._add_matrix()
        add_own(self)
        if shape.linear_bytes:  # it is fitted before any other buffer exists
            beyond_others = shape.linear_peak + self.host["runtime"] - sum(self.host.values())
            self.host["linear start"] = 1.2 * shape.linear_bytes + max(0, beyond_others)
        self.host["runtime"] += _SLACK * sum(self.host.values())

    def _add_rows(self) -> None:
        shape, layout, row_bytes = self.shape, self.layout, self.shape.row_bytes
        n_all, n, m = self.n_all_rows, self.n_rows, self.n_val_rows
        kept = math.inf if shape.is_sparse else FEATURE_BUDGET
        sets = (n_all, m, n) if self.is_drawn else (n_all, m)
        self.host["encoded rows"] = sum(min(each * row_bytes, kept) + 8 * each for each in sets)
        n_blocks = shape.threads if layout.kernels_on_gpu else 1
        self.host["reading"] = 3 * min(n_all, n_blocks * shape.block_rows) * row_bytes
        self.trainer["row bookkeeping"] = (70 if shape.device == "cuda" else 40) * n
        if layout.kernels_on_gpu:
            self.gpu["encoded rows"] = m * (row_bytes + 12)
        if self.is_drawn or not layout.kernels_on_gpu:
            self.disk += sum(max(0, each * row_bytes - kept) for each in (n_all, m))
        # On their way to a GPU, a linear start's margins pass through a file.
        passes = layout.kernels_on_gpu and shape.linear_bytes > 0
        self.disk += passes * 4 * shape.n_classes * (m + n * (shape.strategy != "shared"))

    def _add_histograms(self, n_workers: int) -> None:
        shape, histogram = self.shape, 16 * self.shape.total_bins
        self.traffic = shape.max_leaves // 2 * histogram
        if shape.device == "cuda":
            self.gpu["histograms"] = 2 * min(shape.max_leaves, 4096) * histogram
            self.gpu["CUDA context"] = 650 * MIB
            self.host["runtime"] += 750 * MIB
        else:
            self.host["histograms"] = (shape.n_histograms + shape.threads + 3) * histogram
        if n_workers > 1:
            self.trainer["communication"] = 400 * MIB * (shape.device == "cuda") + self.traffic

    def _add_matrix(self) -> None:
        shape, layout, n = self.shape, self.layout, self.n_rows
        max_bin = shape.params["max_bin"]
        resident = min(n, 4 * shape.block_rows) if layout.matrix_on_disk else n
        cells, is_dense = shape.n_features * shape.density, shape.density == 1
        code = 1 if max_bin <= 256 else 2
        if shape.device == "cuda":
            symbols = shape.total_bins if shape.is_sparse else max_bin
            bits = math.ceil(math.log2(symbols + (not is_dense)))
            row = (2 * cells if shape.is_sparse else shape.n_features) * bits / 8
            self.gpu["quantised matrix"] = resident * row
            self.host["quantised matrix"] = layout.matrix_on_disk * n * row
        else:
            self.disk += layout.matrix_on_disk * n * cells * 2 * code
        if not layout.quantise_on_gpu:
            # By rows, and again by columns.
            row = cells * ((code if is_dense else 4) + code + 8 * shape.is_sparse) + 8
            self.host["quantised matrix"] = resident * row
            # A feature's sketch grows with its values at first, and is then bounded by its bins.
            # The histograms take its place.
            sketch = shape.n_features / (1 / (60 * n * shape.density + 1) + 1 / (1800 * max_bin))
            self.host["quantile sketch"] = max(0, sketch - self.host.get("histograms", 0))
        self.host["raw matrix"] = 20 * n * cells * shape.is_approx
