"""Delta tables, and the folders of tables and of hive keys."""

import json
import sys

import deltalake
import fsspec
import lakes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clusters import DaskCluster, s3_server
from helpers import classifier, make_frame, write_files

from sklearn_xgbgpu import open_source
from sklearn_xgbgpu_connectors.files import parquet

FRAME = make_frame(600, n_classes=4).assign(
    n=range(600), region=["a b/c%20=é", "007", None] * 200, year=[2023, 2024] * 300
)


def numbers(source):
    source = open_source(source)
    batches = (batch for partition in source.partitions for batch in partition.batches(["n"]))
    return sorted(n for batch in batches for n in batch["n"].to_pylist())


def write_table(folder):
    """Version 0 has 400 rows and version 1 has 600. Version 2 lacks the first 100."""
    deltalake.write_deltalake(
        folder, FRAME[:400].drop(columns="d"), partition_by=["region", "year"]
    )
    deltalake.write_deltalake(folder, FRAME[400:], mode="append", schema_mode="merge")
    deltalake.DeltaTable(folder).create_checkpoint()
    deltalake.DeltaTable(folder).delete("n < 100")
    return folder


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    return write_table(lake / "table").rename(lake / "table [1]")


def first_actions(folder):
    lines = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return {kind: action for line in lines for kind, action in json.loads(line).items()}


def test_versions(table):
    assert numbers(table) == numbers(f"file://{table}/") == list(range(100, 600))
    assert numbers(open_source(table, version=0)) == list(range(400))
    assert numbers(open_source(table, version=1)) == list(range(600))
    assert "d" not in open_source(table, version=0).columns
    with pytest.raises(ValueError, match="no version 3. Its log goes from 0 to 2"):
        open_source(table, version=3)


def test_the_rows_and_their_types_are_the_tables(table):
    source = open_source(table)
    batches = [pa.table(b) for part in source.partitions for b in part.batches(source.columns)]
    rows = (
        pa.concat_tables(batches, promote_options="permissive")
        .to_pandas()
        .set_index("n", drop=False)
    )
    expected = FRAME.assign(d=FRAME["d"].mask(FRAME["n"] < 400))[100:]
    pd.testing.assert_frame_equal(
        rows.sort_index()[list(FRAME)].reset_index(drop=True),
        expected.reset_index(drop=True),
        check_dtype=False,
    )
    assert classifier().fit(table, "label").score(expected, "label") > 0.7


def test_filters_and_columns(table):
    filters = [("region", "=", "007"), ("year", "=", 2024), ("n", "<", 500)]
    source = open_source(table, filters=filters, columns=["n", "year"])
    assert source.columns == ("n", "year")
    assert all("region=007/year=2024" in partition.name for partition in source.partitions)
    assert numbers(source) == [n for n in range(100, 500) if n % 6 == 1]


def test_a_cleaned_log_and_an_unfinished_checkpoint(tmp_path):
    log = write_table(tmp_path) / "_delta_log"
    (log / f"{0:020}.json").unlink()
    (log / f"{2:020}.checkpoint.{1:010}.{2:010}.parquet").write_text("half")
    assert numbers(tmp_path) == list(range(100, 600))
    with pytest.raises(ValueError, match="no version 0"):
        open_source(tmp_path, version=0)


def test_a_table_on_any_fsspec_file_system(tmp_path):
    """deltalake reads a log only through its own storage clients, and finds no table here."""
    memory = fsspec.filesystem("memory")
    memory.put(str(write_table(tmp_path)), "/delta", recursive=True)
    assert numbers("memory://delta") == list(range(100, 600))
    memory.rm("/delta", recursive=True)


def test_sparks_timestamps_get_the_tables_zone(tmp_path):
    rows = pa.table({"at": pa.array([1], pa.timestamp("us", "UTC"))})
    deltalake.write_deltalake(tmp_path, rows)
    [file] = tmp_path.glob("*.parquet")
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pa.table(next(open_source(tmp_path).partitions[0].batches(["at"]))) == rows


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_deletion_vectors_and_column_mapping(tmp_path, monkeypatch, mapping, as_object):
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 20)
    folder, deleted = tmp_path / "a b é", [0, 9, 10, 31, 32]
    rows = pa.table({"n": range(60), "k": ["x y/%"] * 60, "s": [{"a": n} for n in range(60)]})
    lakes.delta_with_deletes(folder, rows, deleted, mapping, "k", row_group_size=10)
    data = deltalake.DeltaTable(folder) if as_object else folder
    source, live = open_source(data), [n for n in range(60) if n not in deleted]
    assert [partition.n_rows for partition in source.partitions] == [17, 18, 20]
    assert lakes.rows_of(source).equals(rows.take(live))
    later = open_source(data, filters=[("n", ">", 30), ("k", "==", "x y/%")])
    assert len(later.partitions) == 2 and numbers(later) == live[28:]


