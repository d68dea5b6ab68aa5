"""What a table's rows are like: it checks them, and counts classes and categories."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import add, or_
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames import matrices
from sklearn_xgbgpu_connectors.frames.in_memory import to_column

from . import names, values, vectors
from .block import Block
from .classes import LabelCounts, check_labels
from .inputs import Input, Roles

MAX_CATEGORIES, MANY_CATEGORIES = 2_000_000, 256
HEAVIEST_ROWS = 256
MAX_COLUMNS, MAX_SPARSE_COLUMNS = 100_000, 5_000_000
_ROWS_FOR_MOMENTS = 2048
# Two words, or a letter of a script that has no spaces.
_WORDS = r"\S\s+\S|[\x{0E00}-\x{109F}\x{1780}-\x{17FF}\x{3040}-\x{9FFF}]"
_VECTOR = re.compile(r"\[\s*(-?\d+\.\d*(e[-+]?\d+)?[\s,]++){2}[-+.\de\s,]+\]$")
_DATE, _TEXTS_TO_TRY = re.compile(r"\d{4}-"), 16
_MOST_BYTES_OF_TEXTS = 2**28
# Of the rows. With more, the words of a name are worth knowing even if there are few names.
_MOST_NEW_NAMES = 0.02
_MERGED_BY: dict[Any, tuple[str, ...]] = {
    min: ("smallest",),
    max: ("largest", "width"),
    or_: ("date_families", "has_times", "is_integer", "has_long_floats", "has_printed_vector"),
    add: ("n_numbers", "moments", "n_texts", "n_text_bytes"),
}


@dataclass
class ColumnProfile:
    """One column's statistics, which merge.

    Attributes
    ----------
    family : from `values`, or None if it is empty; `seen_in` is the first partition to show it
    categories, counts : its values' names and rows, if it is text, categorical or named as such
    hashes : of the categories, which are in that order so that two profiles merge in linear time
    is_uncounted : it is text with too many distinct values to go on counting them
    named_as : "text" or "categories", if the user has said what it is or what it is not
    date_families : of its batches: the family of dates, also in ISO 8601 text, or "" for neither
    smallest, largest, n_numbers, has_times, is_integer : of its numbers or dates
    moments : the count, sum and sum of squares of a sample of those
    has_long_floats : its categories are floats that several integers round to
    n_texts, n_text_bytes : its cells that are not empty, and their size
    width : of a vector
    """

    family: str | None = None
    seen_in: str = ""
    categories: pa.Array = None
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    is_uncounted: bool = False
    named_as: str | None = None
    date_families: frozenset[str] = frozenset()
    smallest: float = np.inf
    largest: float = -np.inf
    n_numbers: int = 0
    has_times: bool = False
    is_integer: bool = False
    moments: np.ndarray = field(default_factory=lambda: np.zeros(3))
    has_long_floats: bool = False
    n_texts: int = 0
    n_text_bytes: int = 0
    has_printed_vector: bool = False
    width: int = 0

    @property
    def date_family(self) -> str | None:
        return next(iter(self.date_families)) if len(self.date_families) == 1 else None

    @property
    def is_date(self) -> bool:
        return bool(self.date_family and self.n_numbers)

    @cached_property
    def has_words(self) -> bool:
        if self.categories is None or self.family != values.TEXT:
            return self.is_uncounted
        is_words = np.asarray(pc.match_substring_regex(self.categories, _WORDS))
        return bool(self.counts[is_words].sum() > self.n_texts / 4)

    @property
    def new_share(self) -> float:
        """The share of later rows to expect a new value in: that of the rows with a lone one."""
        n_rows = max(self.n_texts or self.counts.sum(), 1)
        return 1.0 if self.is_uncounted else float((self.counts == 1).sum() / n_rows)

    @property
    def is_open(self) -> bool:
        return self.new_share > 0.5

    @property
    def is_text(self) -> bool:
        """Named so, or strings that seldom repeat, or names of words that are many or often new."""
        if self.named_as or self.family != values.TEXT or self.is_date:
            return self.named_as == "text"
        if self.has_words:
            return len(self.counts) > MANY_CATEGORIES or self.new_share > _MOST_NEW_NAMES
        # The second is for texts among many rows that say "n/a".
        return self.is_open or (self.counts == 1).sum() > max(MANY_CATEGORIES, len(self.counts) / 2)

    def merged(self, other: "ColumnProfile", what: str) -> "ColumnProfile":
        if self.family is None or other.family is None:
            return other if other.family else self
        if self.family != other.family:
            raise DataError(
                f"{what} is {self.family} in {self.seen_in} but {other.family} in "
                f"{other.seen_in}. Store it with one type."
            )
        if self.width and other.width and self.width != other.width:
            raise vectors.unequal_lengths(f"{what} in {other.seen_in}", self.width, other.width)
        both = replace(self)
        for merge, fields in _MERGED_BY.items():
            for name in fields:
                setattr(both, name, merge(getattr(self, name), getattr(other, name)))
        if self.is_uncounted or other.is_uncounted:
            return both.uncounted()
        if (self.categories is None) != (other.categories is None):
            raise DataError(
                f"{what} is categorical in only one of {self.seen_in} and {other.seen_in}. Name "
                "it in `categorical_features`, or store it with one type."
            )
        if self.categories is not None:
            both.categories = pa.concat_arrays([self.categories, other.categories])
            both.counts = np.concatenate([self.counts, other.counts])
            both.hashes = np.concatenate([self.hashes, other.hashes])
            both.add_up(both.hashes.argsort(kind="stable"))
        return both.bounded(what)

    def add_up(self, order: np.ndarray) -> None:
        """Keep each category once, with all its rows. `order` sorts the hashes."""
        hashes = self.hashes[order]
        starts = np.flatnonzero(np.diff(hashes, prepend=~hashes[:1]))
        self.categories, self.hashes = self.categories.take(order[starts]), hashes[starts]
        self.counts = np.add.reduceat(self.counts[order], starts)

    def uncounted(self) -> "ColumnProfile":
        nothing = np.zeros(0, np.int64)
        return replace(self, is_uncounted=True, categories=None, counts=nothing, hashes=nothing)

    def bounded(self, what: str) -> "ColumnProfile":
        """Stop counting a text or dates that have too many values, and refuse any other column."""
        has_too_many = len(self.counts) > MAX_CATEGORIES
        is_large = has_too_many or getattr(self.categories, "nbytes", 0) > _MOST_BYTES_OF_TEXTS
        if is_large and (self.named_as == "text" or self.is_date or self.has_words):
            return self.uncounted()
        if has_too_many:
            raise too_many_categories(what)
        return self


@dataclass
class Profile:
    """A table's statistics. The labels are counted for each block."""

    roles: Roles
    label: ColumnProfile
    blocks: list[LabelCounts]
    columns: dict[str, ColumnProfile]
    n_stored_values: int

    @classmethod
    def of(cls, block: Block, categorical: Collection[str]) -> "Profile":
        """Check and count one block. `categorical` adds to the columns that are so by type."""
        roles, where = block.roles, block.where
        arrays, n_stored = {}, 0
        if roles.matrix_width is None:
            arrays = dict(zip(roles.features, block.batch().columns, strict=True))
        elif sparse.issparse(matrix := matrices.from_batch(block.batch(), roles.matrix_width)):
            n_stored = matrix.nnz
        else:
            arrays = {str(at): to_column(cells, where) for at, cells in enumerate(matrix.T.copy())}
        counts, columns = _count_labels(block), {}
        for name, array in arrays.items():
            array = pa.nulls(len(array)) if name == roles.groups else array
            named_as = (
                "text" if name in roles.text else "categories" if name in categorical else None
            )
            columns[name] = _profile_column(array, name, named_as, where)
            n_stored += len(array) - array.null_count
        label = ColumnProfile(values.family_of(counts.labels, roles.label_name), where)
        label.has_long_floats = len(names.long_floats(counts.labels)) > 0
        return cls(roles, label, [counts], columns, n_stored)

    @property
    def n_rows(self) -> int:
        return sum(int(counts.rows.sum()) for counts in self.blocks)

    def merged(self, later: "Profile") -> "Profile":
        self.label = self.label.merged(later.label, self.roles.label_name)
        self.blocks += later.blocks
        self.n_stored_values += later.n_stored_values
        for name, column in later.columns.items():
            self.columns[name] = self.columns[name].merged(column, f"Column {name!r}")
        return self


