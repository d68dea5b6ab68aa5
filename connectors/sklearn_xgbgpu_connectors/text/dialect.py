"""How a CSV file is laid out: its separator, and which of its first lines is the header."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..source import normal_name
from .options import TextError, TextOptions, to_open_source

_SEPARATORS = ",;\t|"
SAMPLE_LINES, _SAMPLE_CHARACTERS = 64, 2**14
_EXCEL_HINT = re.compile(r'"?sep=([^"\w\s\\]|\t)"?\s*', re.ASCII)
_NUMBER_OR_DATE = re.compile(r"-?\d+([.,]\d+)?|\d+[-/.]\d+[-/.]\d+([T ][\d:]+)?")
# CleverCSV changes a global limit while it works.
_DETECTING = threading.Lock()


@dataclass(frozen=True)
class Dialect:
    separator: str
    escape: str | None
    # One for each field of a row. A field without a name is not a column.
    names: tuple[str, ...] = ()
    # The line after the header.
    first_line: int = 1

    def is_padded(self, text: str) -> bool:
        """Whether spaces come before an opening quote."""
        return ' "' in text and bool(
            re.search(f'[\r\n{re.escape(self.separator)}] +"', "\n" + text)
        )

    def reader(self, lines: Iterable[str], strict: bool, is_padded: bool = True) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            escapechar=self.escape,
            skipinitialspace=is_padded and self.separator != " ",
            strict=strict,
        )


def detect_dialect(head: list[str], options: TextOptions) -> Dialect:
    """Find the layout from a file's first lines: those to be skipped, and `SAMPLE_LINES` more."""
    n_skipped, separator = options.skip_rows or 0, options.separator
    sample = [line.removeprefix("\ufeff") for line in head[n_skipped:]]
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
        sample[0], separator = "\n", separator or hint[1]
    dialect = _sniff(sample, separator)
    reader = dialect.reader(sample, strict=False)
    try:
        numbered = [(n_skipped + reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise TextError("a quote in its first lines is never closed. Repair it.") from error
    rows = {line: row for line, row in numbered if "".join(row).strip()}
    if not rows:
        raise TextError("it has no header and no rows.")
    line = min(rows) if options.skip_rows is not None else _header_line(rows)
    names = tuple(map(normal_name, rows[line]))
    _check_header(names, line, is_certain=options.skip_rows is not None)
    return replace(dialect, names=names, first_line=line + 1)


def _sniff(sample: list[str], separator: str | None) -> Dialect:
    lines = [line.rstrip("\r\n") + "\n" for line in sample if line.strip()]
    text = "".join(lines[: max(8, "".join(lines).count("\n", 0, _SAMPLE_CHARACTERS))])
    candidates = [separator] if separator else [m for m in _SEPARATORS if m in text] or [","]
    if len(candidates) == 1 and '\\"' not in text:
        return Dialect(candidates[0], escape=None)

    import clevercsv

    with _DETECTING:
        found = clevercsv.Detector().detect(text, delimiters=candidates)
    # With "Amount, EUR;Weight, kg" above "1,5;2,5", commas make the wider table and win.
    bare = re.sub(r'"[^"]*"', "", text).splitlines()
    rivals = [m for m in candidates if m != "," and m in bare[0] and _is_even(bare, m)]
    if len(candidates) > 1 and (found is None or (found.delimiter == "," and rivals)):
        fix = to_open_source("separator", (rivals or candidates)[-1])
        raise TextError(f"it may be separated by any of {candidates}. Pass {fix}, or another.")
    escape = "\\" if found and found.escapechar == "\\" and '\\"' in text else None
    return Dialect((found and found.delimiter) or candidates[0], escape)


def _is_even(lines: list[str], mark: str) -> bool:
    return len({line.count(mark) for line in lines}) == 1


def _header_line(rows: dict[int, list[str]]) -> int:
    """Pass over titles, and details such as "Exported:,May", which fill fewer cells."""
    filled = {line: sum(bool(cell.strip()) for cell in row) for line, row in rows.items()}
    width = min(sorted(filled.values())[-2:])  # one ragged row does not set it

    def is_title(line: int) -> bool:
        if not rows[line][0]:  # pandas gives its index no name
            return width > 2 and 2 * filled[line] <= width
        return 2 * filled[line] <= width or filled[line] == 2 < width

    return next(line for line in rows if not is_title(line))


def _check_header(names: tuple[str, ...], line: int, is_certain: bool) -> None:
    if any("\0" in name for name in names):
        fix = to_open_source("encoding", "utf-16-le")
        raise TextError("its header has NUL bytes. Pass " + fix + " if that is its encoding.")
    if not is_certain and _looks_like_data(names):
        raise TextError(
            f"line {line} looks like data and not like column names: {list(names[:6])}. Add a "
            "header, or pass " + to_open_source("skip_rows", line - 1) + " if this is the "
            "header. That option counts the lines above it."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        fix = to_open_source("skip_rows", line) + " if the header is the next line."
        raise TextError(
            f"line {line} names two columns {repeated[0]!r}. Rename one, or pass " + fix
        )


def _looks_like_data(names: tuple[str, ...]) -> bool:
    """Whether a header has numbers or dates, other than a run such as 0, 1, 2 or 2023, 2024."""
    numbers = [name for name in names if _NUMBER_OR_DATE.fullmatch(name)]
    if len(numbers) > 1 and numbers[0].isdecimal():
        return numbers != [str(int(numbers[0]) + step) for step in range(len(numbers))]
    return bool(numbers)
