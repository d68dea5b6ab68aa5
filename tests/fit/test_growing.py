"""A warm start on rows with new classes and categories."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost
from helpers import FailsAt, KeepLast, classifier, make_frame, make_shops, resumable_sampling
from sklearn.metrics import log_loss

from sklearn_xgbgpu._data.vocabulary import shifts
from sklearn_xgbgpu._linear import growing
from sklearn_xgbgpu._trees.growing import grown

pytestmark = pytest.mark.parametrize("strategy", ["shared", "per_class"])
FRAME, TEST = make_frame(2000), make_frame(seed=1)
NEW = ["class 01", "class 04"]


def notes(n_rows, seed):
    """Each class has words of its own, among others that say nothing. A fifth are mislabelled."""
    rng = np.random.default_rng(seed)
    y = rng.integers(6, size=n_rows)
    said = np.where(rng.random(n_rows) < 0.2, rng.integers(6, size=n_rows), y)
    words = np.array(["".join(w) for w in np.random.default_rng(0).choice([*"abcdefgh"], (500, 6))])
    chosen = np.c_[said * 5 + rng.integers(5, size=n_rows), rng.integers(30, 500, (n_rows, 3))]
    return pd.DataFrame({"note": list(map(" ".join, words[chosen])), "label": y})


def recall(model, rows):
    return np.mean(model.predict(rows) == rows["label"])


@pytest.mark.slow
def test_new_classes_take_their_places_and_are_learned(strategy):
    arguments = {"strategy": strategy, "n_estimators": 12, "prior_correction": 0.5}
    fresh = classifier(**arguments).fit(FRAME, "label")
    model = classifier(**arguments, warm_start=True).fit(FRAME[~FRAME["label"].isin(NEW)], "label")
    model = pickle.loads(pickle.dumps(model.set_params(n_estimators=24).fit(FRAME, "label")))
    assert model.classes_.tolist() == fresh.classes_.tolist()
    for rows in (TEST, TEST[TEST["label"].isin(NEW)]):
        assert recall(model, rows) > recall(fresh, rows) - 0.04
    stock = xgboost.Booster(model_file=model.get_booster().save_raw())
    expected = stock.predict(model.to_dmatrix(TEST))
    np.testing.assert_allclose(model.predict_proba(TEST), expected, atol=1e-5)


@pytest.mark.slow
def test_rows_of_only_the_new_classes_get_a_warning(strategy):
    is_new = FRAME["label"].isin(NEW)
    model = classifier(strategy=strategy, warm_start=True, n_estimators=1)
    model.fit(FRAME[~is_new], "label").set_params(n_estimators=2)
    with pytest.warns(UserWarning, match="100% of the earlier ones, such as 'class 00'"):
        model.fit(FRAME[is_new], "label")


def test_two_classes_become_three(strategy):
    frame = make_frame(n_classes=3)
    model = classifier(strategy=strategy, warm_start=True)
    model.fit(frame[frame["label"] != "class 00"], "label").set_params(n_estimators=12)
    model.fit(frame, "label", X_val=frame)
    assert recall(model, frame) > 0.95
    exact = log_loss(frame["label"], model.predict_proba(frame))
    assert model.history_["log_loss"][model.best_iteration_] == pytest.approx(exact, abs=1e-4)


def test_without_more_rounds_only_shared_trees_learn_a_class(strategy):
    model = classifier(strategy=strategy, warm_start=True)
    model.fit(FRAME[~FRAME["label"].isin(NEW)], "label")
    if strategy == "shared":
        assert recall(model.fit(FRAME, "label"), TEST[TEST["label"].isin(NEW)]) > 0.6
    else:
        with pytest.raises(ValueError, match="new classes need n_estimators above the 6 rounds"):
            model.fit(FRAME, "label")


@pytest.mark.slow
def test_rewritten_trees_give_the_margins_that_they_did(strategy):
    """On the new categories too, which they took for missing."""
    shops = make_shops(6000)
    arguments = {"strategy": strategy, "text_features": [], "early_stopping": False}
    is_new = (shops["shop"].astype(int) % 10 == 0) | (shops["label"] == 3)
    model = classifier(**arguments, warm_start=True).fit(shops[~is_new], "label")
    earlier, rows = model._model, model.to_dmatrix(shops)
    before = earlier.booster.predict(rows, output_margin=True)
    schema = model.set_params(n_estimators=7).fit(shops, "label")._model.schema
    moved = shifts(earlier.schema, schema)
    assert moved.max() == 30
    intercept = np.insert(earlier.record.intercept, 3, 0)
    booster = grown(earlier.booster, np.delete(np.arange(20), 3), intercept, moved)
    after = booster.predict(model.to_dmatrix(shops), output_margin=True, validate_features=False)
    np.testing.assert_allclose(after, np.insert(before, 3, 0, axis=1), atol=1e-5)


@pytest.mark.parametrize("n_shops", [12, pytest.param(400, marks=pytest.mark.slow)])
def test_new_categories_are_told_apart(strategy, n_shops):
    shops = np.arange(2400) % n_shops
    frame = pd.DataFrame({"shop": shops.astype(str), "label": shops % 3})
    is_new = shops < n_shops // 4
    model = classifier(strategy=strategy, warm_start=True, text_features=[], n_estimators=3)
    model.fit(frame[~is_new], "label").set_params(n_estimators=15).fit(frame, "label")
    assert recall(model, frame) == 1


@pytest.mark.parametrize("with_earlier_rows", [True, False])
def test_the_linear_start_learns_new_words_and_keeps_the_old(strategy, with_earlier_rows):
    old, later, test = notes(1200, 1).query("label != 2"), notes(400, 2), notes(600, 3)
    arguments = {"strategy": strategy, "text_features": ["note"], "prior_correction": 1.0}
    model = classifier(**arguments, warm_start=True, n_estimators=2)
    model.fit(old, "label").set_params(n_estimators=4)
    model.fit(pd.concat([old, later]) if with_earlier_rows else later, "label")
    model = pickle.loads(pickle.dumps(model))
    for rows in (test.query("label == 2"), test.query("label != 2")):
        assert recall(model, rows) > 0.55


def test_trees_do_not_train_on_margins_that_saw_the_row(strategy, monkeypatch):
    """The labels are random, so only weights that have seen a row can tell its class."""
    rows = notes(700, 1).assign(label=np.random.default_rng(5).integers(4, size=700))
    model = classifier(strategy=strategy, warm_start=True, text_features=["note"], n_estimators=1)
    monkeypatch.setattr("sklearn_xgbgpu._linear.folds._best_scale", lambda *_: (1.0, 0.1))
    model.fit(rows[:600], "label")
    assert recall(model, rows[:600]) > 0.6
    hits, margins = [], growing.LinearStart.margins
    label_of = rows.groupby("note")["label"].first()

    def watched(self, inputs, *arguments):
        found = margins(self, inputs, *arguments)
        hits.extend(found.argmax(axis=1) == label_of[inputs[0].to_pylist()].to_numpy())
        return found

    monkeypatch.setattr(growing.LinearStart, "margins", watched)
    model.set_params(n_estimators=2).fit(rows, "label")
    assert np.mean(hits) < 0.35


@pytest.mark.slow
def test_a_grown_fit_resumes_from_its_checkpoint(strategy, tmp_path):
    arguments = {"strategy": strategy, "text_features": ["card"], **resumable_sampling()}
    earlier = classifier(**arguments, warm_start=True, n_estimators=2)
    earlier.fit(FRAME[~FRAME["label"].isin(NEW)], "label").set_params(n_estimators=6)
    whole = pickle.loads(pickle.dumps(earlier)).fit(FRAME, "label")
    with pytest.raises(OSError, match="power"):
        earlier.set_params(checkpoint_dir=tmp_path, early_stopping=FailsAt(4)).fit(FRAME, "label")
    assert (tmp_path / "checkpoint.ubj").exists()
    earlier.set_params(early_stopping=KeepLast()).fit(FRAME, "label")
    np.testing.assert_allclose(earlier.predict_proba(TEST), whole.predict_proba(TEST), atol=1e-5)


@pytest.mark.slow
def test_retraining_by_time_warns_only_if_the_model_saw_the_held_out_rows(strategy):
    frame = FRAME.assign(day=np.arange(len(FRAME)))
    model = classifier(strategy=strategy, warm_start=True, validation_by_time="day", refit=True)
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.fit(frame[:1500], "label").set_params(n_estimators=8).fit(frame, "label")
    with pytest.warns(UserWarning, match="scores are too high"):
        model.fit(frame, "label")
