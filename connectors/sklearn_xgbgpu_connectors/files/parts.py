"""Files on any fsspec file system, as the partitions of a source."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..arrow_types import with_plain_types
from ..errors import DataError, warn
from ..source import LINE, Conversion, Partition, Source, Threaded, normal_name, types_of
from ..text.decisions import TextColumn, decided, retyped
from ..text.evidence import Evidence
from ..text.options import TextOptions
from ..urls import shown
from . import parquet
from .access import StoredFile
from .filters import Dnf, columns_of, passing
from .ipc import ArrowFile
from .listing import Listing
from .spans import Span, scan
from .suffixes import TEXT_FORMATS, FileFormat, check_options, formats_of

Rows = parquet.RowGroups | ArrowFile | Span


@dataclass(frozen=True)
class FilePart(Threaded):
    rows: Rows
    hive_keys: dict[str, pa.Scalar]
    row_filter: Dnf
    # How the filter's columns of a text file are read.
    for_filter: Mapping[str, Conversion]


def open_files(
    listing: Listing,
    name: str,
    dnf: Dnf,
    file_format: FileFormat | None,
    text: TextOptions,
    wanted: Collection[str] | None,
) -> Source:
    """Read the footers. Text has none, and is scanned for the `wanted` columns."""
    in_filters, hive_keys = columns_of(dnf), listing.hive_keys
    kept = list(range(len(listing.paths)))
    if in_filters & hive_keys.keys():
        # A file that is in no such folder may have the column itself.
        kept = np.flatnonzero(passing(hive_keys, dnf, hive_keys, are_final=False)).tolist()
    if not kept:
        raise DataError(f"No file in {name} passes the filters {dnf if dnf[1:] else dnf[0]}.")
    paths = [listing.paths[index] for index in kept]
    formats = formats_of(paths, file_format)
    files = list(map(partial(StoredFile, listing.filesystem), paths, formats))
    check_options(text, formats[0], name)
    if TEXT_FORMATS.intersection(formats):
        wanted = None if wanted is None else {*map(normal_name, wanted), *in_filters}
        of_each_file, texts = _scan(files, text, wanted)
        conversions: dict[str, Conversion] = {}
        types: dict[str, pa.DataType] = {}
    else:
        by_statistics = [[c for c in each if c[0] not in hive_keys] for each in dnf]
        of_each_file, conversions, types = _split(files, by_statistics)
        texts = {}

    for_filter, partitions = _for_filter(texts, dnf), []
    for index, parts in zip(kept, of_each_file, strict=True):
        keys = {key: values[index] for key, values in hive_keys.items()}
        is_settled = all(column in keys and keys[column].is_valid for column in in_filters)
        for rows in parts:
            partitions.append(
                _partition(FilePart(rows, keys, [] if is_settled else dnf, for_filter))
            )
    with_rows = [each for each in partitions if each.n_rows != 0 or _n_empty(each)]

    stored = dict.fromkeys(c for part in with_rows or partitions for c in part.content.rows.stored)
    Source(name, tuple(stored), ()).require(text.column_types or ())
    source = Source(name, tuple(stored | dict.fromkeys(hive_keys)), tuple(with_rows), types=types)
    known = (c for part in partitions for c in part.content.rows.stored)
    Source(name, tuple(dict.fromkeys([*known, *hive_keys])), ()).require(in_filters)
    _warn_of_absent_columns(list(stored), with_rows)
    return retyped(source.converted(conversions), _key_columns(listing, of_each_file) | texts)


def with_empty_rows(source: Source) -> Source:
    """Keep a CSV file's rows without any value, for answers or labels that line up by position.

    Where the file has the labels, such a row is only what a spreadsheet leaves between its rows.
    """
    partitions = list(source.partitions)
    for index, old in enumerate(() if source.has_fixed_rows else partitions):
        if n_empty := _n_empty(old):
            span = old.content.rows
            span = replace(span, n_rows=span.n_rows + n_empty, n_empty=0, keeps_empty=True)
            new = _partition(replace(old.content, rows=span))
            partitions[index] = replace(old, content=new.content, n_rows=new.n_rows)
    return replace(source, partitions=tuple(partitions))


def _n_empty(partition: Partition) -> int:
    part = partition.content
    return part.rows.n_empty if isinstance(part, FilePart) and isinstance(part.rows, Span) else 0


def _partition(part: FilePart) -> Partition:
    n_rows = None if part.row_filter and part.rows.n_rows else part.rows.n_rows
    return Partition(shown(part.rows.file.path), part, _read, "anywhere", n_rows)


def _split(
    files: list[StoredFile], dnf: Dnf
) -> tuple[Sequence[Sequence[Rows]], dict[str, Conversion], dict[str, pa.DataType]]:
    """Give binary files' parts, the columns whose writer meant another type, and stored types."""
    types: dict[str, pa.DataType] = {}

    def split(file: StoredFile) -> tuple[Sequence[Rows], dict[str, Conversion]]:
        if file.file_format == "arrow":
            return [ArrowFile.of(file)], {}
        footer = parquet.Footer(file)
        if file is files[0]:
            types.update(types_of(footer.schema))
        return footer.split(dnf), parquet.writers_types(footer.parsed)

    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(split, files))
    conversions = {name: each for _, own in found for name, each in own.items()}
    return [parts for parts, _ in found], conversions, types


