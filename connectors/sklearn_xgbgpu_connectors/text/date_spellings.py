"""The ways in which people spell a date or a time of day.

pandas guesses no format for 1/31/24 or 3:05 PM, and without one it decides the order of day and
month cell by cell. So it parses only with a format that the user gives.
"""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .patterns import LETTER, groups, is_filled, matches

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r"(?P<zone>z|utc|gmt|(?P<east>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)"
_DAY = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    rf"(?P<a>\d{{4}}|\d\d?|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    rf"(?P<b>\d\d?|{_MONTH})(?:st|nd|rd|th)?(?P<mark2>[-/., ]) ?(?P<c>\d{{4}}|\d\d?)"
)
_DATE = rf"(?P<day>{_DAY})(?:(?:t|,? ){_CLOCK} ?{_ZONE}?)?"
_YEAR = r"(?:19|20)\d\d"
# Meant as a date, whether or not it can be read without a format.
DATE_LIKE = (
    rf"(?:{LETTER}{{2,10}},? )?(?:{_YEAR}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]{_YEAR}"
    rf"|\d\d?\.?[- ](?:de )?{LETTER}{{3,10}}\.?[- ](?:de )?{_YEAR})(?:[T ,:]+\d.{{0,24}})?"
    r"|[0-3]\d[-/][0-3]\d[-/]\d\d"
)
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
# What may be read as a date or a time. Matching is fast, and parsing is slow.
MAYBE_DATE, MAYBE_TIME = rf"(?i:{_DAY}.*)|{DATE_LIKE}", r"\d\d?:.*"


class Dates(NamedTuple):
    """Each cell's instant under both readings of 01/02/2024. For most spellings they agree."""

    day_first: np.ndarray
    month_first: np.ndarray
    has_clock: np.ndarray
    has_zone: np.ndarray


def parse_dates(cells: pa.Array, date_format: str | None) -> Dates:
    """Read cells by `date_format`, and those that do not fit it by the usual spellings."""
    dates = _usual_dates(cells)
    if date_format is None:
        return dates
    given = formatted_dates(cells, date_format)
    fits = ~np.isnat(given)
    return Dates(
        np.where(fits, given, dates.day_first),
        np.where(fits, given, dates.month_first),
        np.where(fits, given != given.astype("M8[D]"), dates.has_clock),
        np.where(fits, "%z" in date_format.lower(), dates.has_zone),
    )


def formatted_dates(cells: pa.Array, date_format: str) -> np.ndarray:
    # pandas would read "now" and "today" whatever the format.
    texts = pc.if_else(matches(cells, r".*\d.*"), cells, None).to_pandas()
    parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    return np.asarray(parsed.dt.tz_localize(None).to_numpy("M8[us]"))


def parse_times(cells: pa.Array) -> pa.Array:
    clock = _clock(groups(pc.ascii_lower(cells), _CLOCK))
    return pa.array(clock.view(np.int64), pa.time64("us"), mask=np.isnat(clock))


def _usual_dates(cells: pa.Array) -> Dates:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601 needs no regular expression
            instants = np.asarray(cells.cast(pa.timestamp("us", zone)))
            has_clock = np.asarray(pc.binary_length(cells).fill_null(0)) > len("2024-01-31")
            return Dates(instants, instants, has_clock, np.full(len(cells), bool(zone)))
    part = groups(pc.ascii_lower(cells), _DATE)
    ahead = 60 * _number(part["zone_hour"]) + _number(part["zone_minute"])
    shift = _clock(part) - np.where(matches(part["east"], "-"), -ahead, ahead).astype("m8[m]")
    days = part["day"].fill_null("").dictionary_encode()
    readings = pa.array(map(_days, days.dictionary.to_pylist()), pa.list_(pa.date32(), 2))
    day_first, month_first = np.asarray(readings.take(days.indices).flatten()).reshape(-1, 2).T
    has_clock, has_zone = is_filled(part["hour"]), is_filled(part["zone"])
    return Dates(day_first + shift, month_first + shift, has_clock, has_zone)


@lru_cache(2**14)
def _days(text: str) -> tuple[date | None, date | None]:
    """Read a day with the day first, and with the month first."""
    if not (found := re.fullmatch(_DAY, text)):
        return None, None
    a, mark, b, mark2, c = found.groups()
    is_numeric = (a + b).isdecimal()
    if is_numeric and (mark != mark2 or mark == " "):
        return None, None
    if len(a) == 4 and a.isdecimal():
        return (_day(a, b, c),) * 2
    # 24-08-17 may have its year at either end, and 1.2.10 is a version.
    if len(c) == 2 and (not is_numeric or mark == "/" or (mark == "." and len(a + b) == 4)):
        c = ("20" if c < "69" else "19") + c  # as strptime has it
    if is_numeric and mark != ".":
        return _day(c, b, a), _day(c, a, b)
    return (_day(c, a, b) if a.isalpha() else _day(c, b, a),) * 2


def _day(year: str, month: str, day: str) -> date | None:
    with suppress(ValueError):
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return date(int(year), number, int(day)) if len(year) == 4 > len(day) else None
    return None


def _number(texts: pa.Array) -> np.ndarray:
    return np.asarray(pc.if_else(is_filled(texts), texts, "0").cast(pa.float64()))


def _clock(part: dict[str, pa.Array]) -> np.ndarray:
    """Read the time since midnight, which is zero where a date stands alone."""
    hour, minute, second = (_number(part[name]) for name in ("hour", "minute", "second"))
    has_half = is_filled(part["half"])
    exists = (hour < np.where(has_half, 13, 24)) & (minute < 60) & (second < 60)
    hour = np.where(has_half, hour % 12 + 12 * matches(part["half"], "pm"), hour)
    clock = np.round(1e6 * (3600 * hour + 60 * minute + second)).astype("m8[us]")
    return np.where(exists & np.asarray(part["hour"].is_valid()), clock, np.array("NaT", "m8[us]"))
