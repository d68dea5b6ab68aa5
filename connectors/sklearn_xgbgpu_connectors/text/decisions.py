"""From the evidence to a column's type and spelling, or to an error that says what to pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from . import numbers, parsers
from .evidence import Cells, Evidence, Trait
from .options import TextError, TextOptions, option, to_open_source
from .patterns import matches

Kind = Literal["number", "text", "date", "time"]
Parser = Callable[[pa.Array], pa.Array]

_DECIMALS = Trait.POINT | Trait.COMMA
_ORDERS = Trait.DAY_FIRST | Trait.MONTH_FIRST
_NOUNS = {"number": "numbers", "date": "dates", "time": "times of day"}
# More than this many are the words of names such as "4010 Rent".
_MOST_UNITS = 4


@dataclass(frozen=True, eq=False)
class Trained:
    """What a column was in training."""

    kind: Kind
    # Its categories or classes, if it was text.
    values: pa.Array | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """One source's columns. Each is decided only when it is read, so an unused one never fails."""

    evidence: Mapping[str, Evidence]
    options: TextOptions
    # Commas separate the values, which makes 1.234 a fraction unless something speaks against it.
    favours_point: bool
    trained: Mapping[str, Trained]

    def parser(self, name: str) -> Parser:
        column = _Column(name, self.evidence[name], self)
        if nested := column.having(Trait.NESTED):
            raise TextError(
                f"Column {name!r} holds a list or an object {nested[0].first_place}. Flatten it, "
                "or leave it out with `open_source(columns=...)`."
            )
        kind = column.declared or (self.trained[name].kind if name in self.trained else None)
        kind = kind or column.infer()
        if kind == "text":
            known = self.trained[name].values if name in self.trained else None
            return partial(parsers.text, options=self.options, known=known)
        if not column.cells:
            return parsers.nothing
        convert = {"number": column.number, "date": column.date, "time": column.time}[kind]()
        has_markers = len(column.cells) < len(column.evidence.cells)
        return partial(
            parsers.converted, options=self.options, has_markers=has_markers, convert=convert
        )

    def may_merge(self, name: str) -> bool:
        """Whether two spellings could give one number, though nobody asked for numbers."""
        column = _Column(name, self.evidence.get(name, Evidence()), self)
        if column.declared or not (column.lacking(Trait.PLAIN) or column.having(Trait.HAS_POINT)):
            return False
        kind = self.trained[name].kind if name in self.trained else column.infer()
        return kind == "number" and not column.having(Trait.BOOLEAN)

    @cached_property
    def conventions(self) -> Trait:
        """The decimal marks and date orders that some column of the source proves."""
        proven = Trait(0)
        for evidence in self.evidence.values():
            for pair in (_DECIMALS, _ORDERS):
                if len(shared := _shared(evidence.present, pair)) == 1:
                    proven |= shared
        return proven


def _shared(cells: list[Cells], traits: Trait) -> Trait:
    for each in cells:
        traits &= each.traits
    return traits


def _count(cells: list[Cells]) -> int:
    return sum(each.count for each in cells)


