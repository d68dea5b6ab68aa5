"""Delta tables, by their folder or as deltalake's `DeltaTable`.

For a folder, deltalake works on a local copy of the log. Its own storage client would need
credentials of its own, in other terms than those that fsspec, and so the workers, use.
"""

import base64
import json
import os
import posixpath
import re
import string
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from ..errors import DataError, imported
from ..files.access import StoredFile, patiently
from ..files.filters import Condition, Dnf, for_statistics
from ..files.listing import locate
from ..files.table_folders import is_delta_table
from ..scratch import explaining_a_full_disk
from ..source import Source
from ..urls import redacting, shown
from .snapshot import FIELD_ID, STORED_NAMES, DataFile, Snapshot, noted
from .target import Rows, Target, portable

_LOG_FILE = re.compile(
    r"(?P<version>\d{20})\."
    r"(?:json|(?P<checkpoint>checkpoint)(?:\.\d{10}\.(?P<parts>\d{10})|\.[-\w]+)?\.(?:parquet|json))"
)
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_letters.swapcase() + "!#$%&()*+-;<=>?@^_`{|}~",
)
_COMMIT_ATTEMPTS = 4


def is_object(data: Any) -> bool:
    return any(kind.__module__ == "deltalake.table" for kind in type(data).__mro__)


def open_folder(
    filesystem: fsspec.AbstractFileSystem, root: str, version: int | None, filters: Dnf
) -> Source:
    with _local_copy(filesystem, root, version) as (table, copy):
        actions = pa.table(table.get_add_actions())
        vectors = actions["deletion_vector"] if "deletion_vector" in actions.column_names else []
        paths = {_vector_path(each.as_py(), root) for each in vectors if each.is_valid}
        _fetch(filesystem, root, copy, list(filter(None, paths)))
        return _open(table, filesystem, f"{root}/", shown(root), filters)


def open_object(table: Any, filters: Dnf) -> Source:
    """Open a `DeltaTable` at the version that it has loaded, with its own storage client."""
    from deltalake.fs import DeltaStorageHandler

    if (url := table.table_uri).startswith("file://"):
        return _open(table, LocalFileSystem(), unquote(url[7:]), shown(url), filters)
    options, actions = table._storage_options, pa.table(table.get_add_actions())
    # Without the sizes, it would hold Python's lock while it asks the store for each.
    paths, sizes = map(unquote, actions["path"].to_pylist()), actions["size_bytes"].to_pylist()
    handler = DeltaStorageHandler(url, options, dict(zip(paths, sizes, strict=True)))
    store = pyarrow.fs.PyFileSystem(handler)
    # The options are given so that their secrets are kept out of errors.
    filesystem = ArrowFSWrapper(store, options=options or {}, skip_instance_cache=True)
    return _open(table, filesystem, "", shown(url), filters)


def _open(
    table: Any, filesystem: fsspec.AbstractFileSystem, prefix: str, name: str, filters: Dnf
) -> Source:
    from deltalake.exceptions import DeltaError

    actions = pa.table(table.get_add_actions())
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    features = set(table.protocol().reader_features or ())
    if unknown := features - _READER_FEATURES:
        raise _unreadable(name, " and ".join(sorted(unknown)))
    if any(urlsplit(path).scheme or path[0] == "/" for path in actions["path"].to_pylist()):
        raise _unreadable(name, "files outside its folder")
    metadata, root = table.metadata(), unquote(table.table_uri)
    mode = metadata.configuration.get("delta.columnMapping.mode", "none")
    fields = [noted(field, partial(_notes, mode)) for field in pa.schema(table.schema().to_arrow())]
    # Only the log says what a partition's value is, even if a file has the column.
    keys, nowhere = metadata.partition_columns, {STORED_NAMES: "[]"}
    schema = pa.schema(f.with_metadata(nowhere) if f.name in keys else f for f in fields)

    paths, live = list(map(unquote, actions["path"].to_pylist())), {}
    has_vectors = "deletionVectors" in features  # to ask for them replays the log again
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()) if has_vectors else ():
        for url, mask in zip(batch["filepath"], batch["selection_vector"], strict=True):
            live[unquote(url.as_py()).removeprefix(root)] = mask.values
    passing = set(paths)
    with suppress(DeltaError, ValueError):  # it cannot express every filter. Rows are tested too.
        if predicate := [list(map(_spelled, each)) for each in for_statistics(filters, schema)]:
            urls = table.file_uris(file_pruning_predicate=predicate)
            depth = root.removeprefix("file://").count("/")
            passing = {url.split("/", depth)[-1] for url in urls}
    if not passing.union(live) <= set(paths):
        raise _unreadable(name, "paths that deltalake spells in two ways")
    files = [
        DataFile(
            StoredFile(filesystem, prefix + path, "parquet"),
            constants=dict(actions["partition"][index]) if keys else {},
            live=live.get(path),
        )
        for index, path in enumerate(paths)
        if path in passing
    ]
    return Snapshot(schema, filters).open(name, files)


def _unreadable(name: str, feature: str) -> DataError:
    return DataError(
        f"The Delta table {name} uses {feature}, so its files cannot be read as they are. Pass "
        "deltalake.DeltaTable(path).scan() instead."
    )


def _spelled(condition: Condition) -> Condition:
    """Give the values as text. deltalake would drop the fractions of a second."""
    name, sign, value = condition
    text = list(map(str, value)) if isinstance(value, list) else str(value)
    return name, sign.replace("==", "="), text


def _notes(mode: str, field: pa.Field) -> dict[bytes, Any]:
    """Say how files know a field under this mode of column mapping."""
    own = field.metadata or {}
    physical = own.get(b"delta.columnMapping.physicalName") if mode != "none" else None
    notes = {STORED_NAMES: json.dumps([physical.decode() if physical else field.name])}
    if mode == "id" and physical:
        notes[FIELD_ID] = own[b"delta.columnMapping.id"]
    return notes


