"""Columns of categories: a few as they are, and many with orders that trees can split on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import names, values
from ..profile import ColumnProfile
from .column import Column

RANKS = ("rank", "rare_rank")
# A category of one row counts as missing. That teaches the trees what to do with new ones, and
# keeps what only one row has out of the model file.
FEWEST_ROWS_A_CATEGORY = 2


@dataclass(frozen=True)
class Category(Column):
    """A value's feature is its code: its position in `categories`.

    Attributes
    ----------
    categories : their names, from `names.as_text`
    is_open : whether new categories are the rule
    has_rounded_names : in older models, all but text and integers are named after their float32
    """

    kind = "category"
    categories: pa.Array = field(default_factory=lambda: pa.array([], pa.large_string()))
    is_open: bool = False
    has_rounded_names: bool = False

    @classmethod
    def claim(cls, name: str, profile: ColumnProfile) -> Column | None:
        if profile.categories is None:
            return None
        kept = profile.categories.filter(profile.counts >= FEWEST_ROWS_A_CATEGORY).sort()
        return Category(name, profile.family, kept, profile.is_open) if len(kept) else None

    def converted(self, array: pa.Array, family: str, where: str) -> pa.Array:
        """Find dates among categories that are all ISO 8601 text."""
        if (family, self.family) != (values.DATE, values.TEXT) or self._days is None:
            return super().converted(array, family, where)
        found = pc.index_in(names.as_text(array), value_set=names.as_text(self._days))
        return self.categories.take(found).fill_null("")

    @cached_property
    def _days(self) -> pa.Array | None:
        return values.as_dates(self.categories, values.DATE)

    def numbers(self, array: pa.Array, where: str) -> np.ndarray:
        names.check_not_rounded(array, self.categories, f"Column {self.name!r} in {where}")
        return values.by_value(array, self._codes, null=self.missing)

    def encode_cell(self, cell: Any) -> float | None:
        if type(cell) is not str or self.family != values.TEXT:
            return None
        return self.code_of.get(cell.encode(errors="backslashreplace").decode(), self.missing)

    @cached_property
    def code_of(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.categories.to_pylist())}

    def _codes(self, array: pa.Array) -> np.ndarray:
        """Look cells up by their hashes, since Arrow would hash all categories at every call."""
        hashes = names.hashes(names.as_rounded_text(array) if self.has_rounded_names else array)
        (known, their_codes), order = self._by_hash, hashes.argsort()
        at = np.empty_like(order)
        at[order] = known.searchsorted(hashes[order])  # in order, the search stays in the cache
        codes = np.where(known[at] == hashes, their_codes[at], np.float32("nan"))
        if pa.types.is_floating(getattr(array.type, "value_type", array.type)) and self._of_float32:
            numbers = values.as_numbers(array)
            new = np.isnan(codes) & ~np.isnan(numbers)
            codes[new] = [self._of_float32.get(number, np.nan) for number in numbers[new].tolist()]
        return np.fmax(codes, np.float32(self.missing))

    @cached_property
    def _by_hash(self) -> tuple[np.ndarray, np.ndarray]:
        """The categories' rising hashes and their codes, with an entry to end any search."""
        order = (hashes := names.hashes(self.categories)).argsort()
        return np.append(hashes[order], ~np.uint64(0)), np.append(order, np.nan).astype(np.float32)

    @cached_property
    def _of_float32(self) -> dict[float, float]:
        """Codes for fractions that have been through float32, where only one becomes that float."""
        codes: dict[float, float] = {}
        for code in pc.indices_nonzero(pc.match_substring(self.categories, ".")).to_pylist():
            if (number := float(np.float32(self.categories[code].as_py()))) % 1:
                codes[number] = np.nan if number in codes else code
        return codes

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"categories": self.categories.to_pylist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        categories = pa.array(stored["categories"], pa.large_string())
        return super().from_json(stored | {"categories": categories})


@dataclass(frozen=True)
class Identifier(Category):
    """An ID whose rows share their class. The trees never see it, and the model remembers it."""

    kind = "identifier"

    @property
    def missing(self) -> float:
        return -1

    def features(self, array: pa.Array, where: str) -> Iterable[np.ndarray]:
        yield np.full(len(array), self.missing, np.float32)

    def encode_cell(self, cell: Any) -> float | None:
        return self.missing


@dataclass(frozen=True)
class RankedCategory(Category):
    """Too many categories for XGBoost to split on as they are. `with_ranks` ranks them.

    `ranks` is `RANKS` x categories: each one's position in that order, or -1. It has no rows if
    the categories say nothing about the class.
    """

    kind = "ranked_category"
    ranks: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.int32))

    @property
    def derived_names(self) -> tuple[str, ...]:
        return RANKS[: len(self.ranks)]

    @property
    def missing(self) -> float:
        """A single NaN would double the size of XGBoost's matrix, and these columns have some."""
        return -1

    def derive(self, encoded: np.ndarray) -> Iterable[np.ndarray]:
        codes = encoded.astype(np.intp)
        return (table[codes] for table in self.rank_tables)

    @cached_property
    def rank_tables(self) -> np.ndarray:
        """`ranks` with one more entry at the end, for the code -1."""
        return np.pad(self.ranks, ((0, 0), (0, 1)), constant_values=-1).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"ranks": self.ranks.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        ranks = np.array(stored["ranks"], np.int32).reshape(-1, len(stored["categories"]))
        return replace(super().from_json(stored), ranks=ranks)
