"""The one training loop, which every rank runs on every backend."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Handle, Workspace, ignore
from .._data.matrix import Matrices
from .._data.row_weights import Weighing
from .._data.schema import Schema
from .._planning import devices, host
from .._planning.buffers import Layout
from .._stopping.policies import StoppingPolicy
from .._trees.ensembles import Ensemble
from .._utils.threads import openmp_threads, require_threads
from . import collective
from .device import Device
from .loader import RankRows
from .per_class import PerClass
from .rows_by_class import RowsByClass
from .scorer import Scoring
from .shared.core import Shared
from .strategy import Strategy, StrategyInputs

STRATEGIES: dict[str, type[Strategy]] = {"per_class": PerClass, "shared": Shared}
# A checkpoint waits until it would take no more than this share of the time.
_CHECKPOINT_SHARE, _BYTES_SAVED_A_SECOND = 0.03, 5e7


@dataclass
class TrainingState:
    """A model in training. Sent to the driver it is a checkpoint, and at the end the result."""

    trees: Ensemble | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    # For each round that the policy may choose: hits, predictions and loss per class.
    counts: dict[int, np.ndarray] = field(default_factory=dict)
    # Earlier rounds belong to the fit that a warm start began from, and to its data.
    first_round: int = 0

    def copy(self, trees: Ensemble | None) -> "TrainingState":
        return TrainingState(trees, list(self.history), dict(self.counts), self.first_round)

    def judged_history(self) -> pd.DataFrame:
        """The rounds that the policy decides on."""
        return pd.DataFrame(self.history[self.first_round :], dtype=float)

    def up_to(self, last_round: int) -> "TrainingState":
        """Copy the state, with trees that end at that round."""
        assert self.trees is not None
        return self.copy(self.trees[: last_round + 1])


@dataclass(frozen=True)
class TrainTask:
    """What every rank gets.

    Attributes
    ----------
    class_rows : 2 x class codes, of the training and of the validation rows of all ranks
    budgets : the bytes of rows x classes to keep in memory, for training and for validation
    scoring : None without validation rows
    state : what to go on from
    tracker : how to join the other ranks, if there are any
    """

    schema: Schema
    strategy: str
    params: dict[str, Any]
    n_rounds: int
    layout: Layout
    budgets: tuple[float, float]
    intercept: np.ndarray
    is_weighted: bool
    weighing: Weighing
    class_rows: np.ndarray
    scoring: Scoring | None
    policy: StoppingPolicy | None
    state: TrainingState
    sends_checkpoints: bool
    sends_every_model: bool
    sends_last_checkpoint: bool
    seconds_so_far: float
    tracker: dict[str, Any] | None


def train(
    workspace: Workspace,
    _: Sequence[Partition],
    task: TrainTask,
    rows: Handle[RankRows],
    rank: int,
    threads: int,
    gpu: devices.Gpu | None,
) -> TrainingState | None:
    """Run one rank's loop. Rank 0 reports each round, and returns the model at its best one."""
    began = time.perf_counter() - task.seconds_so_far
    require_threads(threads)
    with ExitStack() as stack:
        stack.enter_context(openmp_threads(threads))
        device = stack.enter_context(Device.opened(task.layout.kernels_on_gpu, threads))
        meter = stack.enter_context(devices.gpu_meter(gpu.uuid)) if gpu else None
        stack.enter_context(xgboost.config_context(verbosity=task.params.get("verbosity", 1)))
        with collective.joined(
            workspace, task.tracker, rank, on_gpu=bool(gpu), uses_cupy=device.is_gpu
        ):
            strategy, validation = _set_up(workspace, task, workspace.take(rows), device, threads)
            state = _Loop(workspace, task, strategy, validation, rank, meter, began).run()
        validation.close()
        strategy.release()
        del validation
    if rank:
        return None
    state.trees = strategy.export(best_round(task, state) + 1)
    return state


def _set_up(
    workspace: Workspace, task: TrainTask, rows: RankRows, device: Device, threads: int
) -> tuple[Strategy, RowsByClass]:
    params, layout, cleanup = task.params | {"nthread": threads}, task.layout, workspace.cleanup
    folder = None
    if layout.matrix_on_disk:
        folder = cleanup.enter_context(TemporaryDirectory(prefix="sklearn_xgbgpu-"))
    budget, val_budget = task.budgets
    inputs = StrategyInputs(
        params=params,
        schema=task.schema,
        intercept=task.intercept,
        matrices=Matrices(task.schema, params, on_gpu=layout.quantise_on_gpu, folder=folder),
        rows=rows.training,
        is_weighted=task.is_weighted,
        weighing=task.weighing,
        validation=RowsByClass.of_margins(rows.validation, device, task.intercept, val_budget),
        device=device,
        budget=budget,
        earlier=task.state.trees,
        report=ignore if xgboost.collective.get_rank() else workspace.report,
        raise_if_cancelled=workspace.raise_if_cancelled,
    )
    return STRATEGIES[task.strategy](inputs), inputs.validation


