"""Reading a file, and replacing one atomically, at any fsspec URL."""

import errno
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from sklearn_xgbgpu_connectors.urls import like, reason_of, redacting, shown

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# File systems with real folders and renames. Any other is a store of objects: there a write is
# atomic as it is, a move needs the right to delete, and making a folder would create its bucket.
_WITH_FOLDERS = {"file", "sftp", "ftp", "smb", "hdfs", "webhdfs", "dbfs"}


def read(url: str, storage_options: Mapping[str, Any] | None = None) -> bytes:
    with redacting([url], storage_options):
        try:
            with _naming("read", url):
                filesystem, path = fsspec.url_to_fs(url, **(storage_options or {}))
                return bytes(filesystem.cat_file(path))
        except FileNotFoundError:
            raise FileNotFoundError(f"There is no file {shown(url)}.") from None


def write_atomically(
    url: str, data: bytes | bytearray, storage_options: Mapping[str, Any] | None = None
) -> None:
    with replacing(url, storage_options) as file, _naming("write", url):
        file.write(data)


@contextmanager
def replacing(url: str, storage_options: Mapping[str, Any] | None = None) -> Iterator[BinaryIO]:
    """Open a file to write. Readers see the old one or the new one, never a part."""
    with redacting([url], storage_options), ExitStack() as cleanup:
        filesystem, path = _destination(url, storage_options)
        with _naming("write", url):
            if _has_folders(filesystem):
                partial = _hidden_beside(filesystem, path)
                cleanup.callback(_quietly, filesystem.rm_file, partial)
                file, publish = _opened_like(filesystem, partial, path), filesystem.mv
            else:
                partial = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "part")
                file, publish = open(partial, "wb"), filesystem.put_file  # noqa: SIM115
        cleanup.callback(_quietly, file.close)  # closing writes too, and would hide the first error
        try:
            yield file
        except OSError as error:
            if error.strerror:  # only the system's errors have one, and ours name their file
                raise _failure("write", url, error) from error
            raise
        with _naming("write", url):
            with file:
                if isinstance(filesystem, LocalFileSystem):
                    file.flush()
                    os.fsync(file.fileno())
            publish(partial, path)


def _opened_like(filesystem: Any, partial: str, path: str) -> Any:
    """Open `partial`. It gets the permissions, owners and ACL of any local file at `path`."""
    if not (isinstance(filesystem, LocalFileSystem) and os.path.exists(path)):
        return filesystem.open(partial, "wb")
    Path(partial).touch(0o600)
    file, before = filesystem.open(partial, "wb"), os.stat(path)
    # Only root may give a file away, and some mounts have no permissions.
    _quietly(shutil.chown, partial, None, before.st_gid)
    _quietly(shutil.copystat, path, partial)
    _quietly(shutil.chown, partial, before.st_uid)
    return file


def check_writable(url: str, storage_options: Mapping[str, Any] | None = None) -> None:
    """Fail now, and not after hours of work. A file that is already there is left alone."""
    filesystem, path = _destination(url, storage_options)
    with redacting([url], storage_options), _naming("write", url):
        _try_writing(filesystem, _hidden_beside(filesystem, path))


def make_folder(url: str, storage_options: Mapping[str, Any] | None) -> None:
    """Make a folder. A store of objects has none, so it is only tried."""
    filesystem, path = located(url, storage_options)
    with redacting([url], storage_options), _naming("make the folder", url):
        if _has_folders(filesystem):
            filesystem.makedirs(path, exist_ok=True)
        else:
            _try_writing(filesystem, _hidden_beside(filesystem, f"{path}/"))


def _try_writing(filesystem: Any, path: str) -> None:
    filesystem.pipe_file(path, b"")
    _quietly(filesystem.rm_file, path)


def _has_folders(filesystem: Any) -> bool:
    protocols = filesystem.protocol
    return not _WITH_FOLDERS.isdisjoint([protocols] if isinstance(protocols, str) else protocols)


def _hidden_beside(filesystem: Any, path: str) -> str:
    """Name a temporary file, which nobody who lists the folder meanwhile takes for data."""
    # In a store it has one name, so that no more stay behind where nothing may be deleted.
    name = uuid.uuid4().hex[:12] if _has_folders(filesystem) else "sklearn_xgbgpu"
    return posixpath.join(posixpath.dirname(path), f".{name}.partial")


def _quietly(function: Callable[..., Any], *arguments: Any) -> None:
    with suppress(Exception):
        function(*arguments)


@contextmanager
def _naming(action: str, url: str) -> Iterator[None]:
    """Name the file in errors, since the system's name none or the temporary one."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each storage client has its own kinds
        raise _failure(action, url, error) from error


def _failure(action: str, url: str, error: Exception) -> Exception:
    reason = getattr(error, "strerror", None) or reason_of(error)
    if isinstance(error, FileNotFoundError):
        reason = "its folder does not exist, or its bucket"
    elif isinstance(error, OSError) and error.errno in _NO_ROOM:
        reason = f"{reason}. Make room, or write to another disk"
    message = f"Cannot {action} {shown(url)}: {reason}."
    is_ordinary = isinstance(error, OSError | ValueError | TypeError)
    return like(error, message) if is_ordinary else OSError(message)


def located(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Any, str]:
    """Find the file system and the path on it, with links followed."""
    with redacting([url], storage_options):
        filesystem, path = fsspec.url_to_fs(url, **(storage_options or {}))
    if isinstance(filesystem, LocalFileSystem):
        path = Path(path).resolve().as_posix()
    return filesystem, path


def _destination(url: str, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Locate a file to write, and refuse what is no place for one."""
    filesystem, path = located(url, storage_options)
    is_folder = url.endswith("/")
    with suppress(Exception):  # one who may write need not have the right to list
        is_folder = is_folder or filesystem.isdir(path)
    if is_folder:
        raise IsADirectoryError(f"{shown(url)} is a folder. Name a file.")
    if (
        isinstance(filesystem, LocalFileSystem)
        and os.path.exists(path)
        and not os.path.isfile(path)
    ):
        raise OSError(f"{shown(url)} is a device or a pipe. Name a file.")
    return filesystem, path
