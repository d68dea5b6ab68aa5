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

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# "007" stays text, so that a code keeps its zeros.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


@dataclass(frozen=True)
class Listing:
    filesystem: fsspec.AbstractFileSystem
    paths: list[str]
    hive_keys: dict[str, pa.Array]


def shown(url: str) -> str:
    """A path for messages, without the credentials that a URL may carry."""
    return repr(re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", url))


def list_files(urls: Sequence[str | os.PathLike], storage_options: Mapping[str, Any]) -> Listing:
    folder_of: dict[str, str] = {}
    filesystems = []
    for url in (os.fspath(url) for url in urls):
        filesystem, path = fsspec.url_to_fs(url, **storage_options)
        filesystems.append(filesystem)
        filesystem.invalidate_cache()  # an earlier listing would hide files written since
        found = _expand(filesystem, path.rstrip("/"))
        if not found:
            raise FileNotFoundError(f"There are no data files at {shown(url)}.")
        folder_of.update(found)
    if len({type(filesystem) for filesystem in filesystems}) > 1:
        raise ValueError("The paths are on different file systems. Pass paths on just one.")
    keys = [_hive_keys(folder) for folder in folder_of.values()]
    names = dict.fromkeys(name for of_file in keys for name in of_file)
    typed = {name: _typed([of_file.get(name) for of_file in keys]) for name in names}
    return Listing(filesystems[0], list(folder_of), typed)


def _expand(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, str]:
    """Each data file, in order, with its folder relative to the place that the user named."""
    if filesystem.isfile(path):
        return {path: ""}
    base = path
    if has_magic(path) and not filesystem.isdir(path):
        while has_magic(base):
            base = posixpath.dirname(base)
        entries: dict[str, Any] = {}
        for match, entry in filesystem.glob(path, detail=True).items():
            is_folder = entry["type"] == "directory"
            entries.update(filesystem.find(match, detail=True) if is_folder else {match: entry})
    else:
        entries = filesystem.find(path, detail=True)

    _refuse_table_formats(filesystem, base, list(entries))
    files = {}
    for file in sorted(entries, key=_natural_order):
        relative = posixpath.relpath(file, base)
        is_hidden = any(part[0] in "._" and "=" not in part for part in relative.split("/"))
        if not is_hidden and entries[file]["size"] != 0:
            files[file] = posixpath.dirname(relative)
    return files


def _natural_order(path: str) -> list[Any]:
    """part.2 comes before part.10, which is the order in which Dask wrote the rows."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _refuse_table_formats(
    filesystem: fsspec.AbstractFileSystem, base: str, files: list[str]
) -> None:
    if any("/_delta_log/" in file for file in files) or filesystem.isdir(f"{base}/_delta_log"):
        kind, call = "a Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()"
    elif any(re.search(r"/metadata/[^/]*\.metadata\.json$", file) for file in files):
        kind, call = "an Iceberg", "table.scan().to_arrow_batch_reader() from PyIceberg"
    else:
        return
    raise ValueError(
        f"{shown(base)} holds {kind} table. Read as loose files, it would bring back deleted "
        f"rows. Pass {call} instead."
    )


def _hive_keys(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _typed(values: list[str | None]) -> pa.Array:
    text = pa.array(values, pa.string())
    are_integers = all(value is None or _PLAIN_INTEGER.fullmatch(value) for value in values)
    return text.cast(pa.int64()) if are_integers else text