def test_a_renamed_column_keeps_its_values_and_a_new_one_of_its_name_is_empty(tmp_path):
    lakes.delta_with_deletes(tmp_path, pa.table({"old": [1, 2]}), [0], "name")
    metadata = first_actions(tmp_path)["metaData"]
    [field] = (schema := json.loads(metadata["schemaString"]))["fields"]
    notes = {"delta.columnMapping.id": 2, "delta.columnMapping.physicalName": "col-2"}
    schema["fields"] = [field | {"name": "n"}, field | {"metadata": notes}]
    metadata["configuration"]["delta.columnMapping.maxColumnId"] = "2"
    lakes.commit(tmp_path, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    assert lakes.rows_of(tmp_path).to_pylist() == [{"n": 2, "old": None}]
    assert numbers(open_source(tmp_path, filters=[("n", ">", 1)])) == [2]


def test_a_lost_deletion_vector_brings_no_row_back(tmp_path):
    lakes.delta_with_deletes(tmp_path, pa.table({"n": [1, 2]}), [0])
    next(tmp_path.rglob("*.bin")).unlink()
    with pytest.raises(OSError, match="deletion_vector_"):
        open_source(tmp_path)


def test_files_that_the_log_rules_out_are_not_opened(tmp_path):
    for n in (1, 2):
        deltalake.write_deltalake(tmp_path, pa.table({"n": [n]}), mode="append")
    (tmp_path / first_actions(tmp_path)["add"]["path"]).unlink()
    assert numbers(open_source(tmp_path, filters=[("n", ">", 1)])) == [2]


def test_an_unknown_reader_feature_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"n": [1]}))
    features = {"readerFeatures": ["future"], "writerFeatures": ["future"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    lakes.commit(tmp_path, {"protocol": protocol})
    with pytest.raises(ValueError, match="Delta table.*future"):
        open_source(tmp_path)


def test_without_deltalake(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ImportError, match="the `delta` extra"):
        open_source(table)


def test_a_delta_table_is_never_read_as_loose_files(table, tmp_path):
    files = sorted(table.glob("region=007/*/*.parquet"))
    (tmp_path / "link").symlink_to(table / "region=007")
    for place in (
        table.parent,
        table / "region=007",
        f"{table.parent}/*",
        f"{table.parent}/*/region=007/*/*.parquet",
        files[0],
        files,
        [table, table],
        tmp_path,
        tmp_path / "link",
    ):
        with pytest.raises(ValueError, match=r"table \[1\]' holds a Delta table.*deleted rows"):
            open_source(place)


@pytest.mark.parametrize("place", ["", "t", "t/data", "t/data/k=1", "*/data/*/*.parquet"])
def test_an_iceberg_table_is_never_read_as_loose_files(tmp_path, place):
    write_files(FRAME, tmp_path / "t" / "data" / "k=1")
    (tmp_path / "t" / "metadata").mkdir()
    (tmp_path / "t" / "metadata" / "v1.metadata.json").write_text("{}")
    with pytest.raises(ValueError, match="t' holds an Iceberg table.*iceberg://"):
        open_source(tmp_path / place)


def test_linked_folders_are_followed_but_never_twice(tmp_path):
    write_files(FRAME[:100], tmp_path / "lake" / "k=1")
    write_files(FRAME[100:], tmp_path / "elsewhere")
    (tmp_path / "lake" / "k=2").symlink_to(tmp_path / "elsewhere")
    assert numbers(tmp_path / "lake") == numbers(f"{tmp_path}/lake/k=*") == list(range(600))
    assert numbers(open_source(tmp_path / "lake", filters=[("k", "=", 2)])) == list(range(100, 600))
    for target in ("lake/k=1", "lake"):
        (link := tmp_path / "lake" / "latest").symlink_to(tmp_path / target)
        with pytest.raises(ValueError, match="latest' leads to files that are read already"):
            open_source(tmp_path / "lake")
        link.unlink()
    assert numbers(tmp_path / "lake" / "k=2") == list(range(100, 600))
    assert numbers(f"{tmp_path}/lake/*/*.parquet") == list(range(600))
    link.symlink_to(tmp_path / "lake" / "k=1")
    with pytest.raises(ValueError, match="latest' leads to files that are read already"):
        open_source(f"{tmp_path}/lake/*/*.parquet")


@pytest.mark.parametrize("keys", [["a", "1", "2"], [True, False, False], [0.5, 1.5, 2.5]], ids=str)
def test_hive_keys_take_the_types_of_training(tmp_path, keys):
    frame = pd.DataFrame({"key": keys * 40, "x": 1.0, "label": ["a", "1", "2"] * 40})
    model, later = classifier().fit(frame, "label"), frame[1:3]
    later.to_parquet(tmp_path, partition_cols=["key", "label"])
    np.testing.assert_array_equal(model.predict_proba(tmp_path), model.predict_proba(later))
    assert model.score(tmp_path, "label") == model.score(later, "label")


@pytest.mark.slow
@pytest.mark.cluster
def test_workers_read_delta_and_text_on_s3(table, monkeypatch):
    import s3fs

    from sklearn_xgbgpu_connectors.files import spans
    from sklearn_xgbgpu_connectors.text import blocks

    monkeypatch.setattr(blocks, "_BLOCK_CHARACTERS", 9000)
    monkeypatch.setattr(spans, "PARTITION_ROWS", 100)
    with s3_server() as options, DaskCluster() as cluster:
        s3 = s3fs.S3FileSystem(**options)
        for file in filter(lambda path: path.is_file(), table.rglob("*")):
            s3.pipe_file(f"lake/table/{file.relative_to(table)}", file.read_bytes())
        s3.pipe_file("lake/rows.csv", FRAME.to_csv(index=False).encode())
        with pytest.raises(ValueError, match="holds a Delta table"):
            open_source("s3://lake/table/region=007", storage_options=options)
        training, validation = (
            open_source(f"s3://lake/{name}", storage_options=options)
            for name in ("table", "rows.csv")
        )
        assert len(validation.partitions) > 2
        with monkeypatch.context() as patch:
            patch.setattr(s3fs.S3FileSystem, "open", lambda *_, **__: pytest.fail("read here"))
            model = classifier(
                backend=cluster.backend(), n_workers=2, n_jobs=1, strategy="per_class"
            )
            predicted = model.fit(training, "label", X_val=validation).predict(validation)
    assert sum(model.rows_per_worker_) == 500
    np.testing.assert_array_equal(predicted, model.predict(FRAME))
