"""Whole fits on a GPU. Those that take a `card` run on the stand-in too.

`pytest -m gpu` picks the real ones. Without a GPU they are skipped, with the reason.
"""

import gc
import os
import runpy
import subprocess
import sys
import threading
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from clusters import on
from emulation import arrays, emulated_gpu, pool, shorten_linear_start
from helpers import (
    KeepLast,
    classifier,
    exact_macro_recall,
    make_arrays,
    make_frame,
    make_notes,
    make_shops,
)
from scipy import sparse
from sklearn.model_selection import GridSearchCV

from sklearn_xgbgpu import load_model, open_source
from sklearn_xgbgpu._boosting import loop
from sklearn_xgbgpu._boosting.device import Device
from sklearn_xgbgpu._boosting.shared import working_set
from sklearn_xgbgpu._fit import plan
from sklearn_xgbgpu._kernels import linear_cuda
from sklearn_xgbgpu._planning import buffers, devices, host, shared_recipe
from sklearn_xgbgpu._trees.document import Document
from sklearn_xgbgpu._utils import xgboost_version

real = pytest.mark.gpu
_CHECK = Path(__file__).parents[2] / "benchmarks" / "gpu.py"
# A real card bins the rows in its own way, and it takes more of them to even that out.
_N_ROWS, _N_VAL_ROWS = (20_000, 5000) if devices.visible_gpus() else (2000, 400)
FRAME, VAL = make_frame(_N_ROWS, 30), make_frame(_N_VAL_ROWS, 30, seed=1)
# With these, both devices grow their trees alike.
ALIKE = {"colsample_bynode": 1, "colsample_bytree": 1, "max_depth": 3}


def fit(**arguments):
    """With no text, since the stand-in is slow to try one. Text has tests of its own."""
    arguments = {"early_stopping": KeepLast(), "prior_correction": 0.5} | arguments
    arguments["text_features"] = []
    return classifier(**arguments).fit(FRAME, "label", X_val=VAL)


def assert_exact(model):
    assert model.device_ == "cuda"
    recall = exact_macro_recall(VAL["label"], model.predict(VAL))
    assert model.best_score_ == pytest.approx(recall, abs=1e-9)


def test_parity_with_the_cpu(card, strategy):
    arguments = {"strategy": strategy, "prior_correction": "auto", "n_estimators": 15}
    arguments |= {"colsample_bynode": 1, "xgb_params": {"grow_policy": "depthwise"}}
    on_gpu, on_cpu = fit(**arguments), fit(**arguments, device="cpu")
    assert_exact(on_gpu)
    assert on_gpu.best_score_ == pytest.approx(on_cpu.best_score_, abs=0.02)
    losses = [model.history_["plain_log_loss"].iloc[-1] for model in (on_gpu, on_cpu)]
    assert losses[0] == pytest.approx(losses[1], rel=0.1)
    assert on_gpu.history_["peak_gpu_memory"].min() > 0


def test_text_with_calibration_and_a_warm_start_does_as_on_the_cpu(card, strategy, monkeypatch):
    shorten_linear_start(monkeypatch)
    rows, new = make_notes(_N_ROWS // 2), make_notes(_N_VAL_ROWS, seed=1)
    arguments = {"strategy": strategy, "calibration": "temperature", **ALIKE}
    scores = []
    for device in ("cuda", "cpu"):
        model = classifier(device=device, warm_start=True, **arguments)
        model.fit(rows, "label", X_val=new)
        model.set_params(n_estimators=9).fit(rows, "label", X_val=new)
        assert (model.device_, model.text_features_) == (device, ["note"])
        scores.append(exact_macro_recall(new["label"], model.predict(new)))
        assert model.best_score_ == pytest.approx(scores[-1], abs=0.005)
    assert scores[0] == pytest.approx(scores[1], abs=0.01) and scores[0] > 0.85


def test_two_identical_fits_give_the_same_trees(card, strategy):
    first, second = (fit(strategy=strategy).get_booster() for _ in range(2))
    np.testing.assert_equal(*(Document.read(each.save_raw()).trees for each in (first, second)))


@pytest.mark.parametrize("n_classes", [2, 40])
def test_few_valued_features_give_the_cpus_model(card, strategy, n_classes):
    X, y = make_arrays(3000, n_classes)
    X, weights = X.round(), np.random.default_rng(0).uniform(0.5, 2, len(y))
    arguments = {"strategy": strategy, "reg_alpha": 0.1, "n_estimators": 4, **ALIKE}
    on_gpu, on_cpu = (
        classifier(device=device, **arguments).fit(X, y, weights, X_val=X[:300], y_val=y[:300])
        for device in ("cuda", "cpu")
    )
    # A last bit may round a leaf to its next step, which moves p by up to 0.00125.
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=2e-3)
    np.testing.assert_allclose(on_gpu.history_["log_loss"], on_cpu.history_["log_loss"], rtol=1e-3)


