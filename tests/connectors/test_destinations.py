"""Keyed predictions, from each kind of source to files and tables."""

import json
import os
import pickle
import shlex
import signal
import subprocess
import sys
import uuid
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import deltalake
import duckdb
import fsspec
import lakes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from click.testing import CliRunner
from clusters import on, s3_server, table_of
from helpers import classifier, make_frame, write_files
from lakes import rows_of
from pyiceberg.transforms import BucketTransform
from servers import azure_server, google_server
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_xgbgpu import Decision, load_model, open_source
from sklearn_xgbgpu._cli import main
from sklearn_xgbgpu._predict import writing
from sklearn_xgbgpu_connectors.files.parquet import RowGroups
from sklearn_xgbgpu_connectors.tables import delta, iceberg

FRAME = make_frame(300, n_classes=4).assign(id=np.arange(300) + 2**60)
FEATURES = list(FRAME.columns.drop("id"))
MODEL = classifier(n_estimators=3).fit(FRAME[FEATURES], "label")
EXPECTED = MODEL.predict_top_k(FRAME, 2, keep=["id"]).to_dict("list")


@pytest.fixture(params=["parquet/", "csv/", "delta", "remote delta", "iceberg"])
def place(request, tmp_path):
    """A destination that does not exist yet, and the options that write and read it."""
    if request.param == "iceberg":
        lakes.catalog(tmp_path)
        return (
            "iceberg://lake/db.coded",
            {},
            {"storage_options": lakes.catalog_properties(tmp_path)},
        )
    scheme = "memory://" * request.param.startswith("remote")
    return (
        f"{scheme}{tmp_path}/[a]%20b",
        {"output_format": request.param.split()[-1].strip("/")},
        {},
    )


def keys(url, **options):
    return [int(key) - 2**60 for key in rows_of(url, **options)["id"].to_pylist()]


def test_the_three_modes(place):
    url, of_format, options = place

    def write(rows, **more):
        return MODEL.write_predictions(rows, url, k=2, keep=["id"], **options, **more)

    assert write(FRAME[:100], **of_format) == 100
    with pytest.raises(FileExistsError, match="exists already. Pass `mode='append'`"):
        write(FRAME)
    write(pa.table(FRAME[100:]).to_reader(50), mode="append")
    written = rows_of(url, **options).to_pydict()
    assert list(written) == list(EXPECTED) and written["prediction_2"] == EXPECTED["prediction_2"]
    assert written["probability_1"] == pytest.approx(EXPECTED["probability_1"])
    assert keys(url, **options) == list(range(300))
    write(FRAME[7:9], mode="overwrite")
    assert keys(url, **options) == [7, 8]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionResetError])
def test_a_write_that_fails_halfway_leaves_the_old_rows(place, monkeypatch, error):
    url, of_format, options = place
    MODEL.write_predictions(FRAME[:2], url, keep=["id"], **of_format, **options)
    fetched = writing._fetched

    def failing(*arguments):
        yield from fetched(*arguments)
        raise error("halfway")

    monkeypatch.setattr(writing, "_fetched", failing)
    monkeypatch.setattr(iceberg, "_BYTES_A_FILE", 1)
    with pytest.raises(error, match="halfway"):
        MODEL.write_predictions(FRAME, url, keep=["id"], mode="overwrite", **options)
    assert keys(url, **options) == [0, 1]


@pytest.mark.slow
def test_a_process_that_is_killed_leaves_the_tables_as_they_were(tmp_path):
    lakes.catalog(tmp_path)
    options = {"storage_options": lakes.catalog_properties(tmp_path)}
    script = f"""
import os, sys, test_destinations as here
def dying(*arguments, fetched=here.writing._fetched):
    yield from fetched(*arguments)
    os.kill(os.getpid(), 9)
here.writing._fetched, here.iceberg._BYTES_A_FILE = dying, 1
here.MODEL.write_predictions(here.FRAME, sys.argv[1], keep=["id"], mode="overwrite", **{options})"""
    for url in ("iceberg://lake/db.coded", f"{tmp_path}/delta"):
        MODEL.write_predictions(FRAME[:2], url, keep=["id"], output_format="delta", **options)
        assert subprocess.run([sys.executable, "-c", script, url]).returncode == -signal.SIGKILL
        assert keys(url, **options) == [0, 1]


