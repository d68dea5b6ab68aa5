"""The likeliest labels, and what a threshold on their probability lets through."""

import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import pytest
from helpers import classifier, exact_macro_recall, make_arrays, make_frame
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu._model import model as model_module
from sklearn_xgbgpu._predict import coverage

ROWS = make_frame(500, seed=1).set_axis(np.arange(500) * 2)


@pytest.fixture(scope="module")
def model():
    return classifier(prior_correction=0.5).fit(make_frame(600), "label")


@pytest.mark.parametrize(("n_rows", "k"), [(500, 3), (1, 12), (0, 1)])
def test_top_k_has_the_corrected_order_and_the_plain_probabilities(model, n_rows, k):
    top, proba = model.predict_top_k(ROWS[:n_rows], k), model.predict_proba(ROWS[:n_rows])
    order = np.argsort(-proba, axis=1, kind="stable")[:, :k]
    assert top.index.equals(ROWS.index[:n_rows]) and top.shape[1] == 2 * k
    np.testing.assert_array_equal(top.filter(like="prediction"), model.classes_[order])
    plain = classifier().fit(make_frame(600), "label").predict_proba(ROWS[:n_rows])
    expected = np.take_along_axis(plain, order, 1)
    np.testing.assert_allclose(top.filter(like="prob"), expected, rtol=1e-4)


@pytest.mark.parametrize("calibration", [None, "temperature"])
@pytest.mark.parametrize("tilt", [{"prior_correction": 1}, {"class_weight": "balanced"}])
def test_a_rare_class_is_right_as_often_as_top_k_says(calibration, tilt):
    X, y = np.repeat([[0], [1]], 2000, axis=0), np.r_[np.zeros(3800, int), np.ones(200, int)]
    model = classifier(calibration=calibration, n_estimators=20, **tilt).fit(X, y)
    assert model.predict_top_k([[1]], 1).iloc[0].tolist() == pytest.approx([1, 0.1], abs=0.02)
    assert model.coverage_curve(X, y)["coverage"][200] == 0.5


@pytest.mark.parametrize("k", [0, 13, 1.5, True, None])
def test_k_is_checked(model, k):
    with pytest.raises(ValueError, match="`k` must be a whole number from 1 to the model's 12"):
        model.predict_top_k(ROWS, k)


def test_a_dask_array_gives_a_lazy_frame():
    X, y = make_arrays(300)
    model = classifier().fit(X, y)
    lazy = model.predict_top_k(dask.array.from_array(X, chunks=(70, 4)))
    pd.testing.assert_frame_equal(lazy.compute(scheduler="sync"), model.predict_top_k(X))


def test_rows_x_classes_is_never_held(monkeypatch):
    monkeypatch.setitem(model_module._CELLS_AT_ONCE, "cpu", 2**16)
    model = classifier(n_estimators=1).fit(*make_arrays(1000, 200))
    X, _ = make_arrays(20_000, 200)
    model.predict_top_k(X[:10])
    tracemalloc.start()
    try:
        model.predict_top_k(X)
        assert tracemalloc.get_traced_memory()[1] < 20_000 * 200 * 4 / 4
    finally:
        tracemalloc.stop()


def test_the_curve_scores_the_rows_that_pass(model):
    rows = ROWS.assign(w=np.arange(500) % 3, label=ROWS["label"].replace("class 03", "new"))
    with pytest.warns(UserWarning, match="new"):
        curve = model.coverage_curve(rows, "label", "w")
    rows = rows.join(model.predict_top_k(rows, 1)).query("w > 0")
    assert 0 <= rows["probability_1"].max() - curve["threshold"].max() < 0.001
    for threshold, *found in curve[::97].itertuples(index=False):
        kept = rows[rows["probability_1"] >= threshold]
        accuracy = np.average(kept["label"] == kept["prediction_1"], weights=kept["w"])
        recall = exact_macro_recall(kept["label"], kept["prediction_1"], kept["w"])
        assert found == pytest.approx([kept["w"].sum() / rows["w"].sum(), accuracy, recall])


@given(st.lists(st.floats(0, 1, width=32) | st.integers(0, 1000).map(lambda n: n / 1000)))
def test_a_probability_passes_its_own_step_and_not_the_next(probabilities):
    probabilities = np.array(probabilities, np.float32)
    steps = coverage.steps_of(probabilities)
    thresholds = np.float32([*coverage.THRESHOLDS, np.inf])
    assert (thresholds[steps] <= probabilities).all()
    assert (probabilities < thresholds[steps + 1]).all()