def test_a_gpu_grows_level_by_level_unless_told_otherwise(card):
    def used(**arguments):
        params = fit(n_estimators=1, text_features=[], **arguments).params_
        return params["grow_policy"], params["max_leaves"]

    policy, n_leaves = used(device="cpu")
    assert policy == "lossguide"
    assert used() == ("depthwise", 2 * n_leaves)
    assert used(xgb_params={"grow_policy": "lossguide"}) == ("lossguide", n_leaves)


def test_what_a_round_moves_does_not_grow_with_the_rows(monkeypatch):
    """Rounds that search, look up, weigh thinning and thin. XGBoost's own traffic is not seen."""
    monkeypatch.setattr(working_set, "FEWEST_WORKING_ROWS", 500)
    monkeypatch.setattr(working_set, "_SAFE_RESIDUAL", 1.45)
    monkeypatch.setattr("sklearn_xgbgpu._fit.dataset._HIDDEN_SHARE", 0)
    rounds, n_rows, n_classes, n_leaves = [], 12_000, 20, 32

    class Watch(KeepLast):
        def should_stop(self, history):
            rounds.append(arrays.traffic.taken())
            return False

    model = classifier(n_estimators=9, max_depth=5, early_stopping=Watch(), prior_correction=1)
    with emulated_gpu():
        model.fit(make_shops(n_rows), "label", X_val=make_shops(2000, seed=1))
    ordinary = [each for each in rounds[1:] if "flatnonzero" not in each.waits]
    lookups = [each for each in ordinary if 3 * 301 * 8 in each.downloads]
    assert 0 < len(lookups) < len(ordinary) < len(rounds) - 1
    # The residual, leaf values, scores, the rows that thinning would keep, and a lookup's sums.
    expected = 8 + 4 * n_leaves * n_classes + 8 * 3 * 2 * n_classes + 8 + 3 * 301 * 8
    for each in ordinary:
        assert 3 <= len(each.downloads) <= 5 and len(each.waits) == len(each.downloads) + 1
        assert sum(each.downloads) <= expected < n_rows
    assert all(sum(each.downloads) + sum(each.uploads) < 2 * n_rows for each in rounds[1:])


@pytest.mark.parametrize(("n_bytes", "n_fits"), [(2**20, 4), (2**40, 0)])
def test_a_linear_fold_downloads_only_its_weights(monkeypatch, n_bytes, n_fits):
    """On a card that has no room for it, the host fits it."""
    shorten_linear_start(monkeypatch)
    fit_fold, moved = linear_cuda.Descent.fit, []

    def watched(descent, rows, *others):
        arrays.traffic.taken()
        weights = fit_fold(descent, rows, *others)
        moved.append(arrays.traffic.taken())
        assert moved[-1] == arrays.Traffic([rows.nbytes], [weights.nbytes], ["get"])
        return weights

    monkeypatch.setattr(linear_cuda.Descent, "fit", watched)
    monkeypatch.setattr(linear_cuda, "n_bytes", lambda *_: n_bytes)
    with emulated_gpu():
        classifier(n_estimators=1, text_features=["note"]).fit(make_notes(60), "label")
    assert len(moved) == n_fits


@pytest.fixture
def draws_sets(monkeypatch):
    """Working sets hold 1,500 rows, and are drawn anew after every fourth round."""
    monkeypatch.setattr(shared_recipe, "_USEFUL_ROWS", 1500)
    monkeypatch.setattr(shared_recipe, "_USEFUL_ROWS_A_LEAF", 1)
    monkeypatch.setattr(working_set, "_FEWEST_ROUNDS_A_SCAN", 4)
    shorten_linear_start(monkeypatch)


