"""Mapping a model over rows: here or on a cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames import engines
from sklearn_xgbgpu_connectors.source import Partition, Source, count_rows
from sklearn_xgbgpu_connectors.ulimits import explaining_ulimits

from .._backends import trials
from .._backends.base import Backend, Request, Session, Workspace
from .._backends.choice import choose_backend
from .._backends.local import local_session
from .._data import records
from .._data.alignment import matched
from .._data.inputs import Input, Roles, open_input
from .._data.one_row import cell_as_column, cells_of, encode_row
from .._model.drift import Watch
from .._model.model import Model
from .._planning import devices
from .._utils.threads import openmp_threads

# It takes a batch, the columns' roles and the partition's name. Its results add up with `+`.
OfBatch = Callable[["Predictor", pa.RecordBatch, Roles, str], Any]


@dataclass(frozen=True)
class Predictor:
    """A row's output is its class code, or else its `probabilities`."""

    model: Model
    backend: str | Backend
    prefers_gpu: bool
    threads: int | None
    probabilities: bool = False

    @property
    def device(self) -> str:
        return "cuda" if self.prefers_gpu and devices.can_predict_on_gpu() else "cpu"

    def open(self, X: Any, y: Any = None, sample_weight: Any = None) -> Input:
        schema = self.model.schema
        X = records.completed(X, schema, [y, sample_weight])
        data = open_input(X, y, sample_weight, wanted=schema.names if schema.is_named else None)
        return matched(data, schema)

    @explaining_ulimits()
    def predict(self, X: Any) -> np.ndarray:
        X = records.completed(X, self.model.schema)
        if (output := self._predict_one(X)) is not None:
            return output
        data, watch = self.open(X), self.model.watch()
        if self._cluster_for(data.source):
            by_partition = self.sums(data, _pieces_of_batch, watch, by_partition=True)
            output = self._joined(piece for pieces in by_partition for piece in pieces)
        else:
            with self._turn(), self._limit_threads():
                pieces = self.outputs(_batches(data), data.roles, watch)
                output = self._joined(pieces, count_rows(data.source))
        watch.warn(data.source.name)
        return np.asarray(data.source.in_given_order(output))

    def _predict_one(self, X: Any) -> np.ndarray | None:
        """Take the fast path, or give None unless X is one plain row."""
        model, base_margin = self.model, None
        cells = cells_of(X, model.schema)
        if cells is None or (row := encode_row(cells, model.schema)) is None:
            return None
        if model.linear:
            arrays = [
                cell_as_column(cells[at], model.schema.names[at]) for at in model.linear.positions
            ]
            base_margin = model.base_margin(arrays, "X")
        with self._limit_threads():
            return model.output(row, base_margin, self.probabilities)

    def outputs(
        self,
        batches: Iterable[tuple[pa.RecordBatch, str]],
        roles: Roles,
        watch: Watch | None = None,
    ) -> Iterator[np.ndarray]:
        """Predict a few rows at a time. Each batch comes with the name of its partition."""
        return self.model.outputs(batches, roles, self.probabilities, self.device, watch)

    def _joined(self, pieces: Iterator[np.ndarray], n_rows: int | None = None) -> np.ndarray:
        """Concatenate. With `n_rows` known, the pieces never exist beside the whole."""
        width = [len(self.model.schema.classes)] * self.probabilities
        output, start = np.empty((n_rows or 0, *width), np.float32 if width else np.int32), 0
        if n_rows is None:
            return np.concatenate([output, *pieces])
        for piece in pieces:
            output[start : (start := start + len(piece))] = piece
        if start != n_rows:
            raise RuntimeError(f"Read {start:,} rows of {n_rows:,}: the source changed meanwhile.")
        return output

    @explaining_ulimits()
    def drift_report(self, X: Any) -> pd.DataFrame:
        if self.model.schema.is_sparse:
            raise DataError(
                "A model of sparse rows has no drift report, since their zeros count as missing. "
                "Fit on a frame or a dense array to get one."
            )
        data, watch = self.open(X), self.model.watch(whole=True)
        self.sums(data, None, watch)
        if not watch.counts:
            raise DataError(f"{data.source.name} has no rows to compare with training's.")
        return watch.report(self.model.importances())

    @explaining_ulimits()
    def to_dmatrix(self, X: Any) -> xgboost.DMatrix:
        model, data = self.model, self.open(X)
        encoded = [model.encode(*piece) for piece in self.pieces(data)]
        blocks = [features for features, _ in encoded] or [np.zeros((0, model.schema.n_features))]
        rows = sparse.vstack(blocks) if sparse.issparse(blocks[0]) else np.concatenate(blocks)
        margins = [margin for _, margin in encoded if margin is not None]
        return xgboost.DMatrix(
            model.padded(data.source.in_given_order(rows)),
            base_margin=data.source.in_given_order(np.concatenate(margins)) if margins else None,
            feature_names=model.feature_names,
            feature_types=model.feature_types,
            enable_categorical=True,
        )

    def pieces(self, data: Input) -> Iterator[tuple[pa.RecordBatch, Roles, str]]:
        """Read the rows here as arguments of `Model.encode`, and then warn of drift."""
        yield from self.model.pieces(_batches(data), data.roles, watch := self.model.watch())
        watch.warn(data.source.name)

    @explaining_ulimits()
    def sums(
        self, data: Input, of_batch: OfBatch | None, watch: Watch, by_partition: bool = False
    ) -> list[Any]:
        """Add up `of_batch` where the rows lie, by worker or partition. `watch` sees them all."""
        with self.session(data.source) as session:
            partitions = data.staged(session).source.partitions
            arguments = replace(self, backend="local"), data.roles, of_batch, watch, by_partition
            results = session.map(_sum_share, partitions, *arguments)
        watch.add(counts for _, counts in results)
        return [total for total, _ in results if total is not None]

    def _cluster_for(self, source: Source) -> Backend | None:
        """Find a running cluster for rows that are not here. None is started just to predict."""
        if all(partition.home == "driver" for partition in source.partitions):
            return None
        backend, _ = choose_backend(self.backend, engines.engine_of(source), Request())
        return backend if backend.name != "local" and backend.is_running() else None

    @contextmanager
    def session(self, source: Source) -> Iterator[Session]:
        request = Request("cpu", threads=self.threads, reads_twice=False, sources=(source,))
        if (backend := self._cluster_for(source)) is None:
            with self._turn(engines.engine_of(source) == "dask"), local_session(request) as session:
                yield session
            return
        request = replace(request, device="auto" if self.prefers_gpu else "cpu")
        with backend.connect(request) as open_session, open_session(request) as session:
            yield session

    def _turn(self, needs_dask_tasks: bool = False) -> AbstractContextManager[Any]:
        return trials.turn(self.prefers_gpu and devices.has_cupy(), needs_dask_tasks)

    def _limit_threads(self) -> AbstractContextManager[Any]:
        threads = self.threads or trials.thread_share()
        return openmp_threads(threads) if threads else nullcontext()


def _batches(data: Input) -> Iterator[tuple[pa.RecordBatch, str]]:
    for partition in data.source.partitions:
        yield from ((batch, partition.name) for batch in partition.batches(data.roles.features))


def _pieces_of_batch(
    predictor: Predictor, batch: pa.RecordBatch, roles: Roles, where: str
) -> list[np.ndarray]:
    return list(predictor.outputs([(batch, where)], roles))


def _sum_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    predictor: Predictor,
    roles: Roles,
    of_batch: OfBatch | None,
    watch: Watch,
    by_partition: bool,
) -> list[tuple[Any, Any]]:
    """Give each partition's sum and drift counts. Those of the whole worker go with its first."""
    totals: list[Any] = [None] * len(partitions)
    watch = replace(watch, counts={})
    with openmp_threads(threads):
        for index, partition in enumerate(partitions):
            at = index if by_partition else 0
            for batch in partition.batches(roles.columns):
                workspace.raise_if_cancelled()
                watch.see(batch, roles, partition.name)
                found = of_batch and of_batch(predictor, batch, roles, partition.name)
                totals[at] = found if totals[at] is None else totals[at] + found
    return [(total, {} if index else watch.counts) for index, total in enumerate(totals)]
