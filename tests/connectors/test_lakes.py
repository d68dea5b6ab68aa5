"""Listings, filters and column types of folders and tables."""

import json
import operator
import shutil
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product

import deltalake
import fsspec
import lakes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from clusters import s3_server
from fsspec.implementations.local import LocalFileSystem
from helpers import classifier

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu_connectors.files import access


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def litter(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def read(place, name="n", **options):
    batches = (b for part in open_source(place, **options).partitions for b in part.batches([name]))
    return [value for batch in batches for value in batch[name].to_pylist()]


class Moody(LocalFileSystem):
    """Listing a path that ends in `ending` fails `n_failures` times."""

    protocol = "moody"
    ending, error, n_failures, calls = (), OSError, 0, Counter()

    @classmethod
    def _strip_protocol(cls, path):
        return LocalFileSystem._strip_protocol(str(path).removeprefix("moody://"))

    def ls(self, path, detail=False, **options):
        if path.endswith(self.ending):
            self.calls[path] += 1
            if self.calls[path] <= self.n_failures:
                raise self.error("the store says no")
        return super().ls(path, detail, **options)


@pytest.fixture
def failing(monkeypatch):
    fsspec.register_implementation("moody", Moody, clobber=True)
    monkeypatch.setattr(access, "RETRY_PAUSES", (0, 0, 0))

    def fail(ending, error, n_failures=np.inf):
        Moody.ending, Moody.error, Moody.n_failures = ending, error, n_failures
        Moody.calls.clear()

    return fail


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*.parquet", "/**/*.parquet"])
@pytest.mark.parametrize("ending", ["/lake", "/k=2"])
def test_a_folder_that_fails_to_list_is_retried_and_never_passed_over(
    tmp_path, failing, pattern, ending
):
    for k in (1, 2):
        put(tmp_path / "lake" / f"k={k}" / "a.parquet", n=[k])
    url = f"moody://{tmp_path}/lake{pattern}"
    for n_failures in (1, 2, 3):
        failing(ending, ConnectionResetError, n_failures)
        assert read(url) == [1, 2]
    for error in (ConnectionResetError, PermissionError):
        failing(ending, error)
        with pytest.raises(OSError, match="Cannot open.*lake.*says no"):
            read(url)


def test_folders_that_are_not_read_need_not_be_listed(tmp_path, failing):
    for folder in ("k=1", "_temporary", "private"):
        put(tmp_path / folder / "a.parquet", n=[len(folder)])
    # A store denies the paths above a user's prefix, whether or not they exist.
    failing(("_temporary", "private", "_delta_log", ".hoodie"), PermissionError)
    assert read(f"moody://{tmp_path}/k=*/*") == read(f"moody://{tmp_path}/k=1/a.parquet") == [3]
    failing("_temporary", PermissionError)
    assert read(f"moody://{tmp_path}") == [3, 7]


@pytest.mark.parametrize("place", ["", "/t", "/t/k=1", "/t/*/*.parquet"])
@pytest.mark.parametrize("error", [PermissionError, TimeoutError])
def test_no_error_turns_a_delta_table_into_loose_files(tmp_path, failing, place, error):
    deltalake.write_deltalake(tmp_path / "t", pa.table({"n": [1], "k": [1]}), partition_by="k")
    failing("/t/_delta_log", error)
    with pytest.raises((OSError, ValueError), match="Cannot open|holds a Delta table"):
        read(f"moody://{tmp_path}{place}")
    failing("/t/_delta_log", TimeoutError, 2)
    assert read(f"moody://{tmp_path}/t") == [1]


@pytest.mark.parametrize("place", ["", "t", "t/{folder}", "t/{file}", "t/**/*.parquet"])
@pytest.mark.parametrize(
    ("title", "log", "file"),
    [
        ("Hudi", ".hoodie/hoodie.properties", "2024/01/a.parquet"),
        ("Iceberg", "metadata/v1.metadata.json.gz", "data/a.parquet"),
        ("Paimon", "snapshot/snapshot-1", "k=1/bucket-0/a.parquet"),
        ("Spark streaming", "_spark_metadata/0", "k=1/a.parquet"),
        ("Hive", "_orc_acid_version", "delta_0000002_0000002_0000/a.parquet"),
        ("DuckLake", "_none", f"main/ducklake-{'0' * 36}.parquet"),
    ],
)
def test_tables_of_other_formats_are_refused(tmp_path, title, log, file, place):
    put(tmp_path / "t" / file, n=[1])
    litter(tmp_path / "t" / log)
    with pytest.raises(ValueError, match=f"holds an? .*{title} table"):
        open_source(tmp_path / place.format(file=file, folder=file.rpartition("/")[0]))


def test_a_stream_that_spark_wrote_as_text_is_refused(tmp_path):
    litter(tmp_path / "a.json", '{"n": 1}')
    litter(tmp_path / "_spark_metadata" / "0")
    with pytest.raises(ValueError, match="holds a Spark streaming table"):
        open_source(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_hidden_files_break_nothing(tmp_path, pattern):
    put(tmp_path / "_k=1" / "a.parquet", n=[1])
    for name in (
        *("._k=1", "_k=1/.a=1.parquet.crc", "_k=1/_started=1", ".old=1/a.parquet", "Thumbs.db"),
        *("~$notes.xlsx", "_k=1/b.parquet._COPYING_", f".Trash/t/_delta_log/{0:020}.json"),
    ):
        litter(tmp_path / name)
    (tmp_path / ".latest").symlink_to(tmp_path / "gone")
    assert read(tmp_path / pattern) == read(tmp_path / pattern, "_k") == [1]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_delta_checkpoint_that_was_cut_short_is_passed_over(tmp_path, kept):
    for n in (1, 2, 3):
        deltalake.write_deltalake(tmp_path, pa.table({"n": [n]}), mode="overwrite")
        deltalake.DeltaTable(tmp_path).create_checkpoint()
    log = tmp_path / "_delta_log"
    (log / f"{0:020}.json").unlink()

    def cut(version):
        data = (file := log / f"{version:020}.checkpoint.parquet").read_bytes()
        file.write_bytes(data[: int(kept * len(data))])

    cut(2)
    assert read(tmp_path) == [3]
    cut(1), cut(0)
    with pytest.raises(ValueError, match="Delta table.*cannot be opened"):
        read(tmp_path)


def test_deltas_log_decides_partition_values_and_its_names_ignore_case(tmp_path):
    rows = pa.table({"n": [1, 2], "k": ["x", "y"]})
    deltalake.write_deltalake(tmp_path, rows, partition_by="k")
    for n, key in ((1, "x"), (2, "y")):
        put(next(tmp_path.glob(f"k={key}/*")), N=[n], k=["stale"], dropped=[0])
    commit = tmp_path / "_delta_log" / f"{0:020}.json"
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for action in actions:
        if action.get("add", {}).get("partitionValues") == {"k": "y"}:
            action["add"]["partitionValues"]["k"] = ""
    commit.write_text("\n".join(map(json.dumps, actions)))
    assert open_source(tmp_path).columns == ("n", "k")
    assert dict(zip(read(tmp_path), read(tmp_path, "k"), strict=True)) == {1: "x", 2: None}
    assert read(tmp_path, filters=[("k", "=", "x"), ("n", ">", 0)]) == [1]


RISING = {
    "integers": [-1, 9, 10],
    "long": [2**53, 2**53 + 1, 2**53 + 2],
    "text": ["a", "b c", "d"],
    "digits": ["1", "2", "3"],
    "floats": [0.1, 9.5, 10.25],
    "decimals": [Decimal("0.10"), Decimal("9.50"), Decimal("10.00")],
    "booleans": [False, True, True],
    "dates": [date(2024, 1, day) for day in (1, 9, 10)],
    "instants": [datetime(2024, 1, 1, hour) for hour in (0, 9, 10)],
    "moments": [datetime(2024, 1, 1, microsecond=count) for count in (100, 200, 300)],
    "zoned": [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (0, 9, 10)],
}
OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": operator.eq,
    "not in": operator.ne,
}


@pytest.mark.filterwarnings("ignore:.*lacks the columns")
@pytest.mark.parametrize(
    "layout",
    ["column", "dictionary", "folders", "Delta", pytest.param("logs", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("kind", RISING)
def test_every_operator_agrees_with_python_and_leaves_missing_values_out(tmp_path, kind, layout):
    keys = RISING[kind]
    rows, places = pa.table({"n": range(4), "k": [*keys, None]}), [tmp_path]
    if layout == "folders":
        pq.write_to_dataset(rows, tmp_path, ["k"])
    elif layout == "Delta":
        deltalake.write_deltalake(tmp_path, rows, partition_by="k")
    elif layout == "logs":  # a file for each row, which its statistics describe exactly
        places = [lakes.catalog(tmp_path).create_table("db.t", rows.schema), tmp_path / "delta"]
        for row in map(rows.slice, range(4), [1] * 4):
            places[0].append(row)
            deltalake.write_deltalake(places[1], row, mode="append")
    else:
        put(tmp_path / "lacking.parquet", n=[4])
        column = rows["k"].dictionary_encode() if layout == "dictionary" else rows["k"]
        put(tmp_path / "whole.parquet", n=rows["n"], k=column)
    for place, (sign, test) in product(places, OPERATORS.items()):
        condition = ("k", sign, {keys[1]} if "in" in sign else keys[1])
        expected = [n for n, key in enumerate(keys) if test(key, keys[1])]
        # With the second list, no file can be ruled out by its folder.
        assert sorted(read(place, filters=[[condition], [("n", "<", 0)]])) == expected, sign
        if expected:
            assert sorted(read(place, filters=[condition])) == expected, sign


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (["01", "02"], 2),
        (["1", "2"], "2"),
        (["1", "2"], 2.0),
        (["2024-01-01", "2024-01-02"], "2024-01-02"),
        (["2024-01-01", "2024-01-02"], pd.Timestamp("2024-01-02")),
        (["False", "True"], True),
        (pa.array([0.2, 0.1], pa.float32()), 0.1),
        (pa.array([Decimal("0.20"), Decimal("0.10")]), 0.1),
        (pa.array([1, 2**64 - 1], pa.uint64()), 2**64 - 1),
        (pa.array([2**64 - 1, 1], pa.uint64()), 1),
        (pa.array([1, 2], pa.int8()), np.int64(2)),
        (pa.array([date(2024, 1, 1), date(2024, 1, 2)]), "2024-01-02"),
        (pa.array([date(2024, 1, 1), date(9999, 12, 31)]), datetime(9999, 12, 31)),
        (pa.array(["a", "b"], pa.string_view()), "b"),
    ],
    ids=str,
)
def test_a_value_need_not_have_the_exact_type(tmp_path, keys, value):
    if isinstance(keys, list):
        for n, key in enumerate(keys):
            put(tmp_path / f"k={key}" / "a.parquet", n=[n])
    else:
        put(tmp_path / "a.parquet", n=[0, 1], k=keys)
    for sign, expected in (("==", 1), ("in", 1), ("!=", 0), ("not in", 0)):
        filters = [("k", sign, [value] if "in" in sign else value)]
        assert read(tmp_path, filters=filters) == [expected]


def test_keys_that_are_integers_are_never_compared_as_text(tmp_path):
    for k in (6, 10):
        put(tmp_path / f"k={k}" / "a.parquet", n=[k])
    assert read(tmp_path, filters=[("k", ">", "7")]) == [10]


def test_odd_filters(tmp_path):
    put(tmp_path / "k=1" / "a.parquet", n=[0, 1, 2], x=[1.0, np.nan, None])
    assert read(tmp_path, filters=[("x", "!=", 2)]) == [0]
    assert read(tmp_path, filters=[("x", "in", [None])]) == [1, 2]
    assert read(tmp_path, filters=[("n", "in", np.array([1.0, 1.5]))]) == [1]
    assert read(tmp_path, filters=[("n", "not in", [])]) == [0, 1, 2]
    for condition, message in (
        (("n", "in", "12"), "needs a list of values"),
        (("n", "==", [1]), "needs one value"),
        (("n", "like", 1), "The operators are"),
        (("n", "in", ["1"]), "do not fit the types"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            read(tmp_path, filters=[condition])
    put(tmp_path / "outside.parquet", n=[3, 4], x=[0, 0], k=[1, 2])
    with pytest.warns(UserWarning, match="lacks the columns"):
        assert read(tmp_path, filters=[("k", "==", 1)]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "keys",
    [
        *(RISING[kind][:2] for kind in ("dates", "instants", "zoned", "digits", "floats")),
        [False, True],
        ["2024-01-01", "2024-01-02"],
    ],
    ids=str,
)
def test_keys_have_the_types_of_the_frame_that_was_written(tmp_path, keys):
    frame = pd.DataFrame({"k": keys * 20, "label": ["a", "b"] * 20})
    frame.to_parquet(tmp_path, partition_cols=["k"])
    assert list(dict.fromkeys(read(tmp_path, "k"))) == keys
    for trained, scored in ((tmp_path, frame), (frame, tmp_path)):
        assert classifier(n_estimators=3).fit(trained, "label").score(scored, "label") == 1


def test_sparks_timestamps_reach_the_year_9999(tmp_path):
    ends = [datetime(1500, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"n": ends}), tmp_path / "a.parquet", **options)
    assert read(tmp_path) == ends


def test_128_bit_integers_fail_only_where_they_are_used(tmp_path):
    (tmp_path / "k=1").mkdir()
    frame = pl.DataFrame({"id": pl.Series([1, 2], dtype=pl.Int128), "n": [3, 4]})
    frame.write_parquet(tmp_path / "k=1" / "a.parquet")
    assert (read(tmp_path), read(tmp_path, "k")) == ([3, 4], [1, 1])
    with pytest.raises(OSError, match="a.parquet.*'id' has 128-bit integers"):
        read(tmp_path, "id")


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 2)], ids=str)
@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather])
def test_lists_pass_through(tmp_path, kind, write):
    rows = pa.table({"v": pa.array([[1, 2], [3, None]], kind), "n": [0, 1]})
    (tmp_path / "k=1").mkdir()
    write(rows, tmp_path / "k=1" / ("a.parquet" if write is pq.write_table else "a.arrow"))
    [batch] = open_source(tmp_path, filters=[("n", "in", [1])]).partitions[0].batches(["v"])
    assert (batch["v"].type, batch["v"].to_pylist()) == (kind, [[3, None]])
    assert read(tmp_path, "k") == [1, 1]


