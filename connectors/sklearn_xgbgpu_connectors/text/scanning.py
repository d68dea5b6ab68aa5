"""One pass over a text file when it is opened, and reads of its parts afterwards."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import fsspec
import numpy as np
import pyarrow as pa

from ..source import PARTITION_ROWS, batch_rows
from .blocks import Block, read_blocks
from .decisions import Columns, Parser
from .dialect import Dialect, detect_dialect, normal_name
from .evidence import Evidence
from .lines import Position, TextFile
from .options import TextError, TextOptions
from .parsers import verbatim

# After a column's name, it asks for the cells as written. Lookups drop it with the other spaces.
VERBATIM = "\N{EM SPACE}" * 3
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


@dataclass(frozen=True)
class Span:
    """Rows that can be read without those before them."""

    file: TextFile
    file_size: int | None
    dialect: Dialect | None
    start: Position = field(default_factory=Position)
    n_rows: int = 0
    stored: tuple[str, ...] = ()
    columns: Columns | None = None
    # Rows without any value. They are read only with `keeps_empty`, and then count in `n_rows`.
    n_empty: int = 0
    keeps_empty: bool = False

    @property
    def filesystem(self) -> fsspec.AbstractFileSystem:
        return self.file.filesystem

    @property
    def is_empty(self) -> bool:
        return self.n_rows + self.n_empty == 0

    def parser(self, name: str) -> Parser:
        assert self.columns is not None
        if name.endswith(VERBATIM):
            return partial(verbatim, name.strip())
        return self.columns.parser(normal_name(name))

    def batches(self, parsers: dict[str, Parser]) -> Iterator[pa.RecordBatch]:
        if self.file.filesystem.size(self.file.path) != self.file_size:
            raise TextError("it has changed since it was opened. Open it again.")
        n_left = self.n_rows
        with self.file.lines(self.start) as lines:
            for block in read_blocks(lines, self.dialect, self.keeps_empty):
                absent = pa.nulls(len(block.line_numbers), pa.string())
                typed = {
                    name: parse(block.cells.get(normal_name(name), absent))
                    for name, parse in parsers.items()
                }
                # Without any column, a table would not know its length.
                rows = pa.table(typed or {"": absent}).slice(0, n_left)
                yield from rows.to_batches(batch_rows(len(typed)))
                if (n_left := n_left - len(rows)) == 0:
                    return


Scan = tuple[list[Span], dict[str, Evidence]]


def scan(
    file: TextFile,
    shown: str,
    is_csv: bool,
    options: TextOptions,
    wanted: Collection[str] | None,
    abandoned: threading.Event,
) -> Scan:
    """Check every row's shape, gather evidence on the `wanted` columns, and cut the file up."""
    dialect = None
    if is_csv:
        with file.lines(Position()) as lines:
            dialect = detect_dialect(lines, options)
    wanted = None if wanted is None else set(map(normal_name, wanted))
    names = dict.fromkeys(filter(None, dialect.names if dialect else ()))
    evidence: dict[str, Evidence] = {}
    spans, last = [Span(file, file.filesystem.size(file.path), dialect)], None
    with file.lines(Position()) as lines:
        for block in read_blocks(lines, dialect):
            if abandoned.is_set():
                break
            place = partial(_place, shown, block.line_numbers)
            names |= dict.fromkeys(block.cells)
            for name, cells in block.cells.items():
                if wanted is None or name in wanted:
                    evidence.setdefault(name, Evidence()).add(cells, options, place)
            n_rows = spans[-1].n_rows + len(block.line_numbers)
            spans[-1] = replace(spans[-1], n_rows=n_rows, n_empty=spans[-1].n_empty + block.n_empty)
            if spans[-1].n_rows >= PARTITION_ROWS and file.can_seek:
                spans.append(replace(spans[-1], start=lines.position, n_rows=0, n_empty=0))
            last = block if len(block.line_numbers) else last
    if last and is_csv:
        _refuse_totals(last)
    return [replace(span, stored=tuple(names)) for span in spans], evidence


def typed_together(scans: Iterable[Scan], options: TextOptions) -> list[list[Span]]:
    """Each file's spans, with one set of types from the evidence of all."""
    merged: dict[str, Evidence] = {}
    of_each_file = []
    for spans, evidence in scans:
        of_each_file.append(spans)
        for name, own in evidence.items():
            merged.setdefault(name, Evidence()).update(own)
    dialects = [spans[0].dialect for spans in of_each_file]
    favours_point = all(dialect is None or dialect.separator == "," for dialect in dialects)
    columns = Columns(merged, options, favours_point, {})
    return [[replace(span, columns=columns) for span in spans] for spans in of_each_file]


def _place(shown: str, line_numbers: np.ndarray, row: int) -> str:
    return f"on line {line_numbers[row]:,} of {shown}"


def _refuse_totals(last: Block) -> None:
    """Total is also a chain of filling stations, so the row must have gaps and no other word."""
    row = [cells[-1].as_py().strip() for cells in last.cells.values()]
    words = [cell for cell in row if re.search(r"[^\W\d_]{2}", cell)]
    if len(words) == 1 and _TOTAL.fullmatch(words[0]) and row[0] in ("", words[0]) and "" in row:
        raise TextError(f"line {last.line_numbers[-1]:,} is a row of totals. Remove it.")
