"""Validation by time and by group, and refit."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import FailsAt, KeepLast, StopsAt, classifier, make_arrays, make_frame, write_files
from hypothesis import given, reject
from hypothesis import strategies as st
from scipy import sparse

from sklearn_xgbgpu import load_model, open_source
from sklearn_xgbgpu._backends.base import Request
from sklearn_xgbgpu._backends.local import local_session
from sklearn_xgbgpu._data import holdout
from sklearn_xgbgpu._data.inputs import Input, Roles
from sklearn_xgbgpu._data.keys import BY_GROUP, BY_TIME, Key
from sklearn_xgbgpu._fit.table import Table
from sklearn_xgbgpu_connectors.source import Source, table_partitions

# Sixty rows a day, in no order, so that a tenth is the last two days.
DAYS = np.random.default_rng(0).permutation(1200) // 60
FRAME = make_frame().assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D"))
STRATEGIES = ["shared", pytest.param("per_class", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def _folds_in_time_order(monkeypatch):
    """So that a fit that only finds the date can be compared with one that is told of it."""
    monkeypatch.setattr("sklearn_xgbgpu._fit.linear_start.uniform", lambda days: days)


def assert_same(model, other):
    np.testing.assert_array_equal(model.predict_proba(FRAME), other.predict_proba(FRAME))


def held_out(keys, by, fraction=0.25, n_parts=1, seed=0):
    table = pa.table({"key": keys, "row": np.arange(len(keys)), "y": np.zeros(len(keys), int)})
    parts = [table.take(rows) for rows in np.array_split(np.arange(len(table)), n_parts)]
    partitions = tuple(each for part in parts for each in table_partitions(part, "X"))
    data = Input(Source("X", ("key", "row", "y"), partitions), Roles(("row",), None, "y"))
    with local_session(Request()) as session:
        spool = Table.read(session, data, categorical=(), also=["key"]).spool
        sides = holdout.split_by_key(session, spool, Key(by, "key", seed), fraction)
        [kept], [held] = (s.gather(session, lambda b: [np.array(b.column("row"))]) for s in sides)
    assert sorted([*kept, *held]) == list(range(len(keys)))
    return np.isin(np.arange(len(keys)), held)


@given(
    st.lists(st.none() | st.integers(0, 12), max_size=40).map(lambda keys: [3, 4, *keys]),
    st.sampled_from([BY_TIME, BY_GROUP]),
    st.floats(0.01, 0.99),
    st.integers(2, 5),
)
def test_equal_values_stay_together_however_the_rows_are_divided(keys, by, fraction, n_parts):
    try:
        held = held_out(keys, by, fraction)
    except ValueError as error:
        assert "no split near" in str(error)
        reject()
    np.testing.assert_array_equal(held_out(keys, by, fraction, n_parts), held)
    np.testing.assert_array_equal(held_out(keys[::-1], by, fraction), held[::-1])
    out, kept = ({k for k, h in zip(keys, held, strict=True) if h == side} for side in (1, 0))
    assert out
    assert None not in out
    assert out.isdisjoint(kept)
    assert kept - {None}
    assert by == BY_GROUP or min(out) > max(kept - {None})


def test_a_cut_from_a_sample_does_not_depend_on_the_partitions(monkeypatch):
    monkeypatch.setattr(holdout, "SAMPLED_ROWS", 200)
    keys = np.random.default_rng(0).random(3000)
    held = held_out(keys, BY_TIME)
    np.testing.assert_array_equal(held_out(keys, BY_TIME, n_parts=7), held)
    assert held.mean() == pytest.approx(0.25, abs=0.08)


def test_the_seed_picks_the_groups_and_never_a_huge_one():
    keys = pa.array(["huge"] * 60 + [str(n % 10) for n in range(40)], pa.large_string())
    splits = [held_out(keys, BY_GROUP, 0.2, seed=seed) for seed in range(12)]
    assert {(held[:60].sum(), held.sum()) for held in splits} == {(0, 20)}
    assert len({held.tobytes() for held in splits}) > 6


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_by_time_equals_passing_the_latest_rows(strategy, tmp_path):
    """So ranks, class weights and the linear start cannot have seen them."""
    arguments = {"strategy": strategy, "text_features": ["card"], "class_weight": "balanced"}
    by_hand = classifier(**arguments).fit(FRAME[DAYS < 18], "label", X_val=FRAME[DAYS >= 18])
    for X in (FRAME, write_files(FRAME, tmp_path)):
        model = classifier(**arguments, validation_by_time="day").fit(X, "label")
        assert_same(model, by_hand)
        pd.testing.assert_frame_equal(model.class_report_, by_hand.class_report_)


def test_times_may_be_iso_text_and_other_columns_views():
    table = pa.table(FRAME.assign(day=FRAME["day"].astype(str)))
    table = table.set_column(4, "shop", table["shop"].cast(pa.string_view()))
    model = classifier(validation_by_time="day").fit(table, "label")
    assert model.rows_per_worker_ == [1080]


def test_the_group_is_no_feature():
    model = classifier(validation_by_group="card").fit(FRAME.drop(columns="label"), FRAME["label"])
    assert model.feature_importances_[model.feature_names_in_ == "card"] == [0]
    np.testing.assert_array_equal(model.predict(FRAME.drop(columns="card")), model.predict(FRAME))
    assert sum(model.rows_per_worker_) == pytest.approx(1080, abs=10)
    X, y = make_arrays()
    X[:, 2] = y * 10 + np.arange(len(y)) % 10
    model = classifier(validation_by_group=2).fit(X, y)
    assert (model.n_features_in_, model.feature_importances_[2]) == (6, 0)


@pytest.mark.slow
def test_the_candidates_of_a_sweep_do_not_share_a_split():
    X, y = open_source(FRAME).split_label("label")
    for arguments in ({}, {"validation_fraction": 0.3}, {"refit": True}):
        model, other = (classifier(validation_by_time="day", **arguments) for _ in range(2))
        assert_same(model.fit(X, y), other.fit(FRAME, "label"))


@pytest.mark.parametrize("split", [{"validation_by_time": "day"}, {"early_stopping": True}])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_refit_trains_on_all_rows_with_what_validation_chose(strategy, split, tmp_path):
    arguments = {"strategy": strategy, "prior_correction": "auto", "n_estimators": 12, **split}
    first = classifier(**arguments).fit(FRAME, "label")
    classifier(**arguments, refit=True).fit(FRAME, "label").save_model(tmp_path / "model.ubj")
    model = load_model(tmp_path / "model.ubj")
    chosen = {"n_estimators": first.best_iteration_ + 1, "strategy": strategy}
    assert_same(
        model, classifier(**chosen, prior_correction=first.prior_correction_).fit(FRAME, "label")
    )
    assert (model.refit, model.best_score_) == (True, first.best_score_)
    assert model.class_report_["recall"].equals(first.class_report_["recall"])
    assert model.class_report_["training_rows"].sum() == len(FRAME)


def test_refit_keeps_the_calibration_of_the_held_out_rows():
    arguments = {"validation_by_time": "day", "calibration": "temperature"}
    first = classifier(**arguments).fit(FRAME, "label")
    model = classifier(**arguments, refit=True).fit(FRAME, "label")
    factor = first._model.record.calibration_factor
    plain = classifier(n_estimators=first.best_iteration_ + 1).fit(FRAME, "label")
    expected = plain.predict_proba(FRAME) ** factor
    assert factor != pytest.approx(1, abs=0.01)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(FRAME), expected, atol=1e-3)


@pytest.mark.slow
def test_a_class_of_only_held_out_rows_is_a_miss_until_the_refit():
    frame = FRAME.assign(label=FRAME["label"].mask(DAYS == 19, "a newcomer"))
    for refit in (False, True):
        with pytest.warns(UserWarning, match="'a newcomer'.*column 'day'.*refit"):
            model = classifier(validation_by_time="day", refit=refit).fit(frame, "label")
        assert ("a newcomer" in model.classes_) == refit
        assert model.class_report_.loc["a newcomer"].tolist()[:3] == [60 * refit, 60, 0]


@pytest.mark.slow
def test_both_fits_resume_from_their_checkpoints(tmp_path):
    arguments = {"validation_by_time": "day", "refit": True, "early_stopping": KeepLast()}
    whole = classifier(**arguments).fit(FRAME, "label")
    model = classifier(**arguments, checkpoint_dir=tmp_path)
    with pytest.raises(OSError, match="power"):
        model.set_params(early_stopping=FailsAt(3)).fit(FRAME, "label")
    assert_same(model.set_params(early_stopping=KeepLast()).fit(FRAME, "label"), whole)
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.ubj", "refit-6.ubj"}
    assert_same(model.fit(FRAME, "label"), whole)
    with pytest.raises(ValueError, match="different: .*validation_by_time"):
        model.set_params(validation_by_time="amount").fit(FRAME, "label")


def test_callbacks_follow_the_first_fit_only():
    callback = StopsAt(3, FRAME, FRAME["label"])
    model = classifier(refit=True, validation_by_time="day").set_callbacks(callback)
    assert model.fit(FRAME, "label").rows_per_worker_ == [len(FRAME)]
    assert (len(model.history_), len(callback.scores)) == (3, 4)  # the last is of the whole fit


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        ({BY_TIME: "days"}, {}, "no column 'days'. Did you mean 'day'"),
        ({BY_TIME: "shop"}, {}, "'shop', which is text.*Convert it to dates"),
        ({BY_TIME: ["day"]}, {}, "must be a column's name or position"),
        ({BY_GROUP: "label"}, {}, "is the label or the weights"),
        ({BY_GROUP: "c"}, {"X": FRAME.assign(c=1)}, "'c', which has too few different values"),
        ({BY_GROUP: "c"}, {"X": FRAME[["c", "label"]]}, "leaves no feature"),
        ({BY_TIME: "day", BY_GROUP: "card"}, {}, "not both"),
        ({BY_TIME: "day"}, {"X_val": FRAME}, "`validation_by_time` needs the fit to hold rows out"),
        ({"refit": True}, {"X_val": FRAME}, "`refit` needs the fit to hold rows out"),
        ({BY_TIME: 0}, {"X": sparse.eye_array(4).tocsr(), "y": [0, 1] * 2}, "sparse matrix"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(arguments, given, message):
    with pytest.raises(ValueError, match=message):
        classifier(**arguments).fit(**{"X": FRAME, "y": "label"} | given)


def test_a_fit_by_groups_resumes_from_the_same_text_file(tmp_path):
    FRAME.assign(customer=np.arange(1200) // 4).to_csv(tmp_path / "rows.csv", index=False)
    model = classifier(n_estimators=2, validation_by_group="customer", checkpoint_dir=tmp_path)
    seconds = model.fit(tmp_path / "rows.csv", "label").history_["seconds"].tolist()
    model.set_params(n_estimators=3).fit(tmp_path / "rows.csv", "label")
    assert model.history_["seconds"].tolist()[:2] == seconds


def test_a_sweep_does_not_share_rows_whose_columns_have_other_roles():
    X, y = open_source(FRAME.assign(w=np.arange(1200) % 5)).split_label("label")
    assert "w" in classifier().fit(X, y).feature_names_in_
    assert "w" not in classifier().fit(X, y, sample_weight="w").feature_names_in_
