"""One factor on the margins, fitted on validation rows and folded into the model."""

import numpy as np
import pytest
import xgboost
from clusters import on
from helpers import FailsAt, KeepLast, Slow, StopsAt, classifier, make_frame, make_notes
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from sklearn_xgbgpu import load_model
from sklearn_xgbgpu._predict.evaluation import evaluate

FRAME, VAL = make_frame(900), make_frame(1500, seed=1)


def fit(rows=FRAME, validation=VAL, **arguments):
    arguments = {"calibration": "temperature", "early_stopping": KeepLast()} | arguments
    return classifier(**arguments).fit(rows, "label", X_val=validation)


def margins(model, rows):
    return model.get_booster().predict(model.to_dmatrix(rows), output_margin=True)


def test_the_factor_gives_the_least_weighted_loss_without_the_correction():
    rows = VAL.assign(w=np.where(VAL["label"] == "class 00", 0.1, 1))
    rows.loc[:20, "label"] = "new"
    model = classifier(calibration="temperature", prior_correction=1, early_stopping=KeepLast())
    with pytest.warns(UserWarning, match="new"):
        model.fit(FRAME, "label", X_val=rows, sample_weight_val="w")
    known = rows[21:]
    plain, codes = margins(fit(calibration=None), known), model.classes_.searchsorted(known.label)

    def loss(factor):
        return -log_softmax(factor * plain, axis=1)[np.arange(len(known)), codes] @ known["w"]

    best = minimize_scalar(loss, bounds=(0.1, 8)).x
    assert abs(best - 1) > 0.04
    assert model.calibration_factor_ == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize(
    "make", [make_frame, make_notes, lambda n, seed: make_frame(n, 2, seed)], ids="abc"
)
def test_the_file_gives_stock_xgboost_the_scaled_margins(strategy, make, tmp_path):
    rows, later = make(600, seed=0), make(300, seed=1)
    later["label"] = np.r_[later["label"][:150], later["label"][:150]]  # so it is too sure
    arguments = {"strategy": strategy, "prior_correction": 0.5, "n_estimators": 2}
    plain, model = fit(rows, later, calibration=None, **arguments), fit(rows, later, **arguments)
    assert plain.calibration_factor_ is None and abs(model.calibration_factor_ - 1) > 0.02
    expected = softmax(model.calibration_factor_ * margins(plain, later), axis=1)
    np.testing.assert_allclose(model.predict_proba(later), expected, atol=2e-3)
    model.save_model(path := tmp_path / "model.ubj")
    loaded = load_model(path)
    assert loaded.calibration_factor_ == model.calibration_factor_
    np.testing.assert_array_equal(loaded.predict_proba(later), model.predict_proba(later))
    stock = xgboost.Booster(model_file=path).predict(loaded.to_dmatrix(later))
    np.testing.assert_allclose(stock, model.predict_proba(later), atol=1e-6)


@pytest.mark.parametrize("make", [make_frame, make_notes])
def test_a_warm_start_goes_on_from_the_margins_that_training_had(strategy, make):
    rows, later, found = make(600), make(300, seed=1), []
    for first in ("temperature", None):
        model = fit(rows, later, strategy=strategy, calibration=first, n_estimators=2, max_depth=2)
        model.set_params(warm_start=True, n_estimators=4, calibration="temperature")
        found.append(model.fit(rows, "label", X_val=later).predict_proba(later))
    assert np.abs(found[0] - found[1]).max() < 0.01


def test_a_resumed_fit_gives_the_same_model(tmp_path):
    with pytest.raises(OSError, match="power"):
        fit(checkpoint_dir=tmp_path, early_stopping=FailsAt(3), colsample_bynode=1)
    expected = fit(colsample_bynode=1).predict_proba(VAL)
    for _ in ("unfinished", "finished"):
        resumed = fit(checkpoint_dir=tmp_path, colsample_bynode=1)
        np.testing.assert_allclose(resumed.predict_proba(VAL), expected, atol=1e-5)


def test_rows_are_held_out_for_it_and_only_they_are_used():
    noise = FRAME.assign(label=np.random.default_rng(0).permutation(FRAME["label"]))
    model = classifier(calibration="temperature", early_stopping=False, n_estimators=8)
    model.set_params(strategy="per_class", learning_rate=1, min_child_weight=0)
    assert model.fit(noise, "label").calibration_factor_ < 0.6
    with pytest.raises(ValueError, match="too small to hold out.*calibration"):
        model.fit(FRAME.drop_duplicates("label"), "label")
    with pytest.raises(ValueError, match="`calibration` must be 'temperature' or None"):
        fit(calibration="isotonic")


def test_top_k_has_the_corrected_labels_and_the_uncorrected_probabilities():
    corrected, plain = fit(prior_correction=1), fit()
    top = corrected.predict_top_k(VAL, 2)
    assert top["prediction_1"].tolist() == corrected.predict(VAL).tolist()
    assert (top["prediction_1"] != plain.predict(VAL)).sum() > 5
    for rank in "12":
        codes = plain.classes_.searchsorted(top[f"prediction_{rank}"])
        expected = plain.predict_proba(VAL)[np.arange(len(VAL)), codes]
        np.testing.assert_allclose(top[f"probability_{rank}"], expected, atol=1e-3)


def test_other_corrections_score_as_without_calibration():
    arguments = {"prior_correction": 0.5, "text_features": [], "n_estimators": 2}
    models = fit(**arguments), fit(**arguments, calibration=None)
    found = [evaluate(model._predictor(), VAL, "label").by_correction() for model in models]
    # At a correction of 1, two trees' bytes can tie, and rounding then decides a row.
    np.testing.assert_allclose(*found, atol=4e-3)


@pytest.mark.slow
def test_a_gpu_finds_the_same_factor(card, strategy):
    arguments = {"strategy": strategy, "n_estimators": 2, "max_depth": 2, "colsample_bynode": 1}
    model, on_cpu = fit(**arguments), fit(**arguments, device="cpu")
    assert model.device_ == "cuda"
    assert model.calibration_factor_ == pytest.approx(on_cpu.calibration_factor_, rel=0.1)
    top = model.predict_top_k(VAL[:50], 1)["probability_1"]
    expected = model.set_params(device="cpu").predict_proba(VAL[:50]).max(axis=1)
    np.testing.assert_allclose(top, expected, atol=1e-5)


@pytest.mark.slow
@on("local", "dask", "ray", "spark")
def test_a_fit_that_a_callback_ends_is_calibrated_too(cluster):
    model = classifier(calibration="temperature", n_estimators=10_000, early_stopping=Slow(0.05))
    model.set_params(backend=cluster.backend(), n_workers=1, n_jobs=1)
    model.set_callbacks(StopsAt(3, VAL, VAL["label"])).fit(FRAME, "label", X_val=VAL)
    expected = fit(n_estimators=model.best_iteration_ + 1, n_jobs=1)
    assert model.calibration_factor_ == pytest.approx(expected.calibration_factor_, rel=0.01)