class _Column:
    def __init__(self, name: str, evidence: Evidence, source: Columns) -> None:
        self.name, self.evidence, self.source = name, evidence, source
        self.cells, self.options = evidence.present, source.options
        self.declared: Kind | None = (self.options.column_types or {}).get(name)

    def having(self, traits: Trait) -> list[Cells]:
        return [cells for cells in self.cells if cells.traits & traits]

    def lacking(self, traits: Trait) -> list[Cells]:
        return [cells for cells in self.cells if not cells.traits & traits]

    def infer(self) -> Kind:
        if not self.lacking(Trait.BOOLEAN):
            return "number"
        if not self.lacking(_ORDERS):
            return "date"
        number_like = self.having(Trait.NUMBER_LIKE)
        if len(self.evidence.units) > _MOST_UNITS:
            number_like = [cells for cells in number_like if Trait.UNIT not in cells.traits]
        if self._are_the_rule(number_like):
            return "text" if self._holds_codes() else "number"
        if self._are_the_rule(self.having(Trait.DATE_LIKE)):
            return "date"
        return "time" if self._are_the_rule(self.having(Trait.TIME)) else "text"

    def _are_the_rule(self, cells: list[Cells]) -> bool:
        """They fill half of the column, or all that a placeholder or two leave of it."""
        n_values = sum(len(each.examples) for each in cells)
        n_others = sum(len(each.examples) for each in self.cells) - n_values
        return 2 * _count(cells) >= _count(self.cells) or (n_others <= 2 and n_values >= 5)

    def _holds_codes(self) -> bool:
        if not (codes := self.having(Trait.CODE)):
            return False
        quantities = [c for c in self.having(Trait.NUMBER_LIKE) if Trait.DIGITS not in c.traits]
        is_stray = 10 * _count(codes) < _count(self.cells) and len(self.evidence.widths) > 1
        if _count(quantities) > _count(self.lacking(Trait.NUMBER_LIKE)) or (
            is_stray and not self.lacking(Trait.DIGITS)
        ):
            fix = to_open_source("column_types", {self.name: "number"}, {self.name: "text"})
            raise self._error(f"could hold numbers, or codes such as {codes[0]}. Pass " + fix + ".")
        return True

    def number(self) -> Parser:
        if not self.lacking(Trait.BOOLEAN):
            return parsers.booleans
        self._refuse_strays("number", _DECIMALS)
        self._check_units()
        decimal = "." if self._decimal() == Trait.POINT else ","
        if long := self.having(Trait.LONG):
            if not (others := self.lacking(Trait.INTEGER)):
                return numbers.parse_integers
            if not self.declared:
                problem = f"has {long[0]}, which would be rounded"
                if Trait.INTEGER in long[0].traits:
                    problem += f" to fit in with {others[0]}"
                fix = to_open_source("column_types", {self.name: "number"}) + " to allow that"
                raise self._error(
                    problem + ". Write plain digits, or pass " + fix + self._or_as_text()
                )
        has_points = bool(self.having(Trait.HAS_POINT))
        if self.lacking(Trait.PLAIN) or (has_points and decimal == ","):
            return partial(numbers.parse_numbers, decimal=decimal)
        return partial(pc.cast, target_type=pa.float64() if has_points else pa.int64())

    def _check_units(self) -> None:
        """Dropping a unit needs the user's word: 12% may have been 0.12 in training."""
        if not (marked := self.having(Trait.UNIT)):
            return
        units = self.evidence.units
        is_currency = matches(pa.array(units), numbers.CURRENCY).all()
        if len(units) > 1 or (self.lacking(Trait.UNIT) and not is_currency):
            problem = f"mixes numbers with and without the unit {units[0]!r}, as in {marked[0]}."
            raise self._error(problem + " Write them alike" + self._or_as_text())
        if not self.declared:
            problem = f"has the unit {units[0]!r}, as in {marked[0]}."
            fix = to_open_source("column_types", {self.name: "number"}) + " to drop it"
            raise self._error(problem + " Pass " + fix + self._or_as_text())

    def _decimal(self) -> Trait:
        if mark := self.options.decimal:
            decimal = Trait.POINT if mark == "." else Trait.COMMA
            return self._obeyed(decimal, option("decimal", mark))
        possible = self._possible(_DECIMALS, "decimal marks")
        if not (unclear := self.having(Trait.TWO_NUMBERS)):
            return Trait.POINT if Trait.POINT in possible else Trait.COMMA
        votes = self.source.conventions & _DECIMALS
        if self.source.favours_point and any(Trait.HAS_POINT in c.traits for c in unclear):
            votes |= Trait.POINT
        if len(votes) != 1:
            problem = f"has {unclear[0]}, whose mark may set off decimals or thousands."
            raise self._error(problem + " Pass " + to_open_source("decimal", ".", ",") + ".")
        return votes

    def date(self) -> Parser:
        self._refuse_strays("date", _ORDERS)
        zoned, unzoned = self.having(Trait.ZONE), self.lacking(Trait.ZONE)
        if zoned and unzoned:
            problem = f"has a time zone in {zoned[0]} but none in {unzoned[0]}."
            raise self._error(problem + " Write them alike.")
        timestamp = pa.timestamp("us", "UTC" if zoned else None)
        return partial(
            parsers.instants,
            date_format=self.options.date_format,
            is_day_first=Trait.DAY_FIRST in self._order(),
            kind=timestamp if self.having(Trait.CLOCK | Trait.ZONE) else pa.date32(),
        )

    def _order(self) -> Trait:
        spelling = self.options.date_format or ""
        day, month, year = (spelling.lower().find(field) for field in ("%d", "%m", "%y"))
        if 0 <= day < year and 0 <= month < year:
            order = Trait.DAY_FIRST if day < month else Trait.MONTH_FIRST
            return self._obeyed(order, option("date_format", spelling))
        possible = self._possible(_ORDERS, "orders of day and month")
        if len(possible) == 1 or not (unclear := self.having(Trait.TWO_DATES)):
            return possible
        if len(votes := self.source.conventions & _ORDERS) != 1:
            raise self._error(
                f"has dates such as {unclear[0]}, and none shows whether the day or the month "
                "comes first. Pass " + to_open_source("date_format", "%d/%m/%Y", "%m/%d/%Y") + "."
            )
        return votes

    def time(self) -> Parser:
        self._refuse_strays("time", Trait.TIME)
        return parsers.times

    def _obeyed(self, spelling: Trait, asked: str) -> Trait:
        if others := self.lacking(spelling):
            problem = f"has {others[0]}, which does not fit " + asked
            raise self._error(problem + ". Correct one of the two" + self._or_as_text())
        return spelling

    def _possible(self, pair: Trait, what: str) -> Trait:
        if not (possible := _shared(self.cells, pair)):
            one, other = (self.lacking(spelling)[0] for spelling in pair)
            problem = f"mixes two {what}: {one} and {other}."
            raise self._error(problem + " Write them alike" + self._or_as_text())
        return possible

    def _refuse_strays(self, kind: Kind, fits: Trait) -> None:
        if not (strays := self.lacking(fits)):
            return
        stray, holds = strays[0], f"holds {_NOUNS[kind]}"
        if self.name in self.source.trained and not self.declared:
            holds = f"held {_NOUNS[kind]} in training"
        fix = to_open_source("missing_values", stray.examples[:1]) + " if it means none"
        if kind == "date" and not self.having(fits):
            fix = to_open_source("date_format", "%d/%m/%Y") + ", in its own spelling"
        problem = f"{holds}, but {stray} does not read as one."
        raise self._error(problem + " Correct it, or pass " + fix + self._or_as_text())

    def _error(self, message: str) -> TextError:
        return TextError(f"Column {self.name!r} " + message)

    def _or_as_text(self) -> str:
        """The end of a sentence with a remedy."""
        if self.declared or self.name in self.source.trained:
            return "."
        as_text = option("column_types", {self.name: "text"})
        return ", or pass " + as_text + " to read it as categories."
