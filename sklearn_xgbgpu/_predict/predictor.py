"""Mapping a model over rows: here or on a cluster."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy import sparse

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
from .._data.novelty import Novelty
from .._data.one_row import cell_as_column, cells_of, encode_row
from .._model.model import Model
from .._planning import devices
from .._utils.threads import openmp_threads

# A partition's array, and its worker's warnings, which the user would not see there.
_Result = tuple[np.ndarray, list[str]]


@dataclass(frozen=True)
class Predictor:
    model: Model
    backend: str | Backend
    prefers_gpu: bool
    threads: int | None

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
            return model.output(row, base_margin, probabilities)

    def _limit_threads(self) -> AbstractContextManager[Any]:
        threads = self.threads or trials.thread_share()
        return openmp_threads(threads) if threads else nullcontext()

    def _predict_rows(self, data: Input, probabilities: bool) -> np.ndarray:
        if self._cluster_for(data.source):
            with self.session(data.source) as session:
                partitions = data.staged(session).source.partitions
                arguments = self.model, data.roles, probabilities, self.prefers_gpu
                pieces = _heard(session.map(_predict_share, partitions, *arguments))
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
        hits, total = np.sum([(0, 0), *_heard(sums)], axis=0)
        if not total:
            raise ValueError(f"{data.source.name} has no rows to score, or none with any weight.")
        return float(hits / total)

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
        partitions, roles = data.source.partitions, data.roles
        batches = ((batch, p.name) for p in partitions for batch in p.batches(roles.features))
        return self.model.pieces(batches, roles)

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
            on_gpu = device_for(self.prefers_gpu) == "cuda"
            on_dask = engines.engine_of(source) == "dask"
            with trials.turn(on_gpu, on_dask), local_session(request) as session:
                yield session
            return
        request = replace(request, device="auto" if self.prefers_gpu else "cpu")
        with backend.connect(request) as open_session, open_session(request) as session:
            yield session

    def _predict_here(self, data: Input, probabilities: bool) -> np.ndarray:
        partitions, n_rows = data.source.partitions, count_rows(data.source)
        device = device_for(self.prefers_gpu)
        with trials.turn(device == "cuda", needs_dask_tasks=False), self._limit_threads():
            pieces = _outputs(self.model, partitions, data.roles, probabilities, device)
            return self._joined(pieces, n_rows, probabilities)

    def _joined(
        self, pieces: Iterator[np.ndarray], n_rows: int | None, probabilities: bool
    ) -> np.ndarray:
        """With `n_rows` known, the pieces never exist beside the whole."""
        if n_rows is None:
            return np.concatenate([_empty(self.model, 0, probabilities), *pieces])
        output, start = _empty(self.model, n_rows, probabilities), 0
        for piece in pieces:
            output[start : (start := start + len(piece))] = piece
        if start != n_rows:
            raise RuntimeError(f"Read {start:,} rows of {n_rows:,}: the source changed meanwhile.")
        return output


def device_for(prefers_gpu: bool) -> str:
    return "cuda" if prefers_gpu and devices.can_predict_on_gpu() else "cpu"


def _empty(model: Model, n_rows: int, probabilities: bool) -> np.ndarray:
    if probabilities:
        return np.empty((n_rows, len(model.schema.classes)), np.float32)
    return np.empty(n_rows, np.int32)


def _outputs(
    model: Model,
    partitions: Sequence[Partition],
    roles: Roles,
    probabilities: bool,
    device: str,
    novelty: Novelty | None = None,
) -> Iterator[np.ndarray]:
    batches = ((batch, p.name) for p in partitions for batch in p.batches(roles.features))
    return model.outputs(batches, roles, probabilities, device, novelty)


def _heard(results: Sequence[_Result]) -> list[np.ndarray]:
    for message in dict.fromkeys(message for _, messages in results for message in messages):
        warnings.warn(message, stacklevel=2)
    return [array for array, _ in results]


def _predict_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    model: Model,
    roles: Roles,
    probabilities: bool,
    prefers_gpu: bool,
) -> list[_Result]:
    results, device = [], device_for(prefers_gpu)
    messages: list[str] = []
    novelty = Novelty(model.schema, messages.append)
    with openmp_threads(threads):
        for partition in partitions:
            workspace.raise_if_cancelled()
            pieces = _outputs(model, [partition], roles, probabilities, device, novelty)
            results.append(np.concatenate([_empty(model, 0, probabilities), *pieces]))
    return [(result, messages) for result in results]


def _count_hits(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    model: Model,
    roles: Roles,
    prefers_gpu: bool,
) -> list[_Result]:
    sums, device = np.zeros((len(partitions), 2)), device_for(prefers_gpu)
    messages: list[str] = []
    novelty = Novelty(model.schema, messages.append)
    with openmp_threads(threads):
        for partition, own in zip(partitions, sums, strict=True):
            workspace.raise_if_cancelled()
            for batch in partition.batches(roles.columns):
                labels, where = roles.labels_to_score(batch, partition.name), partition.name
                pieces = model.outputs([(batch, where)], roles, False, device, novelty)
                is_hit = np.concatenate(list(pieces)) == codes_of(labels, model.schema.classes)
                weights = roles.weights(batch, where).astype(np.float64)
                own += weights[is_hit].sum(), weights.sum()
    return [(own, messages) for own in sums]