def test_a_table_keeps_its_types_partitions_and_other_columns(tmp_path):
    columns = {"probability_1": pa.float64(), "note": pa.string(), "prediction_1": pa.string()}
    schema = pa.schema({"shop": pa.string(), **columns, "id": pa.int64()})
    of_iceberg = lakes.catalog(tmp_path).create_table("db.coded", schema)
    of_iceberg.update_spec().add_field("id", BucketTransform(2)).commit()
    of_delta = deltalake.DeltaTable.create(tmp_path / "delta", schema, partition_by="shop")
    for table, read in (
        (of_iceberg, lambda: of_iceberg.scan().to_arrow()),
        (of_delta, of_delta.scan),
    ):
        MODEL.write_predictions(FRAME, table, keep=["id", "shop"], mode="append")
        written = pa.table(read()).cast(schema).sort_by("id")
        assert written["note"].null_count == 300
        assert written["probability_1"].to_pylist() == EXPECTED["probability_1"]
        assert len(open_source(table).partitions) > 1
        with pytest.raises(ValueError, match=r"lacks the columns \['card'\]"):
            MODEL.write_predictions(FRAME, table, keep=["card"], mode="append")
        with pytest.raises(ValueError, match="holds int64 in 'id', and the values do not fit"):
            MODEL.write_predictions(FRAME.assign(id="x"), table, keep=["id"], mode="overwrite")
    with pytest.raises(TypeError, match="not DataScan"):
        MODEL.write_predictions(FRAME, of_iceberg.scan())
    assert (len(of_iceberg.snapshots()), of_delta.version()) == (1, 1)


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_a_commit_that_another_writer_gets_ahead_of_is_made_again(tmp_path, monkeypatch, scheme):
    url, publish = f"{scheme}://{tmp_path}/coded", delta._publish
    MODEL.write_predictions(FRAME[:1], url, keep=["id"], output_format="delta")

    def overtaken(*arguments):
        monkeypatch.setattr(delta, "_publish", publish)
        MODEL.write_predictions(FRAME[1:2], url, keep=["id"], mode="append")
        return publish(*arguments)

    monkeypatch.setattr(delta, "_publish", overtaken)
    MODEL.write_predictions(FRAME[2:3], url, keep=["id"], mode="append")
    assert keys(url) == [0, 1, 2] and keys(url, version=1) == [0, 1]


