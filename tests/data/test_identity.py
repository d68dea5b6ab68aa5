"""A category or a label keeps its exact value from any source to the model and back."""

import datetime as dt
import tempfile
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from helpers import classifier
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_xgbgpu import load_model, open_source
from sklearn_xgbgpu._data.kinds.categories import Category
from sklearn_xgbgpu._data.names import as_text
from sklearn_xgbgpu._model import migrations

ID = 7_100_000_000_000_000_001
NOON = dt.datetime(2023, 5, 17, 12)
TWO = np.arange(60) % 2


def neighbours(low, high, convert=int):
    """Three values in a row, which any rounding would merge."""
    starts = st.one_of(st.integers(low, high - 2), st.sampled_from([low, high - 2]))
    return starts.map(lambda start: [convert(start + step) for step in (1, 0, 2)])


def of(kind, lists):
    return lists.map(lambda values: pa.array(values, kind))


def distinct(values):
    return st.lists(values, min_size=3, max_size=3, unique=True)


def ticks(kind, low, high):
    return of(f"int{kind.bit_width}", neighbours(low, high)).map(lambda array: array.view(kind))


def decimals(digits, scale):
    most = 10**digits - 1
    return of(
        pa.decimal128(digits, scale), neighbours(-most, most, lambda n: Decimal(f"{n}E-{scale}"))
    )


VALUES = {
    "int8": of(pa.int8(), neighbours(-128, 127)),
    "int64": of(pa.int64(), neighbours(-(2**63), 2**63 - 1)),
    "uint64": of(pa.uint64(), neighbours(2**63 - 2, 2**64 - 1)),
    "whole float": of(pa.float64(), neighbours(-(2**52), 2**52, float)),
    "fraction": of(pa.float64(), neighbours(1, 10**12, lambda n: n / 10**13)),
    "whole decimal": decimals(38, 0),
    "decimal": decimals(30, 12),
    "text": of(pa.string(), distinct(st.text("01.e+ aAé", max_size=3))),
    "bytes": of(pa.binary(), distinct(st.binary(max_size=2))),
    "date": ticks(pa.date32(), -700_000, 2_900_000),
    "seconds": ticks(pa.timestamp("s"), 0, 4 * 10**9),
    "nanoseconds": ticks(pa.timestamp("ns"), -(10**18), 4 * 10**18),
    "zoned": ticks(pa.timestamp("us", "Asia/Tokyo"), 0, 4 * 10**15),
    "duration": ticks(pa.duration("ns"), -(10**18), 10**18),
    "time": ticks(pa.time64("us"), 0, 86_399_999_999),
}


def objects(table):
    return pd.DataFrame({"it": pd.Series(table["it"].to_pylist(), dtype=object)})


def file(write, suffix):
    def written(table, folder):
        write(table, path := Path(folder, f"{uuid.uuid4().hex}.{suffix}"))
        return path

    return written


SOURCES = {
    "arrow": lambda table, _: table,
    "dictionary": lambda table, _: pa.table({"it": table["it"].dictionary_encode()}),
    "stream": lambda table, _: table.to_reader(7),
    "pandas": lambda table, _: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda table, _: objects(table),
    "categorical": lambda table, _: objects(table).astype("category"),
    "dicts": lambda table, _: table.to_pylist(),
    "polars": lambda table, _: pl.from_arrow(table),
    "parquet": file(pq.write_table, "parquet"),
    "feather": file(pyarrow.feather.write_feather, "arrow"),
}
LABELS = {
    "arrow": lambda labels: labels,
    "list": pa.Array.to_pylist,
    "pandas": pa.Array.to_pandas,
    "index": lambda labels: pd.Index(labels.to_pandas()),
    "numpy": lambda labels: labels.to_pandas().to_numpy(),
    "polars": pl.from_arrow,
}


