"""Iceberg tables give the rows that PyIceberg gives."""

import pickle
import sys
from datetime import date

import lakes
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lakes import rows_of
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import IdentityTransform, YearTransform
from pyiceberg.types import LongType, StringType

from sklearn_xgbgpu import DataError, open_source

ROWS = pa.table(
    {
        "n": pa.array(range(40), pa.int32()),
        "day": [date(2020 + n // 10, 1, 1) for n in range(40)],
        "the shop": ["a", "b", None, "d"] * 10,
        "s": [{"x": n, "y": -n} for n in range(40)],
    }
)


@pytest.fixture
def table(tmp_path):
    small_groups = {"write.parquet.row-group-limit": "5"}
    table = lakes.catalog(tmp_path).create_table("db.t", ROWS.schema, properties=small_groups)
    table.append(ROWS[:20])
    return table


def numbers(data, **options):
    return rows_of(data, **options)["n"].to_pylist()


def test_by_name_at_a_snapshot_that_is_fixed_on_opening(table, tmp_path):
    options = {"storage_options": lakes.catalog_properties(tmp_path)}
    opened, first = open_source("iceberg://lake/db.t", **options), table.current_snapshot()
    table.append(ROWS[20:])
    assert rows_of(pickle.loads(pickle.dumps(opened))).equals(ROWS[:20])
    assert rows_of("iceberg://lake/db.t", **options).equals(ROWS)
    assert numbers("iceberg://lake/db.t", version=first.snapshot_id, **options) == list(range(20))
    for url, version, message in (
        ("iceberg://lake/db.t", 7, f"no snapshot 7.*{first.snapshot_id}"),
        ("iceberg://lake/db.other", None, "db.other'.*does not exist"),
        ("iceberg://db.t", None, "is not like iceberg://CATALOG/"),
    ):
        with pytest.raises((ValueError, OSError), match=message):
            open_source(url, version=version, **options)
    with pytest.raises(ValueError, match="PYICEBERG_CATALOG__UNKNOWN__URI"):
        open_source("iceberg://unknown/db.t")


def test_deletes_and_changes_of_schema_and_partitioning(table):
    lakes.delete_positions(table, [0, 7, 19])
    before = table.current_snapshot().snapshot_id
    with table.update_spec() as spec:
        spec.add_field("day", YearTransform())
    table.append(ROWS[20:])
    table.delete("n = 33")
    with table.update_schema() as schema:
        schema.rename_column("the shop", "store").rename_column("s.x", "z").delete_column("s.y")
        schema.update_column("n", LongType())
    with table.update_schema() as schema:
        schema.add_column("the shop", StringType()).add_column(("s", "x"), LongType())
    read = rows_of(table).sort_by("n")
    assert len(read) == 36 and read["the shop"].null_count == 36
    assert read.to_pylist() == table.scan().to_arrow().sort_by("n").to_pylist()
    assert read["n"].type == pa.int64()
    filters = [("store", "==", "d"), ("n", ">", 5), ("day", "<", "2023-01-01")]
    assert numbers(table, filters=filters) == [11, 15, 23, 27]
    assert numbers(table, version=before, filters=[("the shop", "==", "d")]) == [3, 11, 15]


def test_a_scan_keeps_its_filter_columns_and_limit(table):
    lakes.delete_positions(table, [12])
    scan = table.scan("n >= 10 and \"the shop\" like 'a%' and s.y < 0", ("day", "n"))
    source = open_source(scan)
    assert source.columns == ("n", "day") and numbers(source) == [16]
    assert numbers(table.scan("n >= 10"), filters=[("n", "<", 14)]) == [10, 11, 13]
    assert numbers(table.scan(limit=3)) == [0, 1, 2]


def test_files_that_the_manifests_rule_out_are_not_opened(table, tmp_path):
    [first] = tmp_path.rglob("*.parquet")
    table.append(ROWS[20:])
    first.unlink()
    assert numbers(table, filters=[("day", ">=", "2023-01-01")]) == list(range(30, 40))
    assert open_source(table, filters=[("n", "in", [-1, -2])]).partitions == ()
    with pytest.raises(OSError, match=f"{first.name}': it is gone"):
        open_source(table)


def test_adopted_files_are_read_by_the_name_mapping(tmp_path):
    rows = pa.table({"n": [1, 2], "k": ["a", "a"]})
    table = lakes.catalog(tmp_path).create_table("db.t", rows.schema)
    with table.update_spec() as spec:
        spec.add_field("k", IdentityTransform())
    pq.write_table(rows, file := tmp_path / "adopted.parquet")
    table.add_files([str(file)])
    pq.write_table(rows.drop_columns("k"), file)  # as Hive stores a partition
    table.update_schema().rename_column("n", "m").commit()
    assert rows_of(table).to_pydict() == {"m": [1, 2], "k": ["a", "a"]}
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with pytest.raises(DataError, match="adopted.parquet' has none of its table's columns"):
        open_source(table)


def test_what_cannot_be_honoured_is_refused_by_name(table, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="`separator` does not apply to an Iceberg table"):
        open_source(table, separator=";")
    with pytest.raises(ValueError, match="has no column 'm'"):
        open_source(table, filters=[("m", ">", 1)])
    lakes.delete_positions(table, [0], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(DataError, match="'db.t'.*equality deletes"):
        open_source(table)
    monkeypatch.setitem(sys.modules, "pyiceberg.catalog", None)
    with pytest.raises(ImportError, match="the `iceberg` extra"):
        open_source("iceberg://lake/db.t")


def test_adopted_files_keep_the_values_of_renamed_nested_fields(tmp_path):
    rows = pa.table({"s": [{"a": 1}], "l": [[{"a": 2}]]})
    table = lakes.catalog(tmp_path).create_table("db.t", rows.schema)
    pq.write_table(rows, file := tmp_path / "adopted.parquet")
    table.add_files([str(file)])
    table.update_schema().rename_column("s.a", "b").rename_column("l.element.a", "c").commit()
    assert rows_of(table).to_pylist() == [{"s": {"b": 1}, "l": [{"c": 2}]}]
