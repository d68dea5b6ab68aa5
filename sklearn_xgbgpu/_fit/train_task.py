"""Telling the ranks what to train, and running the loop on them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.base import Job, Session
from .._boosting import loop
from .._boosting.loop import TrainingState, TrainTask
from .._boosting.scorer import AUTO_CORRECTIONS, SMALLEST_SHARE, Scoring, correction_offsets
from .._planning.parameters import RECIPES
from .._stopping.policies import Tracked
from .dataset import Dataset
from .origin import Start
from .plan import Plan
from .ranks import Ranks
from .settings import Settings

# OpenMP threads with less to do mostly wait for each other, and on a busy machine for very long.
_FEWEST_VALUES_A_THREAD = 50_000


def train_task(
    settings: Settings,
    data: Dataset,
    start: Start,
    plan: Plan,
    ranks: Ranks,
    *,
    sends_checkpoints: bool,
    need_models: bool,
    seconds_so_far: float,
) -> TrainTask:
    """Put together what every rank gets, from the totals of the rows that they have loaded."""
    training_rows, validation_rows = class_rows = np.sum(
        [each.class_rows for each in ranks.loaded], axis=0
    )
    weights, val_weights = np.sum([each.weight_by_class for each in ranks.loaded], axis=0)
    intercept, scoring = start.intercept, None
    if intercept is None:
        weights = weights[: len(start.schema.classes)]
        intercept = np.log(np.maximum(weights / weights.sum(), SMALLEST_SHARE)).astype(np.float32)
    if validation_rows.any():
        asked, offsets = settings.prior_correction, correction_offsets(intercept)
        corrections = AUTO_CORRECTIONS if asked == "auto" else (float(asked),)
        scoring = Scoring(
            Tracked.of(start.policy), corrections, offsets, training_rows, val_weights
        )
    params = start.params | {"device": plan.memory.device, "seed": settings.seed}
    if plan.memory.device == "cpu":  # or XGBoost allocates up to half as many again
        params.setdefault("max_cached_hist_node", plan.n_histograms)
    return TrainTask(
        schema=start.schema,
        strategy=start.strategy,
        params=RECIPES[start.strategy].completed(params, intercept),
        n_rounds=plan.most_rounds,
        layout=plan.layout,
        budgets=plan.budgets,
        intercept=intercept,
        is_weighted=data.is_weighted,
        weighing=data.weighing,
        class_rows=class_rows,
        scoring=scoring,
        policy=start.policy,
        state=start.state,
        sends_checkpoints=sends_checkpoints,
        sends_every_model=need_models,
        sends_last_checkpoint=settings.checkpoint_dir is not None,
        seconds_so_far=seconds_so_far,
        tracker=ranks.tracker,
    )


def train_ranks(
    session: Session, ranks: Ranks, task: TrainTask, settings: Settings, hear: Callable[[Any], None]
) -> TrainingState:
    """Run the loop on every rank, and return the first one's result."""
    n_values = task.class_rows[0].sum() * task.schema.n_features // len(ranks.workers)
    most_threads = settings.request.threads or max(1, n_values // _FEWEST_VALUES_A_THREAD)
    jobs = []
    for rank, (index, loaded) in enumerate(zip(ranks.workers, ranks.loaded, strict=True)):
        worker = session.workers[index]
        arguments = task, loaded.rows, rank, int(min(worker.threads, most_threads)), worker.gpu
        jobs.append(Job(index, loop.train, (), arguments, rank))
    state: TrainingState = session.run(jobs, hear)[0]
    return state