def _vector_path(vector: Mapping[str, Any], root: str) -> str | None:
    """Name the file of a deletion vector, unless the log itself holds it."""
    if vector["storageType"] == "p":
        raise _unreadable(shown(root), "files outside its folder")
    if vector["storageType"] != "u":
        return None
    folder, code = vector["pathOrInlineDv"][:-20], vector["pathOrInlineDv"][-20:]
    number = uuid.UUID(bytes=base64.b85decode(code.translate(_Z85_TO_BASE85)))
    if not re.fullmatch(r"[-\w]*", folder):  # it is made on this machine too
        raise _unreadable(shown(root), f"the folder {folder!r} for deletion vectors")
    return posixpath.join(folder, f"deletion_vector_{number}.bin")


class DeltaTarget(Target):
    """A `DeltaTable`, or the folder of a table that may be new."""

    def __init__(self, place: Any, storage_options: Mapping[str, Any]) -> None:
        self._table = place if is_object(place) else None
        self.name = f"The Delta table {shown(place.table_uri if self._table else place)}"
        self._deltalake = imported("deltalake", self.name, "delta")
        if self._table:
            self.exists, self.schema = True, pa.schema(place.schema().to_arrow())
            return
        self._store, self._root = locate(place, storage_options)
        self.exists = is_delta_table(self._store, self._root)
        if self.exists:
            with _local_copy(self._store, self._root, None) as (table, _):
                self.schema = pa.schema(table.schema().to_arrow())

    def write(self, rows: Rows, schema: pa.Schema, overwrite: bool) -> None:
        schema = self.schema or portable(schema, lambda k: k == pa.uuid() or pa.types.is_time(k))
        mode = "overwrite" if overwrite else "append"
        if self._table:
            self._table.update_incremental()  # or newer rows would outlast an overwrite
            self._deltalake.write_deltalake(self._table, rows(schema), mode=mode)
            return
        action = "written" if self.exists else "made"
        for _ in range(_COMMIT_ATTEMPTS if self.exists else 1):
            with (
                redacting([self._root], self._store.storage_options),
                _local_copy(self._store, self._root, None, action) as (_, copy),
            ):
                before = set(copy.rglob("*"))
                self._deltalake.write_deltalake(copy, rows(schema), mode=mode)
                new = [path for path in copy.rglob("*") if path.is_file() and path not in before]
                if _publish(self._store, self._root, copy, new):
                    return
        raise OSError(f"{self.name} is not written: another writer kept committing first.")


def _publish(store: fsspec.AbstractFileSystem, root: str, copy: Path, new: list[Path]) -> bool:
    """Upload the data, and then the commit unless another writer has taken its number."""
    remote = {path: f"{root}/{path.relative_to(copy).as_posix()}" for path in sorted(new)}
    of_log = [path for path in remote if path.is_relative_to(copy / "_delta_log")]
    [commit] = [path for path in of_log if re.fullmatch(r"\d{20}\.json", path.name)]
    if is_local := isinstance(store, LocalFileSystem):
        for folder in set(map(posixpath.dirname, remote.values())):
            os.makedirs(folder, exist_ok=True)
    for path in remote.keys() - of_log:
        patiently(partial(store.put_file, str(path), remote[path]), f"Cannot write {shown(root)}")
    try:
        if is_local:  # where only a link is made whole, and never over another file
            store.put_file(str(commit), draft := f"{root}/_delta_log/.{uuid.uuid4().hex}.tmp")
            try:
                os.link(draft, remote[commit])
            finally:
                os.unlink(draft)
        else:
            store.pipe_file(remote[commit], commit.read_bytes(), mode="create")
    except Exception:  # each storage client has its own kinds
        store.invalidate_cache()
        if not store.exists(remote[commit]):
            raise
        # The store may have taken it, and only its answer have been lost.
        if store.cat_file(remote[commit]) != commit.read_bytes():
            return False
    with suppress(Exception):  # a checkpoint only saves time, and the rows are committed
        for path in (path for path in of_log if path != commit):
            store.put_file(str(path), remote[path])
    return True


@contextmanager
def _local_copy(
    filesystem: fsspec.AbstractFileSystem,
    root: str,
    version: int | None,
    action: str = "opened",
) -> Iterator[tuple[Any, Path]]:
    """Give a `DeltaTable` of a copy of the log, and its folder."""
    name = f"The Delta table {shown(root)}"
    deltalake = imported("deltalake", name, "delta")
    with tempfile.TemporaryDirectory(prefix="sklearn_xgbgpu-") as folder:
        copy = Path(folder).resolve()
        filesystem.invalidate_cache()
        last = 0 if action == "made" else _copy_log(filesystem, root, version, copy, name)
        try:
            yield None if action == "made" else deltalake.DeltaTable(copy, last), copy
        except deltalake.exceptions.DeltaError as error:
            reason = str(error).replace(str(copy), root).strip().splitlines()[0]
            raise DataError(f"{name} cannot be {action} at version {last}: {reason}") from error


def _fetch(filesystem: fsspec.AbstractFileSystem, root: str, copy: Path, paths: list[str]) -> None:
    for folder in set(map(posixpath.dirname, paths)):
        (copy / folder).mkdir(exist_ok=True)
    if paths:
        with explaining_a_full_disk():
            filesystem.get([f"{root}/{p}" for p in paths], [f"{copy}/{p}" for p in paths])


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
    (copy := copy / "_delta_log").mkdir()
    fetch = partial(_fetch, filesystem, log, copy)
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
