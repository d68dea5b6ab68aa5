"""Files on a store that may fail for a moment, deny access, or change under a reader."""

import errno
import io
import lzma
import socket
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from ..errors import DataError
from ..text.options import TextError
from ..urls import reason_of, redacting, shown
from .suffixes import AS_CSV, TITLES, FileFormat

_Result = TypeVar("_Result")

RETRY_PAUSES = (0.1, 0.5, 2.0)
_LASTING = FileNotFoundError, ImportError, TypeError, ValueError
_OF_ARCHIVES = EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error
_OF_DECODERS = OSError, UnicodeError, pa.ArrowException, *_OF_ARCHIVES
# What stores call the version of a file.
_VERSIONS = "generation", "ETag", "etag", "mtime", "created"


class StoreError(OSError):
    """The store failed, and not the file."""


def is_denied(error: BaseException | None) -> bool:
    """Whether a store refused access. Only s3fs says so with a `PermissionError`."""
    if error is None:
        return False
    statuses = [getattr(error, name, None) for name in ("status", "status_code")]
    is_of_gcsfs = str(error).startswith("Forbidden") or str(error).endswith(", 401")
    is_own = isinstance(error, PermissionError) or is_of_gcsfs or 401 in statuses or 403 in statuses
    return is_own or is_denied(error.__cause__)


def patiently(
    call: Callable[[], _Result], failure: str, passing: tuple[type[Exception], ...] = ()
) -> _Result:
    """Call a store, and again after a failure that may pass. `passing` errors need no words."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            return call()
        except Exception as error:  # each storage client has its own kinds
            if isinstance(error, (DataError, MemoryError, *passing)):
                raise
            if is_denied(error):
                reason = f"access is denied ({reason_of(error.__cause__ or error)})"
                raise StoreError(f"{failure}: {reason}. Check the permissions.") from error
            is_lasting = isinstance(error, _LASTING) or getattr(error, "errno", 0) == errno.EMFILE
            if is_lasting or (pause := next(pauses, None)) is None:
                reason = "it is gone" if isinstance(error, FileNotFoundError) else reason_of(error)
                raise StoreError(f"{failure}: {reason}.") from error
            time.sleep(pause)


@dataclass(frozen=True, eq=False)
class StoredFile:
    """A file as it was when it was first opened."""

    filesystem: fsspec.AbstractFileSystem
    path: str = field(repr=False)  # engines log the arguments of a task that fails
    file_format: FileFormat
    # Its size, and its version by machine: each may have its own copy at a local path.
    seen: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def opened(self, block_size: int | None = None) -> Iterator[Any]:
        """Open it for bytes, and name it in errors. Only a `block_size` makes it read ahead."""
        failure = f"Cannot read {shown(self.path)}"
        with redacting([self.path], self.filesystem.storage_options):
            try:
                handle = patiently(partial(self._open, block_size), failure)
                if not isinstance(handle, pa.OSFile):
                    reopen = partial(self._open, block_size)
                    handle = _PatientFile(handle, reopen, self.seen["size"], failure)
                with handle:
                    yield handle
            except (StoreError, MemoryError):
                raise
            except TextError as error:
                raise DataError(f"{failure} as {TITLES[self.file_format]}: {error}") from error
            except _OF_DECODERS as error:
                advice = "Repair or remove the file, or leave it out with a glob."
                if self.file_format == "parquet" and not self.path.lower().endswith(".parquet"):
                    advice += f" If it is text, pass {AS_CSV}. Convert any other format."
                failure += f" as {TITLES[self.file_format]}"
                raise OSError(f"{failure}: {reason_of(error)}. {advice}") from error

    def _open(self, block_size: int | None) -> Any:
        if self.seen:
            self.filesystem.invalidate_cache(self.path)
        is_local = isinstance(self.filesystem, LocalFileSystem)
        info = self.filesystem.info(self.path)
        version = next((str(info[name]).strip('"') for name in _VERSIONS if info.get(name)), None)
        now = {"size": info.get("size"), f"on {socket.gethostname() * is_local}": version}
        if any(self.seen.setdefault(key, value) != value for key, value in now.items()):
            raise DataError(f"{shown(self.path)} has changed since it was opened. Open it again.")
        if block_size:
            return self.filesystem.open(self.path, "rb", block_size=block_size)
        return (
            pa.OSFile(self.path)
            if is_local
            else self.filesystem.open(self.path, "rb", cache_type="none")
        )


class _PatientFile(io.RawIOBase):
    """Repeats a read that fails, so that a decoder never sees a passing failure."""

    def __init__(self, file: Any, reopen: Callable[[], Any], size: int, failure: str) -> None:
        self._file, self._reopen, self._size, self._failure = file, reopen, size, failure
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._size is not None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = patiently(partial(self._fetch, len(buffer)), self._failure)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, size: int) -> Any:
        file, self._file = self._file, None
        file = self._reopen() if file is None else file
        if file.tell() != self._position:
            file.seek(self._position)
        data, self._file = file.read(size), file
        return data

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()
