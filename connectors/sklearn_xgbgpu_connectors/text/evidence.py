"""What a column's cells could be. It stays small however many there are, and merges over files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import dates, numbers
from .blocks import NESTED
from .options import TextOptions
from .patterns import is_filled, matches

# Missing among numbers and dates. In text they are values: NA is Namibia, and None may be a class.
_MARKERS = pa.array(["na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n"])
_MOST_KEPT = 8


class Trait(Flag):
    MARKER = auto()
    NESTED = auto()
    BOOLEAN = auto()
    TIME = auto()

    NUMBER_LIKE = auto()
    PLAIN = auto()
    DIGITS = auto()
    # Digits that a number would lose: leading zeros, or more than an integer holds.
    CODE = auto()
    # A whole number that a float would change.
    LONG = auto()
    INTEGER = auto()
    UNIT = auto()
    # It reads as a number with a decimal point; with a decimal comma; differently with each.
    POINT = auto()
    COMMA = auto()
    TWO_NUMBERS = auto()
    HAS_POINT = auto()

    DATE_LIKE = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    TWO_DATES = auto()
    CLOCK = auto()
    ZONE = auto()


@dataclass(frozen=True)
class Cells:
    """Those of a column that have the same traits."""

    traits: Trait
    count: int
    examples: tuple[str, ...]
    first_place: str

    def __str__(self) -> str:
        return f"{self.examples[0][:60]!r} {self.first_place}"


@dataclass
class Evidence:
    cells: dict[Trait, Cells] = field(default_factory=dict)
    units: tuple[str, ...] = ()
    # The lengths of the cells that are all digits.
    widths: set[int] = field(default_factory=set)

    @property
    def present(self) -> list[Cells]:
        return [cells for cells in self.cells.values() if Trait.MARKER not in cells.traits]

    def add(self, cells: pa.Array, options: TextOptions, place: Callable[[int], str]) -> None:
        """`place` says where a row is, for messages."""
        written, counts = pc.value_counts(cells).flatten()
        is_present = (values := trimmed(written, options)).is_valid()
        written, values, counts = (array.filter(is_present) for array in (written, values, counts))
        traits, counts = self._traits(values, options.date_format), np.asarray(counts)
        for first in np.sort(np.unique(traits, return_index=True)[1]):
            alike = np.flatnonzero(traits == traits[first])
            examples = _first_few(text[:80] for text in values.take(alike[:_MOST_KEPT]).to_pylist())
            where = place(pc.index(cells, written[first]).as_py())
            self._add(Cells(Trait(int(traits[first])), int(counts[alike].sum()), examples, where))

    def update(self, other: "Evidence") -> None:
        for cells in other.cells.values():
            self._add(cells)
        self.units = _first_few([*self.units, *other.units])
        self.widths |= other.widths

    def _add(self, new: Cells) -> None:
        if old := self.cells.get(new.traits):
            examples = _first_few([*old.examples, *new.examples])
            new = Cells(new.traits, old.count + new.count, examples, old.first_place)
        self.cells[new.traits] = new

    def _traits(self, values: pa.Array, date_format: str | None) -> np.ndarray:
        is_plain, is_digits = matches(values, numbers.PLAIN), pc.ascii_is_decimal(values)
        self.widths.update(pc.binary_length(values.filter(is_digits)).unique().to_pylist())
        traits = _bitmask({Trait.DIGITS: np.asarray(is_digits)})

        def examine(which: np.ndarray, traits_of: Callable[[pa.Array], np.ndarray]) -> None:
            if which.any():
                traits[which] |= traits_of(values.filter(which))

        examine(is_plain, _plain_traits)
        if not is_plain.all():
            # Matching is fast and parsing is slow, so most text is only matched.
            examine(~is_plain, _word_traits)
            examine(~is_plain & matches(values, numbers.NUMBER_LIKE), self._number_traits)
            examine(matches(values, dates.ROUGHLY_A_TIME), _time_traits)
            may_be_date = ~is_plain & matches(values, dates.ROUGHLY)
            examine(may_be_date, partial(_date_traits, date_format=date_format))
        # 20240131 is a date only by a format. Trying one on a whole column of amounts is slow.
        if date_format and not np.isnat(dates.formatted_dates(values[:256], date_format)).all():
            traits |= _date_traits(values, date_format)
        return traits

    def _number_traits(self, values: pa.Array) -> np.ndarray:
        digits, units, _ = numbers.split_numbers(values)
        has_unit = is_filled(units) & is_filled(digits)
        new_units = units.filter(has_unit).unique()[:_MOST_KEPT].to_pylist()
        self.units = _first_few([*self.units, *new_units])
        point, comma = (matches(digits, numbers.SPELLINGS[mark]) for mark in ".,")
        return _bitmask(
            {
                Trait.NUMBER_LIKE: is_filled(digits),
                Trait.CODE: matches(digits, r"0\d.*|\d{19,}"),
                Trait.LONG: numbers.are_long(digits),
                Trait.INTEGER: matches(values, r"[-+]?\d+"),
                Trait.UNIT: has_unit,
                Trait.POINT: point,
                Trait.COMMA: comma,
                Trait.TWO_NUMBERS: point & comma & matches(digits, ".*[.,].*"),
                Trait.HAS_POINT: matches(digits, r".*\..*"),
            }
        )


def trimmed(cells: pa.Array, options: TextOptions) -> pa.Array:
    """Without spaces at the ends, and with null for what is empty or declared to be missing."""
    cells = pc.utf8_trim_whitespace(cells)
    missing = pa.array(["", *(text.strip() for text in options.missing_values or ())])
    return pc.if_else(pc.is_in(cells, missing), None, cells)


def is_marker(cells: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(cells), _MARKERS)


def _first_few(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))[:_MOST_KEPT]


def _bitmask(masks: dict[Trait, np.ndarray]) -> np.ndarray:
    return np.asarray(np.bitwise_or.reduce([mask * trait.value for trait, mask in masks.items()]))


def _plain_traits(values: pa.Array) -> np.ndarray:
    has_point = np.asarray(pc.match_substring(values, "."))
    may_be_grouped = matches(values, numbers.PLAIN_OR_GROUPED) if has_point.any() else has_point
    return _bitmask(
        {
            Trait.PLAIN | Trait.NUMBER_LIKE | Trait.POINT: np.ones(len(values), bool),
            Trait.LONG: numbers.are_long(values),
            Trait.INTEGER: ~has_point,
            Trait.COMMA: ~has_point | may_be_grouped,
            Trait.TWO_NUMBERS: may_be_grouped,
            Trait.HAS_POINT: has_point,
        }
    )


def _word_traits(values: pa.Array) -> np.ndarray:
    return _bitmask(
        {
            Trait.MARKER: np.asarray(is_marker(values)),
            Trait.NESTED: np.asarray(pc.equal(values, NESTED)),
            Trait.BOOLEAN: matches(values, "(?i:true|false)"),
        }
    )


def _time_traits(values: pa.Array) -> np.ndarray:
    return _bitmask({Trait.TIME: np.asarray(dates.parse_times(values).is_valid())})


def _date_traits(values: pa.Array, date_format: str | None) -> np.ndarray:
    parsed = dates.parse_dates(values, date_format)
    day_first, month_first = ~np.isnat(parsed.day_first), ~np.isnat(parsed.month_first)
    is_date = day_first | month_first
    return _bitmask(
        {
            Trait.DATE_LIKE: is_date | matches(values, dates.DATE_LIKE),
            Trait.DAY_FIRST: day_first,
            Trait.MONTH_FIRST: month_first,
            Trait.TWO_DATES: day_first & month_first & (parsed.day_first != parsed.month_first),
            Trait.CLOCK: is_date & parsed.has_clock,
            Trait.ZONE: is_date & parsed.has_zone,
        }
    )
