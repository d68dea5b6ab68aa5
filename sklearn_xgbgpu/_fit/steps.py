"""A fit, step by step on the driver, and again from its last checkpoint if a worker is lost."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from sklearn_xgbgpu_connectors.errors import WorkerLostError, warn
from sklearn_xgbgpu_connectors.views.view import View

from .._backends.base import Session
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
from .dataset import Dataset
from .fit_inputs import Given, Inputs
from .identifiers import with_memories
from .origin import Origin
from .plan import explaining_oom, make_plan
from .preparation import Prepared, shared_in_sweep
from .ranks import Ranks
from .result import assemble, with_scores
from .review import calibrated, calibration_sample
from .settings import Settings
from .table import Split, Table


def fit(
    settings: Settings,
    training: Given,
    validation: Given | None,
    earlier: Model | None,
    callbacks: Callbacks,
    fitted: Callable[[Model], dict[str, Any]],
) -> Model:
    """Train a model, and with `refit` a second one on the same spool.

    `earlier` is a warm start's model. `fitted` gives a model's attributes, for the callbacks.
    """
    xgboost_version.warn_if_untested()
    checkpoints, reporter = Checkpoints(settings), Reporter(bool(settings.arguments["verbose"]))
    inputs = Inputs(settings, training, validation)
    given = list(filter(None, [inputs.training, inputs.validation]))
    # Labels that are held apart can be joined only after the rows have been counted.
    sources, reads_twice = [each.source for each in given], any(each.loose for each in given)
    request = replace(settings.request, sources=sources, reads_twice=reads_twice)
    identity = warm_start.identity_of(earlier)
    first = latest = _Fit(settings, earlier, identity, checkpoints, reporter, callbacks, fitted)

    def run(connection: Connection, session: Session) -> Model | None:
        """Go on with the fits. None asks for a new session."""
        nonlocal latest
        read = checkpoints.reading(warm_start.reading(first.earlier, inputs, checkpoints.origin))
        reading = _Reading(session, connection, read, inputs, checkpoints.groups_rows)
        model = first.model or first.run(reading)
        report = model.record.class_report
        if not (settings.arguments["refit"] and any(row["validation_rows"] for row in report)):
            return model
        if latest is first:
            latest = first.refit(model)
            if first.has_busy_ranks:
                return None
        return with_scores(latest.run(reading), model)

    n_restarts = 0
    with reporter, connected(settings.arguments["backend"], request) as connection:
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
                n_rounds = len((latest.checkpoints.origin or Origin()).state.history)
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
    def is_local(self) -> bool:
        return self.connection.backend.name == "local"

    def start_afresh(self) -> None:
        self.inputs = self.fresh_inputs
        del self.staged, self.table

    @cached_property
    def staged(self) -> Input:
        return self.inputs.staged(self.session)

    @cached_property
    def table(self) -> Table:
        return self.inputs.read(self.session, self.staged, self.merges_copies, self.is_local)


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
    model: Model | None = None
    # After a callback's stop, a cluster's ranks train on until their session is closed.
    has_busy_ranks: bool = False
    # Only the earlier model knows of rows that this fit lacks, so a refit goes on from it too.
    keeps_earlier: bool = False

    def refit(self, model: Model) -> "_Fit":
        """Make the fit on all rows, with what this one chose on those that it held out."""
        record, n_rounds = model.record, len(model.trees)
        settings = self.settings.for_refit(n_rounds, record.strategy, record.prior_correction)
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
        if isinstance(source, View) and is_plain and reading.is_local:
            prepare = partial(shared_in_sweep, source, reading.staged.roles, self.settings, prepare)
        self.model = self._train(reading, prepare())
        return self.model

    def _prepare(self, reading: _Reading) -> Prepared:
        settings, checkpoints, session = self.settings, self.checkpoints, reading.session
        # 1. The workers read, check and count their rows. Some are held out.
        split = Split(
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
        data = Dataset(session, settings, reading.inputs, split, origin)
        if settings.checkpoint_dir or reading.connection.backend.max_restarts:
            identity = checkpointing.identity_of(session, settings, data)
            policy = settings.policy(data.n_val_rows > 0, len(data.schema.classes))
            identity |= self.identity_of_earlier
            checkpoints.check_identity(identity, settings.n_rounds(policy))
        return Prepared(session, settings, data, origin)

    def _train(self, reading: _Reading, prepared: Prepared) -> Model:
        settings, session, backend = self.settings, reading.session, reading.connection.backend
        data, origin, linear = prepared.data, prepared.origin, prepared.linear
        # 5. The plan decides where the large buffers live, or refuses.
        start = prepared.start(settings, session.device)
        warm_start.check_rounds(origin, start.n_rounds)
        plan = make_plan(session.workers, data, start, settings.memory_limit, linear)
        if size := plan.layout.working_rows:  # kept, so that it resumes alike whatever is free then
            start = replace(start, params=start.params | {"working_rows": size})
        self.checkpoints.start = start
        self.reporter.start(
            f"Training {start.strategy} on {plan.memory.n_workers} {session.device} worker(s) with "
            f"the {backend.name} backend ({reading.connection.reason}): {data.n_rows:,} rows, "
            f"{len(start.schema.classes):,} classes, from round {len(start.state.history)}."
            + (f" The working set has {size:,} rows." if (size := plan.memory.working_rows) else "")
            + (f" The linear start reads {start.linear.summary}." if start.linear else "")
            + (f" The values of {list(data.split.ids)} are IDs." if data.split.ids else ""),
            start.n_rounds,
            Tracked.of(start.policy).name,
        )
        if self.callbacks:
            self.callbacks.begin_fit(max(1, start.n_rounds - len(start.state.history)))
        sample = calibration_sample(session, data) if settings.calibration else []

        with explaining_oom(plan.memory):
            # 6. Each rank encodes its rows. Only when all have, do any join up.
            ranks = Ranks(session, settings, prepared, plan)
            # 7. Each rank runs the loop. Rank 0 reports scores and checkpoints as it goes.
            seconds = time.perf_counter() - self.began + self.checkpoints.earlier_seconds
            need_models = bool(self.callbacks and self.callbacks.need_models)
            task = ranks.task(backend, start, need_models, seconds)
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
                state = ranks.train(task, partial(self._hear, task, to_model))
            except _StoppedError:
                self.has_busy_ranks = not reading.is_local
                state = (self.checkpoints.origin or origin).state
                state = state.up_to(best_round(task, state))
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
            if self.callbacks and task.sends_every_model:
                latest = partial(message.up_to, len(message.history) - 1)
                if self.callbacks.after_round(lambda: self.fitted(to_model(latest()))):
                    raise _StoppedError
        else:
            self.reporter.update(message)
            if task.policy and (score := message.get(Tracked.of(task.policy).name)) is not None:
                task.policy._on_driver(message["round"], score)
            if self.callbacks and not task.sends_every_model:
                self.callbacks.after_round(None)
