"""Iceberg tables. PyIceberg plans a scan and commits a write, and the workers read the files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa

from ..errors import ArgumentError, DataError, imported
from ..files.access import StoredFile
from ..files.filters import Dnf, for_statistics
from ..frames.streams import open_stream
from ..source import Source
from ..urls import reason_of, redacting, shown
from .snapshot import FIELD_ID, STORED_NAMES, DataFile, Snapshot, noted
from .target import Rows, Target, portable

_SCHEME = "iceberg://"
_BYTES_A_FILE = 2**26
_PREDICATES = {
    "=": "EqualTo",
    "==": "EqualTo",
    "!=": "NotEqualTo",
    "<": "LessThan",
    "<=": "LessThanOrEqual",
    ">": "GreaterThan",
    ">=": "GreaterThanOrEqual",
    "in": "In",
    "not in": "NotIn",
}


def is_table(data: Any) -> bool:
    """Whether it is a table's URL, or PyIceberg's `Table` or `DataScan`."""
    if isinstance(data, str):
        return data.startswith(_SCHEME)
    return any(kind.__module__ == "pyiceberg.table" for kind in type(data).__mro__)


def _catalog(url: str, properties: Mapping[str, Any]) -> tuple[Any, str]:
    """Load the catalog that a URL names, and give the table's name in it."""
    name, _, table = url.removeprefix(_SCHEME).rstrip("/").partition("/")
    if not name or "." not in table:
        raise ArgumentError(f"{shown(url)} is not like iceberg://CATALOG/NAMESPACE.TABLE.")
    catalogs = imported("pyiceberg.catalog", shown(url), "iceberg")
    return catalogs.load_catalog(name, **{key: str(v) for key, v in properties.items()}), table


@contextmanager
def _naming(name: str, properties: Mapping[str, Any]) -> Iterator[None]:
    with redacting([str(properties.get("uri", ""))], properties):
        try:
            yield
        except (ArgumentError, DataError, ImportError, MemoryError):
            raise
        except Exception as error:  # each catalog has its own kinds
            kind = DataError if isinstance(error, ValueError) else OSError
            raise kind(f"Cannot open the Iceberg table {name}: {reason_of(error)}.") from error


def open_table(data: Any, properties: Mapping[str, Any], version: int | None, dnf: Dnf) -> Source:
    if isinstance(data, str):
        with _naming(name := shown(data), properties):
            catalog, table = _catalog(data, properties)
            scan = catalog.load_table(table).scan()
    elif properties:
        raise ArgumentError("PyIceberg's objects have their credentials. Drop `storage_options`.")
    else:
        scan = data.scan() if hasattr(data, "scan") else data
        name = shown(".".join(scan.table_identifier or [scan.table_metadata.location]))
    if version is not None:
        if not scan.table_metadata.snapshot_by_id(version):
            latest = [snapshot.snapshot_id for snapshot in scan.table_metadata.snapshots[-3:]]
            raise DataError(f"{name} has no snapshot {version!r}. Its latest are {latest}.")
        scan = scan.update(snapshot_id=version)
    with _naming(name, scan.io.properties):
        if scan.limit is None:
            return _open_scan(scan, name, dnf)
        if dnf:
            raise ArgumentError("A scan with a limit takes no `filters`. Give it a row_filter.")
        return open_stream(scan.to_arrow_batch_reader(), name)


def _open_scan(scan: Any, name: str, dnf: Dnf) -> Source:
    from pyiceberg.expressions import AlwaysTrue
    from pyiceberg.expressions.visitors import bind, extract_field_ids
    from pyiceberg.io.pyarrow import _read_all_delete_files, expression_to_pyarrow
    from pyiceberg.schema import prune_columns

    # An old snapshot has its own names for the columns, which the filters use too.
    schema = scan.update(selected_fields=("*",)).projection()
    metadata = scan.table_metadata.model_copy(update={"current_schema_id": schema.schema_id})
    scan, mapping = scan.update(table_metadata=metadata), metadata.name_mapping()
    old_names = dict(_old_names(mapping.root if mapping else ()))

    def notes(field: pa.Field) -> dict[bytes, Any]:
        number = field.metadata[FIELD_ID]
        return {FIELD_ID: number, STORED_NAMES: json.dumps(old_names.get(int(number), []))}

    bound = bind(schema, scan.row_filter, scan.case_sensitive)
    tested = prune_columns(schema, extract_field_ids(bound))
    snapshot = Snapshot(
        pa.schema(noted(field, notes) for field in schema.as_arrow()),
        dnf,
        expression=None if bound == AlwaysTrue() else expression_to_pyarrow(bound, schema),
        in_expression=[field.name for field in tested.fields],
    )
    tasks = _oldest_first(scan.filter(_predicate(for_statistics(dnf, snapshot.schema), schema)))
    deleted, store, files = _read_all_delete_files(scan.io, tasks), _Store(scan.io), []
    for task in tasks:
        file, live = task.file, None
        if file.file_format.name != "PARQUET":
            raise DataError(
                f"The Iceberg table {name} has {file.file_format.name} files, and workers read "
                "only Parquet. Pass table.scan().to_arrow_batch_reader() instead."
            )
        if file.file_path in deleted:
            gone = np.concatenate([each.to_numpy() for each in deleted[file.file_path]])
            live = pa.array(np.isin(np.arange(file.record_count), gone, invert=True))
        is_local = file.file_path.startswith(("file:", "/"))
        own, path = fsspec.url_to_fs(file.file_path) if is_local else (store, file.file_path)
        files.append(DataFile(StoredFile(own, path, "parquet"), _constants(file, metadata), live))
    source = snapshot.open(name, files)
    return replace(source, columns=tuple(field.name for field in scan.projection().fields))


