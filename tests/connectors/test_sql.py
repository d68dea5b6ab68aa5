"""Queries, and database tables as destinations: DuckDB, SQLite and a PostgreSQL server."""

import logging
import pickle
import sys
import traceback
from decimal import Decimal
from importlib import import_module

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from helpers import classifier, make_frame
from lakes import rows_of
from servers import PASSWORD, postgresql_server

from sklearn_xgbgpu import Decision, open_source

FRAME = make_frame(200, n_classes=4).drop(columns="day").assign(id=range(200))
MODEL = classifier(n_estimators=2).fit(FRAME.drop(columns="id"), "label")


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as uri:
        yield uri


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgresql", marks=pytest.mark.cluster)])
def uri(request, tmp_path):
    """Of a database that has only the table `ledger`."""
    uri = f"{request.param}:///{tmp_path}/books"
    if request.param == "postgresql":
        uri = request.getfixturevalue("postgresql")
        run(uri, "drop schema public cascade", "create schema public")
    with connect(uri) as connection:
        if request.param == "duckdb":
            connection.from_df(FRAME).create("ledger")
        else:
            with connection.cursor() as cursor:
                cursor.adbc_ingest("ledger", pa.table(FRAME))
    return uri


def connect(uri, **options):
    scheme, _, path = uri.partition(":///" if ":///" in uri else "://")
    if scheme == "duckdb":
        return duckdb.connect(path)
    driver = import_module(f"adbc_driver_{scheme}.dbapi")
    return driver.connect(path if scheme == "sqlite" else uri, **{"autocommit": True} | options)


def run(uri, *statements):
    with connect(uri) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def test_values_are_bound_and_filters_and_columns_apply(uri):
    query = f"select * from ledger where shop = {'?' if 'sqlite' in uri else '$1'} order by id"
    options = {"query": query, "columns": ["id"], "filters": [("amount", ">", 0)]}
    expected = FRAME.query("shop == 'shop 1' and amount > 0")["id"].tolist()
    assert rows_of(uri, parameters=["shop 1"], **options).to_pydict() == {"id": expected}
    with connect(uri) as connection:
        assert rows_of(connection, parameters=["shop 1"], **options)["id"].to_pylist() == expected
        assert not open_source(connection, parameters=["' or ''='"], **options).partitions
    with pytest.raises(OSError, match="The query failed.*nothing"):
        open_source(uri, query="select * from nothing")
    with pytest.raises(ValueError, match="needs a `query`"):
        MODEL.predict(uri)


def test_the_modes_of_a_table_whose_name_needs_quotes(uri):
    name, quoted = 'the "coded"; rows', '"the ""coded""; rows"'

    def write(rows, destination=uri, **options):
        MODEL.write_predictions(rows, destination, table=name, keep=["id"], **options)
        return rows_of(destination, query=f"select * from {quoted} order by id").to_pydict()

    assert write(FRAME[:5])["prediction_1"] == MODEL.predict(FRAME[:5]).tolist()
    with pytest.raises(FileExistsError, match="`mode='append'`"):
        write(FRAME)
    with pytest.raises(ValueError, match=r"lacks the columns \['prediction_2'"):
        write(FRAME, mode="overwrite", k=2)
    assert write(FRAME[5:8], mode="append")["id"] == list(range(8))
    with connect(uri) as connection:
        assert write(FRAME[8:9], connection, mode="overwrite")["id"] == [8]


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_table_keeps_its_types_and_its_rows_outlast_a_failed_write(uri, autocommit):
    columns = "note text default 'new', probability_1 double precision, prediction_1 text not null"
    run(uri, f"create table coded ({columns}, id integer primary key)")
    options = {"table": "coded", "keep": ["id"], "mode": "overwrite"}
    with connect(uri, autocommit=autocommit) as connection:
        MODEL.write_predictions(FRAME[:3], connection, **options)
        for rows, least in ((FRAME.assign(id=7), None), (FRAME, 1.0)):
            with pytest.raises(OSError, match="(?i)'coded' cannot be written.*constraint"):
                decision = Decision(min_probability=least)
                MODEL.write_predictions(rows, connection, decision=decision, **options)
    written, expected = rows_of(uri, query="select * from coded"), MODEL.predict_top_k(FRAME[:3], 1)
    assert written.select(["id", "note"]).to_pydict() == {"id": [0, 1, 2], "note": ["new"] * 3}
    np.testing.assert_allclose(written["probability_1"], expected["probability_1"], rtol=1e-6)


