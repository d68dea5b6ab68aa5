"""Two models on the same rows, and the intervals of scores."""

import numpy as np
import pandas as pd
import pytest
from helpers import classifier, exact_macro_recall, make_arrays, make_frame

from sklearn_xgbgpu import compare_models
from sklearn_xgbgpu._predict.evaluation import evaluate
from sklearn_xgbgpu._predict.scores import Confusion

TRAIN, ROWS = make_frame(400, 6), make_frame(600, 6, seed=1).assign(w=np.arange(600) % 3)


@pytest.fixture(scope="module")
def new():
    return classifier().fit(TRAIN, "label")


def test_models_with_other_columns_and_classes_are_paired_by_row(new, tmp_path):
    old = classifier().fit(TRAIN.query("label != 'class 01'").drop(columns="b"), "label")
    found = compare_models(old, new, ROWS, "label", "w")
    hits = {}
    for side, model in (("old", old), ("new", new)):
        predicted = model.predict(ROWS)
        hits[side] = (predicted == ROWS["label"]).astype(float)
        recall = exact_macro_recall(ROWS["label"], predicted, ROWS["w"])
        assert found.scores.loc["macro_recall", side] == pytest.approx(recall)
        assert found.classes[side].mean() == pytest.approx(recall)
    assert found.classes.loc["class 01", "old"] == 0
    change, shares = hits["new"] - hits["old"], ROWS["w"] / ROWS["w"].sum()
    margin = 1.96 * np.linalg.norm(shares * (change - change @ shares))
    _, _, difference, low, high = found.scores.loc["accuracy"]
    assert difference == pytest.approx(change @ shares)
    assert [difference - low, high - difference] == pytest.approx([margin] * 2, rel=0.1)

    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    of_file = compare_models(old, new, tmp_path / "rows.csv", "label", "w")
    pd.testing.assert_frame_equal(of_file.scores, found.scores)


def test_a_model_does_not_differ_from_itself():
    X, y = make_arrays(200, 4)
    model = classifier().fit(X, y)
    assert (
        not compare_models(model, model, X, y).scores[["difference", "low", "high"]].any(axis=None)
    )
    with pytest.raises(TypeError, match="fitted XGBGPUClassifier, not str"):
        compare_models("old.ubj", model, X, y)


def test_the_log_loss_has_the_interval_of_a_mean(new):
    losses = -np.log(new.predict_proba(ROWS)[ROWS["label"].to_numpy()[:, None] == new.classes_])
    margin = 1.96 * losses.std() / len(losses) ** 0.5
    found = evaluate(new._predictor(), ROWS, "label").scores.loc["log_loss"]
    assert found.tolist() == pytest.approx(losses.mean() + np.array([0, -margin, margin]), rel=1e-4)


def test_the_interval_of_macro_recall_is_as_wide_as_a_long_tail_makes_it():
    rng, sizes = np.random.default_rng(0), np.ceil(300 / np.arange(1, 201) ** 1.1).astype(int)
    recall, true = rng.uniform(0.3, 0.9, 200), np.repeat(np.arange(200), sizes)
    predicted = np.where(rng.random(len(true)) < recall[true], true, (true + 1) % 200)
    rows = pd.DataFrame({"true": true, "predicted": predicted, "rows": 1.0, "squares": 1.0})
    confusion = Confusion(rows.groupby(["true", "predicted"], as_index=False).sum(), sizes)
    exact = 1.96 * np.sqrt((recall * (1 - recall) / sizes).sum()) / 200
    assert confusion.margins("predicted", 0)["macro_recall"] == pytest.approx(exact, rel=0.15)


def test_an_old_model_with_other_spellings_is_not_simply_worse(new):
    old = classifier(n_estimators=1).fit(TRAIN.assign(label=TRAIN["label"].str.upper()), "label")
    with pytest.raises(ValueError, match="old model knows no label.*'CLASS 00'"):
        compare_models(old, new, ROWS, "label")
