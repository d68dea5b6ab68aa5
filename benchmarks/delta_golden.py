"""Read the golden tables of delta-io/delta-kernel-rs, and compare them with their expected rows.

python benchmarks/delta_golden.py CLONE/kernel/tests/golden_data
"""

import sys
import tarfile
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq

from sklearn_xgbgpu import open_source


def plain(value):
    """Spell a value so that equal ones are equal. The expected files store instants in INT96."""
    if isinstance(value, dict):
        return tuple((name, plain(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return "NaN" if value != value else value


def rows_read(table):
    source = open_source(table)
    batches = (batch for part in source.partitions for batch in part.batches(source.columns))
    return [pa.table(batch) for batch in batches]


def rows_expected(folder):
    files = (file for file in folder.glob("*.parquet") if not file.name.startswith("."))
    return [pq.read_table(file, coerce_int96_timestamp_unit="us") for file in files]


def comparable(tables):
    """Give the rows in a form that ignores their order. Arrow sorts those of a large table."""
    if sum(map(len, tables)) < 10**5:
        return Counter(plain(row) for table in tables for row in table.to_pylist())
    whole = pa.concat_tables(tables)
    whole = whole.sort_by([(name, "ascending") for name in whole.column_names])
    return whole.column_names, whole.columns


def outcome(folder, opened):
    try:
        read = rows_read(opened(folder / "delta"))
    except Exception as error:
        return f"refused: {error}"
    is_equal = comparable(read) == comparable(rows_expected(folder / "expected"))
    return "equal" if is_equal else "different"


def main(archives):
    counts = Counter()
    for archive in sorted(archives.glob("*.tar.zst")):
        with tempfile.TemporaryDirectory() as scratch:
            with tarfile.open(fileobj=pa.input_stream(archive, "zstd"), mode="r|") as members:
                members.extractall(scratch, filter="data")
            folder = Path(scratch, archive.name.removesuffix(".tar.zst"))
            if (folder / "expected").exists():
                for way, opened in {"path": str, "object": deltalake.DeltaTable}.items():
                    if (found := outcome(folder, opened)) != "equal":
                        print(f"{folder.name}, by {way}: {found}")
                    counts[way, found.partition(":")[0]] += 1
    for (way, found), count in sorted(counts.items()):
        print(f"By {way}: {count} {found}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
