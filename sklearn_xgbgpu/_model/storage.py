"""Sealed XGBoost files: a booster, our JSON in its attributes, a format version and a checksum."""

import errno
import json
import os
import posixpath
import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
import xgboost
from fsspec.implementations.local import LocalFileSystem

from sklearn_xgbgpu_connectors.errors import ModelFileError
from sklearn_xgbgpu_connectors.urls import like, reason_of, redacting, shown

from . import compact, migrations

FORMAT_VERSION = 3
# XGBoost writes attributes first and in order of name, so the seal precedes any text of users'.
_SEAL, _CONTENT = "sklearn_xgbgpu.1.seal", "sklearn_xgbgpu.2.content"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_CHECKSUM = "-" * 8
_SEAL_PATTERN = re.compile(rb"sklearn_xgbgpu (\w+) format (\d+) crc32 ([-0-9a-f]{8})")


def label(booster: xgboost.Booster, kind: str, content: dict[str, Any]) -> None:
    booster.set_attr(**{_SEAL: _seal(kind), _CONTENT: json.dumps(content, allow_nan=False)})


def _seal(kind: str) -> str:
    return f"sklearn_xgbgpu {kind} format {FORMAT_VERSION} crc32 {_NO_CHECKSUM}"


def sealed(booster: xgboost.Booster, raw_format: str = "ubj") -> bytearray:
    """The bytes of a labelled booster, with their checksum in place of the dashes."""
    return _with_checksum(booster.save_raw(raw_format))


def sealed_compact(booster: xgboost.Booster) -> bytearray:
    """A model's seal on a line of its own, which any release can read, and then the rest."""
    line = bytearray(f"{_seal('model')}\n".encode())
    return _with_checksum(line + compact.packed(booster.save_raw()))


def _with_checksum(data: bytearray) -> bytearray:
    seal = _SEAL_PATTERN.search(data)
    assert seal is not None
    data[slice(*seal.span(3))] = b"%08x" % zlib.crc32(data)
    return data


def unsealed(data: bytearray, kind: str, name: str) -> tuple[xgboost.Booster, dict[str, Any]]:
    """Open a file's bytes, and give its booster and its JSON in the present format.

    The checksum comes first, because XGBoost can crash on a damaged file. Afterwards `data` holds
    the stock model that the booster was read from.
    """
    seal = _SEAL_PATTERN.search(data)
    if seal is None or seal[1].decode() != kind:
        raise ModelFileError(
            f"{name} is damaged, or is not a sklearn_xgbgpu {kind}. A plain XGBoost model has no "
            "classes or columns: open it with xgboost.Booster."
        )
    if (version := int(seal[2])) > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sklearn_xgbgpu."
        )
    checksum = bytes(seal[3]).decode()
    data[slice(*seal.span(3))] = _NO_CHECKSUM.encode()
    damaged = ValueError(f"{name} is damaged: it was cut short or changed. Copy or save it again.")
    fits = checksum == f"{zlib.crc32(data):08x}"
    if seal.start() == 0:
        if not fits:
            raise damaged
        data[:] = compact.unpacked(data[seal.end() + 1 :])
    elif not fits and checksum != _NO_CHECKSUM:
        raise _saved_again(data, name) or damaged
    try:
        booster = xgboost.Booster(model_file=data)
    except xgboost.core.XGBoostError as error:
        raise damaged from error
    content = json.loads(booster.attr(_CONTENT) or "")
    if version < FORMAT_VERSION:
        content = migrations.lifted(content, kind, version)
        label(booster, kind, content)
    return booster, content


def _saved_again(data: bytearray, name: str) -> ValueError | None:
    """XGBoost copies the seal with the other attributes, though its own bytes are different."""
    if b"version" not in data[-64:] or not data.rstrip().endswith(b"}"):
        return None  # XGBoost's last key is gone
    cause = "is damaged, or XGBoost saved it again"
    with suppress(ValueError):
        json.loads(data)
        cause = "was saved again by XGBoost, or edited"
    return ModelFileError(
        f"{name} {cause}: its checksum no longer fits. Use the file that sklearn_xgbgpu wrote. "
        "For another format, load that with load_model and call save_model."
    )


