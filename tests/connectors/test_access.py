"""How much is read from a store, and what happens when it fails or its files change."""

import os
import socket
import threading
from collections import Counter
from datetime import date, datetime

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile
from helpers import classifier, make_frame

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu_connectors.files import access, parquet

FRAME = make_frame(3000, n_classes=3).assign(n=range(3000))


class Store(DirFileSystem):
    """A local folder that is read by ranges, as an object store is. `check` sees each call."""

    protocol, cachable, root, counts = "store", False, "", Counter()

    def __init__(self):
        super().__init__(Store.root, LocalFileSystem())

    @staticmethod
    def check(call, path):
        pass

    def ls(self, path, detail=True, **options):
        self.check("list", path)
        return super().ls(path, detail, **options)

    def open(self, path, mode="rb", **options):
        return StoreFile(self, path, **options)


class StoreFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        Store.counts["calls"] += 1
        Store.check("read", self.path)
        data = self.fs.cat_file(self.path, start, end)
        Store.counts["bytes"] += len(data)
        return data


@pytest.fixture(autouse=True)
def _store(tmp_path, monkeypatch):
    fsspec.register_implementation("store", Store, clobber=True)
    monkeypatch.setattr(Store, "root", str(tmp_path))
    monkeypatch.setattr(access, "RETRY_PAUSES", (0, 0, 0))
    Store.counts.clear()


def table_of(source, n_threads=1):
    parts = source.partitions
    return pa.concat_tables(
        pa.table(b) for p in parts for b in p.batches(source.columns, n_threads)
    )


@pytest.mark.parametrize(
    ("name", "most"), [("rows.parquet", 1), ("rows.csv", 2), ("rows.csv.gz", 2), ("rows.jsonl", 2)]
)
def test_opening_and_one_read_fetch_no_more_than_they_must(tmp_path, name, most, monkeypatch):
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 500)
    {
        "parquet": lambda path: FRAME.to_parquet(path, row_group_size=500),
        "csv": FRAME.to_csv,
        "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    }[name.split(".")[1]](tmp_path / name)
    assert table_of(open_source(f"store://{name}"))["n"].to_pylist() == list(range(3000))
    assert 0.9 * most < Store.counts["bytes"] / (tmp_path / name).stat().st_size <= most


def test_row_groups_that_a_filter_rules_out_are_not_fetched(tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet", row_group_size=300)
    source = open_source("store://rows.parquet", filters=[("n", ">=", 2690), ("n", "!=", 2700)])
    assert table_of(source)["n"].to_pylist() == [*range(2690, 2700), *range(2701, 3000)]
    assert Store.counts["bytes"] < 0.3 * (tmp_path / "rows.parquet").stat().st_size


@pytest.mark.parametrize("as_value", [str, date.fromisoformat, datetime.fromisoformat])
@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("ns"), pa.timestamp("ms", "UTC")])
def test_a_range_of_dates_rules_out_row_groups_that_have_gaps(tmp_path, kind, as_value):
    days = [day for year in range(2020, 2024) for day in (datetime(year, 3, 1), None)]
    pq.write_table(pa.table({"day": pa.array(days).cast(kind)}), tmp_path / "a", row_group_size=2)
    filters = [("day", ">=", as_value("2021-01-01")), ("day", "<", as_value("2022-01-01"))]
    if as_value is str and kind == pa.timestamp("ms", "UTC"):
        filters = [(name, sign, f"{day}T00:00Z") for name, sign, day in filters]
    [partition] = open_source(tmp_path / "a", filters=filters).partitions
    assert partition.content.rows.indices == [1]


