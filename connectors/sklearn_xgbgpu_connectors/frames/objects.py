"""A column of Python objects as Arrow, with every value as it was.

Left to itself, Arrow takes the type from the first value and bends the others to it: a date
strips the time from the rest, and a zone or a nanosecond is dropped.
"""

import datetime as dt
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import DataError

_FLOATS, _FLAGS = float | np.floating, bool | np.bool_
# The first that fits. NumPy's durations are integers too.
_FAMILIES: dict[str, Any] = {
    "duration": dt.timedelta | np.timedelta64,
    "number": int | np.integer | Decimal | _FLOATS | _FLAGS,
    "date": dt.date | np.datetime64 | pd.Period,
    "time": dt.time,
    "text": str,
    "other": object,
}


def from_objects(cells: np.ndarray, what: str) -> pa.Array:
    if pd.api.types.infer_dtype(cells) == "string":
        try:
            return pa.array(cells, from_pandas=True)
        except UnicodeEncodeError:  # the lone surrogates that Python gives for undecodable bytes
            escaped = [
                c.encode(errors="backslashreplace") if isinstance(c, str) else None for c in cells
            ]
            return pa.array(escaped, pa.string())
    cells = np.where(pd.isna(cells), np.array(None), cells)
    kinds = set(map(type, cells)) - {type(None)}
    families = {next(n for n, base in _FAMILIES.items() if issubclass(k, base)) for k in kinds}
    try:
        if families == {"number"}:
            return _numbers(cells, kinds)
        if families in ({"date"}, {"duration"}, {"time"}) and kinds != {dt.date}:
            return _times(cells, what)
        if len(families) > 1:
            raise TypeError(families)
        if np.ndarray in kinds and len({c.dtype for c in cells if hasattr(c, "dtype")}) > 1:
            return pa.array([c.tolist() if hasattr(c, "dtype") else c for c in cells])
        return pa.array(cells)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        names = " and ".join(sorted({kind.__name__ for kind in kinds}))
        raise TypeError(
            f"{what} holds {names} values. Each argument must be all strings, all numbers, all "
            "dates or all flat lists of numbers: convert it, for example with astype(str)."
        ) from error


def check_times_of_day(labels: pa.Array, what: str) -> None:
    """Refuse nanoseconds, which Python's times of day, and so `classes_`, cannot hold."""
    if labels.type == pa.time64("ns") and (labels.drop_null().view("i8").to_numpy() % 1000).any():
        raise DataError(
            f"{what} has times of day with nanoseconds, which Python's cannot hold. Round them to "
            "microseconds, or store them as text or as durations."
        )


def _numbers(cells: np.ndarray, kinds: set[type]) -> pa.Array:
    if all(issubclass(k, _FLAGS) for k in kinds) or all(issubclass(k, _FLOATS) for k in kinds):
        return pa.array(cells)
    if not kinds <= {int, float, Decimal}:
        cells = np.frompyfunc(_plain_number, 1, 1)(cells)
    present = cells[np.not_equal(cells, np.array(None))]
    kinds = set(map(type, present))
    if kinds == {int}:
        for kind in (np.int64, np.uint64):
            if np.iinfo(kind).min <= present.min() and present.max() <= np.iinfo(kind).max:
                return pa.array(cells, pa.from_numpy_dtype(kind))
    elif Decimal not in kinds and all(type(n) is float or abs(n) <= 2**53 for n in present):
        return pa.array(cells, pa.float64())
    if float in kinds and any(type(n) is float and abs(n) >= 2**53 for n in present):
        raise TypeError("Beside exact numbers, a float this long is likely to be a rounded one.")
    return pa.array([n if n is None else Decimal(str(n)) for n in cells])


def _plain_number(number: Any) -> Any:
    if number is None or isinstance(number, Decimal):
        return number
    return float(number) if isinstance(number, _FLOATS) else int(number)


def _times(cells: np.ndarray, what: str) -> pa.Array:
    times = list(map(_plain_time, cells))
    present = [time for time in times if time is not None]
    are_zoned = {getattr(time, "tzinfo", None) is not None for time in present}
    if len(are_zoned) > 1:
        raise DataError(
            f"{what} has values with a time zone and values without. Give all of them one, for "
            "example with pandas.to_datetime(..., utc=True)."
        )
    if isinstance(present[0], dt.time) and are_zoned == {True}:
        raise DataError(f"{what} has times of day with a time zone. Add a date, or drop the zone.")
    array = pa.array(times)
    if any(getattr(time, "nanosecond", 0) for time in present):
        return pa.array(times, pa.timestamp("ns", array.type.tz))
    if any(getattr(time, "nanoseconds", 0) for time in present):
        return pa.array(times, pa.duration("ns"))
    return array


def _plain_time(time: Any) -> Any:
    if isinstance(time, pd.Period):
        return time.start_time
    if isinstance(time, np.datetime64):
        return pd.Timestamp(time)
    if isinstance(time, np.timedelta64):
        return pd.Timedelta(time)
    if isinstance(time, dt.date) and not isinstance(time, dt.datetime):
        return dt.datetime.combine(time, dt.time())
    return time
