"""What keeps the ranks of a fit in step, on real worker processes."""

import os
import signal
import threading
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import xgboost
from clusters import on
from emulation import emulated_gpu
from helpers import KeepLast, UsesXGBoost, classifier, make_arrays
from sklearn.callback import FitCallback

from sklearn_xgbgpu._backends import dask as dask_backend
from sklearn_xgbgpu._boosting.shared import core
from sklearn_xgbgpu._utils import xgboost_version

# Few values, so that any number of ranks finds the same bins.
X, Y = make_arrays(2400)
X = X.round()
# Exact copies of a row count once.
_N_DISTINCT = len(np.unique(np.column_stack([X, Y]) + 0.0, axis=0))
HALVES = [_N_DISTINCT // 2, -(-_N_DISTINCT // 2)]


class EveryRound(FitCallback):
    """Asks for each round's model, which makes rank 0 send a checkpoint after each."""

    def __init__(self):
        self.rounds = []

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.rounds.append(fitted_estimator.best_iteration_)


def fit(backend, n_workers, callbacks=(), **arguments):
    """The one validation row leaves rank 0 with none."""
    arguments = {"colsample_bynode": 1, "early_stopping": KeepLast(), "n_jobs": 1} | arguments
    model = classifier(backend=backend, n_workers=n_workers, **arguments).set_callbacks(*callbacks)
    return model.fit(X, Y, X_val=X[:1], y_val=Y[:1])


@on("dask", "ray")
def test_checkpoints_and_a_users_xgboost_leave_the_other_ranks_alone(cluster, strategy, tmp_path):
    arguments = {"strategy": strategy, "early_stopping": UsesXGBoost()}
    callback = EveryRound()
    two = fit(cluster.backend(), 2, [callback], checkpoint_dir=tmp_path, **arguments)
    assert callback.rounds[:6] == list(range(6))
    assert two.rows_per_worker_ == HALVES
    one = fit("local", 1, **arguments)
    np.testing.assert_array_equal(two.predict(X), one.predict(X))
    np.testing.assert_allclose(two.predict_proba(X), one.predict_proba(X), atol=1e-5)


def corrupt_rank_one(fault, dask_worker):
    """From the third round on. It runs on the workers, until `dask_worker.fault.stop()`."""
    owner, name = {
        "a leaf's value": (core, "leaf_values"),
        "a threshold": (core.Grower, "grow"),
        "stock trees": (xgboost.Booster, "update"),
    }[fault]
    original, calls = getattr(owner, name), []

    def faulty(*arguments, **options):
        calls.append(result := original(*arguments, **options))
        if xgboost.collective.get_rank() == 1 and len(calls) >= 2 + (name != "update"):
            if name == "update":
                arguments[0].set_param("learning_rate", 0.31)
            else:
                (result[0] if name == "leaf_values" else result.nodes["split_conditions"])[0] += 0.1
        return result

    dask_worker.fault = patch.object(owner, name, faulty)
    dask_worker.fault.start()


@on("dask")
@pytest.mark.parametrize("fault", ["a leaf's value", "a threshold", "stock trees"])
def test_a_rank_with_other_trees_ends_the_fit(cluster, fault):
    callback, strategy = EveryRound(), "per_class" if fault == "stock trees" else "shared"
    cluster.client.run(corrupt_rank_one, fault)
    try:
        with pytest.raises(RuntimeError, match="Rank 1 grew other trees than rank 0 in round 2"):
            fit(cluster.backend(), 2, [callback], strategy=strategy)
    finally:
        cluster.client.run(lambda dask_worker: dask_worker.fault.stop())
    assert 2 not in callback.rounds


def cancel_rank_one(dask_worker):
    """In its third round. It counts the rounds that the worker begins."""
    original, dask_worker.n_begun = core.Shared.boost, 0

    def boost(strategy, round_index):
        dask_worker.n_begun += 1
        original(strategy, round_index)
        if round_index == 2 and xgboost.collective.get_rank() == 1:
            [agent] = dask_backend._agents(dask_worker).values()
            agent._closed = SimpleNamespace(is_set=is_own_thread, set=agent._closed.set)

    def is_own_thread():
        """The driver's polls notice nothing, so the other rank is not told."""
        return threading.current_thread().name == "sklearn_xgbgpu"

    dask_worker.fault = patch.object(core.Shared, "boost", boost)
    dask_worker.fault.start()


@on("dask")
def test_no_rank_begins_a_round_that_a_cancelled_one_leaves_out(cluster):
    """It would wait in NCCL."""
    cluster.client.run(cancel_rank_one)
    try:
        with pytest.raises((OSError, RuntimeError), match="cancelled|lost"):
            fit(cluster.backend(max_restarts=0), 2, strategy="shared")
        cluster.wait_until_idle()
    finally:
        cluster.client.run(lambda dask_worker: dask_worker.fault.stop())
    n_begun = cluster.client.run(lambda dask_worker: dask_worker.n_begun)
    assert list(n_begun.values()) == [3, 3]


def plug_in_a_card_with_nccl(fault, dask_worker):
    """As with NCCL, leaving never ends once a rank has failed. Only a restart undoes this."""
    dask_worker.card = emulated_gpu()
    dask_worker.card.__enter__()
    original, init = core.Shared.boost, xgboost.collective.init

    def boost(strategy, round_index):
        if round_index == 2 and xgboost.collective.get_rank() == 1:
            if fault == "an error":
                raise ValueError(f"it broke, with a timeout of {dask_worker.timeout} s")
            os.kill(os.getpid(), signal.SIGKILL)
        original(strategy, round_index)

    def noting(**arguments):
        dask_worker.timeout = arguments["dmlc_timeout"]
        init(**arguments)

    core.Shared.boost, dask_backend._SECONDS_TO_LEAVE = boost, 1
    xgboost.collective.init, xgboost.collective.finalize = noting, threading.Event().wait


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dask worker .* does not answer")
@on("dask")
@pytest.mark.parametrize(
    ("fault", "message"),
    [("an error", "it broke, with a timeout of 300 s"), ("a lost worker", "gave up after 0")],
)
def test_ranks_that_wait_in_nccl_hold_up_neither_the_fit_nor_the_next(cluster, fault, message):
    before = set(cluster.client.run(os.getpid).values())
    cluster.client.run(plug_in_a_card_with_nccl, fault)
    with pytest.raises((ValueError, RuntimeError), match=rf"\(rank 1\).*{message}"):
        fit(cluster.backend(max_restarts=0), 2, strategy="shared", device="cuda")
    assert fit(cluster.backend(), 2).rows_per_worker_ == HALVES
    assert not before & set(cluster.client.run(os.getpid).values())


def test_a_later_xgboost_trains_with_a_warning(monkeypatch):
    monkeypatch.setattr(xgboost_version, "_NEWEST_TESTED", (3, 1))
    with pytest.warns(UserWarning, match=f"up to 3.1, and this is {xgboost.__version__}"):
        assert classifier().fit(X, Y).score(X, Y) > 0.7
