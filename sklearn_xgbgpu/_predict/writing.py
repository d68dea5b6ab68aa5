"""Answers for any number of rows, written to a destination.

The workers read and answer the rows, and keep the answers in temporary files. Only when all have
done so does this process fetch them, in order, and write them. So a bad row fails the job before
the destination is touched, and a database's transaction stays short.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import pyarrow as pa

from sklearn_xgbgpu_connectors.arrow_types import bytes_as_text
from sklearn_xgbgpu_connectors.errors import ArgumentError, DataError
from sklearn_xgbgpu_connectors.scratch import ParcelFile
from sklearn_xgbgpu_connectors.source import Partition, Source, count_rows, to_bytes
from sklearn_xgbgpu_connectors.tables.target import Target
from sklearn_xgbgpu_connectors.ulimits import explaining_ulimits

from .._backends.base import Handle, Job, Session, Workspace
from .._data.inputs import Input, Roles
from .._model.drift import Watch
from .._utils.progress import Reporter
from .._utils.threads import openmp_threads
from .answerer import Answerer

MODES = "error", "append", "overwrite"
_BYTES_A_FETCH = 2**24
_TEXT = pa.string(), pa.large_string()


class Written(NamedTuple):
    n_rows: int
    # The rows whose first prediction is empty.
    n_empty: int


class _Parcel(NamedTuple):
    """Some answers in a worker's file."""

    worker: int
    spool: Handle[ParcelFile]
    key: str
    schema: pa.Schema
    offset: int
    n_empty: int


@explaining_ulimits()
def write_answers(
    X: Any,
    answerer: Answerer,
    target: Target,
    mode: str,
    reporter: Reporter,
    names: Mapping[str, str] | None = None,
) -> Written:
    """Write the columns that `names` gives a name, or else all under their own."""
    if mode not in MODES:
        raise ArgumentError(f"`mode` must be one of {list(MODES)}, not {mode!r}.")
    names = names or {name: name for name in (*answerer.keep, *answerer.schema.names)}
    target.check(list(names.values()), mode)
    data, watch = answerer.open(X), answerer.model.watch()
    target.check_apart(data.source, data.roles.features, list(names.values()), mode == "overwrite")
    if getattr(data.source, "order", None) is not None and not answerer.keep:
        raise DataError("A shuffled view is not read in its own order. Pass a key as `keep`.")
    reporter.start(f"Predicting {data.source.name}.", count_rows(data.source))
    with answerer.session(data.source) as session:
        parcels = _answer(session, data, answerer, watch, reporter)
        own = _schema(data.source, answerer, parcels)
        schema = pa.schema(own.field(old).with_name(new) for old, new in names.items())
        failures: list[BaseException] = []

        def batches(wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
            try:
                for table in _fetched(session, parcels):
                    table = table.select(list(names)).rename_columns(schema.names)
                    yield from _conformed(table, wanted, target.name).to_batches()
            except (Exception, KeyboardInterrupt, SystemExit) as error:
                failures.append(error)
                raise

        def rows(wanted: pa.Schema) -> pa.RecordBatchReader:
            return pa.RecordBatchReader.from_batches(wanted, batches(wanted))

        try:
            target.write(rows, schema, overwrite=mode == "overwrite")
        except Exception:
            if failures:  # which a native writer would wrap in an error of its own
                raise failures[0] from None
            raise
    watch.warn(data.source.name)
    return Written(reporter.n_rows, sum(parcel.n_empty for parcel in parcels))


def _answer(
    session: Session, data: Input, answerer: Answerer, watch: Watch, reporter: Reporter
) -> list[_Parcel]:
    partitions = data.staged(session).source.partitions
    shares, local = session.shares(partitions), replace(answerer, backend="local")
    jobs = []
    for worker, positions in shares.items():
        arguments = worker, session.workers[worker].threads, local, data.roles, watch
        jobs.append(Job(worker, _answer_share, [partitions[at] for at in positions], arguments))
    results = session.run(jobs, reporter.add_rows)
    watch.add([counts for _, counts in results])
    parcels = chain.from_iterable(own for own, _ in results)
    by_position = dict(zip(chain(*shares.values()), parcels, strict=True))
    return [parcel for at in sorted(by_position) for parcel in by_position[at]]


def _answer_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    worker: int,
    threads: int,
    answerer: Answerer,
    roles: Roles,
    watch: Watch,
) -> tuple[list[list[_Parcel]], Any]:
    """Give each partition's parcels, and the drift counts of all."""
    handle, watch = workspace.hold(spool := ParcelFile.temporary()), replace(watch, counts={})

    def parcels(partition: Partition) -> Iterator[_Parcel]:
        for batch in partition.batches(roles.columns):
            workspace.raise_if_cancelled()
            answers = pa.table(answerer.of_batch(batch, roles, partition.name, watch))
            spool.put(key := str(len(spool.places)), to_bytes(answers))
            workspace.report(len(answers))
            n_empty = answers["prediction_1"].null_count
            yield _Parcel(worker, handle, key, answers.schema, spool.places[key][0], n_empty)

    with openmp_threads(threads):
        return [list(parcels(partition)) for partition in partitions], watch.counts


