"""Files on any fsspec file system, as a source."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ..errors import DataError, warn
from ..source import Partition, Source
from ..text.lines import TextFile
from ..text.options import TextError, TextOptions
from ..text.scanning import Scan, Span, scan, typed_together
from ..urls import reason_of, redacting, shown
from . import delta
from .binary import RowGroups
from .filters import Dnf, Filters, as_dnf, columns_of, filtered, prune_files
from .formats import AS_CSV, TEXT_FORMATS, TITLES, FileFormat, check_options, formats_of
from .keys import as_written
from .listing import Listing, list_files, locate
from .table_folders import is_delta_table

_Item = TypeVar("_Item")

_RETRY_PAUSES = (0.1, 0.5, 2.0)
_PERMANENT = (FileNotFoundError, PermissionError, pa.ArrowException, ImportError, UnicodeError)
# These come from our own checks of a listing, or need no more words.
_EXPLAINED = (ValueError, TypeError, FileNotFoundError, ImportError, MemoryError)


@dataclass(frozen=True)
class FileOptions:
    filters: Filters | None = None
    storage_options: Mapping[str, Any] | None = None
    file_format: FileFormat | None = None
    version: int | None = None
    text: TextOptions = field(default_factory=TextOptions)


@dataclass(frozen=True)
class FilePart:
    path: str = field(repr=False)  # engines log the arguments of a task that fails
    file_format: FileFormat
    rows: RowGroups | Span
    hive_keys: dict[str, pa.Scalar]
    row_filter: Dnf
    # A Delta table's. Its files may differ from them: Spark stores timestamps without their zone.
    types: Mapping[str, pa.DataType]
    # Keys with the types of their writer, or of training. Filters take those of the listing.
    retyped_keys: Mapping[str, pa.Scalar] = field(default_factory=dict)


def open_files(
    urls: Sequence[str | os.PathLike], options: FileOptions, wanted: Collection[str] | None
) -> Source:
    """Read the listing and the footers. Text has no footer, and is scanned for the `wanted`."""
    name = shown(os.fspath(urls[0])) + (f" and {len(urls) - 1} more" if len(urls) > 1 else "")
    with redacting([os.fspath(url) for url in urls], options.storage_options):
        listing = _patient_listing(urls, options, name)
    dnf = as_dnf(options.filters)
    in_filters = columns_of(dnf)
    indices = prune_files(listing, dnf)
    if listing.paths and not indices:
        raise DataError(f"No file in {name} passes the filters {options.filters!r}.")
    paths = [listing.paths[index] for index in indices]
    formats = formats_of(paths, options.file_format)
    check_options(options.text, formats, name)
    wanted = None if wanted is None else {*wanted, *in_filters}
    of_each_file = _split(listing, paths, formats, options.text, wanted)
    written = {}
    if paths and listing.schema is None:
        first = of_each_file[0][0]
        written = as_written(listing.hive_keys, {} if isinstance(first, Span) else first.key_types)

    partitions = []
    types = {column.name: column.type for column in listing.schema or ()}
    for index, path, file_format, parts in zip(indices, paths, formats, of_each_file, strict=True):
        keys = {key: values[index] for key, values in listing.hive_keys.items()}
        retyped = {key: values[index] for key, values in written.items()}
        is_settled = all(column in keys and keys[column].is_valid for column in in_filters)
        row_filter = [] if is_settled else dnf
        for rows in parts:
            content = FilePart(path, file_format, rows, keys, row_filter, types, retyped)
            n_rows = None if row_filter and rows.n_rows else rows.n_rows
            partitions.append(Partition(shown(path), content, _read, "anywhere", n_rows))
    with_rows = [partition for partition in partitions if not partition.content.rows.is_empty]

    stored = dict.fromkeys(c for part in with_rows or partitions for c in part.content.rows.stored)
    if listing.schema is None:
        _warn_of_absent_columns(list(stored), with_rows)
    if options.text.column_types:
        Source(name, tuple(stored), ()).require(options.text.column_types)
    columns = listing.schema.names if listing.schema else stored | dict.fromkeys(listing.hive_keys)
    source = Source(name, tuple(columns), tuple(with_rows))
    source.require(in_filters)
    return source


def _patient_listing(urls: Sequence[str | os.PathLike], options: FileOptions, name: str) -> Listing:
    pauses = iter(_RETRY_PAUSES)
    while True:
        try:
            return _listing(urls, options)
        except _EXPLAINED:
            raise
        except Exception as error:  # each storage client has its own kinds
            if isinstance(error, _PERMANENT) or (pause := next(pauses, None)) is None:
                raise OSError(f"Cannot open {name}: {reason_of(error)}.") from error
            time.sleep(pause)


def _listing(urls: Sequence[str | os.PathLike], options: FileOptions) -> Listing:
    storage_options = options.storage_options or {}
    if len(urls) == 1 and is_delta_table(*(place := locate(urls[0], storage_options))):
        return delta.list_snapshot(*place, options.version)
    if options.version is not None:
        raise DataError("`version` applies only to the root folder of one Delta table.")
    return list_files(urls, storage_options)


def _split(
    listing: Listing,
    paths: list[str],
    formats: list[FileFormat],
    options: TextOptions,
    wanted: Collection[str] | None,
) -> Sequence[Sequence[RowGroups | Span]]:
    """Each file's parts."""
    abandoned = threading.Event()

    def split(path: str, file_format: FileFormat) -> list[RowGroups]:
        file = RowGroups(listing.filesystem, path, file_format == "arrow")
        with redacting([path], listing.filesystem.storage_options):
            return list(_retrying(file.split, path, file_format))

    def scanned(path: str, file_format: FileFormat) -> Scan:
        file = TextFile(listing.filesystem, path, options.encoding or "UTF-8")
        once = partial(scan, file, shown(path), file_format == "csv", options, wanted, abandoned)
        with redacting([path], listing.filesystem.storage_options):
            return next(_retrying(lambda: [once()], path, file_format))

    with ThreadPoolExecutor(16) as pool:
        if not TEXT_FORMATS.intersection(formats):
            return list(pool.map(split, paths, formats))
        try:
            return typed_together(pool.map(scanned, paths, formats), options)
        finally:
            abandoned.set()  # after an error or Ctrl-C, the pool would wait for whole files


