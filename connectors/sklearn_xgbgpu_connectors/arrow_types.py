"""The types that engines add to Arrow's plain ones, and the plain ones that they become."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NAME, _NOTE = b"ARROW:extension:name", b"ARROW:extension:metadata"
# Each with a name of the same length that Arrow does not know.
DISGUISES = {b"pandas.period": b"PANDAS.period", b"pandas.interval": b"PANDAS.interval"}
_OF_PANDAS = {*DISGUISES, *DISGUISES.values()}
_BYTES = {pa.binary().id, pa.large_binary().id, pa.binary(1).id}


def as_durations(intervals: pa.Array) -> pa.Array:
    """Convert Arrow's intervals, or Parquet's of 12 bytes. A month has 30 days, as in DuckDB."""
    if intervals.type not in (pa.month_day_nano_interval(), pa.binary(12)):
        return intervals
    rest, per_second = ("<u4", 10**3) if intervals.type == pa.binary(12) else ("<i8", 10**9)
    layout = np.dtype([("months", "<i4"), ("days", "<i4"), ("rest", rest)])
    start = intervals.offset * layout.itemsize
    parts = np.frombuffer(intervals.buffers()[1], layout, len(intervals), start)
    seconds, ticks = np.divmod(parts["rest"].astype(np.int64), per_second)
    seconds += (30 * parts["months"].astype(np.int64) + parts["days"]) * 86400
    microseconds = seconds * 10**6 + ticks * 10**6 // per_second
    return pa.array(microseconds, pa.duration("us"), mask=np.asarray(intervals.is_null()))


_PLAIN: dict[int, Callable[[pa.Array], pa.Array]] = {
    pa.string_view().id: lambda array: array.cast(pa.large_string()),
    pa.binary_view().id: lambda array: array.cast(pa.large_binary()),
    pa.month_day_nano_interval().id: as_durations,
    pa.run_end_encoded(pa.int32(), pa.null()).id: lambda array: _plain(pc.run_end_decode(array)),
}


def with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace the types that Arrow's own functions cannot filter, take or compare."""
    for index, field in enumerate(batch.schema):
        if (plain := _plain(array := batch[index], _pandas_note(field))) is not array:
            batch = batch.set_column(index, field.name, plain)
    return batch


def _plain(array: pa.Array, note: Any = None, is_category: bool = False) -> pa.Array:
    if isinstance(array, pa.DictionaryArray):
        names = _plain(array.dictionary, note, is_category=True)
        is_same = names.type == array.type.value_type
        return array if is_same else pa.DictionaryArray.from_arrays(array.indices, names)
    if note:
        return _of_pandas(getattr(array, "storage", array), note, is_category)
    if isinstance(array.type, pa.JsonType | pa.Bool8Type):
        return _plain(array.storage)
    return _PLAIN[array.type.id](array) if array.type.id in _PLAIN else array


def _pandas_note(field: pa.Field) -> Any:
    """Find pandas' note: in the type once pandas has registered that, and else in the field."""
    kind = field.type.value_type if isinstance(field.type, pa.DictionaryType) else field.type
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.encode() in _OF_PANDAS:
        return json.loads(kind.__arrow_ext_serialize__())
    metadata = field.metadata or {}
    return json.loads(metadata[_NOTE]) if metadata.get(_NAME) in _OF_PANDAS else None


def _of_pandas(array: pa.Array, note: dict[str, Any], is_category: bool) -> pa.Array:
    """Convert periods to their starts. Intervals, and periods among categories, become text."""
    values: Any
    if "freq" in note and array.type == pa.int64():
        values = pd.PeriodDtype(note["freq"]).__from_arrow__(array)
        if not is_category:
            return pa.array(values.to_timestamp().to_numpy(), from_pandas=True)
    elif "closed" in note and pa.types.is_struct(array.type):
        left, right = (side.to_pandas() for side in array.flatten())
        values = pd.arrays.IntervalArray.from_arrays(left, right, note["closed"])
    else:  # the note has outlived a change of the column's type
        return array
    codes, distinct = pd.factorize(values)
    texts = pa.array(list(map(str, distinct)), pa.large_string())
    return texts.take(pa.array(codes, mask=codes < 0))


def bytes_as_text(array: pa.Array) -> pa.Array:
    """Read bytes as UTF-8, or else as hexadecimal, and spell UUIDs out. Other types pass."""
    if isinstance(array, pa.DictionaryArray) and array.type.value_type.id in _BYTES:
        return bytes_as_text(array.dictionary).take(array.indices)
    if array.type.id not in _BYTES and not isinstance(array.type, pa.UuidType):
        return array
    with suppress(pa.ArrowInvalid):
        if array.type.id in _BYTES:
            return array.cast(pa.large_string())
    return pa.array([_as_text(cell) for cell in array.to_pylist()], pa.large_string())


def _as_text(cell: Any) -> str | None:
    try:
        return cell.decode() if isinstance(cell, bytes) else cell and str(cell)
    except UnicodeDecodeError:
        return str(cell.hex())


def whole_as_integers(array: pa.Array) -> pa.Array:
    """Convert decimals that are all whole, as Snowflake's and Oracle's integers are, to int64."""
    with suppress(pa.ArrowInvalid):
        return array.cast(pa.int64()) if pa.types.is_decimal(array.type) else array
    return array
