"""Every kind of input gives the model, and the predictions, of the same rows in pandas."""

import doctest
import gc
import os
import pickle
import resource
import tempfile
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import dask.array
import dask.dataframe
import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from helpers import classifier, make_arrays, make_frame, write_files
from scipy import sparse

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu._data import rows
from sklearn_xgbgpu._data.store import BlockStore
from sklearn_xgbgpu_connectors.files import access, parquet
from sklearn_xgbgpu_connectors.scratch import ParcelFile

FRAME = make_frame(1500)


def fit(X, y="label", **arguments):
    return classifier(backend="local", early_stopping=True, **arguments).fit(X, y)


@pytest.fixture(scope="module")
def expected():
    return fit(FRAME).predict_proba(FRAME)


def values_of(data, name):
    batches = (batch for part in open_source(data).partitions for batch in part.batches([name]))
    return [value for batch in batches for value in batch[name].to_pylist()]


def feather(frame, folder):
    pyarrow.feather.write_feather(frame, folder / "rows.Feather", chunksize=700)
    return folder / "rows.Feather"


def in_memory_file_system(frame, folder):
    frame.to_parquet(f"memory://{folder.name}/rows.parquet")
    return f"memory://{folder.name}"


def written_by_dask(frame, folder):
    dask.dataframe.from_pandas(frame, npartitions=12).to_parquet(folder)
    return folder


