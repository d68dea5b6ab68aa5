"""The files of one version of a Delta table. They are then read like any other Parquet files.

deltalake replays a local copy of the log. Its own storage client would need credentials of its
own, in other terms than those that fsspec, and so the workers, use.
"""

import json
import posixpath
import re
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import DataError
from ..scratch import explaining_a_full_disk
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
        with explaining_a_full_disk():
            version = _copy_log(filesystem, root, version, Path(copy, "_delta_log"), name)
        try:
            table = deltalake.DeltaTable(copy, version)
            files = pa.table(table.get_add_actions())
        except (deltalake.exceptions.DeltaError, OSError) as error:
            reason = str(error).replace(copy, root).strip().splitlines()[0]
            raise DataError(f"{name} cannot be opened at version {version}: {reason}") from error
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
        raise DataError(f"{name} has no commit in its log.")
    if version is not None and (type(version) is not int or version not in versions):
        raise DataError(
            f"{name} has no version {version!r}. Its log goes from {min(versions)} to "
            f"{max(versions)}."
        )
    last = max(versions) if version is None else version
    (copy / "_sidecars").mkdir(parents=True)

    def fetch(files: list[str]) -> None:
        if files:
            filesystem.get([f"{log}/{f}" for f in files], [f"{copy}/{f}" for f in files])

    checkpoints = defaultdict(list)
    for number, match in entries:
        if match["checkpoint"] and number <= last:
            checkpoints[number, int(match["parts"] or 1)].append(match[0])
    first = 0
    for (number, n_parts), files in sorted(checkpoints.items(), reverse=True):
        fetch(files)
        if sum(_keep_if_whole(copy / file) for file in files) >= n_parts:
            first = number
            break
    fetch([m[0] for number, m in entries if first <= number <= last and not m["checkpoint"]])
    if "_sidecars" in names:
        sidecars = filesystem.ls(f"{log}/_sidecars", detail=False)
        fetch([f"_sidecars/{posixpath.basename(p)}" for p in sidecars if p.endswith(".parquet")])
    return last


def _keep_if_whole(checkpoint: Path) -> bool:
    """Delete a checkpoint that a dying writer left unfinished. Its commits serve as well."""
    with suppress(ValueError):
        if checkpoint.suffix == ".parquet":
            return pq.read_metadata(checkpoint) is not None
        if [json.loads(line) for line in checkpoint.read_bytes().splitlines()]:
            return True
    checkpoint.unlink()
    return False


def _refuse_indirect_rows(table: Any, files: pa.Table, name: str) -> None:
    """Refuse a table whose rows are not simply those of the listed files."""
    features = set(table.protocol().reader_features or ())
    uses = sorted(features - _HARMLESS_FEATURES)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        uses.append("column mapping")
    if "deletionVectors" in features and files["deletion_vector"].null_count < len(files):
        uses.append("deletion vectors")
    if any(urlsplit(path).scheme or path[0] == "/" for path in files["path"].to_pylist()):
        uses.append("files outside its folder")
    if uses:
        raise DataError(
            f"{name} uses {' and '.join(uses)}, so its files cannot be read as they are. Pass "
            "deltalake.DeltaTable(path).scan() instead."
        )
