"""Faults, queues and placement, on real worker processes."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe
import numpy as np
import optuna
import psutil
import pytest
from clusters import on, s3_server, table_of
from helpers import (
    KeepLast,
    SignalsItself,
    Slow,
    StopsAt,
    classifier,
    exact_macro_recall,
    make_frame,
    make_shops,
    wait_until,
    write_files,
)
from sklearn.base import clone

from sklearn_xgbgpu import OptunaPruning, Patience, load_model, open_source
from sklearn_xgbgpu._backends.base import Request
from sklearn_xgbgpu._utils.progress import Reporter

pytestmark = pytest.mark.slow
everywhere = on("dask", "ray", "spark")
# Dask's fits are the cheapest, so it alone runs what the engine has no part in.
both_strategies_on_dask = pytest.mark.parametrize(
    ("cluster", "strategy"),
    [("dask", "per_class"), ("dask", "shared"), ("ray", "shared"), ("spark", "per_class")],
    indirect=["cluster"],
)
FRAME = make_frame(3001).sort_values("label", ignore_index=True)
VAL = make_frame(900, seed=1).sort_values("label", ignore_index=True)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Sorted by label, in uneven files, one of them empty."""
    return write_files(FRAME, tmp_path_factory.mktemp("lake"), (0.7, 0, 0.05, 0.25))


def on_two(backend, **arguments):
    return classifier(backend=backend, n_workers=2, n_jobs=1, **arguments)


@contextmanager
def on_round(monkeypatch, index, action):
    """Calls `action` once, when the driver hears of that round."""
    pending = [action]

    def update(_, record):
        if record["round"] >= index and pending:
            pending.pop()()

    with monkeypatch.context() as patch:
        patch.setattr(Reporter, "update", update)
        yield
    assert not pending


@both_strategies_on_dask
def test_identical_fits_stop_early_with_identical_models(cluster, strategy, tmp_path):
    rows, val = table_of(cluster.name, FRAME, None), write_files(VAL, tmp_path, (0.1, 0.9))
    arguments = {"n_estimators": 40, "early_stopping": Patience(2), "prior_correction": "auto"}
    model = on_two(cluster.backend(), strategy=strategy, subsample=0.8, **arguments)
    model.fit(rows, "label", X_val=val)
    assert model.best_score_ == pytest.approx(
        exact_macro_recall(VAL["label"], model.predict(VAL)), abs=1e-9
    )
    assert len(model.history_) == model.best_iteration_ + 3
    again = clone(model).fit(rows, "label", X_val=val)
    np.testing.assert_array_equal(again.predict_proba(VAL), model.predict_proba(VAL))


@on("dask")
def test_two_ranks_thin_their_rows_as_one_does(cluster):
    X = np.random.default_rng(0).integers(40, size=(90_000, 3))
    X = X[np.argsort(y := X[:, 0] // 10 * 4 + X[:, 1] // 10, kind="stable")]
    arguments = {"n_estimators": 10, "early_stopping": False, "max_depth": 5}
    one = classifier(backend="local", **arguments).fit(X, y := np.sort(y))
    two = on_two(cluster.backend(), **arguments).fit(X, y)
    np.testing.assert_allclose(two.predict_proba(X), one.predict_proba(X), atol=1e-3)
    whole = classifier(backend="local", subsample=1, **arguments).fit(X, y)
    assert two.score(X, y) == 1 and (whole.predict_proba(X) != one.predict_proba(X)).any()


@on("dask")
def test_two_ranks_look_categories_up_as_one_does(cluster):
    rows = make_shops(4000).sort_values("label", ignore_index=True)
    one = classifier(backend="local", max_bin=1024).fit(rows, "label")
    two = on_two(cluster.backend(), max_bin=1024).fit(rows, "label")
    np.testing.assert_allclose(two.predict_proba(rows), one.predict_proba(rows), atol=1e-3)


@on("dask", "ray")
def test_callbacks_and_pruning_run_on_the_driver(cluster):
    callback = StopsAt(3, VAL, VAL["label"])
    model = on_two(cluster.backend(), n_estimators=10_000, early_stopping=Slow(0.05))
    model.set_callbacks(callback).fit(FRAME, "label", X_val=VAL)
    assert callback.scores[:3] == pytest.approx(model.history_["macro_recall"].tolist())
    trial = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.6)).ask()
    model = on_two(cluster.backend(), early_stopping=Slow(0.05) | OptunaPruning(trial))
    with pytest.raises(optuna.TrialPruned):
        model.set_params(n_estimators=10_000).fit(FRAME, "label", X_val=VAL)


@on("dask")
def test_a_worker_without_validation_rows(cluster, strategy):
    model = on_two(cluster.backend(), strategy=strategy)
    model.fit(FRAME.drop(columns="label"), FRAME["label"], X_val=VAL[:1], y_val=VAL["label"][:1])
    assert model.class_report_["validation_rows"].sum() == 1
    assert model.best_score_ == exact_macro_recall(VAL["label"][:1], model.predict(VAL[:1]))