def test_a_fit_with_three_scans_peaks_at_its_plan(draws_sets, monkeypatch):
    """Of the plan's buffers, CuPy holds all but XGBoost's and the context."""
    monkeypatch.setattr(buffers, "CELLS_AT_ONCE_ON_A_THREAD", 2**13)
    X, y = make_arrays(4000, 2000)
    gc.collect()
    pool.free_all_blocks()
    pool.peak = before = pool.total_bytes()
    with emulated_gpu():
        plan = classifier(n_estimators=12, max_depth=3, early_stopping=False).fit(X, y).memory_plan_
    of_others = "CUDA context", "histograms", "quantised matrix", "row bookkeeping"
    planned = plan.bytes_per_worker - sum(map(plan.buffers.get, of_others))
    assert plan.working_rows == 1500
    assert pool.peak - before == pytest.approx(planned, rel=0.15)


def test_the_hosts_threads_prepare_a_scan_while_the_card_works(draws_sets, monkeypatch):
    """The stand-in refuses a launch from any thread but the fit's own."""
    monkeypatch.setattr(buffers, "CELLS_AT_ONCE_ON_A_THREAD", 600)
    pipeline, overlaps = Device.pipeline, []

    def watched(device, prepare, compute, items):
        n_prepared = threading.Semaphore(0)

        def noted(item):
            prepared = prepare(item)
            n_prepared.release()
            return prepared

        def waiting(prepared):
            # The card stays at a scan's first piece until two more are ready.
            if not overlaps and prepare.__qualname__.startswith("Scan."):
                overlaps.append(all(n_prepared.acquire(timeout=20) for _ in range(3)))
            return compute(prepared)

        return pipeline(device, noted, waiting, items)

    rows, model = make_notes(3100), classifier(n_estimators=5, early_stopping=False)
    with emulated_gpu():
        alone = model.set_params(n_jobs=1).fit(rows, "label").predict_proba(rows[:200])
        monkeypatch.setattr(Device, "pipeline", watched)
        monkeypatch.setattr(host, "usable_threads", lambda: 3)
        together = model.set_params(n_jobs=3).fit(rows, "label").predict_proba(rows[:200])
    assert overlaps == [True]
    np.testing.assert_allclose(together, alone, atol=1e-6)


def test_prediction_runs_on_the_card_and_downloads_only_its_result():
    with emulated_gpu():
        model = fit()
        arrays.traffic.taken()
        labels, probabilities = model.predict(VAL), model.predict_proba(VAL)
        assert arrays.traffic.taken().downloads == [4 * len(VAL), probabilities.nbytes]
    stock = model.get_booster().predict(model.to_dmatrix(VAL))
    np.testing.assert_allclose(probabilities, stock, rtol=1e-5)
    np.testing.assert_array_equal(labels, model.classes_[stock.argmax(axis=1)])


def test_many_batches_and_held_out_rows_reach_the_card_in_order(card, tmp_path, monkeypatch):
    monkeypatch.setattr(buffers.Shape, "block_rows", 700)
    monkeypatch.setattr("sklearn_xgbgpu_connectors.source.PARTITION_ROWS", 450)
    X, y = make_arrays(3000)
    on_gpu, on_cpu = (
        classifier(device=device, early_stopping=True, n_jobs=3, **ALIKE).fit(X.round(), y)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu.history_["log_loss"], on_cpu.history_["log_loss"], rtol=1e-3)
    # A last bit may round a leaf to its next step, which moves p by up to 0.00125.
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=2e-3)


def test_a_sweep_keeps_its_rows_on_the_host(card, tmp_path):
    FRAME[:1000].to_parquet(tmp_path / "rows.parquet")
    search = GridSearchCV(classifier(text_features=[], n_estimators=2), {"max_depth": [2, 3]}, cv=2)
    in_memory = search.fit(FRAME[:1000].drop(columns="label"), FRAME["label"][:1000]).cv_results_
    search.fit(*open_source(tmp_path).split_label("label"))
    assert search.best_estimator_.device_ == "cuda"
    assert list(search.cv_results_["mean_test_score"]) == list(in_memory["mean_test_score"])


