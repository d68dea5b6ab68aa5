"""Keeps the files of Delta and Iceberg tables from being read loose, with their deleted rows."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ..urls import shown

_DELTA = "a Delta", "Pass that folder itself, alone, and pick its rows with filters."
_ICEBERG = "an Iceberg", "Pass table.scan().to_arrow_batch_reader() from PyIceberg instead."


def is_delta_table(filesystem: fsspec.AbstractFileSystem, folder: str) -> bool:
    return any(
        re.search(r"/\d+\.[^/]+$", file) for file in _listed(filesystem, folder, "_delta_log")
    )


def refuse_tables(
    filesystem: fsspec.AbstractFileSystem, folders: Iterable[str], files: Collection[str]
) -> None:
    """Look for a table at or above the `folders`, and for its metadata among the `files`."""
    signs = {_DELTA: r"(.*)/_delta_log/.*", _ICEBERG: r"(.*)/metadata/[^/]*\.metadata\.json"}
    for table, sign in signs.items():
        for found in filter(None, map(re.compile(sign).fullmatch, files)):
            _refuse(found[1], *table)
    above = set()
    for folder in set(folders):
        folder = os.path.realpath(folder) if isinstance(filesystem, LocalFileSystem) else folder
        while folder not in above:
            above.add(folder)
            folder = posixpath.dirname(folder)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(partial(_check_folder, filesystem), sorted(filter(None, above))))


def _check_folder(filesystem: fsspec.AbstractFileSystem, folder: str) -> None:
    if is_delta_table(filesystem, folder):
        _refuse(folder, *_DELTA)
    parent, name = posixpath.split(folder)
    metadata = _listed(filesystem, parent, "metadata") if name == "data" else []
    if any(file.endswith(".metadata.json") for file in metadata):
        _refuse(parent, *_ICEBERG)


def _listed(filesystem: fsspec.AbstractFileSystem, folder: str, name: str) -> list[str]:
    if "http" in filesystem.protocol:  # a web server has no folders
        return []
    try:
        return list(filesystem.ls(posixpath.join(folder, name), detail=False))
    except (FileNotFoundError, NotADirectoryError, PermissionError, NotImplementedError):
        return []


def _refuse(root: str, kind: str, remedy: str) -> None:
    raise ValueError(
        f"{shown(root)} holds {kind} table. Read as loose files, it would bring back deleted "
        f"rows. {remedy}"
    )