@pytest.mark.filterwarnings("ignore:y has both")
@pytest.mark.parametrize("kind", VALUES)
@settings(max_examples=8)
@given(data=st.data())
def test_values_are_told_apart_and_come_back_from_any_source_alone_or_in_a_batch(kind, data):
    categories = data.draw(VALUES[kind])
    labels = data.draw(VALUES["text" if kind == "fraction" else kind])
    first, later = (SOURCES[data.draw(st.sampled_from(list(SOURCES)))] for _ in range(2))
    as_labels = LABELS[data.draw(st.sampled_from(list(LABELS)))]
    codes = np.arange(30) % 3
    with tempfile.TemporaryDirectory() as folder:
        X, y = first(pa.table({"it": categories.take(codes)}), folder), labels.take(codes)
        model = classifier(categorical_features=["it"], n_jobs=1).fit(X, as_labels(y))
        model.save_model(Path(folder, "model.ubj"))
        model = load_model(Path(folder, "model.ubj"))
        rows = pa.table({"it": categories.take([None, *codes[:12].tolist()])})
        assert pd.Series(model.predict(later(rows, folder))[1:]).tolist() == y[:12].to_pylist()
        alone = [model.predict_proba(later(rows[row : row + 1], folder))[0] for row in range(4)]
        np.testing.assert_array_equal(alone, model.predict_proba(later(rows, folder))[:4])
        assert model.score(later(rows[1:], folder), y[:12]) == 1


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("1", [[1], [1.0], [True], [Decimal("1.000")], pa.array([1], pa.decimal32(3, 1))]),
        ("0", [[0], [-0.0], [Decimal("0E-10")]]),
        ("100", [[100], [Decimal("100.00")], pa.array([Decimal(100)], pa.decimal128(3, -2))]),
        ("-0.00000012", [[-1.2e-7], np.float32([-1.2e-7]), [Decimal("-0.000000120")]]),
        (str(2**63), [np.uint64([2**63]), [2.0**63], [Decimal(2**63)]]),
        ("86400", [[dt.date(1970, 1, 2)], np.array(["1970-01-02"], "M8[ns]")]),
        (
            "1.5",
            [np.array([1500], "m8[ms]"), [dt.timedelta(seconds=1.5)], [dt.time(0, 0, 1, 500000)]],
        ),
    ],
)
def test_equal_values_have_one_name_in_every_type(name, arrays):
    assert [as_text(pa.array(array))[0].as_py() for array in arrays] == [name] * len(arrays)


def test_a_fraction_is_found_again_after_a_change_of_precision():
    X = pd.DataFrame({"rate": np.array([0.123456789, 0.7])[TWO]})
    narrow = X.astype("float32")
    for before, after in ((X, narrow), (narrow, narrow.astype(float))):
        assert classifier(categorical_features=["rate"]).fit(before, TWO).score(after, TWO) == 1


def test_an_older_model_finds_its_categories_under_their_rounded_names():
    older = {"name": "it", "family": "a date", "categories": ["19494", "19494.5"]}
    lifted = Category.from_json(migrations._column_to_3(older))
    for column in (lifted, Category.from_json(lifted.to_json())):
        assert column.encode(pa.array([NOON, NOON.replace(hour=0)]), "X").tolist() == [1, 0]


@pytest.mark.parametrize(
    "pair",
    [
        [dt.date(2023, 5, 17), NOON],
        [NOON, dt.date(2023, 5, 17)],
        [np.datetime64("2023-05-17"), np.datetime64("2023-05-17T12")],
        [pd.Period("2023-05"), pd.Period("2023-06")],
        [np.timedelta64(1, "h"), dt.timedelta(minutes=61)],
        [True, 2],
        [Decimal("0.1"), 0.2],
        [ID, 1.0],
        [2**64, 2**64 + 1],
        [-1, 2**63],
    ],
    ids=str,
)
def test_objects_of_mixed_types_mean_in_a_batch_what_they_do_alone(pair):
    X = pd.DataFrame({"it": pd.Series(pair * 30, dtype=object)})
    model = classifier(categorical_features=["it"]).fit(X, TWO)
    assert [model.predict(X[row : row + 1])[0] for row in (0, 1)] == [0, 1]
    assert model.score(X, TWO) == 1


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ([NOON, NOON.replace(tzinfo=dt.UTC)], "with a time zone and values without"),
        ([dt.time(1, tzinfo=dt.UTC)] * 2, "times of day with a time zone"),
        ([NOON, 5], "datetime and int"),
        (["a", b"a"], "bytes and str"),
        ([ID, float(ID)], "float and int"),
    ],
)
def test_objects_that_no_type_can_hold_are_refused(pair, message):
    with pytest.raises((TypeError, ValueError), match=f"'it' .*{message}"):
        classifier().fit(pd.DataFrame({"it": pd.Series(pair * 30, dtype=object)}), TWO)


