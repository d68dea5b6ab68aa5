"""Lazy rows that scikit-learn's splitters can index."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..source import LABEL, PARTITION_ROWS, Partition, Source, read_table, to_bytes
from ..text.decisions import is_measurement, text_columns, with_codes
from .cache import Cache
from .labels import read_labels


class OpenedSource(Source):
    """A table from `open_source`. Pass it to `fit`, `predict` or `score` as `X`.

    Only `columns` and `split_label` are public.

    Attributes
    ----------
    columns : tuple of str
        The names of the columns, in order.
    """

    def split_label(self, label: str) -> tuple["View", np.ndarray]:
        """Give `X, y` for scikit-learn's searches and cross-validation. Only the label is read.

        Parameters
        ----------
        label : str
            The name of the column of classes. It must have no missing values.

        Returns
        -------
        X : lazy view of shape (n_rows, n_columns - 1)
            The other columns, with `shape`, `len` and indexing by rows. It stands for the rows
            as they are now, so nothing should write to them while it is in use.
        y : ndarray of shape (n_rows,)
            The label of each row.
        """
        self.require([label])
        column = text_columns(self).get(label)
        source = self if column and is_measurement(column) else with_codes(self, [label])
        partitions, labels = read_labels(source, label)
        columns = tuple(name for name in self.columns if name != label)
        formats = {LABEL if name == label else name: form for name, form in source.formats.items()}
        view = View(self.name, columns, partitions, self.is_named, formats=formats)
        return replace(view, token=uuid.uuid4().hex), labels


@dataclass(frozen=True, eq=False, repr=False)
class View(OpenedSource):
    """The features from `split_label`. Indexing by rows gives another view and reads nothing."""

    has_fixed_rows = True
    # Rows are read as they are stored. For each, its position in the view, if that differs.
    order: np.ndarray | None = None
    # Equal for equal rows of one `split_label`, so that the fits of a sweep can share work.
    token: str = ""
    cache: Cache = field(default_factory=Cache)

    def __len__(self) -> int:
        return sum(partition.n_rows or 0 for partition in self.partitions)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.matrix_width or len(self.columns)

    def __repr__(self) -> str:
        return f"<View of {self.name}: {self.shape[0]:,} rows, {self.shape[1]} columns>"

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} is lazy, and only XGBGPUClassifier reads it. Transform the rows before "
            "open_source, for example as a Dask frame, or load them with pandas."
        )

    __iter__ = __array__

    def split_label(self, label: str) -> NoReturn:
        raise TypeError("These rows come from split_label already. Call it on open_source(...).")

    def __getitem__(self, key: Any) -> "View":
        positions = self._positions(key)
        token = _digest(self.token, positions)
        if self.order is not None:
            positions = np.argsort(self.order)[positions]
        order = None
        if (positions[1:] < positions[:-1]).any():
            order = np.argsort(positions, kind="stable")
            positions = positions[order]
        partitions = tuple(self._select(positions))
        # One partition's worth can be put in order as it is read, and then trains as a frame would.
        is_portable = all(partition.home in ("anywhere", "driver") for partition in partitions)
        if order is not None and len(order) <= PARTITION_ROWS and is_portable:
            content = [replace(each, conversions={}) for each in partitions], np.argsort(order)
            whole = Partition(self.name, content, _gather, partitions[0].home, len(order))
            partitions, order = (replace(whole, conversions=self.conversions),), None
        return replace(self, partitions=partitions, order=order, token=token)

    def _positions(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple) and len(key) == 2 and _is_everything(key[1]):
            key = key[0]
        if not isinstance(key, slice):
            given = np.asarray(None if isinstance(key, tuple) else key)
            if given.ndim > 1 or (given.size and given.dtype.kind not in "biu"):
                raise TypeError(
                    "A view is indexed by row positions, a slice or a mask. To pick columns, pass "
                    "columns=[...] to open_source."
                )
            key = given.ravel() if given.size else []
        return np.ascontiguousarray(np.arange(len(self))[key])

    def _select(self, rising: np.ndarray) -> Iterator[Partition]:
        starts = np.cumsum([0, *(partition.n_rows or 0 for partition in self.partitions)])
        bounds = pairwise(np.searchsorted(rising, starts).tolist())
        for partition, start, (low, high) in zip(self.partitions, starts, bounds, strict=False):
            if low < high:
                own = (rising[low:high] - start).astype(np.uint32)
                own = own if partition.selection is None else partition.selection[own]
                yield replace(partition, selection=own, n_rows=high - low)

    def attach(self, name: str, values: pa.Array, what: str) -> Self:
        if self.order is not None and len(values) == len(self):
            values = values.take(self.order)
        joined = super().attach(name, values, what)
        return replace(joined, token=_digest(self.token, to_bytes(pa.table({name: values}))))

    def in_given_order(self, as_read: Any) -> Any:
        return as_read if self.order is None else as_read[np.argsort(self.order)]


def _is_everything(key: Any) -> bool:
    return key is ... or (isinstance(key, slice) and key == slice(None))


def _digest(token: str, data: Any) -> str:
    digest = hashlib.sha256(token.encode())
    digest.update(data)
    return digest.hexdigest()


def _gather(content: Any, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    partitions, order = content
    tables = [_with_plain_text(batch) for part in partitions for batch in part.batches(columns)]
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        mixed = [name for name in columns if len({each[name].type for each in tables}) > 1]
        raise DataError(
            f"The columns {mixed} differ in type between {partitions[0].name} and other parts, "
            f"so their rows cannot be shuffled together ({error}). Store each with one type."
        ) from error
    return read_table(table.take(order), columns)


def _with_plain_text(batch: pa.RecordBatch) -> pa.Table:
    """Decode text, which files may hold as a dictionary in one batch and not in the next."""
    texts = pa.string(), pa.large_string()
    kinds = [
        pa.large_string() if getattr(kind, "value_type", None) in texts else kind
        for kind in batch.schema.types
    ]
    return pa.table(batch).cast(pa.schema(zip(batch.schema.names, kinds, strict=True)))
