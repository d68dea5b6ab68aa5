"""The estimator as scikit-learn sees it."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import KeepLast, classifier, make_arrays, make_frame, resumable_sampling
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_xgbgpu import XGBGPUClassifier
from sklearn_xgbgpu._trees import document

_WHY = "The quantile sketch and the sampling see a repeated row differently from a weighted one."


@parametrize_with_checks(
    [XGBGPUClassifier(n_estimators=10, strategy=name) for name in ("per_class", "shared")],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": _WHY for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=[False, True], ids=["no routing", "routing"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def test_grid_search_and_cross_validation(strategy, routing):
    X, y = make_arrays()
    weights = np.linspace(0.5, 1.5, len(y))
    model = classifier(strategy=strategy)
    if routing:
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
    search = GridSearchCV(model, {"learning_rate": [0.001, 0.3]}, cv=3, error_score="raise")
    assert search.fit(X, y, sample_weight=weights).best_params_ == {"learning_rate": 0.3}
    pipeline = make_pipeline(StandardScaler(), model)
    assert cross_val_score(pipeline, X, y, scoring="recall_macro", cv=3).min() > 0.4


def test_calibration(strategy, routing):
    X, y = make_arrays()
    X_test, y_test = make_arrays(seed=1)
    model = classifier(strategy=strategy, n_estimators=2, learning_rate=0.15)
    calibrated = CalibratedClassifierCV(model, cv=3).fit(X, y).predict_proba(X_test)
    assert log_loss(y_test, calibrated) < log_loss(y_test, model.fit(X, y).predict_proba(X_test))


def test_pipeline_transforms_the_validation_rows(strategy):
    (X, y), (X_val, y_val) = make_arrays(), make_arrays(seed=1)
    X, X_val = 100 * X + 500, 100 * X_val + 500
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier(strategy=strategy).set_fit_request(X_val=True, y_val=True)
        pipeline = Pipeline(
            [("scale", StandardScaler()), ("model", model)], transform_input=["X_val"]
        )
        pipeline.fit(X, y, X_val=X_val, y_val=y_val)
    reported = model.history_["log_loss"][model.best_iteration_]
    assert reported == pytest.approx(log_loss(y_val, pipeline.predict_proba(X_val)), rel=1e-4)


def test_untransformed_validation_rows_are_pointed_out():
    (X, y), (X_val, y_val) = make_arrays(), make_arrays(seed=1)
    pipeline = Pipeline([("scale", StandardScaler()), ("model", classifier())])
    with pytest.warns(UserWarning, match="another scale.*transform_input"):
        pipeline.fit(100 * X, y, model__eval_set=[(100 * X_val, y_val)])
    with warnings.catch_warnings(action="error"):
        classifier().fit(X, y, eval_set=[(X_val, y_val)])


def test_one_large_payment_is_not_taken_for_another_scale():
    (X, y), (X_val, y_val) = make_arrays(), make_arrays(seed=1)
    X[0, 0] = 1000
    with warnings.catch_warnings(action="error"):
        assert classifier().fit(X[:, :1], y, X_val=X_val[:, :1], y_val=y_val).best_score_ > 0


def test_later_validation_dates_are_not_taken_for_another_scale():
    rows = make_frame()[["shop", "day", "label"]]
    later = rows.assign(day=rows["day"] + pd.Timedelta(days=365))
    with warnings.catch_warnings(action="error"):
        assert classifier().fit(rows, "label", X_val=later).best_score_ > 0


def test_object_array_from_a_column_transformer():
    frame = make_frame().drop(columns="day")
    X, y = frame.drop(columns="label"), frame["label"]
    scaler = make_column_transformer((StandardScaler(), ["amount"]), remainder="passthrough")
    assert make_pipeline(scaler, classifier()).fit(X, y).score(X, y) > 0.7


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_a_fold_may_lack_a_class(strategy):
    X, y = make_arrays(300, 3)
    y[0] = 77
    model = classifier(strategy=strategy, class_weight={77: 5.0})
    with pytest.raises(ValueError, match="not labels"):
        model.fit(X[1:], y[1:])
    model.set_params(class_weight={0: 1, 1: 1, 2: 1, 77: 5.0})
    proba = cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba")
    assert proba.shape == (300, 4)
    assert not proba[:100, 3].any()


def test_refit_clone_and_pickle_agree(strategy):
    frame = make_frame()
    model = classifier(strategy=strategy, n_estimators=30, early_stopping_rounds=2, subsample=0.7)
    first = model.fit(frame, "label").predict_proba(frame)
    for other in (
        model.fit(frame, "label"),
        clone(model).fit(frame, "label"),
        pickle.loads(pickle.dumps(model)),
    ):
        np.testing.assert_array_equal(other.predict_proba(frame), first)
    assert (
        model.set_params(random_state=1).fit(frame, "label").predict_proba(frame) != first
    ).any()


def test_fits_in_threads_do_not_disturb_each_other(strategy):
    X, y = make_arrays(10_000)

    def fit(_):
        return classifier(strategy=strategy).fit(X, y).predict_proba(X)

    with ThreadPoolExecutor(3) as pool:
        for proba in pool.map(fit, range(3)):
            np.testing.assert_array_equal(proba, fit(None))


@pytest.mark.parametrize("correction", [0.0, 1.0])
def test_warm_start_equals_one_longer_fit(strategy, correction):
    frame, val = make_frame(), make_frame(seed=1)
    arguments = {"strategy": strategy, "prior_correction": correction, "early_stopping": KeepLast()}
    arguments |= resumable_sampling()
    whole = classifier(n_estimators=7, **arguments).fit(frame, "label", X_val=val)
    model = classifier(n_estimators=3, warm_start=True, **arguments).fit(frame, "label", X_val=val)
    model.set_params(n_estimators=7).fit(frame, "label", X_val=val)
    np.testing.assert_allclose(model.predict_proba(val), whole.predict_proba(val), atol=1e-6)
    np.testing.assert_allclose(model.history_["log_loss"], whole.history_["log_loss"], rtol=1e-5)


def test_warm_start_refuses_what_it_cannot_continue():
    frame = make_frame()
    model = classifier(warm_start=True).fit(frame, "label")
    with pytest.raises(ValueError, match="at least the 6 rounds"):
        model.set_params(n_estimators=2).fit(frame, "label")
    with pytest.raises(ValueError, match="must go on with `strategy='shared'"):
        model.set_params(strategy="per_class").fit(frame, "label")


def test_warm_start_keeps_the_correction_of_an_absent_class():
    X, y = make_arrays()
    model = classifier(warm_start=True, prior_correction=1.0)
    before = model.fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X[y > 0], y[y > 0]).predict_proba(X), before)


def test_a_failed_fit_changes_nothing():
    frame, model = make_frame(), classifier()
    broken = frame.assign(amount=np.inf)
    with pytest.raises(ValueError, match="amount"):
        model.fit(broken, "label")
    with pytest.raises(NotFittedError):
        model.predict(frame)
    before = dict(vars(model.fit(frame, "label")))
    with pytest.raises(ValueError, match="amount"):
        model.fit(broken.drop(columns="shop"), "label")
    assert all(vars(model)[name] is value for name, value in before.items())


def test_fitted_attributes():
    frame = make_frame(6000).assign(noise=1.0)
    model = classifier().fit(frame, "label")
    assert (model.strategy_, model.backend_, model.device_) == ("shared", "local", "cpu")
    assert list(model.feature_names_in_) == [name for name in frame if name != "label"]
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert importances.sum() == pytest.approx(1)
    assert importances["noise"] == 0 < importances["card"]
    report = model.class_report_
    assert (report["training_rows"] + report["validation_rows"]).to_dict() == frame[
        "label"
    ].value_counts().to_dict()
    assert model.rows_per_worker_ == [report["training_rows"].sum()]
    assert report["recall"].mean() == pytest.approx(model.best_score_)
    assert model.history_["round"].tolist() == list(range(6))
    assert model.history_["peak_memory"].is_monotonic_increasing
    assert model.memory_plan_.fits
    assert not hasattr(model.fit(*make_arrays()), "feature_names_in_")


def test_shap_refuses_shared_trees():
    shap = pytest.importorskip("shap")
    X, y = make_arrays()
    model = classifier(strategy="shared").fit(X, y)
    with pytest.raises(ValueError, match="vector-leaf"):
        shap.TreeExplainer(model.get_booster())


def test_shared_trees_do_not_pass_for_scalar_ones():
    """shap tells them apart by this size alone, and crashes on one that it takes for scalar."""
    booster = classifier(strategy="shared").fit(*make_arrays()).get_booster()
    trees = document.Document.read(booster.save_raw()).trees
    assert all(len(tree["base_weights"]) > len(tree["left_children"]) for tree in trees)


def test_score_is_weighted_accuracy():
    frame, test = make_frame(), make_frame(seed=1)
    test.loc[:20, "label"] = "never seen"
    model, weights = (
        classifier().fit(frame, "label"),
        np.linspace(0, 2, len(test), dtype=np.float32),
    )
    expected = accuracy_score(test["label"], model.predict(test), sample_weight=weights)
    assert model.score(test.assign(w=weights), "label", "w") == pytest.approx(expected)


def test_verbose_says_what_was_chosen(capsys):
    classifier(verbose=True).fit(make_frame(6000), "label")
    printed = capsys.readouterr().err
    assert "shared on 1 cpu worker(s) with the local backend (there is no cluster" in printed
    assert "round 5" in printed
    assert "6/6" not in printed  # the bar, which only a terminal gets
    classifier().fit(make_frame(), "label")
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    classifier(verbose=True).fit(make_frame(6000), "label")
    assert "6/6" in capsys.readouterr().err


def test_import_and_a_local_fit_load_no_engine():
    code = """
import sys, sklearn_xgbgpu
sklearn_xgbgpu.XGBGPUClassifier(n_estimators=1).fit([[0], [1]], [0, 1]).predict([[0]])
print({"dask", "distributed", "ray", "pyspark", "cupy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
