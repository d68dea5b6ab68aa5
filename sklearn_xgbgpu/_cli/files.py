"""The files that a subcommand reads, and the check that it writes over none of them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import PurePosixPath
from typing import Any

import click
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.source import Source
from sklearn_xgbgpu_connectors.sources import open_source
from sklearn_xgbgpu_connectors.tables import iceberg, sql
from sklearn_xgbgpu_connectors.urls import shown

from .._backends.dask import DaskBackend
from .._backends.ray import RayBackend
from .._estimator import XGBGPUClassifier, load_model
from .._model import storage
from .._planning import devices

_OF_OPEN_SOURCE = signature(open_source).parameters.keys() - {"data", "columns"}


def were_given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def cluster_at(address: str, backend: str | None) -> DaskBackend | RayBackend:
    if backend not in ("dask", "ray"):
        raise click.UsageError("--address needs --backend dask or --backend ray.")
    return DaskBackend(address) if backend == "dask" else RayBackend(address)


@dataclass(frozen=True)
class Files:
    """The values of `options.reading` and `options.unlabelled`."""

    options: dict[str, Any]
    columns: Sequence[str] = ()
    drop: Sequence[str] = ()
    skip_unlabelled: bool = False

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> "Files":
        options = were_given({name: given.pop(name) for name in _OF_OPEN_SOURCE})
        own = {name: given.pop(name, None) for name in ("columns", "drop", "skip_unlabelled")}
        return cls(options, **were_given(own))

    @property
    def storage_options(self) -> dict[str, Any] | None:
        return self.options.get("storage_options")

    def open(self, urls: Sequence[str], **changes: Any) -> Source:
        return open_source(list(urls), **were_given(self.options | changes))

    def open_validation(self, urls: Sequence[str]) -> Source:
        """Open other rows with the same flags, but for those that pick DATA's own."""
        if sql.is_database(urls[0]):
            raise ArgumentError(
                "--validation takes no database. Hold rows of the query out with "
                "--validation-by-time or --validation-by-group."
            )
        return self.open(urls, version=None, query=None, parameters=None)

    def narrowed(self, source: Source, *kept: str | int | None) -> Source:
        """Apply --column and --drop. `kept`, such as the label and the weights, always stay."""
        needed = [name for name in kept if isinstance(name, str)]
        source.require([*needed, *self.columns, *self.drop])
        chosen = [name for name in self.columns or source.columns if name not in self.drop]
        return replace(source, columns=tuple(dict.fromkeys(chosen + needed)))

    def labelled(self, source: Source, label: str) -> Source:
        """Apply --skip-unlabelled."""
        if not self.skip_unlabelled:
            return source
        partitions = [replace(each, required=label, n_rows=None) for each in source.partitions]
        return replace(source, partitions=tuple(partitions))

    def load(self, url: str, **machines: Any) -> XGBGPUClassifier:
        # The estimator would go on without a GPU, since its `device` may date from training.
        if machines["device"] == "cuda" and not devices.can_predict_on_gpu():
            problem = (
                devices.why_no_cuda() or "CuPy is missing or does not work. Run xgbgpu doctor."
            )
            raise RuntimeError("Cannot predict on a GPU: " + problem)
        estimator = load_model(url, storage_options=self.storage_options)
        return estimator.set_params(**were_given(machines))

    def check_output(self, output: str, inputs: Iterable[str]) -> None:
        self.check_apart(output, inputs)
        storage.check_writable(output, self.storage_options)

    def check_apart(self, output: str, inputs: Iterable[str]) -> None:
        if iceberg.is_table(output) and output in inputs:
            raise ArgumentError(f"{shown(output)} is one of the inputs. Write to another table.")
        if not _is_of_files(output):
            return
        filesystem, path = storage.located(output, self.storage_options)
        for url in filter(_is_of_files, inputs):
            its_filesystem, its_path = storage.located(url, self.storage_options)
            if type(its_filesystem) is not type(filesystem):
                continue
            if path == its_path or _is_read_by_another_name(filesystem, path, its_path):
                raise ArgumentError(f"{shown(output)} is one of the inputs. Write to another file.")
            pattern = glob_translate(its_path.rstrip("/"))
            places = map(str, (path, *PurePosixPath(path).parents))
            if any(place == its_path.rstrip("/") or re.match(pattern, place) for place in places):
                raise ArgumentError(
                    f"{shown(output)} would become part of the input {shown(url)}, and be read "
                    "as data from then on. Write it elsewhere."
                )


def _is_of_files(url: str) -> bool:
    return not (sql.is_database(url) or iceberg.is_table(url))


def _is_read_by_another_name(filesystem: Any, path: str, data: str) -> bool:
    """Tell whether `data` has the file through a link, or in letters of another case."""
    if not isinstance(filesystem, LocalFileSystem) or not os.path.isfile(path):
        return False
    files = filesystem.find(data) or filesystem.glob(data)
    return any(os.path.exists(file) and os.path.samefile(file, path) for file in files)