def _warn_of_absent_columns(columns: list[str], partitions: list[Partition]) -> None:
    for partition in partitions:
        if len(partition.content.rows.stored) < len(columns):
            absent = sorted(set(columns) - set(partition.content.rows.stored))
            warn(
                f"{partition.name} lacks the columns {absent}, which other files have. They count "
                "as missing values wherever they are absent."
            )
            return


def _read(part: FilePart, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    in_filters = columns_of(part.row_filter)
    needed = list(dict.fromkeys([*columns, *in_filters]))
    in_file = _names_in_file(part, needed)
    stored = list(in_file.values())
    if isinstance(part.rows, Span):
        produce = partial(part.rows.batches, {name: part.rows.parser(name) for name in stored})
    else:
        produce = partial(part.rows.batches, stored, {in_file.get(name, "") for name in in_filters})
    untyped = set() if part.types else part.hive_keys.keys() - in_file.keys()
    with redacting([part.path], part.rows.filesystem.storage_options):
        for batch in _retrying(produce, part.path, part.file_format):
            arrays = {
                name: batch[in_file[name]]
                if name in in_file
                else pa.repeat(part.hive_keys.get(name, pa.scalar(None)), len(batch))
                for name in needed
            }
            for name in part.types.keys() & arrays.keys():
                if not pa.types.is_dictionary(arrays[name].type):
                    arrays[name] = arrays[name].cast(part.types[name], safe=False)
            table = pa.table(arrays)
            if part.row_filter:
                table = filtered(table, part.row_filter, untyped)
            for name in part.retyped_keys.keys() & arrays.keys() - in_file.keys():
                values = pa.repeat(part.retyped_keys[name], len(table))
                table = table.set_column(needed.index(name), name, values)
            yield from table.select(columns).to_batches()


def _names_in_file(part: FilePart, columns: list[str]) -> dict[str, str]:
    """Those of the columns that are read from the file, each with its name there."""
    exact = {name: name for name in part.rows.stored}
    if not part.types:
        return {name: name for name in columns if name in exact}
    # Delta's names ignore case, and only its log says what a partition's value is.
    folded = {name.lower(): name for name in exact}
    return {
        name: exact.get(name) or folded[name.lower()]
        for name in columns
        if name.lower() in folded and name not in part.hive_keys
    }


def _retrying(
    produce: Callable[[], Iterable[_Item]], path: str, file_format: FileFormat
) -> Iterator[_Item]:
    """The items of `produce()`, each once, starting over after a transient failure."""
    n_delivered = 0
    for pause in (*_RETRY_PAUSES, None):
        try:
            for index, item in enumerate(produce()):
                if index == n_delivered:
                    n_delivered += 1
                    yield item
            return
        except MemoryError:
            raise
        except Exception as error:  # each storage client has its own kinds
            failure = f"Cannot read {shown(path)} as {TITLES[file_format]}"
            if isinstance(error, TextError):
                raise DataError(f"{failure}: " + str(error)) from error
            if pause is None or isinstance(error, _PERMANENT):
                advice = "Repair or remove the file, or leave it out with a glob."
                if file_format == "parquet" and not path.lower().endswith(".parquet"):
                    advice += " If it is text, pass " + AS_CSV + ". Convert any other format."
                raise OSError(f"{failure}: {reason_of(error)}. " + advice) from error
            time.sleep(pause)