def _old_names(mapped: Any) -> Iterator[tuple[int, list[str]]]:
    for field in mapped:
        yield from [(field.field_id, field.names), *_old_names(field.fields)]


def _predicate(dnf: Dnf, schema: Any) -> Any:
    """Express the filters in PyIceberg's terms, as far as it can bind them."""
    from pyiceberg import expressions
    from pyiceberg.expressions.visitors import bind

    either: Any = expressions.AlwaysFalse() if dnf else expressions.AlwaysTrue()
    for conditions in dnf:
        both: Any = expressions.AlwaysTrue()
        for name, operator, value in conditions:
            with suppress(TypeError, ValueError):
                bind(schema, own := getattr(expressions, _PREDICATES[operator])(name, value), True)
                both &= own
        either |= both
    return either


def _oldest_first(scan: Any) -> list[Any]:
    """Plan the files in the order in which they were added. Manifests come newest first."""
    snapshot, added = scan.snapshot(), {}

    def note(entry: Any) -> bool:
        added[entry.data_file.file_path] = entry.sequence_number or 0
        return True

    manifests = snapshot.manifests(scan.io)[::-1] if snapshot else []
    tasks = scan._manifest_planner.plan_files(manifests, note)
    return sorted(tasks, key=lambda task: added[task.file.file_path])


def _constants(file: Any, metadata: Any) -> dict[str, Any]:
    """Find what a column is where the file lacks it: its partition's value, or its default."""
    schema = metadata.schema()
    constants = {field.name: field.initial_default for field in schema.fields}
    for index, key in enumerate(metadata.specs()[file.spec_id].fields):
        if str(key.transform) == "identity":
            constants[schema.find_column_name(key.source_id)] = file.partition[index]
    return constants


class _Store:
    """A table's `FileIO`, with its catalog's credentials, in the place of a file system."""

    def __init__(self, io: Any) -> None:
        self._io, self.storage_options = io, io.properties

    def info(self, path: str) -> dict[str, int]:
        return {"size": len(self._io.new_input(path))}

    def open(self, path: str, *_: Any, **__: Any) -> Any:
        return self._io.new_input(path).open()

    def invalidate_cache(self, path: str) -> None:
        pass


class IcebergTarget(Target):
    """PyIceberg's `Table`, or the URL of one that may be new."""

    def __init__(self, place: Any, properties: Mapping[str, Any]) -> None:
        self._table = place
        name = shown(place if isinstance(place, str) else ".".join(place.name()))
        with _naming(name, properties):
            if isinstance(place, str):
                self._catalog, self._identifier = _catalog(place, properties)
                self._catalog.load_namespace_properties(self._identifier.rpartition(".")[0])
                exists = self._catalog.table_exists(self._identifier)
                self._table = self._catalog.load_table(self._identifier) if exists else None
            if self._table is not None:
                self.schema = self._table.refresh().schema().as_arrow()
        self.name, self.exists = f"The Iceberg table {name}", self._table is not None

    def write(self, rows: Rows, schema: pa.Schema, overwrite: bool) -> None:
        from pyiceberg.io.pyarrow import _dataframe_to_data_files, bin_pack_record_batches

        schema = self.schema or portable(schema)
        if self._table is None:
            transaction = self._catalog.create_table_transaction(self._identifier, schema)
        else:
            transaction = self._table.refresh().transaction()
        io = transaction._table.io
        with redacting([], io.properties), transaction:
            if overwrite and transaction.table_metadata.current_snapshot():
                transaction.delete("true")
            # PyIceberg's own `append` would hold all the rows, or make a snapshot of each piece.
            with transaction.update_snapshot().fast_append() as snapshot:
                pieces = bin_pack_record_batches(rows(schema), _BYTES_A_FILE)
                for piece in map(pa.Table.from_batches, pieces):
                    for file in _dataframe_to_data_files(transaction.table_metadata, piece, io):
                        snapshot.append_data_file(file)
