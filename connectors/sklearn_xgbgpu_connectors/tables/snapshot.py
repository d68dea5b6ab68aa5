"""One version of a table, as Parquet files that the workers read by the table's schema."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..arrow_types import with_plain_types
from ..errors import DataError
from ..files import parquet
from ..files.access import StoredFile
from ..files.filters import Dnf, columns_of, passing
from ..source import Partition, Source, Threaded
from ..urls import shown

# A field's notes on how files know it: by this number, or in a file without any, by these names.
FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"stored names"
_TEXT = {pa.string(), pa.large_string()}
_LISTS = {pa.ListType: pa.list_, pa.LargeListType: pa.large_list}


class DataFile(NamedTuple):
    file: StoredFile
    # The values of columns that the file does not hold, such as those of its partition.
    constants: Mapping[str, Any]
    # Which rows are not deleted. Any beyond its end are not either.
    live: pa.BooleanArray | None


@dataclass(frozen=True)
class Snapshot:
    """How a table's files are read."""

    schema: pa.Schema
    filters: Dnf
    # One more test that rows must pass, and the columns that it looks at.
    expression: Any = None
    in_expression: Sequence[str] = ()

    def open(self, name: str, files: Sequence[DataFile]) -> Source:
        types = {field.name: field.type for field in self.schema}
        Source(name, tuple(types), ()).require(columns_of(self.filters))
        with ThreadPoolExecutor(16) as pool:
            partitions = [each for own in pool.map(self._partitions, files) for each in own]
        return Source(name, tuple(types), tuple(partitions), types=types)

    def _partitions(self, data: DataFile) -> list[Partition]:
        footer = parquet.Footer(data.file)
        matches = _matches(footer.schema, self.schema)
        if not matches and all(FIELD_ID in field.metadata for field in self.schema):
            raise DataError(
                f"{shown(data.file.path)} has none of its table's columns, by field ID or by "
                "mapped name. Repair the table's name mapping."
            )
        names = {field.name: stored for stored, field in matches.items()}
        stored_filters = [
            [(names[n], op, v) for n, op, v in each if n in names] for each in self.filters
        ]
        is_alike = all(names.get(name) == name for name in self.in_expression)
        is_filtered = bool(self.filters) or self.expression is not None
        partitions, starts = [], np.cumsum([0, *footer.sizes]).tolist()
        if data.live is not None:
            whole = pa.concat_arrays([data.live, pa.repeat(True, starts[-1] - len(data.live))])
        for rows in footer.split(stored_filters, self.expression if is_alike else None):
            live, n_rows = None, rows.n_rows
            if data.live is not None and n_rows:
                live = pa.concat_arrays([whole[starts[i] : starts[i + 1]] for i in rows.indices])
                n_rows = live.true_count
            if n_rows:
                part, where = _Part(self, rows, names, data.constants, live), shown(data.file.path)
                known = None if is_filtered else n_rows
                partitions.append(Partition(where, part, _read, "anywhere", known))
        return partitions


@dataclass(frozen=True)
class _Part(Threaded):
    snapshot: Snapshot
    rows: parquet.RowGroups
    # Of the table's columns, those that the file has, each with its name there.
    names: Mapping[str, str]
    constants: Mapping[str, Any]
    live: pa.BooleanArray | None

    def column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        kind = self.snapshot.schema.field(name).type
        if name not in self.names:
            return pa.repeat(pa.scalar(self.constants.get(name), kind), len(batch))
        array = batch[self.names[name]]
        if pa.types.is_dictionary(array.type) or {array.type, kind} <= _TEXT:
            return array
        # A file may have a narrower type than its table. Spark stores timestamps without a zone.
        return array.view(_renamed(array.type, kind)).cast(kind, safe=False)


def _read(part: _Part, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    snapshot, position = part.snapshot, 0
    in_filters = columns_of(snapshot.filters)
    needed = dict.fromkeys([*columns, *in_filters, *snapshot.in_expression])
    stored = [part.names[name] for name in needed if name in part.names]
    for read in map(with_plain_types, part.rows.batches(stored, part.n_threads)):
        # The nameless column gives a batch its length where no other is asked for.
        arrays = {"": pa.nulls(len(read))} | {name: part.column(read, name) for name in needed}
        batch = pa.record_batch(arrays)
        if part.live is not None:
            batch = batch.filter(part.live[position : (position := position + len(read))])
        if snapshot.expression is not None:
            batch = batch.filter(snapshot.expression)
        if snapshot.filters and len(batch):
            batch = batch.filter(passing({n: batch[n] for n in in_filters}, snapshot.filters))
        yield batch.select(columns)


def noted(field: pa.Field, notes_of: Callable[[pa.Field], dict[bytes, Any]]) -> pa.Field:
    """Note how files know a field, and those within it."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(noted(child, notes_of) for child in kind.fields)
    elif pa.types.is_map(kind):
        kind = pa.map_(noted(kind.key_field, notes_of).type, noted(kind.item_field, notes_of).type)
    elif make := _LISTS.get(type(kind)):
        kind = make(noted(kind.value_field, notes_of).type)
    return pa.field(field.name, kind, metadata=notes_of(field))


def _matches(stored: Sequence[pa.Field], wanted: Sequence[pa.Field]) -> dict[str, pa.Field]:
    """Find the table's field for each of a file's fields that has not been dropped since."""
    by_id = {(field.metadata or {}).get(FIELD_ID): field.name for field in stored}
    by_name = {f.name.lower(): f.name for f in stored} | {f.name: f.name for f in stored}
    matches = {}
    for field in wanted:
        notes = field.metadata or {}
        if FIELD_ID in notes and any(by_id):
            found = [by_id.get(notes[FIELD_ID])]
        else:
            names = json.loads(notes[STORED_NAMES]) if STORED_NAMES in notes else [field.name]
            found = [by_name.get(name) or by_name.get(name.lower()) for name in names]
        if name := next(filter(None, found), None):
            matches[name] = field
    return matches


def _renamed(stored: pa.DataType, wanted: pa.DataType) -> pa.DataType:
    """Give the fields within a file's type the names that they have in the table's."""
    if pa.types.is_struct(stored):
        matches, fields = _matches(stored.fields, wanted.fields), []
        for field in stored.fields:
            own = matches.get(field.name, field.with_name(f"dropped {field.name}"))
            fields.append(pa.field(own.name, _renamed(field.type, own.type)))
        return pa.struct(fields)
    if pa.types.is_map(stored):
        keys = _renamed(stored.key_type, wanted.key_type)
        return pa.map_(keys, _renamed(stored.item_type, wanted.item_type))
    if make := _LISTS.get(type(stored)):
        return make(_renamed(stored.value_type, wanted.value_type))
    return stored