KINDS = {
    "categoricals": lambda frame, _: frame.astype({"shop": "category", "label": "category"}),
    "objects": lambda frame, _: frame.astype({"shop": object, "amount": object}),
    "Arrow-backed pandas": lambda frame, _: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": lambda frame, _: pl.from_pandas(frame).cast({"shop": pl.Categorical}),
    "lazy Polars": lambda frame, _: pl.from_pandas(frame).lazy(),
    "Arrow table": lambda frame, _: pa.Table.from_pandas(frame, preserve_index=True),
    "Arrow stream": lambda frame, _: pa.table(frame).to_reader(333),
    "DuckDB": lambda frame, _: duckdb.from_arrow(pa.table(frame)),
    "Arrow dataset": lambda frame, folder: pyarrow.dataset.dataset(write_files(frame, folder)),
    "filtered dataset": lambda frame, folder: pyarrow.dataset.dataset(
        write_files(pd.concat([frame, frame.assign(label="no")], ignore_index=True), folder)
    ).filter(pyarrow.dataset.field("label") != "no"),
    "Parquet folder": write_files,
    "Parquet with an index": lambda frame, folder: write_files(
        frame.set_axis(frame.index * 2.0), folder
    ),
    "glob": lambda frame, folder: write_files(frame, folder) + "/part-*.parquet",
    "list of paths": lambda frame, folder: [
        f"{write_files(frame, folder)}/part-{i}.parquet" for i in range(3)
    ],
    "written by Dask": written_by_dask,
    "Feather": feather,
    "URL": in_memory_file_system,
    "Dask frame": lambda frame, _: open_source(dask.dataframe.from_pandas(frame, npartitions=4)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_same_rows_same_model(kind, tmp_path, expected):
    model = fit(KINDS[kind](FRAME, tmp_path))
    np.testing.assert_array_equal(model.predict_proba(FRAME), expected)
    np.testing.assert_array_equal(model.predict_proba(KINDS[kind](FRAME, tmp_path)), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_source_splits_off_its_label(kind, tmp_path):
    opened = open_source(KINDS[kind](FRAME, tmp_path))
    X, y = opened.split_label("label")
    assert opened.columns == tuple(FRAME)
    assert (X.shape, y.tolist()) == (FRAME.drop(columns="label").shape, FRAME["label"].tolist())
    with pytest.raises(TypeError, match="from split_label already"):
        open_source(X).split_label("shop")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_source_counts_its_rows_without_a_column(kind, tmp_path):
    partitions = open_source(KINDS[kind](FRAME[:50], tmp_path)).partitions
    assert sum(len(batch) for partition in partitions for batch in partition.batches([])) == 50


def test_the_example_of_open_source():
    [example] = doctest.DocTestFinder().find(open_source)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize(
    "column",
    [
        np.asarray,
        list,
        pl.Series,
        pa.array,
        lambda y: y.set_axis(y.index[::-1]),
        lambda y: dask.dataframe.from_pandas(y, npartitions=2),
    ],
)
def test_labels_held_apart_join_by_position(column, tmp_path, expected):
    folder = write_files(FRAME.drop(columns="label"), tmp_path)
    np.testing.assert_array_equal(
        fit(folder, column(FRAME["label"])).predict_proba(FRAME), expected
    )


@pytest.mark.parametrize("step", ["read", "shuffle", "merge"])
def test_a_dask_series_stays_with_its_rows(step, tmp_path):
    frame = FRAME.assign(key=FRAME.index % 50, leak=FRAME["label"], w=1.0)
    rows = dask.dataframe.read_parquet(write_files(frame, tmp_path, [1 / 8] * 8))
    if step == "shuffle":
        rows = rows.shuffle("key")
    if step == "merge":
        keys = dask.dataframe.from_pandas(pd.DataFrame({"key": range(50), "z": 0}), npartitions=8)
        rows = rows.merge(keys, on="key", broadcast=False)
    model = classifier(backend="local", n_estimators=12).fit(
        rows[["leak", "c"]], rows["label"], rows["w"]
    )
    assert model.score(frame, "label") == model.score(rows[["leak", "c"]], rows["label"]) == 1


def test_a_dask_series_of_other_rows_is_refused():
    rows, others = (dask.dataframe.from_pandas(f, 2, sort=False) for f in (FRAME, FRAME[::-1]))
    with pytest.raises(ValueError, match="y has another index"):
        fit(rows[["c"]], others["label"])


def test_many_partitions_and_blocks(monkeypatch, tmp_path, strategy):
    frame = make_frame(135_000, n_classes=3)
    model = fit(frame, n_estimators=2, strategy=strategy)
    monkeypatch.setattr(rows, "FEATURE_BUDGET", 0)
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 9000)
    from_files = fit(
        write_files(frame, tmp_path, row_group_size=5000), n_estimators=2, strategy=strategy
    )
    assert from_files.best_score_ == model.best_score_
    np.testing.assert_array_equal(
        from_files.predict_proba(str(tmp_path)), model.predict_proba(frame)
    )


@pytest.mark.parametrize(
    "form", [np.asfortranarray, lambda X: X.astype(">f8"), np.ndarray.tolist, pd.DataFrame]
)
def test_matrices(form):
    X, y = make_arrays()
    np.testing.assert_array_equal(
        fit(form(X), y).predict_proba(form(X)), fit(X, y).predict_proba(X)
    )


def test_a_frame_with_sparse_dummies():
    """narwhals' `to_arrow` refuses pandas' sparse columns."""
    frame = pd.get_dummies(pd.Series(["a", "b"]), sparse=True)
    assert values_of(frame, "a") == [True, False]


def test_dask_array_with_split_columns():
    """narwhals knows Dask's frames, but not its arrays."""
    X, y = make_arrays()
    model = fit(dask.array.from_array(X, (500, 2)), dask.array.from_array(y, 500))
    lazy = model.predict_proba(dask.array.from_array(X, (500, 2)))
    np.testing.assert_array_equal(lazy.compute(), fit(X, y).predict_proba(X))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_zero_means_the_same_in_sparse_and_dense_rows(strategy, form):
    X, y = make_arrays()
    X[np.abs(X) < 1] = 0
    for model in (fit(form(X), y, strategy=strategy), fit(X, y, strategy=strategy)):
        np.testing.assert_array_equal(model.predict_proba(form(X)), model.predict_proba(X))
        assert model.score(form(X), y) > 0.6


def test_a_wide_sparse_matrix_stays_sparse():
    y = np.arange(3000) % 3
    X = sparse.csr_array((np.ones(3000), (np.arange(3000), y * 9999)), shape=(3000, 30_000))
    model = classifier(strategy="shared", colsample_bynode=1).fit(X, y)
    assert model.score(X, y) == 1
    assert model.memory_plan_.buffers["encoded rows"] < 100_000


@pytest.fixture
def hive(tmp_path):
    frame = FRAME.assign(year=2023 + np.arange(len(FRAME)) % 2, code="007")
    frame.to_parquet(tmp_path, partition_cols=["year", "code", "label"])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.crc").write_text("checksum")
    (tmp_path / "year=2023" / "empty.parquet").touch()
    (tmp_path / "_temporary").mkdir()
    FRAME.to_parquet(tmp_path / "_temporary" / "unfinished.parquet")
    FRAME[:0].drop(columns="label").to_parquet(tmp_path / "year=2024" / "no-rows.parquet")
    return tmp_path, frame


def test_hive_folders_and_their_litter(hive):
    folder, frame = hive
    model = classifier().fit(folder, "label")
    assert model.class_report_["training_rows"].to_dict() == frame["label"].value_counts().to_dict()
    assert model.score(frame, "label") == model.score(folder, "label") > 0.7


def test_hive_keys_keep_their_zeros_and_their_size(tmp_path):
    """pyarrow's hive partitioning reads both 007 and 7 as 7, and 3000000000 as text."""
    for code in ("007", "7"):
        (folder := tmp_path / f"code={code}" / "account=3000000000").mkdir(parents=True)
        FRAME[:1].to_parquet(folder / "rows.parquet")
    assert values_of(tmp_path, "code") == ["007", "7"]
    assert values_of(tmp_path, "account") == [3_000_000_000] * 2


@pytest.mark.parametrize(
    ("filters", "query"),
    [
        ([("year", "=", 2024), ("code", "=", "007")], "year == 2024"),
        ([("year", "=", 2024), ("amount", ">", 0)], "year == 2024 and amount > 0"),
        ([[("year", "in", [2024])], [("amount", ">", 0)]], "year == 2024 or amount > 0"),
    ],
)
def test_filters_and_columns(hive, filters, query):
    folder, frame = hive
    if " or " not in query:
        (folder / "year=2023" / "damaged.parquet").write_text("never opened")
    model = classifier().fit(open_source(folder, filters=filters, columns=["c", "label"]), "label")
    assert model.feature_names_in_.tolist() == ["c"]
    assert model.rows_per_worker_ == [len(frame.query(query))]


def test_files_that_differ_in_order_width_and_dictionary(tmp_path):
    frame = FRAME.assign(count=np.arange(len(FRAME)) % 100)
    first, second = frame[:1000].copy(), frame[1000:].copy()
    first["shop"] = pd.Categorical(first["shop"], sorted(set(frame["shop"]), reverse=True))
    first.astype({"count": "int8", "amount": "float32"}).to_parquet(tmp_path / "a.parquet")
    second[second.columns[::-1]].drop(columns="d").to_parquet(tmp_path / "b.parquet")
    frame.loc[1000:, "d"] = np.nan
    with pytest.warns(UserWarning, match=r"b.parquet' lacks the columns \['d'\]"):
        model = fit(tmp_path)
    np.testing.assert_array_equal(model.predict_proba(frame), fit(frame).predict_proba(frame))


@pytest.mark.parametrize("text", [pa.string(), pa.large_string(), pa.string_view()])
def test_only_repetitive_text_is_read_as_a_dictionary(text, tmp_path):
    frame = make_frame(20_000, n_classes=3).assign(plain="a", id=lambda f: f.index.astype(str))
    frame["shop"] = frame["shop"].mask(frame.index % 7 == 0)
    names = ["shop", "card", "label", "id", "plain"]
    table = pa.table({**frame, **{name: pa.array(frame[name]).cast(text) for name in names}})
    pyarrow.parquet.write_table(table, tmp_path / "a", 10_000, use_dictionary=names[:-1])
    batch = next(open_source(tmp_path).partitions[0].batches(names))
    assert [f.name for f in batch.schema if pa.types.is_dictionary(f.type)] == names[:3]
    [one] = open_source(tmp_path, filters=[("id", "=", "7")]).partitions[0].batches(["plain"])
    assert one.to_pydict() == {"plain": ["a"]}
    np.testing.assert_array_equal(
        fit(tmp_path, n_estimators=2).predict_proba(tmp_path),
        fit(frame, n_estimators=2).predict_proba(frame),
    )


class FlakyFileSystem(MemoryFileSystem):
    """Fails every so many reads, as an object store now and then does."""

    protocol = "flaky"
    n_reads, period = 0, 0

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def _open(self, path, *arguments, **options):
        file = pa.BufferReader(self.store[path].getvalue())

        class Flaky:
            def __getattr__(self, name):
                if name in ("read", "read_buffer"):
                    FlakyFileSystem.n_reads += 1
                    if FlakyFileSystem.n_reads % FlakyFileSystem.period == 0:
                        raise ConnectionResetError("connection reset")
                return getattr(file, name)

            def __enter__(self):
                return self

            def __exit__(self, *_):
                pass

        return Flaky()


def test_passing_read_errors_are_retried_and_lasting_ones_reported(monkeypatch, expected):
    fsspec.register_implementation("flaky", FlakyFileSystem, clobber=True)
    monkeypatch.setattr(access, "RETRY_PAUSES", (0, 0, 0))
    FRAME.to_parquet("memory://lake/rows.parquet")
    FlakyFileSystem.period = 5
    np.testing.assert_array_equal(fit("flaky://lake").predict_proba(FRAME), expected)
    assert FlakyFileSystem.n_reads > FlakyFileSystem.period
    FlakyFileSystem.period = 1
    with pytest.raises(OSError, match="rows.parquet.*connection reset"):
        fit("flaky://lake")


def test_a_stream_is_kept_in_a_file_without_a_name(tmp_path, monkeypatch):
    """So that not even a kill leaves its rows behind."""

    def open_files():
        paths = (os.path.realpath(f"/dev/fd/{n}") for n in os.listdir("/dev/fd"))
        return [path for path in paths if path.startswith(str(tmp_path))]

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    opened = open_source(pa.table(FRAME).to_reader())
    assert (len(open_files()), list(tmp_path.iterdir())) == (1, [])
    copy = pickle.loads(pickle.dumps(opened))
    assert fit(opened).score(opened, "label") > 0.7
    del opened
    gc.collect()
    assert not open_files()
    assert values_of(copy, "label") == FRAME["label"].tolist()


@pytest.mark.parametrize("kind", ["stream", "encoded rows", "Spark parcel"])
def test_a_disk_without_room_is_named(kind, tmp_path):
    block, limits = np.zeros(2**20, np.float32), resource.getrlimit(resource.RLIMIT_FSIZE)
    with (tmp_path / "spool").open("wb") as file:
        write = {
            "stream": lambda: open_source(pa.table({"a": block}).to_reader()),
            "encoded rows": lambda: BlockStore(0).append(block),
            "Spark parcel": lambda: ParcelFile(file.fileno()).put("key", block.data),
        }[kind]
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
        try:
            with pytest.raises(OSError, match="File too large. Point TMPDIR"):
                write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("n_answers", [0, 2])
def test_the_signature_of_a_url_that_expires_reaches_no_message(n_answers, monkeypatch):
    monkeypatch.setattr(access, "RETRY_PAUSES", ())
    codes = iter([200] * n_answers)

    class Expiring(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(next(codes, 403))
            self.send_header("Content-Length", "4")
            self.end_headers()
            self.wfile.write(b"a\n1\n")

    with HTTPServer(("127.0.0.1", 0), Expiring) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.csv?signature=secret"
        try:
            with pytest.raises(OSError, match="rows.csv.*403") as caught:
                open_source(url)
        finally:
            server.shutdown()
    assert "secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("form", ["table", "stream", "parquet", "feather", "dataset"])
@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.list_(pa.int8(), 2048)], ids=str)
def test_long_vectors_make_short_batches(form, kind, tmp_path):
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(2100 * 2048, np.int8), 2048)
    table = pa.table({"n": np.arange(2100), "a.vector": vectors.cast(kind)})
    rows = table.to_reader() if form == "stream" else table
    if form not in ("table", "stream"):
        rows = tmp_path / f"a.{form}"
        (pyarrow.feather.write_feather if form == "feather" else pq.write_table)(table, rows)
    [partition] = open_source(
        pyarrow.dataset.dataset(rows) if form == "dataset" else rows
    ).partitions
    lengths = [len(batch) for batch in partition.batches(["n", "a.vector"])]
    assert sum(lengths) == 2100
    assert 2000 < max(lengths) <= 2048
    if form != "stream":  # which is cut as it is copied
        assert [len(batch) for batch in partition.batches(["n"])] == [2100]
