"""Columns and labels as users have them."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import classifier, make_arrays, make_frame

from sklearn_xgbgpu import load_model
from sklearn_xgbgpu._data.one_row import cells_of, encode_row

CODES = np.arange(90) % 3
START = pd.Timestamp("2024-03-01 12:00:00")
VALUES = {
    "text": pd.Series(["b", "é", ""]),
    "nullable integer": pd.Series([1, None, 7], dtype="Int64"),
    "nullable boolean": pd.Series([True, False, None], dtype="boolean"),
    "decimal": pd.Series([Decimal("1.10"), Decimal("2.25"), None]),
    "date": pd.Series([dt.date(2024, 1, 1), dt.date(2024, 1, 2), None]),
    "seconds apart": pd.Series([START, START + pd.Timedelta("1s"), pd.NaT]),
    "zoned time": pd.Series(pd.date_range(START, periods=3, freq="h", tz="Asia/Tokyo")),
    "duration": pd.Series(pd.to_timedelta([1, 2, None], "s")),
    "time of day": pd.Series([dt.time(1), dt.time(2), None]),
    "bytes": pd.Series([b"\xff", b"\x00", None]),
    "uuid": pd.Series([uuid.UUID(int=1), uuid.UUID(int=2), None]),
    "numeric categorical": pd.Series([10, 2, 5], dtype="category"),
    "bins": pd.cut(pd.Series([1, 2, 3]), 3),
    "period": pd.Series(pd.period_range("2024-01", periods=3, freq="M")),
    "float16": pd.Series([1, 2, np.nan], dtype="float16"),
    "sparse": pd.Series([0, 2, 1], dtype=pd.SparseDtype(float, 0)),
}


@pytest.mark.parametrize("kind", VALUES)
def test_each_type_of_column_is_learned(kind, tmp_path):
    X = VALUES[kind].take(CODES).to_frame("it")
    classifier().fit(X, CODES).save_model(tmp_path / "model.ubj")
    model = load_model(tmp_path / "model.ubj")
    assert [model.predict(X[row : row + 1])[0] for row in range(3)] == [0, 1, 2]
    assert model.predict(X[:3]).tolist() == [0, 1, 2]


def test_one_row_is_encoded_as_in_a_batch(strategy):
    def rows(n_rows, seed):
        frame = make_frame(n_rows, seed=seed).astype({"shop": "category", "c": "float32"})
        frame["day"] += pd.to_timedelta(frame["d"].abs(), "h").dt.round("us")
        frame = frame.assign(count=(frame["c"] * 1e9).astype("int64"), flag=frame["d"] > 0)
        gaps = np.random.default_rng(seed).random((n_rows, 3)) < 0.2
        return frame.assign(**frame[["shop", "card", "day"]].mask(gaps))

    model = classifier(strategy=strategy, n_estimators=1).fit(rows(3000, 0), "label")
    new = rows(80, 1).iloc[:, ::-1].replace({"card": {"card 7": "never seen"}})
    predictor = model._predictor()
    data, schema = predictor.open(new), predictor.model.schema
    [batch] = data.source.partitions[0].batches(data.roles.features)
    alone = [encode_row(cells_of(new[row : row + 1], schema), schema) for row in range(len(new))]
    np.testing.assert_array_equal(np.concatenate(alone), schema.encode(batch, data.roles, "X"))
    for change, message in (({"c": "text"}, "was a number"), ({"c": np.inf}, "infinity")):
        with pytest.raises(ValueError, match=message):
            model.predict(new[:1].assign(**change))


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2, 7],
        [-1.0, 0.0, 2.0],
        [False, True],
        ["", "007", "7"],
        [2**62, 2**62 + 1],
        [b"a", b"\xff"],
        [Decimal("1.5"), Decimal("2.5")],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        list(pd.date_range(START, periods=2, tz="UTC")),
    ],
    ids=str,
)
def test_each_type_of_label_comes_back_as_it_was(labels, strategy, tmp_path):
    codes = np.arange(60) % len(labels)
    y = [labels[code] for code in codes]
    classifier(strategy=strategy).fit(codes[:, None], y).save_model(tmp_path / "model.ubj")
    model = load_model(tmp_path / "model.ubj")
    assert model.predict(codes[:, None]).tolist() == y
    assert list(map(type, model.classes_.tolist())) == list(map(type, labels))


def test_labels_that_differ_only_in_spelling_are_pointed_out():
    with pytest.warns(UserWarning, match="both 'Fuel' and 'fuel ', which count as two"):
        classifier().fit(CODES[:, None], np.array(["Fuel", "fuel ", "Rent"])[CODES])


def test_a_one_row_class_stays_in_training(strategy):
    X, y = make_arrays(300, 3)
    y[5] = 99
    model = classifier(strategy=strategy, early_stopping=True, validation_fraction=0.9).fit(X, y)
    assert model.class_report_.loc[99].tolist()[:2] == [1, 0]


@pytest.mark.parametrize(
    ("sizes", "n_held"),
    [
        ([3] * 1700, 0),
        ([4] * 1250 + [30] * 2, 0),
        ([4] * 50 + [5000], 0),
        ([4] * 50 + [2500] * 2, 500),
    ],
    ids=["all small", "most rows in small ones", "one large", "a long tail"],
)
def test_the_defaults_hold_rows_out_only_if_they_speak_for_the_rest(sizes, n_held):
    y = np.repeat(np.arange(len(sizes)), sizes)
    model = classifier(n_estimators=1).fit(y[:, None], y)
    assert model.class_report_["training_rows"].sum() == len(y) - n_held


def test_unused_label_categories_are_not_classes():
    y = pd.Categorical(np.array(["x", "y", "z"])[CODES], ["z", "unused", "y", "x"])
    assert classifier().fit(CODES[:, None], y).classes_.tolist() == ["x", "y", "z"]


def test_integer_labels_match_float_validation_labels():
    X, y = make_arrays()
    scores = [
        classifier().fit(X, y, X_val=X, y_val=y.astype(kind)).best_score_ for kind in (int, float)
    ]
    assert scores[0] == scores[1]


@pytest.fixture(scope="module")
def fitted():
    frame = make_frame(4000)
    return classifier().fit(frame, "label"), frame


def test_columns_match_by_name(fitted):
    model, frame = fitted
    shuffled = frame[frame.columns[::-1]].assign(unrelated=[{}, 1] * 2000)
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(frame))


def test_category_codes_do_not_depend_on_the_frames_dictionary(fitted):
    model, frame = fitted
    recoded = frame.assign(shop=pd.Categorical(frame["shop"], ["new", *frame["shop"].unique()]))
    np.testing.assert_array_equal(model.predict_proba(recoded), model.predict_proba(frame))


@pytest.mark.parametrize("column", ["shop", "card"])
def test_a_new_category_counts_as_missing(fitted, column):
    model, frame = fitted
    with pytest.warns(UserWarning, match=f"'{column}' in X has no value that occurs in training"):
        new = model.predict_proba(frame.assign(**{column: "new"}))
    with pytest.warns(UserWarning, match=f"'{column}' in X is 100% missing"):
        missing = model.predict_proba(frame.assign(**{column: np.nan}))
    np.testing.assert_array_equal(new, missing)
    assert (new != model.predict_proba(frame)).any()


def test_dates_mean_the_same_in_every_unit(fitted):
    model, frame = fitted
    table = pa.table(frame)
    for kind in (pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns")):
        other = table.drop_columns("day").append_column("day", table["day"].cast(kind))
        np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(frame))


def test_named_numeric_codes_are_categories_whether_stored_as_integers_or_floats():
    X = pd.DataFrame({"code": np.array([10, 10**15 + 1, 20])[CODES]})
    model = classifier(categorical_features=["code"], strategy="per_class").fit(X, CODES)
    assert model.get_booster().feature_types == ["c"]
    np.testing.assert_array_equal(model.predict(X.astype(float)), CODES)
    by_position = classifier(categorical_features=[0], strategy="per_class").fit(
        X.to_numpy(), CODES
    )
    np.testing.assert_array_equal(by_position.predict_proba(X.to_numpy()), model.predict_proba(X))


def test_a_column_that_was_empty_in_training_is_ignored():
    X = pd.DataFrame({"it": CODES, "empty": None})
    np.testing.assert_array_equal(classifier().fit(X, CODES).predict(X.assign(empty="text")), CODES)


def test_two_level_column_names_are_names():
    X = pd.DataFrame({("a", "sum"): CODES, ("a", "max"): 0})
    np.testing.assert_array_equal(classifier().fit(X, CODES).predict(X[X.columns[::-1]]), CODES)


def test_a_unique_text_column_is_ignored():
    X, y = make_arrays(250)
    model = classifier().fit(
        pd.DataFrame(X).add_prefix("x").assign(id=np.arange(250).astype(str)), y
    )
    assert model.feature_importances_[-1] == 0


def test_names_that_xgboost_forbids():
    X = pd.DataFrame({"a[0]": CODES, "a(0)": 0, "b<1": 0})
    assert classifier().fit(X, CODES).feature_importances_.tolist() == [1, 0, 0]


def test_an_array_after_a_frame_is_matched_by_position_with_a_warning():
    X, y = make_arrays()
    model = classifier().fit(pd.DataFrame(X, columns=list("abcdef")), y)
    with pytest.warns(UserWarning, match="matched by position"):
        assert model.score(X, y) > 0.7


def test_no_rows_give_no_predictions(fitted):
    model, frame = fitted
    assert model.predict(frame[:0]).shape == (0,)
    assert model.predict_proba(frame[:0]).shape == (0, 12)


def test_thousands_of_categories_help_as_signal_and_do_no_harm_as_noise():
    rng = np.random.default_rng(0)
    class_of_shop = rng.integers(20, size=2000)
    shops = rng.integers(2000, size=30_000)
    by_shop = pd.DataFrame({"shop": shops.astype(str), "label": class_of_shop[shops]})
    model = classifier(n_estimators=10).fit(by_shop[:20_000], "label")
    assert model.score(by_shop[20_000:], "label") > 0.97

    X, y = make_arrays(30_000, 20)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(label=y)
    clean, noisy = (
        classifier(n_estimators=20).fit(each[:20_000], "label").score(each[20_000:], "label")
        for each in (frame, frame.assign(shop=shops.astype(str)))
    )
    assert noisy > clean - 0.02


def test_held_out_labels_do_not_leak_into_the_order_of_categories():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame({"id": rng.integers(5000, size=20_000).astype(str)})
    model = classifier().fit(noise, rng.integers(10, size=20_000))
    assert model.history_["accuracy"].max() < 0.13
