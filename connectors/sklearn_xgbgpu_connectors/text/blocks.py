"""Lines of CSV or JSON as columns of text, with the line that each row came from."""

import csv
import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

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
    """Lines of text, with the `number` of the last one that was taken."""

    def __init__(self, lines: Iterator[str], first_number: int) -> None:
        self._lines, self.number = lines, first_number - 1

    def __next__(self) -> str:
        line = next(self._lines)
        self.number += 1
        return line

    def take(self, n_characters: int) -> list[str]:
        taken: list[str] = []
        while n_characters > 0 and (more := list(islice(self._lines, 1 + len(taken) // 8))):
            taken += more
            n_characters -= sum(map(len, more))
        self.number += len(taken)
        return taken


@dataclass(frozen=True)
class Chunk:
    cells: dict[str, pa.Array]
    line_numbers: list[int]
    # Rows without any value, whether or not they are among the cells.
    n_empty: int = 0


def read_blocks(lines: Lines, dialect: Dialect | None, keeps_empty: bool) -> Iterator[Chunk]:
    """Parse CSV, or JSON Lines if there is no dialect. Reading can resume where a block ended."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    # Each column of a block has a fixed cost, so a wide file gets longer blocks.
    size = _BLOCK_CHARACTERS * (min(1 + len(dialect.names) // 64, 8) if dialect else 1)
    while taken := lines.take(size):
        numbers = range(lines.number + 1 - len(taken), lines.number + 1)
        if not dialect:
            yield _json_block(taken, numbers)
        elif cells := _regular_cells("".join(taken), len(taken), dialect):
            yield Chunk(cells, list(numbers))
        else:  # its last row may go on in later lines
            own = Lines(chain(taken, lines), numbers.start)
            yield _csv_block(own, numbers.stop, dialect, keeps_empty)


def _regular_cells(text: str, n_lines: int, dialect: Dialect) -> dict[str, pa.Array] | None:
    """Let Arrow parse lines that are each one plain row. It is far faster, but overlooks faults."""
    names, separator = dialect.names, dialect.separator
    if dialect.escape or not all(names[1:]) or dialect.is_padded(text):
        return None
    # A quote that is left open swallows this row, and a row is then missing.
    text += ("" if text.endswith(("\r", "\n")) else "\n") + separator.join("x" * len(names))
    data = pa.scalar(text, pa.large_string()).as_buffer()
    try:
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    cells = {name: table[name].combine_chunks()[:-1] for name in names}
    may_be_no_row = np.full(len(table) - 1, True)
    for name in (names[0], names[-1]):
        of_no_row = pa.array(["", name, unicodedata.normalize("NFD", name)])
        may_be_no_row &= np.asarray(pc.is_in(pc.utf8_trim(cells[name], _PADDING), of_no_row))
    cells.pop("", None)
    return cells if len(table) == n_lines + 1 and not may_be_no_row.any() else None


def _csv_block(lines: Lines, end: int, dialect: Dialect, keeps_empty: bool) -> Chunk:
    """Parse the rows that start before the line `end`, and skip or refuse those that are none."""
    names, width, separator = dialect.names, len(dialect.names), dialect.separator
    # A first field without a name is the index that pandas or R wrote.
    unnamed = [index for index, name in enumerate(names) if index and not name]
    cells, numbers, n_empty = [], [], 0
    while (number := lines.number + 1) < end:
        row = _row(lines, dialect)
        if len(row) != width or row[0].strip(_PADDING) in ("", names[0]):
            if width > 1 and tuple(normal_name(cell.strip(_PADDING)) for cell in row) == names:
                continue
            if not "".join(row).strip():
                # A blank line is a row only where a row needs no separator.
                n_empty += (is_row := len(row) > 1 or width == 1)
                if not (is_row and keeps_empty):
                    continue
            elif "".join(row[width:]).strip() or any(names[len(row) :]):
                raise TextError(
                    f"line {number:,} has {len(row)} field(s) where the header on line "
                    f"{dialect.first_line - 1} has {width}: {separator.join(row)[:60]!r}. Repair "
                    f"it{_or_skip_to(number)}. It was read with {option('separator', separator)}."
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
    return Chunk(columns, numbers, n_empty)


def _row(lines: Lines, dialect: Dialect) -> list[str]:
    line, number = next(lines), lines.number
    if '"' not in line and not dialect.escape:
        return line.rstrip("\r\n").split(dialect.separator)
    is_padded = dialect.is_padded(line)
    try:
        return next(dialect.reader(chain([line], lines), strict=True, is_padded=is_padded))
    except csv.Error as error:
        # Text after a closing quote, as in "Big" Store, is harmless within one line.
        lenient = dialect.reader([line, ""], strict=False, is_padded=is_padded)
        if lines.number == number and (row := next(lenient)) and lenient.line_num == 1:
            return row
        raise TextError(
            f"the quotes of the row on line {number:,} do not pair up ({error}). Close the quote, "
            "and double any that is part of a value. It was read with "
            f"{option('separator', dialect.separator)}."
        ) from error


def _or_skip_to(line: int) -> str:
    skip = f", or pass {to_open_source('skip_rows', line - 1)} if that line is the header"
    return skip if line <= SAMPLE_LINES else ""


def _json_block(lines: list[str], numbers: range) -> Chunk:
    records = {}
    for number, line in zip(numbers, lines, strict=True):
        if not (line := line.removeprefix("\ufeff").strip()):
            continue
        try:
            records[number], reason = _JSON.decode(line), ""
        except json.JSONDecodeError as error:
            reason = f" ({error.msg.lower()} at character {error.pos + 1})"
        if not isinstance(records.get(number), dict):
            raise TextError(
                f"line {number:,} is not one JSON object{reason}: {line[:60]!r}. JSON Lines has "
                "an object on each line, with no array around them and no comments."
            )
    cells: dict[str, pa.Array] = {}
    for key in dict.fromkeys(chain.from_iterable(records.values())):
        values, name = [record.get(key) for record in records.values()], normal_name(key)
        try:
            column = pa.array(values, pa.string())
        except (pa.ArrowTypeError, UnicodeEncodeError):
            column = pa.array(map(_json_text, values), pa.string())
        cells[name] = pc.coalesce(cells[name], column) if name in cells else column
    return Chunk(cells, list(records))


def _json_text(value: Any) -> str | bytes | None:
    """Spell any JSON value. Half an emoji becomes an escape, as it does in a frame."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace")
    return NESTED if isinstance(value, list | dict) else {True: "true", False: "false"}.get(value)
