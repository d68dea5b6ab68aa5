"""A table as an ordered list of lazy, picklable reads."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrow_types import with_plain_types
from .errors import DataError

# The one column of a source that is a dense or sparse matrix (see matrices.py).
MATRIX = "__matrix__"
# The columns of labels and weights that the user holds apart from the features.
LABEL, WEIGHT = "__label__", "__weight__"
# The column in which the reader of a text file gives each row's line, for messages.
LINE = "__line__"
PARTITION_ROWS = 2**17
FEWEST_BATCH_ROWS = 64
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType

Home = Literal["anywhere", "driver", "dask", "ray", "spark"]


def batch_rows(width: int) -> int:
    """Say how many rows of this many values to handle at a time: about 16 MB of float32."""
    return max(FEWEST_BATCH_ROWS, min(2**16, 2**22 // max(width, 1)))


def width_of(rows: pa.Table | pa.RecordBatch) -> int:
    """Count the values in a row, with each vector at its mean length."""
    width = rows.num_columns
    for index, kind in enumerate(rows.schema.types):
        if is_vector(kind) and len(rows):
            column = rows[index].cast(getattr(kind, "storage_type", kind))
            width += (pc.sum(pc.list_value_length(column)).as_py() or 0) // len(rows) - 1
    return width


def is_vector(kind: pa.DataType) -> bool:
    """Whether it is a list of values, as a dense matrix's row is and a sparse one's is not."""
    lists = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return isinstance(lists, _LISTS) and not pa.types.is_struct(lists.value_type)


def normal_name(name: str) -> str:
    """Trim a column's name and compose its accents, as the header of a text file is read."""
    return unicodedata.normalize("NFC", name.strip())


def is_wanted(name: str, wanted: Collection[str] | None) -> bool:
    return wanted is None or name in wanted or normal_name(name) in wanted


def unchanged(array: pa.Array) -> pa.Array:
    return array


class CellError(DataError):
    """A conversion cannot read a cell. Its arguments are the row, the problem and the remedy."""


class Conversion(NamedTuple):
    """How a column is made from a stored one, which may have another name or type."""

    stored: str
    convert: Callable[[pa.Array], pa.Array] = unchanged

    def of(self, batch: pa.RecordBatch, where: str) -> pa.Array:
        try:
            return self.convert(batch[self.stored])
        except CellError as error:
            row, problem, remedy = error.args
            place = f"in {where}. Write it as it was in training."
            if LINE in batch.column_names:
                place = f"on line {batch[LINE][row].as_py():,} of {where}. {remedy}"
            raise DataError(f"Column {self.stored!r} {problem} {place}") from None


@dataclass(frozen=True, kw_only=True)
class Threaded:
    """A partition's content that several threads can decode."""

    n_threads: int = 1


@dataclass(frozen=True, eq=False)
class Partition:
    """Rows that can be read as often as asked, always in the same order."""

    name: str
    content: Any
    read: Callable[[Any, Sequence[str]], Iterator[pa.RecordBatch]]
    home: Home
    n_rows: int | None = None
    attached: Mapping[str, pa.Array] | None = None
    # Rising positions of the rows to keep, which may repeat. `n_rows` and `attached` follow them.
    selection: np.ndarray | None = None
    # The same for all partitions of a source.
    conversions: Mapping[str, Conversion] = field(default_factory=dict)
    # Rows without a value in this column are left out.
    required: str | None = None

    def batches(self, columns: Sequence[str], n_threads: int = 1) -> Iterator[pa.RecordBatch]:
        """Read these columns and the attached ones, in batches that are not empty."""
        attached, position = self.attached or {}, 0
        names = [name for name in columns if name not in attached] + list(attached)
        needed = list(dict.fromkeys([*names, self.required])) if self.required else names
        conversions = {name: self.conversions.get(name) or Conversion(name) for name in needed}
        stored = dict.fromkeys(c.stored for c in conversions.values() if c.stored not in attached)
        for batch in self._selected(list(stored), n_threads):
            for name, values in attached.items():
                batch = batch.append_column(name, values.slice(position, len(batch)))
            position += len(batch)
            batch = with_plain_types(batch) if attached else batch
            if self.conversions and conversions:
                arrays = [each.of(batch, self.name) for each in conversions.values()]
                batch = pa.RecordBatch.from_arrays(arrays, needed)
            if self.required:
                batch = batch.filter(_is_present(batch[self.required])).select(names)
            if len(batch):
                yield batch

    def _selected(self, columns: Sequence[str], n_threads: int) -> Iterator[pa.RecordBatch]:
        content, start = self.content, 0
        if isinstance(content, Threaded):
            content = replace(content, n_threads=n_threads)
        batches = map(with_plain_types, self.read(content, columns))
        if self.selection is None:
            yield from batches
            return
        for batch in batches:
            low, high = np.searchsorted(self.selection, np.array([start, start + len(batch)], "u4"))
            yield batch.take(self.selection[low:high] - start)
            start += len(batch)
            if high == len(self.selection):
                return
        raise RuntimeError(f"{self.name} has lost rows since split_label. Open it again.")


