"""How a column's cells are written, and the typed values that they are read as."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..source import CellError
from . import date_spellings as dates
from . import number_spellings as numbers
from .blocks import NESTED
from .options import option, to_open_source
from .patterns import is_filled, matches, present

Kind = Literal["text", "number", "integer", "boolean", "date", "time"]


@dataclass(frozen=True)
class Format:
    """A model stores the fields that differ from their defaults, so those must not change."""

    kind: Kind = "text"
    missing_values: Sequence[str] = ()
    # The next two are None where nothing has shown them. A cell that needs them is then an error.
    decimal: str | None = None
    is_day_first: bool | None = None
    # Of the file whose numbers these are. Between commas, and in JSON, 1.234 is a fraction.
    separator: str = ","
    unit: str = ""
    # The user called it numbers, which allows for leading zeros and for rounding.
    is_declared: bool = False
    date_format: str | None = None
    has_clock: bool = False
    has_zone: bool = False

    def to_json(self) -> dict[str, Any]:
        return {f.name: own for f in fields(self) if (own := getattr(self, f.name)) != f.default}


def read_cells(cells: pa.Array, name: str, form: Format, is_trained: bool) -> pa.Array:
    """Convert a column of text, or raise a `CellError` for the first cell that does not fit."""
    distinct = _Distinct(cells.dictionary_encode(), name, form, is_trained)
    return getattr(distinct, form.kind)().take(distinct.indices)


def normal_texts(texts: pa.Array) -> pa.Array:
    """Trim, and compose the accents that macOS stores apart from their letters."""
    texts = pc.utf8_trim_whitespace(texts)
    is_wide = pc.invert(pc.string_is_ascii(texts)).fill_null(False)
    wide = [unicodedata.normalize("NFC", text) for text in texts.filter(is_wide).to_pylist()]
    return pc.replace_with_mask(texts, is_wide, pa.array(wide, texts.type)) if wide else texts


class _Distinct:
    """The distinct cells of a batch, with a method that reads them as each kind."""

    def __init__(self, cells: pa.Array, name: str, form: Format, is_trained: bool) -> None:
        self.form, self.is_trained = form, is_trained
        self.values = present(cells.dictionary, form.missing_values, form.kind == "text")
        self.indices = cells.indices
        self._as_number = to_open_source("column_types", {name: "number"})
        # The end of a sentence with a remedy.
        as_text = f", or pass {option('column_types', {name: 'text'})} to read it as categories."
        self._or_as_text = "." if form.is_declared or is_trained else as_text
        if (at := self.values.index(NESTED).as_py()) >= 0:
            fix = "Flatten it, or leave it out with `open_source(columns=...)`."
            raise CellError(self.indices.index(at).as_py(), "holds a list or an object", fix)

    def text(self) -> pa.Array:
        return normal_texts(self.values)

    def boolean(self) -> pa.Array:
        self._refuse_strays(~matches(self.values, "(?i:true|false)"), "true and false")
        return pc.equal(pc.ascii_lower(self.values), "true")

    def integer(self) -> pa.Array:
        """Take the narrowest type that keeps every digit."""
        self._refuse_strays(~matches(self.values, r"[-+]?\d+"), "numbers")
        self._refuse_codes(digits := pc.ascii_ltrim(self.values, "+"))
        for kind in (pa.int64(), pa.uint64(), pa.decimal128(38)):
            with suppress(pa.ArrowInvalid):
                return digits.cast(kind)
        return digits.cast(pa.float64())

    def number(self) -> pa.Array:
        decimal, unit = self.form.decimal, self.form.unit
        is_plain = decimal == "." and matches(self.values.drop_null(), numbers.PLAIN).all()
        if is_plain and not unit and not numbers.are_long(self.values).any():
            return self.values.cast(pa.float64())
        digits, units, is_negative = numbers.split_numbers(self.values)
        self._refuse_strays(~is_filled(digits), "numbers")
        if not unit:
            fix = f"Pass {self._as_number} to drop the unit{self._or_as_text}"
            self._refuse(is_filled(units), "holds numbers with a unit, such as", fix)
        else:
            allowed = [unit, ""] if matches(pa.array([unit]), numbers.CURRENCY)[0] else [unit]
            is_other = ~np.asarray(pc.is_in(units, pa.array(allowed)))
            self._refuse_others(is_other, f"numbers with the unit {unit!r}")
        if decimal is None:
            problem = "holds numbers whose mark may set off decimals or thousands, such as"
            fix = f"Pass {to_open_source('decimal', '.', ',')}."
            self._refuse(matches(digits, numbers.UNCLEAR), problem, fix)
        fits = matches(digits, numbers.SPELLINGS[decimal := decimal or "."])
        self._refuse_others(~fits, f"numbers that fit {option('decimal', decimal)}")
        self._refuse_codes(digits)
        if not self.form.is_declared:
            fix = f"Write plain digits, or pass {self._as_number} to allow that{self._or_as_text}"
            self._refuse(
                numbers.are_long(digits), "holds numbers that would be rounded, such as", fix
            )
        bare = pc.replace_substring_regex(digits, rf"[^-+\w{decimal}]", "")
        sizes = pc.replace_substring(bare, decimal, ".").cast(pa.float64())
        return pc.if_else(is_negative, pc.negate(sizes), sizes)

    def date(self) -> pa.Array:
        form = self.form
        parsed = dates.parse_dates(self.values, form.date_format)
        by_day, by_month = parsed.day_first, parsed.month_first
        is_no_date = np.isnat(by_day) & np.isnat(by_month)
        spell = f"Pass {to_open_source('date_format', '%d/%m/%Y')}, in its own spelling"
        self._refuse_strays(is_no_date, "dates", spell if is_no_date.all() else None)
        if form.is_day_first is None:
            problem = (
                "holds dates that do not show whether the day or the month comes first, such as"
            )
            fix = f"Pass {to_open_source('date_format', '%d/%m/%Y', '%m/%d/%Y')}."
            self._refuse(by_day != by_month, problem, fix)
        instants, first = (by_day, "day") if form.is_day_first else (by_month, "month")
        self._refuse_others(np.isnat(instants), f"dates with the {first} first")
        holds = f"dates {'with' if form.has_zone else 'without'} a time zone"
        self._refuse_others(parsed.has_zone != form.has_zone, holds)
        kind = pa.timestamp("us", "UTC" if form.has_zone else None)
        return pa.array(instants).cast(kind if form.has_clock or form.has_zone else pa.date32())

    def time(self) -> pa.Array:
        times = dates.parse_times(self.values)
        self._refuse_strays(np.asarray(times.is_null()), "times of day")
        return times

    def _refuse_strays(self, is_stray: np.ndarray, kind: str, fix: str | None = None) -> None:
        if first := self.values.filter(is_stray).drop_null()[:1].to_pylist():
            as_missing = to_open_source("missing_values", [first[0][:60]])
            fix = fix or f"Correct it, or pass {as_missing} if it means none"
            holds = f"held {kind} in training" if self.is_trained else f"holds {kind}"
            self._refuse(is_stray, f"{holds}, but has", fix + self._or_as_text)

    def _refuse_codes(self, digits: pa.Array) -> None:
        if not (self.form.is_declared or self.is_trained):
            fix = f"Pass {self._as_number}{self._or_as_text}"
            self._refuse(matches(digits, numbers.CODE), "holds numbers, or codes, such as", fix)

    def _refuse_others(self, is_other: np.ndarray, holds: str) -> None:
        self._refuse(is_other, f"holds {holds}, but has", f"Write them alike{self._or_as_text}")

    def _refuse(self, is_wrong: np.ndarray, problem: str, fix: str) -> None:
        """Raise for the first wrong cell that is not missing. It follows the `problem`."""
        if (is_wrong := is_wrong & is_filled(self.values)).any():
            cell = self.values[at := int(is_wrong.argmax())].as_py()[:60]
            raise CellError(self.indices.index(at).as_py(), f"{problem} {cell!r}", fix)
