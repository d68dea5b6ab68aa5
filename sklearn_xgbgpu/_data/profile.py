"""One pass over the rows, where they lie: checks them and counts classes and categories."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sklearn_xgbgpu_connectors.errors import DataError
from sklearn_xgbgpu_connectors.frames import matrices
from sklearn_xgbgpu_connectors.frames.memory import to_column
from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Session, Workspace
from .._utils.threads import ordered_map
from . import names, values, vectors
from .inputs import Input, Roles
from .value_counts import ValueCounts

MAX_CATEGORIES = 2_000_000
MAX_CLASSES = 50_000
HEAVIEST_ROWS = 256
MAX_COLUMNS, MAX_SPARSE_COLUMNS = 100_000, 5_000_000
_ROWS_FOR_MOMENTS = 2048
# Two words, or a letter of a script that has no spaces.
_WORDS = r"\S\s+\S|[\x{0E00}-\x{109F}\x{1780}-\x{17FF}\x{3040}-\x{9FFF}]"
_VECTOR = r"^\[\s*(-?\d+\.\d*(e[-+]?\d+)?[\s,]+){2}[-+.\de\s,]+\]$"
_MOST_BYTES_OF_TEXTS = 2**28


@dataclass
class ColumnProfile:
    family: str | None = None
    seen_in: str = ""
    categories: ValueCounts | None = None
    smallest: float = np.inf
    largest: float = -np.inf
    n_numbers: int = 0
    has_times: bool = False
    # Whether categories or labels are floats that several integers round to.
    has_long_floats: bool = False
    # The count, sum and sum of squares of a sample of the numbers.
    moments: np.ndarray = field(default_factory=lambda: np.zeros(3))
    # Of text: its cells that are not empty, those with several words, and their size.
    n_texts: int = 0
    n_with_words: int = 0
    n_text_bytes: int = 0
    # Text with too many distinct values to go on counting them. It then has no `categories`.
    is_uncounted: bool = False
    has_printed_vector: bool = False
    # Of a vector.
    width: int = 0

    @property
    def has_words(self) -> bool:
        return self.n_with_words > self.n_texts / 4

    @property
    def new_share(self) -> float:
        """The share of later rows to expect a new value in: that of the rows with a lone one."""
        counts = self.categories.counts() if self.categories else np.zeros(0)
        n_rows = max(self.n_texts or counts.sum(), 1)
        return 1.0 if self.is_uncounted else float((counts == 1).sum() / n_rows)

    @property
    def is_open(self) -> bool:
        return self.new_share > 0.5

    def update(self, other: "ColumnProfile", what: str) -> None:
        if other.family is None:
            return
        if self.family is None:
            self.family, self.seen_in = other.family, other.seen_in
            self.categories = None if other.categories is None else ValueCounts()
        if self.family != other.family:
            raise DataError(
                f"{what} is {self.family} in {self.seen_in} but {other.family} in "
                f"{other.seen_in}. Store it with one type."
            )
        if self.width and other.width and self.width != other.width:
            raise vectors.unequal_lengths(f"{what} in {other.seen_in}", self.width, other.width)
        if self.is_uncounted or other.is_uncounted:
            self.is_uncounted, self.categories = True, None
        elif (self.categories is None) != (other.categories is None):
            raise DataError(
                f"{what} is categorical in only one of {self.seen_in} and {other.seen_in}. Name it "
                "in `categorical_features`, or store it with one type."
            )
        if self.categories is not None and other.categories is not None:
            self.categories.update(other.categories)
        self.smallest = min(self.smallest, other.smallest)
        self.largest = max(self.largest, other.largest)
        self.n_numbers += other.n_numbers
        self.has_times |= other.has_times
        self.has_long_floats |= other.has_long_floats
        self.moments = self.moments + other.moments
        self.has_printed_vector |= other.has_printed_vector
        self.n_texts += other.n_texts
        self.n_with_words += other.n_with_words
        self.n_text_bytes += other.n_text_bytes
        self.width = self.width or other.width


@dataclass
class LabelCounts:
    """One partition's rows and weight per label."""

    labels: pa.Array
    rows: np.ndarray
    weight: np.ndarray
    # Of all cells, with numbers as floats, and of the exact categories and labels.
    digests: tuple[bytes, ...]
    # The labels and weights of the heaviest rows, if the rows have weights.
    heaviest: tuple[pa.Array, np.ndarray] | None = None


@dataclass
class Profile:
    label: ColumnProfile = field(default_factory=ColumnProfile)
    columns: dict[str, ColumnProfile] = field(default_factory=dict)
    partitions: list[LabelCounts] = field(default_factory=list)
    n_stored_values: int = 0

    @property
    def row_counts(self) -> list[int]:
        return [int(partition.rows.sum()) for partition in self.partitions]

    def update(self, other: "Profile", roles: Roles) -> None:
        self.label.update(other.label, roles.label_name)
        self.partitions += other.partitions
        self.n_stored_values += other.n_stored_values
        for name, column in other.columns.items():
            own = self.columns.setdefault(name, ColumnProfile())
            own.update(column, f"Column {name!r}")
            if own.categories is None:
                continue
            has_too_many = own.categories.at_least > MAX_CATEGORIES
            if own.family == values.TEXT and (own.has_words or name in roles.text):
                if has_too_many or own.categories.n_bytes > _MOST_BYTES_OF_TEXTS:
                    own.is_uncounted, own.categories = True, None
            elif has_too_many:
                raise too_many_categories(name)