@pytest.mark.parametrize("place", ["", "k=1", "*/*.parquet", "**"])
def test_an_archive_whose_folders_have_entries_of_their_own(tmp_path, place):
    put(tmp_path / "lake" / "k=1" / "a.parquet", n=[1])
    archive = shutil.make_archive(tmp_path / "lake", "zip", tmp_path / "lake")
    assert read(f"zip://{place}::{archive}") == [1]


@pytest.mark.slow
def test_the_objects_that_mark_folders_on_s3(tmp_path):
    put(tmp_path / "a.parquet", n=[1])
    with s3_server() as options:
        s3 = fsspec.filesystem("s3", **options)
        s3.put_file(tmp_path / "a.parquet", "lake/t/k=1/a.parquet")
        for marker in ("t/", "t/k=1/", "t/k=2/"):
            s3.call_s3("put_object", Bucket="lake", Key=marker, Body=b"")
        for place in ("", "t", "t/*", "t/*/*.parquet", "**/*.parquet"):
            assert read(f"s3://lake/{place}", storage_options=options) == [1]


@pytest.mark.slow
def test_an_object_that_another_client_replaces_on_s3_is_noticed():
    with s3_server() as options:
        writer = fsspec.filesystem("s3", skip_instance_cache=True, **options)
        writer.pipe_file("lake/t/a.csv", b"n\n1\n")
        source = open_source("s3://lake/t", storage_options=options)
        assert read(source) == [1]
        writer.pipe_file("lake/t/a.csv", b"n\n2\n")
        with pytest.raises(ValueError, match="a.csv' has changed since it was opened"):
            read(source)
