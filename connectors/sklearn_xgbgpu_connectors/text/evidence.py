"""What a column's cells could be. It stays small however many there are, and merges over files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import date_spellings as dates
from . import number_spellings as numbers
from .options import TextOptions
from .patterns import is_filled, matches, present

_MOST_KEPT = 8


class Trait(Enum):
    VALUE = auto()
    # A value is one of these five.
    NUMBER = auto()
    WITH_UNIT = auto()
    DATE_LIKE = auto()
    TIME = auto()
    WORD = auto()

    BOOLEAN = auto()
    INTEGER = auto()
    PLAIN_INTEGER = auto()
    CODE = auto()
    DOTTED = auto()  # 10.20.300
    DOT_GROUPS = auto()  # 1.200.300, which may be a code too
    # Only this decimal mark makes it a number.
    POINT = auto()
    COMMA = auto()
    UNCLEAR = auto()  # 1,234 or 1.234
    UNCLEAR_POINT = auto()

    DATE = auto()
    ISO = auto()
    # Only this order makes it a date.
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    CLOCK = auto()
    ZONE = auto()


CLASSES = {Trait.NUMBER, Trait.WITH_UNIT, Trait.DATE_LIKE, Trait.TIME, Trait.WORD}
_Masks = dict[Trait, np.ndarray]


class Evidence:
    def __init__(self) -> None:
        self.counts: Counter[Trait] = Counter()
        # A few distinct values of each of the `CLASSES`, and the numbers' "units" and "widths".
        self.samples: defaultdict[Trait | str, list[Any]] = defaultdict(list)

    def add(self, cells: pa.Array, options: TextOptions) -> None:
        """Count the traits of more cells."""
        written, counts = pc.value_counts(cells).flatten()
        values = present(written, options.missing_values or (), with_markers=False)
        values, counts = values.drop_null(), np.asarray(counts.filter(values.is_valid()))
        for trait, mask in self._traits(values, options.date_format).items():
            self.counts[trait] += int(counts[mask].sum())
            if trait in CLASSES:
                some = values.take(np.flatnonzero(mask)[:_MOST_KEPT])
                self._keep(trait, (text[:80] for text in some.to_pylist()))
            if trait is Trait.NUMBER:
                self._keep("widths", pc.binary_length(values).filter(mask).unique().to_pylist())

    def update(self, other: "Evidence") -> None:
        self.counts += other.counts
        for key, samples in other.samples.items():
            self._keep(key, samples)

    def _keep(self, key: Trait | str, samples: Iterable[Any]) -> None:
        self.samples[key] = list(dict.fromkeys([*self.samples[key], *samples]))[:_MOST_KEPT]

    def _traits(self, values: pa.Array, date_format: str | None) -> _Masks:
        masks: _Masks = defaultdict(partial(np.zeros, len(values), bool))

        def examine(which: np.ndarray, traits_of: Callable[[pa.Array], _Masks]) -> None:
            for trait, mask in traits_of(values.filter(which)).items() if which.any() else ():
                masks[trait][which] |= mask

        masks[Trait.VALUE] = everything = np.ones(len(values), bool)
        examine(is_plain := matches(values, numbers.PLAIN), _plain_traits)
        date_traits = partial(_date_traits, date_format=date_format)
        if not is_plain.all():
            # Matching is fast and parsing is slow, so most text is only matched.
            masks[Trait.BOOLEAN] = matches(values, "(?i:true|false)")
            examine(~is_plain & matches(values, numbers.NUMBER_LIKE), self._number_traits)
            examine(matches(values, dates.MAYBE_TIME), _time_traits)
            examine(matches(values, dates.MAYBE_DATE), date_traits)
        # 20240131 is a date only by a format. Trying one on a whole column of amounts is slow.
        if date_format and not np.isnat(dates.formatted_dates(values[:256], date_format)).all():
            examine(everything, date_traits)
        masks[Trait.WORD] = ~np.logical_or.reduce([masks[trait] for trait in CLASSES])
        examine(masks[Trait.WORD], lambda words: {Trait.DOTTED: matches(words, r"\d+(\.\d+){2,}")})
        return masks

    def _number_traits(self, values: pa.Array) -> _Masks:
        digits, units, _ = numbers.split_numbers(values)
        has_unit = is_filled(units) & is_filled(digits)
        self._keep("units", units.filter(has_unit).unique()[:_MOST_KEPT].to_pylist())
        point, comma = (matches(digits, numbers.SPELLINGS[mark]) for mark in ".,")
        is_unclear = matches(digits, numbers.UNCLEAR)
        return {
            Trait.NUMBER: is_filled(digits) & ~has_unit,
            Trait.WITH_UNIT: has_unit,
            Trait.INTEGER: matches(values, r"[-+]?\d+"),
            Trait.CODE: matches(digits, numbers.CODE),
            Trait.DOTTED: matches(digits, numbers.PAIRS),
            Trait.DOT_GROUPS: matches(values, r"\d+(\.\d{3}){2,}"),
            Trait.POINT: point & ~comma,
            Trait.COMMA: comma & ~point,
            Trait.UNCLEAR: is_unclear,
            Trait.UNCLEAR_POINT: is_unclear & matches(digits, r".*\..*"),
        }


def _plain_traits(values: pa.Array) -> _Masks:
    has_point = np.asarray(pc.match_substring(values, "."))
    is_unclear = matches(values, numbers.UNCLEAR) if has_point.any() else has_point
    return {
        Trait.NUMBER: np.ones(len(values), bool),
        Trait.POINT: has_point & ~is_unclear,
        **dict.fromkeys([Trait.INTEGER, Trait.PLAIN_INTEGER], ~has_point),
        **dict.fromkeys([Trait.UNCLEAR, Trait.UNCLEAR_POINT], is_unclear),
    }


def _time_traits(values: pa.Array) -> _Masks:
    return {Trait.TIME: np.asarray(dates.parse_times(values).is_valid())}


def _date_traits(values: pa.Array, date_format: str | None) -> _Masks:
    parsed = dates.parse_dates(values, date_format)
    day_first, month_first = ~np.isnat(parsed.day_first), ~np.isnat(parsed.month_first)
    is_date = day_first | month_first
    return {
        Trait.DATE_LIKE: is_date | matches(values, dates.DATE_LIKE),
        Trait.DATE: is_date,
        Trait.ISO: is_date & matches(values, dates.ISO),
        Trait.DAY_FIRST: day_first & ~month_first,
        Trait.MONTH_FIRST: month_first & ~day_first,
        Trait.CLOCK: is_date & parsed.has_clock,
        Trait.ZONE: is_date & parsed.has_zone,
    }
