"""A fit, step by step on the driver, and again from its last checkpoint if a worker is lost."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from sklearn_xgbgpu_connectors.errors import WorkerLostError, warn
from sklearn_xgbgpu_connectors.views.view import View

from .._backends.base import Backend, Session
from .._backends.connection import Connection, connected
from .._boosting.loop import TrainingState, TrainTask, best_round
from .._data.inputs import Input
from .._model.model import Model
from .._stopping.policies import Tracked
from .._utils import xgboost_version
from .._utils.progress import Reporter
from . import checkpoints as checkpointing
from . import warm_start
from .callbacks import Callbacks
from .chance import warn_if_no_better_than_guessing
from .checkpoints import Checkpoints
from .dataset import make_dataset, screen
from .fit_inputs import Inputs
from .identifiers import memories, with_memories
from .linear_start import linear_start
from .origin import Origin
from .plan import explaining_oom, linear_budget, make_plan
from .preparation import Prepared, shared_in_sweep, starting_point
from .ranks import load_ranks
from .result import assemble, with_scores
from .review import calibrated, calibration_sample, drift_baseline
from .settings import Settings
from .table import Table, split_table
from .train_task import train_ranks, train_task


def fit(
    settings: Settings,
    training: tuple[Any, Any, Any],
    validation: tuple[Any, Any, Any],
    earlier: Model | None,
    callbacks: Callbacks,
    fitted: Callable[[Model], dict[str, Any]],
) -> Model:
    """Train a model, and with `refit` a second one on the same spool.

    `training` and `validation` are the user's X, y and weights. `earlier` is a warm start's model,
    and `fitted` gives a model's fitted attributes, for the callbacks.
    """
    xgboost_version.warn_if_untested()
    checkpoints, reporter = Checkpoints(settings), Reporter(settings.verbose)
    inputs = Inputs.open(settings, training, validation)
    given = list(filter(None, [inputs.training, inputs.validation]))
    # Labels that are held apart can be joined only after the rows have been counted.
    reads_twice = any(each.loose for each in given)
    request = replace(
        settings.request, sources=[each.source for each in given], reads_twice=reads_twice
    )
    fits = [
        _Fit(
            settings,
            earlier,
            warm_start.identity_of(earlier),
            checkpoints,
            reporter,
            callbacks,
            fitted,
        )
    ]

    def run(connection: Connection, session: Session) -> Model | None:
        """Go on with the fits. None asks for a new session."""
        read = checkpoints.reading(warm_start.reading(fits[0].earlier, inputs, checkpoints.origin))
        reading = _Reading(session, connection, read, inputs, checkpoints.groups_rows)
        if fits[0].model is None:
            fits[0].run(reading)
            if fits[0].has_busy_ranks and fits[0].needs_refit:
                return None
        if not fits[0].needs_refit:
            return fits[0].model
        fits[1:] = fits[1:] or [fits[0].refit()]
        return with_scores(fits[1].run(reading), fits[0].model)

    n_restarts = 0
    with reporter, connected(settings.backend, request) as connection:
        while True:
            try:
                if model := connection.run(partial(run, connection), request):
                    return model
            except WorkerLostError as error:
                if n_restarts == connection.backend.max_restarts:
                    raise WorkerLostError(
                        f"{error} The fit gave up after {n_restarts} restart(s). The usual "
                        "cause is a worker that ran out of memory: see its log."
                    ) from error
                n_rounds = len((fits[-1].checkpoints.origin or Origin()).state.history)
                warn(f"{error} Restarting from round {n_rounds}.")
                request, n_restarts = replace(request, accepts_fewer=True), n_restarts + 1


@dataclass
class _Reading:
    """A session, and the training rows in it, which are read when they are first needed."""

    session: Session
    connection: Connection
    inputs: Inputs
    fresh_inputs: Inputs
    merges_copies: bool

    @property
    def backend(self) -> Backend:
        return self.connection.backend

    def start_afresh(self) -> None:
        self.inputs = self.fresh_inputs
        del self.staged, self.table

    @cached_property
    def staged(self) -> Input:
        return self.inputs.staged(self.session)

    @cached_property
    def table(self) -> Table:
        table = self.inputs.read(self.session, self.staged, self.backend.name == "local")
        return table.without_copies(self.session) if self.merges_copies else table


class _StoppedError(Exception):
    """A callback has ended the fit."""


@dataclass
class _Fit:
    """One fit, which `run` starts or takes up again. A refit has no `callbacks`."""

    settings: Settings
    earlier: Model | None
    identity_of_earlier: dict[str, int]
    checkpoints: Checkpoints
    reporter: Reporter
    callbacks: Callbacks | None
    fitted: Callable[[Model], dict[str, Any]]
    began: float = field(default_factory=time.perf_counter)
    model: Any = None
    # After a callback's stop, a cluster's ranks train on until their session is closed.
    has_busy_ranks: bool = False
    # Only the earlier model knows of rows that this fit lacks, so a refit goes on from it too.
    keeps_earlier: bool = False

    @property
    def needs_refit(self) -> bool:
        report = self.model.record.class_report
        return self.settings.refit and any(row["validation_rows"] for row in report)

    def refit(self) -> "_Fit":
        """Make the fit on all rows, with what this one chose on those that it held out."""
        record, n_rounds = self.model.record, self.model.booster.num_boosted_rounds()
        settings = replace(
            self.settings,
            n_estimators=n_rounds,
            strategy=record.strategy,
            prior_correction=record.prior_correction,
            calibration=None,
            stopping=None,
            validation_fraction=0.0,
        )
        # A first fit that resumes with more rounds may choose others, so they are in the name.
        checkpoints = Checkpoints(settings, f"refit-{n_rounds}")
        checkpoints.groups_rows = self.checkpoints.groups_rows
        earlier = self.earlier if self.keeps_earlier else None
        return replace(
            self, settings=settings, earlier=earlier, checkpoints=checkpoints, callbacks=None
        )

    def run(self, reading: _Reading) -> Model:
        source, prepare = reading.staged.source, partial(self._prepare, reading)
        is_plain = not (self.earlier or self.settings.checkpoint_dir or reading.inputs.validation)
        if isinstance(source, View) and is_plain and reading.backend.name == "local":
            self.model = self._train(
                reading, shared_in_sweep(source, reading.staged.roles, self.settings, prepare)
            )
        else:
            self.model = self._train(reading, prepare())
        model: Model = self.model
        return model

    def _prepare(self, reading: _Reading) -> Prepared:
        settings, checkpoints, session = self.settings, self.checkpoints, reading.session
        # 1. The workers read, check and count their rows. Some are held out.
        split = split_table(
            session,
            settings,
            reading.table,
            named_key=reading.inputs.key,
            fraction=0 if reading.inputs.validation else settings.validation_fraction,
            groups_rows=checkpoints.groups_rows,
            was_held_out=checkpoints.held_out,
        )
        # 2. A checkpoint or a warm start settles the schema, and otherwise the rows do.
        checkpoints.check_columns(split.table)
        origin = checkpoints.origin or warm_start.origin_of(self.earlier, settings, split)
        self.keeps_earlier = not origin.has_seen_rows
        if (earlier := self.earlier) and not origin.schema:
            self.earlier = None
            if not warm_start.reads_alike(reading.inputs, reading.fresh_inputs, earlier):
                reading.start_afresh()
                return self._prepare(reading)
        data = make_dataset(session, settings, reading.inputs, split, origin)
        if settings.checkpoint_dir or reading.backend.max_restarts:
            identity = checkpointing.identity_of(session, settings, data)
            policy = settings.policy(data.n_val_rows > 0, len(data.schema.classes))
            identity |= self.identity_of_earlier
            checkpoints.check_identity(identity, settings.n_rounds(policy))
        # 3. A sample shows which features matter, for the defaults to follow.
        relevance = None if origin.params else screen(session, data)

        # 4. A linear model of text, vectors and categories is fitted, for the trees to go on from.
        def budget() -> int:
            start = starting_point(settings, session.device, data, origin, relevance, None)
            return linear_budget(session.workers, data, start, settings.memory_limit)

        linear = linear_start(session, settings, data, origin, budget)
        usual = drift_baseline(session, data, linear.model if linear else None, origin)
        return Prepared(
            data=data,
            origin=origin,
            relevance=relevance,
            linear=linear,
            usual=usual,
            memories=memories(session, data),
        )

    def _train(self, reading: _Reading, prepared: Prepared) -> Model:
        settings, session, backend = self.settings, reading.session, reading.backend
        data, origin, linear = prepared.data, prepared.origin, prepared.linear
        # 5. The plan decides where the large buffers live, or refuses.
        model = prepared.linear_model
        start = starting_point(settings, session.device, data, origin, prepared.relevance, model)
        warm_start.check_rounds(origin, start.n_rounds)
        plan = make_plan(session.workers, data, start, settings.memory_limit, linear)
        if size := plan.layout.working_rows:  # kept, so that it resumes alike whatever is free then
            start = replace(start, params=start.params | {"working_rows": size})
        self.checkpoints.begin(start, origin)
        self.reporter.start(
            f"Training {start.strategy} on {plan.memory.n_workers} {session.device} worker(s) with "
            f"the {backend.name} backend ({reading.connection.reason}): {data.n_rows:,} rows, "
            f"{len(start.schema.classes):,} classes, from round {len(start.state.history)}."
            + (f" The working set has {size:,} rows." if (size := plan.memory.working_rows) else "")
            + (f" The linear start reads {model.summary}." if model else "")
            + (f" The values of {list(data.split.ids)} are IDs." if data.split.ids else ""),
            start.n_rounds,
            Tracked.of(start.policy).name,
        )
        if self.callbacks:
            self.callbacks.begin_fit(max(1, start.n_rounds - len(start.state.history)))
        sample = calibration_sample(session, data) if settings.calibration else []

        with explaining_oom(plan.memory):
            # 6. Each rank encodes its rows. Only when all have, do any join up.
            ranks = load_ranks(session, backend, data, plan, linear, settings.seed)
            # 7. Each rank runs the loop. Rank 0 reports scores and checkpoints as it goes.
            task = train_task(
                settings,
                data,
                start,
                plan,
                ranks,
                sends_checkpoints=bool(settings.checkpoint_dir or backend.max_restarts),
                need_models=bool(self.callbacks and self.callbacks.need_models),
                seconds_so_far=time.perf_counter() - self.began + self.checkpoints.earlier_seconds,
            )
            to_model = partial(
                assemble,
                settings=settings,
                backend=backend.name,
                prepared=prepared,
                plan=plan,
                ranks=ranks,
                task=task,
            )
            try:
                state = train_ranks(
                    session, ranks, task, settings, partial(self._hear, task, to_model)
                )
            except _StoppedError:
                state = (self.checkpoints.origin or origin).state
                state, self.has_busy_ranks = (
                    state.up_to(best_round(task, state)),
                    backend.name != "local",
                )
            # 8. The best round's trees, the schema and the record of the fit become the model.
            result = to_model(state)
        if start.n_rounds > plan.most_rounds <= len(state.history):
            warn(
                f"The fit ended after {len(state.history)} rounds, since more trees would pass "
                "`memory_limit`. Raise it for more."
            )
        if not prepared.memories:
            warn_if_no_better_than_guessing(result, data, task)
        result = calibrated(result, sample) if settings.calibration else result
        return with_memories(result, prepared.memories)

    def _hear(
        self, task: TrainTask, to_model: Callable[[TrainingState], Model], message: Any
    ) -> None:
        """Take rank 0's message: a line of progress, a checkpoint, or a round's scores."""
        if isinstance(message, str):
            self.reporter.note(message)
        elif isinstance(message, TrainingState):
            self.checkpoints.save(message)
            if (
                self.callbacks
                and task.sends_every_model
                and self.callbacks.after_round(
                    lambda: self.fitted(to_model(message.up_to(len(message.history) - 1)))
                )
            ):
                raise _StoppedError
        else:
            self.reporter.update(message)
            if task.policy and (score := message.get(Tracked.of(task.policy).name)) is not None:
                task.policy._on_driver(message["round"], score)
            if self.callbacks and not task.sends_every_model:
                self.callbacks.after_round(None)
