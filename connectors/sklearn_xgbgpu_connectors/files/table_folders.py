"""Keeps the files of a table from being read loose, with their deleted and replaced rows."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ..errors import DataError
from ..urls import shown
from .access import is_denied


class _Format(NamedTuple):
    title: str
    # A path that only such a table has. The first group is the table's root.
    sign: str
    remedy: str


_FROM_ITS_READER = "Read it with Spark or its own library, and pass the frame or the Arrow stream."
_DELTA = _Format(
    "a Delta",
    r"(.*)/_delta_log(/.*)?",
    "Pass that folder itself, alone, and pick its rows with filters.",
)
_HUDI = _Format("a Hudi", r"(.*)/\.hoodie(/.*|_partition_metadata.*)?", _FROM_ITS_READER)
_ICEBERG = _Format(
    "an Iceberg",
    r"(.*)/metadata/[^/]*\.metadata\.json(\.gz)?",
    "Pass iceberg://CATALOG/NAMESPACE.TABLE, or PyIceberg's Table or StaticTable.",
)
_PAIMON = _Format("a Paimon", r"(.*)/snapshot/snapshot-\d+", _FROM_ITS_READER)
_LOGS = "_delta_log", ".hoodie", "_spark_metadata"
_FORMATS = (
    _DELTA,
    _HUDI,
    _ICEBERG,
    _PAIMON,
    _Format(
        "a Spark streaming",
        r"(.*)/_spark_metadata(/.*)?",
        "Read that folder with Spark, and pass the frame.",
    ),
    _Format("a Lance", r"(.*)/data/[^/]*\.lance", _FROM_ITS_READER),
    _Format("a DuckLake", r"(.*)/ducklake-[-0-9a-f]{36}(-delete)?\.parquet", _FROM_ITS_READER),
    _Format(
        "a transactional Hive", r"(.*)/(delete_)?delta_\d{7,}_\d{7,}(_\w+)?/.*", _FROM_ITS_READER
    ),
)


def is_delta_table(filesystem: fsspec.AbstractFileSystem, folder: str) -> bool:
    return any(
        re.search(r"/\d+\.[^/]+$", file) for file in _listed(filesystem, folder, "_delta_log")
    )


def refuse_tables(
    filesystem: fsspec.AbstractFileSystem, folders: Iterable[str], seen: Collection[str]
) -> None:
    """Look for a table at or above the `folders`, and for its signs among the `seen` paths."""
    _refuse_signs(sorted(seen, key=len))
    above = set()
    for folder in set(folders):
        folder = os.path.realpath(folder) if isinstance(filesystem, LocalFileSystem) else folder
        while folder not in above:
            above.add(folder)
            folder = posixpath.dirname(folder)
    logs = {(folder, name) for folder in filter(None, above) for name in _LOGS}
    for folder in above:
        if posixpath.basename(folder) == "data":
            logs.add((posixpath.dirname(folder), "metadata"))
    if any(re.search(r"/bucket-\d+$", folder) for folder in above):
        logs |= {(folder, "snapshot") for folder in filter(None, above)}
    with ThreadPoolExecutor(16) as pool:
        for files in pool.map(lambda log: _listed(filesystem, *log), sorted(logs)):
            _refuse_signs(files)


def _refuse_signs(paths: Collection[str]) -> None:
    for table in _FORMATS:
        for found in filter(None, map(re.compile(table.sign).fullmatch, paths)):
            raise DataError(
                f"{shown(found[1])} holds {table.title} table. Read as loose files, it could give "
                f"deleted rows, or uncommitted ones. {table.remedy}"
            )


def _listed(filesystem: fsspec.AbstractFileSystem, folder: str, name: str) -> list[str]:
    """List the folder's log of this name, if it has one."""
    if "http" in filesystem.protocol:  # a web server has no folders
        return []
    log = posixpath.join(folder, name)
    if (files := _names(filesystem, log)) is not None:
        return files
    # A store also denies what does not exist, above the prefix that a user may read.
    beside = _names(filesystem, folder)
    if _exists(filesystem, log) if beside is None else log in beside:
        raise PermissionError(
            f"{shown(log)} may not be listed, and only it tells which of the table's files are "
            "current"
        )
    return []


def _names(filesystem: fsspec.AbstractFileSystem, folder: str) -> list[str] | None:
    """List a folder. None means that access is denied."""
    try:
        return [name.rstrip("/") for name in filesystem.ls(folder, detail=False)]
    except Exception as error:  # each storage client has its own kinds
        if is_denied(error):
            return None
        if isinstance(error, FileNotFoundError | NotADirectoryError | NotImplementedError):
            return []
        raise


def _exists(filesystem: fsspec.AbstractFileSystem, path: str) -> bool:
    try:
        return bool(filesystem.exists(path))
    except Exception as error:
        if is_denied(error):
            return False
        raise
