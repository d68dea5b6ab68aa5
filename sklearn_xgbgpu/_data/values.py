"""What an Arrow column holds, and its values as numbers."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DataError

NUMBER, TEXT, BYTES = "a number", "text", "bytes"
DATE, ZONED_DATE = "a date", "a date with a time zone"
DURATION, TIME, VECTOR = "a duration", "a time of day", "a vector"

_TYPES = {
    NUMBER: "bool i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8",
    TEXT: "string large_string string_view",
    BYTES: "binary large_binary binary_view",
    DATE: "date32 date64 timestamp[s]",
    DURATION: "duration[s]",
    TIME: "time32[s] time64[us]",
}
_FAMILIES = {pa.type_for_alias(t).id: name for name, each in _TYPES.items() for t in each.split()}
_PLAIN_NUMBERS = {pa.type_for_alias(name).id for name in ("f4", "f8", "i1", "i2", "i4", "i8")}
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
DATES = DATE, ZONED_DATE
_LARGEST = float(np.finfo(np.float32).max)


def decoded(array: pa.Array) -> pa.Array:
    """Undo dictionary and view encoding, and put null for NaN."""
    if isinstance(array.type, pa.UuidType):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    if pa.types.is_floating(array.type):
        array = array.cast(pa.float32()) if array.type == pa.float16() else array
        return pc.if_else(pc.is_nan(array), None, pc.add(array, pa.scalar(0, array.type)))  # no -0
    if pa.types.is_decimal(array.type) and array.type.bit_width < 128:  # Arrow cannot count these
        return array.cast(pa.decimal128(array.type.precision, array.type.scale))
    plain = {TEXT: pa.large_string(), BYTES: pa.large_binary()}.get(type_family(array.type) or "")
    return array if plain in (None, array.type) else array.cast(plain)


def values_and_indices(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Split cells into a few values and each cell's position among them, which is -1 for null."""
    if not pa.types.is_dictionary(array.type):
        array = decoded(array)
        array = (array.cast(pa.int8()) if array.type == pa.null() else array).dictionary_encode()
    kind, (validity, data) = array.type.index_type, array.buffers()[:2]
    rows = slice(array.offset, array.offset + len(array))
    indices = np.frombuffer(data or b"", kind.to_pandas_dtype(), rows.stop)[rows].astype(np.intp)
    if array.null_count:  # Arrow's `fill_null` takes ten times as long
        is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
        indices |= is_valid.view(np.int8) - 1
    return array.dictionary, indices


def by_value(array: pa.Array, function: Callable[[pa.Array], np.ndarray], null: Any) -> np.ndarray:
    """Apply a function of cells, but to a dictionary's values only once. Its nulls give `null`."""
    if not pa.types.is_dictionary(array.type) or len(array.dictionary) >= len(array):
        return function(array)
    distinct, indices = values_and_indices(array)
    found = function(distinct)
    return np.asarray(np.append(found, found.dtype.type(null))[indices])


def type_family(kind: pa.DataType) -> str | None:
    """Name the family of a type, or give None if no column may have it."""
    if kind.id in _FAMILIES:
        return ZONED_DATE if getattr(kind, "tz", None) else _FAMILIES[kind.id]
    if pa.types.is_dictionary(kind):
        return type_family(kind.value_type)
    if isinstance(lists := getattr(kind, "storage_type", kind), _LISTS):
        has_numbers = lists.value_type == pa.null() or type_family(lists.value_type) == NUMBER
        return VECTOR if has_numbers else None
    if pa.types.is_decimal(kind):
        return NUMBER
    return BYTES if isinstance(kind, pa.UuidType | pa.FixedSizeBinaryType) else None


def family_of(array: pa.Array, what: str) -> str | None:
    """Name the family of types that stand in for each other. An empty column fits them all."""
    if array.null_count == len(array):
        return None
    # A file stores an empty column of pandas as NaN. The first row nearly always settles it.
    may_be_empty = pa.types.is_floating(array.type) and math.isnan(array[0].as_py() or math.nan)
    if may_be_empty and np.isnan(as_numbers(array)).all():
        return None
    family = type_family(array.type)
    if family is None:
        raise TypeError(
            f"{what} has the type {array.type}, but each argument must be a string, a number, "
            "a date or a list of numbers. Flatten the column or drop it."
        )
    return family


def is_vectors(array: pa.Array) -> bool:
    return type_family(array.type) == VECTOR


def first_value(array: pa.Array) -> str:
    first = decoded(array).drop_null()[0]
    is_text = first.type == pa.large_string()
    return repr(
        first.as_buffer().to_pybytes().decode(errors="replace") if is_text else first.as_py()
    )[:80]


def as_numbers(array: pa.Array) -> np.ndarray:
    """Convert to floats and NaN. Dates count days since 1970; durations and times, seconds."""
    if array.type.id in _PLAIN_NUMBERS:
        numbers: np.ndarray = array.to_numpy(zero_copy_only=False)
        return numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
    if isinstance(array, pa.DictionaryArray | pa.ExtensionArray):
        array = decoded(array)
    kind = array.type
    if not pa.types.is_temporal(kind):
        floats = array if kind == pa.float32() else array.cast(pa.float64(), safe=False)
        return np.asarray(floats.to_numpy(zero_copy_only=False))
    ticks = as_numbers(array.view(pa.int32() if kind.bit_width == 32 else pa.int64()))
    if kind == pa.date32():
        return ticks
    seconds = ticks / TICKS_PER_SECOND[getattr(kind, "unit", "ms")]
    return seconds / 86400 if type_family(kind) in DATES else seconds


def as_dates(text: pa.Array, family: str) -> pa.Array | None:
    """Read ISO 8601 text, as JSON has it, if all are dates of this family."""
    zone = "UTC" if family == ZONED_DATE else None
    for unit in ("us", "ns"):  # one reaches further, the other is finer
        with suppress(pa.ArrowInvalid):
            return decoded(text).cast(pa.timestamp(unit, zone))
    return None


def first_infinite(numbers: np.ndarray) -> int | None:
    """Find the flat position of the first value that float32 cannot hold."""
    if numbers.dtype.kind != "f":
        return None
    is_infinite = np.abs(numbers) > _LARGEST
    return int(is_infinite.argmax()) if is_infinite.any() else None


def infinity_error(column: str, value: float, where: str) -> ValueError:
    return DataError(
        f"Column {column!r} in {where} contains infinity or a value too large for float32 "
        f"({value}). Replace such values with NaN, which counts as missing, or clip them."
    )