@pytest.mark.parametrize("kind", ["query", "frame", "Arrow", "filter"])
def test_no_rows_make_a_table_with_the_keys_type(tmp_path, kind):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    nothing = {
        "query": open_source(duckdb.connect().register("rows", FRAME), query="from rows limit 0"),
        "frame": FRAME[:0],
        "Arrow": pa.table(FRAME).slice(0, 0),
        "filter": open_source(tmp_path / "rows.parquet", filters=[("id", "<", -1)]),
    }[kind]
    assert MODEL.write_predictions(nothing, tmp_path / "t", keep=["id"], output_format="delta") == 0
    assert open_source(tmp_path / "t").types["id"] == pa.int64()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rows", {"mode": "overwrite"}, "holds other data, such as.*part-0"),
        ("rows", {"output_format": "delta"}, "has loose files"),
        ("rows/part-0.parquet", {"mode": "append"}, "append to a folder"),
        ("table/k=1/", {}, "inside a table's folder"),
        ("new", {}, "must end in .csv or .parquet"),
        ("new.csv", {"mode": "replace"}, "`mode` must be one of"),
        ("new.csv", {"table": "coded"}, "only for an ADBC or DuckDB connection"),
        ("new.csv", {"keep": ["ID"]}, "Did you mean 'id'"),
    ],
)
def test_a_wrong_destination_loses_nothing(tmp_path, name, options, message):
    write_files(FRAME, tmp_path / "rows")
    deltalake.write_deltalake(tmp_path / "table", pa.table({"n": [1], "k": [1]}), partition_by="k")
    before = set(tmp_path.rglob("*"))
    with pytest.raises((ValueError, FileExistsError), match=message):
        MODEL.write_predictions(FRAME, f"{tmp_path}/{name}", **options)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("cluster", "kind"),
    [
        ("local", "path"),
        ("local", "dask"),
        *(pytest.param(c, c, marks=pytest.mark.slow) for c in ("dask", "ray", "spark")),
        pytest.param(
            "ray",
            "modin",
            marks=pytest.mark.skipif(not find_spec("modin"), reason="needs the `modin` extra"),
        ),
    ],
    indirect=["cluster"],
)
def test_each_key_stays_beside_its_prediction(cluster, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BYTES_A_FETCH", 1000)
    rows = table_of(kind, FRAME, tmp_path / "rows")
    allowed = pd.DataFrame({"shop": ["shop 0", "shop 1", "shop 1"], "label": MODEL.classes_[:3]})
    parents = dict(zip(MODEL.classes_, [1, 1, 2, 2], strict=True))
    options = {"k": 2, "keep": ["id"], "decision": Decision(allowed, parents=parents)}
    expected = pa.table(MODEL.predict_top_k(FRAME, **options)).to_pydict()
    assert {None, 1, 2} == set(expected["parent"])
    assert MODEL.write_predictions(rows, tmp_path / "coded.parquet", **options) == 300
    assert rows_of(tmp_path / "coded.parquet").to_pydict() == expected
    top = MODEL.predict_top_k(rows, **options)
    if kind == "spark":
        top = top.toArrow()
    elif kind == "ray":
        top = pa.concat_tables(top.iter_batches(batch_format="pyarrow"))
    elif kind != "path":
        top = (top.compute() if kind == "dask" else top.modin.to_pandas()).reset_index(drop=True)
    assert pa.table(top).to_pydict() == expected


@pytest.mark.slow
@on("dask")
def test_the_command_decides_and_explains_on_a_cluster(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save_model("model.ubj")
    write_files(FRAME, "rows")
    Path("allowed.csv").write_text("shop,label\nshop 1,class 02\n")
    line = "predict model.ubj rows --key id --allowed allowed.csv --explain 1 -o coded.csv"
    with monkeypatch.context() as patch:
        patch.setattr(RowGroups, "batches", lambda *_: pytest.fail("read here"))
        address = f"--backend dask --address {cluster.client.scheduler.address}"
        result = CliRunner().invoke(main, f"{line} {address}")
    assert result.exit_code == 0, result.output
    written = pd.read_csv("coded.csv")
    assert list(written) == ["id", "prediction", "probability", "reason_1", "contribution_1"]
    assert (written["prediction"] == "class 02").equals(FRAME["shop"] == "shop 1")


def tables_with_dead_rows(folder, s3=None):
    """Tables whose live rows are those of FRAME, in two partitions or more."""
    pieces, dead = [FRAME[:150], FRAME[:9].assign(label="dead"), FRAME[150:]], list(range(150, 159))
    rows = pa.table(pd.concat(pieces, ignore_index=True)).combine_chunks()
    table = lakes.catalog(folder, s3).create_table("db.ledger", rows.schema)
    table.append(rows[:200])
    lakes.delete_positions(table, dead)
    table.append(rows[200:])
    lakes.delta_with_deletes(folder / "delta", rows[:200], dead, "name")
    deltalake.write_deltalake(folder / "delta", rows[200:], mode="append")
    FRAME.to_parquet(folder / "whole.parquet")
    write_files(FRAME, folder / "loose", (191 / 300, 109 / 300))
    return {
        "iceberg": open_source(table),
        "delta": open_source(folder / "delta"),
        "DeltaTable": open_source(deltalake.DeltaTable(folder / "delta")),
        "sql": open_source(
            duckdb.connect(), query="from read_parquet(?)", parameters=[f"{folder}/whole.parquet"]
        ),
    }


@pytest.mark.parametrize(
    "cluster",
    ["local", *(pytest.param(name, marks=pytest.mark.slow) for name in ("dask", "ray"))],
    indirect=True,
)
def test_each_table_gives_the_model_of_its_live_rows(cluster, tmp_path, monkeypatch):
    n_workers = 1 if cluster.name == "local" else 2
    model = classifier(n_estimators=3, backend=cluster.backend(), n_workers=n_workers, n_jobs=1)
    with s3_server() if n_workers == 2 else nullcontext() as s3:
        sources = tables_with_dead_rows(tmp_path, s3)
        loose, whole = (open_source(tmp_path / name) for name in ("loose", "whole.parquet"))
        if n_workers == 2:
            monkeypatch.setattr(RowGroups, "batches", lambda *_: pytest.fail("read here"))

        def fitted(source):
            return clone(model).fit(open_source(source, columns=FEATURES), "label")

        of_loose, of_whole = fitted(loose), fitted(whole)
        assert np.count_nonzero(of_loose.rows_per_worker_) == n_workers
        for name, source in sources.items():
            own, expected = fitted(source), of_whole if name == "sql" else of_loose
            assert np.array_equal(own.predict_proba(FRAME), expected.predict_proba(FRAME)), name
            assert list(own.rows_per_worker_) == list(expected.rows_per_worker_)
            own.write_predictions(source, tmp_path / f"{name}.csv", keep=["id"])
            written = pd.read_csv(tmp_path / f"{name}.csv")
            assert written["id"].equals(FRAME["id"])
            assert written["prediction_1"].tolist() == own.predict(FRAME).tolist()


@pytest.mark.slow
def test_each_table_is_searched_as_its_live_rows_are(tmp_path):
    def scores(source):
        X, y = open_source(source, columns=FEATURES).split_label("label")
        search = GridSearchCV(classifier(n_estimators=2), {"max_depth": [1, 3]}, cv=2, refit=False)
        return search.fit(X, y).cv_results_["mean_test_score"].tolist()

    found = {name: scores(source) for name, source in tables_with_dead_rows(tmp_path).items()}
    assert found == dict.fromkeys(found, scores(tmp_path / "loose"))


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize(
    ("scheme", "server"), [("s3", s3_server), ("az", azure_server), ("gs", google_server)]
)
def test_each_store_holds_rows_models_and_predictions(scheme, server, tmp_path):
    with server() as credentials:
        root, options = f"{scheme}://lake/job 1", {"storage_options": credentials}
        store, path = fsspec.url_to_fs(root, **credentials)
        tables_with_dead_rows(tmp_path)
        for file in filter(Path.is_file, [*tmp_path.glob("delta/**/*"), *tmp_path.glob("loose/*")]):
            store.pipe_file(f"{path}/{file.relative_to(tmp_path)}", file.read_bytes())
        MODEL.save_model(f"{root}/model.ubj", **options)
        model = load_model(f"{root}/model.ubj", **options)
        assert keys(f"{root}/loose", **options) == list(range(300))
        rows = open_source(f"{root}/delta", **options)
        for name, output_format in (("coded", "delta"), ("files/", None)):
            for mode in ("error", "overwrite"):
                more = {"output_format": output_format, "mode": mode, **options}
                model.write_predictions(rows, f"{root}/{name}", k=2, keep=["id"], **more)
            assert rows_of(f"{root}/{name}", **options).to_pydict() == EXPECTED
        with pytest.raises(OSError, match="typo"):
            model.write_predictions(rows, f"{scheme}://typo/coded/", **options)
        assert not store.exists("typo")
        if scheme == "s3":
            own = {"aws_access_key_id": "testing", "aws_secret_access_key": credentials["secret"]}
            own |= {
                "endpoint": credentials["endpoint_url"],
                "allow_http": "true",
                "region": "us-east-1",
            }
            table = deltalake.DeltaTable(f"{root}/delta", storage_options=own)
            source = open_source(table, filters=[("id", ">", 0)])
            assert keys(source) == list(range(300))
            assert pickle.loads(pickle.dumps(source)).columns == source.columns


def test_the_command_reads_and_writes_tables_and_databases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_parquet("rows.parquet")
    with duckdb.connect("books") as connection:
        connection.from_df(FRAME).create("ledger")
    lakes.catalog(tmp_path).create_table("db.ledger", pa.table(FRAME).schema).append(
        pa.table(FRAME)
    )
    options = {"storage_options": lakes.catalog_properties(tmp_path)}
    flags = [
        f"--storage-option={name}={value}" for name, value in options["storage_options"].items()
    ]

    def run(line, exit_code=0):
        result = CliRunner().invoke(main, [*shlex.split(line), *flags, "--json", "--quiet"])
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else json.loads(result.stdout)

    query = "duckdb:///books --query 'from ledger where day >= ?' --query-parameter 2024-01-10"
    n_late = (FRAME["day"] >= "2024-01-10").sum()
    fit = f"fit {query} --label label --drop id --n-estimators 2 -o model.ubj --validation"
    assert run(f"{fit} rows.parquet")["n_rows"] == n_late
    assert "takes no database" in run(f"{fit} duckdb:///books", 1)
    to_iceberg = f"predict model.ubj {query} --key id -o iceberg://lake/db.coded"
    assert run(to_iceberg)["columns"] == ["id", "prediction"]
    assert "Pass --mode append or --mode overwrite" in run(to_iceberg, 1)
    run(f"{to_iceberg} --mode append")
    assert len(keys("iceberg://lake/db.coded", **options)) == 2 * n_late
    from_iceberg = "predict model.ubj iceberg://lake/db.ledger --key id -o"
    assert "one of the inputs" in run(
        f"{from_iceberg} iceberg://lake/db.ledger --mode overwrite", 1
    )
    run(f"{from_iceberg} duckdb:///books --table coded")
    run(f"{from_iceberg} coded --output-format delta")
    assert keys("coded") == keys("duckdb:///books", query="from coded") == list(range(300))


@pytest.mark.slow
@pytest.mark.cluster
def test_the_example_codes_an_iceberg_table_on_s3(tmp_path):
    rows = pa.table(FRAME.assign(label=FRAME["label"].mask(FRAME.index % 5 == 4)))
    with s3_server() as s3:
        catalog = lakes.catalog(tmp_path, s3)
        ledger = catalog.create_table("db.ledger", rows.schema)
        ledger.append(rows[:150]), ledger.append(rows[150:])
        settings = {"catalog": {"lake": lakes.catalog_properties(tmp_path, s3)}}
        (tmp_path / ".pyiceberg.yaml").write_text(yaml.dump(settings))
        script = Path(__file__).parents[2] / "examples" / "iceberg_coding.py"
        command = [sys.executable, script, "iceberg://lake/db.ledger", "iceberg://lake/db.coded"]
        subprocess.run(command, env=os.environ | {"PYICEBERG_HOME": str(tmp_path)}, check=True)
        coded = catalog.load_table("db.coded").scan().to_pandas()
    assert coded["id"].tolist() == FRAME["id"][4::5].tolist()
    assert (coded["prediction_1"] == FRAME["label"][4::5].to_numpy()).mean() > 0.7


def test_predictions_never_take_the_place_of_their_rows(tmp_path):
    rows = FRAME.assign(prediction_1="", probability_1=0.0)
    rows.to_parquet(file := tmp_path / "rows.parquet")
    (link := tmp_path / "link.parquet").symlink_to(file)
    deltalake.write_deltalake(folder := tmp_path / "delta", rows)
    (books := duckdb.connect()).from_df(rows).create("ledger")
    for source, destination, table in (
        (link, file, None),
        (folder, folder, None),
        (open_source(books, query="from ledger"), books, "ledger"),
    ):
        with pytest.raises(ValueError, match="one of the inputs|holds the rows to predict for"):
            MODEL.write_predictions(source, destination, keep=["id"], table=table, mode="overwrite")
    some = open_source(folder, columns=FEATURES)
    with pytest.raises(ValueError, match=r"would lack \['id'\]"):
        MODEL.write_predictions(some, folder, keep=FEATURES, mode="overwrite")
    for inside in ("coded.parquet", "coded/"):
        with pytest.raises(ValueError, match="inside a table's folder"):
            MODEL.write_predictions(FRAME, f"{folder}/{inside}", keep=["id"])
    MODEL.write_predictions(folder, folder, keep=list(FRAME), mode="overwrite")
    assert rows_of(folder)["prediction_1"].to_pylist() == EXPECTED["prediction_1"]


@pytest.mark.parametrize(
    ("kind", "fitting", "changed"),
    [
        ("bigint", "7", "007"),
        ("bigint", 1.0, 1.5),
        ("double", 7, 2**53 + 1),
        ("decimal(9)", 7, 10**9),
        ("date", pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-01 05:00")),
    ],
)
def test_a_cast_never_changes_a_key(kind, fitting, changed):
    books, options = duckdb.connect(), {"table": "coded", "keep": ["id"], "mode": "append"}
    books.execute(f"create table coded (id {kind}, prediction_1 text, probability_1 decimal(4, 3))")
    assert MODEL.write_predictions(FRAME[:1].assign(id=fitting), books, **options) == 1
    with pytest.raises(ValueError, match="in 'id', and the values do not fit"):
        MODEL.write_predictions(FRAME[:1].assign(id=changed), books, **options)


def test_keys_of_a_type_that_the_destination_lacks_become_text(tmp_path):
    rows, key = pa.table(FRAME[:1]), uuid.uuid4()
    rows = rows.append_column("key", pa.array([key.bytes], pa.uuid()))
    for name, output_format in (("delta", "delta"), ("coded.csv", None)):
        MODEL.write_predictions(rows, tmp_path / name, keep=["key"], output_format=output_format)
        assert rows_of(tmp_path / name)["key"].to_pylist() == [str(key)]
    rows, uri = FRAME[:1].assign(id=np.uint64(2**64 - 1)), f"sqlite:///{tmp_path}/books"
    MODEL.write_predictions(rows, uri, table="coded", keep=["id"])
    assert keys(uri, query="select id from coded") == [2**64 - 1 - 2**60]