@everywhere
def test_s3_rows_never_pass_through_the_driver(cluster, monkeypatch):
    with s3_server() as options:
        for index, part in enumerate((FRAME[:2000], FRAME[2000:])):
            part.to_parquet(f"s3://lake/rows/part={index}/0.parquet", storage_options=options)
        source = open_source("s3://lake/rows/", storage_options=options, columns=list(FRAME))
        with monkeypatch.context() as patch:
            patch.setattr("pyarrow.parquet.ParquetFile", lambda *_, **__: pytest.fail("read here"))
            model = on_two(cluster.backend()).fit(source, "label")
            predicted = model.predict(source)
        model.save_model("s3://lake/model.ubj", storage_options=options)
        loaded = load_model("s3://lake/model.ubj", storage_options=options)
    np.testing.assert_array_equal(predicted, loaded.predict(FRAME))
    assert (predicted == FRAME["label"]).mean() > 0.7
    assert options["secret"].encode() not in pickle.dumps(model)


@both_strategies_on_dask
def test_a_killed_worker_costs_only_time(cluster, strategy, lake, tmp_path):
    policy = SignalsItself(tmp_path / "killed")
    model = on_two(cluster.backend(), strategy=strategy, n_estimators=8, early_stopping=policy)
    with pytest.warns(UserWarning, match=r"rank 0.*Restarting from round [1-4]"):
        model.fit(lake, "label", X_val=VAL)
    assert model.history_["round"].tolist() == list(range(8))
    assert sum(model.rows_per_worker_) == len(FRAME)
    assert model.best_score_ == pytest.approx(
        exact_macro_recall(VAL["label"], model.predict(VAL)), abs=1e-9
    )


@everywhere
def test_restarts_are_bounded(cluster, tmp_path):
    model = on_two(
        cluster.backend(max_restarts=0),
        early_stopping=SignalsItself(tmp_path / "killed", n_rounds=1),
    )
    with pytest.raises(RuntimeError, match=r"rank 0.*gave up after 0 restart"):
        model.fit(FRAME, "label")


@pytest.mark.filterwarnings("ignore:Dask worker .* does not answer")
@everywhere
def test_a_frozen_worker_is_named_and_the_next_fit_works(cluster, tmp_path):
    marker, backend = tmp_path / "frozen", cluster.backend(heartbeat_timeout=8)
    policy = SignalsItself(marker, signal.SIGSTOP, n_rounds=1)
    try:
        with pytest.raises(TimeoutError, match=r"Worker .* \(rank 0\) has not answered for 8 s"):
            on_two(backend, early_stopping=policy).fit(FRAME, "label")
        assert classifier(backend=backend).fit(FRAME, "label").score(FRAME, "label") > 0.7
    finally:
        if psutil.pid_exists(frozen := int(marker.read_text())):
            os.kill(frozen, signal.SIGKILL)


@everywhere
def test_an_unreadable_file_is_named_with_its_worker(cluster, tmp_path):
    path = Path(write_files(FRAME, tmp_path), "part-2.parquet")
    path.write_bytes(b"PAR1" + bytes(500) + path.read_bytes()[504:])
    with pytest.raises(OSError, match="Worker .*Cannot read.*part-2.parquet"):
        on_two(cluster.backend()).fit(tmp_path, "label")


@on("dask")
def test_a_rank_that_fails_before_joining(cluster):
    """Only rank 1 has the one validation row, whose type is found wrong as it loads."""
    with pytest.raises(ValueError, match=r"\(rank 1\): Column 'c' was a number"):
        on_two(cluster.backend()).fit(FRAME, "label", X_val=VAL[:1].assign(c="text"))


@on("dask")
def test_a_tracker_host_that_is_not_local(cluster):
    # A documentation address. Binding to it fails on the spot, and nothing is sent.
    with pytest.raises(OSError, match="tracker cannot listen on 192.0.2.1"):
        on_two(cluster.backend(tracker_host="192.0.2.1")).fit(FRAME, "label")


@everywhere
def test_too_few_resources(cluster):
    with pytest.raises((TimeoutError, RuntimeError), match="needs 3 .*worker.*has.*2"):
        classifier(backend=cluster.backend(startup_timeout=1), n_workers=3).fit(FRAME, "label")
    with pytest.raises(RuntimeError, match="`device='cuda'` is not possible"):
        classifier(backend=cluster.backend(), device="cuda").fit(FRAME, "label")


