"""Which files a path, folder or glob stands for, and the hive keys in their paths."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from glob import has_magic
from typing import Any
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from ..errors import DataError
from ..urls import shown
from .suffixes import is_text, plain_name
from .table_folders import refuse_tables

# What Windows, Office and Hadoop leave among the data, besides names that start with . or _.
_LITTER = re.compile(r"thumbs\.db|desktop\.ini|~\$.*|.*_\$folder\$|.*\._copying_", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Listing:
    filesystem: fsspec.AbstractFileSystem
    paths: list[str]
    # Each key's value for each file, as plain integers or text.
    hive_keys: dict[str, pa.Array]


def locate(
    url: str | os.PathLike, storage_options: Mapping[str, Any]
) -> tuple[fsspec.AbstractFileSystem, str]:
    filesystem, path = fsspec.url_to_fs(os.fspath(url), **storage_options)
    filesystem.invalidate_cache()  # an earlier listing would hide files written since
    return filesystem, path.rstrip("/")


def list_files(urls: Sequence[str | os.PathLike], storage_options: Mapping[str, Any]) -> Listing:
    filesystems, paths = zip(*(locate(url, storage_options) for url in urls), strict=True)
    if len(set(map(type, filesystems))) > 1:
        raise DataError("The paths are on different file systems. Pass paths on just one.")
    keys: dict[str, dict[str, str | None]] = {}
    starts, seen = [], []
    for url, filesystem, path in zip(urls, filesystems, paths, strict=True):
        files, its_starts, its_seen = _expand(filesystem, path)
        if not files:
            raise FileNotFoundError(f"There are no data files at {shown(os.fspath(url))}.")
        keys |= {file: _keys_of(folder) for file, folder in files.items()}
        starts += its_starts
        seen += its_seen
    refuse_tables(filesystems[0], [] if all(map(is_text, keys)) else starts, seen)
    names = dict.fromkeys(name for of_file in keys.values() for name in of_file)
    values = {name: _as_array([own.get(name) for own in keys.values()]) for name in names}
    return Listing(filesystems[0], list(keys), values)


def _as_array(values: list[str | None]) -> pa.Array:
    are_integers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", v) for v in values if v is not None)
    return pa.array(values, pa.string()).cast(pa.int64() if are_integers else pa.string())


def _keys_of(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _expand(
    filesystem: fsspec.AbstractFileSystem, path: str
) -> tuple[dict[str, str], list[str], list[str]]:
    """List each data file, in order, with its folder relative to the place that the user named.

    Then the folders above which nothing was listed, and all that was seen in visible folders.
    """
    base, entries = path, {}
    if fsspec.AbstractFileSystem.isfile(filesystem, path):  # HTTP's own would start a download
        return {path: ""}, [posixpath.dirname(path)], [path]
    folders = [path]
    if has_magic(plain_name(path)) and not filesystem.isdir(path):
        while has_magic(base):
            base = posixpath.dirname(base)
        entries = _matching(filesystem, path, base)
        folders = [m for m, e in entries.items() if _is_folder(e) and not _is_hidden(m, base)]
    starts = [*folders, *(posixpath.dirname(m) for m in entries if not _is_hidden(m, base))]
    for folder in folders:
        entries.update(_below(filesystem, folder))
    if path in entries and not _is_folder(entries[path]):  # `isfile` takes any error for a no
        return {path: ""}, [posixpath.dirname(path)], [path]
    if isinstance(filesystem, LocalFileSystem):
        starts += _follow_links(filesystem, entries, base)

    seen = [name for name in entries if not _is_hidden(posixpath.dirname(name), base)]
    files = {
        file: posixpath.dirname(posixpath.relpath(file, base))
        for file in sorted(seen, key=_natural_order)
        if not _is_folder(entries[file]) and entries[file]["size"] != 0
        if not _is_hidden(file, base) and not posixpath.basename(file).startswith("_")
    }
    return files, starts, seen


def _is_folder(entry: Mapping[str, Any]) -> bool:
    return entry.get("type") == "directory"


def _is_hidden(path: str, base: str) -> bool:
    """Whether a part of the path is hidden or litter. A key may start with an underscore."""
    parts = filter(None, path.removeprefix(base).split("/"))
    return any(
        part[0] == "." or (part[0] == "_" and "=" not in part) or _LITTER.fullmatch(part)
        for part in parts
    )


def _by_path(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Index entries by path. S3 lists the empty object that marks a folder as a file."""
    return {
        name.rstrip("/"): {"type": "directory"} if name.endswith("/") else entry
        for name, entry in entries.items()
    }