@pytest.mark.slow
@on("dask")
def test_two_ranks_on_stand_ins_give_one_ranks_model(cluster, strategy):
    def plug_in(dask_worker):
        dask_worker.card = emulated_gpu()
        dask_worker.card.__enter__()

    rows, val = make_shops(2000).sort_values("label"), make_shops(300, seed=1)
    arguments = {"strategy": strategy, "max_bin": 1024, "colsample_bynode": 1, "device": "cuda"}
    with emulated_gpu():
        one = classifier(backend="local", **arguments).fit(rows, "label", X_val=val)
    cluster.client.run(plug_in)
    try:
        two = classifier(backend=cluster.backend(), **arguments).fit(rows, "label", X_val=val)
    finally:
        cluster.client.run(lambda dask_worker: dask_worker.card.__exit__(None, None, None))
    [n_rows] = one.rows_per_worker_
    assert (two.device_, two.rows_per_worker_) == ("cuda", [n_rows // 2, -(-n_rows // 2)])
    np.testing.assert_allclose(two.history_["log_loss"], one.history_["log_loss"], rtol=1e-3)


@real
def test_scans_and_sampled_bins():
    X, y = make_arrays(1_300_000, n_features=30)
    on_gpu, on_cpu = (classifier(n_estimators=30, device=d).fit(X, y) for d in ("cuda", "cpu"))
    assert on_gpu.memory_plan_.working_rows
    assert on_gpu.best_score_ == pytest.approx(on_cpu.best_score_, abs=0.01)


@pytest.mark.parametrize(
    "layout",
    [
        buffers.Layout(),
        buffers.Layout(quantise_on_gpu=True),
        buffers.Layout(quantise_on_gpu=True, probabilities_on_disk=True),
        buffers.Layout(quantise_on_gpu=True, matrix_on_disk=True),
    ],
    ids=["no CuPy", "leaf step on the host", "spilled", "external memory"],
)
def test_leaner_layouts(card, strategy, layout, monkeypatch):
    expected, plan_fit = fit(strategy=strategy).best_score_, plan.plan_fit
    monkeypatch.setattr(plan, "plan_fit", lambda *given: (plan_fit(*given)[0], layout))
    model = fit(strategy=strategy)
    assert_exact(model)
    assert model.best_score_ == pytest.approx(expected, abs=0.02)


def test_the_leaf_step_moves_to_the_host_when_the_card_is_small(card):
    limit = fit().memory_plan_.bytes_per_worker - 1
    with pytest.warns(UserWarning, match="leaf step runs on the host"):
        assert_exact(fit(memory_limit=limit))


def test_approx_sparse_and_warm_start(card):
    assert_exact(fit(tree_method="approx"))
    X, y = make_arrays(2000)
    for strategy in ("per_class", "shared"):
        model = classifier(strategy=strategy, device="cuda").fit(sparse.csr_array(X), y)
        assert model.score(sparse.csr_array(X), y) > 0.7
        model = fit(strategy=strategy, n_estimators=3, warm_start=True)
        assert_exact(model.set_params(n_estimators=6).fit(FRAME, "label", X_val=VAL))


def test_a_cudf_frames_numbered_columns_are_positions():
    """With a stand-in that has cuDF's `columns` and `items`, and its columns' `to_arrow`."""
    X, y = make_arrays()

    def of_cudf(**members):
        return type("Fake", (), {"__module__": "cudf.core", **members})()

    columns = [of_cudf(to_arrow=staticmethod(partial(pa.array, column))) for column in X.T]
    frame = of_cudf(columns=pd.RangeIndex(X.shape[1]), items=lambda _: enumerate(columns))
    model = classifier().fit(frame, y)
    assert not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.predict(frame), classifier().fit(X, y).predict(X))


@real
def test_a_fit_keeps_out_of_another_allocator():
    """As RMM's, which importing cuDF sets."""
    import cupy

    with cupy.cuda.using_allocator(lambda _: pytest.fail("It was asked for memory.")):
        assert_exact(fit())


@pytest.mark.slow
def test_the_gpu_check_runs_on_the_stand_in(tmp_path):
    output = tmp_path / "new" / "check.txt"
    command = [sys.executable, _CHECK, "--rehearse", "--output", output, "--parts"]
    subprocess.run([*command, "a_table", "the_pass", "a_round", "whole_fits"], check=True)
    for words in ("Card busy", "cuda, with cold caches", "XGBoost beside ours, predicting"):
        assert words in output.read_text()
    assert subprocess.run([*command, "kernels", "--scale", "0.01"]).returncode == 1
    assert "FAILED: stopped after 3 s" in output.read_text().splitlines()[-1]


def test_a_part_of_the_gpu_check_that_is_stopped_keeps_its_traceback():
    check, lines = runpy.run_path(str(_CHECK)), []
    stuck = [sys.executable, "-S", "-c", "import time\ndef stuck(): time.sleep(60)\nstuck()"]
    assert check["run"](stuck, 1, lines.append) == "FAILED: stopped after 1 s"
    assert "in stuck" in "".join(lines) and lines[-1] == "KeyboardInterrupt"
    longest = max(limit for limit, _ in check["parts"](False).values())
    assert longest + 2 * check["SECONDS_TO_REPORT"] < 9 * 60


@real
def test_cupy_input():
    import cupy

    X, y = make_arrays(5000)
    model = classifier().fit(cupy.asarray(X), cupy.asarray(y))
    np.testing.assert_array_equal(model.predict(cupy.asarray(X)), classifier().fit(X, y).predict(X))


@real
@pytest.mark.skipif(not find_spec("cudf"), reason="NOT RUN ON A GPU: cuDF is not installed")
def test_cudf_input():
    import cudf

    model = classifier().fit(cudf.from_pandas(FRAME), "label")
    expected = classifier().fit(FRAME, "label").predict(VAL)
    np.testing.assert_array_equal(model.predict(cudf.from_pandas(VAL)), expected)


def test_a_gpu_model_predicts_alike_with_no_gpu(card, strategy, tmp_path):
    model = fit(strategy=strategy)
    model.save_model(tmp_path / "model.ubj")
    VAL.to_parquet(tmp_path / "val.parquet")
    code = """
import numpy, sklearn_xgbgpu
numpy.save("p.npy", sklearn_xgbgpu.load_model("model.ubj").predict_proba("val.parquet"))
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", code],
        cwd=tmp_path,
        env=hidden,
        check=True,
    )
    on_gpu = load_model(tmp_path / "model.ubj").predict_proba(VAL)
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), on_gpu, atol=1e-5)


@real
def test_discovery_creates_no_cuda_context():
    code = """
import ctypes
from sklearn_xgbgpu import plan_memory
from sklearn_xgbgpu._kernels import linear_cuda
from sklearn_xgbgpu._planning import devices
assert plan_memory(n_rows=100, n_features=2, n_classes=2).device == "cuda"
assert devices.why_no_cuda() is None
print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
"""
    not_initialised = "3"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == not_initialised
    )


@real
def test_a_real_out_of_memory_error_is_diagnosed(monkeypatch, request):
    import cupy

    X, y = make_arrays(1_000_000, 400)
    set_up, ballast = loop._set_up, []

    def fill_the_card_then_set_up(*arguments):
        # Room for the margins and XGBoost 3.5's copy of them, and not for the gradients.
        room = (9 if xgboost_version.VERSION >= (3, 5) else 6) * 2**29
        ballast.append(cupy.empty(cupy.cuda.Device().mem_info[0] - room, np.uint8))
        return set_up(*arguments)

    request.addfinalizer(cupy.get_default_memory_pool().free_all_blocks)
    request.addfinalizer(ballast.clear)
    monkeypatch.setattr(loop, "_set_up", fill_the_card_then_set_up)
    with pytest.raises(MemoryError, match="Out of GPU memory.*deficit.*gradients.*2 workers"):
        classifier(strategy="per_class", device="cuda", early_stopping=False).fit(X, y)


@real
@pytest.mark.skipif(not find_spec("dask_cuda"), reason="NOT RUN ON A GPU: dask-cuda is missing")
def test_dask_cuda_has_one_rank_per_gpu():
    import dask.dataframe
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    with (
        LocalCUDACluster(host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster),
    ):
        for strategy in ("per_class", "shared"):
            model = fit(strategy=strategy)
            assert (model.backend_, len(model.rows_per_worker_)) == (
                "dask",
                len(devices.visible_gpus()),
            )
            assert_exact(model)
            lazy = model.predict(dask.dataframe.from_pandas(VAL, npartitions=2))
            np.testing.assert_array_equal(lazy.compute(), model.predict(VAL))


@real
@pytest.mark.skipif(not find_spec("ray"), reason="NOT RUN ON A GPU: Ray is missing")
def test_ray_has_one_rank_per_gpu():
    for strategy in ("per_class", "shared"):
        model = fit(strategy=strategy, backend="ray")
        assert (model.backend_, len(model.rows_per_worker_)) == ("ray", len(devices.visible_gpus()))
        assert_exact(model)