def read(url: str, storage_options: Mapping[str, Any] | None = None) -> bytearray:
    with redacting([url], storage_options):
        try:
            with _naming("read", url):
                filesystem, path = fsspec.url_to_fs(url, **(storage_options or {}))
                return bytearray(filesystem.cat_file(path))
        except FileNotFoundError:
            raise FileNotFoundError(f"There is no file {shown(url)}.") from None


def write_atomically(
    url: str, data: bytes | bytearray, storage_options: Mapping[str, Any] | None = None
) -> None:
    with replacing(url, storage_options) as file, _naming("write", url):
        file.write(data)


@contextmanager
def replacing(url: str, storage_options: Mapping[str, Any] | None = None) -> Iterator[BinaryIO]:
    """A file to write. Readers see the old one or the new one, never a part."""
    with _beside(url, storage_options) as (filesystem, path, partial):
        with _naming("write", url):
            file = filesystem.open(partial, "wb")
        try:
            yield file
        except BaseException as error:
            with suppress(Exception):  # closing writes too, and would hide the first error
                file.close()
            # Only the system's errors have `strerror`. Our own name their file already.
            if isinstance(error, OSError) and error.strerror:
                raise _failure("write", url, error) from error
            raise
        with _naming("write", url):
            with file:
                if isinstance(filesystem, LocalFileSystem):
                    file.flush()
                    os.fsync(file.fileno())
            filesystem.mv(partial, path)


def check_writable(url: str, storage_options: Mapping[str, Any] | None = None) -> None:
    """Fail now, and not after hours of work. A file that is already there is left alone."""
    with _beside(url, storage_options) as (filesystem, _, partial), _naming("write", url):
        filesystem.pipe_file(partial, b"")
        filesystem.rm_file(partial)


def make_folder(url: str, storage_options: Mapping[str, Any] | None) -> None:
    with redacting([url], storage_options), _naming("make the folder", url):
        filesystem, path = fsspec.url_to_fs(url, **(storage_options or {}))
        filesystem.makedirs(path, exist_ok=True)


@contextmanager
def _naming(action: str, url: str) -> Iterator[None]:
    """The system's errors name no file, or the temporary one."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each storage client has its own kinds
        raise _failure(action, url, error) from error


def _failure(action: str, url: str, error: Exception) -> Exception:
    reason = getattr(error, "strerror", None) or reason_of(error)
    if isinstance(error, FileNotFoundError):
        reason = "its folder does not exist"
    elif isinstance(error, OSError) and error.errno in _NO_ROOM:
        reason = f"{reason}. Make room, or write to another disk"
    message = f"Cannot {action} {shown(url)}: {reason}."
    is_ordinary = isinstance(error, OSError | ValueError | TypeError)
    return like(error, message) if is_ordinary else OSError(message)


def located(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Any, str]:
    """The file system and the path on it, with links followed."""
    with redacting([url], storage_options):
        filesystem, path = fsspec.url_to_fs(url, **(storage_options or {}))
    if isinstance(filesystem, LocalFileSystem):
        path = Path(path).resolve().as_posix()
    return filesystem, path


@contextmanager
def _beside(url: str, storage_options: Mapping[str, Any] | None) -> Iterator[tuple[Any, str, str]]:
    """The file system, the path, and a temporary path that does not outlive a failure."""
    filesystem, path = located(url, storage_options)
    with redacting([url], storage_options):
        with _naming("write", url):
            is_folder = url.endswith("/") or filesystem.isdir(path)
            is_special = filesystem.exists(path) and not filesystem.isfile(path)
        if is_folder:
            raise IsADirectoryError(f"{shown(url)} is a folder. Name a file.")
        if is_special:
            raise OSError(f"{shown(url)} is a device or a pipe. Name a file.")
        # Hidden, so that nobody who lists the folder meanwhile takes it for data.
        partial = posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex[:12]}.partial")
        try:
            yield filesystem, path, partial
        except BaseException:
            with suppress(Exception):
                filesystem.rm_file(partial)
            raise
