"""Dealing the rows out to the ranks, and having each load its share."""

from dataclasses import dataclass
from typing import Any

from .._backends.base import Backend, Job, Session
from .._boosting import collective
from .._boosting.loader import Loaded, LoadTask, load
from .._linear.start import LinearStart
from .._planning import placement
from .._planning.buffers import FEATURE_BUDGET
from .dataset import Dataset
from .plan import Plan


@dataclass(frozen=True)
class Ranks:
    """By rank: the index of its worker, and what it has loaded. `tracker` says how to join up."""

    workers: list[int]
    loaded: list[Loaded]
    tracker: dict[str, Any] | None


def load_ranks(
    session: Session,
    backend: Backend,
    data: Dataset,
    plan: Plan,
    linear: LinearStart | None,
    seed: int,
) -> Ranks:
    """Give each rank an equal run of the rows, on the worker that has most of it."""
    n_ranks, parts = plan.memory.n_workers, data.training.parts
    runs = placement.split_evenly([part.n_rows for part in parts], n_ranks)
    workers = placement.match_workers(runs, [[part.worker] for part in parts])
    training = data.training.dealt(session, workers)
    validation = data.validation.dealt(session, workers) if data.validation else None
    on_gpu, is_drawn = plan.layout.kernels_on_gpu, plan.memory.working_rows is not None
    # Margins become the probabilities, unless those are on a GPU.
    training_budget, validation_budget = (FEATURE_BUDGET,) * 2 if on_gpu else plan.budgets

    jobs = []
    for rank, worker in enumerate(workers):
        task = LoadTask(
            training=training[rank],
            validation=validation[rank] if validation else None,
            is_held_out=data.split.held_at_random is not None,
            schema=data.schema,
            weighing=data.weighing,
            linear=linear,
            hidden_shares=data.hidden_shares,
            seed=seed,
            defers=is_drawn,
            uploads=on_gpu and data.strategy == "shared" and not is_drawn,
            block_rows=plan.block_rows,
            threads=session.workers[worker].threads,
            training_budget=training_budget,
            validation_budget=validation_budget,
        )
        jobs.append(Job(worker, load, arguments=(task,), rank=rank))
    loaded: list[Loaded] = session.run(jobs)
    if n_ranks == 1:
        return Ranks(workers, loaded, None)
    host = backend.tracker_host or session.workers[workers[0]].host
    arguments = collective.Tracker(n_ranks, host, backend.tracker_port), backend.startup_timeout
    [address] = session.run([Job(workers[0], collective.start_tracker, (), arguments, 0)])
    return Ranks(workers, loaded, address)
