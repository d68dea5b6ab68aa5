"""Dealing the rows out to the ranks, and having each load its share."""

from dataclasses import dataclass
from typing import Any

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Backend, Job, Session
from .._boosting import collective
from .._boosting.loading import Loaded, LoadTask, load
from .._data.reuse import Reuse
from .._data.rows import Shard
from .._linear.fitting import LinearStart
from .._planning import placement
from .._planning.buffers import FEATURE_BUDGET
from .planning import Plan
from .profiling import DataSummary
from .starting import Start


@dataclass(frozen=True)
class Ranks:
    """By rank: the index of its worker, and what it has loaded. `tracker` says how to join up."""

    workers: list[int]
    loaded: list[Loaded]
    tracker: dict[str, Any] | None


def load_ranks(
    session: Session,
    backend: Backend,
    data: DataSummary,
    start: Start,
    plan: Plan,
    linear: LinearStart | None,
) -> Ranks:
    n_ranks = plan.memory.n_workers
    splits = [placement.split_evenly(table.profile.row_counts, n_ranks) for table in data.tables]
    workers = placement.match_workers(splits[0], session.holders(data.tables[0].partitions))
    # Rows outlast a fit only in this process, and were encoded by the schema that the data gave.
    # Training overwrites a linear start's margins.
    is_reusable = backend.name == "local" and start.schema is data.schema and linear is None
    reuse = data.reuse if is_reusable else Reuse()
    # Margins become the probabilities, unless those are on a GPU.
    budgets = (FEATURE_BUDGET, FEATURE_BUDGET) if plan.layout.kernels_on_gpu else plan.budgets
    is_drawn = plan.memory.working_rows is not None
    linears = linear, linear and LinearStart.on_new_rows(linear.model)
    uploads = plan.layout.kernels_on_gpu and start.strategy == "shared"
    uploads &= reuse.cache is None and not is_drawn
    host = backend.tracker_host or session.workers[workers[0]].host
    tracker = collective.Tracker(n_ranks, host, backend.tracker_port) if n_ranks > 1 else None

    jobs = []
    for rank, index in enumerate(workers):
        partitions: list[Partition] = []
        shards: list[Shard] = []
        for table, split, own in zip(data.tables, splits, linears, strict=False):
            partitions += [table.partitions[piece.partition] for piece in split[rank]]
            marks = [table.marks[piece.partition] for piece in split[rank]]
            shards.append(Shard(table.reader, split[rank], marks, own, is_drawn and not shards))
        task = LoadTask(
            schema=start.schema,
            weighing=data.weighing,
            block_rows=plan.block_rows,
            threads=session.workers[index].threads,
            shards=shards,
            reuse=reuse,
            uploads=uploads,
            margin_budgets=budgets,
            tracker=None if rank else tracker,
        )
        jobs.append(Job(index, load, partitions, (task,), rank))
    loaded: list[Loaded] = session.run(jobs)
    if not all(each.class_rows[0].any() for each in loaded):
        raise DataError(
            "All of one worker's rows were held out. Lower `n_workers` or `validation_fraction`."
        )
    if tracker is None:
        return Ranks(workers, loaded, None)
    arguments = tracker, loaded[0].tracker, backend.startup_timeout
    [address] = session.run([Job(workers[0], collective.tracker_address, (), arguments, 0)])
    return Ranks(workers, loaded, address)
