"""The X, y and weights of a call, joined into one source."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from sklearn_xgbgpu_connectors.arrow_types import bytes_as_text
from sklearn_xgbgpu_connectors.errors import DataError, warn
from sklearn_xgbgpu_connectors.files.parts import with_empty_rows
from sklearn_xgbgpu_connectors.frames import engines, matrices, spark_frames
from sklearn_xgbgpu_connectors.frames.in_memory import library_of, to_column
from sklearn_xgbgpu_connectors.source import (
    LABEL,
    WEIGHT,
    Conversion,
    Partition,
    Source,
    normal_name,
)
from sklearn_xgbgpu_connectors.sources import as_source
from sklearn_xgbgpu_connectors.text.decisions import with_codes

from .._backends.base import Session, Workspace
from . import values


@dataclass(frozen=True)
class Roles:
    """Which columns of a source are what. It travels to the workers."""

    features: tuple[str, ...]
    matrix_width: int | None
    label: str | None = None
    weight: str | None = None
    # The features that the user calls text.
    text: tuple[str, ...] = ()
    # The column that rows are held out by in groups. Nothing is learned from it.
    groups: str | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.features, *(name for name in (self.label, self.weight) if name is not None)]

    @property
    def names(self) -> Sequence[str]:
        """Of the features. Those of a matrix are named after their positions."""
        return list(map(str, range(self.matrix_width))) if self.matrix_width else self.features

    @property
    def label_name(self) -> str:
        return "y" if self.label == LABEL else f"The label column {self.label!r}"

    def feature(self, batch: pa.RecordBatch, index: int) -> pa.Array:
        if self.matrix_width is None:
            return batch[self.features[index]]
        cells = matrices.from_batch(batch, self.matrix_width)[:, index]
        return to_column(cells.toarray().ravel() if sparse.issparse(cells) else cells, "X")

    def labels(self, batch: pa.RecordBatch) -> pa.Array:
        return values.decoded(batch[self.label])

    def labels_to_score(self, batch: pa.RecordBatch, where: str) -> pa.Array:
        if (labels := self.labels(batch)).null_count:
            raise DataError(
                f"{self.label_name} has missing values in {where}. Drop those rows or label them."
            )
        return labels

    def weights(self, batch: pa.RecordBatch, where: str) -> np.ndarray:
        if self.weight is None:
            return np.ones(len(batch), np.float32)
        what = "sample_weight" if self.weight == WEIGHT else f"The weight column {self.weight!r}"
        if values.family_of(batch[self.weight], what) == values.NUMBER:
            weights = values.as_numbers(batch[self.weight]).astype(np.float32)
            if np.isfinite(weights).all() and weights.min() >= 0:
                return weights
        raise DataError(
            f"{what} for {where} must hold numbers that are not negative, missing or infinite."
        )


@dataclass(frozen=True)
class Input:
    source: Source
    roles: Roles
    # Columns that the user holds apart. They join once every partition's length is known.
    loose: tuple[tuple[str, pa.Array, str], ...] = ()

    def staged(self, session: Session, also: Sequence[str] = ()) -> "Input":
        """Bring the rows within the workers' reach. `also` names columns that have no role."""
        wanted = dict.fromkeys([*self.roles.columns, *also])
        own = [name for name in wanted if name in self.source.columns]
        source = session.stage(self.source, own)
        if self.loose and any(partition.n_rows is None for partition in source.partitions):
            counts = session.map(_count_rows, source.partitions)
            pairs = zip(source.partitions, counts, strict=True)
            source = replace(source, partitions=tuple(replace(p, n_rows=n) for p, n in pairs))
        for name, column, what in self.loose:
            source = source.attach(name, column, what)
        return Input(source, self.roles)

    def with_roles(self, **changes: Any) -> "Input":
        return replace(self, roles=replace(self.roles, **changes))


def _count_rows(workspace: Workspace, partitions: Sequence[Partition], threads: int) -> list[int]:
    """Count without any column, so that a file decodes only those of its filters."""
    return [sum(map(len, partition.batches([]))) for partition in partitions]


