"""A file's text, by line or by block, with the position reached."""

import bz2
import codecs
import gzip
import io
import lzma
import posixpath
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import fsspec
import pyarrow as pa

from .options import TextError, to_open_source

_BLOCK_CHARACTERS = 2**22
# How .xlsx and .ods files begin, and .xls files.
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def _only_member(handle: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(handle)
    names = [name for name in archive.namelist() if name[-1] != "/" and "__MACOSX/" not in name]
    if len(names) != 1:
        raise TextError(f"the archive holds {len(names)} files. Unpack it.")
    return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda handle: pa.CompressedInputStream(handle, "zstd"),
    ".lz4": lambda handle: pa.CompressedInputStream(handle, "lz4"),
    ".zip": _only_member,
}


def plain_name(path: str) -> str:
    """In lower case, and without the query of a web address."""
    return (path.partition("?")[0] if "://" in path else path).lower()


@dataclass(frozen=True)
class Position:
    # Counted in UTF-8, so it is a place in the file only if `TextFile.can_seek`.
    offset: int = 0
    line: int = 1


class Lines(Iterator[str]):
    def __init__(self, stream: IO[str], start: Position) -> None:
        self._stream, self.position = stream, start

    def __next__(self) -> str:
        if not (line := self._stream.readline()):
            raise StopIteration
        return self._passed(line)

    def block(self, n_fields: int) -> str:
        """Some megabytes of whole lines, or nothing at the end of the file."""
        scale = min(1 + n_fields // 64, 8)  # each field of a block has a fixed cost
        text = self._stream.read(scale * _BLOCK_CHARACTERS) + self._stream.readline()
        return text and self._passed(text)

    def _passed(self, text: str) -> str:
        size, before = len(text.encode()), self.position
        text = text if text.endswith(("\n", "\r")) else text + "\n"
        n_lines = text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
        self.position = Position(before.offset + size, before.line + n_lines)
        return text if before.offset else text.removeprefix("\ufeff")


@dataclass(frozen=True)
class TextFile:
    filesystem: fsspec.AbstractFileSystem
    path: str = field(repr=False)
    encoding: str

    @property
    def _decompress(self) -> Callable[[Any], Any] | None:
        return DECOMPRESSORS.get(posixpath.splitext(plain_name(self.path))[1])

    @property
    def can_seek(self) -> bool:
        return not self._decompress and codecs.lookup(self.encoding).name == "utf-8"

    def _check_start(self, first_bytes: bytes) -> None:
        if first_bytes.startswith(_WORKBOOKS):
            raise TextError(
                "it is a spreadsheet workbook or a zip archive, whatever its name says. Save the "
                "sheet as CSV, or unpack the archive."
            )
        own = codecs.lookup(self.encoding).name
        for mark, marked in _MARKS.items():
            if first_bytes.startswith(mark) and not own.startswith((marked, "utf-32")):
                raise TextError(
                    f"it begins with the byte-order mark of {marked}, but is read as "
                    f"{self.encoding}. Pass " + to_open_source("encoding", marked) + "."
                )

    @contextmanager
    def lines(self, start: Position) -> Iterator[Lines]:
        with self.filesystem.open(self.path, "rb", block_size=2 * _BLOCK_CHARACTERS) as handle:
            if start.offset:
                handle.seek(start.offset)
            stream = io.BufferedReader(self._decompress(handle) if self._decompress else handle)
            if not start.offset:
                self._check_start(stream.peek(4))
            try:
                with io.TextIOWrapper(stream, self.encoding, newline="") as text:
                    yield Lines(text, start)
            except UnicodeDecodeError as error:
                near = error.object[max(error.start - 15, 0) : error.end + 15]
                raise TextError(
                    f"the bytes {near!r} are not {self.encoding}. Pass "
                    + to_open_source("encoding", "cp1252")
                    + " for a Western Windows file, or the encoding that it has, such as utf-16."
                ) from error
