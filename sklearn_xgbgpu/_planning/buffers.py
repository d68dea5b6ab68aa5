"""The size of every buffer of a fit. benchmarks/memory.py holds these to measured peaks."""

import math
from dataclasses import dataclass

from .._utils import xgboost_version

MIB = 2**20
# Encoded features beyond this go to a temporary file, so a source is never whole in memory.
FEATURE_BUDGET = 64 * MIB
# Of rows x classes, where a step needs a copy.
CELLS_AT_ONCE_ON_A_GPU, CELLS_AT_ONCE_ON_A_THREAD = 2**26, 2**20
# A scan looks at this many rows for each row of the working set.
CANDIDATES_A_ROW = 4
# The allocator keeps some of what is freed.
_SLACK = 0.03
# A linear start has at most this many tokens in its sample, and as many tokens x classes.
_MOST_LINEAR_CELLS, _BYTES_A_LINEAR_CELL = 2**27, 32


@dataclass(frozen=True)
class Shape:
    """A job, with the rows of all workers."""

    n_rows: int
    n_val_rows: int
    n_features: int
    n_classes: int
    n_rounds: int
    strategy: str
    device: str
    max_bin: int
    max_leaves: int
    total_bins: int
    # The share of cells that hold a value.
    density: float = 1.0
    is_sparse: bool = False
    is_approx: bool = False
    threads: int = 2
    # Of `shared`: the sizes that its working set may have, and the leaves of a tree that looks up.
    working_sizes: tuple[int, ...] = ()
    lookup_leaves: int = 0
    # Of a linear start: its weights, the most that fitting them takes, and what it reads of a row.
    linear_bytes: int = 0
    linear_peak: int = 0
    linear_row_bytes: float = 0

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
    """Where the large buffers live."""

    quantise_on_gpu: bool = False
    kernels_on_gpu: bool = False
    probabilities_on_disk: bool = False
    matrix_on_disk: bool = False
    validation_on_disk: bool = False
    # Of all workers together.
    working_rows: int | None = None


def linear_budget(room: float) -> int:
    """Return the most tokens, and tokens x classes, of a linear start within `room` bytes."""
    return int(min(_MOST_LINEAR_CELLS, room / _BYTES_A_LINEAR_CELL))


def worker_buffers(
    shape: Shape, layout: Layout, n_workers: int
) -> tuple[dict[str, int], dict[str, int]]:
    """One worker's bytes by buffer, on its host and on its GPU."""
    n, m = math.ceil(shape.n_rows / n_workers), math.ceil(shape.n_val_rows / n_workers)
    n_classes, is_shared = shape.n_classes, shape.strategy == "shared"
    host: dict[str, float] = {"runtime": 60 * MIB}
    gpu: dict[str, float] = {}
    on_gpu = shape.device == "cuda"
    trainer = gpu if on_gpu else host
    scorer = gpu if layout.kernels_on_gpu else host

    n_all, n = n, _rows_in_set(shape, layout, n_workers)
    is_drawn, row_bytes = n < n_all, shape.row_bytes
    kept = math.inf if shape.is_sparse else FEATURE_BUDGET
    # A new working set is drawn beside the last one.
    sets = (n_all, m, n, n) if is_drawn else (n_all, m)
    host["encoded rows"] = sum(min(each * row_bytes, kept) + 8 * each for each in sets)
    host["reading"] = 3 * min(n_all, shape.block_rows) * row_bytes
    if layout.kernels_on_gpu:
        # Training rows are copied when they are joined or sampled.
        gpu["encoded rows"] = n * is_shared * (2 * row_bytes + 12) + m * (row_bytes + 12)
        if is_shared and not is_drawn:
            host["encoded rows"] = 8 * (n + m)
        host["reading"] = 3 * min(n_all, shape.block_rows * shape.threads) * row_bytes

    _add_matrix(shape, layout, n, host, gpu)
    trainer["row bookkeeping"] = (70 if on_gpu else 60 if is_shared else 40) * n

    block = 4 * n_classes * shape.block_rows
    if is_shared:
        for name, n_rows, is_on_disk in (
            ("probabilities", n, layout.probabilities_on_disk),
            ("validation margins", m, layout.validation_on_disk),
        ):
            mapped = block * shape.threads if is_on_disk else math.inf
            scorer[name] = min(4 * n_rows * n_classes, mapped)
        n_leaves = max(shape.max_leaves, shape.lookup_leaves)
        if layout.kernels_on_gpu:
            moved = 4 * min(CELLS_AT_ONCE_ON_A_GPU, n * n_classes)
            gpu["leaf step"] = 96 * n_leaves * n_classes + 80 * n + moved
        else:
            host["leaf step"] = 16 * n_leaves * n_classes * (shape.threads + 2) + 64 * n
    else:
        trainer["margins"] = 4 * n * n_classes
        trainer["gradients"] = 8 * n * n_classes
        if xgboost_version.VERSION >= (3, 5):
            trainer["copy of the margins"] = 4 * n * n_classes
        scorer["validation margins"] = 4 * m * n_classes + 3 * min(block, 4 * m * n_classes)
        if on_gpu:
            host["gradients"] = 8 * n * n_classes

    histogram = 16 * shape.total_bins
    if on_gpu:
        gpu["histograms"] = 2 * min(shape.max_leaves, 4096) * histogram
        gpu["CUDA context"] = 650 * MIB
        host["runtime"] += 750 * MIB
    else:
        host["histograms"] = (1.1 * shape.max_leaves + shape.threads) * histogram
    if n_workers > 1:
        trainer["communication"] = (400 * MIB if on_gpu else 0) + shape.max_leaves * histogram / 2

    if is_shared:
        # The trees, their serialised form, XGBoost's parse of it, and its own copy. The last
        # three appear only once the buffers of training are gone.
        model = shape.n_rounds * _leaves_a_shared_tree(shape) * (4 * n_classes + 100)
        freed = (host.get(name, 0) for name in ("probabilities", "validation margins", "leaf step"))
        host["model"] = max(model, 4 * model - sum(freed))
        if is_drawn:
            # Its candidates take the place of the probabilities, and it has the trees once more.
            n_candidates = min(n_all, CANDIDATES_A_ROW * n)
            host["scan"] = max(0, 64 * n_candidates - host.get("probabilities", 0))
            a_block = shape.block_rows * (row_bytes + 40) + 4 * CELLS_AT_ONCE_ON_A_THREAD
            host["scan"] += max(0, shape.threads * a_block - host["reading"])  # over by then
            scorer["scan"] = scorer.get("scan", 0) + max(0, 2 * model - scorer.get("model", 0))
    else:
        nodes = shape.n_rounds * n_classes * _nodes_a_tree(shape)
        host["model"] = 2 * 55 * nodes
        if on_gpu:
            gpu["model"] = 20 * nodes
    if shape.linear_bytes:
        if not is_shared:
            trainer["base margins"] = 4 * n * n_classes
        # It is fitted before any other buffer exists.
        beyond_others = shape.linear_peak + host["runtime"] - sum(host.values())
        host["linear start"] = 2 * shape.linear_bytes + max(0, beyond_others)
    host["runtime"] += _SLACK * sum(host.values())
    return _in_whole_bytes(host), _in_whole_bytes(gpu)


