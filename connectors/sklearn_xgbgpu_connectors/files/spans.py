"""CSV and JSON Lines files: one pass when they are opened, and reads of their spans afterwards."""

import codecs
import io
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice

import pyarrow as pa

from ..source import LINE, PARTITION_ROWS, batch_rows
from ..text.blocks import Chunk, Lines, read_blocks
from ..text.dialect import SAMPLE_LINES, Dialect, detect_dialect
from ..text.evidence import Evidence
from ..text.options import TextError, TextOptions, to_open_source
from .access import StoredFile
from .suffixes import decompressor

_READ_AHEAD = 2**21
# How .xlsx and .ods files begin, and .xls files.
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


@dataclass(frozen=True)
class Span:
    """Lines that can be read without those before them."""

    file: StoredFile
    encoding: str
    dialect: Dialect | None
    lines: range
    # Where the first of them is, by the text stream's `tell`. At 0, a header may come before it.
    offset: int = 0
    stored: tuple[str, ...] = ()
    n_rows: int = 0
    # Rows without any value are left out, and counted apart, unless it `keeps_empty`.
    n_empty: int = 0
    keeps_empty: bool = False

    def batches(self, columns: list[str], n_threads: int) -> Iterator[pa.RecordBatch]:
        """Read the cells as they are written, and each row's `LINE`."""
        with _text(self.file, self.encoding, self.offset) as text:
            n_above = 0 if self.offset else self.lines.start - 1
            lines = Lines(islice(text, n_above, n_above + len(self.lines)), self.lines.start)
            for block in read_blocks(lines, self.dialect, self.keeps_empty):
                absent = pa.nulls(len(block.line_numbers), pa.string())
                cells = {name: block.cells.get(name, absent) for name in columns}
                table = pa.table(cells | {LINE: pa.array(block.line_numbers, pa.int64())})
                yield from table.to_batches(batch_rows(len(columns)))


def scan(
    file: StoredFile,
    options: TextOptions,
    wanted: Collection[str] | None,
    abandoned: threading.Event,
) -> tuple[list[Span], dict[str, Evidence]]:
    """Check every row's shape, gather evidence on the `wanted` columns, and cut the file up."""
    encoding = options.encoding or "UTF-8"
    evidence: dict[str, Evidence] = defaultdict(Evidence)
    with _text(file, encoding, 0) as text:
        rest = iter(text.readline, "")  # iterating over the stream would disable its `tell`
        head = list(islice(rest, (options.skip_rows or 0) + SAMPLE_LINES))
        dialect = detect_dialect(head, options) if file.file_format == "csv" else None
        first = dialect.first_line if dialect else 1
        lines = Lines(chain(head[first - 1 :], rest), first)
        names = dict.fromkeys(filter(None, dialect.names if dialect else ()))
        spans, span, last = [], Span(file, encoding, dialect, range(first, first)), None
        can_seek = text.seekable() and not decompressor(file.path)
        for block in read_blocks(lines, dialect, keeps_empty=False):
            if abandoned.is_set():
                break
            names |= dict.fromkeys(block.cells)
            for name in block.cells.keys() if wanted is None else block.cells.keys() & wanted:
                evidence[name].add(block.cells[name], options)
            end, last = lines.number + 1, block if block.line_numbers else last
            span = replace(
                span,
                lines=range(span.lines.start, end),
                n_rows=span.n_rows + len(block.line_numbers),
                n_empty=span.n_empty + block.n_empty,
            )
            if span.n_rows >= PARTITION_ROWS and can_seek and end > len(head):
                spans.append(span)
                span = Span(file, encoding, dialect, range(end, end), offset=text.tell())
        if last and dialect:
            _refuse_totals(last)
    return [replace(each, stored=tuple(names)) for each in (*spans, span)], evidence


@contextmanager
def _text(file: StoredFile, encoding: str, offset: int) -> Iterator[io.TextIOWrapper]:
    with file.opened(_READ_AHEAD) as handle:
        decompress = decompressor(file.path)
        stream = io.BufferedReader(decompress(handle) if decompress else handle)
        try:
            with io.TextIOWrapper(stream, encoding, newline="") as text:
                if offset:
                    text.seek(offset)
                else:
                    _check_start(stream.peek(4), encoding)
                yield text
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 15, 0) : error.end + 15]
            fix = to_open_source("encoding", "cp1252")
            raise TextError(
                f"the bytes {near!r} are not {encoding}. Pass {fix} for a Western Windows file, "
                "or the encoding that it has, such as utf-16."
            ) from error


def _check_start(first_bytes: bytes, encoding: str) -> None:
    if first_bytes.startswith(_WORKBOOKS):
        raise TextError(
            "it is a spreadsheet workbook or a zip archive, whatever its name says. Save the "
            "sheet as CSV, or unpack the archive."
        )
    own = codecs.lookup(encoding).name
    for mark, marked in _MARKS.items():
        if first_bytes.startswith(mark) and not own.startswith((marked, "utf-32")):
            raise TextError(
                f"it begins with the byte-order mark of {marked}, but is read as {encoding}. "
                f"Pass {to_open_source('encoding', marked)}."
            )


def _refuse_totals(last: Chunk) -> None:
    """Refuse a last row with gaps whose one word is Total, which is also a filling station."""
    row = [cells[-1].as_py().strip() for cells in last.cells.values()]
    words = [cell for cell in row if re.search(r"[^\W\d_]{2}", cell)]
    if len(words) == 1 and _TOTAL.fullmatch(words[0]) and row[0] in ("", words[0]) and "" in row:
        raise TextError(f"line {last.line_numbers[-1]:,} is a row of totals. Remove it.")