def best_round(task: TrainTask, state: TrainingState) -> int:
    if task.policy is None or task.scoring is None:
        return len(state.history) - 1
    history = state.judged_history()
    position = task.policy.best_round(history)
    if not 0 <= position < len(history):
        raise ValueError(f"best_round gave {position}, but the history has {len(history)} rows.")
    return state.first_round + int(position)


class _Loop:
    def __init__(
        self,
        workspace: Workspace,
        task: TrainTask,
        strategy: Strategy,
        validation: RowsByClass,
        rank: int,
        meter: Any,
        began: float,
    ) -> None:
        self._workspace, self._task, self._strategy = workspace, task, strategy
        self._validation, self._rank, self._meter, self._began = validation, rank, meter, began
        self._state = task.state.copy(None)
        self._checkpoint_due = 0.0
        self._peak = np.zeros(2)
        self._judged = pd.DataFrame()

    def run(self) -> TrainingState:
        state, task = self._state, self._task
        if state.history and not state.counts:  # a warm start, to be judged on this data
            state.history.pop()
            self._record(len(state.history))
        while len(state.history) < task.n_rounds and not self._should_stop():
            self._strategy.boost(len(state.history))
            self._compare_trees(len(state.history))
            self._record(len(state.history))
            is_due = task.sends_checkpoints and time.perf_counter() >= self._checkpoint_due
            if is_due or task.sends_every_model:
                self._checkpoint()
        if task.sends_last_checkpoint and not task.sends_every_model:
            self._checkpoint()
        return state

    def _compare_trees(self, round_index: int) -> None:
        """Raise if the ranks disagree on the last trees, before a checkpoint or model has them."""
        if self._task.tracker is None:
            return
        checksums, sizes = collective.gathered(collective.alone(self._strategy.digest)).T
        agree = (checksums == checksums[0]) & np.isclose(sizes, sizes[0], rtol=1e-6, atol=1e-6)
        if not agree.all():
            raise RuntimeError(
                f"Rank {agree.argmin()} grew other trees than rank 0 in round {round_index}, so "
                "the model would be wrong. Check that this release supports XGBoost "
                f"{xgboost.__version__} and that the workers are alike, or pass `n_workers=1`."
            )

    def _should_stop(self) -> bool:
        """Decide for all ranks at once, so that none goes into XGBoost's round alone.

        Only rank 0 asks the policy, because clocks and users' code may differ by rank.
        """
        policy, stops, is_cancelled = self._task.policy, False, True
        if policy is not None and self._state.history and self._rank == 0:
            stops = collective.alone(policy.should_stop, self._judged_history())
        with suppress(InterruptedError):
            self._workspace.raise_if_cancelled()
            is_cancelled = False
        stops, is_cancelled = collective.gathered([bool(stops), is_cancelled]).any(axis=0)
        if is_cancelled:
            raise InterruptedError("The fit was cancelled.")
        return bool(stops)

    def _judged_history(self) -> pd.DataFrame:
        """Add the last round to the policy's table. Building it anew would cost more each round."""
        last, before = self._state.history[-1], self._judged
        if list(last) == list(before.columns):
            values = np.vstack([before.to_numpy(), list(last.values())])
            self._judged = pd.DataFrame(values, columns=before.columns, copy=False)
        else:
            self._judged = self._state.judged_history()
        return self._judged.copy()

    def _record(self, round_index: int) -> None:
        record: dict[str, float] = {"round": round_index}
        if scoring := self._task.scoring:
            likely = self._state.history[-1].get("prior_correction", 0) if round_index else 0
            scores, self._state.counts[round_index] = scoring.score(self._validation, likely)
            record |= scores
        record |= self._usage()
        record["seconds"] = time.perf_counter() - self._began
        self._state.history.append(record)
        if self._rank == 0:
            self._workspace.report(record)

    def _usage(self) -> dict[str, float]:
        """Sample the memory in use, and give the peaks of the worker that used the most."""
        gpu_bytes, gpu_busy = self._meter() if self._meter else (0, 0)
        self._peak = np.maximum(self._peak, [host.resident_memory(), gpu_bytes])
        of_ranks = collective.gathered([*self._peak, gpu_busy])
        usage = {"peak_memory": of_ranks[:, 0].max()}
        if self._meter:
            usage |= {"peak_gpu_memory": of_ranks[:, 1].max(), "gpu_busy": of_ranks[:, 2].mean()}
        return {name: float(value) for name, value in usage.items()}

    def _checkpoint(self) -> None:
        began, state = time.perf_counter(), self._state
        if self._rank:
            return
        trees = collective.alone(self._strategy.export, len(state.history))
        self._workspace.report(state.copy(trees))
        # On a cluster, sending and writing it happen where they cannot be timed from here.
        cost = 4 * (time.perf_counter() - began) + trees.n_bytes / _BYTES_SAVED_A_SECOND
        self._checkpoint_due = time.perf_counter() + cost / _CHECKPOINT_SHARE
