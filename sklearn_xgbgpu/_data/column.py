"""One input column, and the features that it becomes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklearn_xgbgpu_connectors.errors import DataError

from . import calendar, names, values

RANKS = ("rank", "rare_rank")
# Up to here, a call costs more than its rows do.
_FEW_ROWS = 8


@dataclass(frozen=True)
class Column:
    """It becomes one feature, and more if it has ranks or calendar parts."""

    name: str
    # None if the trees do not read its value: it is free text or a vector, or training saw none.
    family: str | None = values.NUMBER
    # Subtracted from dates, so that float32 can tell seconds apart.
    origin: float = 0.0
    # In alphabetical order, but for those that a warm start added. A code is a position.
    categories: pa.Array | None = None
    # For large columns: the categories' positions in each order of `RANKS`, or -1.
    # It has no rows if the categories say nothing about the class.
    ranks: np.ndarray | None = None
    calendar_parts: tuple[str, ...] = ()
    # Whether new categories are the rule, as in a column of IDs or of free text.
    is_open: bool = False
    # In older models, categories other than text and integers are named after their float32.
    has_rounded_names: bool = False
    # Of a vector whose numbers are features.
    width: int = 0

    @cached_property
    def derived_names(self) -> tuple[str, ...]:
        if self.width:
            return tuple(map(str, range(self.width)))
        return self.calendar_parts if self.ranks is None else RANKS[: len(self.ranks)]

    @property
    def is_large(self) -> bool:
        """Whether it has too many categories for XGBoost to split on them as they are."""
        return self.ranks is not None

    @property
    def is_plain_number(self) -> bool:
        return self.family == values.NUMBER and self.categories is None

    @property
    def missing(self) -> float:
        """A single NaN would double the size of XGBoost's matrix, and large columns have some."""
        return -1 if self.is_large or self.family is None else np.nan

    def encode(self, array: pa.Array, where: str) -> np.ndarray:
        what = f"Column {self.name!r} in {where}"
        family = self.family and values.family_of(array, what)
        if family not in (None, self.family) and values.decoded(array).is_valid().true_count:
            if (converted := self._converted(array, family, where)) is None:
                raise DataError(
                    f"Column {self.name!r} was {self.family} in training but is {family} in "
                    f"{where} (first value {values.first_value(array)}). Convert it to the type "
                    "of training."
                )
            array, family = converted, self.family
        if family is None or family != self.family:
            return np.full(len(array), self.missing, np.float32)
        if self.categories is not None:
            names.check_not_rounded(array, self.categories, what)
            return np.fmax(self._codes(array), np.float32(self.missing))
        numbers = values.as_numbers(array)
        return numbers - self.origin if self.origin else numbers

    def _converted(self, array: pa.Array, family: str | None, where: str) -> pa.Array | None:
        """JSON and the names of folders can hold a date only as text."""
        if family == values.TEXT and self.family in (values.DATE, values.ZONED_DATE):
            if (dates := values.as_dates(array, self.family)) is None:
                raise values.not_dates_error(array, self.family, self.name, where)
            return dates
        if family == values.DATE and self.family == values.TEXT and self._days is not None:
            assert self.categories is not None
            found = pc.index_in(names.as_text(array), value_set=names.as_text(self._days))
            return self.categories.take(found).fill_null("")
        return None

    @cached_property
    def _days(self) -> pa.Array | None:
        return values.as_dates(self.categories, values.DATE)

    def derive(self, encoded: np.ndarray) -> Iterator[np.ndarray]:
        """The features of `derived_names`, from what `encode` gave."""
        if self.calendar_parts:
            yield from calendar.parts(encoded.astype(np.float64) + self.origin, self.calendar_parts)
        elif self.derived_names:
            codes = encoded.astype(np.intp)
            yield from (table[codes] for table in self._rank_tables)

    @cached_property
    def _rank_tables(self) -> np.ndarray:
        """With one more entry at the end, for the code -1."""
        assert self.ranks is not None
        return np.pad(self.ranks, ((0, 0), (0, 1)), constant_values=-1).astype(np.float32)

    @cached_property
    def code_of(self) -> dict[str, int]:
        assert self.categories is not None
        return {name: code for code, name in enumerate(self.categories.to_pylist())}

    def _codes(self, array: pa.Array) -> np.ndarray:
        """NaN for a category that is missing or new."""
        assert self.categories is not None
        if pa.types.is_dictionary(array.type) and len(array.dictionary) < len(array):
            codes = np.append(self._codes(array.dictionary), np.float32("nan"))
            return np.asarray(codes[array.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
        text = (names.as_rounded_text if self.has_rounded_names else names.as_text)(array)
        if len(array) > _FEW_ROWS:
            codes = values.as_numbers(pc.index_in(text, value_set=self.categories))
        else:  # Arrow would hash all the categories again.
            codes = np.array([self.code_of.get(name, np.nan) for name in text.to_pylist()], "f4")
        if pa.types.is_floating(getattr(array.type, "value_type", array.type)) and self._of_float32:
            numbers, codes = values.as_numbers(array), codes.copy()
            new = np.isnan(codes) & ~np.isnan(numbers)
            codes[new] = [self._of_float32.get(number, np.nan) for number in numbers[new].tolist()]
        return codes

    @cached_property
    def _of_float32(self) -> dict[float, float]:
        """Codes for fractions that have been through float32, where only one becomes that float."""
        assert self.categories is not None
        codes: dict[float, float] = {}
        for code in pc.indices_nonzero(pc.match_substring(self.categories, ".")).to_pylist():
            if (number := float(np.float32(self.categories[code].as_py()))) % 1:
                codes[number] = np.nan if number in codes else code
        return codes

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"name": self.name, "family": self.family}
        if self.origin:
            stored["origin"] = self.origin
        if self.categories is not None:
            stored["categories"] = self.categories.to_pylist()
            stored |= {"is_open": self.is_open, "has_rounded_names": self.has_rounded_names}
        if self.ranks is not None:
            stored["ranks"] = self.ranks.tolist()
        if self.calendar_parts:
            stored["calendar_parts"] = self.calendar_parts
        if self.width:
            stored["width"] = self.width
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Column":
        categories, ranks = stored.get("categories"), stored.get("ranks")
        return cls(
            stored["name"],
            stored["family"],
            stored.get("origin", 0.0),
            None if categories is None else pa.array(categories, pa.large_string()),
            None if ranks is None else np.array(ranks, np.int32).reshape(-1, len(categories or ())),
            tuple(stored.get("calendar_parts", ())),
            stored.get("is_open", ranks is not None),
            stored.get("has_rounded_names", categories is not None and stored["family"] != "text"),
            stored.get("width", 0),
        )
