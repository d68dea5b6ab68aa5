"""Databases, through ADBC or DuckDB."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..arrow_types import with_plain_types
from ..errors import ArgumentError, imported
from ..files.filters import Dnf, columns_of, passing
from ..frames.streams import spooled
from ..scratch import ParcelFile
from ..source import Source, is_wanted
from ..urls import reason_of, redacting, shown
from .target import Rows, Target, portable

_URI = re.compile(r"(postgres|postgresql|snowflake|bigquery|sqlite|duckdb)://(.*)", re.DOTALL)
# A driver would cut any other password in the wrong place, and quote its pieces.
_WELL_FORMED = re.compile(r"(([^@/?#%\s]|%[0-9A-Fa-f]{2})*@)?([^@%]|%[0-9A-Fa-f]{2})*")
_LIBRARIES = "adbc_driver_manager", "_duckdb", "duckdb"


def is_database(data: Any) -> bool:
    """Whether it is a connection, or the URI of one."""
    if isinstance(data, str):
        return bool(_URI.fullmatch(data))
    kinds = [kind for kind in type(data).__mro__ if kind.__name__.endswith("Connection")]
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in kinds)


@contextmanager
def _connected(database: Any, failure: str, is_reading: bool) -> Iterator[Any]:
    """Give a connection, and put `failure` before the driver's errors."""
    uris = [database] if isinstance(database, str) else []
    with redacting(uris), ExitStack() as cleanup:
        try:
            yield cleanup.enter_context(_connect(database, is_reading)) if uris else database
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in (*_LIBRARIES, "pyarrow"):
                raise
            raise OSError(f"{failure}: {reason_of(error)}.") from error


def _connect(uri: str, is_reading: bool) -> Any:
    scheme, _, address = uri.partition("://")
    driver = "postgresql" if scheme == "postgres" else scheme
    module = "duckdb" if driver == "duckdb" else f"adbc_driver_{driver}.dbapi"
    connect = imported(module, f"A {scheme}:// URI", driver).connect
    if driver in ("duckdb", "sqlite"):
        path = address.removeprefix("/")
        if path in ("", ":memory:") or (is_reading and not os.path.isfile(path)):
            raise FileNotFoundError(
                f"There is no file {shown(path)}. Write {scheme}:///relative/path, or "
                f"{scheme}:////absolute/path."
            )
        return connect(path, read_only=is_reading) if driver == "duckdb" else connect(path)
    if not _WELL_FORMED.fullmatch(address):
        raise ArgumentError(
            f"The {scheme}:// URI has a stray @, %, /, ?, # or space. Encode its user and "
            "password with urllib.parse.quote(text, safe='')."
        )
    if driver == "bigquery":
        parts = zip(("project_id", "dataset_id"), address.split("/"), strict=False)
        return connect({f"adbc.bigquery.sql.{name}": part for name, part in parts})
    return connect(address if driver == "snowflake" else uri)


def _vendor(connection: Any) -> str:
    """Name the database behind an ADBC connection. DuckDB's own connection has no name."""
    is_adbc = hasattr(connection, "adbc_connection")
    return connection.adbc_get_info()["vendor_name"].lower() if is_adbc else ""


def open_query(
    database: Any,
    query: str | None,
    parameters: Sequence[Any] | None,
    filters: Dnf,
    wanted: Collection[str] | None,
) -> Source:
    """Run the query, and copy its rows to a temporary file."""
    if not isinstance(query, str):
        raise ArgumentError("A database needs a `query` to `open_source`, such as 'select ...'.")
    if isinstance(parameters, str | bytes):
        raise TypeError("parameters must be a list of values.")
    with _result(database, query, parameters) as reader:
        source = Source("The query", tuple(reader.schema.names), ())
        source.require(in_filters := columns_of(filters))
        needed = [name for name in source.columns if is_wanted(name, wanted) or name in in_filters]
        types = {field.name: field.type for field in reader.schema}
        numerics = {n: _Numeric() for n in needed if getattr(types[n], "type_name", 0) == "numeric"}

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in (with_plain_types(batch.select(needed)) for batch in reader):
                batch = _changed(batch, {name: own.seen for name, own in numerics.items()})
                if filters and len(batch):
                    typed = _changed(batch, {name: own.typed for name, own in numerics.items()})
                    batch = batch.filter(passing({n: typed[n] for n in in_filters}, filters))
                yield batch

        partitions = list(spooled(batches(), ParcelFile.temporary(), "the query"))
    casts = {name: own.typed for name, own in numerics.items()}
    return replace(
        source,
        partitions=tuple(replace(p, read=partial(_read, p.read, casts)) for p in partitions),
        types=types | {name: own.type for name, own in numerics.items()},
    )


@contextmanager
def _result(database: Any, query: str, parameters: Any) -> Iterator[pa.RecordBatchReader]:
    with _connected(database, "The query failed", is_reading=True) as connection:
        if vendor := _vendor(connection):
            # SQLite's driver types each column by the first batch, and an empty one as integers.
            options = {"adbc.sqlite.query.batch_rows": 2**18} if vendor == "sqlite" else {}
            with connection.cursor(adbc_stmt_kwargs=options) as cursor:
                yield cursor.execute(query, parameters).fetch_record_batch()
        elif (relation := connection.sql(query, params=parameters)) is None:
            raise ArgumentError("The query selects nothing.")
        else:
            # Arrow lacks these types, and would get negative numbers or raw bytes.
            if {"UHUGEINT", "BIGNUM"} & set(map(str, relation.types)):
                raise ArgumentError("The query has a UHUGEINT or BIGNUM. Cast it to VARCHAR.")
            yield relation.to_arrow_reader(2**16)