def _is_present(array: pa.Array) -> pa.Array:
    array = array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array
    return pc.invert(array.is_null(nan_is_null=True))


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """A table's columns and partitions. Nothing is read until it is trained on or predicted for.

    Types are taken from the rows as they are read, because they may differ between partitions.
    """

    name: str
    columns: tuple[str, ...]
    partitions: tuple[Partition, ...]
    is_named: bool = True
    matrix_width: int | None = None
    is_sparse: bool = False
    # Whether the columns are those of an array of objects, so that their numbers name nothing.
    is_array: bool = False
    # Of text files: how each column's cells are written, as JSON. A model reads later files by it.
    formats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The columns' types, where a schema declares them.
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    # Whether the user has been told which row is which, so that none may be added.
    has_fixed_rows: ClassVar[bool] = False

    def __post_init__(self) -> None:
        repeated = [name for name, count in Counter(self.columns).items() if count > 1]
        if repeated:
            raise DataError(f"{self.name} has two columns named {repeated[0]!r}. Rename one.")

    def __repr__(self) -> str:
        width = self.matrix_width or len(self.columns)
        return f"<Source {self.name}: {width} columns, {len(self.partitions)} partitions>"

    @property
    def is_numbered(self) -> bool:
        """A frame with the columns 0, 1, 2 ..., which keep their numbers when they are moved."""
        return not (self.is_named or self.is_array or self.matrix_width)

    def with_contents(self, contents: Iterable[Any]) -> Self:
        """Give each partition a new `content`."""
        pairs = zip(self.partitions, contents, strict=True)
        return replace(self, partitions=tuple(replace(old, content=new) for old, new in pairs))

    @property
    def conversions(self) -> Mapping[str, Conversion]:
        return self.partitions[0].conversions if self.partitions else {}

    def conversion(self, name: str) -> Conversion:
        return self.conversions.get(name) or Conversion(name)

    def converted(self, conversions: Mapping[str, Conversion]) -> Self:
        """Put these conversions in the place of any that their columns had."""
        if not conversions:
            return self
        merged = {**self.conversions, **conversions}
        partitions = (replace(partition, conversions=merged) for partition in self.partitions)
        return replace(self, partitions=tuple(partitions))

    def in_given_order(self, as_read: Any) -> Any:
        """Put an array with an entry for each row that was read in the order that the user sees."""
        return as_read

    def require(self, names: Iterable[str]) -> None:
        present = set(self.columns)
        missing = [name for name in names if name not in present]
        if not missing:
            return
        by_lower_case = {name.lower(): name for name in self.columns}
        similar = difflib.get_close_matches(missing[0].lower(), by_lower_case, n=1, cutoff=0.8)
        hint = f"Its columns are {_listed(self.columns)}." if self.columns else "It is empty."
        if similar:
            hint = f"Did you mean {by_lower_case[similar[0]]!r}?"
        raise DataError(f"{self.name} has no column {_listed(missing)}. {hint}")

    def attach(self, name: str, values: pa.Array, what: str) -> Self:
        """Add a column that the user holds apart. Every partition's row count must be known."""
        counts = [partition.n_rows or 0 for partition in self.partitions]
        if sum(counts) != len(values):
            raise DataError(
                f"Found inconsistent numbers of samples: {self.name} has {sum(counts):,} rows "
                f"but {what} has {len(values):,}."
            )
        partitions, start = [], 0
        for partition, count in zip(self.partitions, counts, strict=True):
            # A copy, because a pickled slice carries its parent's whole buffer.
            own = pa.concat_arrays([values.slice(start, count)])
            partitions.append(
                replace(partition, attached={**(partition.attached or {}), name: own})
            )
            start += count
        return replace(self, columns=(*self.columns, name), partitions=tuple(partitions))


def count_rows(source: Source) -> int | None:
    """Count the rows, or give None where only reading them would tell."""
    counts = [partition.n_rows for partition in source.partitions]
    return None if None in counts else sum(filter(None, counts))


def _listed(names: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest


def types_of(schema: pa.Schema) -> dict[str, pa.DataType]:
    """Give each column's type, which for categories is that of their values."""
    return {
        each.name: each.type.value_type if pa.types.is_dictionary(each.type) else each.type
        for each in schema
    }


def to_bytes(table: pa.Table) -> bytes:
    """Write a table as an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def read_table(table: pa.Table, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    table = table.select(columns)
    yield from table.to_batches(batch_rows(width_of(table)))


def table_partitions(table: pa.Table, name: str) -> tuple[Partition, ...]:
    pieces = (table.slice(start, PARTITION_ROWS) for start in range(0, len(table), PARTITION_ROWS))
    return tuple(Partition(name, piece, read_table, "driver", len(piece)) for piece in pieces)
