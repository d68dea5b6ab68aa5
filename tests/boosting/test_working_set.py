"""Fits whose rows do not all fit, and whose working set is drawn again after each scan."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from clusters import on
from emulation import shorten_linear_start
from helpers import (
    FailsAt,
    KeepLast,
    classifier,
    exact_macro_recall,
    make_arrays,
    make_notes,
    make_shops,
    write_files,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import plan_memory
from sklearn_xgbgpu._boosting.shared.working_set import WorkingSet
from sklearn_xgbgpu._planning import parameters, shared_recipe

GIB = 2**30
REFERENCE = {"n_rows": 50_000_000, "n_features": 38, "n_classes": 400, "n_val_rows": 160_000}


@pytest.fixture
def draws(monkeypatch):
    """Sets hold 2,000 rows. Lists each draw's positions and weights."""
    found, take = [], WorkingSet._take

    def noting(working, positions, rates):
        found.append((positions, working._all.weights[positions] / rates))
        take(working, positions, rates)

    monkeypatch.setattr(shared_recipe, "_USEFUL_ROWS", 2000)
    monkeypatch.setattr(shared_recipe, "_USEFUL_ROWS_A_LEAF", 1)
    monkeypatch.setattr(WorkingSet, "_take", noting)
    shorten_linear_start(monkeypatch)
    return found


def untimed(**arguments):
    return classifier(**{"n_estimators": 18, "early_stopping": False, **arguments})


def test_a_drawn_set_is_bounded_unbiased_and_keeps_rare_rows(draws):
    (X, y), test = make_arrays(12_000), make_arrays(4000, seed=1)
    y[:30] = 12
    model = untimed().fit(X, y)
    assert model.memory_plan_.working_rows == 2000 and len(draws) == 3
    for positions, weights in draws:
        assert len(positions) == pytest.approx(2000, rel=0.1)
        assert weights.sum() == pytest.approx(len(y), rel=0.15)
        assert list(positions[:30]) == list(range(30)) and (weights[:30] == 1).all()
    is_wrong = model.predict(X) != y
    assert is_wrong[draws[-1][0]].mean() > is_wrong[draws[0][0]].mean()
    assert model.score(*test) > untimed(subsample=1).fit(X, y).score(*test) - 0.04
    assert len(draws) == 3


def test_mislabelled_rows_do_not_take_the_draw_over(draws):
    (X, y), test = make_arrays(20_000, n_features=12), make_arrays(4000, n_features=12, seed=1)
    clean = untimed().fit(X, y).score(*test)
    y[::20] = np.random.default_rng(0).integers(12, size=1000)
    assert untimed().fit(X, y).score(*test) > clean - 0.04
    assert (draws[-1][0] % 20 == 0).mean() < 0.35


def test_a_heavy_row_is_always_drawn(draws):
    X, y = make_arrays(8000)
    weights = np.ones(len(y))
    weights[100], weights[::7], y[100] = 1e9, 0, (y[100] + 1) % 12
    model = untimed().fit(X, y, sample_weight=weights)
    assert all(100 in positions for positions, _ in draws)
    assert model.predict(X[100:101]) == y[100] and model.score(*make_arrays(seed=1)) > 0.75


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("make", [make_shops, make_notes])
def test_a_resumed_fit_equals_an_unbroken_one(draws, tmp_path, monkeypatch, card, device, make):
    monkeypatch.setattr("sklearn_xgbgpu._boosting.loop._CHECKPOINT_SHARE", np.inf)
    rows, arguments = make(4500), {"n_estimators": 11, "colsample_bynode": 1, "device": device}
    whole = untimed(**arguments).fit(rows, "label")
    model = untimed(early_stopping=FailsAt(9), checkpoint_dir=tmp_path, **arguments)
    with pytest.raises(OSError, match="power"):
        model.fit(rows, "label")
    monkeypatch.setattr(shared_recipe, "_USEFUL_ROWS", 10**6)  # as if more memory were free now
    model.set_params(early_stopping=KeepLast()).fit(rows, "label")
    assert model.memory_plan_.working_rows == 2000
    np.testing.assert_array_equal(model.predict_proba(rows), whole.predict_proba(rows))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_drawn_rows_get_the_linear_starts_margins(draws, card, device):
    rows, val = make_notes(5000), make_notes(600, seed=1)
    model = untimed(device=device).fit(rows, "label", X_val=val)
    assert model.text_features_ == ["note"] and len(draws) > 1
    assert model.history_["macro_recall"].iloc[-1] == pytest.approx(
        exact_macro_recall(val["label"], model.predict(val))
    )
    assert model.score(val, val["label"]) > 0.95


def test_scans_are_rarer_after_a_linear_start(draws):
    rows, counts = make_notes(4500), []
    for text_features in ([], ["note"]):
        untimed(text_features=text_features).fit(rows, "label")
        counts.append(len(draws) - sum(counts))
    assert counts == [3, 2]


