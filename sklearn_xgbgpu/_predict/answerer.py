"""From rows to a table of answers: kept columns, ranked labels, parents and reasons."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.frames.in_memory import library_of, names_of
from sklearn_xgbgpu_connectors.text.decisions import with_codes
from sklearn_xgbgpu_connectors.text.verbatim import with_verbatim

from .._boosting.scorer import correction_offsets
from .._data import records
from .._data.alignment import matched
from .._data.inputs import Input, Roles, open_input
from .._model.drift import Watch
from .decision import Rules
from .explanations import reason_columns
from .predictor import Predictor

_TINY = np.finfo(np.float32).tiny


class Choices(NamedTuple):
    """Rows x ranks of positions among some labels, with -1 for none, and their chances or NaN."""

    codes: np.ndarray
    chances: np.ndarray


@dataclass(frozen=True)
class RolesWithCopies(Roles):
    """`kept` and `keys` are the names under which `keep` and the columns of `allowed` are read."""

    kept: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*super().columns, *self.kept, *self.keys]


@dataclass(frozen=True)
class Answerer(Predictor):
    """Gives each row its `keep` columns, and then those of `schema`."""

    probabilities: bool = True
    k: int = 1
    keep: tuple[str, ...] = ()
    rules: Rules = field(default_factory=Rules)
    n_reasons: int = 0

    def __post_init__(self) -> None:
        if taken := [name for name in self.keep if name in self.schema.names]:
            raise ArgumentError(f"`keep` has {taken[0]!r}, which is the name of an output column.")

    @cached_property
    def schema(self) -> pa.Schema:
        labels, parents, fields = self.model.schema.classes.type, self.rules.parents, []
        for rank in range(1, self.k + 1):
            fields += [(f"prediction_{rank}", labels), (f"probability_{rank}", pa.float32())]
        if parents:
            fields += [("parent", parents.labels.type), ("parent_probability", pa.float32())]
        for rank in range(1, self.n_reasons + 1):
            fields += [(f"reason_{rank}", pa.string()), (f"contribution_{rank}", pa.float32())]
        return pa.schema(fields)

    @property
    def _keys(self) -> list[str]:
        return list(self.rules.allowed.columns) if self.rules.allowed else []

    def open(self, X: Any, y: Any = None, sample_weight: Any = None) -> Input:
        """Match X to the model. Kept columns and keys are copied first, as X has them."""
        schema, others = self.model.schema, [*self.keep, *self._keys]
        X = records.completed(X, schema, [*self.keep, y, sample_weight], self._keys)
        wanted = [*schema.names, *others] if schema.is_named else None
        data = open_input(X, y, sample_weight, wanted=wanted)
        data.source.require(others)
        if not schema.is_named and len(data.roles.features) > len(schema.columns):
            features = tuple(name for name in data.roles.features if name not in others)
            data = data.with_roles(features=features)
        source, kept = with_verbatim(data.source, self.keep)
        as_codes = with_codes(source, self._keys)
        keys = {f"{name} as a key": as_codes.conversion(name) for name in self._keys}
        data = matched(replace(data, source=source.converted(keys)), schema)
        roles = RolesWithCopies(**vars(data.roles), kept=tuple(kept), keys=tuple(keys))
        return replace(data, roles=roles)

    def decided(
        self, batch: pa.RecordBatch, roles: Any, where: str, watch: Watch | None = None
    ) -> Iterator[tuple[slice, np.ndarray, Choices, Choices | None]]:
        """Give a few rows at a time: their span, probabilities, classes and any parents."""
        allowed, start = self.rules.allowed, 0
        if allowed:
            keys, n_classes = [batch[key] for key in roles.keys], len(self.model.schema.classes)
            listed, positions = allowed.matched(keys, len(batch), n_classes, where)
        for probabilities in self.outputs([(batch, where)], roles, watch):
            span = slice(start, start := start + len(probabilities))
            is_allowed = listed[positions[span]].toarray() if allowed else None
            yield span, probabilities, *self._choose(probabilities, is_allowed)

    def _choose(
        self, probabilities: np.ndarray, is_allowed: np.ndarray | None = None
    ) -> tuple[Choices, Choices | None]:
        """Rank the classes, and find the likeliest parent.

        Without costs the model's own order holds, with its prior correction and class weights.
        Those are taken out of the chances, since they flatter the rare classes.
        """
        costs, parents, record = self.rules.costs, self.rules.parents, self.model.record
        tilt = record.prior_correction * correction_offsets(record.intercept)
        tilt = (tilt + record.weight_margins) * (record.calibration_factor or 1)
        chances = probabilities
        if is_allowed is not None:  # the floor is for rows whose allowed classes all underflow
            chances = np.maximum(chances, _TINY, dtype=float) * is_allowed
        if tilt.any() or is_allowed is not None:
            chances = chances * np.exp(tilt.min() - tilt, dtype=float)
            with np.errstate(invalid="ignore"):
                chances /= chances.sum(axis=1, keepdims=True)
        merits = probabilities.copy() if costs is None else -(chances @ costs)
        if is_allowed is not None:
            merits[~is_allowed] = -np.inf
        classes = self._best(merits, chances, self.k)
        if not parents:
            return classes, None
        summed = parents.chances(chances)
        return classes, self._best(np.nan_to_num(summed, nan=-np.inf), summed, 1)

    def _best(self, merits: np.ndarray, chances: np.ndarray, k: int) -> Choices:
        """Take the k largest merits, and spend them. Ties go to the earlier label."""
        rows = np.arange(len(merits))
        codes, found = np.empty((k, len(rows)), np.int32), np.empty((k, len(rows)), np.float32)
        for rank in range(k):
            codes[rank] = best = merits.argmax(axis=1)
            found[rank] = np.where(merits[rows, best] > -np.inf, chances[rows, best], np.nan)
            merits[rows, best] = -np.inf
        codes[~(found >= np.float32(self.rules.min_probability))] = -1
        return Choices(codes.T, found.T)

    def _columns(self, classes: Choices, parents: Choices | None) -> list[pa.Array]:
        columns = _labelled(classes, self.model.schema.classes)
        if parents and self.rules.parents:
            columns += _labelled(parents, self.rules.parents.labels)
        return columns

    def of_batch(
        self, batch: pa.RecordBatch, roles: Any, where: str, watch: Watch | None = None
    ) -> pa.RecordBatch:
        """Answer a batch of what `open` gave."""
        pieces = []
        for span, _, classes, parents in self.decided(batch, roles, where, watch):
            columns = self._columns(classes, parents)
            if self.n_reasons:
                rows, codes = batch[span], classes.codes[:, 0]
                columns += reason_columns(self.model, rows, roles, where, codes, self.n_reasons)
            pieces.append(columns)
        kept = [batch[name] for name in roles.kept]
        kept = [
            own.dictionary_decode() if pa.types.is_dictionary(own.type) else own for own in kept
        ]
        answers = map(pa.concat_arrays, zip(*pieces, strict=True))
        return pa.record_batch([*kept, *answers], [*self.keep, *self.schema.names])

    def table(self, X: Any) -> pa.Table:
        """Answer all of X, here or on the cluster that has it."""
        X = records.completed(X, self.model.schema, self.keep, self._keys)
        needs_rows = self.keep or self.rules.allowed or self.n_reasons
        if not needs_rows and (probabilities := self._predict_one(X)) is not None:
            return pa.table(self._columns(*self._choose(probabilities)), schema=self.schema)
        data, watch = self.open(X), self.model.watch()
        by_partition = self.sums(data, _tables_of_batch, watch, by_partition=True)
        watch.warn(data.source.name)
        nothing = pa.schema([*((name, pa.null()) for name in self.keep), *self.schema])
        tables = [table for own in by_partition for table in own] or [nothing.empty_table()]
        whole = pa.concat_tables(tables, promote_options="permissive")
        order = data.source.in_given_order(as_read := np.arange(len(whole)))
        return whole if order is as_read else whole.take(order)

    def frame(self, X: Any, first_row: int = 0) -> pd.DataFrame:
        """Answer all of X under its own index, or else under numbers from `first_row`."""
        if self.keep and isinstance(X, pd.DataFrame):  # whose own types are the truest
            names = names_of(X)[0]
            if set(self.keep) <= set(names):
                kept = X.iloc[:, [names.index(name) for name in self.keep]]
                return pd.concat([kept, replace(self, keep=()).frame(X)], axis=1)
        table = self.table(X)
        if isinstance(X, pd.DataFrame):
            index = X.index
        elif library_of(X) == "cudf":
            index = X.index.to_pandas()
        else:
            index = pd.RangeIndex(first_row, first_row + len(table))
        may_be_empty = bool(self.rules.allowed or self.rules.min_probability)
        columns = {
            name: _as_pandas(column, may_be_empty and name not in self.keep)
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        return pd.DataFrame(columns, index, copy=False)


def _labelled(choices: Choices, labels: pa.Array) -> list[pa.Array]:
    """Make a column of labels and one of chances for each rank."""
    columns = []
    for codes, chances in zip(choices.codes.T, choices.chances.T, strict=True):
        own = labels.take(pa.array(codes, mask=codes < 0))
        columns += [own, pa.array(chances, from_pandas=True)]
    return columns


def _tables_of_batch(
    answerer: Any, batch: pa.RecordBatch, roles: Roles, where: str
) -> list[pa.Table]:
    return [pa.table(answerer.of_batch(batch, roles, where))]


def _as_pandas(column: pa.ChunkedArray, may_be_empty: bool) -> Any:
    """Convert a column. Whole numbers and booleans stay what they are beside a null."""
    if column.type == pa.uuid():
        return np.array(column.to_pylist(), object)
    is_exact = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    if is_exact and (may_be_empty or column.null_count):
        nullable = pd.array(np.empty(0, column.type.to_pandas_dtype())).dtype
        return column.to_pandas(types_mapper=lambda _: nullable).array
    return column.to_numpy() if pa.types.is_floating(column.type) else column.to_pandas().array
