"""A fit's memory plan, from what its data is like and what the workers have."""

import bisect
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sklearn_xgbgpu_connectors.errors import MemoryPlanError, warn

from .._backends.base import Worker
from .._data.kinds.categories import RankedCategory
from .._linear.start import LinearStart
from .._planning import buffers, parameters
from .._planning.buffers import Layout, Shape, worker_buffers
from .._planning.memory import TYPICAL_ROUNDS, MemoryPlan, plan_fit
from .._planning.oom import read_oom
from .dataset import Dataset
from .origin import Start

# With fewer training rows for each, a fit uses fewer workers, so that none can end up empty.
_FEWEST_ROWS_A_RANK = 16
_ROUNDS_AFTER_A_LINEAR_START = 80
# The plan is saved as JSON, which has no infinity.
_NO_LIMIT = 2.0**62


@dataclass(frozen=True)
class Plan:
    """
    Attributes
    ----------
    budgets : the bytes of rows x classes to keep in memory, for training and for validation
    most_rounds : how many rounds' trees `memory_limit` has room for
    """

    memory: MemoryPlan
    layout: Layout
    block_rows: int
    budgets: tuple[float, float]
    most_rounds: int


def linear_budget(workers: list[Worker], data: Dataset, start: Start, limit: float | None) -> int:
    """Return the most tokens, and tokens x classes, that the linear start has room for.

    It first refuses a fit whose trees would not fit anyway, which saves fitting the linear start.
    """
    workers = _needed(workers, data)
    _fitting_plan(workers, _shape(data, start, workers), limit)
    if limit == math.inf or (limit and not workers[0].gpu):
        return buffers.linear_budget(limit)
    # In powers of two, so that a small change in free memory seldom changes the model.
    return 2 ** int(math.log2(buffers.linear_budget(_free_on_hosts(workers))))


def _needed(workers: list[Worker], data: Dataset) -> list[Worker]:
    return workers[: max(1, data.n_rows // _FEWEST_ROWS_A_RANK)]


def _free_on_hosts(workers: list[Worker]) -> float:
    ranks_on = Counter(worker.host for worker in workers)
    return min(min(w.own_memory, w.host_memory / ranks_on[w.host]) for w in workers)


def make_plan(
    workers: list[Worker],
    data: Dataset,
    start: Start,
    limit: float | None,
    linear: LinearStart | None = None,
) -> Plan:
    needed = _needed(workers, data)
    if len(needed) < len(workers):
        warn(f"{data.n_rows} rows are enough for only {len(needed)} worker(s).")
    shape = _shape(data, start, needed)
    if linear:
        shape = replace(shape, linear_bytes=linear.n_bytes, linear_peak=linear.peak_bytes)
        shape = replace(shape, linear_row_bytes=_bytes_a_row(data, linear))
    memory, layout = plan_on(needed, shape, limit)
    budget = 0 if layout.probabilities_on_disk else math.inf
    if budget and memory.working_rows and memory.device == "cpu":
        # For a rank that draws more than its share. Its other buffers grow too.
        spare = (memory.memory_per_worker or math.inf) - memory.bytes_per_worker
        budget = 1.02 * memory.buffers["probabilities"] + spare / 2

    def needed_for(n_rounds: int) -> int:
        return sum(
            worker_buffers(replace(shape, n_rounds=n_rounds), layout, len(needed))[0].values()
        )

    most_rounds = start.n_rounds
    if limit and memory.device == "cpu":
        most_rounds = bisect.bisect_right(range(1, most_rounds + 1), limit, key=needed_for)
    budgets = budget, 0 if layout.validation_on_disk else math.inf
    return Plan(memory, layout, shape.block_rows, budgets, most_rounds)


def _bytes_a_row(data: Dataset, linear: LinearStart) -> float:
    """Estimate a row's `Inputs`: a code for a category, and eight bytes for each other token."""
    profiles, size = list(data.profile.columns.values()), 1.0
    for column in (profiles[position] for position in linear.model.positions):
        size += (
            16
            + 16 * column.new_share * column.n_text_bytes / data.profile.n_rows
            + 8 * column.width
        )
    return size


def _shape(data: Dataset, start: Start, workers: list[Worker]) -> Shape:
    schema, params = start.schema, start.params
    n_values = max(2, math.ceil(data.n_rows * data.density))
    sizes = {position: len(column.categories) for position, column in schema.categories.items()}
    bins = [
        min(params["max_bin"], sizes.get(position, n_values))
        for position in schema.column_of_feature
        if schema.columns[position].family or schema.columns[position].derived_names
    ]
    typical_rounds = _ROUNDS_AFTER_A_LINEAR_START if start.linear else TYPICAL_ROUNDS
    ranked = [len(c.categories) for c in schema.columns if isinstance(c, RankedCategory)]
    return Shape(
        data.n_rows,
        data.n_val_rows,
        schema.n_features,
        len(schema.classes),
        min(start.n_rounds, typical_rounds) if start.policy else start.n_rounds,
        start.strategy,
        "cuda" if workers[0].gpu else "cpu",
        params["max_bin"],
        parameters.most_leaves(params, data.n_rows if any(bins) else 1),
        sum(bins),
        data.density,
        schema.is_sparse,
        params["tree_method"] == "approx",
        max(worker.threads for worker in workers),
        parameters.working_set_sizes(params, data.n_rows, len(schema.classes), schema.is_sparse),
        min(params.get("lookup_leaves", 0), max(ranked, default=0)),
    )


def _fitting_plan(
    workers: list[Worker], shape: Shape, limit: float | None
) -> tuple[MemoryPlan, Layout]:
    host_free = _free_on_hosts(workers)
    gpu_free = min(worker.gpu.free_bytes if worker.gpu else math.inf for worker in workers)
    if limit == math.inf:
        host_free = gpu_free = _NO_LIMIT
    elif limit and shape.device == "cuda":
        gpu_free = limit
    elif limit:
        host_free = limit
    has_cupy = all(worker.has_cupy for worker in workers)
    is_unified = any(worker.gpu and worker.gpu.is_unified for worker in workers)
    try:
        return plan_fit(shape, len(workers), host_free, gpu_free, has_cupy, is_unified)
    except MemoryError as error:
        raise MemoryPlanError(str(error) + _ulimit(workers, limit)) from None


def _ulimit(workers: list[Worker], limit: float | None) -> str:
    return next(
        (f"\nOn worker {w.name}, {w.ulimit}" for w in workers if w.ulimit and not limit), ""
    )


def plan_on(workers: list[Worker], shape: Shape, limit: float | None) -> tuple[MemoryPlan, Layout]:
    plan, layout = _fitting_plan(workers, shape, limit)
    if plan.notes and (not shape.is_sparse or layout != Layout()):
        has_cupy = all(worker.has_cupy for worker in workers)
        cause = "Memory is short" if has_cupy or shape.device == "cpu" else "CuPy is missing"
        warn(f"{cause}. {' '.join(plan.notes)}{_ulimit(workers, limit)}")
    return plan, layout


@contextmanager
def explaining_oom(plan: MemoryPlan) -> Iterator[None]:
    try:
        yield
    except (ValueError, MemoryError) as error:  # XGBoostError is a ValueError
        if diagnosis := read_oom(str(error), plan):
            raise MemoryError(diagnosis) from error
        raise