def too_many_categories(name: str) -> ValueError:
    return DataError(
        f"Column {name!r} has more than {MAX_CATEGORIES:,} distinct values, or "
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


def profile_input(
    session: Session, data: Input, categorical: Collection[str], with_digest: bool
) -> Profile:
    """`categorical` adds to the columns that are categories by their type."""
    merged = Profile()
    arguments = (data.roles, frozenset(categorical), with_digest)
    for part in session.map(_profile_share, data.source.partitions, *arguments):
        merged.update(part, data.roles)
    if not sum(merged.row_counts):
        raise DataError(f"{data.source.name} has no rows (0 samples).")
    return merged


def _profile_share(
    workspace: Workspace,
    partitions: Sequence[Partition],
    threads: int,
    roles: Roles,
    categorical: Collection[str],
    with_digest: bool,
) -> list[Profile]:
    """Only the label counts stay apart, so the driver gets one vocabulary from each worker."""

    def profile(partition: Partition) -> Profile:
        workspace.raise_if_cancelled()
        return _profile_partition(partition, roles, categorical, with_digest)

    merged = Profile()
    for part in ordered_map(profile, partitions, threads):
        merged.update(part, roles)
    others = [Profile(partitions=[counts]) for counts in merged.partitions[1:]]
    del merged.partitions[1:]
    return [merged, *others]


def _profile_partition(
    partition: Partition, roles: Roles, categorical: Collection[str], with_digest: bool
) -> Profile:
    profile, digests = Profile(), (hashlib.sha256(), hashlib.sha256())
    labelled, n_null_labels = [], 0
    for batch in partition.batches(roles.columns):
        labels = roles.labels(batch)
        if values.family_of(labels, roles.label_name) == values.VECTOR:
            raise TypeError(f"{roles.label_name} holds lists, but a row has exactly one class.")
        n_null_labels += labels.null_count
        label = ColumnProfile(values.family_of(labels, roles.label_name), partition.name)
        part = _profile_features(batch, roles, categorical, partition.name)
        label.has_long_floats = len(names.long_floats(labels)) > 0
        part.label = label
        profile.update(part, roles)
        weights = roles.weights(batch, partition.name).astype(np.float64)
        # A copy: buffers that came over a network may be unaligned, which Arrow complains of.
        labelled.append(pa.table({"label": pa.concat_arrays([labels]), "weight": weights}))
        if with_digest:
            digests[0].update(_row_hashes(batch, roles).tobytes())
            digests[1].update(_name_hashes(batch, roles, part).tobytes())
    if n_null_labels:
        raise DataError(
            f"{roles.label_name} has {n_null_labels:,} missing value(s) (null or NaN) in "
            f"{partition.name}. Drop those rows or give them a label."
        )
    digested = tuple(digest.digest() for digest in digests)
    counts = LabelCounts(pa.nulls(0), np.zeros(0, np.int64), np.zeros(0), digested)
    if labelled:
        table = pa.concat_tables(labelled).group_by("label", use_threads=False)
        sums = table.aggregate([("weight", "count"), ("weight", "sum")])
        counts.labels = sums["label"].combine_chunks()
        counts.rows, counts.weight = sums["weight_count"].to_numpy(), sums["weight_sum"].to_numpy()
        check_labels(counts.labels, roles)
        if batch[roles.label].type == pa.uuid():  # Arrow can count only their bytes
            counts.labels = counts.labels.cast(pa.binary(16)).cast(pa.uuid())
        if roles.weight is not None:
            rows = pa.concat_tables(labelled)
            rows = rows.take(pc.top_k_unstable(rows["weight"], HEAVIEST_ROWS))
            counts.heaviest = rows["label"].combine_chunks(), rows["weight"].to_numpy()
    profile.partitions.append(counts)
    return profile


def check_labels(distinct: pa.Array, roles: Roles) -> None:
    if pa.types.is_floating(distinct.type):
        odd = distinct.filter(
            pc.or_(pc.not_equal(pc.floor(distinct), distinct), pc.is_inf(distinct))
        )
        if len(odd):
            raise DataError(
                f"Unknown label type: continuous. {roles.label_name} holds values such as "
                f"{odd[0].as_py()}. If they really are classes, convert them to text."
            )
    if len(distinct) > MAX_CLASSES:
        raise DataError(
            f"{roles.label_name} has more than {MAX_CLASSES:,} classes, which looks like an ID "
            "or an amount. Check that it is the right column."
        )


def _profile_features(
    batch: pa.RecordBatch, roles: Roles, categorical: Collection[str], where: str
) -> Profile:
    if roles.matrix_width is None:
        arrays = {name: batch[name] for name in roles.features}
    else:
        matrix = matrices.from_batch(batch, roles.matrix_width)
        if sparse.issparse(matrix):
            return Profile(n_stored_values=matrix.nnz)
        arrays = {str(i): to_column(c, where) for i, c in enumerate(matrix.T.copy())}
    columns = {
        name: _profile_column(array, name, name in categorical, where)
        for name, array in arrays.items()
    }
    n_stored = sum(len(array) - array.null_count for array in arrays.values())
    return Profile(columns=columns, n_stored_values=n_stored)


def _profile_column(array: pa.Array, name: str, is_listed: bool, where: str) -> ColumnProfile:
    column = ColumnProfile(values.family_of(array, f"Column {name!r} in {where}"), where)
    if column.family is None:
        return column
    if column.family == values.VECTOR:
        column.width = vectors.width_of(array)
        vectors.as_matrix(array, column.width, name, where)  # for its errors
        return column
    if (
        is_listed
        or pa.types.is_dictionary(array.type)
        or column.family in (values.TEXT, values.BYTES)
    ):
        counted = pc.value_counts(
            array if pa.types.is_dictionary(array.type) else values.decoded(array)
        )
        text = names.as_text(counted.field("values"))
        column.has_long_floats = len(names.long_floats(counted.field("values"))) > 0
        text, counts = text.drop_null(), counted.field("counts").filter(text.is_valid())
        column.categories = ValueCounts()
        column.categories.add_counts(text, counts)
        if column.family == values.TEXT:
            sizes, has_words = pc.binary_length(text), pc.match_substring_regex(text, _WORDS)
            measures = np.array([np.asarray(sizes) > 0, has_words, sizes])
            column.n_texts, column.n_with_words, column.n_text_bytes = (measures @ counts).tolist()
            column.has_printed_vector = pc.match_substring_regex(text, _VECTOR).true_count > 0
        return column
    numbers = values.as_numbers(array)
    extremes = np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)], np.float64)
    if np.isnan(extremes[0]):
        return column
    if (position := values.first_infinite(extremes)) is not None:
        raise values.infinity_error(name, extremes[position], where)
    column.smallest, column.largest = extremes
    column.n_numbers = len(numbers) - int(np.count_nonzero(np.isnan(numbers)))
    if column.family in (values.DATE, values.ZONED_DATE):
        column.has_times = bool((numbers > np.floor(numbers)).any())
    few = numbers[:: 1 + len(numbers) // _ROWS_FOR_MOMENTS].astype(np.float64)
    few = few[~np.isnan(few)]
    column.moments = np.array([len(few), few.sum(), np.square(few).sum()])
    return column


def _row_hashes(batch: pa.RecordBatch, roles: Roles) -> np.ndarray:
    """One number a row, whatever the batches' sizes and encodings."""
    hashes = np.zeros(len(batch), np.uint64)
    for name in roles.columns:
        array = batch[name]
        if roles.matrix_width is not None and name in roles.features:
            mix = np.sqrt(np.arange(2.0, roles.matrix_width + 2))
            matrix = sparse.csr_matrix(matrices.from_batch(batch, roles.matrix_width), dtype=float)
            matrix.data = np.nan_to_num(matrix.data, nan=np.pi)
            cells = matrix @ mix
        elif (family := values.family_of(array, name)) in (values.TEXT, values.BYTES):
            cells = names.as_text(array).to_numpy(zero_copy_only=False)
        elif family == values.VECTOR:
            matrix = vectors.as_matrix(array, vectors.width_of(array), name, "X").view(np.uint32)
            mix = np.arange(1, 2 * matrix.shape[1], 2, dtype=np.uint32)
            cells = (matrix * mix).sum(axis=1, dtype=float)
            cells[np.asarray(array.is_null())] = np.nan  # as in a batch where all are null
        else:
            cells = values.as_numbers(
                array if len(array) > array.null_count else pa.nulls(len(array))
            )
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(cells)
    return hashes


def _name_hashes(batch: pa.RecordBatch, roles: Roles, profile: Profile) -> np.ndarray:
    """Of the label and the categories that `_row_hashes` rounds."""
    arrays = {-1: roles.labels(batch)} | {
        index: roles.feature(batch, index)
        for index, column in enumerate(profile.columns.values())
        if column.categories is not None and column.family not in (values.TEXT, values.BYTES)
    }
    hashes = np.zeros(len(batch), np.uint64)
    for index, array in arrays.items():
        text = names.as_text(array)
        own = pd.util.hash_array(text.to_numpy(zero_copy_only=False))
        # A null adds nothing, as in a batch where the whole column is null.
        hashes += own * np.uint64(2 * index + 3) * np.asarray(text.is_valid())
    return hashes
