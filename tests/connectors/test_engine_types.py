"""A column means the same in an engine's file as in its frame."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from clusters import on
from helpers import classifier
from sklearn.model_selection import KFold, cross_val_score

from sklearn_xgbgpu import open_source

Y = np.arange(60) % 3
SHOPS = np.array(["tea shop", "fuel stop", "café"])[Y].tolist()


def fit(X, y="y", **arguments):
    return classifier(backend="local", n_estimators=5, **arguments).fit(X, y)


def read(rows, name):
    batches = (batch for part in open_source(rows).partitions for batch in part.batches([name]))
    return [value for batch in batches for value in batch[name].to_pylist()]


def assert_one_model(one, other, **arguments):
    first, second = fit(one, **arguments), fit(other, **arguments)
    assert first.score(other, "y") == second.score(one, "y") == 1
    np.testing.assert_array_equal(first.predict_proba(other), second.predict_proba(one))


def test_duckdbs_intervals_and_uuids(tmp_path):
    path = str(tmp_path / "rows.parquet")
    rows = duckdb.sql(
        "SELECT i % 3 y, [INTERVAL '1 month 2 days 3.5 seconds', INTERVAL 9 HOUR, NULL][y + 1] w,"
        " md5(y::TEXT)::UUID AS id FROM range(60) t(i)"
    )
    rows.write_parquet(path)
    expected = [timedelta(days=32, seconds=3.5), timedelta(hours=9), None] * 20
    assert read(path, "w") == read(rows, "w") == expected
    assert read(pa.table(rows)[1:], "w") == expected[1:]
    for name in ("w", "id"):
        assert_one_model(*(open_source(each, columns=[name, "y"]) for each in (path, rows)))


def written_by_spark(path, table, **types):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        writer.write_table(table)
        noted = json.dumps({"type": "struct", "fields": fields})
        writer.add_key_value_metadata({"org.apache.spark.sql.parquet.row.metadata": noted})
    return path


def test_sparks_timestamps_and_intervals(tmp_path):
    times = [datetime(2024, 5, 1 + day, tzinfo=UTC) for day in Y]
    frame = pa.table({"t": times, "w": [timedelta(hours=int(n)) for n in Y], "y": Y})
    path = written_by_spark(
        tmp_path / "a.parquet", frame, t="timestamp", w="interval day to second"
    )
    assert (read(path, "t"), read(path, "w")) == (times, frame["w"].to_pylist())
    assert_one_model(path, frame)
    # As pandas reads that file, and as models of earlier releases know it.
    assert fit(pd.read_parquet(path)).score(path, "y") == 1


@pytest.mark.slow
@pytest.mark.cluster
@on("spark")
def test_the_files_of_spark_itself(cluster, tmp_path):
    frame = cluster.spark.range(60, numPartitions=1).selectExpr(
        "id % 3 AS y", "timestamp_seconds(id % 3 * 9000) AS t", "make_dt_interval(id % 3) AS w"
    )
    frame.write.parquet(path := str(tmp_path / "rows"))
    assert [read(path, name) for name in "tw"] == [read(frame, name) for name in "tw"]
    assert_one_model(path, frame.toArrow())


@pytest.mark.parametrize("named", [None, ["shop"]], ids=["found", "named"])
def test_strings_that_are_stored_as_bytes(tmp_path, named):
    as_bytes = pa.table({"shop": pa.array(SHOPS).cast(pa.binary()), "y": Y})
    pq.write_table(as_bytes, path := tmp_path / "data.0.parq")
    arguments = {"text_features": named} if named else {}
    assert_one_model(path, pa.table({"shop": SHOPS, "y": Y}), **arguments)
    assert_one_model(path, as_bytes, **arguments)


def test_bytes_that_are_no_text_stay_apart():
    ids = [uuid.UUID(int=2**127 + int(n)).bytes for n in Y]
    assert_one_model(*(pa.table({"id": pa.array(ids, t), "y": Y}) for t in (None, pa.binary(16))))


def test_impalas_labels_are_text(tmp_path):
    table = pa.table({"x": Y, "y": pa.array(SHOPS).cast(pa.binary())})
    pq.write_table(table, path := tmp_path / "data.0.parq", store_schema=False)
    assert fit(path).classes_.tolist() == sorted({shop.encode() for shop in SHOPS})
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp-arrow", b"impala           "))
    assert fit(path).classes_.tolist() == sorted(set(SHOPS))


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([Decimal(int(n)) for n in Y], pa.decimal128(38, 0)),
        pa.array([Decimal(int(n)) for n in Y], pa.decimal128(9, 2)),
        pa.array(SHOPS).cast(pa.binary()),
        pa.array([uuid.UUID(int=int(n)) for n in Y]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_scikit_learn_can_score_the_labels_of_a_lake(tmp_path, labels):
    pq.write_table(pa.table({"x": Y, "y": labels}), tmp_path / "a.parquet")
    X, y = open_source(tmp_path).split_label("y")
    scores = cross_val_score(classifier(), X, y, cv=2, scoring="recall_macro", error_score="raise")
    assert scores.tolist() == [1, 1]


def test_whole_decimals_give_the_classes_of_integers():
    labels = pa.array([Decimal(int(n)) for n in Y], pa.decimal128(38, 0))
    assert fit(pa.table({"x": Y + 0.5, "y": labels})).classes_.dtype == np.int64


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Binary], ids=str)
def test_a_sweep_over_the_views_that_polars_writes(tmp_path, kind):
    pl.DataFrame({"shop": SHOPS, "y": Y}).cast({"shop": kind}).write_ipc(tmp_path / "a.arrow")
    X, y = open_source(tmp_path).split_label("y")
    assert fit(X[::-1], y[::-1]).score(X[::2], y[::2]) == 1
    assert cross_val_score(classifier(), X, y, cv=KFold(2), error_score="raise").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pc.run_end_encode(pa.array(["a", "a", "b"])), ["a", "a", "b"]),
        (pa.array(["1", "[]"], pa.json_()), ["1", "[]"]),
    ],
    ids=["runs", "JSON"],
)
def test_arrows_newer_types(column, expected):
    [batch] = open_source(pa.table({"a": column})).partitions[0].batches(["a"])
    assert batch["a"].equals(pa.array(expected))


@pytest.mark.parametrize("vector", [list, tuple, np.array])
@pytest.mark.parametrize("row", [list, tuple])
def test_rows_as_lists_may_hold_a_vector(row, vector):
    vectors = 4 * np.eye(3)[Y] + np.random.default_rng(0).normal(0, 0.1, (60, 3))
    rows = [row(["ab"[n % 2], n % 5, vector(own.tolist())]) for n, own in enumerate(vectors)]
    rows[0] = row([*rows[0][:2], None])
    assert fit(rows, Y).score(rows[1:], Y[1:]) == 1
    with pytest.raises(ValueError, match="rows of X do not all have the same length"):
        fit([*rows[1:], rows[0][:2]], Y)


def test_the_label_cannot_be_its_own_feature(tmp_path):
    frame = pd.DataFrame({"x": Y + 0.5, "account": SHOPS})
    frame.to_parquet(path := tmp_path / "rows.parquet")
    polars, lazy = pl.from_pandas(frame), dask.dataframe.from_pandas(frame, 2)
    for X, y in (
        (frame, frame["account"]),
        (frame, frame["account"].astype("category")),
        (path, frame["account"]),
        (polars, polars["account"]),
        (lazy, lazy["account"]),
    ):
        with pytest.raises(ValueError, match="'account' is both y and a feature"):
            fit(X, y)
    with pytest.warns(UserWarning, match="'account' of X equals y in every row"):
        fit(frame, frame["account"].to_numpy())
    assert fit(frame, frame["x"] > 1).score(frame, Y > 0) == 1
