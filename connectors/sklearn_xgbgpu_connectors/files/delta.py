"""The files of one version of a Delta table. They are then read like any other Parquet files.

deltalake replays a local copy of the log. Its own storage client would need credentials of its
own, in other terms than those that fsspec, and so the workers, use.
"""

import posixpath
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import pyarrow as pa

from ..urls import shown
from .listing import Listing

_LOG_FILE = re.compile(
    r"(?P<version>\d{20})\."
    r"(?:json|(?P<checkpoint>checkpoint)(?:\.\d{10}\.(?P<parts>\d{10})|\.[-\w]+)?\.(?:parquet|json))"
)
# The first two only permit what `_refuse_indirect_rows` looks for.
_HARMLESS_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def list_snapshot(filesystem: fsspec.AbstractFileSystem, root: str, version: int | None) -> Listing:
    name = f"The Delta table {shown(root)}"
    try:
        import deltalake
    except ImportError as error:
        raise ImportError(f"{name} needs deltalake. Install the `delta` extra.") from error
    with tempfile.TemporaryDirectory(prefix="sklearn_xgbgpu-") as copy:
        version = _copy_log(filesystem, root, version, Path(copy, "_delta_log"), name)
        try:
            table = deltalake.DeltaTable(copy, version)
            files = pa.table(table.get_add_actions())
        except (deltalake.exceptions.DeltaError, OSError) as error:
            reason = str(error).replace(copy, root).strip().splitlines()[0]
            raise ValueError(f"{name} cannot be opened at version {version}: {reason}") from error
        _refuse_indirect_rows(table, files, name)
        schema, keys = pa.schema(table.schema().to_arrow()), table.metadata().partition_columns

    files = files.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    paths = [f"{root}/{unquote(path)}" for path in files["path"].to_pylist()]
    values = {key: files["partition"].combine_chunks().field(key) for key in keys if paths}
    return Listing(filesystem, paths, values, schema)


def _copy_log(
    filesystem: fsspec.AbstractFileSystem, root: str, version: int | None, copy: Path, name: str
) -> int:
    """Copy the last whole checkpoint up to the version, and the commits since."""
    log = f"{root}/_delta_log"
    names = [posixpath.basename(path.rstrip("/")) for path in filesystem.ls(log, detail=False)]
    entries = [(int(m["version"]), m) for m in map(_LOG_FILE.fullmatch, names) if m]
    versions = {number for number, _ in entries}
    if not versions:
        raise ValueError(f"{name} has no commit in its log.")
    if version is not None and (type(version) is not int or version not in versions):
        raise ValueError(
            f"{name} has no version {version!r}. Its log goes from {min(versions)} to "
            f"{max(versions)}."
        )
    last = max(versions) if version is None else version
    parts = Counter((n, int(m["parts"] or 1)) for n, m in entries if m["checkpoint"] and n <= last)
    first = max((n for (n, needed), found in parts.items() if found >= needed), default=0)
    needed = [match[0] for number, match in entries if first <= number <= last]
    if "_sidecars" in names:
        sidecars = filesystem.ls(f"{log}/_sidecars", detail=False)
        needed += [f"_sidecars/{posixpath.basename(path)}" for path in sidecars]
    (copy / "_sidecars").mkdir(parents=True)
    filesystem.get([f"{log}/{file}" for file in needed], [f"{copy}/{file}" for file in needed])
    return last


def _refuse_indirect_rows(table: Any, files: pa.Table, name: str) -> None:
    """For these tables, the rows are not simply those of the listed files."""
    features = set(table.protocol().reader_features or ())
    uses = sorted(features - _HARMLESS_FEATURES)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        uses.append("column mapping")
    if "deletionVectors" in features and files["deletion_vector"].null_count < len(files):
        uses.append("deletion vectors")
    if any(urlsplit(path).scheme or path[0] == "/" for path in files["path"].to_pylist()):
        uses.append("files outside its folder")
    if uses:
        raise ValueError(
            f"{name} uses {' and '.join(uses)}, so its files cannot be read as they are. Pass "
            "deltalake.DeltaTable(path).scan() instead."
        )