def _read(read: Any, casts: Any, content: Any, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    return (_changed(batch, casts) for batch in read(content, columns))


def _changed(batch: pa.RecordBatch, changes: Mapping[str, Any]) -> pa.RecordBatch:
    for index, name in enumerate(batch.schema.names):
        if name in changes:
            batch = batch.set_column(index, name, changes[name](batch[name]))
    return batch


class _Numeric:
    """A NUMERIC column of PostgreSQL, which comes as text. It is decimal if all its values fit."""

    def __init__(self) -> None:
        self._digits, self._scale, self._is_finite = 1, 0, True

    def seen(self, column: pa.ExtensionArray) -> pa.Array:
        """Note how large its values are, and give their texts."""
        parts = pc.extract_regex(texts := column.storage, r"^-?(?P<whole>\d+)\.?(?P<fraction>\d*)$")
        digits, scale = (pc.max(pc.utf8_length(part)).as_py() or 0 for part in parts.flatten())
        self._digits, self._scale = max(self._digits, digits), max(self._scale, scale)
        self._is_finite &= parts.null_count == texts.null_count
        return texts

    @property
    def type(self) -> pa.DataType:
        fits = self._is_finite and self._digits + self._scale <= 38
        return pa.decimal128(38, self._scale) if fits else pa.float64()

    def typed(self, texts: pa.Array) -> pa.Array:
        return texts.cast(self.type)


class SqlTarget(Target):
    """A table that may be new, and that is written in one transaction."""

    def __init__(self, database: Any, table: str | None) -> None:
        if not isinstance(table, str) or table.count(".") > 2:
            raise ArgumentError("A database needs a `table`, such as 'coded' or 'finance.coded'.")
        parts, self.name = table.split("."), f"The table {table!r}"
        self._catalog, self._namespace, self._table = [None, None, *parts][-3:]
        self._connected = partial(_connected, database, f"{self.name} cannot be written", False)
        with self._connected() as connection:
            self._vendor = _vendor(connection)
            mark = "`" if "bigquery" in self._vendor else '"'
            self._quoted = ".".join(mark + part.replace(mark, 2 * mark) + mark for part in parts)
            self.schema = (self._adbc_schema if self._vendor else self._duck_schema)(connection)
        self.exists = self.schema is not None

    def _adbc_schema(self, connection: Any) -> pa.Schema | None:
        """Look the table up, and leave alone what the user has pending."""
        import adbc_driver_manager as adbc

        if self._vendor == "postgresql":  # where the error below would end the transaction
            with connection.execute("SELECT to_regclass($1) IS NULL", [self._quoted]) as cursor:
                if cursor.fetchall() == [(True,)]:
                    return None
        try:
            return connection.adbc_get_table_schema(
                self._table, catalog_filter=self._catalog, db_schema_filter=self._namespace
            )
        except adbc.Error as error:
            if error.status_code != adbc.AdbcStatusCode.NOT_FOUND:
                raise
            return None

    def _duck_schema(self, connection: Any) -> pa.Schema | None:
        import duckdb

        # Trying to begin one would tell too, but would discard the work of the user's.
        if len({connection.sql("SELECT txid_current()").fetchall()[0] for _ in range(2)}) == 1:
            raise ArgumentError("The connection has a transaction open. Commit it first.")
        with suppress(duckdb.CatalogException):
            return connection.sql(f"FROM {self._quoted} LIMIT 0").to_arrow_table().schema
        return None

    def _is_cast_here(self, kind: pa.DataType) -> bool:
        """Opaque types are the driver's to fill. DuckDB casts well, but rounds without a word."""
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_date
        return not isinstance(kind, pa.OpaqueType) if self._vendor else any(t(kind) for t in tests)

    def write(self, rows: Rows, schema: pa.Schema, overwrite: bool) -> None:
        schema = portable(schema, lambda k: self._vendor == "sqlite" and pa.types.is_decimal(k))
        if self.schema and self._vendor != "sqlite":  # whose driver guesses types from the rows
            # Other columns are left to their defaults.
            own = [(field, self.schema.field(field.name)) for field in schema]
            schema = pa.schema(its if self._is_cast_here(its.type) else our for our, its in own)
        with self._connected() as connection, _transaction(connection) as cursor:
            if overwrite and self.exists:
                cursor.execute(f"DELETE FROM {self._quoted} WHERE 1 = 1")
            if self._vendor:
                place = {"catalog_name": self._catalog, "db_schema_name": self._namespace}
                mode = "append" if self.exists else "create"
                cursor.adbc_ingest(self._table, rows(schema), mode, **place)
            else:
                start = "INSERT INTO {} BY NAME" if self.exists else "CREATE TABLE {} AS"
                cursor.register(view := "sklearn_xgbgpu_rows", rows(schema))
                cursor.execute(f"{start.format(self._quoted)} FROM {view}").unregister(view)


@contextmanager
def _transaction(connection: Any) -> Iterator[Any]:
    """Give a cursor, all of whose work is committed or none."""
    with ExitStack() as cleanup:
        if (raw := getattr(connection, "adbc_connection", connection)) is connection:
            cursor = connection.begin()  # DuckDB's own cursors are other connections
        else:
            if raw.get_option("adbc.connection.autocommit") == "true":
                raw.set_autocommit(False)
                cleanup.callback(raw.set_autocommit, True)
            raw.commit()  # what the user has pending must not be rolled back with ours
            cursor = cleanup.enter_context(connection.cursor())
        try:
            yield cursor
        except BaseException:
            with suppress(Exception):
                raw.rollback()
            raise
        raw.commit()
