"""A very heavy row wins where it lies, and the other rows teach what they would without it."""

import numpy as np
import pandas as pd
import pytest
from clusters import on
from helpers import classifier, exact_macro_recall, make_arrays, write_files

from sklearn_xgbgpu._data.holdout import Holdout

HEAVY = 1e9


def stripes(n_classes, n_rows=1200):
    """More distinct values than bins, and a last class that is rare."""
    x = np.linspace(0, n_classes - 0.8, n_rows)
    return x[:, None], x.astype(int)


def with_heavy(n_rows, *positions):
    weights = np.ones(n_rows)
    weights[list(positions)] = HEAVY
    return weights


@pytest.mark.parametrize("n_classes", [2, 3, 12])
@pytest.mark.parametrize("positions", [(0,), (-1,), (0, -1), (0, 1, 700, -1)], ids=str)
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5}], ids=str)
def test_the_other_rows_are_learned(strategy, n_classes, positions, class_weight):
    X, y = stripes(n_classes)
    model = classifier(strategy=strategy, n_estimators=30, class_weight=class_weight)
    model.fit(X, y, with_heavy(len(y), *positions))
    assert exact_macro_recall(y, model.predict(X)) > 0.96


def test_a_heavy_class_of_one_row(strategy):
    X, y = stripes(3)
    y[-1] = 3
    model = classifier(strategy=strategy, n_estimators=12, class_weight={3: HEAVY}).fit(X, y)
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize("arguments", [{"class_weight": "balanced"}, {"class_weight": {1: 200}}])
def test_a_small_class_that_is_weighted_up_has_no_outliers(arguments):
    y = np.arange(2010) < 10
    model = classifier(n_estimators=1, **arguments).fit(y[:, None] * 1.0, y.astype(int))
    assert model.params_["base_score"] == pytest.approx(0.5)


def test_noisy_rows_keep_their_regularisation():
    (X, y), test = make_arrays(2000, 20), make_arrays(2000, 20, seed=1)
    weights = with_heavy(len(y), 19)
    plain, heavy = (classifier(n_estimators=35).fit(X, y, w) for w in (None, weights))
    assert heavy.score(*test) > plain.score(*test) - 0.02


def test_heavy_rows_count_in_full_where_they_lie(strategy):
    y = np.arange(300) % 3
    X, weights = y[:, None], np.ones(300)
    y = np.r_[1, y[1:3], 2, y[4:]]  # both against the 98 other rows at 0
    weights[[0, 3]] = HEAVY, HEAVY / 4
    model = classifier(strategy=strategy, n_estimators=40).fit(X, y, weights)
    expected = [[0, 0.8, 0.2], [0, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(model.predict_proba([[0], [1], [2]]), expected, atol=0.03)


def test_rows_of_no_weight_do_not_hide_a_heavy_one(strategy):
    X, y = stripes(3)
    weights = with_heavy(len(y), 0) * (np.arange(len(y)) % 10 == 0) * 1e-12
    assert classifier(strategy=strategy, n_estimators=12).fit(X, y, weights).score(X, y) > 0.97


def test_a_heavy_row_that_is_held_out_counts_as_a_few(strategy):
    X, y = make_arrays()
    model = classifier(strategy=strategy, early_stopping=True, random_state=0)
    holdout = Holdout.of(np.bincount(y), model.validation_fraction, seed=0)
    held = holdout.select(y, np.zeros(12, int)).argmax()
    expected = model.fit(X, y).history_["log_loss"]
    found = model.fit(X, y, with_heavy(len(y), held)).history_["log_loss"]
    np.testing.assert_allclose(found, expected, rtol=0.25)


def test_a_heavy_validation_row_is_scored_exactly_and_warned_of():
    X, y = make_arrays()
    weights = with_heavy(len(y), 5)
    with pytest.warns(UserWarning, match="One row has more of sample_weight_val"):
        model = classifier().fit(X, y, X_val=X, y_val=y, sample_weight_val=weights)
    assert model.best_score_ == pytest.approx(exact_macro_recall(y, model.predict(X), weights))


def test_on_a_gpu(card, strategy):
    X, y = stripes(12)
    model = classifier(strategy=strategy, n_estimators=12).fit(X, y, with_heavy(len(y), -1))
    assert model.device_ == "cuda"
    assert exact_macro_recall(y, model.predict(X)) > 0.96


@on("dask")
def test_when_one_rank_has_the_heavy_row(cluster, strategy, tmp_path):
    X, y = stripes(12)
    frame = pd.DataFrame({"x": X[:, 0], "label": y, "weight": with_heavy(len(y), -1)})
    model = classifier(strategy=strategy, n_estimators=12, backend=cluster.backend())
    model.fit(write_files(frame, tmp_path), "label", "weight")
    assert exact_macro_recall(y, model.predict(frame[["x"]])) > 0.96