@both_strategies_on_dask
def test_ctrl_c_stops_the_workers(cluster, strategy, monkeypatch, request):
    # A test run in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model = on_two(cluster.backend(), strategy=strategy, n_estimators=10_000, early_stopping=Slow())
    with (
        on_round(monkeypatch, 1, lambda: signal.raise_signal(signal.SIGINT)),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(FRAME, "label")
    cluster.wait_until_idle()
    assert not hasattr(model, "classes_")


@everywhere
def test_two_fits_at_once_equal_serial_ones_and_leave_nothing_behind(cluster):
    def fit(strategy):
        return on_two(cluster.backend(), strategy=strategy).fit(FRAME, "label").predict_proba(VAL)

    def trackers():
        own = psutil.Process().children(recursive=True)
        return [p for p in own if p.status() != "zombie" and "Tracker" in " ".join(p.cmdline())]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fit, ["per_class", "shared"]))
    np.testing.assert_array_equal(together, [fit("per_class"), fit("shared")])
    cluster.wait_until_idle()
    wait_until(lambda: not trackers())
    assert not any("keep_leases" in thread.name for thread in threading.enumerate())


@on("dask", "spark")
def test_too_few_rows_use_fewer_workers(cluster):
    with pytest.warns(UserWarning, match="enough for only 1 worker"):
        rows = table_of(cluster.name, make_frame(20, 2), None)
        assert on_two(cluster.backend()).fit(rows, "label").rows_per_worker_ == [20]


@on("dask", "ray")
def test_a_fit_resumes_after_its_driver_is_killed(cluster, lake, tmp_path):
    code = f"""
from helpers import Slow, classifier
from sklearn_xgbgpu import DaskBackend, RayBackend
classifier(backend={cluster.remote_backend}, n_workers=2, n_jobs=1, n_estimators=10_000,
    colsample_bynode=1, early_stopping=Slow(1),
    checkpoint_dir={str(tmp_path)!r}).fit({lake!r}, "label")
"""
    with subprocess.Popen([sys.executable, "-c", code]) as driver:
        try:
            wait_until((tmp_path / "checkpoint.ubj").exists, 90)
        finally:
            driver.kill()
    cluster.wait_until_idle()
    model = on_two(
        cluster.backend(), colsample_bynode=1, early_stopping=KeepLast(), checkpoint_dir=tmp_path
    )
    with pytest.raises(ValueError, match="different: data"):
        model.fit(VAL, "label")
    whole = clone(model).set_params(checkpoint_dir=None).fit(lake, "label")
    np.testing.assert_array_equal(
        model.fit(lake, "label").predict_proba(VAL), whole.predict_proba(VAL)
    )


@on("dask")
def test_dask_rows_stay_on_the_worker_that_has_them(cluster):
    client = cluster.client
    workers = sorted(client.nthreads(), reverse=True)
    halves = [
        client.scatter(part, workers=[w])
        for part, w in zip((FRAME[:1500], FRAME[1500:]), workers, strict=True)
    ]

    def bytes_received():
        return sum(
            client.run(
                lambda dask_worker: sum(t["total"] for t in dask_worker.transfer_incoming_log)
            ).values()
        )

    before = bytes_received()
    on_two(cluster.backend()).fit(dask.dataframe.from_delayed(halves, meta=FRAME[:0]), "label")
    assert bytes_received() - before < FRAME.memory_usage().sum() / 10


@on("dask")
def test_dask_workers_that_restarted_or_are_busy_get_their_share(cluster, lake):
    from distributed import Event, wait

    client = cluster.client
    rows = dask.dataframe.from_pandas(FRAME, npartitions=2).persist()
    wait(rows)
    client.restart_workers([min(client.nthreads())])
    assert on_two(cluster.backend()).fit(rows, "label").rows_per_worker_ == [1500, 1501]
    busy = client.submit(lambda: Event("done").wait(), workers=[min(client.nthreads())])
    assert on_two(cluster.backend()).fit(lake, "label").rows_per_worker_ == [1500, 1501]
    Event("done").set()
    assert busy.result()


@on("ray")
def test_a_fit_inside_a_ray_task_uses_what_is_free_or_says_what_it_lacks(cluster):
    import ray

    impatient = cluster.backend(startup_timeout=2)

    @ray.remote(num_cpus=1)
    def trial():
        with pytest.raises(TimeoutError, match="needs 2 Ray worker.*'CPU': 1.0} free"):
            on_two(impatient).fit(FRAME, "label")
        return [classifier(backend=b).fit(FRAME, "label").backend_ for b in ("ray", "auto")]

    assert ray.get(trial.remote(), timeout=120) == ["ray", "local"]


@on("ray")
def test_ray_actors_serve_the_next_fit_unless_they_died(cluster):
    def process_ids():
        with (
            cluster.backend().connect(Request()) as opened,
            opened(Request(n_workers=2)) as session,
        ):
            return {int(worker.name.split()[-1]) for worker in session.workers}

    kept, killed = first = process_ids()
    assert process_ids() == first
    os.kill(killed, signal.SIGKILL)
    assert process_ids() & first == {kept}
