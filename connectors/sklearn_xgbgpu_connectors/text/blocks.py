"""Lines of CSV or JSON as columns of text, with the line that each row came from."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import eq
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..source import normal_name
from .dialect import SAMPLE_LINES, Dialect
from .options import TextError, option, to_open_source

# Stands for a JSON list or object, which is an error only if its column is used.
NESTED = "\0nested"
# Numbers stay as they are spelled, so that one set of rules types both formats. pyarrow.json
# cannot do that, and refuses a column in which only some numbers are quoted.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_BLOCK_CHARACTERS = 2**21
_LONGEST_FIELD = 2**26
# What a header that is repeated, where files were joined, may have around its names.
_PADDING = ' \t\ufeff"'


class Lines(Iterator[str]):
    """Counts the lines and characters that a parser has taken."""

    def __init__(self, lines: Iterator[str], first_number: int) -> None:
        self._lines, self.number, self.size = lines, first_number - 1, 0

    def __next__(self) -> str:
        line = next(self._lines)
        self.number += 1
        self.size += len(line)
        return line


@dataclass(frozen=True)
class Block:
    cells: dict[str, pa.Array]
    line_numbers: list[int]
    # Rows without any value, whether or not they are among the cells.
    n_empty: int = 0


def read_blocks(lines: Lines, dialect: Dialect | None, keeps_empty: bool) -> Iterator[Block]:
    """Parse CSV, or JSON Lines if there is no dialect. Reading can resume where a block ended."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    while True:
        start = lines.number
        block = _csv_block(lines, dialect, keeps_empty) if dialect else _json_block(lines)
        if lines.number == start:
            return
        yield block


def _csv_block(lines: Lines, dialect: Dialect, keeps_empty: bool) -> Block:
    names, width, separator = dialect.names, len(dialect.names), dialect.separator
    # Each column of a block has a fixed cost, so a wide file gets longer blocks.
    end = lines.size + _BLOCK_CHARACTERS * min(1 + width // 64, 8)
    # A first field without a name is the index that pandas or R wrote.
    unnamed = [index for index, name in enumerate(names) if index and not name]
    cells, numbers, n_empty = [], [], 0
    while lines.size < end and (line := next(lines, "")):
        number, is_bare = lines.number, '"' not in line and not dialect.escape
        row = line.rstrip("\r\n").split(separator) if is_bare else _quoted_row(line, lines, dialect)
        if len(row) != width or row[0].strip(_PADDING) in ("", names[0]):
            as_names = (normal_name(cell.strip(_PADDING)) for cell in row)
            if len(row) == width > 1 and all(map(eq, as_names, names)):
                continue
            if not "".join(row).strip():
                # A blank line is a row only where a row needs no separator.
                n_empty += (is_row := len(row) > 1 or width == 1)
                if not (is_row and keeps_empty):
                    continue
            elif "".join(row[width:]).strip() or any(names[len(row) :]):
                raise TextError(
                    f"line {number:,} has {len(row)} field(s) where the header on line "
                    f"{dialect.first_line - 1} has {width}: {separator.join(row)[:60]!r}. "
                    f"Repair it{_or_skip_to(number)}. {_read_with(dialect)}"
                )
            row = (row + [""] * width)[:width]
        if unnamed and (filled := [index for index in unnamed if row[index].strip()]):
            raise TextError(
                f"line {number:,} has a value in field {filled[0] + 1}, which has no name in the "
                f"header. Name it{_or_skip_to(number)}."
            )
        cells += row
        numbers.append(number)
    columns = {name: pa.array(cells[i::width], pa.string()) for i, name in enumerate(names) if name}
    return Block(columns, numbers, n_empty)


def _quoted_row(line: str, lines: Lines, dialect: Dialect) -> list[str]:
    """Parse the row that starts with this line. Arrow would let an open quote swallow rows."""
    number = lines.number
    is_padded = ' "' in line and bool(re.search(f'(^|{re.escape(dialect.separator)}) +"', line))
    try:
        return next(dialect.reader(chain([line], lines), strict=True, is_padded=is_padded))
    except csv.Error as error:
        # Text after a closing quote, as in "Big" Store, is harmless within one line.
        lenient = dialect.reader([line, ""], strict=False, is_padded=is_padded)
        if lines.number == number and (row := next(lenient)) and lenient.line_num == 1:
            return row
        raise TextError(
            f"the quotes of the row on line {number:,} do not pair up ({error}). Close the "
            f"quote, and double any that is part of a value. {_read_with(dialect)}"
        ) from error


def _or_skip_to(line: int) -> str:
    skip = f", or pass {to_open_source('skip_rows', line - 1)} if that line is the header"
    return skip if line <= SAMPLE_LINES else ""


def _read_with(dialect: Dialect) -> str:
    return f"It was read with {option('separator', dialect.separator)}."


def _json_block(lines: Lines) -> Block:
    records, numbers, end = [], [], lines.size + _BLOCK_CHARACTERS
    while lines.size < end and (line := next(lines, "")):
        if not (line := line.removeprefix("\ufeff")).strip():
            continue
        try:
            record, reason = _JSON.decode(line), ""
        except json.JSONDecodeError as error:
            record, reason = None, f" ({error.msg.lower()} at character {error.pos + 1})"
        if not isinstance(record, dict):
            raise TextError(
                f"line {lines.number:,} is not one JSON object{reason}: {line.strip()[:60]!r}. "
                "JSON Lines has an object on each line, with no array around them and no comments."
            )
        records.append(record)
        numbers.append(lines.number)
    cells: dict[str, pa.Array] = {}
    for key in dict.fromkeys(chain.from_iterable(records)):
        values, name = [record.get(key) for record in records], normal_name(key)
        try:
            column = pa.array(values, pa.string())
        except (pa.ArrowTypeError, UnicodeEncodeError):
            column = pa.array(map(_json_text, values), pa.string())
        cells[name] = pc.coalesce(cells[name], column) if name in cells else column
    return Block(cells, numbers)


def _json_text(value: Any) -> str | bytes | None:
    """Spell any JSON value. Half an emoji becomes an escape, as it does in a frame."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace")
    return NESTED if isinstance(value, list | dict) else {True: "true", False: "false"}.get(value)
