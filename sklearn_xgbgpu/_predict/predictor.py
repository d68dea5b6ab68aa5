"""Mapping a model over rows: here or on a cluster."""

from collections.abc import Iterable, Iterator, Sequence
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
from .._backends.choosing import choose_backend
from .._backends.local import local_session
from .._data import records
from .._data.classes import codes_of
from .._data.inputs import Input, Roles, open_input
from .._data.matching import matched
from .._data.one_row import cell_as_column, cells_of, encode_row
from .._model.drift import Counts, Watch
from .._model.model import Model
from .._planning import devices
from .._utils.threads import openmp_threads
from .top_k import RANKED, ranked

# A partition's array, and what its worker counted for the drift warning.
_Result = tuple[np.ndarray, dict[int, Counts]]
_Batches = Iterable[tuple[pa.RecordBatch, str]]


@dataclass(frozen=True)
class Predictor:
    model: Model
    backend: str | Backend
    prefers_gpu: bool
    threads: int | None
    # Probabilities are then cut to rows x this many of `RANKED`, a few rows at a time.
    top_k: int | None = None

    @explaining_ulimits()
    def predict(self, X: Any, probabilities: bool) -> Any:
        if (output := self._predict_one(X, probabilities)) is None:
            output = self._predict_rows(self.open(X), probabilities)
        return output if probabilities else self.model.classes[output]

    def _predict_one(self, X: Any, probabilities: bool) -> np.ndarray | None:
        """None unless X is one plain row."""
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
            return self._cut(model.output(row, base_margin, probabilities))

    def _cut(self, output: np.ndarray) -> np.ndarray:
        return ranked(self.model, output, self.top_k) if self.top_k else output

    def _empty(self, n_rows: int, probabilities: bool) -> np.ndarray:
        if self.top_k:
            return np.empty((n_rows, self.top_k), RANKED)
        if probabilities:
            return np.empty((n_rows, len(self.model.schema.classes)), np.float32)
        return np.empty(n_rows, np.int32)

    def outputs(
        self, batches: _Batches, roles: Roles, probabilities: bool, watch: Watch
    ) -> Iterator[np.ndarray]:
        device = device_for(self.prefers_gpu)
        return map(self._cut, self.model.outputs(batches, roles, probabilities, device, watch))

    def _limit_threads(self) -> AbstractContextManager[Any]:
        threads = self.threads or trials.thread_share()
        return openmp_threads(threads) if threads else nullcontext()

    def _predict_rows(self, data: Input, probabilities: bool) -> np.ndarray:
        if self._cluster_for(data.source):
            with self.session(data.source) as session:
                partitions = data.staged(session).source.partitions
                arguments = replace(self, backend="local"), data.roles, probabilities
                pieces = self._heard(session.map(_predict_share, partitions, *arguments), data)
            output = self._joined(iter(pieces), None, probabilities)
        else:
            output = self._predict_here(data, probabilities)
        return np.asarray(data.source.in_given_order(output))

    @explaining_ulimits()
    def accuracy(self, X: Any, y: Any, sample_weight: Any) -> float:
        data = self.open(X, y, sample_weight)
        with self.session(data.source) as session:
            partitions = data.staged(session).source.partitions
            sums = session.map(_count_hits, partitions, self.model, data.roles, self.prefers_gpu)
        hits, total = np.sum([(0, 0), *self._heard(sums, data)], axis=0)
        if not total:
            raise DataError(f"{data.source.name} has no rows to score, or none with any weight.")
        return float(hits / total)

    def _heard(self, results: Sequence[_Result], data: Input) -> list[np.ndarray]:
        """One warning for all workers' rows, here, where the user sees it."""
        watch = self.model.watch()
        watch.add(counts for _, counts in results)
        watch.warn(data.source.name)
        return [array for array, _ in results]

    @explaining_ulimits()
    def drift_report(self, X: Any) -> pd.DataFrame:
        if self.model.schema.is_sparse:
            raise DataError(
                "A model of sparse rows has no drift report, since their zeros count as missing. "
                "Fit on a frame or a dense array to get one."
            )
        data, watch = self.open(X), self.model.watch(whole=True)
        with self.session(data.source) as session:
            partitions = data.staged(session).source.partitions
            watch.add(session.map(_count_drift, partitions, watch, data.roles))
        if not watch.counts:
            raise DataError(f"{data.source.name} has no rows to compare with training's.")
        return watch.report(self.model.importances())

    @explaining_ulimits()
    def to_dmatrix(self, data: Input) -> xgboost.DMatrix:
        schema = self.model.schema
        encoded = [self.model.encode(*piece) for piece in self.pieces(data)]
        blocks = [features for features, _ in encoded] or [np.zeros((0, schema.n_features))]
        rows = sparse.vstack(blocks) if sparse.issparse(blocks[0]) else np.concatenate(blocks)
        margins = [margin for _, margin in encoded if margin is not None]
        return xgboost.DMatrix(
            data.source.in_given_order(rows),
            base_margin=data.source.in_given_order(np.concatenate(margins)) if margins else None,
            feature_names=schema.feature_names,
            feature_types=schema.feature_types,
            enable_categorical=True,
        )

    def pieces(self, data: Input) -> Iterator[tuple[pa.RecordBatch, Roles, str]]:
        batches, watch = _batches(data.source.partitions, data.roles), self.model.watch()
        yield from self.model.pieces(batches, data.roles, watch)
        watch.warn(data.source.name)

    def open(self, X: Any, y: Any = None, sample_weight: Any = None) -> Input:
        schema = self.model.schema
        X = records.completed(X, schema)
        data = open_input(X, y, sample_weight, wanted=schema.names if schema.is_named else None)
        return matched(data, schema)

    def _cluster_for(self, source: Source) -> Backend | None:
        """Rows that are already here stay here, and no cluster is started just to predict."""
        if all(partition.home == "driver" for partition in source.partitions):
            return None
        backend, _ = choose_backend(self.backend, engines.engine_of(source), Request())
        return backend if backend.name != "local" and backend.is_running() else None

    @contextmanager
    def session(self, source: Source) -> Iterator[Session]:
        request = Request("cpu", threads=self.threads, reads_twice=False, sources=(source,))
        if (backend := self._cluster_for(source)) is None:
            on_gpu = self.prefers_gpu and devices.has_cupy()
            on_dask = engines.engine_of(source) == "dask"
            with trials.turn(on_gpu, on_dask), local_session(request) as session:
                yield session
            return
        request = replace(request, device="auto" if self.prefers_gpu else "cpu")
        with backend.connect(request) as open_session, open_session(request) as session:
            yield session

    def _predict_here(self, data: Input, probabilities: bool) -> np.ndarray:
        batches, n_rows = _batches(data.source.partitions, data.roles), count_rows(data.source)
        on_gpu, watch = self.prefers_gpu and devices.has_cupy(), self.model.watch()
        with trials.turn(on_gpu, needs_dask_tasks=False), self._limit_threads():
            pieces = self.outputs(batches, data.roles, probabilities, watch)
            output = self._joined(pieces, n_rows, probabilities)
        watch.warn(data.source.name)
        return output

    def _joined(
        self, pieces: Iterator[np.ndarray], n_rows: int | None, probabilities: bool
    ) -> np.ndarray:
        """With `n_rows` known, the pieces never exist beside the whole."""
        if n_rows is None:
            return np.concatenate([self._empty(0, probabilities), *pieces])
        output, start = self._empty(n_rows, probabilities), 0
        for piece in pieces:
            output[start : (start := start + len(piece))] = piece
        if start != n_rows:
            raise RuntimeError(f"Read {start:,} rows of {n_rows:,}: the source changed meanwhile.")
        return output