@pytest.mark.parametrize(
    "make",
    [
        lambda ids: [[each, 0.5] for each in ids],
        lambda ids: np.ma.masked_equal([[each or 0, 1] for each in ids], 0),
        lambda ids: pd.DataFrame({0: pd.array(ids, "Int64"), 1: 0.5}),
        lambda ids: pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128)}),
        lambda ids: pl.DataFrame({"id": pl.Series(ids, dtype=pl.Object)}),
        lambda ids: pd.DataFrame({"id": pd.arrays.SparseArray(np.array(ids, object))}),
    ],
    ids=["lists", "masked", "nullable", "int128", "polars objects", "sparse"],
)
def test_long_ids_survive_floats_and_nulls_beside_them(make):
    model = classifier(categorical_features=[0]).fit(make([ID, ID + 1] * 30), TWO)
    assert model.predict(make([ID, ID + 1, None]))[:2].tolist() == [0, 1]


@pytest.mark.parametrize(("first", "kind"), [(ID, "float64"), (2**24, "float32")])
def test_ids_that_were_rounded_before_we_saw_them_are_noticed(first, kind):
    X = pd.DataFrame({"id": first + TWO})
    model = classifier(categorical_features=["id"]).fit(X, X["id"].tolist())
    rounded = X.astype(kind)
    with pytest.raises(ValueError, match=f"'id' in X holds floats.*{first // 10}. has become"):
        model.predict(rounded[1:2])
    with pytest.raises(ValueError, match="label holds floats"):
        model.score(X, rounded["id"])
    with pytest.warns(UserWarning, match="'id' in X holds floats so large"):
        model.fit(rounded, TWO)
    with pytest.warns(UserWarning, match="y in X holds floats so large"):
        model.fit(X, rounded["id"] * TWO.astype(kind))


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        ([False, True], [0, 2], [0, 1, 2]),
        ([ID, ID + 1], [1.0, 2.0], [1, 2, ID, ID + 1]),
        ([Decimal(ID), Decimal(ID + 1)], [1.0, 1.0], [1, ID, ID + 1]),
        (np.uint64([1, 2**63]), [1, 2], [1, 2, 2**63]),
        (np.uint64([1, 2**63]), [1, -2], [-2, 1, 2**63]),
        ([0.0, 1.0], [-0.0, 1.0], [0, 1]),
        ([NOON.date()] * 2, [NOON] * 2, [NOON.replace(hour=0), NOON]),
    ],
    ids=str,
)
def test_files_may_store_the_label_in_different_types(first, second, classes, tmp_path):
    for index, labels in enumerate((first, second)):
        table = pa.table({"x": TWO + 2 * index, "label": pa.array(labels).take(TWO)})
        pq.write_table(table, tmp_path / f"{index}.parquet")
    model = classifier().fit(tmp_path, "label")
    assert model.classes_.tolist() == classes
    assert model.score(tmp_path, "label") == 1