def too_many_categories(what: str) -> DataError:
    return DataError(
        f"{what} has more than {MAX_CATEGORIES:,} distinct values, or "
        f"{_MOST_BYTES_OF_TEXTS // 2**20} MiB of them, which looks like an ID. Drop it, for "
        "example with `open_source(columns=...)`, or if it is text, name it in `text_features`."
    )


def check_width(data: Input) -> None:
    source = data.source
    width = source.matrix_width or len(data.roles.features)
    if width > (most := MAX_SPARSE_COLUMNS if source.is_sparse else MAX_COLUMNS):
        raise DataError(
            f"{source.name} has {width:,} columns, and the limit is {most:,}. Check that rows and "
            "columns are not swapped, and pass categories as they are, without one-hot encoding."
        )


def text_as_dates(text: pa.Array, family: str) -> pa.Array | None:
    """Read ISO 8601 text, if all of it is dates of this family. An empty cell is missing."""
    text = values.decoded(text)
    return values.as_dates(pc.if_else(pc.equal(text, ""), None, text), family)


def _count_labels(block: Block) -> LabelCounts:
    roles, cells = block.roles, block.labels
    if values.family_of(cells, roles.label_name) == values.VECTOR:
        raise TypeError(f"{roles.label_name} holds lists, but a row has exactly one class.")
    distinct, indices = values.values_and_indices(cells)
    if (distinct := values.decoded(distinct)).null_count or len(distinct.unique()) < len(distinct):
        distinct, indices = values.values_and_indices(values.decoded(cells))
    if n_missing := np.count_nonzero(indices < 0):
        raise DataError(
            f"{roles.label_name} has {n_missing:,} missing value(s) (null or NaN) in "
            f"{len(cells):,} rows of {block.where}. Drop those rows or give them a label."
        )
    rows, weights = np.bincount(indices), block.weights.astype(np.float64)
    present = np.flatnonzero(rows)
    labels, heaviest = distinct.take(present), None
    check_labels(labels, roles)
    if cells.type == pa.uuid():  # Arrow can count only their bytes
        labels = labels.cast(pa.binary(16)).cast(pa.uuid())
    if roles.weight is not None:
        top = np.asarray(pc.top_k_unstable(pa.array(weights), HEAVIEST_ROWS))
        heaviest = distinct.take(indices[top]), weights[top]
    return LabelCounts(labels, rows[present], np.bincount(indices, weights)[present], heaviest)


