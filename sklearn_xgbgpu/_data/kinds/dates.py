"""Dates, with the parts that repeat, which thresholds on the date itself cannot express."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sklearn_xgbgpu_connectors.errors import DataError

from .. import values
from ..profile import ColumnProfile, text_as_dates
from .column import Column

# How many days the training rows must span for a part to have come round twice.
_SHORTEST_SPANS = {"time_of_day": 2, "weekday": 14, "day_of_month": 60, "month": 700}
_DAYS_A_CYCLE = 146_097


@dataclass(frozen=True)
class Date(Column):
    """Days since `origin`, which is subtracted so that float32 can tell seconds apart."""

    kind = "date"
    origin: float = 0.0
    calendar_parts: tuple[str, ...] = ()

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> Column | None:
        if not profile.is_date:
            return None
        span = profile.largest - profile.smallest
        parts = [part for part, shortest in _SHORTEST_SPANS.items() if span >= shortest]
        parts = [part for part in parts if profile.has_times or part != "time_of_day"]
        return cls(name, profile.date_family, float(np.floor(profile.smallest)), tuple(parts))

    @property
    def derived_names(self) -> tuple[str, ...]:
        return self.calendar_parts

    def converted(self, array: pa.Array, family: str, where: str) -> pa.Array:
        if family != values.TEXT:
            return super().converted(array, family, where)
        what = f"Column {self.name!r} was {self.family} in training but"
        return iso_dates(array, what, where, [str(self.family)])

    def numbers(self, array: pa.Array, where: str) -> np.ndarray:
        return values.as_numbers(array) - self.origin

    def derive(self, encoded: np.ndarray) -> Iterable[np.ndarray]:
        days = encoded.astype(np.float64) + self.origin
        return calendar_parts(days, self.calendar_parts) if self.calendar_parts else ()

    def encode_cell(self, cell: Any) -> float | None:
        if type(cell) is str and cell.isascii():
            date = values.as_dates(pa.array([cell], pa.large_string()), str(self.family))
            return None if date is None else float(values.as_numbers(date)[0]) - self.origin
        if type(cell) is pd.Timestamp and self.family == values.DATE and cell.tz is None:
            ticks = float(cell.asm8.view(np.int64))
            return ticks / values.TICKS_PER_SECOND[cell.unit] / 86400 - self.origin
        return None


def iso_dates(text: pa.Array, what: str, where: str, families: Sequence[str]) -> pa.Array:
    """Read ISO 8601 text as dates of one of these families, or name the first cell that is none."""
    for family in families:
        if (dates := text_as_dates(text, family)) is not None:
            return dates
    family = next((each for each in families if text_as_dates(text[:1], each)), families[0])
    while len(text) > 1:
        half = len(text) // 2
        text = text[:half] if text_as_dates(text[:half], family) is None else text[half:]
    form = "with a zone: 2024-03-01T09:30:00Z"
    if family == values.DATE:
        form = "without a zone: 2024-03-01 or 2024-03-01T09:30:00"
    raise DataError(
        f"{what} is text in {where}, such as {values.first_value(text)}. Convert it to dates, or "
        f"write it in ISO 8601 {form}."
    )


def calendar_parts(days: np.ndarray, names: Sequence[str]) -> Iterator[np.ndarray]:
    """Split days since 1970: seconds since midnight, Monday as 0, and the others from 1."""
    is_missing = np.isnan(days)
    seconds = np.rint(np.where(is_missing, 0, days) * 86400).astype(int)
    whole = seconds // 86400
    in_cycle = whole - whole // _DAYS_A_CYCLE * _DAYS_A_CYCLE
    for name in names:
        part = seconds - whole * 86400 if name == "time_of_day" else _calendar()[name][in_cycle]
        yield np.where(is_missing, np.nan, part) if is_missing.any() else part


@cache
def _calendar() -> dict[str, np.ndarray]:
    """Tabulate the parts of each day in the 400 years after which the calendar repeats."""
    days = np.arange(_DAYS_A_CYCLE)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    return {
        "weekday": ((days + 3) % 7).astype(np.float32),
        "day_of_month": (days - months.astype("datetime64[D]").astype(int) + 1).astype(np.float32),
        "month": (months.astype(int) % 12 + 1).astype(np.float32),
    }
