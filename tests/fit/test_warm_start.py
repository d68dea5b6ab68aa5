import numpy as np
import pandas as pd
import pytest
from helpers import FailsAt, KeepLast, classifier, make_arrays, make_frame, make_notes

from sklearn_xgbgpu import DataError, ModelFileError, XGBGPUWarning

pytestmark = pytest.mark.filterwarnings("error::sklearn_xgbgpu.XGBGPUWarning")
FRAME = make_frame()
OLD = FRAME[:800].query("label != 'class 04'")


def assert_same(model, other, rows=FRAME):
    np.testing.assert_array_equal(model.predict_proba(rows), other.predict_proba(rows))


def test_old_and_new_rows_give_the_fresh_model(strategy):
    model = classifier(strategy=strategy, warm_start=True).fit(OLD, "label")
    with pytest.warns(XGBGPUWarning, match="trains afresh.*not trained on just these rows"):
        model.fit(FRAME, "label")
    assert_same(model, classifier(strategy=strategy).fit(FRAME, "label"))


def test_new_texts_under_the_same_labels_are_learned():
    notes = make_notes()
    later = notes.assign(
        note=notes["note"].str.translate(str.maketrans("aeioubkrst", "cdfghjlmnp"))
    )
    model = classifier(warm_start=True).fit(notes, "label")
    with pytest.warns(XGBGPUWarning, match="trains afresh"):
        model.fit(later, "label")
    assert model.score(later, "label") > 0.9


def test_changed_text_features_take_effect():
    notes = make_notes()
    model = classifier(warm_start=True, text_features=["note"]).fit(notes.assign(b="b"), "label")
    with pytest.warns(XGBGPUWarning, match="`text_features` has changed"):
        model.set_params(text_features=["note", "b"]).fit(notes.assign(b="b"), "label")
    assert model.text_features_ == ["note", "b"]


def test_a_refit_learns_a_class_of_the_latest_rows():
    days = np.arange(1100)
    rows = pd.DataFrame({"day": days, "y": np.where(days < 1050, days % 3, days % 4)})
    rows["card"] = "c" + rows["y"].astype(str)
    model = classifier(validation_by_time="day", refit=True, warm_start=True).fit(rows[:1000], "y")
    with pytest.warns(XGBGPUWarning, match="trains afresh|never occur"):
        model.fit(rows, "y")
    assert model.score(rows[rows["y"] == 3], "y") == 1


def test_a_class_is_never_lost_in_silence():
    X, y = make_arrays()
    model = classifier(warm_start=True).fit(X, y).set_params(n_estimators=8)
    few = (y != 11) & (np.arange(len(y)) < 400)
    with pytest.warns(XGBGPUWarning, match=r"1 earlier class.*\[11\], and will unlearn"):
        model.fit(X[few], y[few])
    assert (len(model.history_), len(model.classes_)) == (8, 12)
    with pytest.warns(XGBGPUWarning, match=r"afresh.*\[10\], and drops"):
        model.fit(X[y < 10], y[y < 10])


def test_new_rows_alone_cannot_add_a_class_or_a_category():
    model = classifier(warm_start=True).fit(OLD, "label").set_params(n_estimators=8)
    with pytest.raises(DataError, match=r"cannot add the classes \['class 04'\].*earlier rows"):
        model.fit(FRAME[800:], "label")
    with pytest.warns(XGBGPUWarning, match="learns no new category or word"):
        model.fit(FRAME[800:].query("label != 'class 04'"), "label")
    with pytest.raises(DataError, match="only one class"):
        model.fit(FRAME.query("label == 'class 00'"), "label")


def test_training_afresh_reads_the_rows_as_a_fresh_fit_does(tmp_path):
    OLD.drop(columns="d").assign(c=None).to_csv(tmp_path / "old.csv", index=False)
    FRAME.to_csv(tmp_path / "all.csv", index=False)
    model = classifier(warm_start=True).fit(tmp_path / "old.csv", "label")
    with pytest.warns(XGBGPUWarning, match="trains afresh"):
        model.fit(tmp_path / "all.csv", "label")
    assert_same(model, classifier().fit(tmp_path / "all.csv", "label"))


def test_a_refit_after_training_afresh_has_none_of_the_old_trees():
    arguments = {"refit": True, "early_stopping": True}
    model = classifier(**arguments, warm_start=True).fit(FRAME, "label")
    with pytest.warns(XGBGPUWarning, match="trains afresh"):
        model.set_params(max_depth=1).fit(FRAME, "label")
    assert_same(model, classifier(**arguments, max_depth=1).fit(FRAME, "label"))


def test_no_more_rounds_is_said():
    model = classifier(warm_start=True).fit(OLD, "label")
    with pytest.warns(XGBGPUWarning, match="learns nothing unless `n_estimators` is above 6"):
        model.fit(OLD, "label")


def test_a_checkpoint_belongs_to_the_model_that_it_went_on_from(tmp_path):
    def begun(learning_rate, **arguments):
        model = classifier(n_estimators=2, learning_rate=learning_rate).fit(OLD, "label")
        return model.set_params(warm_start=True, n_estimators=6, learning_rate=0.2, **arguments)

    with pytest.raises(OSError, match="power"):
        begun(0.1, checkpoint_dir=tmp_path, early_stopping=FailsAt(3)).fit(OLD, "label")
    with pytest.raises(ModelFileError, match="different: the earlier model"):
        begun(0.3, checkpoint_dir=tmp_path, early_stopping=KeepLast()).fit(OLD, "label")
    resumed = begun(0.1, checkpoint_dir=tmp_path, early_stopping=KeepLast()).fit(OLD, "label")
    assert_same(resumed, begun(0.1).fit(OLD, "label"))