@pytest.mark.parametrize("place", ["store://", "{}/"])
def test_one_row_group_is_decoded_on_several_threads(tmp_path, place, monkeypatch):
    rows = pd.concat([FRAME] * 3, ignore_index=True)
    rows.to_parquet(tmp_path / "rows.parquet")
    source = open_source(place.format(tmp_path) + "rows.parquet")
    expected, iter_batches = table_of(source), pq.ParquetFile.iter_batches
    together = threading.Barrier(3, timeout=20)

    def in_company(*arguments, **options):
        together.wait()
        yield from iter_batches(*arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", in_company)
    assert table_of(source, n_threads=3).equals(expected)
    monkeypatch.setattr(parquet, "batch_rows", lambda _: 4000)
    assert table_of(source, n_threads=3).to_pandas().equals(expected.to_pandas())


class AzureError(Exception):
    status_code = 403


# As s3fs, gcsfs and adlfs raise them.
DENIALS = [PermissionError("Access Denied"), OSError("Forbidden: b/lake/o\nno"), AzureError("no")]


def failing(monkeypatch, error, when):
    def check(call, path):
        if when(call, path):
            raise error

    monkeypatch.setattr(Store, "check", staticmethod(check))


@pytest.mark.parametrize("denial", DENIALS, ids=repr)
def test_a_user_who_may_read_only_one_prefix(tmp_path, monkeypatch, denial):
    (tmp_path / "lake" / "mine").mkdir(parents=True)
    FRAME.to_parquet(tmp_path / "lake" / "mine" / "rows.parquet")
    failing(monkeypatch, denial, lambda _, path: not path.startswith("lake/mine"))
    assert len(table_of(open_source("store://lake/mine"))) == 3000


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv"])
@pytest.mark.parametrize(
    ("error", "message", "n_calls"),
    [*((d, "access is denied", 1) for d in DENIALS), (TimeoutError("too slow"), "too slow", 4)],
)
def test_a_stores_failure_is_not_blamed_on_the_file(
    tmp_path, monkeypatch, name, error, message, n_calls
):
    getattr(FRAME[["n"]], f"to_{name[5:]}")(tmp_path / name)
    source = open_source(f"store://{name}")
    failing(monkeypatch, error, lambda call, _: call == "read")
    Store.counts.clear()
    with pytest.raises(OSError, match=f"{name}': {message}") as caught:
        table_of(source)
    assert "Repair" not in str(caught.value)
    assert Store.counts["calls"] == n_calls


def test_a_passing_failure_repeats_only_its_own_read(tmp_path, monkeypatch):
    FRAME.to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    failing(monkeypatch, ConnectionResetError(), lambda *_: Store.counts["calls"] % 2)
    assert table_of(open_source("store://rows.parquet"))["n"].to_pylist() == list(range(3000))
    assert Store.counts["bytes"] <= (tmp_path / "rows.parquet").stat().st_size


def test_a_damaged_file_is_not_read_again(tmp_path):
    FRAME.to_parquet(path := tmp_path / "rows.parquet")
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(OSError, match="rows.parquet' as Parquet.*Repair or remove"):
        open_source("store://rows.parquet")
    assert Store.counts["calls"] == 1


@pytest.mark.parametrize("kind", ["parquet", "csv", "feather", "dataset"])
def test_a_file_that_is_rewritten_at_the_same_size_is_noticed(tmp_path, kind):
    suffix = kind.replace("dataset", "parquet")
    path, y = tmp_path / f"rows.{suffix}", np.arange(40) % 2

    def write(labels, second):
        plain = {"compression": "uncompressed" if kind == "feather" else None}
        getattr(pd.DataFrame({"x": labels + 0.5, "y": labels}), f"to_{suffix}")(path, **plain)
        os.utime(path, (second, second))
        return path.stat().st_size

    size = write(y, 1)
    X, _ = open_source(pyarrow.dataset.dataset(path) if kind == "dataset" else path).split_label(
        "y"
    )
    assert write(1 - y, 2) == size
    with pytest.raises(ValueError, match=f"rows.{suffix}' has changed since"):
        classifier().fit(X, y)


def test_another_machine_may_have_its_own_copy(tmp_path, monkeypatch):
    FRAME.to_parquet(path := tmp_path / "rows.parquet")
    source = open_source(path)
    os.utime(path, (1, 1))
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert len(table_of(source)) == 3000