def _profile_column(array: pa.Array, name: str, named_as: str | None, where: str) -> ColumnProfile:
    family = values.family_of(array, f"Column {name!r} in {where}")
    column = ColumnProfile(family, where, named_as=named_as)
    if family == values.VECTOR:
        column.width = vectors.width_of(array)
        vectors.as_matrix(array, column.width, name, where)  # for its errors
    elif family and (
        named_as == "categories"
        or pa.types.is_dictionary(array.type)
        or family in (values.TEXT, values.BYTES)
    ):
        _count_categories(column, array, name)
    elif family:
        _measure(column, array, name)
    return column.bounded(f"Column {name!r}")


def _count_categories(column: ColumnProfile, array: pa.Array, name: str) -> None:
    distinct, indices = values.values_and_indices(array)
    text, rows = names.as_text(distinct), np.bincount(indices + 1, minlength=len(distinct) + 1)[1:]
    present = np.flatnonzero((rows > 0) & np.asarray(text.is_valid()))
    text, rows = text.take(present), rows[present]
    column.categories, column.counts, column.hashes = text, rows, names.hashes(text)
    column.add_up(column.hashes.argsort())
    if column.family != values.TEXT:
        column.has_long_floats = len(names.long_floats(distinct.take(present))) > 0
        return
    sizes = np.asarray(pc.binary_length(text))
    column.n_texts, column.n_text_bytes = int(rows[sizes > 0].sum()), int(rows @ sizes)
    # A failed cast of many cells is slow, and the first few nearly always settle it.
    if few := list(filter(None, text[:_TEXTS_TO_TRY].to_pylist())):
        column.has_printed_vector = any(map(_VECTOR.match, few))
        column.date_families = frozenset([""])
    for family in (
        values.DATES if few and not column.named_as and all(map(_DATE.match, few)) else ()
    ):
        if text_as_dates(text[:_TEXTS_TO_TRY], family) and (dates := text_as_dates(array, family)):
            _measure(column, dates, name)


def _measure(column: ColumnProfile, array: pa.Array, name: str) -> None:
    numbers = values.as_numbers(array)
    extremes = np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)], np.float64)
    if np.isnan(extremes[0]):
        return
    if (position := values.first_infinite(extremes)) is not None:
        raise values.infinity_error(name, extremes[position], column.seen_in)
    column.smallest, column.largest = extremes
    column.is_integer = pa.types.is_integer(array.type)
    column.n_numbers = len(numbers) - int(np.count_nonzero(np.isnan(numbers)))
    if (family := values.type_family(array.type)) in values.DATES:
        column.date_families = frozenset([str(family)])
        column.has_times = bool((numbers > np.floor(numbers)).any())
    few = numbers[:: 1 + len(numbers) // _ROWS_FOR_MOMENTS].astype(np.float64)
    few = few[~np.isnan(few)]
    column.moments = np.array([len(few), few.sum(), np.square(few).sum()])
