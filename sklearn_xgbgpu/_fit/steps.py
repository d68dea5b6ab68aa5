"""The driver's side of a fit: survey, plan, place, train, and restart after a lost worker."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from sklearn_xgbgpu_connectors.frames.engines import engine_of

from .._backends.base import Job, Session, Worker, WorkerLostError
from .._backends.choosing import choose_backend
from .._boosting import collective, loop
from .._boosting.loading import Loaded, Loading, load
from .._boosting.loop import Progress, Training
from .._boosting.scoring import AUTO_CORRECTIONS, SMALLEST_SHARE, correction_offsets
from .._data.inputs import Input
from .._data.reuse import Reuse
from .._data.rows import Shard
from .._data.schema import labels_to_json
from .._model import saved_arguments
from .._model.model import Model, records_from_json, records_to_json
from .._model.saved_arguments import plain
from .._planning import parameters, placement
from .._planning.buffers import Layout, Shape
from .._planning.memory import TYPICAL_ROUNDS, MemoryPlan
from .._planning.oom import read_oom
from .._stopping.policies import Tracked
from .._utils import xgboost_version
from .._utils.progress import Reporter
from .callbacks import Callbacks
from .checkpoints import Checkpoints, Recipe
from .planning import device_of, plan_on, shape_of
from .profiling import Survey, survey
from .settings import Settings

# With fewer training rows for each, a fit uses fewer workers, so that none can end up empty.
_FEWEST_ROWS_A_RANK = 16
# OpenMP threads with less to do mostly wait for each other, and on a busy machine for very long.
_FEWEST_VALUES_A_THREAD = 50_000


class _StoppedError(Exception):
    """A callback has ended the fit, at this progress."""


class Fit:
    def __init__(
        self,
        settings: Settings,
        training: Input,
        validation: Input | None,
        earlier: Model | None,
        callbacks: Callbacks,
        fitted: Callable[[Model], dict[str, Any]],
    ) -> None:
        """`fitted` gives the estimator's attributes for a model, for callbacks that want one."""
        self._callbacks, self._fitted = callbacks, fitted
        self._settings, self._earlier = settings, earlier
        self._inputs = training, validation
        self._began = time.perf_counter()
        self._backend, self._reason = choose_backend(
            settings.backend, engine_of(training.source), settings.request
        )
        self._checkpoints = Checkpoints(settings.checkpoint_dir)
        self._keeps_progress = bool(settings.checkpoint_dir or self._backend.max_restarts)
        self._reporter = Reporter(settings.verbose)

    def run(self) -> Model:
        xgboost_version.warn_if_untested()
        sources = [data.source for data in self._inputs if data]
        request, n_restarts = replace(self._settings.request, sources=sources), 0
        with self._reporter, self._backend.connect(request) as open_session:
            while True:
                try:
                    with open_session(request) as session:
                        return self._attempt(session)
                except WorkerLostError as error:
                    if n_restarts == self._backend.max_restarts:
                        raise WorkerLostError(
                            f"{error} The fit gave up after {n_restarts} restart(s). The usual "
                            "cause is a worker that ran out of memory: see its log."
                        ) from error
                    n_restarts += 1
                    n_rounds = len((self._checkpoints.latest or Progress()).history)
                    warnings.warn(f"{error} Restarting from round {n_rounds}.", stacklevel=2)
                    request = replace(request, accepts_fewer=True)

    def _attempt(self, session: Session) -> Model:
        settings = self._settings
        found = survey(session, settings, *self._inputs, self._earlier, self._keeps_progress)
        policy = settings.policy(found.n_val_rows > 0, len(found.schema.classes))
        n_rounds = settings.n_rounds(policy)
        progress, recipe = self._starting_point(found, n_rounds, device_of(session.workers))
        if recipe.schema is not found.schema:
            found = replace(found, schema=recipe.schema, reuse=Reuse())
        workers = _needed_workers(session, found.n_rows)
        planned_rounds = min(n_rounds, TYPICAL_ROUNDS) if policy else n_rounds
        shape = shape_of(found, recipe.strategy, recipe.params, planned_rounds, workers)
        plan, layout = plan_on(workers, shape, settings.memory_limit)
        self._reporter.start(
            f"Training {shape.strategy} on {len(workers)} {shape.device} worker(s) with the "
            f"{self._backend.name} backend ({self._reason}): {found.n_rows:,} rows, "
            f"{len(found.schema.classes):,} classes, from round {len(progress.history)}.",
            n_rounds,
            Tracked.of(policy).name,
        )
        self._callbacks.begin_fit(max(1, n_rounds - len(progress.history)))

        with _explaining_oom(plan):
            jobs, loaded = self._load(session, found, shape, layout, len(workers))
            totals = Loaded(
                np.sum([e.rows for e in loaded], 0), np.sum([e.weight for e in loaded], 0)
            )
            intercept = self._intercept(totals.weight[0, : shape.n_classes])
            correction = settings.prior_correction
            task = Training(
                found.schema,
                recipe.strategy,
                _completed(recipe, shape.device, settings.seed, intercept),
                n_rounds,
                layout,
                intercept,
                found.is_weighted,
                totals,
                policy,
                AUTO_CORRECTIONS if correction == "auto" else (float(correction),),
                progress,
                sends_checkpoints=self._keeps_progress,
                sends_every_model=self._callbacks.need_models,
                sends_last_checkpoint=settings.checkpoint_dir is not None,
                tracker=self._tracker(session, jobs),
                seconds_so_far=time.perf_counter() - self._began,
            )
            record = {
                "backend": self._backend.name,
                "rows_per_worker": [int(each.rows[0].sum()) for each in loaded],
                "memory_plan": asdict(plan),
                "report_labels": labels_to_json(found.tables[-1].reader.classes),
                "arguments": saved_arguments.to_json(settings.arguments, found.schema.classes),
            }
            finish = partial(_finished, task, record)
            return finish(self._train(session, jobs, task, finish))

    def _starting_point(self, found: Survey, n_rounds: int, device: str) -> tuple[Progress, Recipe]:
        settings, start = self._settings, Progress()
        if self._earlier:
            n_kept = self._earlier.booster.num_boosted_rounds()
            if n_rounds < n_kept:
                raise ValueError(
                    f"With warm_start, n_estimators must be at least the {n_kept} rounds so far."
                )
            history = records_from_json(self._earlier.record["history"][:n_kept])
            start = Progress(self._earlier.booster, history, first_round=n_kept - 1)
        sizes = found.n_rows, len(found.schema.columns), len(found.schema.classes)
        params = parameters.resolve(
            found.strategy, settings.given, *sizes, device, found.mean_weight
        )
        recipe = Recipe(found.strategy, params, found.schema)
        if not self._keeps_progress:
            return start, recipe
        identity = {
            "data": [table.digest for table in found.tables],
            "columns": found.schema.names,
            "categorical_features": plain(settings.categorical_features),
            "strategy": settings.strategy,
            **plain(settings.given),
            "class_weight": found.class_weights.round(6).tolist(),
            "validation rows": found.n_val_rows,
            "prior_correction": settings.prior_correction,
            "metric": Tracked.of(settings.policy(True, len(found.schema.classes))).name,
            "random_state": settings.seed,
            "warm_start": len(start.history),
        }
        is_restart = self._checkpoints.latest is not None
        recipe = self._checkpoints.begin(identity, recipe, n_rounds)
        if (resumed := self._checkpoints.latest) and not is_restart:
            self._began -= resumed.history[-1]["seconds"]
        return resumed or start, recipe

    def _load(
        self, session: Session, found: Survey, shape: Shape, layout: Layout, n_ranks: int
    ) -> tuple[list[Job], list[Loaded]]:
        """Every rank has read and checked its rows before any joins the collective."""
        splits = [placement.split_evenly(t.profile.row_counts, n_ranks) for t in found.tables]
        holders = session.holders(found.tables[0].partitions)
        jobs = []
        for rank, index in enumerate(placement.match_workers(splits[0], holders)):
            worker, partitions, shards = session.workers[index], [], []
            for table, split in zip(found.tables, splits, strict=True):
                partitions += [table.partitions[piece.partition] for piece in split[rank]]
                marks = [table.marks[piece.partition] for piece in split[rank]]
                shards.append(Shard(table.reader, split[rank], marks))
            # Only in this process do rows outlast a fit.
            reuse = found.reuse if self._backend.name == "local" else Reuse()
            uploads = layout.leaf_step_on_gpu and shape.strategy == "shared" and reuse.cache is None
            sizes = shape.block_rows, worker.threads
            task = Loading(found.schema, found.class_weights, *sizes, shards, reuse, uploads)
            tracker = None
            if rank == 0 and n_ranks > 1:
                tracker = (
                    n_ranks,
                    self._backend.tracker_host or worker.host,
                    self._backend.tracker_port,
                )
            jobs.append(Job(index, load, partitions, (task, tracker), rank))
        loaded = session.run(jobs)
        if not all(each.rows[0].any() for each in loaded):
            raise ValueError(
                "All of one worker's rows were held out. Lower n_workers or validation_fraction."
            )
        return jobs, loaded

    def _intercept(self, class_weight: np.ndarray) -> np.ndarray:
        if self._earlier:
            return np.array(self._earlier.record["intercept"], np.float32)
        return np.asarray(
            np.log(np.maximum(class_weight / class_weight.sum(), SMALLEST_SHARE)), np.float32
        )

    def _tracker(self, session: Session, jobs: list[Job]) -> dict[str, Any] | None:
        if len(jobs) == 1:
            return None
        ask = Job(
            jobs[0].worker, collective.tracker_address, (), (self._backend.startup_timeout,), 0
        )
        return dict(session.run([ask])[0])

    def _train(
        self,
        session: Session,
        loading: list[Job],
        task: Training,
        finish: Callable[[Progress], Model],
    ) -> Progress:
        def receive(message: Any) -> None:
            if isinstance(message, Progress):
                self._checkpoints.save(message)
                if task.sends_every_model and self._callbacks.after_round(
                    lambda: self._fitted(finish(message.up_to(len(message.history) - 1)))
                ):
                    raise _StoppedError(message)
                return
            self._reporter.update(message)
            if task.policy and (score := message.get(Tracked.of(task.policy).name)) is not None:
                task.policy._on_driver(message["round"], score)
            if not task.sends_every_model:
                self._callbacks.after_round(None)

        n_values = task.totals.rows[0].sum() * task.schema.n_features // len(loading)
        most_threads = self._settings.request.threads or max(1, n_values // _FEWEST_VALUES_A_THREAD)
        jobs = []
        for job in loading:
            worker = session.workers[job.worker]
            arguments = task, job.rank, int(min(worker.threads, most_threads)), worker.gpu
            jobs.append(Job(job.worker, loop.train, (), arguments, job.rank))
        try:
            result: Progress = session.run(jobs, receive)[0]
        except _StoppedError as stop:
            result = stop.args[0].up_to(loop.best_round(task, stop.args[0]))
        return result


def _needed_workers(session: Session, n_rows: int) -> list[Worker]:
    workers = session.workers[: max(1, n_rows // _FEWEST_ROWS_A_RANK)]
    if len(workers) < len(session.workers):
        warnings.warn(f"{n_rows} rows are enough for only {len(workers)} worker(s).", stacklevel=2)
    return workers


@contextmanager
def _explaining_oom(plan: MemoryPlan) -> Iterator[None]:
    try:
        yield
    except (ValueError, MemoryError) as error:  # XGBoostError is a ValueError
        if diagnosis := read_oom(str(error), plan):
            raise MemoryError(diagnosis) from error
        raise


def _completed(recipe: Recipe, device: str, seed: int, intercept: np.ndarray) -> dict[str, Any]:
    params = recipe.params | {"device": device, "seed": seed}
    if recipe.strategy == "shared":
        return params
    params["seed_per_iteration"] = True  # so that a resumed fit samples as it would have
    params.setdefault("max_cat_to_onehot", 4)  # or XGBoost 3.5 splits off one category at a time
    if len(intercept) == 2:
        share = float(expit(np.diff(intercept.astype(float))[0]))
        return params | {"objective": "binary:logistic", "base_score": share}
    softprob = {"objective": "multi:softprob", "num_class": len(intercept)}
    return params | softprob | {"base_score": intercept.tolist()}


def _finished(task: Training, record: dict[str, Any], result: Progress) -> Model:
    """Fold the prior correction into the intercept, and write down the best round."""
    booster, scoring = result.booster, task.scoring
    assert booster is not None
    best = booster.num_boosted_rounds() - 1
    correction = result.history[best]["prior_correction"] if scoring else task.corrections[0]
    booster.set_param(
        "base_score",
        (task.intercept + np.float32(correction) * correction_offsets(task.intercept)).tolist(),
    )
    report = {"training_rows": task.totals.rows[0], "validation_rows": task.totals.rows[1]}
    score = None
    if scoring:
        counts = scoring.counts(result.counts[best])
        report |= {"recall": counts.recall, "precision": counts.precision}
        [score] = records_to_json([{"": result.history[best][scoring.tracked.name]}])[0].values()
    rows = zip(*(column.tolist() for column in report.values()), strict=True)
    record = record | {
        "strategy": task.strategy,
        "device": task.params["device"],
        "params": plain(task.params),
        "intercept": task.intercept.tolist(),
        "prior_correction": correction,
        "best_score": score,
        "history": records_to_json(result.history),
        "class_report": records_to_json([dict(zip(report, row, strict=True)) for row in rows]),
    }
    return Model.new(booster, task.schema, record)
