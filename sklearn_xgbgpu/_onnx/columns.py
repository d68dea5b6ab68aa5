"""`Schema.encode` as ONNX operators."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from .._data import values
from .._data.kinds.categories import Category, Identifier, RankedCategory
from .._data.kinds.column import Column, Ignored, Number
from .._data.kinds.dates import Date
from .._data.schema import Schema
from .graph import DOUBLE, FLOAT, INT64, Graph, Value

_DATES = values.DATE, values.ZONED_DATE
_UNITS: dict[str | None, str] = {
    values.DATE: "seconds since 1970",
    values.ZONED_DATE: "seconds since 1970 in UTC",
    values.DURATION: "seconds",
    values.TIME: "seconds since midnight",
}
# Days from 1970 to 1 March 2000. Counted from there, a leap day ends its year and its cycle.
_START_OF_A_CYCLE = 11017.0
_DAY = 86400.0


def encode(graph: Graph, schema: Schema, widths: dict[int, int]) -> tuple[Value, dict[int, Value]]:
    """Give rows x features in float32, and by position each column's numbers, codes or vectors.

    `widths` are those of the linear start's vectors, which the trees may not read. The graph has
    the inputs for its texts already.
    """
    if not schema.is_named and schema.is_all_numbers:
        return _matrix(graph, "X", len(schema.columns)), {}
    own: dict[int, Value] = {}
    derived: list[Value] = []
    for position, column in enumerate(schema.columns):
        if width := widths.get(position):
            own[position] = _matrix(graph, column.name, width)
            derived += [own[position]] if column.derived_names else []
        elif not isinstance(column, Ignored):
            if type(column) not in _FEATURES:
                raise ValueError(
                    f"Column {column.name!r} is a {column.kind}, which ONNX cannot read."
                )
            own[position], *more = _FEATURES[type(column)](graph, column)
            derived += map(_as_feature, more)
    if not graph.inputs:
        raise ValueError("The model reads none of its columns. Fit it on columns that have values.")
    n_rows = Value(graph, next(iter(graph.inputs))).op("Shape", end=1)
    ignored = graph.op("Expand", -1, n_rows)
    plain = [_as_feature(own[at] if c.family else ignored) for at, c in enumerate(schema.columns)]
    return graph.op("Concat", *plain, *derived, axis=1), own


def _as_feature(numbers: Value) -> Value:
    return numbers.cast(FLOAT).op("Unsqueeze", [1])


def _matrix(graph: Graph, name: str, width: int) -> Value:
    return graph.input(name, np.float64, ["rows", width], f"float64, rows x {width}").cast(FLOAT)


def _floats(graph: Graph, column: Column) -> Value:
    unit = f", {_UNITS[column.family]}" if column.family in _UNITS else ""
    return graph.input(column.name, np.float64, ["rows"], f"float64{unit}")


def _number(graph: Graph, column: Number) -> Iterator[Value]:
    yield _floats(graph, column)


def _date(graph: Graph, column: Date) -> Iterator[Value]:
    yield (days := _floats(graph, column) / _DAY - float(column.origin))
    parts = _calendar(days + float(column.origin)) if column.calendar_parts else {}
    yield from (parts[name] for name in column.calendar_parts)


def _category(graph: Graph, column: Category) -> Iterator[Value]:
    yield (codes := _codes(graph, column))
    for table in column.rank_tables if isinstance(column, RankedCategory) else ():
        yield codes.cast(INT64).look_up(table)


# For each kind, what gives its own feature and then the derived ones.
_FEATURES: dict[type, Callable[[Graph, Any], Iterator[Value]]] = {
    Number: _number,
    Date: _date,
    Category: _category,
    Identifier: _category,
    RankedCategory: _category,
}


def _codes(graph: Graph, column: Category) -> Value:
    """Look cells up, in float32, with `column.missing` for a category that is missing or new."""
    names, codes = list(column.code_of), np.arange(len(column.code_of))
    if column.family in (values.TEXT, values.BYTES) or _has_long_numbers(names):
        form = {values.TEXT: "", values.BYTES: ", in hexadecimal"}.get(
            str(column.family), f", the digits of the {_UNITS.get(column.family, 'number')}"
        )
        cells = graph.input(column.name, object, ["rows"], f"string{form}")
        keys: dict[str, Any] = {"keys_strings": names}
    else:
        cells, numbers = _floats(graph, column), np.array(names, np.float64)
        if column.has_rounded_names:  # as `names.as_rounded_text`
            cells = cells / _DAY if column.family in _DATES else cells
            is_whole = cells.equals(cells.op("Floor"))
            cells = cells.cast(FLOAT).cast(DOUBLE).replaced(is_whole, cells)
            numbers = np.where(numbers % 1, numbers.astype(np.float32), numbers)
        elif column.family == values.NUMBER:  # a fraction is also known after float32
            numbers = np.union1d(numbers, numbers[numbers % 1 != 0].astype(np.float32))
            codes = np.fmax(column.encode(pa.array(numbers), "the model"), -1)
        keys = {"keys_tensor": numbers}
    found = cells.op("LabelEncoder", **keys, values_int64s=codes.astype(int).tolist()).cast(FLOAT)
    return found.replaced(found < np.float32(0), np.float32(column.missing))


def _has_long_numbers(names: list[str]) -> bool:
    """Whether float64 could take one for another."""
    numbers = np.array(names, np.float64)
    is_long = np.isfinite(numbers) & (np.abs(numbers) >= 2**53)
    return bool(is_long.any()) or len(np.unique(numbers)) < len(names)


def _calendar(days: Value) -> dict[str, Value]:
    """As `calendar_parts`. It stays in floats, so that NaN passes through."""
    seconds = (days * _DAY).op("Round")
    whole = seconds // _DAY
    day = whole - _START_OF_A_CYCLE
    for days_in_four in (146097.0, 1461.0):  # take whole centuries away, and then whole years
        day -= (day * 4.0 + 3.0) // days_in_four * days_in_four // 4.0
    month = (day * 5.0 + 2.0) // 153.0  # from March on, five months have 153 days
    return {
        "time_of_day": seconds % _DAY,
        "weekday": (whole + 3.0) % 7.0,
        "day_of_month": day - (month * 153.0 + 2.0) // 5.0 + 1.0,
        "month": (month + 2.0) % 12.0 + 1.0,
    }