def device_for(prefers_gpu: bool) -> str:
    return "cuda" if prefers_gpu and devices.can_predict_on_gpu() else "cpu"


def _batches(partitions: Sequence[Partition], roles: Roles) -> _Batches:
    return ((batch, p.name) for p in partitions for batch in p.batches(roles.features))


def _predict_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    predictor: Predictor,
    roles: Roles,
    probabilities: bool,
) -> list[_Result]:
    results = []
    with openmp_threads(threads):
        for partition in partitions:
            workspace.raise_if_cancelled()
            watch = predictor.model.watch()
            pieces = predictor.outputs(_batches([partition], roles), roles, probabilities, watch)
            results.append((predictor._joined(pieces, None, probabilities), watch.counts))
    return results


def _count_drift(
    workspace: Workspace, partitions: Sequence[Partition], threads: int, watch: Watch, roles: Roles
) -> list[dict[int, Counts]]:
    watch = replace(watch, counts={})
    for batch, where in _batches(partitions, roles):
        workspace.raise_if_cancelled()
        watch.see(batch, roles, where)
    return [watch.counts, *({} for _ in partitions[1:])]


def _count_hits(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    model: Model,
    roles: Roles,
    prefers_gpu: bool,
) -> list[_Result]:
    sums, device = np.zeros((len(partitions), 2)), device_for(prefers_gpu)
    watch = model.watch()
    with openmp_threads(threads):
        for partition, own in zip(partitions, sums, strict=True):
            workspace.raise_if_cancelled()
            for batch in partition.batches(roles.columns):
                labels, where = roles.labels_to_score(batch, partition.name), partition.name
                pieces = model.outputs([(batch, where)], roles, False, device, watch)
                is_hit = np.concatenate(list(pieces)) == codes_of(labels, model.schema.classes)
                weights = roles.weights(batch, where).astype(np.float64)
                own += weights[is_hit].sum(), weights.sum()
    return [(own, {} if index else watch.counts) for index, own in enumerate(sums)]