def open_input(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    suffix: str = "",
    wanted: Collection[str] | None = None,
    codes: Collection[str | int] | None = None,
) -> Input:
    """Join X, y and the weights. `suffix` completes their names in messages.

    `wanted` are the features, if known. Only training gives `codes`: the columns that it names as
    categories, text or groups.
    """
    for given, what in ((y, "y"), (sample_weight, "sample_weight")):
        if (kind := engines.kind_of(given)) in ("ray", "spark"):
            raise TypeError(
                f"{what}{suffix} is a {kind.title()} object, whose rows cannot be lined up with "
                f"those of X{suffix}. Keep it in X{suffix}, and pass the column's name."
            )
    if engines.are_frame_and_series(X, y):
        if codes is not None and engines.is_column_of(X, y):
            raise _own_feature_error(y.name)
        X, y = engines.with_column(X, LABEL, y, f"y{suffix}"), LABEL
    if engines.are_frame_and_series(X, sample_weight):
        X = engines.with_column(X, WEIGHT, sample_weight, f"sample_weight{suffix}")
        sample_weight = WEIGHT
    y, sample_weight = engines.chunked_like(
        X, {f"y{suffix}": y, f"sample_weight{suffix}": sample_weight}
    )
    named = [name for name in (y, sample_weight) if isinstance(name, str)]
    if len(set(named)) < len(named):
        raise DataError(f"Column {named[0]!r} cannot be both the label and the weights.")
    if engines.kind_of(X) == "spark":  # opening computes it, which a mistyped name must not cost
        spark_frames.columns_of(X, f"X{suffix}").require(named)
    needed = None if wanted is None else {*wanted, *map(normal_name, wanted), *named}
    source = as_source(X, f"X{suffix}", needed)
    source.require(named)
    source = source if isinstance(y, str) else with_empty_rows(source)
    features = tuple(name for name in source.columns if name not in named)
    if not features:
        raise DataError(f"{source.name} has no feature columns.")

    names: list[str | None] = []
    loose = []
    for given, name, what in ((y, LABEL, "y"), (sample_weight, WEIGHT, "sample_weight")):
        names.append(given if given is None or isinstance(given, str) else name)
        if given is None or isinstance(given, str):
            continue
        if engines.lines_up(source, given):
            source = engines.attach_dask_column(source, name, given, what + suffix)
        else:
            loose.append((name, _one_column(given, what + suffix), what + suffix))
    label, weight = names
    data = Input(source, Roles(features, source.matrix_width, label, weight), tuple(loose))
    if wanted is not None or source.matrix_width:
        return data
    if codes is not None and loose and label == loose[0][0]:
        _check_label_is_no_feature(data, y, labels=loose[0][1])
    return replace(data, source=_with_roles(source, data.roles, codes or ()))


def _with_roles(source: Source, roles: Roles, codes: Collection[str | int]) -> Source:
    """Tell a text file which columns hold codes, and read features that are bytes as text."""
    positions = [code for code in codes if not isinstance(code, str)]
    by_position = [name for index, name in enumerate(roles.features) if index in positions]
    label = roles.label or LABEL
    source = with_codes(source, {label, *map(str, codes), *by_position})
    own = {name: name for name in (*roles.features, LABEL)} | {label: LABEL}
    formats = {own[name]: form for name, form in source.formats.items() if name in own}
    plain = [name for name in roles.features if name not in source.conversions]
    as_text = {name: Conversion(name, bytes_as_text) for name in plain}
    return replace(source, formats=formats).converted(as_text)


def _check_label_is_no_feature(data: Input, y: Any, labels: pa.Array) -> None:
    """Refuse the column that y was taken from. Without its name, that is only likely."""
    source, own_name = data.source, str(getattr(y, "name", None))
    homes = {partition.home for partition in source.partitions}
    suspects = [own_name] if own_name in data.roles.features else []
    # An array of numbers that owns its memory is no frame's column.
    is_copy = pa.types.is_primitive(labels.type) and getattr(y, "base", None) is None
    if not suspects and homes == {"driver"} and not is_copy:
        suspects = list(data.roles.features)
    if not (suspects and source.is_named and homes in ({"driver"}, {"anywhere"})):
        return
    position = 0
    for batch in (batch for part in source.partitions for batch in part.batches(suspects)):
        for n_rows in (min(8, len(batch)), len(batch)):  # most differ within a few rows
            own = values.decoded(labels.slice(position, n_rows))
            if not (suspects := [s for s in suspects if values.decoded(batch[s][:n_rows]) == own]):
                return
        position += len(batch)
    if own_name in suspects:
        raise _own_feature_error(own_name)
    warn(f"Column {suspects[0]!r} of X equals y in every row. If it is the label, drop it from X.")


def _own_feature_error(name: str) -> DataError:
    return DataError(
        f"Column {name!r} is both y and a feature, so the model would only copy it. Pass its name "
        "as y, or drop it from X."
    )


def _one_column(given: Any, what: str) -> pa.Array:
    if engines.engine_of(given) == "dask":
        given = given.compute()
    elif engines.kind_of(given) == "modin":
        given = given.modin.to_pandas()
    if not hasattr(given, "shape") and not isinstance(given, pa.Array | pa.ChunkedArray):
        given = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    shape: tuple[int, ...] = getattr(given, "shape", (0,))
    if len(shape) == 2 and shape[1] == 1 and what.startswith("y"):
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        if isinstance(given, pd.DataFrame):
            given = given.iloc[:, 0]
        else:
            given = given.column(0) if isinstance(given, pa.Table) else given[:, 0]
    elif len(shape) != 1 or library_of(given) == "scipy":
        raise DataError(
            f"{what} should be a 1d array or a column's name, but has the shape {shape}."
        )
    return to_column(given, what)
