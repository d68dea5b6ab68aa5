"""A fit, step by step on the driver, and again from its last checkpoint if a worker is lost."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn_xgbgpu_connectors.errors import WorkerLostError, warn
from sklearn_xgbgpu_connectors.frames.engines import engine_of

from .._backends.base import Request, Session
from .._backends.choosing import choose_backend
from .._boosting.loop import TrainingState, TrainTask, best_round
from .._data.inputs import Input, open_input
from .._data.matching import matched
from .._model.model import Model
from .._stopping.policies import Tracked
from .._utils import xgboost_version
from .._utils.progress import Reporter
from .assembling import assemble
from .callbacks import Callbacks
from .chance import warn_if_no_better_than_guessing
from .checkpoints import Checkpoints
from .linear_start import linear_start
from .planning import explaining_oom, make_plan
from .profiling import summarise
from .ranks import load_ranks
from .refitting import refit_settings, with_scores
from .reviewing import calibrated, usual_values
from .screening import screened
from .settings import Settings
from .starting import starting_point
from .training import train_ranks, train_task
from .validation import check_no_validation_rows


class _StoppedError(Exception):
    """A callback has ended the fit, in this state."""


class _BusyError(Exception):
    """This model awaits calibration, but the session's ranks train on until it is closed."""


def fit(
    settings: Settings,
    training: tuple[Any, Any, Any],
    validation: tuple[Any, Any, Any],
    earlier: Model | None,
    callbacks: Callbacks,
    fitted: Callable[[Model], dict[str, Any]],
) -> Model:
    """Train a model. `training` and `validation` are the user's X, y and weights."""
    groups = settings.arguments["validation_by_group"]
    codes = [*settings.categorical_features, *([] if groups is None else [groups])]
    rows, held = open_input(*training, codes=codes), None
    if earlier:
        rows = matched(rows, earlier.schema)
    if validation[0] is not None:
        wanted = rows.roles.features if rows.source.is_named else None
        held = open_input(*validation, suffix="_val", wanted=wanted)
    return Fit(settings, rows, held, earlier, callbacks, fitted).run()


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
        """`earlier` is a warm start's model. `fitted` gives a model's fitted attributes."""
        self._settings, self._inputs, self._earlier = settings, (training, validation), earlier
        if earlier:  # training goes on from its own margins
            self._earlier = earlier.calibrated(None)
        self._callbacks, self._fitted = callbacks, fitted
        self._began = time.perf_counter()
        self._backend, self._reason = choose_backend(
            settings.backend, engine_of(training.source), settings.request
        )
        if validation:
            check_no_validation_rows(settings)
        self._checkpoints = self._checkpoints_named("checkpoint")
        self._reporter = Reporter(settings.verbose)

    def _checkpoints_named(self, name: str) -> Checkpoints:
        settings = self._settings
        options = settings.arguments["checkpoint_storage_options"]
        return Checkpoints(settings.checkpoint_dir, options, self._backend.max_restarts > 0, name)

    def run(self) -> Model:
        xgboost_version.warn_if_untested()
        sources = [data.source for data in self._inputs if data]
        request = replace(self._settings.request, sources=sources)
        with self._reporter, self._backend.connect(request) as open_session:
            model, request = self._with_restarts(open_session, request)
            has_held_out = any(row["validation_rows"] for row in model.record.class_report)
            if not (self._settings.refit and has_held_out):
                return model
            self._settings = refit_settings(self._settings, model)
            # A first fit that resumes with more rounds may choose others, so they are in the name.
            self._checkpoints = self._checkpoints_named(f"refit-{self._settings.n_estimators}")
            return with_scores(self._with_restarts(open_session, request)[0], model)

    def _with_restarts(
        self, open_session: Callable[[Request], Any], request: Request
    ) -> tuple[Model, Request]:
        """The model, and the request that the workers who are left can meet."""
        n_restarts = 0
        while True:
            try:
                with open_session(request) as session:
                    return self._steps(session), request
            except _BusyError as busy:
                with open_session(request) as session:
                    data = summarise(session, self._settings, *self._inputs, self._earlier, False)
                    return calibrated(session, data, busy.args[0]), request
            except WorkerLostError as error:
                if n_restarts == self._backend.max_restarts:
                    raise WorkerLostError(
                        f"{error} The fit gave up after {n_restarts} restart(s). The usual "
                        "cause is a worker that ran out of memory: see its log."
                    ) from error
                n_restarts += 1
                n_rounds = len((self._checkpoints.latest or TrainingState()).history)
                warn(f"{error} Restarting from round {n_rounds}.")
                request = replace(request, accepts_fewer=True)

    def _steps(self, session: Session) -> Model:
        settings, backend, checkpoints = self._settings, self._backend, self._checkpoints
        # 1. The workers check and count their rows. That gives strategy, schema and held-out split.
        of_checkpoints = checkpoints.are_kept, checkpoints.held_out
        data = summarise(session, settings, *self._inputs, self._earlier, *of_checkpoints)
        # 2. Choose the defaults from a sample of the rows, unless a checkpoint has them.
        relevance = screened(session, data)
        start = starting_point(
            settings, data, relevance, session.device, self._earlier, checkpoints
        )
        # 3. Decide where the large buffers live, or refuse.
        plan = make_plan(session.workers, data, start, settings.memory_limit)
        # 4. Fit a linear model to text, vectors and categories, for the trees to go on from.
        if linear := linear_start(session, settings, data, start, self._earlier):
            start = start.with_linear(linear.model)
            plan = make_plan(session.workers, data, start, settings.memory_limit, linear)
        start = start.with_working_rows(plan.layout.working_rows)
        checkpoints.keep(start)
        usual = usual_values(session, data, start, self._earlier)
        self._reporter.start(
            f"Training {start.strategy} on {plan.memory.n_workers} {session.device} worker(s) with "
            f"the {backend.name} backend ({self._reason}): {data.n_rows:,} rows, "
            f"{len(start.schema.classes):,} classes, from round {len(start.state.history)}."
            + (f" The working set has {size:,} rows." if (size := plan.memory.working_rows) else "")
            + (f" The linear start reads {linear.model.summary}." if linear else ""),
            start.n_rounds,
            Tracked.of(start.policy).name,
        )
        self._callbacks.begin_fit(max(1, start.n_rounds - len(start.state.history)))

        with explaining_oom(plan.memory):
            # 5. Each rank reads and encodes its rows. Only when all have, do any join up.
            ranks = load_ranks(session, backend, data, start, plan, linear)
            # 6. Each rank runs the loop. Rank 0 reports scores and checkpoints as it goes.
            seconds = time.perf_counter() - self._began + checkpoints.earlier_seconds
            need_models = self._callbacks.need_models and not settings.is_refit
            task = train_task(settings, data, start, plan, ranks, checkpoints, need_models, seconds)
            to_model = partial(
                assemble, settings, backend.name, data, start, plan, ranks, task, usual
            )
            is_busy = False
            try:
                state = train_ranks(
                    session, ranks, task, settings, partial(self._hear, task, to_model)
                )
            except _StoppedError as stop:
                state = stop.args[0].up_to(best_round(task, stop.args[0]))
                is_busy = backend.name != "local"
            # 7. The best round's trees, the schema and the record of the fit become the model.
            model = to_model(state)
        if start.n_rounds > plan.most_rounds <= len(state.history):
            warn(
                f"The fit ended after {len(state.history)} rounds, since more trees would pass "
                "`memory_limit`. Raise it for more."
            )
        warn_if_no_better_than_guessing(model, data, task)
        if settings.calibration and is_busy:
            raise _BusyError(model)
        return calibrated(session, data, model) if settings.calibration else model

    def _hear(
        self, task: TrainTask, to_model: Callable[[TrainingState], Model], message: Any
    ) -> None:
        """From rank 0: a checkpoint, a line of progress, or a round's scores."""
        if isinstance(message, str):
            self._reporter.note(message)
            return
        if isinstance(message, TrainingState):
            self._checkpoints.save(message)
            if task.sends_every_model and self._callbacks.after_round(
                lambda: self._fitted(to_model(message.up_to(len(message.history) - 1)))
            ):
                raise _StoppedError(message)
            return
        self._reporter.update(message)
        if task.policy and (score := message.get(Tracked.of(task.policy).name)) is not None:
            task.policy._on_driver(message["round"], score)
        if not task.sends_every_model and not self._settings.is_refit:
            self._callbacks.after_round(None)
