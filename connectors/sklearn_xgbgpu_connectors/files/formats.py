"""Which format a file has."""

import posixpath
from collections.abc import Sequence
from typing import Literal

from ..errors import DataError
from ..text.lines import DECOMPRESSORS, plain_name
from ..text.options import TextOptions, option, to_open_source
from ..urls import shown

FileFormat = Literal["parquet", "arrow", "csv", "jsonl"]
TEXT_FORMATS = {"csv", "jsonl"}
TITLES = {"parquet": "Parquet", "arrow": "Arrow", "csv": "CSV", "jsonl": "JSON Lines"}
AS_CSV = to_open_source("file_format", "csv")

_BY_SUFFIX: dict[str, FileFormat] = {
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def _suffix(path: str) -> str:
    stem, suffix = posixpath.splitext(plain_name(path))
    return posixpath.splitext(stem)[1] if suffix in DECOMPRESSORS else suffix


def is_text(path: str) -> bool:
    return _BY_SUFFIX.get(_suffix(path)) in TEXT_FORMATS


def formats_of(paths: Sequence[str], given: FileFormat | None) -> list[FileFormat]:
    if given is not None:
        if given not in TITLES:
            raise DataError(f"`file_format` must be one of {list(TITLES)}, but is {given!r}.")
        return [given] * len(paths)
    for path in paths:
        if _suffix(path) in _WORKBOOKS:
            raise DataError(
                f"{shown(path)} is a spreadsheet workbook. Save the sheet as CSV, or pass the "
                "frame from pandas.read_excel."
            )
    # A README.txt or a report.csv that lies among the data must not become rows.
    kinds = {_suffix(path) if is_text(path) else "": path for path in paths}
    if len(kinds) > 1:
        one, other, *_ = kinds.values()
        raise DataError(
            f"{shown(one)} and {shown(other)} are different kinds of file. Pick one kind with a "
            "glob, or pass " + AS_CSV + " if all are CSV."
        )
    return [_BY_SUFFIX.get(_suffix(path), "parquet") for path in paths]


def check_options(options: TextOptions, formats: Sequence[FileFormat], name: str) -> None:
    """An option that would have no effect is refused."""
    unusable = [] if "csv" in formats else options.given
    if "jsonl" in formats:
        for_csv = ["separator", "skip_rows", *(["decimal"] if options.decimal == "," else [])]
        unusable = [given for given in unusable if given in for_csv]
    if unusable and formats:
        raise DataError(
            option(unusable[0], getattr(options, unusable[0])) + f" does not apply to {name}, "
            f"which is read as {TITLES[formats[0]]}. Leave it out, or pass " + AS_CSV + "."
        )