@pytest.mark.parametrize(
    "cluster",
    ["dask", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ray", "spark"))],
    indirect=True,
)
def test_two_ranks_draw_as_one_does(draws, cluster, tmp_path):
    rows = make_shops(6000).sort_values("label", ignore_index=True)
    lake = write_files(rows, tmp_path)
    arguments = {"max_bin": 1024, "colsample_bynode": 1, "n_estimators": 10, "text_features": []}
    one = untimed(backend="local", **arguments).fit(lake, "label")
    two = untimed(backend=cluster.backend(), n_workers=2, n_jobs=1, **arguments).fit(lake, "label")
    assert two.memory_plan_.working_rows == 2000
    np.testing.assert_allclose(two.predict_proba(rows), one.predict_proba(rows), atol=1e-3)


@on("dask")
def test_a_rank_may_draw_no_row(draws, cluster, monkeypatch):
    monkeypatch.setattr(shared_recipe, "_USEFUL_ROWS", 100)
    X, y = make_arrays(8000, n_features=12)
    y[4000:], weights = 0, np.repeat([1, 1e-9], 4000)
    model = untimed(backend=cluster.backend(), n_workers=2, n_jobs=1, n_estimators=20)
    assert model.fit(X, y, sample_weight=weights).score(X[:4000], y[:4000]) > 0.7


def test_progress_shows_the_scans(draws, caplog):
    with caplog.at_level(logging.DEBUG, "sklearn_xgbgpu"):
        untimed().fit(*make_arrays(5000))
    assert "The working set has 2,000 rows" in caplog.text
    assert caplog.text.count("scanning 5,000 rows") == len(draws) - 1 == 2


def test_held_out_rows_are_bounded_and_their_scores_exact(monkeypatch):
    monkeypatch.setattr(parameters, "MOST_HELD_CELLS", 12 * 400)
    model = classifier(early_stopping=True).fit(*make_arrays(10_000))
    report = model.class_report_
    assert report["validation_rows"].sum() == pytest.approx(400, abs=6)
    assert model.best_score_ == pytest.approx(report["recall"].mean())


def test_a_limit_cuts_the_set_and_says_so():
    X, y = make_arrays(60_000, 300)
    with pytest.warns(UserWarning, match="working set is cut from 60,000 rows"):
        plan = untimed(n_estimators=5, memory_limit="154MiB").fit(X, y).memory_plan_
    assert 20_000 < plan.working_rows < len(y)
    assert plan.bytes_per_worker <= 0.95 * plan.memory_per_worker  # room for more rounds


def test_a_fit_ends_before_its_trees_pass_the_limit(monkeypatch):
    monkeypatch.setattr("sklearn_xgbgpu._fit.plan.TYPICAL_ROUNDS", 5)
    X, y = make_arrays(3000, 100)
    model = classifier(n_estimators=500, early_stopping=KeepLast())
    limit = classifier(n_estimators=12, early_stopping=False).fit(X, y).memory_plan_
    with pytest.warns(UserWarning, match="ended after 12 rounds.*memory_limit"):
        model.set_params(memory_limit=limit.bytes_per_worker).fit(X, y)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="a limit on file size plays the full disk")
def test_a_disk_that_fills_mid_fit_is_named_and_the_checkpoint_goes_on(tmp_path):
    code = f"""
import resource, signal, tempfile, numpy as np
from emulation import shorten_linear_start
from helpers import KeepLast, classifier, make_arrays
from sklearn_xgbgpu._boosting import loop
from sklearn_xgbgpu._data import rows
from sklearn_xgbgpu._planning import shared_recipe
shared_recipe._USEFUL_ROWS, shared_recipe._USEFUL_ROWS_A_LEAF, rows.FEATURE_BUDGET = 4000, 1, 0
loop._CHECKPOINT_SHARE, tempfile.tempdir = np.inf, {str(tmp_path)!r}
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

class FillsTheDisk(KeepLast):
    def should_stop(self, history):
        if len(history) == 7:
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))

X, y = make_arrays(10_000, n_features=30)
arguments = dict(n_estimators=9, max_depth=3, colsample_bynode=1, early_stopping=KeepLast())
model = classifier(checkpoint_dir={str(tmp_path / "kept")!r}, **arguments)
try:
    model.set_params(early_stopping=FillsTheDisk()).fit(X, y)
except OSError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
model.set_params(early_stopping=KeepLast(), verbose=1).fit(X, y)
assert (model.predict_proba(X) == classifier(**arguments).fit(X, y).predict_proba(X)).all()
"""
    output = subprocess.check_output(
        [sys.executable, "-c", code], text=True, stderr=subprocess.STDOUT
    )
    assert f"temporary rows to {str(tmp_path)!r}" in output and "from round 7" in output


def test_the_reference_job_is_wholly_on_a_24_gb_card():
    plan = plan_memory(**REFERENCE, device="cuda", memory_per_worker="22GiB")
    assert plan.fits and not plan.notes and "probabilities" in plan.buffers
    assert plan.disk_bytes_per_worker == pytest.approx(2 * 50e6 * 38 * 4, rel=0.02)  # and spool
    assert f"working set of {plan.working_rows:,} rows" in str(plan)


@settings(max_examples=30)
@given(st.integers(5 * 10**6, 10**9), st.integers(11, 3000), st.integers(21, 200))
def test_planned_memory_grows_by_a_few_bytes_a_row(n_rows, n_classes, n_features):
    job = {"n_classes": n_classes, "n_features": n_features, "memory_per_worker": 900 * GIB}
    few, many = (plan_memory(n_rows=n, device="cpu", **job) for n in (n_rows, 2 * n_rows))
    assert 0 < many.bytes_per_worker - few.bytes_per_worker <= 20 * n_rows
