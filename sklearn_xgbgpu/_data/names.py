"""The text that stands for a category or a label: equal for equal values, whatever their type."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DataError

from .._kernels.text import hash_spans
from . import values

_TEXT = pa.large_string()
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
KEEP_EXACT = "Store them as text or as integers, such as pandas' Int64, which may have nulls."


def as_text(array: pa.Array) -> pa.Array:
    """Name each value. 3, 3.0 and Decimal("3.00") are one, as are True and 1. Times are seconds."""
    array = array if array.type == _TEXT else values.decoded(array)
    kind = array.type
    if kind == _TEXT:
        return _valid(array)
    if kind == pa.large_binary():
        return pa.array([v if v is None else v.hex() for v in array.to_pylist()], _TEXT)
    if pa.types.is_boolean(kind):
        array = array.cast(pa.int8())
    elif pa.types.is_temporal(kind):
        array = _seconds(array)
    elif pa.types.is_floating(kind):
        return _of_floats(array)
    text = array.cast(_TEXT)
    if getattr(array.type, "scale", 0):
        return pc.replace_substring_regex(_without_exponent(text), r"\.0*$|(\.\d*[1-9])0+$", r"\1")
    return text


def hashes(array: pa.Array) -> np.ndarray:
    """Hash each value's name to 64 bits. A null gives 0."""

    def of_values(cells: pa.Array) -> np.ndarray:
        text = as_text(cells)
        _, offsets, data = (np.frombuffer(each or b"", np.uint8) for each in text.buffers())
        edges = offsets[: len(offsets) // 8 * 8].view(np.int64)[text.offset :][: len(text) + 1]
        found = pd.util.hash_array(hash_spans(data, np.column_stack([edges[:-1], edges[1:]])))
        return np.asarray(found * np.asarray(text.is_valid()) if text.null_count else found)

    return values.by_value(array, of_values, null=0)


def _valid(text: pa.Array) -> pa.Array:
    """Escape the bytes that are not UTF-8. Arrow reads Parquet's strings unchecked."""
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        cells = text.view(pa.large_binary()).to_pylist()
        return pa.array([c and c.decode(errors="backslashreplace") for c in cells], _TEXT)
    return text


def _seconds(times: pa.Array) -> pa.Array:
    ticks = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64()).cast(pa.int64())
    if times.type == pa.date32():
        return pc.multiply(ticks, 86400)
    digits = _DIGITS[getattr(times.type, "unit", "ms")]
    return ticks.cast(pa.decimal128(19, 0)).view(pa.decimal128(19, digits))


def _of_floats(floats: pa.Array) -> pa.Array:
    """Give a fraction the fewest digits that restore it, so 1.2 is one in either precision."""
    numbers = values.as_numbers(floats)
    is_whole = (numbers == np.floor(numbers)) & np.isfinite(numbers)
    is_long = is_whole & (np.abs(numbers) >= 2**63)
    whole = pa.array(np.where(is_whole & ~is_long, numbers, 0).astype(np.int64)).cast(_TEXT)
    fractions = _without_exponent(pa.array(numbers, mask=is_whole | np.isnan(numbers)).cast(_TEXT))
    long = pa.array([str(int(number)) for number in numbers[is_long]], _TEXT)
    return pc.replace_with_mask(pc.if_else(is_whole, whole, fractions), is_long, long)


def _without_exponent(text: pa.Array) -> pa.Array:
    has_one = pc.match_substring(text, "e", ignore_case=True).fill_null(False)
    plain = [f"{Decimal(number):f}" for number in text.filter(has_one).to_pylist()]
    return pc.replace_with_mask(text, has_one, pa.array(plain, _TEXT))


def as_rounded_text(array: pa.Array) -> pa.Array:
    """Name values as older models did: all but integers and text by their float32."""
    array = values.decoded(array)
    if array.type in (_TEXT, pa.large_binary()) or pa.types.is_integer(array.type):
        return as_text(array)
    numbers = values.as_numbers(array)
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**62)
    whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64))
    texts = (pa.array(v, from_pandas=True).cast(_TEXT) for v in (whole, numbers.astype(np.float32)))
    return pc.if_else(is_whole, *texts)


def long_floats(array: pa.Array) -> np.ndarray:
    """Pick the array's floats that several integers round to."""
    if not pa.types.is_floating(getattr(array.type, "value_type", array.type)):
        return np.zeros(0)
    numbers = values.as_numbers(array)
    limit = 2 ** (np.finfo(numbers.dtype).nmant + 1)
    return np.asarray(numbers[np.isfinite(numbers) & (np.abs(numbers) >= limit)])


def check_not_rounded(array: pa.Array, known: pa.Array, what: str) -> None:
    """Refuse floats that a known integer rounds to, as pandas rounds a column with a null."""
    if not len(long := long_floats(array)):
        return
    known = as_text(known)
    known = known.filter(pc.match_substring_regex(known, r"^-?\d+$"))
    with np.errstate(over="ignore"):
        rounded = known.cast(pa.float64()).to_numpy().astype(long.dtype)
    hit = np.isin(rounded, long)
    for name, number in zip(known.filter(hit).to_pylist(), rounded[hit], strict=True):
        if int(name) != int(number):
            raise DataError(
                f"{what} holds floats, which are too coarse for its values: {name} has become "
                f"{int(number)}. {KEEP_EXACT}"
            )