def _rows_in_set(shape: Shape, layout: Layout, n_workers: int) -> int:
    """Of one worker. With rows in the order of their labels, one may draw nearly the whole set.

    The host then spills what it has no room for. A GPU cannot, so it is planned for that.
    """
    n_own, size = math.ceil(shape.n_rows / n_workers), layout.working_rows or shape.n_rows
    return min(n_own, size if layout.kernels_on_gpu else math.ceil(size / n_workers))


def disk_bytes(shape: Shape, layout: Layout, n_workers: int) -> int:
    """Of one worker's temporary files."""
    n_all, m = math.ceil(shape.n_rows / n_workers), math.ceil(shape.n_val_rows / n_workers)
    n = _rows_in_set(shape, layout, n_workers)
    # The set is a copy, whether it was drawn or has shed rows.
    sets = (n_all, m, n) if shape.working_sizes else (n_all, m)
    size = sum(max(0, each * shape.row_bytes - FEATURE_BUDGET) for each in sets)
    size *= not shape.is_sparse and not (layout.kernels_on_gpu and n == n_all)
    size += (n < n_all) * n_all * shape.linear_row_bytes
    # On their way to a GPU, a linear start's margins pass through a file.
    passing = layout.kernels_on_gpu and shape.linear_bytes > 0
    n_spilled = n * (layout.probabilities_on_disk or passing)
    size += 4 * shape.n_classes * (n_spilled + m * (layout.validation_on_disk or passing))
    if layout.matrix_on_disk and shape.device == "cpu":
        size += n * shape.n_features * shape.density * (2 if shape.max_bin <= 256 else 4)
    return math.ceil(size)


def _in_whole_bytes(buffers: dict[str, float]) -> dict[str, int]:
    return {name: math.ceil(size) for name, size in buffers.items() if size}


def _add_matrix(
    shape: Shape, layout: Layout, n: int, host: dict[str, float], gpu: dict[str, float]
) -> None:
    resident = min(n, 4 * shape.block_rows) if layout.matrix_on_disk else n
    cells, is_dense = shape.n_features * shape.density, shape.density == 1
    code = 1 if shape.max_bin <= 256 else 2
    if shape.device == "cuda":
        symbols = shape.total_bins if shape.is_sparse else shape.max_bin
        bits = math.ceil(math.log2(symbols + (not is_dense)))
        row = (2 * cells if shape.is_sparse else shape.n_features) * bits / 8
        gpu["quantised matrix"] = resident * row
        if layout.matrix_on_disk:
            host["quantised matrix"] = n * row
    if not layout.quantise_on_gpu:
        # By rows, and again by columns.
        row = cells * ((code if is_dense else 4) + code + 8 * shape.is_sparse) + 8
        host["quantised matrix"] = resident * row
    if shape.is_approx:
        host["raw matrix"] = 20 * n * cells


def _leaves_a_shared_tree(shape: Shape) -> float:
    """Deep trees do not fill up: branches with few rows end early. About a third are lookups."""
    searched = min(shape.max_leaves, 1.5 * math.sqrt(shape.n_rows) + 1)
    return max(searched, (2 * searched + shape.lookup_leaves) / 3)


def _nodes_a_tree(shape: Shape) -> float:
    """A class's tree grows around that class's rows, and most classes have few."""
    return min(2 * shape.max_leaves, 4 * math.sqrt(shape.n_rows / shape.n_classes) + 1)


def bytes_per_round(shape: Shape) -> int:
    """What each worker puts into all-reduces: a histogram for every split, and the leaf sums."""
    histograms = shape.max_leaves // 2 * 16 * shape.total_bins
    if shape.strategy == "shared":
        return histograms + 16 * shape.max_leaves * shape.n_classes
    return histograms * shape.n_classes