def _schema(source: Source, answerer: Answerer, parcels: Sequence[_Parcel]) -> pa.Schema:
    """Find one type for each kept column, though files may differ in its width or lack it."""
    declared = [(name, source.types.get(name, pa.null())) for name in answerer.keep]
    schemas = {parcel.schema for parcel in parcels} or [pa.schema([*declared, *answerer.schema])]
    try:
        return pa.unify_schemas(list(schemas), promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"The files of {source.name} differ in a key's type: {error}.") from error


def _fetched(session: Session, parcels: Sequence[_Parcel]) -> Iterator[pa.Table]:
    """Fetch the parcels in order, some megabytes of one worker's at a time."""
    for (worker, _), group in groupby(parcels, lambda p: (p.worker, p.offset // _BYTES_A_FETCH)):
        [streams] = session.run([Job(worker, _fetch, (), ([(p.spool, p.key) for p in group],))])
        tables = [pa.ipc.open_stream(stream).read_all() for stream in streams]
        yield pa.concat_tables(tables, promote_options="permissive")


def _fetch(workspace: Workspace, _: Any, asked: list[tuple[Any, str]]) -> list[bytes]:
    return [workspace.get(spool).get(key) for spool, key in asked]


def _conformed(table: pa.Table, schema: pa.Schema, name: str) -> pa.Table:
    columns = []
    for field in schema:
        column = table[field.name] if field.name in table.column_names else pa.nulls(len(table))
        try:
            columns.append(_cast(column, field.type))
        except pa.ArrowException as error:
            raise DataError(
                f"{name} holds {field.type} in {field.name!r}, and the values do not fit: {error}."
            ) from error
        if column.null_count and not field.nullable:
            raise DataError(f"{name} needs a value of {field.name!r} in every row. Some lack it.")
    return pa.table(columns, schema=schema).combine_chunks()


def _cast(column: Any, kind: pa.DataType) -> Any:
    """Cast a column, but never make two keys one, as Arrow would 007 and 7, or a day's times."""
    if column.type == pa.uuid() and kind in _TEXT:
        column = bytes_as_text(column.combine_chunks())
    elif pa.types.is_integer(column.type) and pa.types.is_decimal(kind):
        column = column.cast(pa.decimal128(20))  # or Arrow would judge by the type, not the values
    cast = column.cast(kind)
    is_cut = pa.types.is_timestamp(column.type) and pa.types.is_date(kind)
    is_parsed = column.type in _TEXT and pa.types.is_integer(kind)
    if (is_cut or is_parsed) and cast.cast(column.type) != column:
        raise pa.ArrowInvalid("they would lose their leading zeros or times of day")
    return cast