@pytest.mark.parametrize(
    "labels",
    [
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        np.array([1, 2], "M8[ns]"),
        np.array(["2023-01", "2023-02"], "M8[M]"),
        np.array([1, 2], "m8[h]"),
        np.array([1, 2], ">i4"),
    ],
    ids=str,
)
def test_rarer_labels_come_back_and_take_weights(labels, tmp_path):
    y = np.array(labels)[TWO]
    model = classifier(class_weight={pd.Series(y.astype(y.dtype.newbyteorder("=")))[0]: 2})
    model.fit(TWO[:, None], y, X_val=TWO[:, None], y_val=y).save_model(tmp_path / "model.ubj")
    loaded = load_model(tmp_path / "model.ubj")
    assert (loaded.predict(TWO[:, None]) == y).all()
    assert loaded.class_weight == model.class_weight


def test_a_masked_label_is_missing():
    with pytest.raises(ValueError, match="y has 20 missing"):
        classifier().fit(TWO[:, None], np.ma.masked_equal(np.arange(60) % 3, 2))


def test_a_file_whose_text_column_is_all_nan_has_no_type_of_its_own(tmp_path):
    for name, shops in (("a", np.full(60, np.nan)), ("b", np.array(["x", "y"])[TWO])):
        pq.write_table(pa.table({"shop": shops, "label": TWO}), tmp_path / f"{name}.parquet")
    assert classifier().fit(tmp_path, "label").score(tmp_path / "b.parquet", "label") == 1


def test_dates_and_their_iso_text_stand_in_for_each_other():
    text = pd.DataFrame({"day": np.array(["2023-05-17", "2023-05-18"])[TWO]})
    dates = text.apply(pd.to_datetime)
    assert classifier().fit(text, TWO).score(dates, TWO) == 1
    assert classifier().fit(dates, TWO).score(text, TWO) == 1
    zoned = classifier().fit(dates.assign(day=dates["day"].dt.tz_localize("UTC")), TWO)
    assert zoned.predict([{"day": "2023-05-17T20:00:00-04:00"}]).tolist() == [1]
    with pytest.raises(ValueError, match="'day' was a date with a time zone.*is text"):
        zoned.predict(text)


def test_a_polars_column_that_is_not_used_is_not_converted():
    model = classifier().fit(pl.DataFrame({"x": TWO}), TWO)
    nested = pl.Series([[1]] * 60, dtype=pl.List(pl.Int128))
    assert model.score(pl.DataFrame({"ids": nested, "x": TWO}).lazy(), TWO) == 1


@pytest.mark.parametrize(
    "other", [pa.array([1, 2]), pa.array([-1, 2]), pa.array([1.0, 2.0])], ids=["+", "-", "float"]
)
def test_split_label_joins_files_of_different_types_exactly(other, tmp_path):
    long = pa.array([2**63 + 1, 2**63 + 2], pa.uint64())
    for index, labels in enumerate([long, other]):
        pq.write_table(pa.table({"x": [0, 1], "label": labels}), tmp_path / f"{index}.parquet")
    _, y = open_source(tmp_path).split_label("label")
    assert y.tolist() == long.to_pylist() + other.to_pylist()


def test_labels_that_are_times_of_day_end_at_microseconds():
    whole, finer = (
        pa.table({"x": TWO, "when": pa.array(TWO * step, pa.time64("ns"))}) for step in (1000, 1)
    )
    assert classifier().fit(whole, "when").classes_[1] == dt.time(microsecond=1)
    with pytest.raises(ValueError, match="'when' has times of day with nanoseconds"):
        classifier().fit(finer, "when")
    with pytest.raises(ValueError, match="'when' has times of day with nanoseconds"):
        open_source(finer).split_label("when")


def test_shuffled_rows_name_a_column_that_no_type_can_hold(tmp_path):
    for index, ids in enumerate([[2**60 + 1, 2**60 + 2], [1.0, 2.0]]):
        pq.write_table(pa.table({"id": ids, "label": [0, 1]}), tmp_path / f"{index}.parquet")
    X, y = open_source(tmp_path).split_label("label")
    with pytest.raises(ValueError, match=r"\['id'\] differ in type.*0.parquet"):
        classifier().fit(X[::-1], y[::-1])
