"""What reading from Delta and Iceberg tables costs, and what writing predictions does.

python benchmarks/tables.py loading DATA
python benchmarks/tables.py filtering DATA
python benchmarks/tables.py writing [--n-rows N] [--postgresql URI]
"""

import argparse
import tempfile
import time
from collections import Counter
from datetime import date
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import DATA_HELP, header, in_new_process, peak_growth, row
from pyiceberg.catalog import load_catalog

from sklearn_xgbgpu import XGBGPUClassifier, load_model, open_source

LEDGER = "iceberg://lake/db.ledger"


def catalog(folder):
    """Give a SQL catalog with the namespace `db`, and its properties."""
    properties = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
    opened = load_catalog("lake", **properties)
    opened.create_namespace_if_not_exists("db")
    return opened, properties


def as_tables(rows, folder, n_commits=1, group_rows=2**20):
    """Write the rows as each kind of table. Gives its name, its options and its files."""
    opened, properties = catalog(folder)
    settings = {"write.parquet.row-group-limit": str(group_rows)}
    table = opened.create_table("db.ledger", rows.schema, properties=settings)
    writer = deltalake.WriterProperties(max_row_group_size=group_rows, compression="SNAPPY")
    size = -(-len(rows) // n_commits)
    for start in range(0, len(rows), size):
        table.append(piece := rows.slice(start, size))
        deltalake.write_deltalake(f"{folder}/delta", piece, mode="append", writer_properties=writer)
    return {
        "Delta": (f"{folder}/delta", {}, Path(folder, "delta")),
        "Iceberg": (LEDGER, {"storage_options": properties}, Path(table.location()[7:], "data")),
    }


def ledger(data):
    rows = pq.read_table(Path(data, "council_ledger", "train.parquet"))
    kinds = [getattr(kind, "value_type", kind) for kind in rows.schema.types]
    kinds = [pa.timestamp("us") if pa.types.is_timestamp(kind) else kind for kind in kinds]
    return rows.cast(pa.schema(zip(rows.column_names, kinds, strict=True)))


def read_all(place, **options):
    source = open_source(place, **options)
    return sum(len(batch) for part in source.partitions for batch in part.batches(source.columns))


def loading(arguments, folder):
    """Time opening and one read of every column, and a fit up to the end of its first round."""

    def fit(place, **options):
        model = XGBGPUClassifier(n_estimators=1, n_jobs=1, text_features=[])
        model.fit(open_source(place, **options), "label")

    def least_seconds(work, calls, n_runs):
        seconds = np.zeros((n_runs, len(calls)))
        for run, at in np.ndindex(seconds.shape):
            (place, options), began = calls[at], time.process_time()
            work(place, **options)
            seconds[run, at] = time.process_time() - began
        return seconds.min(axis=0)

    header("Table", "Work", "CPU seconds", "From its files", "Ratio")
    for name, (place, options, files) in as_tables(ledger(arguments.data), folder).items():
        loose = Path(folder, f"files of {name}")
        loose.mkdir()
        for file in files.glob("*.parquet"):
            (loose / file.name).hardlink_to(file)
        for work, n_runs in ((read_all, 25), (fit, 1))[: 1 + arguments.fit]:
            own, plain = least_seconds(work, [(place, options), (loose, {})], n_runs)
            row(name, work.__name__, f"{own:.3f}", f"{plain:.3f}", f"{own / plain:.2f}")


def filtering(arguments, folder):
    """Count the bytes that this process reads for one year, logs and manifests included."""
    rows = ledger(arguments.data)
    [day] = [field.name for field in rows.schema if pa.types.is_temporal(field.type)]
    rows, process = rows.sort_by(day).combine_chunks(), psutil.Process()
    years = Counter(pc.year(rows[day]).drop_null().to_pylist())
    header("Table", "Files", "Rows a group", "Read / the year's bytes: median", "Most", "Over 2")
    for n_commits, group_rows in ((1, 2**14), (24, 2**20), (1, 2**20)):
        (own := Path(folder, f"{n_commits}-{group_rows}")).mkdir()
        for name, (place, options, files) in as_tables(rows, own, n_commits, group_rows).items():
            n_bytes, ratios = sum(file.stat().st_size for file in files.glob("*.parquet")), {}
            read_all(place, filters=[(day, "<", date(1900, 1, 1))], **options)  # for the imports
            for year, n_rows in sorted(years.items()):
                filters = [(day, ">=", date(year, 1, 1)), (day, "<", date(year + 1, 1, 1))]
                before = process.io_counters().read_chars
                assert read_all(place, filters=filters, **options) == n_rows
                read = process.io_counters().read_chars - before
                ratios[year] = read / (n_bytes * n_rows / len(rows))
            median, most = np.percentile(list(ratios.values()), [50, 100])
            over = [year for year, ratio in ratios.items() if ratio > 2]
            row(name, n_commits, group_rows, f"{median:.2f}", f"{most:.2f}", over)


def keyed_rows(start, stop):
    """Make rows whose class follows from their key, and whose `x` tells it."""
    keys = np.arange(start, stop)
    labels = keys * 2654435761 % 2**32 % 8
    return pd.DataFrame({"id": keys, "x": labels.astype(float), "label": labels})


def write_and_check(folder, n_rows, destination, options, query):
    model, rows = load_model(f"{folder}/model.ubj").set_params(n_jobs=1), f"{folder}/rows"
    model.predict(keyed_rows(0, 1000))
    began = time.process_time()
    _, growth = peak_growth(
        lambda: model.write_predictions(rows, destination, keep=["id"], mode="overwrite", **options)
    )
    seconds, seen = time.process_time() - began, np.zeros(n_rows, np.int32)
    written = open_source(destination, query=query, storage_options=options.get("storage_options"))
    for batch in (b for part in written.partitions for b in part.batches(["id", "prediction_1"])):
        keys = batch["id"].to_numpy()
        assert np.array_equal(batch["prediction_1"], keys * 2654435761 % 2**32 % 8)
        np.add.at(seen, keys, 1)
    assert (seen == 1).all()
    return f"{growth / 1e6:.0f}", f"{seconds:.1f}"


def writing(arguments, folder):
    """Measure the peak memory that a write adds, and check every key and its prediction."""
    model = XGBGPUClassifier(n_estimators=8, early_stopping=False)
    model.fit(keyed_rows(0, 4000).drop(columns="id"), "label").save_model(f"{folder}/model.ubj")
    Path(folder, "rows").mkdir()
    for start in range(0, arguments.n_rows, 10**6):
        rows = keyed_rows(start, min(start + 10**6, arguments.n_rows))
        rows.to_parquet(f"{folder}/rows/{start}.parquet")
    in_sql = {"table": "coded"}, "select * from coded"
    destinations = {
        "Parquet": (f"{folder}/coded.parquet", {}, None),
        "Delta": (f"{folder}/delta", {"output_format": "delta"}, None),
        "Iceberg": ("iceberg://lake/db.coded", {"storage_options": catalog(folder)[1]}, None),
        "DuckDB": (f"duckdb:///{folder}/books", *in_sql),
    }
    if arguments.postgresql:
        destinations["PostgreSQL"] = (arguments.postgresql, *in_sql)
    header("Destination", "MB added", "CPU seconds")
    for name, destination in destinations.items():
        row(name, *in_new_process(write_and_check, folder, arguments.n_rows, *destination))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["loading", "filtering", "writing"])
    parser.add_argument("data", nargs="?", help=DATA_HELP)
    parser.add_argument("--fit", action="store_true", help="also time a fit of one round")
    parser.add_argument("--n-rows", type=int, default=10**7)
    parser.add_argument("--postgresql", help="the URI of a database whose table `coded` may go")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"loading": loading, "filtering": filtering, "writing": writing}[given.part](given, scratch)
