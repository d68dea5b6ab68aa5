"""The ways in which people spell a date or a time of day.

pandas guesses no format for 1/31/24 or 3:05 PM, and without one it decides the order of day and
month cell by cell. So it parses only with a format that the user gives.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .patterns import LETTER, groups, is_filled, matches

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r"(?P<zone>z|utc|gmt|(?P<east>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)"
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    rf"(?P<a>\d{{4}}|\d\d?|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    rf"(?P<b>\d\d?|{_MONTH})(?:st|nd|rd|th)?(?P<mark2>[-/., ]) ?(?P<c>\d{{4}}|\d\d?)"
    rf"(?:(?:t|,? ){_CLOCK} ?{_ZONE}?)?"
)
_YEAR = r"(?:19|20)\d\d"
# Meant as a date, whether or not it can be read without a format.
DATE_LIKE = (
    rf"(?:{LETTER}{{2,10}},? )?(?:{_YEAR}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]{_YEAR}"
    rf"|\d\d?\.?[- ](?:de )?{LETTER}{{3,10}}\.?[- ](?:de )?{_YEAR})(?:[T ,:]+\d.{{0,24}})?"
    r"|[0-3]\d[-/][0-3]\d[-/]\d\d"
)
ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
ROUGHLY = r".*\d\D.*\d.*"
ROUGHLY_A_TIME = r"\d\d?:.*"
_NO_DATE, _NO_TIME = np.datetime64("NaT", "us"), np.timedelta64("NaT", "us")


@dataclass(frozen=True)
class Dates:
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
    (a, a_width), (b, b_width), (c, c_width) = (_field(part[name]) for name in "abc")
    is_dotted, is_slashed = (matches(part["mark"], mark) for mark in (r"\.", "/"))
    is_numeric = (a_width > 0) & (b_width > 0)
    has_one_mark = np.asarray(pc.equal(part["mark"], part["mark2"]).fill_null(False))
    # 24-08-17 may have its year at either end, and 1.2.10 is a version.
    may_be_short = ~is_numeric | is_slashed | (is_dotted & (a_width == 2) & (b_width == 2))
    ends_in_year = ((c_width == 4) | ((c_width == 2) & may_be_short)) & (a_width < 4)
    year = np.where(c_width == 4, c, c + np.where(c < 69, 2000, 1900))  # as strptime has it
    ymd = _days(a, b, c, (a_width == 4) & (c_width < 4))
    dmy = _days(year, b, a, ends_in_year & (a_width > 0))
    mdy = _days(year, a, b, ends_in_year & (b_width > 0))
    settled = np.select([a_width == 4, a_width == 0], [ymd, mdy], dmy)
    is_open = is_numeric & (a_width < 4) & ~is_dotted

    ahead = 3600 * _number(part["zone_hour"]) + 60 * _number(part["zone_minute"])
    shift = _clock(part) - _duration(np.where(matches(part["east"], "-"), -ahead, ahead))
    shift[is_numeric & ~(has_one_mark & ~matches(part["mark"], " "))] = _NO_TIME
    return Dates(
        settled + shift,
        np.where(is_open, mdy, settled) + shift,
        is_filled(part["hour"]),
        is_filled(part["zone"]),
    )


def _number(texts: pa.Array) -> np.ndarray:
    return np.asarray(pc.if_else(is_filled(texts), texts, "0").cast(pa.float64()))


def _field(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Read a part of a date: its value, and its count of digits, which is 0 for a name."""
    month = pc.index_in(pc.utf8_slice_codeunits(texts, 0, 3), pa.array(_MONTHS))
    digits = pc.if_else(month.is_valid(), "", texts).fill_null("")
    value = _number(digits).astype(int) + np.asarray(month.fill_null(-1)) + 1
    return value, np.asarray(pc.binary_length(digits))


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray, applies: np.ndarray) -> np.ndarray:
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(applies & exists, days.astype("M8[us]"), _NO_DATE)


def _clock(part: dict[str, pa.Array]) -> np.ndarray:
    """Read the time since midnight, which is zero where a date stands alone."""
    hour, minute, second = (_number(part[name]) for name in ("hour", "minute", "second"))
    has_half = is_filled(part["half"])
    exists = (hour < np.where(has_half, 13, 24)) & (minute < 60) & (second < 60)
    hour = np.where(has_half, hour % 12 + 12 * matches(part["half"], "pm"), hour)
    clock = _duration(3600 * hour + 60 * minute + second)
    return np.where(exists & np.asarray(part["hour"].is_valid()), clock, _NO_TIME)


def _duration(seconds: np.ndarray) -> np.ndarray:
    return np.asarray(np.round(seconds * 1e6).astype(np.int64).view("m8[us]"))