def _scan(
    files: list[StoredFile], options: TextOptions, wanted: Collection[str] | None
) -> tuple[Sequence[Sequence[Rows]], dict[str, TextColumn]]:
    """Cut text files into parts, and gather each column's evidence from all of them."""
    abandoned, of_each_file = threading.Event(), []
    merged: dict[str, Evidence] = defaultdict(Evidence)
    with ThreadPoolExecutor(16) as pool:
        try:
            for spans, evidence in pool.map(lambda f: scan(f, options, wanted, abandoned), files):
                of_each_file.append(spans)
                for name, own in evidence.items():
                    merged[name].update(own)
        finally:
            abandoned.set()  # after an error or Ctrl-C, the pool would wait for whole files
    separators = {spans[0].dialect.separator for spans in of_each_file if spans[0].dialect}
    separator = max(separators - {","}, default=",")
    return of_each_file, {n: TextColumn(n, own, options, separator) for n, own in merged.items()}


def _key_columns(listing: Listing, of_each_file: Sequence[Sequence[Rows]]) -> dict[str, TextColumn]:
    """Type folders' keys as codes, or as pandas noted. pyarrow's would make 007 into 7."""
    first, columns, options = of_each_file[0][0], {}, TextOptions()
    if listing.hive_keys and isinstance(first, parquet.RowGroups):
        options = TextOptions(column_types=parquet.key_types(first))
    for key, values in listing.hive_keys.items():
        if not all(key in parts[0].stored for parts in of_each_file):
            columns[key] = TextColumn(key, Evidence(), options, is_code=True)
            columns[key].evidence.add(values.cast(pa.string()), options)
    return columns


def _for_filter(texts: Mapping[str, TextColumn], dnf: Dnf) -> dict[str, Conversion]:
    """Type the filters' columns. One that is only matched with texts holds codes, or dates."""
    columns, names = decided(texts) if dnf else {}, columns_of(dnf) & texts.keys()
    for name, operator, value in (condition for conditions in dnf for condition in conditions):
        is_text = all(isinstance(each, str) for each in (value if "in" in operator else [value]))
        if (
            is_text
            and operator[0] not in "<>"
            and name in names
            and columns[name].format.kind != "date"
        ):
            columns[name] = decided({name: replace(texts[name], is_code=True)})[name]
    return {name: Conversion(name, columns[name]) for name in names}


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
    in_file = [name for name in needed if name in part.rows.stored]
    keys = part.hive_keys.keys() - in_file
    is_text, where = isinstance(part.rows, Span), shown(part.rows.file.path)
    nothing = pa.scalar(None, pa.string() if is_text else None)
    for read in map(with_plain_types, part.rows.batches(in_file, part.n_threads)):
        # The lines also give a batch its length where no column is asked for.
        arrays = {LINE: read[LINE] if is_text else pa.nulls(len(read))}
        for name in needed:
            absent = part.hive_keys.get(name, nothing)
            arrays[name] = read[name] if name in in_file else pa.repeat(absent, len(read))
        batch = pa.record_batch(arrays)
        if part.row_filter:
            tested = {n: part.for_filter.get(n, Conversion(n)).of(batch, where) for n in in_filters}
            batch = batch.filter(passing(tested, part.row_filter, keys))
        yield batch.select([*columns, LINE] if is_text else columns)