@pytest.mark.parametrize(
    "uri", ["sqlite", pytest.param("postgresql", marks=pytest.mark.cluster)], indirect=True
)
def test_a_refused_write_leaves_the_users_own_work_pending(uri):
    with connect(uri, autocommit=False) as connection:
        connection.execute("delete from ledger").close()
        for table, keep in (("ledger", ["id"]), ("new", ["typo"])):
            with pytest.raises((FileExistsError, ValueError), match="exists already|no column"):
                MODEL.write_predictions(FRAME, connection, table=table, keep=keep)
        assert not open_source(connection, query="select id from ledger").partitions
        connection.rollback()
    assert len(rows_of(uri, query="select id from ledger")) == 200


@pytest.mark.cluster
def test_a_query_runs_once_and_numeric_is_a_number(postgresql):
    run(postgresql, "create sequence runs")
    query = """select nextval('runs') as n, (n * 1.25)::numeric(9, 2) as amount, n % 2 as label,
        (10::numeric ^ 24 + n)::numeric(25) as id, 'NaN'::numeric as odd, gen_random_uuid() as key
        from generate_series(1, 40) as n"""
    source = open_source(postgresql, query=query, filters=[("amount", "<", 26)])
    model = classifier(n_estimators=2).fit(
        open_source(source, columns=["amount", "label"]), "label"
    )
    model.write_predictions(source, postgresql, table="public.keyed", keep=["n", "id", "key"])
    rows, written = rows_of(source), rows_of(postgresql, query="select n, id, key from keyed")
    assert rows["amount"].to_pylist() == [Decimal("1.25") * n for n in range(1, 21)]
    assert rows["id"][0].as_py() == 10**24 + 1 and rows["odd"].type == pa.float64()
    assert written.equals(rows.select(["n", "id", "key"]))
    assert rows_of(postgresql, query="select last_value from runs")[0].to_pylist() == [40]


@pytest.mark.cluster
@pytest.mark.parametrize("password", ["wrong-cdq", "ab@cdq", "ab/cdq", "ab%cdq%", "ab?cdq", "cdq"])
def test_a_password_reaches_no_error_log_or_file(postgresql, password, caplog):
    caplog.set_level(logging.DEBUG)
    uri = postgresql.replace(PASSWORD, password)
    for call in (
        lambda: open_source(uri, query="select 1"),
        lambda: MODEL.write_predictions(FRAME, uri, table="coded"),
    ):
        with pytest.raises((OSError, ValueError), match="authentication failed|Encode") as caught:
            call()
        said = "".join(traceback.format_exception(caught.value)) + caplog.text
        assert "cdq" not in said
    source = open_source(postgresql, query="select 1 as n")
    assert PASSWORD.encode() not in pickle.dumps(source) + caplog.text.encode()


def test_a_missing_file_or_driver_is_named(tmp_path, monkeypatch):
    for scheme in ("sqlite", "duckdb"):
        with pytest.raises(FileNotFoundError, match="no file.*typo"):
            open_source(f"{scheme}:///{tmp_path}/typo", query="select 1")
    assert not list(tmp_path.iterdir())
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(ImportError, match="the `postgresql` extra"):
        open_source("postgres://127.0.0.1/books", query="select 1")


def test_duckdbs_open_transaction_outlasts_the_refusal():
    connection = duckdb.connect().execute("create table mine (n int)").begin()
    connection.execute("insert into mine values (1)")
    with pytest.raises(ValueError, match="transaction open"):
        MODEL.write_predictions(FRAME, connection, table="coded")
    assert connection.commit().sql("from mine").fetchall() == [(1,)]


def test_types_that_a_driver_would_get_wrong(tmp_path):
    run(uri := f"sqlite:///{tmp_path}/books", "create table t (x real)")
    run(uri, f"insert into t values {'(null), ' * 2000} (1.5)")
    assert rows_of(uri, query="select x from t")["x"][-1].as_py() == 1.5
    with pytest.raises(ValueError, match="Cast it to VARCHAR"):
        open_source(duckdb.connect(), query="select md5_number('a') as id")
