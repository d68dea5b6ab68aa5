"""A fit's memory plan, from what its data is like and what the workers have."""

import bisect
import errno
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from sklearn_xgbgpu_connectors.errors import warn

from .._backends.base import Worker
from .._data.kinds.categories import RankedCategory
from .._linear.start import LinearStart
from .._planning import buffers
from .._planning.buffers import Layout, Shape
from .._planning.layouts import Room
from .._planning.memory import TYPICAL_ROUNDS, MemoryPlan, plan_fit
from .._planning.oom import diagnose_oom
from .._planning.sizes import format_size
from .dataset import Dataset
from .origin import Start

# With fewer training rows for each, a fit uses fewer workers, so that none can end up empty.
_FEWEST_ROWS_A_RANK = 16
_ROUNDS_AFTER_A_LINEAR_START = 80
# The plan is saved as JSON, which has no infinity.
_NO_LIMIT = 2.0**62


@dataclass(frozen=True)
class Plan:
    """How a fit uses its workers.

    Attributes
    ----------
    budgets : the bytes of rows x classes to keep in memory, for training and for validation
    most_rounds : how many rounds' trees `memory_limit` has room for
    n_histograms : how many XGBoost may keep on a CPU
    """

    memory: MemoryPlan
    layout: Layout
    block_rows: int
    budgets: tuple[float, float]
    most_rounds: int
    n_histograms: int


def linear_budget(workers: list[Worker], data: Dataset, start: Start, limit: float | None) -> int:
    """Return the most tokens, and tokens x classes, that the linear start has room for.

    It first refuses a fit whose trees would not fit anyway, which saves fitting the linear start.
    """
    room = _room(workers, data, limit)
    plan_fit(_shape(data, start, workers), room)
    budget = buffers.linear_budget(room.host)
    # In powers of two, so that a small change in free memory seldom changes the model.
    return budget if room.host == limit else 2 ** int(math.log2(budget))


def make_plan(
    workers: list[Worker],
    data: Dataset,
    start: Start,
    limit: float | None,
    linear: LinearStart | None = None,
) -> Plan:
    """Decide where the buffers live, and warn of what that costs. Refuse if nothing fits."""
    room = _room(workers, data, limit)
    if room.n_workers < len(workers):
        warn(f"{data.n_rows} rows are enough for only {room.n_workers} worker(s).")
    shape = _shape(data, start, workers)
    if linear:
        shape = replace(shape, linear_bytes=linear.n_bytes, linear_peak=linear.peak_bytes)
    memory, layout = plan_fit(shape, room)
    if limit != math.inf:
        _require_disk(workers[: room.n_workers], memory.disk_bytes_per_worker)
    if memory.notes and layout != room.in_memory(shape)[0]:
        warn(f"Memory is short. {' '.join(memory.notes)}{room.cause}")

    budget = 0 if layout.probabilities_on_disk else math.inf
    if budget and memory.working_rows and memory.device == "cpu":
        # For a rank that draws more than its share. Its other buffers grow too.
        budget = 1.02 * memory.buffers["probabilities"] + (room.host - memory.bytes_per_worker) / 2
    most_rounds = start.n_rounds
    if limit and memory.device == "cpu":
        most_rounds = bisect.bisect_left(
            range(1, most_rounds + 1),
            True,
            key=lambda n_rounds: not room.holds(replace(shape, n_rounds=n_rounds), layout),
        )
    return Plan(
        memory=memory,
        layout=layout,
        block_rows=shape.block_rows,
        budgets=(budget, 0 if layout.validation_on_disk else math.inf),
        most_rounds=most_rounds,
        n_histograms=shape.n_histograms,
    )


def _shape(data: Dataset, start: Start, workers: list[Worker]) -> Shape:
    schema, n_values = start.schema, max(2, math.ceil(data.n_rows * data.density))
    sizes = {position: len(column.categories) for position, column in schema.categories.items()}
    is_used = [bool(column.family or column.derived_names) for column in schema.columns]
    ranked = (len(c.categories) for c in schema.columns if isinstance(c, RankedCategory))
    typical_rounds = _ROUNDS_AFTER_A_LINEAR_START if start.linear else TYPICAL_ROUNDS
    return Shape(
        n_rows=data.n_rows,
        n_val_rows=data.n_val_rows,
        n_features=schema.n_features,
        n_classes=len(schema.classes),
        n_rounds=min(start.n_rounds, typical_rounds) if start.policy else start.n_rounds,
        strategy=start.strategy,
        device="cuda" if workers[0].gpu else "cpu",
        params=start.params,
        n_values=np.array(
            [sizes.get(at, n_values) for at in schema.column_of_feature if is_used[at]]
        ),
        density=data.density,
        is_sparse=schema.is_sparse,
        threads=max(worker.threads for worker in workers),
        most_categories=max(ranked, default=0),
        spool_bytes=sum(t.spool.bytes_per_worker for t in (data.split.table, data.scored) if t),
    )


def _room(workers: list[Worker], data: Dataset, limit: float | None) -> Room:
    """Find what the poorest worker has free. `limit` replaces that on the device that trains."""
    workers = workers[: max(1, data.n_rows // _FEWEST_ROWS_A_RANK)]
    ranks_on = Counter(worker.host for worker in workers)
    room = Room(
        n_workers=len(workers),
        host=min(min(w.own_memory, w.host_memory / ranks_on[w.host]) for w in workers),
        gpu=min(worker.gpu.free_bytes if worker.gpu else math.inf for worker in workers),
        has_cupy=all(worker.has_cupy for worker in workers),
        is_unified=any(worker.gpu and worker.gpu.is_unified for worker in workers),
        cause=next((f" On worker {w.name}, {w.ulimit}" for w in workers if w.ulimit), ""),
    )
    if limit == math.inf:
        return replace(room, host=_NO_LIMIT, gpu=_NO_LIMIT)
    if limit:
        room = replace(room, cause=" What it may use is set by `memory_limit`.")
        return replace(room, gpu=limit) if workers[0].gpu else replace(room, host=limit)
    return room


def _require_disk(workers: list[Worker], n_bytes: int) -> None:
    """Refuse a fit whose temporary files, of `n_bytes` for each rank, would fill a disk."""
    ranks_on = Counter(worker.host for worker in workers)
    for worker in workers:
        if (needed := n_bytes * ranks_on[worker.host]) > worker.free_disk:
            raise OSError(
                errno.ENOSPC,
                f"The fit needs {format_size(needed)} of temporary files on the machine of worker "
                f"{worker.name}, which has {format_size(worker.free_disk)} free. Set TMPDIR there "
                "to a folder on a larger disk, or add machines.",
            )


@contextmanager
def explaining_oom(plan: MemoryPlan) -> Iterator[None]:
    """Raise a failed allocation as its diagnosis."""
    try:
        yield
    except (ValueError, MemoryError) as error:  # XGBoostError is a ValueError
        with suppress(ValueError):  # it is some other error
            raise MemoryError(diagnose_oom(error, plan=plan)) from error
        raise
