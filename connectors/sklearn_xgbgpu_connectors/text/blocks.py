"""Lines of CSV or JSON as tables of text, with the line that each row came from."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .dialect import SAMPLE_LINES, Dialect, normal_name
from .lines import Lines
from .options import TextError, option, to_open_source

# Stands for a JSON list or object, which is an error only if its column is used.
NESTED = "\0nested"
# Numbers stay as they are spelled, so that one set of rules types both formats.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


@dataclass(frozen=True)
class Block:
    cells: dict[str, pa.Array]
    line_numbers: np.ndarray
    # Rows without any value, whether or not they are among the cells.
    n_empty: int = 0


def read_blocks(
    lines: Lines, dialect: Dialect | None, keeps_empty: bool = False
) -> Iterator[Block]:
    """A file without a dialect is JSON Lines. Reading can begin again where a block ended."""
    for _ in range(lines.position.line, dialect.first_line if dialect else 0):
        next(lines, None)
    while True:
        first = lines.position.line
        if not (text := lines.block(len(dialect.names) if dialect else 0)):
            return
        if dialect:
            yield _csv_block(text, first, lines, dialect, keeps_empty)
        else:
            yield _json_block(text, first)


def _csv_block(text: str, first: int, lines: Lines, dialect: Dialect, keeps_empty: bool) -> Block:
    numbers = np.arange(first, lines.position.line)
    fields = _regular_fields(text, len(numbers), dialect)
    if fields is None:
        fields, numbers = _irregular_fields(text, first, lines, dialect)
    is_skipped = np.ones(len(numbers), bool)
    for field in fields:
        if is_skipped.any():
            is_skipped &= _is_blank(field)
    empty = np.flatnonzero(is_skipped)
    # A blank line is a row only where a row needs no separator.
    if len(empty) and len(dialect.names) > 1:
        written = io.StringIO(text, newline="").readlines()
        empty = empty[[dialect.separator in written[line - first] for line in numbers[empty]]]
    is_skipped[empty] = not keeps_empty
    is_skipped |= _repeats_header(fields, dialect.names)
    # A first field without a name is the index that pandas or R wrote.
    for index, (name, field) in enumerate(zip(dialect.names, fields, strict=True)):
        if index and not name and not (is_blank := _is_blank(field)).all():
            line = int(numbers[is_blank.argmin()])
            raise TextError(
                f"line {line:,} has a value in field {index + 1}, which has no name in the header. "
                "Name it" + _or_skip_to(line) + "."
            )
    cells = {name: field for name, field in zip(dialect.names, fields, strict=True) if name}
    if is_skipped.any():
        cells = {name: field.filter(~is_skipped) for name, field in cells.items()}
    return Block(cells, numbers[~is_skipped], len(empty))


def _repeats_header(fields: list[pa.Array], names: tuple[str, ...]) -> np.ndarray:
    """Files that were joined end to end. In a single column, it could be a value."""
    repeats = np.full(len(fields[0]), len(names) > 1)
    for name, field in zip(names, fields, strict=True):
        if repeats.any():
            repeats &= np.asarray(pc.equal(pc.utf8_trim(field, " \t\ufeff"), name))
    return repeats


def _is_blank(field: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(pc.utf8_trim_whitespace(field))) == 0


def _or_skip_to(line: int) -> str:
    skip = ", or pass " + to_open_source("skip_rows", line - 1) + " if that line is the header"
    return skip if line <= SAMPLE_LINES else ""


def _regular_fields(text: str, n_lines: int, dialect: Dialect) -> list[pa.Array] | None:
    """Arrow is fast, but forgives an open quote. It is trusted only if each line gave one row."""
    # It also takes a quote after a space for part of the value.
    if '"' in text and re.search(re.escape(dialect.separator) + ' +"', text):
        return None
    names = [str(index) for index in range(len(dialect.names))]
    # A quote that is open on the last line swallows this empty row.
    data = (text + dialect.separator * (len(names) - 1) + "\r").encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data), use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                escape_char=dialect.escape or False,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != n_lines + 1:
        return None
    return [column.combine_chunks()[:-1] for column in table.columns]


def _irregular_fields(
    text: str, first: int, lines: Lines, dialect: Dialect
) -> tuple[list[pa.Array], np.ndarray]:
    """Row by row. The last may go on past the block, if a quoted value has line breaks."""
    end, width = lines.position.line, len(dialect.names)
    n_needed = max(index + 1 for index, name in enumerate(dialect.names) if name)
    reader = dialect.reader(chain(io.StringIO(text, newline=""), lines), strict=True)
    read_with = " It was read with " + option("separator", dialect.separator) + "."
    rows, numbers = [], []
    while (line := first + reader.line_num) < end:
        try:
            row = next(reader)
        except csv.Error as error:
            raise TextError(
                f"the quotes of the row on line {line:,} do not pair up ({error}). Close the "
                "quote, and double any that is part of a value." + read_with
            ) from error
        if len(row) != width:
            if "".join(row[width:] if len(row) >= n_needed else row).strip():
                raise TextError(
                    f"line {line:,} has {len(row)} field(s) where the header on line "
                    f"{dialect.first_line - 1} has {width}: {dialect.separator.join(row)[:60]!r}. "
                    "Repair it" + _or_skip_to(line) + "." + read_with
                )
            row = (row + [""] * width)[:width]
        rows.append(row)
        numbers.append(line)
    return [pa.array(field, pa.string()) for field in zip(*rows, strict=True)], np.array(numbers)


def _json_block(text: str, first: int) -> Block:
    records, numbers = [], []
    for number, line in enumerate(io.StringIO(text, newline=""), first):
        if line.isspace():
            continue
        try:
            record, reason = _JSON.decode(line), ""
        except json.JSONDecodeError as error:
            record, reason = None, f" ({error.msg.lower()} at character {error.pos + 1})"
        if not isinstance(record, dict):
            raise TextError(
                f"line {number:,} is not one JSON object{reason}: {line.strip()[:60]!r}. JSON "
                "Lines has an object on each line, with no array around them and no comments."
            )
        records.append(record)
        numbers.append(number)
    cells: dict[str, pa.Array] = {}
    for key in dict.fromkeys(chain.from_iterable(records)):
        field, name = _json_field([record.get(key) for record in records]), normal_name(key)
        cells[name] = pc.coalesce(cells[name], field) if name in cells else field
    return Block(cells, np.array(numbers, int))


def _json_field(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except pa.ArrowTypeError:
        texts = (NESTED if isinstance(value, list | dict) else value for value in values)
        return pa.array([str(t).lower() if isinstance(t, bool) else t for t in texts], pa.string())
