"""Which files a path, folder or glob stands for, and the hive keys in their paths."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from glob import has_magic
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from ..urls import shown
from .formats import is_text
from .table_folders import refuse_tables

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# "007" stays text, so that a code keeps its zeros. pyarrow's hive partitioning would make it 7.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclass(frozen=True)
class Listing:
    filesystem: fsspec.AbstractFileSystem
    paths: list[str]
    hive_keys: dict[str, pa.Array]
    # A Delta table's. Loose files have only their own.
    schema: pa.Schema | None = None


def locate(
    url: str | os.PathLike, storage_options: Mapping[str, Any]
) -> tuple[fsspec.AbstractFileSystem, str]:
    filesystem, path = fsspec.url_to_fs(os.fspath(url), **storage_options)
    filesystem.invalidate_cache()  # an earlier listing would hide files written since
    return filesystem, path.rstrip("/")


def list_files(urls: Sequence[str | os.PathLike], storage_options: Mapping[str, Any]) -> Listing:
    filesystems, paths = zip(*(locate(url, storage_options) for url in urls), strict=True)
    if len(set(map(type, filesystems))) > 1:
        raise ValueError("The paths are on different file systems. Pass paths on just one.")
    keys: dict[str, dict[str, str | None]] = {}
    starts, seen = [], []
    for url, filesystem, path in zip(urls, filesystems, paths, strict=True):
        files, its_starts, its_seen = _expand(filesystem, path)
        if not files:
            raise FileNotFoundError(f"There are no data files at {shown(os.fspath(url))}.")
        keys |= {file: _hive_keys(folder) for file, folder in files.items()}
        starts += its_starts
        seen += its_seen
    refuse_tables(filesystems[0], [] if all(map(is_text, keys)) else starts, seen)
    names = dict.fromkeys(name for of_file in keys.values() for name in of_file)
    typed = {name: _typed([of_file.get(name) for of_file in keys.values()]) for name in names}
    return Listing(filesystems[0], list(keys), typed)


def _expand(
    filesystem: fsspec.AbstractFileSystem, path: str
) -> tuple[dict[str, str], list[str], list[str]]:
    """Each data file, in order, with its folder relative to the place that the user named.

    Then the folders above which nothing was listed, and every file below them, hidden ones too.
    """
    if filesystem.isfile(path):
        return {path: ""}, [posixpath.dirname(path)], [path]
    base, folders, entries = path, [path], {}
    if has_magic(path) and not filesystem.isdir(path):
        while has_magic(base):
            base = posixpath.dirname(base)
        matches = filesystem.glob(path, detail=True)
        folders = [match for match, entry in matches.items() if entry["type"] == "directory"]
        entries = {match: entry for match, entry in matches.items() if entry["type"] != "directory"}
    starts = [*folders, *map(posixpath.dirname, entries)]
    for folder in folders:
        entries.update(filesystem.find(folder, detail=True))
    if isinstance(filesystem, LocalFileSystem):
        starts += _follow_links(filesystem, entries, base)

    files = {
        file: posixpath.dirname(posixpath.relpath(file, base))
        for file in sorted(entries, key=_natural_order)
        if not _is_hidden(file, base) and entries[file]["size"] != 0
    }
    return files, starts, list(entries)


def _is_hidden(path: str, base: str) -> bool:
    parts = posixpath.relpath(path, base).split("/")
    return any(part[0] in "._" and "=" not in part for part in parts)


def _follow_links(filesystem: LocalFileSystem, entries: dict[str, Any], base: str) -> list[str]:
    """Put their files in the place of links to folders, and return those links."""
    followed, pending = [], list(entries)
    real_folders = {os.path.realpath(folder) for folder in set(map(posixpath.dirname, entries))}
    while pending:
        link = pending.pop()
        if not entries[link].get("islink") or not os.path.isdir(link) or _is_hidden(link, base):
            continue
        target = os.path.realpath(link)
        found = filesystem.find(target, detail=True)
        if real_folders & (folders := set(map(posixpath.dirname, found))):
            raise ValueError(
                f"The link {shown(link)} leads to files that are read already, so their rows would "
                "count twice. Remove it, or leave it out with a glob."
            )
        real_folders |= folders
        del entries[link]
        behind = {link + file.removeprefix(target): entry for file, entry in found.items()}
        entries.update(behind)
        pending += behind
        followed.append(link)
    return followed


def _natural_order(path: str) -> list[Any]:
    """part.2 comes before part.10, which is the order in which Dask wrote the rows."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _hive_keys(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _typed(values: list[str | None]) -> pa.Array:
    text = pa.array(values, pa.string())
    are_integers = all(value is None or _PLAIN_INTEGER.fullmatch(value) for value in values)
    return text.cast(pa.int64()) if are_integers else text
