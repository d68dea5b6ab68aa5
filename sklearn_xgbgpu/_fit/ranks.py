"""The ranks of a fit: dealing the rows out, telling them what to train, and running the loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.base import Backend, Job, Session
from .._boosting import collective, loop
from .._boosting.loader import Loaded, LoadTask, load
from .._boosting.loop import TrainingState, TrainTask
from .._boosting.scorer import AUTO_CORRECTIONS, SMALLEST_SHARE, Scoring, correction_offsets
from .._planning import placement
from .._planning.buffers import FEATURE_BUDGET
from .._planning.parameters import RECIPES
from .._stopping.policies import Tracked
from .origin import Start
from .plan import Plan
from .preparation import Prepared
from .settings import Settings

# OpenMP threads with less to do mostly wait for each other, and on a busy machine for very long.
_FEWEST_VALUES_A_THREAD = 50_000


class Ranks:
    """Gives each rank an equal run of the rows to load, on the worker that has most of it."""

    def __init__(
        self, session: Session, settings: Settings, prepared: Prepared, plan: Plan
    ) -> None:
        self._session, self._settings, self._plan = session, settings, plan
        self._data = data = prepared.data
        parts = data.training.parts
        runs = placement.split_evenly([part.n_rows for part in parts], plan.memory.n_workers)
        self._workers = placement.match_workers(runs, [[part.worker] for part in parts])
        training = data.training.dealt(session, self._workers)
        validation = data.validation.dealt(session, self._workers) if data.validation else None
        on_gpu, is_drawn = plan.layout.kernels_on_gpu, plan.memory.working_rows is not None
        # Margins become the probabilities, unless those are on a GPU.
        training_budget, validation_budget = (FEATURE_BUDGET,) * 2 if on_gpu else plan.budgets
        jobs = []
        for rank, worker in enumerate(self._workers):
            task = LoadTask(
                training=training[rank],
                validation=validation[rank] if validation else None,
                is_held_out=data.split.held_at_random is not None,
                schema=data.schema,
                weighing=data.weighing,
                linear=prepared.linear,
                hidden_shares=data.hidden_shares,
                seed=settings.seed,
                defers=data.strategy == "shared",
                uploads=on_gpu and data.strategy == "shared" and not is_drawn,
                block_rows=plan.block_rows,
                threads=session.workers[worker].threads,
                training_budget=training_budget,
                validation_budget=validation_budget,
            )
            jobs.append(Job(worker, load, arguments=(task,), rank=rank))
        self.loaded: list[Loaded] = session.run(jobs)

    def task(self, backend: Backend, start: Start, need_models: bool, seconds: float) -> TrainTask:
        """Put together what every rank gets, `seconds` into the fit, from their rows' totals."""
        settings, plan, intercept, scoring = self._settings, self._plan, start.intercept, None
        class_rows = np.sum([each.class_rows for each in self.loaded], axis=0)
        training_rows, validation_rows = class_rows
        weights, val_weights = np.sum([each.weight_by_class for each in self.loaded], axis=0)
        if intercept is None:
            shares = weights[: len(start.schema.classes)] / weights.sum()
            intercept = np.log(np.maximum(shares, SMALLEST_SHARE)).astype(np.float32)
        if validation_rows.any():
            asked, offsets = settings.prior_correction, correction_offsets(intercept)
            corrections = AUTO_CORRECTIONS if asked == "auto" else (float(asked),)
            tracked = Tracked.of(start.policy)
            scoring = Scoring(tracked, corrections, offsets, training_rows, val_weights)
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
            is_weighted=self._data.is_weighted,
            weighing=self._data.weighing,
            class_rows=class_rows,
            scoring=scoring,
            policy=start.policy,
            state=start.state,
            sends_checkpoints=bool(settings.checkpoint_dir or backend.max_restarts),
            sends_every_model=need_models,
            sends_last_checkpoint=settings.checkpoint_dir is not None,
            seconds_so_far=seconds,
            tracker=self._start_tracker(backend) if len(self._workers) > 1 else None,
        )

    def _start_tracker(self, backend: Backend) -> Any:
        first = self._workers[0]
        host = backend.tracker_host or self._session.workers[first].host
        tracker = collective.Tracker(len(self._workers), host, backend.tracker_port)
        job = Job(first, collective.start_tracker, (), (tracker, backend.startup_timeout), 0)
        return self._session.run([job])[0]

    def train(self, task: TrainTask, hear: Callable[[Any], None]) -> TrainingState:
        """Run the loop on every rank, and return the first one's result."""
        a_row = task.schema.n_features + len(task.schema.classes) // 8
        n_values = self._data.n_rows * a_row // len(self._workers)
        most_threads = self._settings.request.threads or max(1, n_values // _FEWEST_VALUES_A_THREAD)
        jobs = []
        for rank, (index, loaded) in enumerate(zip(self._workers, self.loaded, strict=True)):
            worker = self._session.workers[index]
            arguments = task, loaded.rows, rank, int(min(worker.threads, most_threads)), worker.gpu
            jobs.append(Job(index, loop.train, (), arguments, rank))
        state: TrainingState = self._session.run(jobs, hear)[0]
        return state
