"""What a file's suffixes say: its format and its compression."""

import posixpath
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from ..errors import ArgumentError, DataError
from ..text.options import TextError, TextOptions, option, to_open_source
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


def _only_member(handle: Any) -> Any:
    archive = zipfile.ZipFile(handle)
    names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX/" not in name]
    if len(names) != 1:
        raise TextError(f"the archive holds {len(names)} files. Unpack it.")
    return archive.open(names[0])


# fsspec needs more packages for the first two, and reads only the first file of an archive.
_OWN_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
    ".zip": _only_member,
}


def plain_name(path: str) -> str:
    """Put it in lower case, and drop the query of a web address."""
    return (path.partition("?")[0] if "://" in path else path).lower()


def decompressor(path: str) -> Callable[[Any], Any] | None:
    name = plain_name(path)
    of_fsspec = partial(compr[kind], mode="rb") if (kind := infer_compression(name)) else None
    return _OWN_DECOMPRESSORS.get(posixpath.splitext(name)[1], of_fsspec)


def _suffix(path: str) -> str:
    stem, suffix = posixpath.splitext(plain_name(path))
    return posixpath.splitext(stem)[1] if decompressor(path) else suffix


def is_text(path: str) -> bool:
    return _BY_SUFFIX.get(_suffix(path)) in TEXT_FORMATS


def formats_of(paths: Sequence[str], given: FileFormat | None) -> list[FileFormat]:
    """Name each file's format. Only Parquet and Arrow files may be mixed."""
    if given is not None:
        if given not in TITLES:
            raise ArgumentError(f"`file_format` must be one of {list(TITLES)}, but is {given!r}.")
        return [given] * len(paths)
    suffixes = list(map(_suffix, paths))
    # A README.txt or a report.csv that lies among the data must not become rows.
    kinds = {}
    for path, suffix in zip(paths, suffixes, strict=True):
        if suffix in _WORKBOOKS:
            raise DataError(
                f"{shown(path)} is a spreadsheet workbook. Save the sheet as CSV, or pass the "
                "frame from pandas.read_excel."
            )
        kinds[suffix if is_text(path) else ""] = path
    if len(kinds) > 1:
        one, other, *_ = kinds.values()
        raise DataError(
            f"{shown(one)} and {shown(other)} are different kinds of file. Pick one kind with a "
            f"glob, or pass {AS_CSV} if all are CSV."
        )
    return [_BY_SUFFIX.get(suffix, "parquet") for suffix in suffixes]


def check_options(options: TextOptions, file_format: FileFormat, name: str) -> None:
    """Refuse an option that would have no effect."""
    for_csv = ["separator", "skip_rows", *(["decimal"] if options.decimal == "," else [])]
    for given in options.given if file_format != "csv" else ():
        if file_format != "jsonl" or given in for_csv:
            raise ArgumentError(
                f"{option(given, getattr(options, given))} does not apply to {name}, which is "
                f"read as {TITLES[file_format]}. Leave it out, or pass {AS_CSV}."
            )
