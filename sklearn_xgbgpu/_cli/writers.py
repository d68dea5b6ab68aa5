"""Predictions as CSV or Parquet, a table at a time."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import BinaryIO

import click
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from .._data import names, values

# A spreadsheet skips blanks and control characters on its way to a formula. Apostrophes are
# skipped here too, so that a reader can tell ours from one that was there.
_LIKE_A_FORMULA = r"^['\s\p{Z}\p{C}]*[-=+@]"
_SIGNED_NUMBER = r"^[-+][0-9.,]+([eE][-+]?[0-9]+)?$"

# It returns how many cells of each column it had to escape.
Writer = Callable[[BinaryIO, pa.Schema, Iterable[pa.Table]], Counter[str]]


def writer_for(url: str) -> Writer:
    if url.lower().endswith(".csv"):
        return _write_csv
    if url.lower().endswith(".parquet"):
        return _write_parquet
    raise click.UsageError("--output must end in .csv or .parquet.")


def _write_parquet(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> Counter[str]:
    with pq.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))
    return Counter()


def _write_csv(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> Counter[str]:
    header = _inert(pa.array(schema.names))[0].to_pylist()
    pyarrow.csv.write_csv(pa.table([pa.array([], pa.string())] * len(header), header), file)
    escaped, options = Counter[str](), pyarrow.csv.WriteOptions(include_header=False)
    for table in tables:
        cells, counts = zip(*(_inert(own.combine_chunks()) for own in table.columns), strict=True)
        pyarrow.csv.write_csv(pa.table(list(cells), header), file, options)
        escaped.update(dict(zip(schema.names, counts, strict=True)))
    return escaped


def _inert(column: pa.Array) -> tuple[pa.Array, int]:
    """Put an apostrophe before any text that a spreadsheet would run, and count those cells."""
    if pa.types.is_nested(column.type):
        raise TypeError(f"CSV cannot hold a column of {column.type}. Write a .parquet file.")
    if values.family_of(column, "A key") not in (values.TEXT, values.BYTES):
        return column, 0
    text = names.as_text(column)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _LIKE_A_FORMULA),
        pc.match_substring_regex(text, _SIGNED_NUMBER),
    )
    escaped = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return escaped, is_formula.true_count