def _children(filesystem: fsspec.AbstractFileSystem, folder: str) -> dict[str, Any]:
    try:
        return _by_path({entry["name"]: entry for entry in filesystem.ls(folder, detail=True)})
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _below(filesystem: fsspec.AbstractFileSystem, root: str) -> dict[str, Any]:
    """List a tree. Empty folders are asked again: fsspec takes a failed listing for one."""
    entries = _by_path(filesystem.find(root, withdirs=True, detail=True))
    folders = {root, *(name for name, entry in entries.items() if _is_folder(entry))}
    for folder in folders - set(map(posixpath.dirname, entries)):
        if not _is_hidden(folder, root):
            for name, entry in _children(filesystem, folder).items():
                entries[name] = entry
                if _is_folder(entry) and name != folder:
                    entries |= _below(filesystem, name)
    return entries


def _matching(filesystem: fsspec.AbstractFileSystem, pattern: str, base: str) -> dict[str, Any]:
    """Expand a glob by levels. fsspec's `glob` passes over the folders that it fails to list."""
    is_deep = "/**" in pattern
    folders = [parent := pattern.partition("/**")[0] if is_deep else posixpath.dirname(pattern)]
    if has_magic(parent):
        folders = [
            name
            for name, entry in _matching(filesystem, parent, base).items()
            if (_is_folder(entry) or entry.get("islink")) and not _is_hidden(name, base)
        ]
    expression = re.compile(glob_translate(pattern))
    listed = ((_below if is_deep else _children)(filesystem, folder) for folder in folders)
    return {name: e for entries in listed for name, e in entries.items() if expression.match(name)}


def _follow_links(filesystem: LocalFileSystem, entries: dict[str, Any], base: str) -> list[str]:
    """Put their files in the place of links to folders, and return those links."""
    followed, pending = [], list(entries)
    real_folders: set[str] = set()

    def claim(folders: Iterable[str], link: str) -> None:
        for folder in map(os.path.realpath, folders):
            if folder in real_folders:
                raise DataError(
                    f"The link {shown(link)} leads to files that are read already, so their rows "
                    "would count twice. Remove it, or leave it out with a glob."
                )
            real_folders.add(folder)

    # A glob may have gone through links already.
    for folder in sorted(_folders_of_files(entries), key=os.path.islink):
        claim([folder], folder)
    while pending:
        entry = entries[link := pending.pop()]
        is_link = entry.get("islink") and not _is_folder(entry)  # a named folder is listed already
        if not is_link or not os.path.isdir(link) or _is_hidden(link, base):
            continue
        target = os.path.realpath(link)
        found = _below(filesystem, target)
        claim(_folders_of_files(found), link)
        del entries[link]
        behind = {link + file.removeprefix(target): entry for file, entry in found.items()}
        entries.update(behind)
        pending += behind
        followed.append(link)
    return followed


def _folders_of_files(entries: Mapping[str, Any]) -> set[str]:
    return {posixpath.dirname(name) for name, entry in entries.items() if not _is_folder(entry)}


def _natural_order(path: str) -> list[Any]:
    """Sort part.2 before part.10, which is the order in which Dask wrote the rows."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]
